"""A read model's cursor: one row beside its tables. Reading it takes none of the read model's code."""

from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Connection, LargeBinary, MetaData, Table, inspect

from cenotaph.storage.records import Records

_table = Table(
    "cenotaph_cursor",
    MetaData(),
    Column("position", BigInteger),
    Column("forgotten", BigInteger),
    Column("fingerprint", LargeBinary),
    Column("hash", LargeBinary),
)


class Cursor(NamedTuple):
    position: int
    """Events up to here are applied."""
    forgotten: int
    """Tombstones up to here are applied. An erasure does not wait for a read model that lags."""
    fingerprint: bytes


def load(db: Connection, records: Records) -> Cursor | None:
    """None if there is no cursor, or it is from a history that a restore abandoned."""
    row = db.execute(_table.select()).first() if inspect(db).has_table(_table.name) else None
    return Cursor(*row[:3]) if row and row.hash == records.hash_at(max(row[:2])) else None


def save(db: Connection, records: Records, cursor: Cursor) -> None:
    db.execute(_table.delete())
    db.execute(_table.insert().values(**cursor._asdict(), hash=records.hash_at(max(cursor[:2]))))


def clear(db: Connection) -> None:
    """Drop every table, and leave an empty one for the cursor."""
    # Queries take the cursor's table first. Any other order could deadlock with them.
    _table.drop(db, checkfirst=True)
    found = MetaData()
    found.reflect(db)
    # Reflection follows foreign keys into other schemas.
    found.drop_all(db, [table for table in found.tables.values() if not table.schema])
    _table.create(db)
