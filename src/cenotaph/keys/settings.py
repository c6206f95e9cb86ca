"""Where a store's keys are in Vault. Safe to write to a settings file: it holds no secret."""

import re

import msgspec

from cenotaph.errors import InputError


class VaultSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`VAULT_ADDR` and `VAULT_NAMESPACE` override `address` and `namespace`."""

    address: str | None = None
    namespace: str | None = None
    mount: str = "cenotaph"
    """The prefix of the three mounts and of the policies' names."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", self.mount):
            raise InputError("the Vault mount prefix is up to 64 lower-case letters, digits, '-' and '_'")

    @property
    def keys_mount(self) -> str:
        return f"{self.mount}-keys"

    @property
    def anchors_mount(self) -> str:
        return f"{self.mount}-anchors"

    @property
    def transit_mount(self) -> str:
        return f"{self.mount}-transit"
