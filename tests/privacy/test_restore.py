"""An erasure survives a restore of the database, by the command or behind the product's back."""

import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from cenotaph import CorruptError, RestoredError, Store, SubjectErasedError, UnavailableError, check_evidence
from cenotaph.audit.notary import Notary
from cenotaph.privacy.ledger import Ledger
from cenotaph.privacy.removing import Remover
from tests.audit.logs import ADA, BOB, EVE, configure, controls, erased, say
from tests.audit.restores import assert_forgotten, by_command, refuses
from tests.servers import wait_until

pytestmark = pytest.mark.sampled


def behind_its_back(site, name):
    """Copy the database with its own tools, and return a function that puts the copy back."""
    file = site.folder / name
    if site.url:
        subprocess.run([site.postgres.bin("pg_dump"), "-Fc", "-f", file, site.url], check=True)
    else:
        with closing(sqlite3.connect(site.db)) as live, closing(sqlite3.connect(file)) as copy:
            live.backup(copy)

    def put_back():
        site.close()
        if site.url:
            subprocess.run([site.postgres.bin("pg_restore"), "--clean", "-d", site.url, file], check=True)
        else:
            for each in site.home.glob("log.db*"):
                each.unlink()
            shutil.copy(file, site.db)

    return put_back


@pytest.mark.parametrize("back_up", [by_command, behind_its_back])
def test_an_erasure_survives_and_the_restore_is_on_the_record(site, store, back_up, tmp_path):
    say(store, ADA, 2)
    say(store, BOB)
    early, key = store.checkpoint(), store.verifier_key()
    put_back = back_up(site, "monday")
    say(store, BOB)
    original = store.forget(ADA, reason="asked").position
    (tmp_path / "original").write_text(store.certificate(original).to_json())
    abandoned = store.checkpoint()

    put_back()
    refuses(site)
    [done] = site.json("reconcile", "--by", "operator")

    assert (done["restored"], done["abandoned"], done["erasures"]) == (True, abandoned.size, 1)
    store = assert_forgotten(site)
    assert erased(store, "chat-b") == [False]
    [restore], [again] = controls(store, "$restore"), store.erasures()
    assert (restore.position, restore.actor) == (done["position"], "operator")
    assert restore.data["abandoned"]["size"] == abandoned.size
    assert store.verify(early, key).restores == (restore.position,)
    assert store.checkpoint().origin != abandoned.origin
    (tmp_path / "again").write_text(store.certificate(again.position).to_json())
    statements = [check_evidence(tmp_path / name, key).statement for name in ("original", "again")]
    assert [(each.cause, each.events) for each in statements] == [("forget", 2), ("restore", 2)]
    store.export_audit(tmp_path / "bundle")
    assert "restore from backup is recorded" in site.cli("audit", "check", tmp_path / "bundle", "--key", key).stdout
    assert site.json("reconcile")[0]["restored"] is False


def test_someone_newer_than_the_backup_stays_forgotten(site, store):
    say(store, BOB)
    put_back = by_command(site, "monday")
    say(store, ADA)
    store.forget(ADA, reason="asked")

    put_back()

    assert site.json("reconcile")[0]["erasures"] == 0
    with pytest.raises(SubjectErasedError):
        say(site.open(), ADA)


def test_a_backup_that_has_every_record_abandons_no_checkpoint(site, store):
    say(store, ADA, 70)
    put_back = by_command(site, "monday")
    latest = store.checkpoint()

    put_back()

    assert site.json("reconcile")[0]["abandoned"] is None
    assert site.open().verify(latest).complete


def test_a_backup_taken_in_the_middle_of_an_erasure_is_finished(site, store, monkeypatch):
    say(store, ADA)
    finish_all, backups = Remover.finish_all, []
    with monkeypatch.context() as patch:
        patch.setattr(Remover, "finish_all", lambda it: (backups.append(by_command(site, "mid")), finish_all(it))[1])
        store.forget(ADA, reason="asked")

    backups[0]()
    site.cli("reconcile")

    assert [each.status for each in assert_forgotten(site).erasures()] == ["completed"]


@pytest.mark.parametrize("between", ["reconciled", "not reconciled"])
def test_two_restores_in_a_row_erase_once(site, store, between):
    say(store, ADA)
    put_back = by_command(site, "monday")
    store.forget(ADA, reason="asked")

    put_back()
    if between == "reconciled":
        site.cli("reconcile")
    put_back()

    assert site.json("reconcile")[0]["erasures"] == 1
    assert len(assert_forgotten(site).erasures()) == 1


@pytest.mark.parametrize("known", ["in both backups", "only in the later backup"])
def test_going_forward_again_erases_what_only_the_later_backup_holds(site, store, known):
    say(store, ADA if known == "in both backups" else EVE)
    monday = by_command(site, "monday")
    say(store, ADA, purpose="billing")
    tuesday = by_command(site, "tuesday")
    monday()
    site.cli("reconcile")
    store = site.open()
    say(store, ADA)
    store.forget(ADA, reason="asked")

    tuesday()
    site.cli("reconcile")

    assert_forgotten(site)


@pytest.mark.parametrize("taken", ["before the erasure", "before the readmission", "after the readmission"])
def test_a_readmission_and_a_restore_bring_no_old_data_back(site, store, taken):
    backups = {}
    say(store, ADA)
    backups["before the erasure"] = by_command(site, "monday")
    store.forget(ADA, reason="asked")
    backups["before the readmission"] = by_command(site, "tuesday")
    store.readmit(ADA, reason="came back")
    say(store, ADA, stream="new")
    backups["after the readmission"] = by_command(site, "wednesday")

    for _ in range(2):
        backups[taken]()
        site.cli("reconcile")

    store = site.open()
    if taken == "before the readmission":
        with pytest.raises(SubjectErasedError):
            say(store, ADA)
        store.readmit(ADA, reason="came back")
    say(store, ADA, stream="new")
    assert erased(store, "chat-a") == [True]
    assert erased(store, "new") == [False] * (2 if taken == "after the readmission" else 1)
    assert store.verify(deep=True).complete


def test_a_marker_that_a_dying_readmission_left_erases_nobody(site, store, monkeypatch):
    say(store, ADA)
    store.forget(ADA, reason="asked")
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "unmark", lambda *_: None)
        store.readmit(ADA, reason="came back")
    say(store, ADA, stream="new")

    by_command(site, "monday")()
    site.cli("reconcile")

    store = site.open()
    say(store, ADA, stream="new")
    assert erased(store, "new") == [False, False]


def test_a_tenant_newer_than_the_backup_starts_again_on_the_record(site, store):
    say(store, BOB)
    put_back = by_command(site, "monday")
    with site.open(tenant="south") as south:
        say(south, ADA)
        old = south.checkpoint()

    put_back()

    with pytest.raises(RestoredError):
        say(site.open(tenant="south"), ADA)
    done = {each["tenant"]: each for each in site.json("reconcile", "--all")}
    assert (done["default"]["restored"], done["south"]["abandoned"]) == (True, old.size)
    south = site.open(tenant="south")
    assert list(south.read_all()) == []
    assert controls(south, "$restore")[0].data["abandoned"]["origin"] == old.origin
    assert south.verify(deep=True).complete


def test_a_lost_ledger_is_rebuilt_from_the_log(site, store):
    say(store, ADA)
    put_back = by_command(site, "monday")
    store.forget(ADA, reason="asked")
    site.close()
    shutil.rmtree(site.home / "ledger")

    refuses(site)
    site.cli("reconcile")

    put_back()
    assert site.json("reconcile")[0]["erasures"] == 1
    assert_forgotten(site)


def test_with_the_ledger_lost_too_the_key_store_tells_who_was_erased(site, store):
    say(store, ADA)
    say(store, BOB)
    put_back = by_command(site, "monday")
    store.forget(ADA, reason="asked")
    site.close()
    shutil.rmtree(site.home / "ledger")

    put_back()
    refuses(site)

    assert site.json("reconcile")[0]["erasures"] == 1
    assert erased(assert_forgotten(site), "chat-b") == [False]


def test_one_destroyed_key_does_not_take_a_subjects_others(site, store):
    say(store, ADA, stream="bills", purpose="billing")
    [(key,)] = site.sql("SELECT key_id FROM events WHERE position = ?", say(store, ADA))
    store.wiring().log.keys.destroy("default", [key])

    assert store.reconcile().erasures == 1

    assert (erased(store, "chat-a"), erased(store, "bills")) == ([True], [False])
    assert store.verify(deep=True).complete


def test_a_ledger_that_lacks_entries_is_topped_up_and_a_forged_entry_is_refused(local_site):
    store = local_site.create()
    say(store, ADA)
    store.forget(ADA, reason="asked")
    [entry] = local_site.home.glob("ledger/*/default/removals/*.json")
    content = entry.read_text()
    entry.unlink()

    assert not store.reconcile().restored
    assert entry.read_text() == content

    entry.write_text(content[:200] + ("B" if content[200] == "A" else "A") + content[201:])
    with pytest.raises(CorruptError, match="not a signed tombstone"):
        store.reconcile()


@pytest.mark.parametrize(
    ("owner", "step"),
    [(Ledger, "markers"), (Remover, "finish_all"), (Ledger, "record"), (Notary, "checkpoint"), (Notary, "_publish")],
)
def test_a_reconcile_that_dies_leaves_the_store_refusing_and_is_run_again(site, store, monkeypatch, owner, step):
    say(store, ADA)
    put_back = by_command(site, "monday")
    store.forget(ADA, reason="asked")
    put_back()

    def die(*_, **__):
        raise UnavailableError("the power went")

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, die)
        site.cli("reconcile", code=4)

    refuses(site)
    site.cli("reconcile")
    assert len(assert_forgotten(site).erasures()) == 1


def test_an_open_store_stops_serving_when_the_log_goes_back(site, store):
    say(store, ADA)
    store.backup(log=site.folder / "monday")
    store.forget(ADA, reason="asked")
    say(store, BOB)

    Store.restore(site.home, log=site.folder / "monday")

    for action in lambda: list(store.read_all()), lambda: say(store, EVE), store.checkpoint:
        with pytest.raises(RestoredError):
            action()
    store.reconcile()
    say(store, EVE)
    assert erased(store, "chat-a") == [True]


def test_an_idle_open_store_notices_a_restore_within_its_interval(site):
    site.create().close()
    configure(site, "checkpoint_seconds = 0.05")
    idle = site.open()
    say(idle, ADA)
    idle.checkpoint()
    idle.backup(log=site.folder / "monday")

    Store.restore(site.home, log=site.folder / "monday")

    def stopped():
        with suppress(RestoredError):
            return not list(idle.read_all())
        return True

    assert wait_until(stopped)
    site.cli("reconcile")
    assert erased(site.open(), "chat-a") == [False]
