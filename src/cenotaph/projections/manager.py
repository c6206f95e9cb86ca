"""A tenant's projections, and their part in an erasure."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar, overload

from cenotaph.errors import DatabaseUnavailableError, InputError, NotFoundError
from cenotaph.log.feed import Feed
from cenotaph.log.log import Log
from cenotaph.log.writer import Writer
from cenotaph.projections import cursor as cursors
from cenotaph.projections.base import Fold, Projection, ReadModel
from cenotaph.projections.cursor import Cursor
from cenotaph.projections.folding import Folding
from cenotaph.projections.materialising import Materialising
from cenotaph.storage import tables
from cenotaph.storage.annex import Annex

logger = logging.getLogger("cenotaph")

S = TypeVar("S")
Runner = Folding[Any] | Materialising


@dataclass(frozen=True, slots=True)
class Listed:
    name: str
    kind: Literal["fold", "read model"]
    version: int | None
    """None when this process does not have its code."""
    position: int | None
    """Of a read model's cursor, or of a fold's newest snapshot."""
    holding_up: bool
    """Whether an erasure is waiting for it."""


def checked(projections: Iterable[Projection]) -> dict[str, Projection]:
    found: dict[str, Projection] = {}
    for projection in projections:
        if not isinstance(projection, Fold | ReadModel):
            raise InputError("a projection is an instance of a Fold or a ReadModel")
        projection.check()
        if found.setdefault(projection.name, projection) is not projection:
            raise InputError(f"two projections are named {projection.name}")
    return found


class Projections:
    """`feed` and `declared` load users' code, so they are called only when it is needed."""

    def __init__(
        self,
        log: Log,
        feed: Callable[[], Feed],
        writer: Writer,
        declared: Callable[[], Iterable[Projection]],
        on_forgotten: Callable[[], None],
    ) -> None:
        self._feed, self._writer, self._load, self._on_forgotten = feed, writer, declared, on_forgotten
        self._log, self._records = log, log.records
        self._runners: dict[str, tuple[Projection, Runner]] = {}
        self._passed: dict[str, int] = {}
        """The latest tombstone that each read model is known to hold no trace of."""
        self._busy: set[str] = set()
        """Those that a transaction kept from being cleared the last time."""

    @cached_property
    def _declared(self) -> dict[str, Projection]:
        return checked(self._load())

    @overload
    def get(self, projection: Fold[S]) -> Folding[S]: ...
    @overload
    def get(self, projection: ReadModel) -> Materialising: ...
    @overload
    def get(self, projection: str) -> Runner: ...
    def get(self, projection: Projection | str) -> Runner:
        """The runner of a projection, or of the name of one that the settings declare."""
        if isinstance(projection, str):
            if projection in self._runners:
                return self._runners[projection][1]
            if projection not in self._declared:
                raise NotFoundError(f"the settings declare no projection named {projection}")
            projection = self._declared[projection]
        [(name, projection)] = checked([projection]).items()
        known, runner = self._runners.get(name, (None, None))
        if runner is None or known is not projection:
            if isinstance(runner, Materialising):
                runner.close()
            if isinstance(projection, Fold):
                runner = Folding(projection, self._feed(), self._writer)
            else:
                assert isinstance(projection, ReadModel)
                runner = Materialising(projection, self._feed(), self._on_forgotten)
            self._runners[name] = projection, runner
        return runner

    def names(self) -> list[str]:
        """Those that this process has the code of."""
        return sorted({*self._declared, *self._runners})

    def describe(self) -> Iterator[Listed]:
        code = self._declared | {name: projection for name, (projection, _) in self._runners.copy().items()}
        kept = self._cursors()
        snapshots = dict(sorted(self._records.where(tables.snapshots, "name", "position")))
        waiting = self.behind(max((record.position for record in self._log.state().pending_removals()), default=0))
        for name in sorted({*code, *kept, *snapshots}):
            version = code[name].version if name in code else None
            if name in kept or isinstance(code.get(name), ReadModel):
                yield Listed(
                    name, "read model", version, kept[name].position if name in kept else None, name in waiting
                )
            else:
                yield Listed(name, "fold", version, snapshots.get(name), False)

    def _annexes(self) -> Iterator[tuple[str, Annex]]:
        """Read models are found where their tables are, so that none is missed, even after a restore."""
        database, tenant = self._records.database, self._log.tenant
        for name in database.annexes(tenant):
            with closing(database.annex(tenant, name)) as annex:
                yield name, annex

    def _cursors(self) -> dict[str, Cursor]:
        found = {}
        for name, annex in self._annexes():
            with annex.own_errors(), annex.reading() as db:
                found[name] = cursors.load(db, self._records)
        return {name: cursor for name, cursor in found.items() if cursor}

    def behind(self, tombstone: int) -> tuple[str, ...]:
        """The read models that have not applied a tombstone."""
        kept = self._cursors().items()
        return tuple(
            name for name, cursor in kept if cursor.forgotten < tombstone or (tombstone and name in self._busy)
        )

    def _inspect(self, annex: Annex, *, drop: bool = False) -> Cursor | None:
        """Wait for a transaction that is under way. Tables that the log does not account for are dropped."""
        with annex.own_errors(), annex.writing(commit=True) as db:
            cursor = None if drop else cursors.load(db, self._records)
            if cursor is None:
                cursors.clear(db)
        return cursor

    def discard_abandoned(self) -> None:
        for _, annex in self._annexes():
            if self._inspect(annex) is None:
                annex.scrub()

    def drop(self, name: str) -> None:
        """Delete a projection's tables or snapshots, so that no erasure waits for it. It needs no code."""
        if not any(each.name == name and each.position is not None for each in self.describe()):
            raise NotFoundError(f"no projection named {name} has any state")
        for found, annex in self._annexes():
            if found == name:
                self._inspect(annex, drop=True)
                annex.scrub()
        with self._records.aside() as connection:
            self._records.discard(connection, tables.snapshots, name=name)
        self._on_forgotten()

    def pass_tombstone(self, position: int) -> tuple[str, ...] | None:
        """Delete older snapshots, and bring read models past a tombstone. Return them, or None if one is not."""
        self._records.discard_snapshots(position)
        passed: dict[str, bool] = {}
        for name, annex in self._annexes():
            try:
                if (outcome := self._pass(name, annex, position)) is not None:
                    passed[name] = outcome
                self._busy.discard(name)
            except DatabaseUnavailableError as error:
                logger.warning("an erasure has to wait for the read model %s: %s", name, error)
                self._busy.add(name)
                passed[name] = False
        return tuple(passed) if all(passed.values()) else None

    def _pass(self, name: str, annex: Annex, position: int) -> bool | None:
        """None if it has no tables."""
        # An erasure that waits for another read model comes here again and again, and a scrub is costly.
        if self._passed.get(name, 0) >= position:
            return True
        cursor = self._inspect(annex)
        if cursor and cursor.forgotten < position and not self._forget(name):
            return False
        annex.scrub()
        if cursor is None:
            return None
        self._passed[name] = max(position, cursor.forgotten)
        return True

    def _forget(self, name: str) -> bool:
        try:
            runner = self.get(name)
            if isinstance(runner, Materialising):
                runner.forget()
                return True
        except NotFoundError:
            pass  # Another process has its code, and will get there.
        except Exception as error:  # noqa: BLE001 - users' code; the erasure stays open and says so
            logger.warning("the read model %s could not forget: %s", name, type(error).__name__)
        return False

    def close(self) -> None:
        for _, runner in self._runners.values():
            if isinstance(runner, Materialising):
                runner.close()
