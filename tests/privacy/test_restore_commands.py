"""What `backup` writes, and what it and `restore` refuse."""

import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from cenotaph import Auditor
from cenotaph.storage.tables import metadata, scratch
from tests.audit.logs import ADA, BOB, erased, say
from tests.audit.restores import by_command
from tests.stores import Site

pytestmark = pytest.mark.sampled


def test_a_log_backup_is_one_private_file_with_every_tenant_and_no_name(site, store, tmp_path):
    say(store, ADA)
    say(site.open(tenant="south"), BOB, 2)
    (tmp_path / "out").mkdir()
    file = tmp_path / "out" / "monday.db"

    site.cli("backup", "--log", file)

    for tenant, events in ("default", 1), ("south", 2):
        with Auditor.open(file, tenant=tenant) as auditor:
            assert auditor.verify().events == events
    assert list(file.parent.iterdir()) == [file]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert not any(text.encode() in file.read_bytes() for text in (ADA, "Ghent", "chat-a"))


def test_backups_taken_while_others_write_are_sound(site, store, tmp_path):
    def churn():
        for number in range(4):
            say(store, f"{number}@example.org", 70)
            store.forget(f"{number}@example.org", reason="asked")

    files = []
    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        while not files or not churning.done():
            files.append(tmp_path / f"{len(files)}.db")
            store.backup(log=files[-1])
        churning.result()

    for file in files:
        with Auditor.open(file) as auditor:
            assert auditor.verify().records >= 2


def test_backups_stay_apart_outside_the_home_and_overwrite_nothing(local_site, tmp_path):
    local_site.create()
    (tmp_path / "taken").write_text("mine")

    for arguments, cause in (
        ([], "name a file"),
        (["--log", tmp_path / "a", "--keys", tmp_path / "b"], "different folders"),
        (["--keys", local_site.home / "a"], "inside the home"),
        (["--log", tmp_path / "taken"], "never overwrites"),
        (["--log", tmp_path / "absent" / "a"], "no folder"),
    ):
        assert cause in local_site.cli("backup", *arguments, code=2).stderr

    assert {path.name for path in tmp_path.iterdir()} == {"home", "taken"}
    assert (tmp_path / "taken").read_text() == "mine"


def test_a_declined_damaged_or_wrong_backup_changes_nothing(site, store, tmp_path):
    position = say(store, ADA)
    good, bad, junk = tmp_path / "good.db", tmp_path / "bad.db", tmp_path / "junk"
    for file in good, bad:
        store.backup(log=file)
    with closing(sqlite3.connect(bad, isolation_level=None)) as copy:
        copy.execute("UPDATE events SET parts = x'00000000' WHERE position = ?", [position])
    junk.write_text("not a backup\n" * 100)
    say(store, ADA)

    site.cli("restore", "--log", good, input="n\n", code=3)
    assert f"position {position}" in site.cli("restore", "--log", bad, "--yes", code=1).stderr
    site.cli("restore", "--log", junk, "--yes", code=1)
    site.cli("restore", "--log", good, "--keys", junk, "--yes", code=2)
    site.cli("restore", "--yes", code=2)

    assert erased(site.open(), "chat-a") == [False, False]


@pytest.mark.parametrize("what", ["--log", "--keys"])
def test_another_stores_backup_is_refused(local_site, tmp_path, what):
    say(local_site.create(), ADA)
    with closing(Site(tmp_path / "other")) as other:
        other.create()
        other.cli("backup", what, tmp_path / "backup")

    assert "another store" in local_site.cli("restore", what, tmp_path / "backup", "--yes", code=2).stderr

    assert erased(local_site.open(), "chat-a") == [False]


def test_records_are_append_only_again_after_a_restore(site, store):
    say(store, ADA)

    by_command(site, "monday")()

    with pytest.raises((sqlite3.Error, psycopg.Error), match="append-only"):
        site.sql("DELETE FROM events")


@pytest.mark.parametrize("loss", ["emptied", "dropped"])
def test_a_backup_restores_into_a_database_that_has_lost_everything(site, store, loss):
    say(store, ADA)
    put_back = by_command(site, "monday")
    site.close()
    site.drop_guards()
    for table in (*metadata.tables, *scratch.tables):
        site.sql(f"DELETE FROM {table}" if loss == "emptied" else f"DROP TABLE {table}")
    if loss == "dropped":
        site.sql("DROP TABLE alembic_version")

    put_back()
    site.cli("reconcile")

    assert erased(site.open(), "chat-a") == [False]
