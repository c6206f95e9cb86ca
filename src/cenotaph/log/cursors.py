"""Where each named subscription has got to, and what it had to set aside."""

from collections.abc import Collection
from dataclasses import dataclass

from cenotaph.errors import ConflictError, RestoredError
from cenotaph.storage import tables
from cenotaph.storage.records import Records


@dataclass(frozen=True, slots=True)
class Parked:
    position: int
    error: str
    """The exception's class. Its message could quote the event."""


@dataclass(frozen=True, slots=True)
class Consumer:
    name: str
    position: int
    behind: int
    """How many records the log has past it."""
    parked: tuple[Parked, ...]


class Cursors:
    def __init__(self, records: Records) -> None:
        self._records = records

    def all(self) -> list[Consumer]:
        found, end = self._records.where(tables.cursors, "name", "position"), self._records.size()
        return [Consumer(name, at, end - at, self.parked(name)) for name, at in sorted(found)]

    def position(self, name: str) -> int | None:
        for position, digest in self._records.where(tables.cursors, "position", "hash", name=name):
            if digest != self._records.hash_at(position):
                raise RestoredError(f"the cursor of {name} is from a history that the log no longer has", position)
            return int(position)
        return None

    def move(self, name: str, position: int, *, expected: Collection[int], park: Parked | None = None) -> None:
        """Only from `expected`: a consumer that lost its claim unawares must not move the cursor."""
        records = self._records
        # A read comes first, because it replaces the connections that died with a restart of the server.
        row = {"name": name, "position": position, "hash": records.hash_at(position)}
        with records.aside() as connection:
            if any(at not in expected for (at,) in records.where(tables.cursors, "position", name=name)):
                raise ConflictError(f"another consumer has taken over {name}")
            records.discard(connection, tables.cursors, name=name)
            records.add(connection, tables.cursors, [row])
            if park:
                records.add(connection, tables.parked, [{"name": name, "position": park.position, "error": park.error}])

    def parked(self, name: str) -> tuple[Parked, ...]:
        return tuple(Parked(*row) for row in sorted(self._records.where(tables.parked, "position", "error", name=name)))

    def unpark(self, name: str, position: int) -> None:
        with self._records.aside() as connection:
            self._records.discard(connection, tables.parked, name=name, position=position)
