"""Backups of Vault: raft snapshots, streamed to and from a file."""

import hashlib
import secrets
import tarfile
import zlib
from contextlib import suppress
from pathlib import Path

import hvac
import tenacity
from hvac.exceptions import Forbidden, InvalidRequest

from cenotaph import files
from cenotaph.errors import AccessDeniedError, InputError, KeyServiceUnavailableError
from cenotaph.keys.vault_client import VaultClient, reason

_CHUNK_SIZE = 1 << 20
_RESTORE_SECONDS = 600


def take(client: VaultClient, file: Path) -> None:
    def download(vault: hvac.Client) -> None:
        with vault.sys.take_raft_snapshot() as answer, draft.open("wb") as target:  # type: ignore[no-untyped-call]
            target.writelines(answer.iter_content(_CHUNK_SIZE))

    _require_raft(client)
    try:
        with files.replacing(file) as draft:
            client.call("take a snapshot", download)
            # Vault has sent its 200 by the time a snapshot can fail.
            if not _is_whole(draft):
                raise KeyServiceUnavailableError("Vault's snapshot broke off; retry against the active node")
    except OSError as error:
        raise InputError(f"cannot write the backup {file}: {error.strerror}") from error


def install(client: VaultClient, file: Path) -> None:
    def upload(vault: hvac.Client) -> None:
        with file.open("rb") as source:
            try:
                vault.sys.restore_raft_snapshot(source)  # type: ignore[no-untyped-call]
            except InvalidRequest as error:
                if "could not verify hash file" not in reason(error):
                    raise
                raise InputError(
                    f"{file} is from a Vault with other unseal keys; "
                    "an administrator must run `vault operator raft snapshot restore -force`"
                ) from error

    _require_raft(client)
    try:
        if not _is_whole(file):
            raise InputError(f"{file} is not a whole Vault snapshot; nothing was changed")
    except OSError as error:
        raise InputError(f"cannot read the backup {file}: {error.strerror}") from error

    # Vault answers first and restores afterwards. A marker that the snapshot lacks shows when it has.
    marker = f"cubbyhole/cenotaph-restore-{secrets.token_hex(8)}"
    client.call("write to its cubbyhole", lambda vault: vault.write_data(marker, data={"pending": True}))
    client.call("restore a snapshot", upload)
    _await_removal(client, marker)


def _await_removal(client: VaultClient, marker: str) -> None:
    def is_gone(vault: hvac.Client) -> bool:
        try:
            return vault.read(marker) is None
        except Forbidden:
            # The token is younger than the snapshot, and went with the marker.
            return True

    def is_done() -> bool:
        with suppress(KeyServiceUnavailableError):
            return client.call("finish the restore", is_gone)
        return False

    waiting = tenacity.Retrying(
        retry=tenacity.retry_if_not_result(bool),
        stop=tenacity.stop_after_delay(_RESTORE_SECONDS),
        wait=tenacity.wait_fixed(0.1),
    )
    try:
        waiting(is_done)
    except AccessDeniedError:
        # Likewise for the credentials of a login.
        return
    except tenacity.RetryError:
        raise KeyServiceUnavailableError("Vault took the snapshot but has not come back; read its log") from None


def _require_raft(client: VaultClient) -> None:
    storage = client.call("read its status", lambda vault: vault.sys.read_seal_status()["storage_type"])  # type: ignore[no-untyped-call]
    if storage != "raft":
        raise InputError(
            f"Vault's storage is {storage}, and only raft has snapshots; use that storage's own backup tools"
        )


def _is_whole(file: Path) -> bool:
    """Check the archive against its own checksums. Vault writes the sealed copy of those last."""
    digests: dict[str, str] = {}
    listed: list[str] = []
    try:
        with file.open("rb") as source, tarfile.open(fileobj=source, mode="r|gz") as archive:
            for member in archive:
                content = archive.extractfile(member)
                if content is None:
                    return False
                if member.name == "SHA256SUMS":
                    listed = content.read(_CHUNK_SIZE).decode(errors="replace").split()
                elif member.size:
                    digest = hashlib.sha256()
                    while chunk := content.read(_CHUNK_SIZE):
                        digest.update(chunk)
                    digests[member.name] = digest.hexdigest()
    except (tarfile.TarError, zlib.error, EOFError):
        return False
    return "SHA256SUMS.sealed" in digests and all(digests.get(name) in listed for name in ("meta.json", "state.bin"))
