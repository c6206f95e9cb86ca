"""Format 1: the tables, and the triggers that keep records append-only."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_INT, _BIG, _BYTES, _TEXT = sa.Integer, sa.BigInteger, sa.LargeBinary, sa.Text
_FIXED = "tenant position stream version time id type correlation layout detail hash key_id"
_REFUSAL = "records are append-only: only a sealed part can be removed"


def _table(name: str, key: str, optional: str = "", /, *, rowid: bool = True, **columns: Any) -> None:
    op.create_table(
        name,
        *(
            sa.Column(column, kind, nullable=column in optional.split(), autoincrement=False)
            for column, kind in columns.items()
        ),
        sa.PrimaryKeyConstraint(*key.split()),
        sqlite_with_rowid=rowid,
    )


def upgrade() -> None:
    _table("store", "id", id=_BYTES, format=_INT)
    op.create_table(
        "tenants",
        sa.Column("tenant", _INT, primary_key=True, autoincrement=False),
        sa.Column("name", _TEXT, nullable=False, unique=True),
    )
    _table(
        "events",
        "tenant position",
        "correlation key_id",
        tenant=_INT,
        position=_BIG,
        stream=_BIG,
        version=_BIG,
        time=_BIG,
        id=_BYTES,
        type=_TEXT,
        correlation=_BYTES,
        layout=_BYTES,
        detail=_BYTES,
        parts=_BYTES,
        hash=_BYTES,
        key_id=_BYTES,
    )
    # Only the primary key leads with the tenant, so no other index tempts a planner that lacks statistics.
    op.create_index("events_by_stream", "events", ["stream", "tenant", "version"], unique=True)
    op.create_index("events_by_id", "events", ["id", "tenant"], unique=True)
    op.create_index("events_by_type", "events", ["type", "tenant", "position"])
    for name, column in (("events_by_key", "key_id"), ("events_by_correlation", "correlation")):
        present = sa.text(f"{column} IS NOT NULL")
        op.create_index(name, "events", [column, "tenant", "position"], sqlite_where=present, postgresql_where=present)
    _table("marks", "topic tenant position", rowid=False, topic=_BYTES, tenant=_INT, position=_BIG)
    op.create_index("marks_by_position", "marks", ["position", "tenant"])
    _table("names", "tag tenant", rowid=False, tag=_BYTES, tenant=_INT, position=_BIG, salt=_BYTES)
    op.create_index("names_by_position", "names", ["position", "tenant"], unique=True)
    _table("forgotten", "marker tenant", rowid=False, marker=_BYTES, tenant=_INT)
    _table("nodes", "node tenant", rowid=False, node=_BIG, tenant=_INT, hash=_BYTES)
    _table("checkpoints", "tenant size", "timestamp", tenant=_INT, size=_BIG, note=_TEXT, timestamp=_BYTES)
    _table("cursors", "tenant name", tenant=_INT, name=_TEXT, position=_BIG, hash=_BYTES)
    _table("parked", "tenant name position", tenant=_INT, name=_TEXT, position=_BIG, error=_TEXT)
    _table(
        "snapshots",
        "tenant name stream",
        tenant=_INT,
        name=_TEXT,
        stream=_BIG,
        position=_BIG,
        fingerprint=_BYTES,
        key_id=_BYTES,
        sealed=_BYTES,
    )
    if op.get_bind().dialect.name == "sqlite":
        _sqlite_guards()
    else:
        _postgres_guards()


def _sqlite_guards() -> None:
    refuse = f"BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"
    edited = " OR ".join(f"NEW.{column} IS NOT OLD.{column}" for column in _FIXED.split())
    op.execute(
        "CREATE TRIGGER events_update BEFORE UPDATE ON events "
        f"WHEN {edited} OR length(NEW.parts) >= length(OLD.parts) {refuse}"
    )
    op.execute(f"CREATE TRIGGER events_delete BEFORE DELETE ON events {refuse}")
    op.execute(f"CREATE TRIGGER marks_update BEFORE UPDATE ON marks {refuse}")
    op.execute(f"CREATE TRIGGER marks_delete BEFORE DELETE ON marks {refuse}")


def _postgres_guards() -> None:
    # Ciphertext does not compress, so PostgreSQL should not try.
    op.execute("ALTER TABLE events ALTER COLUMN parts SET STORAGE EXTERNAL")
    op.execute(
        "CREATE FUNCTION cenotaph_refuse() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$ BEGIN RAISE EXCEPTION '{_REFUSAL}'; END $$"
    )
    refuse = "EXECUTE FUNCTION cenotaph_refuse()"
    edited = " OR ".join(f"NEW.{column} IS DISTINCT FROM OLD.{column}" for column in _FIXED.split())
    op.execute(
        "CREATE TRIGGER events_update BEFORE UPDATE ON events FOR EACH ROW "
        f"WHEN ({edited} OR length(NEW.parts) >= length(OLD.parts)) {refuse}"
    )
    op.execute(f"CREATE TRIGGER events_delete BEFORE DELETE OR TRUNCATE ON events {refuse}")
    op.execute(f"CREATE TRIGGER marks_change BEFORE UPDATE OR DELETE OR TRUNCATE ON marks {refuse}")
