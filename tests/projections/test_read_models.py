import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cenotaph import ConflictError, InputError, NotFoundError, ReadModel, Store
from tests.projections.shop import Notes, RebuiltNotes, note, notes, rows, texts
from tests.servers import wait_until
from tests.stores import sqlite_only

pytestmark = pytest.mark.sampled


def declare(site):
    settings = site.home / "cenotaph.toml"
    settings.write_text('projections = "tests.projections.shop:PROJECTIONS"\n' + settings.read_text())


@pytest.fixture
def store(site):
    store = site.create()
    store.append("s", [note("Ghent", "marta"), note("Turin", "tomas")])
    return store


def test_one_without_a_way_to_forget_cannot_be_registered(local_site):
    class Hoard(ReadModel):
        name = "hoard"
        tables = Notes.tables
        apply = Notes.apply

    with pytest.raises(InputError, match="no way to forget"):
        local_site.create().projections.get(Hoard())
    with pytest.raises(InputError, match="no way to forget"):
        local_site.open(projections=[Hoard()])


def test_rows_commit_with_the_cursor_so_a_failure_repeats_nothing(site, store):
    failures = ["Leeds"]

    class Flaky(Notes):
        def apply(self, db, event):
            super().apply(db, event)
            if event.data["text"] in failures:
                raise RuntimeError(failures.pop())

    runner = store.projections.get(Flaky())
    assert rows(runner) == ["Ghent", "Turin"]
    store.append("s", [note("Umeå", "ines"), note("Leeds", "ines")])
    with pytest.raises(RuntimeError):
        runner.catch_up()

    assert rows(runner) == ["Ghent", "Turin", "Umeå", "Leeds"]


def test_several_runners_apply_each_event_once_and_tenants_stay_apart(site, store):
    store.append("s", [note(str(n), "ines") for n in range(2500)])
    north = site.open(tenant="north")
    north.append("s", [note("Oslo", "marta")])

    with ThreadPoolExecutor() as pool:
        counts = list(pool.map(lambda _: len(rows(site.open().projections.get(Notes()))), range(3)))

    assert (counts, rows(north.projections.get(Notes()))) == ([2502] * 3, ["Oslo"])


@pytest.mark.parametrize("model", [Notes, RebuiltNotes])
def test_forget_reaches_it_before_completing_and_a_rebuild_finds_nothing(site, store, model):
    runner = store.projections.get(model())
    runner.catch_up()
    assert site.holds("Ghent")

    erasure = store.forget("marta", reason="asked")

    assert erasure.status == "completed"
    assert not site.holds("Ghent")
    assert runner.verify().matches
    runner.rebuild()
    assert rows(runner) == ["Turin"]
    [completion] = store.read_all(type="$completion", control=True)
    assert completion.data["read_models"] == [model.name]


def test_forget_stays_pending_until_a_read_model_elsewhere_has_applied_it(site, store):
    runner = store.projections.get(Notes())
    runner.catch_up()

    [pending] = site.json("forget", "marta", "--reason", "asked", "--yes", code=3)

    assert (pending["status"], pending["waiting_for"]) == ("pending", ["notes"])
    assert site.json("projection", "list")[0]["holding_up"]
    officer = site.open()
    assert [event.erased for event in officer.read("s")] == [True, False]
    assert officer.forget("tomas", reason="asked").status == "pending"
    with pytest.raises(NotFoundError):
        officer.certificate(pending["position"])
    with pytest.raises(ConflictError, match="waiting for a read model"):
        officer.readmit("marta", reason="back")

    assert rows(runner) == []
    assert [erasure.status for erasure in officer.erasures()] == ["completed"] * 2
    assert officer.certificate(pending["position"]).statement.events == 1


def test_the_command_applies_the_erasure_to_read_models_that_the_settings_name(site, store):
    store.projections.get(Notes()).catch_up()
    declare(site)

    assert site.json("forget", "marta", "--reason", "asked", "--yes")[0]["status"] == "completed"
    assert not site.holds("Ghent")


def test_an_erasure_does_not_wait_behind_an_event_that_cannot_be_applied(site, store):
    runner = store.projections.get(Notes())
    runner.catch_up()
    store.append("s", [note({"not": "text"}, "ines")])
    with pytest.raises(Exception, match=r"(?i)binding|adapt") as failure:
        runner.catch_up()

    assert "'not'" not in str(failure.value)
    assert store.forget("marta", reason="asked").status == "completed"
    assert not site.holds("Ghent")


def test_one_that_fails_to_forget_holds_the_erasure_up_until_it_is_dropped(site, store):
    class Stubborn(Notes):
        def forget(self, db, tombstone):
            raise RuntimeError

    store.projections.get(Stubborn()).catch_up()
    assert store.forget("marta", reason="asked").waiting_for == ("notes",)

    site.cli("projection", "drop", "notes", "--yes")

    assert store.erasures()[0].status == "completed"
    assert not site.holds("Ghent")


def test_verify_catches_an_edited_row_and_rebuild_mends_it(site, store):
    declare(site)
    assert [each["ok"] for each in site.json("projection", "verify")] == [True, True]
    with site.open().projections.get("notes").connect() as db:
        db.execute(notes.update().values(text="Paris"))
        db.commit()

    assert "FAILED: notes" in site.cli("projection", "verify", code=1).stdout
    site.cli("projection", "rebuild")
    site.cli("projection", "verify", "notes")
    site.cli("projection", "rebuild", "nothing", code=5)
    listed = [(each["name"], each["kind"], bool(each["position"])) for each in site.json("projection", "list")]
    assert listed == [("notes", "read model", True), ("texts", "fold", False)]


@sqlite_only
def test_verify_catches_a_forget_that_leaves_data_behind(store):
    class Careless(Notes):
        def forget(self, db, tombstone):
            pass

    runner = store.projections.get(Careless())
    runner.catch_up()
    store.forget("marta", reason="asked")

    assert not runner.verify().matches


def test_tables_are_to_be_had_as_of_a_position(store):
    runner = store.projections.get(Notes())
    first = next(store.read("s")).position
    runner.catch_up()

    with runner.as_of(first) as db:
        assert texts(db) == ["Ghent"]
    assert rows(runner) == ["Ghent", "Turin"]


def test_changed_code_rebuilds_the_tables(store):
    class Shouting(Notes):
        def apply(self, db, event):
            db.execute(notes.insert().values(position=event.position, text=event.data["text"].upper()))

    assert rows(store.projections.get(Notes())) == ["Ghent", "Turin"]
    assert rows(store.projections.get(Shouting())) == ["GHENT", "TURIN"]


def test_following_keeps_up_and_lets_an_erasure_complete(site, store):
    runner, stop = store.projections.get(Notes()), threading.Event()
    runner.catch_up()
    officer = site.open()
    with ThreadPoolExecutor() as pool:
        following = pool.submit(runner.follow, stop)
        try:
            last = officer.append("s", [note("Leeds", "ines")]).position
            wait_until(lambda: next(officer.projections.describe()).position >= last)
            officer.forget("marta", reason="asked")
            wait_until(lambda: officer.erasures()[0].status == "completed")
        finally:
            stop.set()
        following.result()

    assert rows(runner) == ["Turin", "Leeds"]


def test_after_a_restore_it_holds_nothing_from_the_abandoned_history(site, store, tmp_path):
    store.backup(log=tmp_path / "log.db")
    store.append("s", [note("Leeds", "ines")])
    store.projections.get(Notes()).catch_up()
    site.close()

    Store.restore(site.home, log=tmp_path / "log.db")
    store = site.open()
    store.reconcile()

    assert not site.holds("Leeds")
    assert rows(store.projections.get(Notes())) == ["Ghent", "Turin"]
