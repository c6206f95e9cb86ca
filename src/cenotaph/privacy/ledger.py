"""The erasure ledger: a folder, outside the database and the key store, that remembers every removal.

It holds signed tombstones and keyed markers. Nothing in it is secret, and nothing in it names anyone.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from cenotaph import files
from cenotaph.errors import CorruptError, RestoredError, UnavailableError, VerificationError
from cenotaph.log.state import State
from cenotaph.proofs.control import Removal
from cenotaph.proofs.notes import Checkpoint
from cenotaph.proofs.record import Record
from cenotaph.proofs.trust import Trust, open_leaf

T = TypeVar("T")

HOUSEKEEPING = ("notice", "request")
"""The causes of removals that take only what Cenotaph itself had sealed."""
NOT_ERASURES = (*HOUSEKEEPING, "restriction")


class Standing(msgspec.Struct, frozen=True):
    """How far the log and the key store are known to have got."""

    position: int = 0
    hash: bytes = b""
    """The latest tombstone."""
    checkpoint: str | None = None
    """A checkpoint made after the latest erasure, or just before a restore."""
    restored: bool = False


class _Entry(msgspec.Struct):
    tombstone: bytes
    trust: list[bytes]


class Ledger:
    def __init__(self, root: Path, tenant: str) -> None:
        self._root, self._folder = root, root / tenant

    @classmethod
    def all_in(cls, root: Path) -> dict[str, "Ledger"]:
        return {path.parent.name: cls(root, path.parent.name) for path in root.glob("*/standing.json")}

    def exists(self) -> bool:
        return (self._folder / "standing.json").exists()

    def start(self, *, restored: bool = False) -> None:
        """Make the ledger if there is none. With `restored`, the store refuses to serve from that same instant."""
        with self._explaining():
            for folder in ("removals", "markers"):
                (self._folder / folder).mkdir(parents=True, exist_ok=True)
            files.sync(self._root)
            with files.locked(self._folder):
                if not self.exists():
                    files.write(self._folder / "standing.json", msgspec.json.encode(Standing(restored=restored)))
        if restored:
            self.change(lambda old: replace(old, restored=True))

    def standing(self) -> Standing:
        if not self.exists():
            raise RestoredError(
                f"the erasure ledger is not at {self._folder}: mount it, or run `reconcile` to rebuild it from the log"
            )
        return self._read(self._folder / "standing.json", Standing)

    def change(self, how: Callable[[Standing], Standing]) -> None:
        self.standing()
        with self._explaining(), files.locked(self._folder):
            old = self.standing()
            if (new := how(old)) != old:
                files.write(self._folder / "standing.json", msgspec.json.encode(new))

    def record(self, state: State, tombstone: Record, markers: Iterable[bytes]) -> None:
        entry = _Entry(tombstone.leaf(state.previous(tombstone)), state.trust.leaves)
        self.mark(markers)
        with self._explaining():
            files.write(self._folder / "removals" / f"{tombstone.id.hex()}.json", msgspec.json.encode(entry))
        self.change(
            lambda old: (
                old
                if old.position >= tombstone.position
                else replace(old, position=tombstone.position, hash=tombstone.hash)
            )
        )

    def witness(self, checkpoint: Checkpoint) -> None:
        """Remember a checkpoint, by which a key store that goes back behind it is noticed."""
        self.change(
            lambda old: (
                old
                if old.checkpoint and Checkpoint.parse(old.checkpoint).size >= checkpoint.size
                else replace(old, checkpoint=str(checkpoint))
            )
        )

    def removals(self, log: str | None) -> list[tuple[Record, Removal]]:
        """The tombstones that this log's authority signed, oldest first. With None, those of any log."""
        found = []
        for path in (self._folder / "removals").glob("[!.]*.json"):
            entry = self._read(path, _Entry)
            try:
                trust, (previous, record) = Trust.from_leaves(entry.trust), open_leaf(entry.tombstone)
                body = trust.check(previous, record)
            except VerificationError:
                raise CorruptError(f"the ledger entry {path} is not a signed tombstone") from None
            if log in (None, trust.name) and isinstance(body, Removal):
                found.append((record, body))
        return sorted(found, key=lambda each: (each[0].time, each[0].position))

    def markers(self) -> list[bytes]:
        return [bytes.fromhex(path.name) for path in (self._folder / "markers").glob("[0-9a-f]" * 64)]

    def mark(self, markers: Iterable[bytes]) -> None:
        with self._explaining():
            for marker in markers:
                (self._folder / "markers" / marker.hex()).touch()
            files.sync(self._folder / "markers")

    def unmark(self, marker: bytes) -> None:
        with self._explaining():
            (self._folder / "markers" / marker.hex()).unlink(missing_ok=True)
            files.sync(self._folder / "markers")

    def _read(self, path: Path, kind: type[T]) -> T:
        try:
            with self._explaining():
                return msgspec.json.decode(path.read_bytes(), type=kind)
        except msgspec.DecodeError:
            raise CorruptError(f"the ledger file {path} is damaged") from None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UnavailableError(f"the erasure ledger at {self._folder} cannot be used: {error.strerror}") from None
