"""Requests to the service: where the token may go, what may be repeated, and errors raised as they were there."""

import ipaddress
import random
import re
import time
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlencode
from uuid import UUID

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.exceptions import ConnectTimeoutError, HTTPError, InvalidHeader, SSLError
from urllib3.response import BaseHTTPResponse
from urllib3.util import Retry, Timeout, parse_url

from cenotaph import errors, files
from cenotaph.client import wire
from cenotaph.client.log import LONGEST_WAIT_SECONDS
from cenotaph.client.operations import JSON, RESULT_HEADER, Operation, misnamed
from cenotaph.errors import CenotaphError, ForbiddenError, InputError, UnavailableError
from cenotaph.log import names

_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 60
_CONNECT_SECONDS = 10
_CONNECTIONS = 64
_ONCE = Retry(False, respect_retry_after_header=False)
_UNSURE = "It may have been carried out, so look before you ask again"


class Identity(msgspec.Struct):
    """Whose token it is. `actor` is the name under which all that it does is recorded.

    `body_bytes` is the size of the largest request that it may make.
    """

    tenant: str
    actor: str
    roles: list[str]
    body_bytes: int


WHO = Operation("caller", "GET /caller", "", "Show whose token this is.", None, Identity)


class _FailedError(Exception):
    """One attempt failed, and another might not."""

    def __init__(self, error: CenotaphError, *, undone: bool, pause: float | None = None) -> None:
        self.error, self.undone, self.pause = error, undone, pause


class Connection:
    def __init__(
        self, url: str, token: str, tenant: str | None, timeout: float, retries: int, ca_file: str | Path | None
    ) -> None:
        token = token.strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError("a token is one line of ASCII, with no spaces")
        if tenant is None and not token.startswith("cnt_"):
            raise InputError("this is not one of Cenotaph's own tokens, so name the tenant too")
        self.tenant = names.tenant(token.removeprefix("cnt_").rpartition("_")[0] if tenant is None else tenant)
        self.url, local = _checked(url)
        self._retries = retries
        self.longest_wait = min(timeout / 2, LONGEST_WAIT_SECONDS)
        """How long the service may be asked to hold an answer back."""
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": JSON, "User-Agent": "cenotaph"}
        self._root = f"{parse_url(self.url).path or ''}/v1/tenants/{self.tenant}"
        connecting = min(timeout, _CONNECT_SECONDS)
        self._patience = {slow: Timeout(connect=connecting, read=None if slow else timeout) for slow in (True, False)}
        self._connect = partial(_pool, self.url, ca_file, local=local)
        self._pool: HTTPConnectionPool | None = self._connect()

    def close(self) -> None:
        """A later call, as from an iterator that is still being read, connects again."""
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    @cached_property
    def identity(self) -> Identity:
        found: Identity = self.call(WHO)
        return found

    def require_own(self, actor: str | None) -> None:
        """The service takes no name but the token's, so another is refused and never replaced in silence."""
        if actor is not None and names.subject(actor, "actor") != self.identity.actor:
            raise ForbiddenError("a token acts under its own name only: name no actor, or use that actor's token")

    def call(self, operation: Operation, body: Any = None, *, into: BinaryIO | None = None, **path: Any) -> Any:
        """`into` receives the answer of an operation that gives a file."""
        target, content = self._prepare(operation, body, path)
        for attempt in range(self._retries + 1):
            try:
                return self._attempt(operation, target, content, into)
            except _FailedError as failure:
                error, pause = failure.error, failure.pause
                if not (operation.safe or failure.undone):
                    raise type(error)(f"{error}. {_UNSURE}") from None
            if pause is None:
                pause = min(_LONGEST_PAUSE_SECONDS, _FIRST_PAUSE_SECONDS * 2**attempt) * random.uniform(0.5, 1)
            if attempt == self._retries or pause > _LONGEST_PAUSE_SECONDS:
                break
            time.sleep(pause)
        raise error

    def download(self, operation: Operation, body: Any, file: str | Path | BinaryIO) -> Any:
        """A file that is named appears whole, or not at all."""
        if not isinstance(file, str | Path):
            return self.call(operation, body, into=file)
        with files.replacing(Path(file)) as draft, draft.open("wb") as out:
            return self.call(operation, body, into=out)

    def _prepare(self, operation: Operation, body: Any, path: dict[str, Any]) -> tuple[str, bytes | None]:
        target = self._root + operation.path.format_map({name: _segment(name, value) for name, value in path.items()})
        if operation.method != "GET":
            return target, b"" if body is None else wire.dumps(body)
        query = body and msgspec.to_builtins(body)
        return f"{target}?{urlencode(query, doseq=True)}" if query else target, None

    def _attempt(self, operation: Operation, target: str, content: bytes | None, into: BinaryIO | None) -> Any:
        pool = self._pool = self._pool or self._connect()
        try:
            response = pool.urlopen(
                operation.method,
                target,
                content,
                self._headers,
                _ONCE,
                redirect=False,
                assert_same_host=False,
                timeout=self._patience[operation.slow],
                preload_content=into is None,
            )
            if response.status >= 300:
                if isinstance(error := self._error(response), UnavailableError):
                    raise _FailedError(error, undone=response.status == 429, pause=_retry_after(response))
                raise error
            if into is None:
                raw = response.data
            else:
                with closing(response):
                    into.seek(0)
                    into.truncate()
                    into.writelines(response.stream(2**20))
                raw = response.headers.get(RESULT_HEADER, "").encode()
        except HTTPError as error:
            raise self._unreached(error) from None
        try:
            return operation.decode(raw)
        except (ValueError, KeyError):
            raise UnavailableError(f"{self.url} did not answer as a Cenotaph service does") from None

    def _unreached(self, error: HTTPError) -> Exception:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return InputError(f"the certificate of {self.url} is not trusted, so nothing was sent")
        if isinstance(error, SSLError):
            return _FailedError(UnavailableError(f"TLS with {self.url} failed"), undone=False)
        # A refused connection and an unknown host are of this class too.
        unsent = isinstance(error, ConnectTimeoutError)
        what = "cannot be reached" if unsent else "did not answer"
        return _FailedError(UnavailableError(f"the service at {self.url} {what}"), undone=unsent)

    def _error(self, response: BaseHTTPResponse) -> CenotaphError:
        status = response.status
        try:
            problem = wire.loads(response.data, dict[str, Any])
            return _raised(problem)
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        if status < 400:
            return InputError(f"{self.url} redirects, and a token is never sent on: give the service's own URL")
        kind = errors.TooLargeError if status == 413 else UnavailableError if status >= 429 else InputError
        return kind(f"{self.url} answered {status}, and not as a Cenotaph service does")


def _pool(url: str, ca_file: str | Path | None, *, local: bool) -> HTTPConnectionPool:
    """The one that requests would use, with the environment's proxies and authorities.

    Used alone, it costs less, follows no redirect, keeps no cookie and reads no .netrc.
    """
    with requests.Session() as session:
        found = session.merge_environment_settings(url, {}, None, str(ca_file) if ca_file else True, None)
    adapter: Any = HTTPAdapter(pool_maxsize=_CONNECTIONS)
    request, verify = requests.Request("GET", url).prepare(), found["verify"]
    pool: HTTPConnectionPool = adapter.get_connection_with_tls_context(
        request, verify, {} if local else found["proxies"]
    )
    try:
        adapter.cert_verify(pool, url, verify, None)
    except OSError:
        raise InputError(f"there is no file of certificate authorities at {verify}") from None
    return pool


def _raised(problem: dict[str, Any]) -> CenotaphError:
    """The error that an RFC 9457 document stands for."""
    kind = getattr(errors, problem.get("error") or "", CenotaphError)
    if not issubclass(kind, CenotaphError):
        raise TypeError
    error: CenotaphError
    if issubclass(kind, errors.StaleStreamError):
        error = kind(problem["expected"], problem["actual"])
    elif issubclass(kind, errors.DeniedError):
        error = kind(problem["why"], UUID(problem["intent"]) if problem.get("intent") else None)
    elif issubclass(kind, errors.VerificationError):
        error = kind(problem["cause"], problem.get("position"))
    else:
        error = kind(problem["detail"])
    return error


def _retry_after(response: BaseHTTPResponse) -> float | None:
    try:
        return _ONCE.parse_retry_after(response.headers["Retry-After"])
    except (KeyError, InvalidHeader):
        return None


def _segment(name: str, value: object) -> str:
    """URLs end up in proxies' logs, so nothing but a number or a UUID gets into one."""
    text = str(value).strip()
    try:
        return text if re.fullmatch("[0-9]+", text) else str(UUID(text))
    except ValueError:
        raise misnamed(name) from None


def _checked(url: str) -> tuple[str, bool]:
    """The URL as it will be used, and whether its host is this machine."""
    try:
        parts = parse_url(url.strip())
    except HTTPError:
        parts = parse_url("")
    if parts.scheme not in ("http", "https") or not parts.host or parts.auth or parts.query or parts.fragment:
        raise InputError("the service's URL is https://HOST[:PORT][/PATH], with no password and no query")
    try:
        local = ipaddress.ip_address(parts.host.strip("[]")).is_loopback
    except ValueError:
        local = parts.host == "localhost"
    if parts.scheme == "http" and not local:
        raise InputError("a token is never sent in clear to another machine: use https")
    return parts.url.rstrip("/"), local
