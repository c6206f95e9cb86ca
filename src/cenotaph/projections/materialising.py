"""Running a SQL read model. Its cursor is a row beside its tables, and commits with them."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from hashlib import sha256
from itertools import islice

from sqlalchemy import Connection

from cenotaph.errors import CenotaphError, ConflictError, InputError
from cenotaph.log.delivery import patiently
from cenotaph.log.events import type_names
from cenotaph.log.feed import TOMBSTONE, Feed
from cenotaph.log.selection import Query
from cenotaph.projections import cursor as cursors
from cenotaph.projections.base import Compared, ReadModel
from cenotaph.projections.cursor import Cursor

logger = logging.getLogger("cenotaph")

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
        self._built = False

    def close(self) -> None:
        self._annex.close()

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """A connection for querying the tables, once they have caught up with the log."""
        last = self._records.size()
        while True:
            # Tables that are up to date are read without the lock, so queries do not take turns.
            with self._annex.reading() as db:
                with self._annex.own_errors():
                    cursor = cursors.load(db, self._records)
                if cursor and cursor.fingerprint == self._fingerprint and cursor.position >= last:
                    self._built = True
                    yield db
                    return
            self.catch_up()

    @contextmanager
    def as_of(self, position: int) -> Iterator[Connection]:
        """The tables as they were at a position, in a transaction that is rolled back. It holds up writers."""
        if not 0 <= position <= self._records.size():
            raise InputError(f"the log has no position {position}")
        self._step(self._settle)
        with self._turn(commit=False) as (db, _):
            self._advance(db, self._empty(db), position)
            yield db

    def catch_up(self) -> int:
        """Apply what is new, and return the position reached."""
        last, position = self._records.size(), -1
        while position < last:
            position = self._step(
                lambda db, cursor: self._advance(db, self._settle(db, cursor), last, _EVENTS_A_TRANSACTION)
            ).position
        return position

    def follow(self, stop: threading.Event) -> None:
        """Keep up with the log until `stop` is set."""
        with closing(self._records.database.watch(self._records.tenant)) as watch:

            def advance(position: int) -> int:
                if self._records.size() > position:
                    return self.catch_up()
                watch.wait(_WAIT_SECONDS)
                return position

            position = -1
            while not stop.is_set():
                position = patiently(partial(advance, position), stop)

    def forget(self) -> None:
        """Apply the tombstones that it has not seen. Tables that other code built are dropped, for it to rebuild."""
        with self._annex.writing(commit=True) as db:
            cursor = cursors.load(db, self._records)
            if cursor and cursor.fingerprint == self._fingerprint:
                cursors.save(db, self._records, self._settle(db, cursor))
            else:
                cursors.clear(db)

    def rebuild(self) -> None:
        """Replay from the start, in one transaction."""
        self._built = False
        self._step(lambda db, _: self._advance(db, self._empty(db), self._records.size()))

    def verify(self) -> Compared:
        while True:
            self.catch_up()
            with self._turn(commit=False) as (db, cursor):
                cursor = self._advance(db, self._settle(db, cursor), self._records.size())
                kept = self._hash(db)
                self._advance(db, self._empty(db), cursor.position)
                compared = Compared(self.name, cursor.position, kept, self._hash(db))
            if not self._records.last(type=TOMBSTONE, after=cursor.forgotten):
                return compared

    def _step(self, work: Callable[[Connection, Cursor], Cursor]) -> Cursor:
        with self._turn(commit=True) as (db, before):
            after = work(db, before)
            cursors.save(db, self._records, after)
        self._built = True
        if after.forgotten > self._reported and not self._records.database.read_only:
            try:
                self._on_forgotten()
                self._reported = after.forgotten
            except CenotaphError as error:
                logger.warning("an erasure that %s has applied is still open: %s", self.name, error)
        return after

    @contextmanager
    def _turn(self, *, commit: bool) -> Iterator[tuple[Connection, Cursor]]:
        """The log is read only while this is held, so nothing read before a tombstone can commit after it."""
        with self._annex.writing(commit=commit) as db:
            cursor = cursors.load(db, self._records)
            if cursor and cursor.fingerprint != self._fingerprint and self._built:
                # Were it to build them again, the two would undo each other's work for ever.
                raise ConflictError(f"other code has taken over {self.name}: restart with that code, or rebuild it")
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
            # `forget` goes by subject. Whatever is finer than that can only be had by a replay.
            own_texts = event.data.cause in ("notice", "request")
            if self._model.rebuild_to_forget or not (event.data.subject_numbers or own_texts):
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
