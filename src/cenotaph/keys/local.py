"""Keys in a private folder, in fixed slots that are overwritten in place when a key is destroyed."""

import errno
import os
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cenotaph import files
from cenotaph.errors import (
    AccessDeniedError,
    CenotaphError,
    ConflictError,
    CorruptError,
    InputError,
    KeyMissingError,
    KeyServiceUnavailableError,
)
from cenotaph.keys import local_backup
from cenotaph.keys.base import Absent, Anchor, KeyStore, Role
from cenotaph.keys.checks import require_erasable, require_key_ids
from cenotaph.keys.local_format import (
    MASTER_FILE,
    SLOTS_FILE,
    Keyring,
    Kind,
    Label,
    Master,
    anchor_file,
    decode_anchor,
    encode_anchor,
)
from cenotaph.keys.local_slots import Slots
from cenotaph.proofs.keyid import Scope

_SIGNER_KINDS: dict[Role, Kind] = {"authority": Kind.AUTHORITY, "checkpoint": Kind.CHECKPOINT}
_MOST_IN_STOCK = 256


class LocalKeys(KeyStore):
    """Opening reads nothing.

    If the keys have a passphrase, `passphrase` is called when a secret is first needed, and again once
    someone else has replaced the master key.
    """

    def __init__(self, folder: Path, passphrase: Callable[[], str | None] = lambda: None) -> None:
        self._folder, self._master_file, self._slots_file = folder, str(folder / MASTER_FILE), str(folder / SLOTS_FILE)
        # The master file as it was last read, and decoded.
        self._known: tuple[bytes, Master] | None = None
        self._passphrase = passphrase
        # Taken before the folder's lock, never under it.
        self._unlocking = threading.RLock()
        # The master key as it is stored, and unlocked.
        self._unlocked: tuple[bytes, bytes] | None = None
        # What opened the slots last.
        self._keyring: Keyring | None = None
        # By process, tenant and scope: keys given out, and the ids of those made ahead.
        self._given: Counter[tuple[int, str, Scope]] = Counter()
        self._stock: dict[tuple[int, str, Scope], list[bytes]] = {}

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
        """A process that makes many keys makes some ahead, so that most calls wait for no disk."""
        which = os.getpid(), tenant, scope
        stock, taken = self._stock.setdefault(which, []), list[bytes]()
        with suppress(IndexError):
            while len(taken) < count:
                taken.append(stock.pop())
        # A restore may have taken some, so they are read again.
        made = {key: secret for key, secret in self.fetch(tenant, taken).items() if isinstance(secret, bytes)}
        if short := count - len(made):
            ahead = min(self._given[which] // 16, _MOST_IN_STOCK)
            with self._slots(write=True) as slots:
                new = slots.add(tenant, scope, Kind.SECRET, short + ahead)
            stock += [new.popitem()[0] for _ in range(ahead)]
            made |= new
        self._given[which] += count
        return made

    def fetch(self, tenant: str, ids: Collection[bytes]) -> dict[bytes, bytes | Absent]:
        require_key_ids(ids)
        if not ids:
            return {}
        # A secret that authenticates is the right one, whatever others are doing. Any other answer needs the lock.
        if (keyring := self._keyring) and os.access(self._master_file, os.R_OK):
            with suppress(OSError, CorruptError), FileIO(self._slots_file) as file:
                found = Slots(file.fileno(), keyring).secrets(tenant, ids)
                if Absent not in map(type, found.values()):
                    return found
        with self._slots() as slots:
            return slots.secrets(tenant, ids)

    def destroy(self, tenant: str, ids: Collection[bytes]) -> set[bytes]:
        require_erasable(ids)
        with self._slots(write=True) as slots:
            held = list(filter(slots.holds, (Label.of(Kind.SECRET, key, tenant) for key in ids)))
            for label in held:
                slots.overwrite(label)
            slots.flush()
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
                if self._master().id != Master.decode(archive.read(MASTER_FILE)).id:
                    raise InputError(f"{file} is a backup of another store's keys; nothing was changed")
            local_backup.unpack(archive, self._folder)

    def protected(self) -> bool:
        """Say whether the keys are under a passphrase, without asking for it."""
        with self._locked() as master:
            return master.scrypt is not None

    def rotate(self, passphrase: str | None) -> None:
        """Wrap every key under a new master key, protected by `passphrase` or by none. Ids and secrets stay.

        If this is interrupted the store works, under the old passphrase or the new, and the same call finishes.

        Raises:
            CorruptError: A slot is damaged, and would be left under the old key. No new key was made.
        """
        if passphrase == "":
            raise InputError("the new passphrase is empty; give some text, or ask for no passphrase")
        with self._unlocking:
            try:
                self.unlock()
            except AccessDeniedError:
                if passphrase is None:
                    raise
                # An interrupted run may have put the new passphrase in force already.
                self._unlock(lambda: passphrase)
            with self._slots(write=True) as slots:
                slots.check()
                if slots.keyring.master.previous is not None:
                    self._finish_rotation(slots)
                master, key = slots.keyring.successor(passphrase)
                self._unlocked, self._keyring = (master.key, key), None
                files.write(self._folder / MASTER_FILE, master.encode())
                slots.keyring = Keyring(master, key)
                self._finish_rotation(slots)

    def unlock(self) -> None:
        with self._slots():
            pass

    def close(self) -> None:
        self._unlocked = self._known = self._keyring = None

    def _anchor(self, tenant: str) -> Anchor | None:
        try:
            return decode_anchor((self._folder / anchor_file(tenant)).read_bytes())
        except FileNotFoundError:
            return None

    def _master(self) -> Master:
        with FileIO(self._master_file) as file:
            content = file.readall()
        if (known := self._known) is None or known[0] != content:
            known = self._known = content, Master.decode(content)
        return known[1]

    def _finish_rotation(self, slots: Slots) -> None:
        slots.rewrap()
        # The old key may go only when no slot on the disk needs it.
        slots.flush()
        local_backup.remove_drafts(self._folder)
        files.write(self._folder / MASTER_FILE, slots.keyring.master.settled().encode())

    def _key_of(self, master: Master) -> bytes | None:
        unlocked = self._unlocked
        return unlocked[1] if unlocked and unlocked[0] == master.key else None

    def _unlock(self, passphrase: Callable[[], str | None]) -> None:
        with self._unlocking:
            # Other processes must not wait while someone types a passphrase.
            with self._locked() as master:
                pass
            if self._key_of(master) is None:
                self._unlocked = master.key, master.unlock(passphrase)

    @contextmanager
    def _slots(self, *, write: bool = False) -> Iterator[Slots]:
        while True:
            # The files are opened anew each time, since another process may have restored or rotated them.
            with self._locked() as master:
                if key := self._key_of(master):
                    if write and master.previous is not None:
                        # A killed rotation may not have flushed the key that this write will depend on.
                        files.sync(self._folder)
                    self._keyring = keyring = Keyring(master, key)
                    with FileIO(self._slots_file, "r+" if write else "r") as file:
                        yield Slots(file.fileno(), keyring)
                    return
            self._unlock(self._passphrase)

    @contextmanager
    def _locked(self) -> Iterator[Master]:
        try:
            with files.locked(self._folder):
                yield self._master()
        except OSError as error:
            raise self._explained(error) from error

    @contextmanager
    def _making_folder(self) -> Iterator[None]:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.sync(self._folder.parent)
            with files.locked(self._folder):
                yield
                self._folder.chmod(0o700)
        except OSError as error:
            raise self._explained(error) from error

    def _explained(self, error: OSError) -> CenotaphError:
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return KeyMissingError(f"{error.filename} is missing; put the key folder back, or restore it from a backup")
        cause = f"cannot use the key folder {self._folder}: {error.strerror}"
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            return AccessDeniedError(f"{cause}; run as its owner, on a writable disk")
        return KeyServiceUnavailableError(f"{cause}; check the disk and retry")
