"""Calls to Vault, logged in and retried, that fail with Cenotaph's errors."""

import math
import re
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import hvac
import requests
import tenacity
from hvac.exceptions import Forbidden, InvalidPath, InvalidRequest, RateLimitExceeded, Unauthorized, VaultError

from cenotaph.errors import (
    AccessDeniedError,
    CenotaphError,
    InputError,
    KeyMissingError,
    KeyServiceUnavailableError,
)
from cenotaph.keys import vault_transport
from cenotaph.keys.settings import VaultSettings
from cenotaph.keys.vault_login import Login

T = TypeVar("T")

# What indexing raises when a 200 came from something other than Vault, such as a proxy's page.
_MISSHAPEN = (KeyError, TypeError)


class VaultClient:
    """Thread-safe. It makes no request until the first call."""

    def __init__(self, settings: VaultSettings, environ: Mapping[str, str]) -> None:
        self.address = vault_transport.address(settings, environ)
        self._attempts = vault_transport.max_retries(environ) + 1
        self._session = vault_transport.session(self.address, environ)
        self._timeout = timeout = vault_transport.timeout(environ)
        self._served = -math.inf
        namespace = environ.get("VAULT_NAMESPACE") or settings.namespace

        def connect(token: str) -> hvac.Client:
            return hvac.Client(self.address, token, timeout=timeout, session=self._session, namespace=namespace)

        self._login = Login(connect, environ)

    def call(self, action: str, request: Callable[[hvac.Client], T]) -> T:
        """Return what `request` does. It may run again after an attempt that Vault carried out.

        `action` completes "Vault does not let this token ...".
        """
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_passing),
            stop=self._gives_up,
            wait=tenacity.wait_exponential(multiplier=0.1, max=2) + tenacity.wait_random(0, 0.1),
            reraise=True,
        )
        try:
            result: T = retrying(self._attempt, request)
        except (VaultError, requests.RequestException, *_MISSHAPEN) as error:
            raise self._explain(action, error) from error
        self._served = time.monotonic()
        return result

    def _gives_up(self, state: tenacity.RetryCallState) -> bool:
        # Under a rate limit our own parallel requests use up the quota, so one may be turned away many times.
        if self._attempts > 1 and state.outcome and isinstance(state.outcome.exception(), RateLimitExceeded):
            return time.monotonic() > max(state.start_time, self._served) + self._timeout
        return state.attempt_number >= self._attempts

    def close(self) -> None:
        self._login.close()
        self._session.close()

    def _attempt(self, request: Callable[[hvac.Client], T]) -> T:
        token = self._login.refresh()
        try:
            return request(self._login.vault)
        except Forbidden:
            if not self._login.replace(token):
                raise
        return request(self._login.vault)

    def _explain(self, action: str, error: Exception) -> CenotaphError:
        if isinstance(error, Forbidden | Unauthorized):
            if "invalid token" in reason(error):
                return AccessDeniedError("the Vault token has expired or was revoked; log in again")
            return AccessDeniedError(f"Vault does not let this token {action}; use one whose policies do")
        if isinstance(error, InvalidPath) and error.errors is not None:
            return KeyMissingError(
                f"Vault at {self.address} has nowhere to {action}; check the address, namespace and mount"
            )
        if isinstance(error, InvalidRequest) and not _is_passing(error):
            return InputError(f"Vault at {self.address} refused to {action}: {reason(error)}")

        if isinstance(error, requests.exceptions.SSLError):
            cause = (
                f"TLS failed ({_tls_reason(error)}); check VAULT_CACERT, VAULT_TLS_SERVER_NAME and VAULT_CLIENT_CERT"
            )
        elif isinstance(error, requests.exceptions.InvalidSchema):
            cause = "it redirects to an address without TLS; check its api_addr"
        elif isinstance(error, requests.Timeout):
            cause = "it did not answer in time; retry, or raise VAULT_CLIENT_TIMEOUT"
        elif isinstance(error, requests.RequestException):
            cause = "the connection failed; check VAULT_ADDR and that Vault is running"
        elif isinstance(error, VaultError):
            cause = f"{reason(error)}; check `vault status` and retry"
        else:
            cause = "the answer is not Vault's; check VAULT_ADDR"
        return KeyServiceUnavailableError(f"cannot {action} in Vault at {self.address}: {cause}")


def reason(error: VaultError) -> str:
    """Return Vault's own words, on one line. Any other body may be a proxy's echo of the request."""
    if error.errors:
        return " ".join(" ".join(error.errors).split())
    if "HTTP request to an HTTPS server" in (error.text or ""):
        return "it expects an https:// address"
    return f"it answered {type(error).__name__}"


def _tls_reason(error: Exception) -> str:
    found = re.search(r"\[SSL: (\w+)\]", str(error))
    return found[1].lower().replace("_", " ") if found else "no handshake"


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, InvalidRequest):
        # A KV v2 mount answers 400 for a moment after it is enabled.
        return "upgrad" in reason(error).lower()
    if isinstance(error, VaultError):
        return not isinstance(error, Forbidden | Unauthorized | InvalidPath)
    if isinstance(error, requests.exceptions.SSLError):
        return "certificate" not in _tls_reason(error)
    return isinstance(error, requests.ConnectionError | requests.Timeout | requests.exceptions.ChunkedEncodingError)
