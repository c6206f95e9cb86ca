"""Getting a Vault token and keeping it alive."""

import math
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import hvac
import requests
from hvac.exceptions import Forbidden, InvalidPath, InvalidRequest, VaultError

from cenotaph.errors import AccessDeniedError, CenotaphError, InputError

_SERVICE_ACCOUNT_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
_SHORTEST_WAIT = 0.5


class Login:
    """Keeps the token of `vault` valid. `connect` makes a client with the given token."""

    def __init__(self, connect: Callable[[str], hvac.Client], environ: Mapping[str, str]) -> None:
        self.vault = connect("")
        self._connect = connect
        self._environ = dict(environ)
        self._obtain = self._method()
        self._lock = threading.Lock()
        self._due = -math.inf
        self._lease = 0.0
        self._closed = threading.Event()
        self._renewer: threading.Thread | None = None

    def refresh(self) -> str:
        """Log in or renew if it is time to, and return the token in use."""
        if time.monotonic() >= self._due:
            with self._lock:
                if time.monotonic() >= self._due and not (self.vault.token and self._renew()):
                    self._log_in()
        return str(self.vault.token)

    def replace(self, refused: str) -> bool:
        """After a 403, log in again if the token was at fault. Say whether there is a new one to try."""
        with self._lock:
            if self.vault.token == refused:
                try:
                    self.vault.auth.token.lookup_self()
                except Forbidden:
                    self._log_in()
            return bool(self.vault.token != refused)

    def close(self) -> None:
        self._closed.set()

    def _method(self) -> Callable[[], str]:
        if token := self._environ.get("VAULT_TOKEN"):
            return lambda: token
        if self._environ.get("VAULT_ROLE_ID"):
            return self._approle
        if self._environ.get("VAULT_KUBERNETES_ROLE"):
            return self._kubernetes
        return self._token_file

    def _approle(self) -> str:
        return self._exchange(
            "approle", role_id=self._environ["VAULT_ROLE_ID"], secret_id=self._environ.get("VAULT_SECRET_ID")
        )

    def _kubernetes(self) -> str:
        # Read for each login, because the kubelet replaces the file.
        file = Path(self._environ.get("VAULT_KUBERNETES_TOKEN_FILE") or _SERVICE_ACCOUNT_TOKEN)
        try:
            jwt = file.read_text(errors="replace").strip()
        except OSError as error:
            raise InputError(f"cannot read {file}: {error.strerror}; check VAULT_KUBERNETES_TOKEN_FILE") from error
        return self._exchange("kubernetes", role=self._environ["VAULT_KUBERNETES_ROLE"], jwt=jwt)

    def _token_file(self) -> str:
        if home := self._environ.get("HOME"):
            with suppress(OSError):
                return Path(home, ".vault-token").read_text(errors="replace")
        raise AccessDeniedError(
            "not logged in to Vault; run `vault login`, or set VAULT_TOKEN, "
            "VAULT_ROLE_ID and VAULT_SECRET_ID, or VAULT_KUBERNETES_ROLE"
        )

    def _exchange(self, method: str, **credentials: str | None) -> str:
        mount = self._environ.get("VAULT_AUTH_MOUNT") or method
        try:
            answer: Any = self._connect("").login(f"/v1/auth/{mount}/login", use_token=False, json=credentials)
        except (Forbidden, InvalidPath, InvalidRequest):
            # Vault's reason may quote a credential.
            raise AccessDeniedError(
                f"Vault refused the {method} login at auth/{mount}; "
                "check the role, its credentials and VAULT_AUTH_MOUNT"
            ) from None
        return str(answer["auth"]["client_token"])

    def _log_in(self) -> None:
        token = self._obtain().strip()
        # requests quotes a malformed header in its error.
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError("the Vault token is empty or malformed; check VAULT_TOKEN or ~/.vault-token")
        try:
            found: dict[str, Any] = self._connect(token).auth.token.lookup_self()["data"]
        except Forbidden:
            # Either invalid, which the next call reports, or without the default policy and so not renewable.
            found = {"ttl": 0, "creation_ttl": 0}
        self.vault.token = token
        self._lease = found["creation_ttl"]
        self._schedule(found["ttl"] if found["creation_ttl"] else math.inf)

    def _renew(self) -> bool:
        """Extend the token, and say whether it got a full lease. Near its maximum age it does not."""
        try:
            lease = self.vault.auth.token.renew_self()["auth"]["lease_duration"]
        except (Forbidden, InvalidRequest):
            return False
        self._schedule(lease)
        return bool(lease >= self._lease)

    def _schedule(self, seconds_left: float) -> None:
        self._due = time.monotonic() + max(seconds_left / 2, _SHORTEST_WAIT)
        if self._due < math.inf and not (self._renewer and self._renewer.is_alive()):
            self._renewer = threading.Thread(target=self._renew_while_idle, name="vault-renewal", daemon=True)
            self._renewer.start()

    def _renew_while_idle(self) -> None:
        failures = 0
        while self._due < math.inf:
            if self._closed.wait(max(self._due - time.monotonic(), min(_SHORTEST_WAIT * failures, 60))):
                return
            try:
                self.refresh()
                failures = 0
            except (CenotaphError, VaultError, requests.RequestException):
                # The next call meets the same failure and reports it.
                failures += 1
