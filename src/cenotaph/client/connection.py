"""Requests to the service: where the token may go, what may be repeated, and errors raised as they were there."""

import ipaddress
import random
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlencode
from uuid import UUID

import msgspec
import requests
from requests.adapters import HTTPAdapter
from requests.structures import CaseInsensitiveDict
from urllib3.exceptions import ConnectTimeoutError, HTTPError, InvalidHeader
from urllib3.util import Retry, parse_url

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
        self._timeout, self._retries = timeout, retries
        self.longest_wait = min(timeout / 2, LONGEST_WAIT_SECONDS)
        """How long the service may be asked to hold an answer back."""
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": JSON, "User-Agent": "cenotaph"}
        with requests.Session() as session:
            found = session.merge_environment_settings(self.url, {}, None, str(ca_file) if ca_file else True, None)
        self._settings: dict[str, Any] = {"verify": found["verify"], "proxies": {} if local else found["proxies"]}
        # An adapter, unlike a session, follows no redirect, keeps no cookie and reads no .netrc.
        self._adapter = HTTPAdapter(pool_maxsize=_CONNECTIONS)

    def close(self) -> None:
        self._adapter.close()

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
        request = self._prepare(operation, body, path)
        for attempt in range(self._retries + 1):
            try:
                return self._attempt(operation, request, into)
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

    def _prepare(self, operation: Operation, body: Any, path: dict[str, Any]) -> requests.PreparedRequest:
        request = requests.PreparedRequest()
        where = operation.path.format_map({name: _segment(name, value) for name, value in path.items()})
        request.method, request.url = operation.method, f"{self.url}/v1/tenants/{self.tenant}{where}"
        request.headers = CaseInsensitiveDict(self._headers)
        if operation.method != "GET":
            request.body = b"" if body is None else wire.dumps(body)
            request.headers["Content-Length"] = str(len(request.body))
        elif body is not None and (query := msgspec.to_builtins(body)):
            request.url += f"?{urlencode(query, doseq=True)}"
        return request

    def _attempt(self, operation: Operation, request: requests.PreparedRequest, into: BinaryIO | None) -> Any:
        timeout: Any = (min(self._timeout, _CONNECT_SECONDS), None if operation.slow else self._timeout)
        with self._reaching(), closing(self._adapter.send(request, timeout=timeout, **self._settings)) as response:
            if response.status_code >= 300:
                if isinstance(error := self._error(response), UnavailableError):
                    raise _FailedError(error, undone=response.status_code == 429, pause=_retry_after(response))
                raise error
            if into is None:
                raw = response.raw.read(decode_content=True)
            else:
                into.seek(0)
                into.truncate()
                into.writelines(response.iter_content(2**20))
                raw = response.headers.get(RESULT_HEADER, "").encode()
        try:
            return operation.decode(raw)
        except (ValueError, KeyError):
            raise UnavailableError(f"{self.url} did not answer as a Cenotaph service does") from None

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except requests.exceptions.SSLError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise InputError(f"the certificate of {self.url} is not trusted, so nothing was sent") from None
            raise _FailedError(UnavailableError(f"TLS with {self.url} failed"), undone=False) from None
        except (requests.RequestException, HTTPError) as error:
            # A refused connection and an unknown host are of this class too.
            unsent = isinstance(getattr(next(iter(error.args), None), "reason", None), ConnectTimeoutError)
            what = "cannot be reached" if unsent else "did not answer"
            raise _FailedError(UnavailableError(f"the service at {self.url} {what}"), undone=unsent) from None

    def _error(self, response: requests.Response) -> CenotaphError:
        status = response.status_code
        try:
            problem = wire.loads(response.content, dict[str, Any])
            return _raised(problem)
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        if status < 400:
            return InputError(f"{self.url} redirects, and a token is never sent on: give the service's own URL")
        kind = errors.TooLargeError if status == 413 else UnavailableError if status >= 429 else InputError
        return kind(f"{self.url} answered {status}, and not as a Cenotaph service does")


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


def _retry_after(response: requests.Response) -> float | None:
    try:
        return Retry().parse_retry_after(response.headers["Retry-After"])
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
