"""PostgreSQL through psycopg 3: prepared statements, binary values, and one round trip for a commit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from hashlib import sha256
from itertools import accumulate
from typing import Any

import psycopg
from psycopg import errors, pq
from psycopg.types.numeric import Int8BinaryDumper
from sqlalchemy import ClauseElement, Engine, NullPool, Table, create_engine, text
from sqlalchemy.dialects.postgresql.psycopg import dialect

from cenotaph.errors import (
    AccessDeniedError,
    CenotaphError,
    ConflictError,
    CorruptError,
    DatabaseUnavailableError,
    InputError,
)
from cenotaph.storage import arrays
from cenotaph.storage.annex import Annex
from cenotaph.storage.database import Connection, Database, Inserts, Rows, Watch
from cenotaph.storage.tables import events, marks, metadata

_LOCK_SPACE = 0x43454E4F
_LISTENERS = _LOCK_SPACE + 1
_LONGEST_NAME = 63
_DIALECT = dialect(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]

_NO_ENTRY = "permission denied for database"
_TIMED_OUT = errors.IdleInTransactionSessionTimeout | errors.TransactionTimeout

# Each side gives the other a minute. By default a host that vanished would keep its locks for two hours.
_PATIENCE = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}
_KEEP_ALIVE = "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;"

# Every statement has an index made for it. Without statistics, as in a new database, a prepared plan would
# otherwise settle on a scan. Commits must be durable whatever the server's default.
_SESSION = f"""
{_KEEP_ALIVE}
SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off;
SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_material = off;
SET plan_cache_mode = force_generic_plan;
SET lock_timeout = '60s'; SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""

# Whoever erases may have to drop a read model's tables, so they go to the group role that owns their schema, if any.
_AS_SHARED_OWNER = """
SELECT set_config('role', rolname, false) FROM pg_namespace JOIN pg_roles ON pg_roles.oid = nspowner
WHERE nspname = current_schema() AND NOT rolcanlogin AND pg_has_role(nspowner, 'MEMBER')
"""


def _wake(tenant: str) -> str:
    """NOTIFY makes all commits in a cluster take turns, so it is sent only while a listener holds its shared lock."""
    notify = f"pg_notify('cenotaph_' || {tenant}, '')::text = ''"
    return f"CASE WHEN pg_try_advisory_xact_lock({_LISTENERS}, {tenant}) THEN true ELSE {notify} END"


@cache
def _insert(table: Table) -> str:
    return f"INSERT INTO {table.name} {arrays.unnest(table, 1)}"


@cache
def _append(tables: tuple[Table, ...]) -> str:
    """The lock is tried, not awaited: a writer that meets another falls back to a transaction.

    A head that has moved on shows as a conflict on the primary key, and all else depends on that first row.
    """
    first = f"""
    INSERT INTO events SELECT {", ".join(f"${n}::{kind}" for n, kind in enumerate(arrays.types(events), 1))}
    FROM events WHERE tenant = $1::integer AND position = $2::bigint - 1 AND hash = ${len(events.columns) + 1}
    AND CASE WHEN pg_try_advisory_xact_lock({_LOCK_SPACE}, $1::integer) THEN {_wake("$1::integer")} ELSE false END
    ON CONFLICT DO NOTHING
    """
    starts = accumulate((len(table.columns) for table in tables), initial=len(events.columns) + 2)
    rest = [
        f"INSERT INTO {table.name} {arrays.unnest(table, start)} FROM won"
        for table, start in zip(tables, starts, strict=False)
    ]
    between = "".join(f", more_{number} AS ({each})" for number, each in enumerate(rest[:-1]))
    return f"WITH won AS ({first} RETURNING 1){between} {rest[-1]}" if rest else first


class _Connection(Connection):
    taken = errors.UniqueViolation

    def __init__(self, database: Database, driver: psycopg.Connection[Any]) -> None:
        super().__init__(database)
        self._driver = driver
        self._cursors: dict[str, psycopg.Cursor[Any]] = {}

    def lazy_cursor(self) -> psycopg.ServerCursor[Any]:
        return self._driver.cursor("lazily", binary=True)

    def execute(self, sql: str, values: Any = ()) -> Rows:
        cursor = self._prepared(sql, values) if values else self._driver.execute(sql, prepare=False)
        return cursor.fetchall() if cursor.rownumber is not None else []

    def execute_many(self, sql: str, values: Sequence[Any]) -> None:
        psycopg.RawCursor(self._driver).executemany(sql, values)

    def insert(self, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
        for some in arrays.portions(rows):
            self._prepared(_insert(table), arrays.columns(table, some))

    def fit(self, rest: Inserts) -> bool:
        return all(arrays.fit(rows) for _, rows in rest)

    def append_at_once(self, previous: bytes, first: tuple[Any, ...], rest: Inserts) -> bool:
        columns = [column for table, rows in rest for column in arrays.columns(table, rows)]
        return self._prepared(_append(tuple([it for it, _ in rest])), [*first, previous, *columns]).rowcount > 0

    def _prepared(self, sql: str, values: Sequence[Any]) -> psycopg.Cursor[Any]:
        # A cursor keeps its adapters for as long as it runs the same statement.
        cursor = self._cursors.get(sql) or self._cursors.setdefault(sql, psycopg.RawCursor(self._driver))
        return cursor.execute(sql, values, prepare=True, binary=True)

    def begin(self, lock: int | None) -> None:
        if lock is None:
            self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        else:
            self.execute(f"BEGIN; SELECT pg_advisory_xact_lock({_LOCK_SPACE}, {lock:d}); SELECT {_wake(f'{lock:d}')}")

    def end(self, *, commit: bool) -> None:
        # If the driver sees a rollback, it has every statement planned again. So it sees only one that failed.
        if commit or self._driver.pgconn.exec_(b"ROLLBACK").status != pq.ExecStatus.COMMAND_OK:
            super().end(commit=commit)

    def close(self) -> None:
        self._driver.close()


class Postgres(Database):
    dialect = _DIALECT
    driver_error = psycopg.Error

    def __init__(self, url: str, *, read_only: bool = False) -> None:
        super().__init__(url, read_only=read_only)
        self._own_sessions = False
        try:
            self._options: dict[str, Any] = _PATIENCE | psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            # The driver's message can quote the password.
            raise InputError("the database URL is not a valid PostgreSQL connection string") from None

    def _open(self, *, autocommit: bool = False) -> psycopg.Connection[Any]:
        with ExitStack() as undo:
            driver = undo.enter_context(closing(psycopg.connect(**self._options, autocommit=True)))
            if not self._own_sessions:
                _require_own_sessions(driver, self._options)
                self._own_sessions = True
            driver.autocommit = autocommit
            undo.pop_all()
        return driver

    def connect(self) -> Connection:
        driver = self._open(autocommit=True)
        arrays.register(driver)
        # By default a number's type depends on its size, and each mix of types is prepared anew.
        driver.adapters.register_dumper(int, Int8BinaryDumper)
        driver.execute(_SESSION)
        if self.read_only:
            driver.execute("SET default_transaction_read_only = on")
        return _Connection(self, driver)

    def engine(self) -> Engine:
        return create_engine("postgresql+psycopg://", creator=self._open, poolclass=NullPool)

    def translate(self, error: Exception) -> CenotaphError:
        # The first line only: later ones can quote a row.
        cause = str(error).partition("\n")[0]
        # A refusal to connect comes with no SQLSTATE.
        if isinstance(error, errors.InsufficientPrivilege | errors.ReadOnlySqlTransaction) or _NO_ENTRY in cause:
            return AccessDeniedError(f"the database account may not do this: {cause}")
        if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError | _TIMED_OUT):
            hint = " (set PGPASSWORD, or use ~/.pgpass)" if "password" in cause else ""
            return DatabaseUnavailableError(f"the database is unavailable: {cause}{hint}")
        return CorruptError(f"the database is damaged, or is not Cenotaph's: {cause}")

    @contextmanager
    def unguarded(self, connection: Connection) -> Iterator[None]:
        connection.execute(f"LOCK {', '.join(metadata.tables)}")
        for table in (events, marks):
            connection.execute(f"ALTER TABLE {table.name} DISABLE TRIGGER USER")
        yield
        for table in (events, marks):
            connection.execute(f"ALTER TABLE {table.name} ENABLE TRIGGER USER")

    def watch(self, tenant: int) -> Watch:
        with self.translating():
            return _Watch(self, lambda: self._open(autocommit=True), tenant)

    def annex(self, tenant: str, name: str) -> Annex:
        if len(place := f"{name}@{tenant}") > _LONGEST_NAME:
            raise InputError(f"a read model's name and its tenant's must be under {_LONGEST_NAME} characters together")
        schema = _DIALECT.identifier_preparer.quote(place)
        lock = f"SELECT pg_advisory_xact_lock({_lock_number(place)})"
        # Asking first spares an account the right to create schemas, where an administrator made this one.
        if name not in self.annexes(tenant):
            self.using(lambda connection: connection.execute(f"{lock}; CREATE SCHEMA IF NOT EXISTS {schema}"))

        def connect() -> psycopg.Connection[Any]:
            # For the session, so that no statement ever finds one of the log's tables by the same name.
            driver = self._open()
            driver.execute(f"SET search_path = {schema}; SET lock_timeout = '60s'")
            driver.execute(_AS_SHARED_OWNER)
            # An older snapshot would miss the last holder of the lock, or go on showing what was erased.
            driver.execute("SET default_transaction_isolation = 'read committed'")
            driver.commit()
            return driver

        engine = create_engine("postgresql+psycopg://", creator=connect, hide_parameters=True, pool_pre_ping=True)
        return Annex((str(self._options), place), engine, [], [lock], self.scrub, self.translating)

    def annexes(self, tenant: str) -> list[str]:
        places = (place.partition("@") for (place,) in self.read((_schemas,)))
        return sorted(name for name, _, owner in places if owner == tenant)

    def scrub(self) -> None:
        """Dead rows are left to autovacuum: a vacuum costs as much as the table, not as the erasure."""


def _require_own_sessions(one: psycopg.Connection[Any], options: dict[str, Any]) -> None:
    """Prepared statements, settings and consumers' locks belong to a session, so a pooler must not share those."""

    def backend(driver: psycopg.Connection[Any]) -> Any:
        return driver.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0]

    # Only a pooler announces another process than the one that answers.
    if (first := backend(one)) == one.info.backend_pid:
        return
    with psycopg.connect(**options, autocommit=True) as other:
        second = backend(other)
        if first == second or any((backend(one), backend(other)) != (first, second) for _ in range(4)):
            raise InputError(
                "the database is behind a pooler that shares sessions: connect directly, or set pool_mode = session"
            )


def _schemas() -> ClauseElement:
    return text("SELECT nspname FROM pg_namespace")


def _lock_number(*what: object) -> int:
    return int.from_bytes(sha256(repr(what).encode()).digest()[:7])


class _Watch(Watch):
    def __init__(self, database: Database, connect: Callable[[], psycopg.Connection[Any]], tenant: int) -> None:
        self._database, self._connect, self._tenant = database, connect, tenant
        self._claimed: list[str] = []
        self._listen()

    def _listen(self) -> None:
        driver = self._driver = self._connect()
        try:
            # The lock waits for a writer that has just found nobody listening, so its commit is not missed.
            driver.execute(f"{_KEEP_ALIVE} LISTEN cenotaph_{self._tenant:d}")
            driver.execute(f"SELECT pg_advisory_lock_shared({_LISTENERS}, {self._tenant:d})")
            for name in self._claimed:
                if not self._take(name):
                    raise ConflictError(f"another consumer has taken over {name}")
        except BaseException:
            driver.close()
            raise

    def _take(self, name: str) -> bool:
        taken = self._driver.execute("SELECT pg_try_advisory_lock(%s)", [_lock_number(self._tenant, name)])
        return taken.fetchall() == [(True,)]

    def claim(self, name: str) -> bool:
        with self._database.translating():
            if taken := self._take(name):
                self._claimed.append(name)
        return taken

    def wait(self, seconds: float) -> bool:
        with self._database.translating():
            try:
                return bool(list(self._driver.notifies(timeout=seconds, stop_after=1)))
            except psycopg.OperationalError:
                # The server was restarted, or the line was cut. Anything may have been committed since.
                self._driver.close()
                self._listen()
                return True

    def close(self) -> None:
        # The server would let go a moment after the connection closes, and a successor may be there sooner.
        with suppress(psycopg.Error):
            self._driver.execute("SELECT pg_advisory_unlock_all()")
        self._driver.close()
