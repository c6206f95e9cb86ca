"""What each database enforces by itself, and what opening one checks."""

import sqlite3
from contextlib import closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from cenotaph import CorruptError, DatabaseUnavailableError, FormatError, NewEvent, NotFoundError, Store
from cenotaph.storage import arrays, schema, tables
from tests.servers import Postgres
from tests.stores import Site

EVENT = NewEvent("Said", "hi", subject="ada")


def test_triggers_refuse_every_change_to_a_record_but_a_purge(site, store):
    position = store.append("a", [EVENT]).position
    other = {int: 2**20, str: "Other", bytes: b"x" * 500}
    changes = [
        (f"UPDATE events SET {column.name} = ? WHERE position = ?", other[column.type.python_type], position)
        for column in tables.events.columns
    ]
    changes += [("DELETE FROM events",), ("DELETE FROM marks",), ("UPDATE marks SET position = position + 100",)]
    if site.url:
        changes += [("TRUNCATE events",), ("TRUNCATE marks",)]

    for change in changes:
        with pytest.raises((sqlite3.Error, psycopg.Error), match="append-only"):
            site.sql(*change)
    assert store.verify(deep=True).events == 1


@pytest.mark.parametrize("change", ["store SET format = format + 1", "alembic_version SET version_num = '9999'"])
def test_a_newer_format_or_revision_is_refused(site, store, change):
    store.close()
    site.sql(f"UPDATE {change}")

    with pytest.raises(FormatError, match="upgrade Cenotaph"):
        site.open()
    assert "upgrade Cenotaph" in site.cli("status", code=2).stderr


def test_the_migrations_make_the_tables_that_the_code_uses(site, store):
    config = Config()
    config.set_main_option("script_location", "cenotaph.storage:migrations")

    assert ScriptDirectory.from_config(config).get_heads() == [tables.REVISION]
    with closing(schema.connect(site.db)) as database, database.engine().connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), [tables.metadata, tables.scratch]) == []
        # Rows are inserted by the order of their columns, which that comparison ignores.
        for table in tables.metadata.tables.values():
            assert list(connection.exec_driver_sql(f"SELECT * FROM {table.name}").keys()) == table.columns.keys()


def setting(site, statement):
    with closing(schema.connect(site.db)) as database:
        return database.using(lambda connection: connection.execute(statement))[0][0]


def test_sqlite_uses_a_write_ahead_log_and_syncs_every_commit(local_site):
    local_site.create()

    assert local_site.sql("PRAGMA journal_mode") == [("wal",)]
    assert setting(local_site, "PRAGMA synchronous") == 2  # FULL


def test_postgres_commits_synchronously_whatever_its_default(tmp_path, postgres):
    site = Site(tmp_path, postgres)
    site.sql(f"ALTER DATABASE {site.url.rpartition('/')[2]} SET synchronous_commit = off")

    assert site.sql("SHOW synchronous_commit") == [("off",)]
    assert setting(site, "SHOW synchronous_commit") == "on"


def test_a_postgres_outage_is_unavailable_and_the_same_store_works_afterwards(tmp_path, postgres):
    with Postgres() as own, closing(Site(tmp_path, own)) as site:
        store = site.create()
        store.append("a", [EVENT])
        own.stop()
        own.start()
        assert store.append("a", [EVENT], expected_version=1).added == 1

        own.stop()
        with pytest.raises(DatabaseUnavailableError):
            store.append("a", [EVENT])
        with pytest.raises(DatabaseUnavailableError):
            list(store.read("a"))
        site.cli("read", code=4)

        own.start()
        assert store.append("a", [EVENT], expected_version=2).added == 1
        assert store.verify().events == 3


def test_a_missing_or_damaged_sqlite_file_is_reported_and_not_made_anew(local_site):
    local_site.create().close()
    file = local_site.home / "log.db"

    file.write_bytes(b"not a database" * 100)
    with pytest.raises(CorruptError):
        local_site.open()
    file.unlink()
    with pytest.raises(NotFoundError):
        local_site.open()
    assert not file.exists()


def test_a_home_may_have_any_name_and_be_moved(tmp_path):
    with Store.create(tmp_path / "a b?c#d%20é") as store:
        store.append("a", [EVENT])

    with Store.open((tmp_path / "a b?c#d%20é").rename(tmp_path / "moved")) as store:
        assert [event.data for event in store.read("a")] == ["hi"]


def test_a_forked_child_is_told_to_open_its_own_store(site, store):
    code = """
import os
from cenotaph import InputError
store = Store.open(home)
store.append("a", [NewEvent("Said", "before", subject="ada")])
if not os.fork():
    try:
        store.append("a", [NewEvent("Said", "child", subject="ada")])
    except InputError as error:
        sys.exit("forked" not in str(error))
assert os.wait()[1] == 0
store.append("a", [NewEvent("Said", "after", subject="ada")])
"""
    assert site.spawn(code).wait() == 0
    assert [event.data for event in store.read("a")] == ["before", "after"]


def test_rows_that_one_statement_cannot_take_are_committed_whole(site, store, monkeypatch):
    monkeypatch.setattr(arrays, "_LARGEST", 2000)
    store.append("chat", [NewEvent("Said", 0, subject="ada")])

    for writer in store, site.open(), store:
        writer.append("chat", [NewEvent("Said", "x" * 500, subject=f"person-{n}") for n in range(9)])

    assert store.verify(deep=True).events == 28


def test_a_refused_write_does_not_cost_a_connection_its_prepared_statements(postgres):
    def refused():
        with database.transaction(1) as connection:
            connection.execute("CREATE TABLE undone ()")
            raise NotFoundError("refused")

    with closing(schema.connect(postgres.new_database())) as database:
        with database.transaction(1) as connection:
            connection.execute("SELECT $1::bigint", [1])
        with pytest.raises(NotFoundError):
            refused()

        assert connection.execute("SELECT count(*), to_regclass('undone') FROM pg_prepared_statements") == [(1, None)]
