"""Task identities: a Vault token for one redeemed contract."""

import os
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from uuid import UUID

from cenotaph.errors import ContractError
from cenotaph.keys.settings import VaultSettings
from cenotaph.keys.vault_client import VaultClient


class VaultIdentity:
    """Issues tokens of a Vault token role, whose `allowed_policies` say what a task may do.

    The process's own token needs `update` on `auth/token/create/<role>` and on `auth/token/revoke-accessor`.
    """

    def __init__(
        self, role: str, settings: VaultSettings | None = None, environ: Mapping[str, str] = os.environ
    ) -> None:
        self._role, self._client = role, VaultClient(settings or VaultSettings(), environ)

    def issue(self, intent: UUID, expires: datetime) -> tuple[str, Callable[[], None]]:
        # Rounded down, and never to zero, which Vault reads as "no limit".
        seconds = int(expires.timestamp() - time.time())
        if seconds < 1:
            raise ContractError("the contract is expired", intent)
        auth = self._client.call(
            f"create tokens of the role {self._role}",
            lambda vault: vault.auth.token.create(
                role_name=self._role,
                ttl=f"{seconds}s",
                explicit_max_ttl=f"{seconds}s",
                renewable=False,
                type="service",  # A role may default to batch tokens, which cannot be revoked.
                meta={"intent": str(intent)},
            )["auth"],
        )

        def revoke() -> None:
            if time.time() < expires.timestamp():
                self._client.call("revoke tokens", lambda vault: vault.auth.token.revoke_accessor(auth["accessor"]))

        return auth["client_token"], revoke

    def close(self) -> None:
        self._client.close()
