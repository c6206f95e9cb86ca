"""Copying a whole store from one database to another, of either kind."""

from cenotaph.storage import schema, statements, tables
from cenotaph.storage.database import Database


def replace_contents(target: Database, source: Database) -> None:
    """Make `target` hold what `source` does at one instant, all or nothing. Both must have the tables."""
    with (
        source.transaction(None) as reading,
        target.transaction(schema.SCHEMA_LOCK) as writing,
        target.unguarded(writing),
    ):
        for table in tables.metadata.sorted_tables:
            writing.run((statements.nothing, table))
            for rows in reading.run_lazily((statements.everything, table)):
                writing.insert(table, rows)
