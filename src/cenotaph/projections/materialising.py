"""Running a SQL read model. Its cursor is a row beside its tables, and commits with them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from hashlib import sha256
from itertools import islice

from sqlalchemy import Connection

from cenotaph.errors import InputError
from cenotaph.log.events import type_names
from cenotaph.log.feed import TOMBSTONE, Feed
from cenotaph.log.selection import Query
from cenotaph.projections import cursor as cursors
from cenotaph.projections.base import Compared, ReadModel
from cenotaph.projections.cursor import Cursor

_EVENTS_A_TRANSACTION = 2000
_WAIT_SECONDS = 0.2


class Materialising:
    """Any number of processes may run one read model: they take turns, a transaction at a time."""

    def __init__(self, model: ReadModel, feed: Feed, on_forgotten: Callable[[], None]) -> None:
        self.name = model.name
        self._model, self._feed, self._records = model, feed, feed.log.records
        self._on_forgotten = on_forgotten
        self._query = Query(types=type_names(model.types))
        self._fingerprint = model.fingerprint(feed.schemas)
        self._annex = self._records.database.annex(feed.log.tenant, model.name)
        self._reported = 0

    def close(self) -> None:
        self._annex.close()

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """A connection for querying the tables, once they have caught up with the log."""
        self.catch_up()
        with self._annex.reading() as db:
            yield db

    @contextmanager
    def as_of(self, position: int) -> Iterator[Connection]:
        """The tables as they were at a position, in a transaction that is rolled back. It holds up writers."""
        if not 0 <= position <= self._records.size():
            raise InputError(f"the log has no position {position}")
        with self._turn(commit=False) as (db, _):
            self._advance(db, self._empty(db), position)
            yield db

    def catch_up(self) -> int:
        """Apply what is new, and return the position reached."""
        last, position = self._records.size(), -1
        while position < last:
            position = self._step(lambda db, cursor: self._advance(db, cursor, last, _EVENTS_A_TRANSACTION)).position
        return position

    def follow(self, stop: threading.Event) -> None:
        """Keep up with the log until `stop` is set."""
        with closing(self._records.database.watch(self._records.tenant)) as watch:
            position = -1
            while not stop.is_set():
                if self._records.size() > position:
                    position = self.catch_up()
                else:
                    watch.wait(_WAIT_SECONDS)

    def forget(self) -> None:
        """Apply the tombstones that it has not seen, and nothing else."""
        self._step(lambda _, cursor: cursor, notify=False)

    def rebuild(self) -> None:
        """Replay from the start, in one transaction."""
        self._step(lambda db, _: self._advance(db, self._empty(db), self._records.size()))

    def verify(self) -> Compared:
        while True:
            self.catch_up()
            with self._turn(commit=False) as (db, cursor):
                cursor = self._advance(db, cursor, self._records.size())
                kept = self._hash(db)
                self._advance(db, self._empty(db), cursor.position)
                compared = Compared(self.name, cursor.position, kept, self._hash(db))
            if not self._records.last(type=TOMBSTONE, after=cursor.position):
                return compared

    def _step(self, work: Callable[[Connection, Cursor], Cursor], *, notify: bool = True) -> Cursor:
        with self._turn(commit=True) as (db, before):
            after = work(db, self._settle(db, before))
            cursors.save(db, self._records, after)
        if notify and after.forgotten > self._reported:
            self._reported = after.forgotten
            self._on_forgotten()
        return after

    @contextmanager
    def _turn(self, *, commit: bool) -> Iterator[tuple[Connection, Cursor]]:
        """The log is read only while this is held, so nothing read before a tombstone can commit after it."""
        with self._annex.writing(commit=commit) as db:
            cursor = cursors.load(db, self._records)
            if cursor is None or cursor.fingerprint != self._fingerprint:
                cursors.clear(db)
                self._model.tables.create_all(db)
                cursor = self._empty(db)
            yield db, cursor

    def _empty(self, db: Connection) -> Cursor:
        for table in reversed(self._model.tables.sorted_tables):
            db.execute(table.delete())
        latest = self._records.last(type=TOMBSTONE)
        return Cursor(0, latest.position if latest else 0, self._fingerprint)

    def _settle(self, db: Connection, cursor: Cursor) -> Cursor:
        for event in self._feed.tombstones(cursor.forgotten, self._records.size()):
            if self._model.rebuild_to_forget:
                return self._advance(db, self._empty(db), cursor.position)
            self._model.forget(db, event.data)
            cursor = cursor._replace(forgotten=event.position)
        return cursor

    def _advance(self, db: Connection, cursor: Cursor, last: int, limit: int | None = None) -> Cursor:
        count, position = 0, cursor.position
        for group in islice(self._feed.with_tombstones(self._query, position, last), limit):
            for event in group:
                if event.type == TOMBSTONE:
                    self._model.forget(db, event.data)
                else:
                    self._model.apply(db, event)
            count, position = count + 1, group[0].position
        return cursor._replace(position=position if count == limit else max(last, position))

    def _hash(self, db: Connection) -> str:
        """A sum, so that the order of rows does not matter."""
        total = sum(
            int.from_bytes(sha256(ascii((table.name, *row)).encode()).digest())
            for table in self._model.tables.sorted_tables
            for row in db.execute(table.select())
        )
        return f"{total % 2**256:064x}"
