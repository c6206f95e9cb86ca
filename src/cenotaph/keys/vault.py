"""Keys in Vault: a KV v2 secret for each key and anchor, and Transit keys for signing."""

import os
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import hvac
from hvac.exceptions import InvalidPath, InvalidRequest

from cenotaph.errors import CorruptError, InputError, KeyMissingError, KeyServiceUnavailableError
from cenotaph.keys import vault_mounts, vault_snapshot
from cenotaph.keys.base import SECRET_SIZE, Absent, Anchor, KeyStore, Role
from cenotaph.keys.checks import require_erasable, require_key_ids
from cenotaph.keys.settings import VaultSettings
from cenotaph.keys.vault_client import VaultClient, reason
from cenotaph.keys.vault_mounts import Mount, Mounts
from cenotaph.proofs.keyid import KEY_ID_SIZE, Scope, is_erasable

Item = TypeVar("Item")
T = TypeVar("T")

_THREADS = 8


class VaultKeys(KeyStore):
    """Opening makes no request. Each mount is checked before its first use."""

    def __init__(self, store_id: str, settings: VaultSettings, environ: Mapping[str, str] = os.environ) -> None:
        if not re.fullmatch(r"[0-9a-f]{32}", store_id):
            raise InputError("a store id is 32 lower-case hexadecimal digits")
        self._store = store_id
        self._client = VaultClient(settings, environ)
        self._mounts = Mounts.of(settings)
        self._checked: set[str] = set()

    def create(self, tenant: str, scope: Scope, count: int) -> dict[bytes, bytes]:
        def create_one(_: int, vault: hvac.Client) -> tuple[bytes, bytes]:
            # New for each attempt: one whose answer was lost leaves only a key that never sealed anything.
            key, secret = _new_id(scope), os.urandom(SECRET_SIZE)
            answer = vault.secrets.kv.v2.create_or_update_secret(
                self._key_path(tenant, key),
                {"key": b64encode(secret).decode()},
                cas=0,
                mount_point=self._mounts.keys.path,
            )
            if answer["data"]["version"] != 1:
                raise KeyServiceUnavailableError("Vault did not store the key as a new secret; retry")
            return key, secret

        return dict(self._each(f"create {scope.name.lower()} keys", create_one, range(count)))

    def fetch(self, tenant: str, ids: Collection[bytes]) -> dict[bytes, bytes | Absent]:
        def fetch_one(key: bytes, vault: hvac.Client) -> tuple[bytes, bytes | Absent]:
            found = _read(vault, self._mounts.keys, f"data/{self._key_path(tenant, key)}")
            if found is None:
                return key, Absent.MISSING
            if found["data"] is None:
                # A soft delete can be undone, so it is no erasure.
                return key, Absent.DESTROYED if found["metadata"]["destroyed"] is True else Absent.MISSING
            return key, _secret(key, found)

        require_key_ids(ids)
        return dict(self._each("read keys", fetch_one, set(ids)))

    def destroy(self, tenant: str, ids: Collection[bytes]) -> set[bytes]:
        def destroy_one(key: bytes, vault: hvac.Client) -> bytes | None:
            path, live = self._key_path(tenant, key), [1]
            # The second round is for versions that an administrator wrote over ours.
            for _ in range(2):
                vault.secrets.kv.v2.destroy_secret_versions(path, live, self._mounts.keys.path)
                # Vault answers 204 even for a path that it does not have.
                found = _read(vault, self._mounts.keys, f"metadata/{path}")
                if found is None:
                    return key
                live = [int(number) for number, version in found["versions"].items() if not version["destroyed"]]
                if not live:
                    return None
            raise KeyServiceUnavailableError(f"Vault has not confirmed that key {key.hex()} is destroyed; retry")

        require_erasable(ids)
        return {key for key in self._each("destroy keys", destroy_one, set(ids)) if key}

    def create_signer(self, tenant: str, role: Role) -> tuple[bytes, bytes]:
        signer, transit = _new_id(Scope.TENANT), self._mounts.transit
        name = self._signer_name(tenant, role, signer)

        def create(vault: hvac.Client) -> bytes:
            # Creating a Transit key that exists changes nothing, so this is safe to repeat.
            vault.secrets.transit.create_key(name, key_type="ed25519", mount_point=transit.path)  # type: ignore[no-untyped-call]
            made = vault.secrets.transit.read_key(name, transit.path)  # type: ignore[no-untyped-call]
            return b64decode(made["data"]["keys"]["1"]["public_key"])

        return signer, self._call(transit, "create signing keys", create)

    def sign(self, tenant: str, role: Role, signer: bytes, message: bytes) -> bytes:
        def sign(vault: hvac.Client) -> bytes:
            try:
                # The log names version 1's public key, whatever rotation has happened in Vault since.
                answer = vault.secrets.transit.sign_data(  # type: ignore[no-untyped-call]
                    self._signer_name(tenant, role, signer),
                    b64encode(message).decode(),
                    key_version=1,
                    mount_point=self._mounts.transit.path,
                )
            except InvalidRequest as error:
                if "not found" not in reason(error):
                    raise
                raise KeyMissingError(
                    f"Vault has no {role} key {signer.hex()}; check the mount, or restore a snapshot"
                ) from error
            return b64decode(answer["data"]["signature"].removeprefix("vault:v1:"))

        require_key_ids([signer])
        return self._call(self._mounts.transit, f"sign with the {role} key", sign)

    def anchor(self, tenant: str) -> Anchor | None:
        anchors, path = self._mounts.anchors, self._tenant_path(tenant)

        def read(vault: hvac.Client) -> Anchor | None:
            found = _read(vault, anchors, f"data/{path}")
            if found is None:
                return None
            # Answering None would let a truncated log pass for one that was never checkpointed.
            note = (found["data"] or {}).get("note")
            if not isinstance(note, str):
                raise CorruptError(
                    f"the anchor {anchors.path}/{path} was deleted or overwritten in Vault; "
                    "an administrator can bring it back with `vault kv undelete` or `vault kv rollback`"
                )
            return Anchor(note, found["metadata"]["version"])

        return self._call(anchors, "read anchors", read)

    def swap_anchor(self, tenant: str, note: str, revision: int) -> bool:
        anchors, path = self._mounts.anchors, self._tenant_path(tenant)
        content = {"note": note, "swap": os.urandom(16).hex()}

        def swap(vault: hvac.Client) -> bool:
            try:
                answer = vault.secrets.kv.v2.create_or_update_secret(path, content, revision, anchors.path)
            except InvalidRequest as error:
                if "did not match the current version" not in reason(error):
                    raise
                # The write that got there first may be this one, from an attempt whose answer was lost.
                winner = _read(vault, anchors, f"data/{path}", version=revision + 1)
                return winner is not None and winner["data"] == content
            return bool(answer["data"]["version"] == revision + 1)

        return self._call(anchors, "write anchors", swap)

    def backup(self, file: Path) -> None:
        vault_snapshot.take(self._client, file)

    def restore(self, file: Path) -> None:
        try:
            vault_snapshot.install(self._client, file)
        finally:
            self._checked.clear()

    def close(self) -> None:
        self._client.close()

    def _tenant_path(self, tenant: str) -> str:
        # hvac collapses ".." and "//", which would lead into another tenant's keys.
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", tenant) or tenant.endswith("."):
            raise InputError("in Vault a tenant's name is letters, digits, '_', '-' and inner '.'")
        return f"{self._store}/{tenant}"

    def _key_path(self, tenant: str, key: bytes) -> str:
        if is_erasable(key):
            return f"subjects/{self._tenant_path(tenant)}/{key[-1:].hex()}/{key.hex()}"
        return f"tenants/{self._tenant_path(tenant)}/{key.hex()}"

    def _signer_name(self, tenant: str, role: Role, signer: bytes) -> str:
        # Transit names are flat, and a policy can match only their beginning.
        return f"{role}-{self._tenant_path(tenant).replace('/', '-')}-{signer.hex()}"

    def _check(self, mount: Mount) -> None:
        if mount.path not in self._checked:
            vault_mounts.check(self._client, mount)
            self._checked.add(mount.path)

    def _call(self, mount: Mount, action: str, request: Callable[[hvac.Client], T]) -> T:
        self._check(mount)
        return self._client.call(action, request)

    def _each(self, action: str, request: Callable[[Item, hvac.Client], T], items: Collection[Item]) -> list[T]:
        """Make one request for each item, since KV has no batch calls."""

        def one(item: Item) -> T:
            return self._client.call(action, partial(request, item))

        if items:
            self._check(self._mounts.keys)
        if len(items) <= 1:
            return [one(item) for item in items]
        # The first failure cancels the requests that have not begun.
        with ThreadPoolExecutor(_THREADS, "vault") as pool:
            return list(pool.map(one, items))


def _new_id(scope: Scope) -> bytes:
    return bytes([scope]) + os.urandom(KEY_ID_SIZE - 1)


def _read(vault: hvac.Client, mount: Mount, path: str, **query: int) -> Any:
    """Return the data of a KV answer, which a 404 has too if the version is deleted or destroyed."""
    try:
        return vault.adapter.get(f"/v1/{mount.path}/{path}", params=query)["data"]
    except InvalidPath as error:
        body: Any = error.json or {}
        if error.errors == []:
            return None
        if "data" not in body:
            # A 404 from a proxy, or for a mount that has gone, says nothing about this path.
            raise
        return body["data"]


def _secret(key: bytes, found: dict[str, Any]) -> bytes:
    try:
        secret = b64decode(found["data"]["key"], validate=True)
    except (KeyError, TypeError, ValueError):
        secret = b""
    if len(secret) != SECRET_SIZE or found["metadata"]["version"] != 1:
        raise CorruptError(f"key {key.hex()} was overwritten in Vault; restore a snapshot from before that")
    return secret
