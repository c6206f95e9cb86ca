"""The service: a table of what was done once. Logs may now hold control records that revision 0001 does not know."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "spent",
        sa.Column("id", sa.LargeBinary, primary_key=True),
        sa.Column("tenant", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("expires", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
