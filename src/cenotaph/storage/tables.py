"""The tables as they are today. `migrations/` makes them, and a test holds the two together."""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text

REVISIONS = ("0001", "0002")
"""A store of any of them can be read. It is brought to the last before anything is written."""

REVISION = REVISIONS[-1]

metadata = MetaData()

scratch = MetaData()
"""What no backup holds, and only a writer needs."""


def _tenant() -> Column[int]:
    return Column("tenant", Integer, primary_key=True, autoincrement=False)


def _required(**columns: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in columns.items()]


def _sparse(name: str, column: str) -> Index:
    """The migration leaves out the rows where it is NULL. Saying so here would load every dialect."""
    return Index(name, column, "tenant", "position")


store = Table(
    "store",
    metadata,
    Column("id", LargeBinary, primary_key=True),
    *_required(format=Integer),
)

tenants = Table(
    "tenants",
    metadata,
    _tenant(),
    Column("name", Text, nullable=False, unique=True),
)

events = Table(
    "events",
    metadata,
    _tenant(),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    *_required(stream=BigInteger, version=BigInteger, time=BigInteger, id=LargeBinary, type=Text),
    Column("correlation", LargeBinary),
    *_required(layout=LargeBinary, detail=LargeBinary, parts=LargeBinary, hash=LargeBinary),
    Column("key_id", LargeBinary),
    Index("events_by_stream", "stream", "tenant", "version", unique=True),
    Index("events_by_id", "id", "tenant", unique=True),
    Index("events_by_type", "type", "tenant", "position"),
    _sparse("events_by_key", "key_id"),
    _sparse("events_by_correlation", "correlation"),
)

marks = Table(
    "marks",
    metadata,
    Column("topic", LargeBinary, primary_key=True),
    _tenant(),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Index("marks_by_position", "position", "tenant"),
    sqlite_with_rowid=False,
)

names = Table(
    "names",
    metadata,
    Column("tag", LargeBinary, primary_key=True),
    _tenant(),
    *_required(position=BigInteger, salt=LargeBinary),
    Index("names_by_position", "position", "tenant", unique=True),
    sqlite_with_rowid=False,
)

forgotten = Table(
    "forgotten",
    metadata,
    Column("marker", LargeBinary, primary_key=True),
    _tenant(),
    sqlite_with_rowid=False,
)

nodes = Table(
    "nodes",
    metadata,
    Column("node", BigInteger, primary_key=True, autoincrement=False),
    _tenant(),
    *_required(hash=LargeBinary),
    sqlite_with_rowid=False,
)

cursors = Table(
    "cursors",
    metadata,
    _tenant(),
    Column("name", Text, primary_key=True),
    *_required(position=BigInteger, hash=LargeBinary),
)

parked = Table(
    "parked",
    metadata,
    _tenant(),
    Column("name", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    *_required(error=Text),
)

snapshots = Table(
    "snapshots",
    metadata,
    _tenant(),
    Column("name", Text, primary_key=True),
    Column("stream", BigInteger, primary_key=True, autoincrement=False),
    *_required(position=BigInteger, fingerprint=LargeBinary, key_id=LargeBinary, sealed=LargeBinary),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    _tenant(),
    Column("size", BigInteger, primary_key=True, autoincrement=False),
    *_required(note=Text),
    Column("timestamp", LargeBinary),
)

spent = Table(
    "spent",
    scratch,
    Column("id", LargeBinary, primary_key=True),
    _tenant(),
    *_required(expires=BigInteger),
    sqlite_with_rowid=False,
)
