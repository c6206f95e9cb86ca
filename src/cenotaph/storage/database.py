"""What the two databases have in common: a pool of driver connections that run prebuilt statements."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from operator import itemgetter
from typing import Any, ClassVar, TypeVar, TypeVarTuple, cast

from sqlalchemy import ClauseElement, Dialect, Engine, Table
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

from cenotaph.errors import CenotaphError, DatabaseUnavailableError, InputError
from cenotaph.storage.annex import Annex

Statement = tuple[Callable[..., ClauseElement], *tuple[Hashable, ...]]
"""A function that builds a statement, and its arguments. Each is built and compiled once."""

Rows = list[Any]
"""Tuples, in the order of a statement's columns."""

Inserts = Sequence[tuple[Table, Rows]]

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


@cache
def _compiled(dialect: Dialect, statement: Statement) -> tuple[str, Callable[[dict[str, Any]], Sequence[Any]]]:
    """The SQL, and what puts named values in the order of its parameters. Both drivers are slow with names."""
    build, *arguments = statement
    compiled = cast(SQLCompiler, build(*arguments).compile(dialect=dialect))
    names = compiled.positiontup or ()
    own = {name: value for name, value in (compiled.params or {}).items() if value is not None}
    if own or len(names) < 2:
        return str(compiled), lambda values: [own[name] if name in own else values[name] for name in names]
    return str(compiled), itemgetter(*names)


class Connection(ABC):
    """One driver connection, in autocommit mode unless `begin` was called."""

    taken: ClassVar[type[Exception]]
    """What the driver raises for a key that another row has."""

    def __init__(self, database: "Database") -> None:
        self._compiled = partial(_compiled, database.dialect)

    def run(self, statement: Statement, **values: Any) -> Rows:
        return self.run_with(statement, values)

    def run_with(self, statement: Statement, values: dict[str, Any]) -> Rows:
        sql, ordered = self._compiled(statement)
        return self.execute(sql, ordered(values))

    def run_many(self, statement: Statement, values: Sequence[dict[str, Any]]) -> None:
        if values:
            sql, ordered = self._compiled(statement)
            self.execute_many(sql, [*map(ordered, values)])

    def run_lazily(self, statement: Statement) -> Iterator[Rows]:
        """A result of any size, a few rows at a time. Only inside a transaction."""
        cursor = self.lazy_cursor()
        cursor.execute(self._compiled(statement)[0])
        while rows := cursor.fetchmany(64):
            yield rows
        cursor.close()

    def append(self, previous: bytes, first: tuple[Any, ...], rest: Inserts) -> bool:
        """Commit a record and further rows, if `previous` is the head's hash, and the lock and the ids are free."""
        at_once = self.fit(rest)
        try:
            if at_once:
                return self.append_at_once(previous, first, rest)
            self.begin(first[0])
            added = self.append_at_once(previous, first, ())
            for table, rows in rest if added else ():
                self.insert(table, rows)
        except self.taken:
            added = False
        if not at_once:
            self.end(commit=added)
        return added

    def end(self, *, commit: bool) -> None:
        self.execute("COMMIT" if commit else "ROLLBACK")

    @abstractmethod
    def lazy_cursor(self) -> Any: ...

    @abstractmethod
    def execute(self, sql: str, values: Any = ()) -> Rows: ...

    @abstractmethod
    def execute_many(self, sql: str, values: Sequence[Any]) -> None: ...

    @abstractmethod
    def insert(self, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
        """Add rows, whose values are in the order of the table's columns."""

    @abstractmethod
    def fit(self, rest: Inserts) -> bool:
        """Whether `append_at_once` can take these further rows."""

    @abstractmethod
    def append_at_once(self, previous: bytes, first: tuple[Any, ...], rest: Inserts) -> bool:
        """`append`, as one statement."""

    @abstractmethod
    def begin(self, lock: int | None) -> None:
        """Start a transaction that holds a tenant's write lock, or with None a read-only snapshot."""

    @abstractmethod
    def close(self) -> None: ...


class Watch(ABC):
    """One consumer's line to the database."""

    @abstractmethod
    def claim(self, name: str) -> bool:
        """Take a name for as long as this is open, or its process lives. False: another has it."""

    @abstractmethod
    def wait(self, seconds: float) -> bool:
        """Return True as soon as the tenant's log may have grown, and False if the time runs out."""

    @abstractmethod
    def close(self) -> None: ...


class Database(ABC):
    """Thread-safe. Driver errors never leave this package."""

    dialect: ClassVar[Dialect]
    driver_error: ClassVar[type[Exception]]

    def __init__(self, url: str, *, read_only: bool) -> None:
        self.url, self.read_only = url, read_only
        self.idle_connections = 8
        self._idle: deque[Connection] = deque()
        self._process: int | None = os.getpid()

    @abstractmethod
    def connect(self) -> Connection: ...

    @abstractmethod
    def translate(self, error: Exception) -> CenotaphError: ...

    @abstractmethod
    def engine(self) -> Engine:
        """For migrations and other rare work."""

    @abstractmethod
    def watch(self, tenant: int) -> Watch: ...

    @abstractmethod
    def annex(self, tenant: str, name: str) -> Annex:
        """From the moment that this returns, `annexes` lists it."""

    @abstractmethod
    def annexes(self, tenant: str) -> list[str]: ...

    @abstractmethod
    def unguarded(self, connection: Connection) -> AbstractContextManager[None]:
        """Lift the append-only triggers inside a transaction, for a restore."""

    @abstractmethod
    def scrub(self) -> None:
        """Drop what purged rows left behind, as far as the database allows without blocking anyone."""

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except self.driver_error as error:
            raise self.translate(error) from None
        except DBAPIError as error:
            raise self.translate(cast(Exception, error.orig)) from None

    def read(self, statement: Statement, **values: Any) -> Rows:
        # Idle connections die with a server restart, so one failure says nothing yet.
        try:
            return self.using(Connection.run_with, statement, values)
        except DatabaseUnavailableError:
            return self.using(Connection.run_with, statement, values)

    def using(self, work: Callable[[Connection, *Ts], T], *arguments: *Ts) -> T:
        connection = self._acquire()
        try:
            result = work(connection, *arguments)
        except BaseException as error:
            self._discard(connection, error)
            raise
        self._release(connection)
        return result

    @contextmanager
    def transaction(self, lock: int | None) -> Iterator[Connection]:
        if self.read_only and lock is not None:
            raise InputError("the store was opened read-only")
        connection = self._acquire()
        try:
            connection.begin(lock)
            yield connection
            connection.end(commit=True)
        except BaseException as error:
            self._discard(connection, error)
            raise
        self._release(connection)

    def close(self) -> None:
        self._process = None
        self._drain()

    def _acquire(self) -> Connection:
        if self._process != os.getpid():
            raise InputError(
                "the store is closed"
                if self._process is None
                else "the store was opened before this process forked: open it again in the child"
            )
        try:
            return self._idle.pop()
        except IndexError:
            pass
        with self.translating():
            return self.connect()

    def _release(self, connection: Connection) -> None:
        if len(self._idle) < self.idle_connections and self._process is not None:
            self._idle.append(connection)
        else:
            connection.close()

    def _discard(self, connection: Connection, error: BaseException) -> None:
        """Leave no transaction open, and raise a driver's error as ours."""
        if isinstance(error, CenotaphError):
            with suppress(self.driver_error):
                connection.end(commit=False)
                self._release(connection)
                return
        connection.close()
        if isinstance(error, self.driver_error):
            self._drain()
            raise self.translate(error) from None

    def _drain(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
