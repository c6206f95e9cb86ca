"""A place for one read model's tables, apart from the log's: a SQLite file, or a PostgreSQL schema."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy import Connection, Engine, event
from sqlalchemy.exc import DBAPIError

from cenotaph.errors import DatabaseUnavailableError, InputError

_writing: set[tuple[int, Hashable]] = set()
"""Each thread that is in a writing transaction, and where."""


def _refuse(_: Connection) -> None:
    raise InputError("a read model's transaction is not its own to commit or roll back: use db.begin_nested()")


class Annex:
    def __init__(
        self,
        place: Hashable,
        engine: Engine,
        read: Sequence[str],
        write: Sequence[str],
        scrub: Callable[[], None],
        own_errors: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """`read` and `write` open a transaction of each kind. A writing one excludes all others."""
        self._place, self._engine, self._read, self._write = place, engine, read, write
        self.scrub = scrub
        """Drop what deleted rows left behind."""
        self.own_errors = own_errors
        """Raise the database's errors as Cenotaph's. Those of users' own statements stay SQLAlchemy's."""

    @contextmanager
    def _opened(self, statements: Sequence[str]) -> Iterator[Connection]:
        with self.own_errors():
            connection = self._engine.connect()
        with connection:
            with self.own_errors():
                for statement in statements:
                    connection.exec_driver_sql(statement)
            try:
                yield connection
            except DBAPIError as error:
                if error.connection_invalidated:
                    raise DatabaseUnavailableError("the connection to the database was lost") from None
                raise

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._opened(self._read) as connection:
            yield connection

    @contextmanager
    def writing(self, *, commit: bool) -> Iterator[Connection]:
        if (turn := (threading.get_ident(), self._place)) in _writing:
            raise DatabaseUnavailableError("this thread would wait for a transaction of its own on the read model")
        _writing.add(turn)
        try:
            with self._opened(self._write) as connection:
                # Rows that commit apart from the cursor would be applied twice, or never.
                transaction = connection.get_transaction()
                event.listen(connection, "commit", _refuse)
                event.listen(connection, "begin", _refuse)
                try:
                    yield connection
                finally:
                    event.remove(connection, "commit", _refuse)
                    if transaction and not transaction.is_active:
                        connection.invalidate()
                if commit:
                    with self.own_errors():
                        connection.commit()
        finally:
            _writing.discard(turn)

    def close(self) -> None:
        self._engine.dispose()
