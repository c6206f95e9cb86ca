"""Opening a database: its format, its migrations and its tenants."""

import os
import threading
from pathlib import Path

from sqlalchemy import ClauseElement, Connection, column, func, select, table

from cenotaph.errors import AccessDeniedError, CorruptError, FormatError, InputError, NotFoundError
from cenotaph.proofs.record import FORMAT
from cenotaph.storage import tables
from cenotaph.storage.database import Database

SCHEMA_LOCK = 0
"""Taken in place of a tenant's lock, whose numbers start at 1."""

_POSTGRES = ("postgresql://", "postgres://")

_migrating = threading.Lock()
"""Alembic keeps the migration in progress in a global."""


def is_server(url: str) -> bool:
    return url.startswith(_POSTGRES)


def connect(url: str, *, read_only: bool = False) -> Database:
    """`url` is a PostgreSQL URL or the path of a SQLite file."""
    if is_server(url):
        from cenotaph.storage.postgres import Postgres

        return Postgres(url, read_only=read_only)
    if "://" in url:
        raise InputError("the database must be a postgresql:// URL or the path of a SQLite file")
    from cenotaph.storage.sqlite import SQLite

    return SQLite(Path(url), read_only=read_only)


def _has_store(dialect: str) -> ClauseElement:
    if dialect == "sqlite":
        return select(func.max(column("name"))).select_from(table("sqlite_master")).where(column("name") == "store")
    return select(func.to_regclass("store"))


def _identity() -> ClauseElement:
    revision = select(column("version_num")).select_from(table("alembic_version")).scalar_subquery()
    return select(tables.store.c.id, tables.store.c.format, revision)


def _tenants() -> ClauseElement:
    return select(tables.tenants.c.name, tables.tenants.c.tenant)


def exists(database: Database) -> bool:
    return database.read((_has_store, database.dialect.name))[0][0] is not None


def identify(database: Database) -> bytes:
    """Return the store's id, once its format is known to be one that this release reads."""
    if not exists(database):
        raise NotFoundError("the database holds no Cenotaph store")
    rows = database.read((_identity,))
    if not rows:
        raise CorruptError("the database was emptied: it has the tables and no store", 1)
    store, version, revision = rows[0]
    if version != FORMAT or revision not in tables.REVISIONS:
        raise FormatError(
            f"the store is in format {version}, revision {revision}, and this release reads format "
            f"{FORMAT}, revision {tables.REVISION}: upgrade Cenotaph"
        )
    return bytes(store)


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "cenotaph.storage:migrations")
    with _migrating:
        command.upgrade(config, "head")


def create(database: Database, store: bytes | None = None) -> bytes:
    """Run the migrations on an empty database, all or none, and return the store's id."""
    store = store or os.urandom(16)
    with database.translating(), database.engine().begin() as connection:
        _migrate(connection)
        connection.execute(tables.store.insert().values(id=store, format=FORMAT))
    return store


def upgrade(database: Database) -> bool:
    """Run the migrations that a store lacks, all or none, and say whether it lacked any."""
    if database.read((_identity,))[0][2] == tables.REVISION:
        return False
    try:
        with database.translating(), database.engine().begin() as connection:
            # The row's lock makes processes that start together take turns.
            connection.execute(tables.store.update().values(format=FORMAT))
            _migrate(connection)
    except AccessDeniedError:
        raise AccessDeniedError(
            "the store's tables are those of an earlier release, and this account may not change them: "
            "run `cenotaph upgrade` once, as their owner"
        ) from None
    return True


def _may_append() -> ClauseElement:
    return select(func.has_table_privilege("events", "INSERT"))


def upgrade_to_write(database: Database) -> None:
    """Whoever can only read goes on with the tables as they are."""
    try:
        if not database.read_only:
            upgrade(database)
    except AccessDeniedError:
        if database.dialect.name == "postgresql" and database.read((_may_append,))[0][0]:
            raise


def tenants(database: Database) -> dict[str, int]:
    return dict(database.read((_tenants,)))
