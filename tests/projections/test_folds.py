from collections import Counter

import pytest

from cenotaph import CorruptError, Erased, InputError, Registry, Step, Store
from tests.projections import shop
from tests.projections.shop import Texts, note
from tests.stores import sqlite_only


@pytest.fixture(autouse=True)
def _fresh():
    shop.applied.clear()


def test_a_snapshot_spares_the_replay_and_is_sealed(site, store):
    store.append("s", [note("Ghent", "marta"), note("Turin", "tomas")])
    assert store.projections.get(Texts()).state() == ["Ghent", "Turin"]
    last = store.append("s", [note("Leeds", "tomas")]).position
    shop.applied.clear()

    assert site.open().projections.get(Texts()).state() == ["Ghent", "Turin", "Leeds"]
    assert shop.applied == [last]
    assert not site.holds("Ghent")
    assert store.status().subjects == 2


def test_state_is_to_be_had_per_stream_and_as_of_any_position(store):
    positions = [store.append(stream, [note(text, "ada")]).position for stream, text in ["a1", "b2", "a3", "a4", "b5"]]
    texts = store.projections.get(Texts())

    assert (texts.state("a"), texts.state("b"), texts.state("none")) == (["1", "3", "4"], ["2", "5"], [])
    assert texts.state() == list("12345")
    assert [texts.state(at=at) for at in (0, *positions)] == [list("12345"[:n]) for n in range(6)]
    assert ["".join(texts.state("a", at=at)) for at in positions] == ["1", "1", "13", "134", "134"]
    with pytest.raises(InputError, match="no position"):
        texts.state(at=10**6)


def test_an_erasure_takes_the_snapshots_and_their_key(site, store):
    store.append("s", [note("Ghent", "marta"), note("Turin", "tomas")])
    texts = store.projections.get(Texts())
    texts.state()
    [old] = site.sql("SELECT * FROM snapshots")

    site.open().forget("marta", reason="asked")

    assert site.sql("SELECT * FROM snapshots") == []
    log = store.wiring().log
    assert not isinstance(log.keys.fetch(log.tenant, [old[5]])[old[5]], bytes)
    site.sql("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?)", *old)
    erased, kept = texts.state()
    assert (type(erased), kept) == (Erased, "Turin")
    shop.applied.clear()
    assert (texts.state(), shop.applied) == ([erased, kept], [])
    assert store.verify(deep=True).erasures == 1


def test_a_forget_during_the_replay_reaches_the_state_and_the_snapshot(site, store):
    store.append("s", [note("Ghent", "marta"), note("Turin", "tomas")])
    officer = site.open()

    class Interrupted(Texts):
        def apply(self, state, event):
            if state == ["Ghent"]:
                officer.forget("marta", reason="asked")
            return super().apply(state, event)

    for reader in (store, site.open()):
        assert [type(each) for each in reader.projections.get(Interrupted()).state()] == [Erased, str]


def test_a_fixed_upcaster_rebuilds_the_snapshot(site, store):
    store.append("s", [note(" a ", "ada"), note(" b ", "ada")])

    def state(function):
        return (
            site.open(registry=Registry(Step("Noted", 1, compute={"text": function}))).projections.get(Texts()).state()
        )

    assert state(lambda text: text.lstrip()) == ["a ", "b "]
    shop.applied.clear()
    assert (state(lambda text: text.lstrip()), shop.applied) == (["a ", "b "], [])
    assert state(lambda text: text.strip()) == ["a", "b"]


@sqlite_only
def test_a_fold_with_other_code_or_settings_does_not_use_the_snapshot(store):
    class Suffixed(Texts):
        def __init__(self, suffix):
            self.suffix = suffix

        def apply(self, state, event):
            return [*state, event.data["text"] + self.suffix]

    store.append("s", [note("a", "ada"), note("b", "ada")])
    states = [store.projections.get(fold).state() for fold in (Texts(), Suffixed("!"), Suffixed("?"))]
    assert states == [["a", "b"], ["a!", "b!"], ["a?", "b?"]]


def test_a_changed_snapshot_is_an_error_until_it_is_rebuilt(site, store):
    store.append("a", [note("1", "ada"), note("2", "ada")])
    store.append("b", [note("3", "ada"), note("4", "ada")])
    texts = store.projections.get(Texts())
    texts.state("a"), texts.state("b")
    site.sql("UPDATE snapshots SET sealed = (SELECT sealed FROM snapshots ORDER BY stream LIMIT 1)")

    with pytest.raises(CorruptError, match="snapshot of texts"):
        texts.state("b")
    texts.rebuild()
    assert texts.state("b") == ["3", "4"]
    assert texts.verify().matches


@sqlite_only
def test_verify_notices_a_fold_that_is_not_a_function_of_the_log(store):
    class Impure(Texts):
        def apply(self, state, event):
            shop.applied.append(None)
            return [*state, len(shop.applied)]

    store.append("s", [note("a", "ada"), note("b", "ada")])
    impure = store.projections.get(Impure())
    impure.state()
    assert not impure.verify().matches


def _twice():
    shared = []
    return [shared, shared]


@pytest.mark.parametrize("make", [tuple, set, Counter, lambda: {1: "a"}, _twice])
def test_state_that_a_snapshot_would_change_is_replayed_instead(local_site, caplog, make):
    class Odd(Texts):
        def apply(self, state, event):
            return [*state, make()]

    store = local_site.create()
    store.append("s", [note("a", "ada"), note("b", "ada")])
    odd = store.projections.get(Odd())

    assert [repr(odd.state()) for _ in "12"] == [repr([make(), make()])] * 2
    assert local_site.sql("SELECT * FROM snapshots") == []
    assert "texts gets no snapshot until it defines dump() and load()" in caplog.text


def test_a_reader_that_may_not_write_still_gets_the_state(site, store, monkeypatch):
    store.append("s", [note("a", "ada"), note("b", "ada")])
    if site.vault:
        monkeypatch.setenv("VAULT_TOKEN", site.vault.token("reader"))

    assert site.open(read_only=not site.vault).projections.get(Texts()).state() == ["a", "b"]
    assert site.sql("SELECT * FROM snapshots") == []


def test_a_restored_snapshot_does_not_undo_an_erasure(site, store, tmp_path):
    store.append("s", [note("Ghent", "marta"), note("Turin", "tomas")])
    store.projections.get(Texts()).state()
    store.backup(log=tmp_path / "log.db")
    store.forget("marta", reason="asked")
    site.close()

    Store.restore(site.home, log=tmp_path / "log.db")
    store = site.open()
    store.reconcile()

    assert [type(each) for each in store.projections.get(Texts()).state()] == [Erased, str]
