"""Keys in a private folder, in fixed slots that are overwritten in place when a key is destroyed."""

import errno
import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from cenotaph import files
from cenotaph.errors import (
    AccessDeniedError,
    ConflictError,
    CorruptError,
    InputError,
    KeyMissingError,
    KeyServiceUnavailableError,
)
from cenotaph.keys import local_backup
from cenotaph.keys.base import SECRET_SIZE, Absent, Anchor, KeyStore, Role
from cenotaph.keys.checks import require_erasable, require_key_ids
from cenotaph.keys.local_format import (
    MASTER_FILE,
    SLOT_SIZE,
    SLOTS_FILE,
    Kind,
    Label,
    Master,
    anchor_file,
    claimed_label,
    decode_anchor,
    encode_anchor,
    new_key_id,
    open_slot,
    seal_slot,
    slot_number,
)
from cenotaph.proofs.keyid import Scope

_SIGNER_KINDS: dict[Role, Kind] = {"authority": Kind.AUTHORITY, "checkpoint": Kind.CHECKPOINT}


class _Slots:
    """The open slot file, under the folder's lock."""

    def __init__(self, descriptor: int, master: AESGCM) -> None:
        self._descriptor, self._master = descriptor, master

    def add(self, tenant: str, scope: Scope, kind: Kind, count: int) -> dict[bytes, bytes]:
        # Rounding down overwrites a torn last slot, whose id was never handed out.
        first = os.fstat(self._descriptor).st_size // SLOT_SIZE
        secrets = {new_key_id(scope, first + n): os.urandom(SECRET_SIZE) for n in range(count)}
        slots = (seal_slot(self._master, Label.of(kind, key, tenant), secret) for key, secret in secrets.items())
        self._write(first, b"".join(slots))
        return secrets

    def get(self, label: Label) -> bytes | Absent:
        number = slot_number(label.key)
        slot = self._read(number)
        ours = claimed_label(slot) == label
        if len(slot) < SLOT_SIZE and not ours:
            return Absent.MISSING
        # Opened even when it is not ours, or a damaged label would pass for another key's.
        secret = open_slot(self._master, slot, number)
        if not ours:
            return Absent.MISSING
        return secret or Absent.DESTROYED

    def holds(self, label: Label) -> bool:
        """Say whether the key has a slot. Damage to the secret must not stand in the way of destroying it."""
        claimed = claimed_label(self._read(slot_number(label.key)))
        return claimed == label or self.get(label) is not Absent.MISSING

    def overwrite(self, label: Label) -> None:
        self._write(slot_number(label.key), seal_slot(self._master, label, None))

    def _read(self, number: int) -> bytes:
        return os.pread(self._descriptor, SLOT_SIZE, number * SLOT_SIZE)

    def _write(self, number: int, content: bytes) -> None:
        done = 0
        while done < len(content):
            done += os.pwrite(self._descriptor, content[done:], number * SLOT_SIZE + done)


class LocalKeys(KeyStore):
    """Opening reads nothing. `passphrase` is called when a secret is first needed, if the keys have one."""

    def __init__(self, folder: Path, passphrase: Callable[[], str | None] = lambda: None) -> None:
        self._folder = folder
        self._passphrase = passphrase
        self._unlocking = threading.Lock()
        self._unlocked: tuple[Master, AESGCM] | None = None

    @classmethod
    def initialise(cls, folder: Path, passphrase: str | None = None) -> "LocalKeys":
        """Make an empty key store in `folder` and return it open.

        Raises:
            ConflictError: The folder already holds keys.
        """
        if passphrase == "":
            raise InputError("the passphrase is empty; set CENOTAPH_PASSPHRASE to some text, or unset it")
        keys = cls(folder, lambda: passphrase)
        with keys._making_folder():
            slots = folder / SLOTS_FILE
            if (folder / MASTER_FILE).exists() or (slots.exists() and slots.stat().st_size):
                raise ConflictError(f"{folder} already holds keys; open it, or choose another folder")
            files.write(slots, b"")
            files.write(folder / MASTER_FILE, Master.generate(passphrase).encode())
        return keys

    def create(self, tenant: str, scope: Scope, count: int) -> dict[bytes, bytes]:
        with self._slots(write=True) as slots:
            return slots.add(tenant, scope, Kind.SECRET, count)

    def fetch(self, tenant: str, ids: Collection[bytes]) -> dict[bytes, bytes | Absent]:
        require_key_ids(ids)
        if not ids:
            return {}
        with self._slots() as slots:
            return {key: slots.get(Label.of(Kind.SECRET, key, tenant)) for key in ids}

    def destroy(self, tenant: str, ids: Collection[bytes]) -> set[bytes]:
        require_erasable(ids)
        with self._slots(write=True) as slots:
            held = list(filter(slots.holds, (Label.of(Kind.SECRET, key, tenant) for key in ids)))
            for label in held:
                slots.overwrite(label)
            local_backup.remove_drafts(self._folder)
            if any(slots.get(label) is not Absent.DESTROYED for label in held):
                raise KeyServiceUnavailableError("an overwritten key can still be read; check the disk and retry")
        return set(ids) - {label.key for label in held}

    def create_signer(self, tenant: str, role: Role) -> tuple[bytes, bytes]:
        with self._slots(write=True) as slots:
            [(signer, seed)] = slots.add(tenant, Scope.TENANT, _SIGNER_KINDS[role], 1).items()
        return signer, Ed25519PrivateKey.from_private_bytes(seed).public_key().public_bytes_raw()

    def sign(self, tenant: str, role: Role, signer: bytes, message: bytes) -> bytes:
        require_key_ids([signer])
        with self._slots() as slots:
            seed = slots.get(Label.of(_SIGNER_KINDS[role], signer, tenant))
        if isinstance(seed, Absent):
            raise KeyMissingError(
                f"the {role} key {signer.hex()} is not in {self._folder}; restore a key backup that has it"
            )
        return Ed25519PrivateKey.from_private_bytes(seed).sign(message)

    def anchor(self, tenant: str) -> Anchor | None:
        with self._locked():
            return self._anchor(tenant)

    def swap_anchor(self, tenant: str, note: str, revision: int) -> bool:
        with self._locked():
            current = self._anchor(tenant)
            if revision != (current.revision if current else 0):
                return False
            files.write(self._folder / anchor_file(tenant), encode_anchor(Anchor(note, revision + 1)))
            return True

    def backup(self, file: Path) -> None:
        with self._locked():
            local_backup.pack(self._folder, file)

    def restore(self, file: Path) -> None:
        with local_backup.open_checked(file) as archive, self._making_folder():
            with suppress(FileNotFoundError, CorruptError):
                if self._master() != Master.decode(archive.read(MASTER_FILE)):
                    raise InputError(f"{file} is a backup of another store's keys; nothing was changed")
            local_backup.unpack(archive, self._folder)

    def unlock(self) -> None:
        with self._slots():
            pass

    def close(self) -> None:
        self._unlocked = None

    def _anchor(self, tenant: str) -> Anchor | None:
        try:
            return decode_anchor((self._folder / anchor_file(tenant)).read_bytes())
        except FileNotFoundError:
            return None

    def _master(self) -> Master:
        return Master.decode((self._folder / MASTER_FILE).read_bytes())

    def _unlock(self, master: Master) -> AESGCM:
        with self._unlocking:
            unlocked = self._unlocked
            if unlocked is None or unlocked[0] != master:
                unlocked = self._unlocked = master, master.unlock(self._passphrase)
            return unlocked[1]

    @contextmanager
    def _slots(self, *, write: bool = False) -> Iterator[_Slots]:
        if self._unlocked is None:
            # Other processes must not wait while someone types a passphrase.
            with self._locked() as master:
                pass
            self._unlock(master)
        # The files are opened anew each time, since another process may have restored them.
        with self._locked() as master, (self._folder / SLOTS_FILE).open("r+b" if write else "rb", 0) as file:
            yield _Slots(file.fileno(), self._unlock(master))
            if write:
                os.fsync(file.fileno())

    @contextmanager
    def _locked(self) -> Iterator[Master]:
        with self._explaining(), files.locked(self._folder):
            yield self._master()

    @contextmanager
    def _making_folder(self) -> Iterator[None]:
        with self._explaining():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.sync(self._folder.parent)
            with files.locked(self._folder):
                yield
                self._folder.chmod(0o700)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError) as error:
            raise KeyMissingError(
                f"{error.filename} is missing; put the key folder back, or restore it from a backup"
            ) from error
        except OSError as error:
            cause = f"cannot use the key folder {self._folder}: {error.strerror}"
            if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise AccessDeniedError(f"{cause}; run as its owner, on a writable disk") from error
            raise KeyServiceUnavailableError(f"{cause}; check the disk and retry") from error
