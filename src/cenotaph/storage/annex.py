"""A place for one read model's tables, apart from the log's: a SQLite file, or a PostgreSQL schema."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy import Connection, Engine


class Annex:
    def __init__(
        self,
        engine: Engine,
        read: Sequence[str],
        write: Sequence[str],
        scrub: Callable[[], None],
        own_errors: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """`read` and `write` open a transaction of each kind. A writing one excludes all others."""
        self._engine, self._read, self._write = engine, read, write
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
            yield connection

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._opened(self._read) as connection:
            yield connection

    @contextmanager
    def writing(self, *, commit: bool) -> Iterator[Connection]:
        with self._opened(self._write) as connection:
            yield connection
            if commit:
                connection.commit()

    def close(self) -> None:
        self._engine.dispose()
