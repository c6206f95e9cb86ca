"""SQLite: write-ahead log, and a full sync on every commit."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from hashlib import sha256
from itertools import chain
from pathlib import Path
from types import NoneType
from typing import Any

from sqlalchemy import Engine, NullPool, QueuePool, Table, create_engine, event
from sqlalchemy.dialects.sqlite import dialect

from cenotaph import files
from cenotaph.errors import (
    AccessDeniedError,
    CenotaphError,
    CorruptError,
    DatabaseUnavailableError,
    NotFoundError,
)
from cenotaph.storage.annex import Annex
from cenotaph.storage.database import Connection, Database, Inserts, Rows, Watch
from cenotaph.storage.tables import events

_LOCK_WAIT_SECONDS = 60
_READER_WAIT_SECONDS = 2
_POLL_SECONDS = 0.005
_ROWS_AT_ONCE = 34

# A head that has moved on breaks the primary key, and one that is gone leaves the tenant NULL.
_APPEND_ONE = f"""
INSERT OR IGNORE INTO events VALUES (
    (SELECT tenant FROM events WHERE tenant = ?1 AND position = ?2 - 1 AND hash = ?{len(events.columns) + 1}),
    {", ".join(f"?{n}" for n in range(2, len(events.columns) + 1))}
)
"""


# Without an adapter, the driver searches each such value for one by raising and dropping an AttributeError.
# These two change no value.
for _kind, _same in ((bytes, bytes), (NoneType, dict[None, None]().get)):
    sqlite3.adapters.setdefault((_kind, sqlite3.PrepareProtocol), _same)


@cache
def _insert(table: Table, count: int) -> str:
    row = f"({', '.join('?' * len(table.columns))})"
    return f"INSERT OR FAIL INTO {table.name} VALUES {', '.join([row] * count)}"


class _Connection(Connection):
    taken = sqlite3.IntegrityError

    def __init__(self, database: Database, driver: sqlite3.Connection) -> None:
        super().__init__(database)
        self._driver = driver

    def lazy_cursor(self) -> sqlite3.Cursor:
        return self._driver.cursor()

    def execute(self, sql: str, values: Any = ()) -> Rows:
        return self._driver.execute(sql, values).fetchall()

    def execute_many(self, sql: str, values: Sequence[Any]) -> None:
        self._driver.executemany(sql, values)

    def insert(self, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
        for at in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[at : at + _ROWS_AT_ONCE]
            self._driver.execute(_insert(table, len(some)), [*chain.from_iterable(some)])

    def fit(self, rest: Inserts) -> bool:
        return not rest

    def append_at_once(self, previous: bytes, first: tuple[Any, ...], rest: Inserts) -> bool:
        return self._driver.execute(_APPEND_ONE, (*first, previous)).rowcount == 1

    def begin(self, lock: int | None) -> None:
        self._driver.execute("BEGIN" if lock is None else "BEGIN IMMEDIATE")

    def close(self) -> None:
        self._driver.close()


class SQLite(Database):
    dialect = dialect(paramstyle="qmark")
    driver_error = sqlite3.Error

    def __init__(self, path: Path, *, read_only: bool = False, standalone: bool = False) -> None:
        """A `standalone` file has no write-ahead log, so it can be read from anywhere, as a backup must."""
        self._standalone = standalone
        self.path = path.absolute()
        super().__init__(str(self.path), read_only=read_only)

    def _open(self, wait: float = _LOCK_WAIT_SECONDS) -> sqlite3.Connection:
        if not self.path.is_file():
            raise NotFoundError(f"there is no database at {self.path}")
        driver = sqlite3.connect(
            f"{self.path.as_uri()}?mode={'ro' if self.read_only else 'rw'}",
            uri=True,
            timeout=wait,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        if not (self.read_only or self._standalone):
            driver.execute("PRAGMA journal_mode=WAL")
        driver.executescript(
            "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON;"
            # Each commit changes a page of every index, so at the default of 1,000 pages one in a hundred would wait.
            "PRAGMA wal_autocheckpoint=4000;"
            f"PRAGMA temp_store=MEMORY; PRAGMA cache_size=-{4000 if self.read_only else 32000};"
        )
        return driver

    def connect(self) -> Connection:
        return _Connection(self, self._open())

    def engine(self) -> Engine:
        engine = create_engine("sqlite://", creator=self._open, poolclass=NullPool)
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
        return engine

    def translate(self, error: Exception) -> CenotaphError:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
            return AccessDeniedError(f"the database may not be written: {error}")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            return CorruptError(f"the database is damaged, or is not Cenotaph's: {error}")
        if code == sqlite3.SQLITE_CONSTRAINT:
            return CorruptError(f"the database refused a write: {error}")
        return DatabaseUnavailableError(f"the database is unavailable: {error}")

    @contextmanager
    def unguarded(self, connection: Connection) -> Iterator[None]:
        triggers = connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'")
        for name, _ in triggers:
            connection.execute(f"DROP TRIGGER {self.dialect.identifier_preparer.quote(name)}")
        yield
        for _, definition in triggers:
            connection.execute(definition)

    def scrub(self) -> None:
        # An open reader makes this report busy. The old pages then go at a later WAL checkpoint.
        with suppress(DatabaseUnavailableError), self.translating(), closing(self._open(wait=0.05)) as driver:
            driver.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def watch(self, tenant: int) -> Watch:
        with self.translating():
            return _Watch(self, self._open(), tenant)

    def beside(self, what: str) -> Path:
        """A folder of this database's own. Several databases may lie side by side."""
        return self.path.with_name(f"{self.path.stem}-{what}")

    def annex(self, tenant: str, name: str) -> Annex:
        file = self.beside("read-models") / f"{name}@{tenant}.db"
        # Closing any descriptor of a database drops this process's locks on it, so an existing one is not touched.
        if not file.exists():
            file.parent.mkdir(mode=0o700, exist_ok=True)
            with suppress(FileExistsError):
                file.touch(mode=0o600, exist_ok=False)
        own = SQLite(file)

        def scrub() -> None:
            # `secure_delete` misses copies that were left when pages were split. A rewrite has none.
            with own.translating(), closing(own._open()) as driver:
                driver.execute("VACUUM")
            # These rows were not encrypted, and an open query could go on reading them.
            with own.translating(), closing(own._open(_READER_WAIT_SECONDS)) as driver:
                if driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise DatabaseUnavailableError(f"a query of the read model {name} is still open")

        engine = create_engine("sqlite://", creator=own._open, poolclass=QueuePool, hide_parameters=True)
        return Annex(file, engine, ["BEGIN"], ["BEGIN IMMEDIATE"], scrub, own.translating)

    def annexes(self, tenant: str) -> list[str]:
        return sorted(file.name.partition("@")[0] for file in self.beside("read-models").glob(f"*@{tenant}.db"))


class _Watch(Watch):
    """SQLite cannot call back, but says cheaply whether another connection has committed."""

    def __init__(self, database: SQLite, driver: sqlite3.Connection, tenant: int) -> None:
        self._database, self._driver, self._tenant = database, driver, tenant
        self._held = ExitStack()
        self._seen = self._version()

    def _version(self) -> object:
        with self._database.translating():
            return self._driver.execute("PRAGMA data_version").fetchone()

    def claim(self, name: str) -> bool:
        lock = self._database.beside("locks") / f"{self._tenant}-{sha256(name.encode()).hexdigest()[:32]}"
        lock.parent.mkdir(exist_ok=True)
        lock.touch()
        try:
            self._held.enter_context(files.locked(lock, wait=False))
        except BlockingIOError:
            return False
        return True

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while (version := self._version()) == self._seen:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        self._seen = version
        return True

    def close(self) -> None:
        self._held.close()
        self._driver.close()
