"""A read model among other transactions, other code and other tables."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import Column, Integer, MetaData, Table

from cenotaph import ConflictError, InputError, Store
from tests.projections.shop import Notes, note, rows, texts
from tests.servers import Postgres, wait_until
from tests.stores import Site

pytestmark = pytest.mark.sampled


@pytest.fixture
def store(site):
    store = site.create()
    store.append("s", [note("Ghent", "marta"), note("Turin", "tomas")])
    return store


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_it_cannot_part_its_rows_from_its_cursor(store, ending):
    mistakes = [ending]

    class Hasty(Notes):
        def apply(self, db, event):
            super().apply(db, event)
            if mistakes:
                getattr(db, mistakes.pop())()

    runner = store.projections.get(Hasty())
    with pytest.raises(InputError, match="not its own to commit"):
        runner.catch_up()

    assert rows(runner) == ["Ghent", "Turin"]


def test_the_past_cannot_be_committed_over_the_present(store):
    runner = store.projections.get(Notes())
    runner.catch_up()
    with runner.as_of(0) as db, pytest.raises(InputError):
        db.commit()

    assert rows(runner) == ["Ghent", "Turin"]


def test_a_query_sees_its_own_tables_after_a_commit_and_does_not_wait_for_a_writer(store):
    runner = store.projections.get(Notes())
    runner.catch_up()
    with runner.as_of(0), runner.connect() as db:
        db.commit()
        assert texts(db) == ["Ghent", "Turin"]


def test_a_forget_inside_its_transaction_is_pending_and_not_stuck(store):
    runner = store.projections.get(Notes())
    with runner.as_of(list(store.read("s"))[-1].position):
        assert store.forget("marta", reason="asked").waiting_for == ("notes",)

    assert rows(runner) == ["Turin"]
    assert store.erasures()[0].status == "completed"


def test_an_open_query_does_not_show_someone_after_their_erasure_completed(site, store):
    with store.projections.get(Notes()).connect() as db:
        assert texts(db) == ["Ghent", "Turin"]
        erasure = store.forget("marta", reason="asked")
        expected = ((), ["Turin"]) if site.url else (("notes",), ["Ghent", "Turin"])
        assert (erasure.waiting_for, texts(db)) == expected

    assert store.forget("marta", reason="asked").status in ("completed", "already_erased")
    assert not site.holds("Ghent")


def test_a_store_that_may_not_write_can_query_past_a_pending_erasure(site, store):
    store.projections.get(Notes()).catch_up()
    assert site.open().forget("marta", reason="asked").status == "pending"

    assert rows(site.open(read_only=True).projections.get(Notes())) == ["Turin"]


class Quiet(Notes):
    def apply(self, db, event):
        pass


def test_old_and_new_code_do_not_rebuild_in_turns(site, store):
    old, new = store.projections.get(Notes()), site.open().projections.get(Quiet())
    assert (rows(old), rows(new)) == (["Ghent", "Turin"], [])

    with pytest.raises(ConflictError, match="other code has taken over notes"):
        rows(old)
    old.rebuild()
    assert rows(old) == ["Ghent", "Turin"]


def test_a_forget_by_other_code_does_not_take_it_over(site, store):
    runner = store.projections.get(Notes())
    runner.catch_up()

    assert site.open(projections=[Quiet()]).forget("marta", reason="asked").status == "completed"
    assert not site.holds("Ghent")
    assert rows(runner) == ["Turin"]


def test_its_tables_cannot_lie_where_an_erasure_does_not_look(local_site):
    class Stray(Notes):
        tables = Table("notes", MetaData(schema="public"), Column("n", Integer)).metadata

    with pytest.raises(InputError, match="no schema"):
        local_site.create(projections=[Stray()])


def test_dropping_it_spares_the_tables_that_it_refers_to(tmp_path, postgres):
    site = Site(tmp_path, postgres)
    with site.create() as store:
        store.projections.get(Notes()).catch_up()
        site.sql("CREATE TABLE customers AS SELECT 1::bigint AS id; ALTER TABLE customers ADD PRIMARY KEY (id)")
        site.sql('ALTER TABLE "notes@default".notes ADD FOREIGN KEY (who) REFERENCES customers')
        store.projections.drop("notes")

    assert site.sql("SELECT * FROM customers") == [(1,)]


def test_databases_in_one_folder_share_no_read_model_and_no_subscription(tmp_path):
    with (
        Store.create(tmp_path / "a", db=str(tmp_path / "a.db")) as first,
        Store.create(tmp_path / "b", db=str(tmp_path / "b.db")) as second,
        first.subscribe("mailer"),
        second.subscribe("mailer"),
    ):
        for store in (first, second):
            store.projections.get(Notes()).catch_up()
        assert [next(store.projections.describe()).position for store in (first, second)].count(None) == 0


@pytest.mark.usefixtures("postgres")
def test_following_outlasts_a_restart_of_the_server(tmp_path, caplog):
    stop = threading.Event()
    with Postgres() as server, Site(tmp_path, server).create() as store, ThreadPoolExecutor() as pool:
        store.projections.get(Notes()).catch_up()
        following = pool.submit(store.projections.get("notes").follow, stop)
        try:
            for text in ("Ghent", "Turin"):
                last = store.append("s", [note(text, "ada")]).position
                wait_until(lambda last=last: next(store.projections.describe()).position >= last)
                if text == "Ghent":
                    server.stop()
                    wait_until(lambda: "waiting to go on" in caplog.text)
                    server.start()
        finally:
            stop.set()
        following.result()
