"""The local key store's slot file. The caller holds the folder's lock, and flushes what it overwrites."""

import os
from collections.abc import Iterable, Iterator

from cenotaph.keys.base import SECRET_SIZE, Absent
from cenotaph.keys.local_format import SLOT_SIZE, Keyring, Kind, Label, claimed_label, new_key_id, slot_number
from cenotaph.proofs.keyid import Scope

_BATCH = 512
# A power cut can leave the file longer than what reached it. Such a slot holds nothing to wrap.
_UNWRITTEN = bytes(SLOT_SIZE)


class Slots:
    def __init__(self, descriptor: int, keyring: Keyring) -> None:
        self._descriptor, self.keyring = descriptor, keyring

    def add(self, tenant: str, scope: Scope, kind: Kind, count: int) -> dict[bytes, bytes]:
        # Rounding down overwrites a torn last slot, whose id was never handed out.
        first = self._count()
        secrets = {new_key_id(scope, first + n): os.urandom(SECRET_SIZE) for n in range(count)}
        slots = (self.keyring.seal(Label.of(kind, key, tenant), secret) for key, secret in secrets.items())
        self._write(first, b"".join(slots))
        self.flush()
        return secrets

    def get(self, label: Label) -> bytes | Absent:
        number = slot_number(label.key)
        slot = self._read(number)
        ours = claimed_label(slot) == label
        if len(slot) < SLOT_SIZE and not ours:
            return Absent.MISSING
        # Opened even when it is not ours, or a damaged label would pass for another key's.
        secret = self.keyring.open(slot, number)
        if not ours:
            return Absent.MISSING
        return secret or Absent.DESTROYED

    def secrets(self, tenant: str, ids: Iterable[bytes]) -> dict[bytes, bytes | Absent]:
        return {key: self.get(Label.of(Kind.SECRET, key, tenant)) for key in ids}

    def holds(self, label: Label) -> bool:
        """Say whether the key has a slot. Damage to the secret must not stand in the way of destroying it."""
        claimed = claimed_label(self._read(slot_number(label.key)))
        return claimed == label or self.get(label) is not Absent.MISSING

    def overwrite(self, label: Label) -> None:
        self._write(slot_number(label.key), self.keyring.seal(label, None))

    def check(self) -> None:
        """Raise `CorruptError` unless every slot opens."""
        for first, batch in self._batches():
            for number, slot in enumerate(batch, first):
                if slot != _UNWRITTEN:
                    self.keyring.open(slot, number)

    def rewrap(self) -> None:
        """Put every slot under the newest master key. Each opens under one key or the other throughout."""
        for first, batch in self._batches():
            self._write(first, b"".join(self._rewrapped(slot, number) for number, slot in enumerate(batch, first)))
        # A torn last slot holds part of a secret under the old key.
        os.ftruncate(self._descriptor, self._count() * SLOT_SIZE)

    def flush(self) -> None:
        os.fsync(self._descriptor)

    def _rewrapped(self, slot: bytes, number: int) -> bytes:
        if slot == _UNWRITTEN:
            return slot
        return self.keyring.seal(claimed_label(slot), self.keyring.open(slot, number))

    def _count(self) -> int:
        return os.fstat(self._descriptor).st_size // SLOT_SIZE

    def _batches(self) -> Iterator[tuple[int, list[bytes]]]:
        count = self._count()
        for first in range(0, count, _BATCH):
            yield first, [self._read(number) for number in range(first, min(first + _BATCH, count))]

    def _read(self, number: int) -> bytes:
        return os.pread(self._descriptor, SLOT_SIZE, number * SLOT_SIZE)

    def _write(self, number: int, content: bytes) -> None:
        done = 0
        while done < len(content):
            done += os.pwrite(self._descriptor, content[done:], number * SLOT_SIZE + done)
