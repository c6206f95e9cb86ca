"""The three mounts, and the settings without which Vault would lose keys or only seem to destroy them."""

from typing import Any, NamedTuple

import hvac
from hvac.exceptions import InvalidRequest

from cenotaph.errors import InputError, KeyMissingError
from cenotaph.keys.settings import VaultSettings
from cenotaph.keys.vault_client import VaultClient, reason

SET_UP = "run `cenotaph init --keys vault` once with a Vault administrator's token"


class Mount(NamedTuple):
    path: str
    engine: str
    config: dict[str, Any]


class Mounts(NamedTuple):
    keys: Mount
    anchors: Mount
    transit: Mount

    @classmethod
    def of(cls, settings: VaultSettings) -> "Mounts":
        kv = {"cas_required": True, "delete_version_after": "0s"}
        return cls(
            Mount(settings.keys_mount, "kv-v2", {"max_versions": 1, **kv}),
            # Older versions tell a writer whose answer was lost whether its swap went through.
            Mount(settings.anchors_mount, "kv-v2", {"max_versions": 32, **kv}),
            Mount(settings.transit_mount, "transit", {}),
        )


def exists(client: VaultClient, mount: Mount) -> bool:
    """Say whether the mount is there, or raise `InputError` if another engine has its path."""

    def engine(vault: hvac.Client) -> str | None:
        try:
            found = vault.adapter.get(f"/v1/sys/mounts/{mount.path}")["data"]
        except InvalidRequest as error:
            if "no secret engine mount" in reason(error).lower():
                return None
            raise
        if found["type"] == "kv":
            return f"kv-v{(found['options'] or {}).get('version', '1')}"
        return str(found["type"])

    found = client.call(f"check the mount {mount.path}", engine)
    # On KV v1 every v2 call seems to work, and a destroyed key stays readable.
    if found not in (None, mount.engine):
        raise InputError(f"the Vault mount {mount.path} is {found}, not {mount.engine}; choose another mount prefix")
    return found is not None


def is_configured(client: VaultClient, mount: Mount) -> bool:
    def compare(vault: hvac.Client) -> bool:
        found = vault.secrets.kv.v2.read_configuration(mount.path)["data"]
        return all(found[name] == value for name, value in mount.config.items())

    return not mount.config or client.call(f"check the settings of {mount.path}", compare)


def check(client: VaultClient, mount: Mount) -> None:
    if not exists(client, mount):
        raise KeyMissingError(
            f"Vault at {client.address} has no mount {mount.path}; "
            f"check the address and namespace, or for a new store {SET_UP}"
        )
    if not is_configured(client, mount):
        raise InputError(
            f"the Vault mount {mount.path} has the wrong settings; "
            f"an administrator must run `{configure_command(mount)}`"
        )


def configure_command(mount: Mount) -> str:
    values = " ".join(f"{name}={str(value).lower()}" for name, value in mount.config.items())
    return f"vault write {mount.path}/config {values}"
