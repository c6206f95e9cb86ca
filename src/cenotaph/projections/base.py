"""The two kinds of projection that users write."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, ClassVar, Generic, TypeVar

from sqlalchemy import Connection, MetaData

from cenotaph.errors import InputError
from cenotaph.log import names, payload
from cenotaph.log.events import Divisible, Event, type_names
from cenotaph.log.feed import Schemas, Tombstone
from cenotaph.schema.digest import Digester

S = TypeVar("S")


class Projection(ABC):
    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when something changes that its own code and the registry do not show."""
    types: ClassVar[Collection[str | type[Divisible]] | None] = None
    """The events that it wants; by default, all."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._digester = cls._new_digester()
        cls._digester(cls)  # The globals that it names are seen now, before any has changed.

    _digester: ClassVar[Digester]

    @classmethod
    def _new_digester(cls) -> Digester:
        return Digester([each for each in cls.__mro__ if each.__module__ != __name__], getattr(cls, "_digester", None))

    def check(self) -> None:
        name = getattr(self, "name", None)
        if not names.is_code(name) or not name.replace("_", "").isalnum() or name != name.lower() or len(name) > 40:
            raise InputError(f"{type(self).__name__} needs a name of up to 40 lower-case letters, digits or _")

    def fingerprint(self, schemas: Schemas | None) -> bytes:
        """What was derived under another fingerprint is out of date."""
        wanted = type_names(self.types)
        reading = schemas.digest(wanted) if schemas else None
        # What an instance holds is not for its class to remember.
        return self._new_digester()(self._digester(type(self)), vars(self), self.version, wanted, reading)


class Fold(Projection, Generic[S]):
    """State that is a function of events. It forgets by itself: an erasure destroys its snapshots."""

    snapshot_every: ClassVar[int] = 200
    """A snapshot is taken once this many events have had to be replayed."""

    @abstractmethod
    def initial(self) -> S: ...

    @abstractmethod
    def apply(self, state: S, event: Event) -> S:
        """Return the next state, which may be the same object changed. Erased events come here too."""

    def dump(self, state: S) -> Any:
        """The state as JSON values, among which may be `Erased`. Override it with `load` for any other state."""
        return state

    def load(self, dumped: Any) -> S:
        state: S = dumped
        return state

    def hash(self, state: S) -> str:
        dumped = self.dump(state)
        try:
            return sha256(payload.canonical(payload.take_gaps(dumped))).hexdigest()
        except TypeError:
            raise InputError(f"the state of {self.name} is not JSON: define dump() and load()") from None


class ReadModel(Projection):
    """SQL tables that are kept up to date, in the same transaction as their cursor.

    They are not encrypted. Define `forget`, or set `rebuild_to_forget`.
    """

    tables: ClassVar[MetaData]
    rebuild_to_forget: ClassVar[bool] = False

    @abstractmethod
    def apply(self, db: Connection, event: Event) -> None:
        """Erased events come here too."""

    def forget(self, db: Connection, tombstone: Tombstone) -> None:
        """Leave the tables as they would be had the erased data never been readable. It may be called twice."""

    def check(self) -> None:
        super().check()
        if not isinstance(getattr(self, "tables", None), MetaData):
            raise InputError(f"{self.name} needs `tables`, a SQLAlchemy MetaData")
        if any(table.schema for table in self.tables.sorted_tables):
            raise InputError(f"the tables of {self.name} must name no schema: they get one for each tenant")
        if type(self).forget is ReadModel.forget and not self.rebuild_to_forget:
            raise InputError(f"{self.name} has no way to forget: define forget(), or set rebuild_to_forget = True")

    def fingerprint(self, schemas: Schemas | None) -> bytes:
        tables = {
            table.name: (
                [(column.name, repr(column.type), column.primary_key, column.nullable) for column in table.c],
                {(type(each).__name__, *each.columns.keys()) for each in table.constraints if hasattr(each, "columns")},
                {(index.name, index.unique, *index.columns.keys()) for index in table.indexes},
            )
            for table in self.tables.sorted_tables
        }
        return self._new_digester()(super().fingerprint(schemas), tables)


@dataclass(frozen=True, slots=True)
class Compared:
    """A projection's kept state beside a replay from the start."""

    name: str
    position: int
    kept: str
    replayed: str

    @property
    def matches(self) -> bool:
        return self.kept == self.replayed
