"""Forgetting and readmitting: what goes, what stays, and who notices."""

import pytest

from cenotaph import Erased, InputError, NewEvent, NotFoundError, SubjectErasedError
from cenotaph.keys.base import Absent
from cenotaph.proofs.record import decode_layout
from cenotaph.storage.records import PAGE

MARTA = "marta@example.org"


def said(text, subject=MARTA, **envelope):
    return [NewEvent("Said", text, subject=subject, **envelope)]


def contents(events):
    return ["ERASED" if isinstance(event.data, Erased) else event.data for event in events]


def test_forgetting_takes_her_data_and_leaves_everyone_elses(site, store):
    store.append("chat", said("hers", metadata="her address") + said("his", "tomas") + said("nobody's", None))
    store.append("bills", said("her bill", purpose="billing") + said("both", [MARTA, "tomas"]))
    before = list(store.read_all())

    erasure = store.forget(MARTA, reason="asked")

    assert (erasure.status, erasure.events, erasure.streams) == ("completed", 3, 2)
    assert erasure.purposes == ("billing", "default")
    for reader in (store, site.open()):
        after = list(reader.read_all())
        assert contents(after) == ["ERASED", "his", "nobody's", "ERASED", "ERASED"]
        assert after[0].data == Erased(erasure.position, erasure.time)
        assert (after[0].erased, after[0].metadata, after[0].subjects) == (True, None, (after[0].data,))
        assert [(e.position, e.id, e.time) for e in after] == [(e.position, e.id, e.time) for e in before]
        assert list(reader.read_all(subject=MARTA, control=True)) == []
        assert contents(reader.read_all(subject="tomas")) == ["his", "ERASED"]


def test_her_key_is_destroyed_her_ciphertext_purged_and_the_chain_unchanged(site, store):
    position = store.append("chat", said("hers" * 20)).position
    [(layout, parts)] = site.sql("SELECT layout, parts FROM events WHERE position = ?", position)
    hashes, checkpoint = site.sql("SELECT hash FROM events ORDER BY position"), store.checkpoint()

    store.forget(MARTA, reason="asked")

    keys = store.wiring().log.keys.fetch(store.tenant, decode_layout(layout).keys())
    assert list(keys.values()) == [Absent.DESTROYED]
    raw = site.raw_bytes()
    assert parts[-32:] not in raw
    assert parts[-32:].hex().encode() not in raw
    assert site.sql("SELECT hash FROM events ORDER BY position")[: len(hashes)] == hashes
    assert store.verify(checkpoint, deep=True).complete


def test_a_late_write_is_refused_in_every_process_and_makes_no_key(site, store, monkeypatch):
    warm = site.open()
    warm.append("chat", said("hers", actor=MARTA))
    warm.append("chat", said("again"))
    store.forget(MARTA, reason="asked")
    size = store.status().records
    monkeypatch.setattr(type(store.wiring().log.keys), "create", lambda *_: pytest.fail("a key was made"))

    for writer in (warm, store, site.open()):
        for late in (
            said("late"),
            said("late", purpose="new"),
            said("late", ["new", MARTA]),
            said(1, None, actor=MARTA),
        ):
            with pytest.raises(SubjectErasedError):
                writer.append("chat", late)
    assert store.status().records == size


def test_after_readmission_new_events_are_readable_and_old_ones_stay_erased(site, store):
    other = site.open()
    other.append("chat", said("old"))
    store.forget(MARTA, reason="asked")

    store.readmit(MARTA, reason="signed up again")
    other.append("chat", said("new"))

    assert contents(store.read("chat")) == ["ERASED", "new"]
    assert contents(store.read_all(subject=MARTA)) == ["new"]
    assert store.forget(MARTA, reason="asked again").events == 1
    assert contents(other.read("chat")) == ["ERASED", "ERASED"]
    assert store.verify(deep=True).erasures == 2


def test_only_someone_forgotten_can_be_readmitted(local_site):
    store = local_site.create()
    store.append("chat", said("hers"))

    for subject in (MARTA, "stranger"):
        with pytest.raises(NotFoundError):
            store.readmit(subject, reason="why not")


def test_she_can_forget_and_readmit_herself(store):
    store.append("chat", said("hers"))

    store.forget(MARTA, reason="my request", actor=MARTA)
    assert MARTA not in str([record.to_dict() for record in store.read_all(control=True)])
    store.readmit(MARTA, reason="I am back", actor=MARTA)

    assert store.append("chat", said("new")).version == 2
    assert store.verify(deep=True).complete


def test_a_reader_with_her_key_cached_sees_the_erasure_from_its_next_page(site, store):
    store.append("chat", said("hers") * (PAGE + 10))
    reader = site.open()
    assert set(contents(reader.read("chat"))) == {"hers"}
    under_way = reader.read("chat")
    assert next(under_way).data == "hers"

    store.forget(MARTA, reason="asked")

    assert contents(under_way)[-10:] == ["ERASED"] * 10
    assert set(contents(reader.read("chat"))) == {"ERASED"}
    assert list(reader.read_all(subject=MARTA)) == []


@pytest.mark.parametrize("racing", ["read", "append"])
def test_a_key_that_was_being_fetched_during_the_forget_is_not_used_afterwards(site, store, monkeypatch, racing):
    store.append("chat", said("hers"))
    slow = site.open()
    slow.append("other", said("his", "tomas"))
    keys = slow.wiring().log.keys
    fetch = keys.fetch

    def overtaken(*arguments):
        secrets = fetch(*arguments)
        monkeypatch.setattr(keys, "fetch", fetch)
        store.forget(MARTA, reason="asked")
        return secrets

    monkeypatch.setattr(keys, "fetch", overtaken)
    if racing == "read":
        list(slow.read("chat"))

    with pytest.raises(SubjectErasedError):
        slow.append("chat", said("late"))
    assert contents(slow.read("chat")) == ["ERASED"]


def test_a_forget_that_races_writers_and_another_forget_leaves_nothing_readable(site, store):
    store.append("chat", said("first"))
    writing = """
from cenotaph import SubjectErasedError
with Store.open(home) as store:
    try:
        for n in range(10**6):
            store.append("chat", [NewEvent("Said", n, subject=sys.argv[1], purpose=f"p{n % 9}")])
    except SubjectErasedError:
        pass
"""
    forgetting = """
with Store.open(home) as store:
    while store.version("chat") < 20:
        pass
    store.forget(sys.argv[1], reason="asked")
"""
    processes = [site.spawn(code, MARTA) for code in (writing, forgetting, forgetting)]
    try:
        assert [process.wait(120) for process in processes] == [0, 0, 0]
    finally:
        for process in processes:
            process.kill()

    [erasure] = store.erasures()
    assert contents(store.read("chat")) == ["ERASED"] * erasure.events
    assert store.verify(deep=True).pending_erasures == 0


def test_forgetting_in_one_tenant_leaves_the_other_as_it_was(site):
    south, north = site.create(tenant="south"), site.open(tenant="north")
    for tenant in (south, north):
        tenant.append("chat", said(tenant.tenant, "u-17"))
    its_rows = "SELECT events.* FROM events JOIN tenants USING (tenant) WHERE name = 'south' ORDER BY position"
    before = site.sql(its_rows)

    north.forget("u-17", reason="asked")

    assert site.sql(its_rows) == before
    assert contents(north.read("chat")) == ["ERASED"]
    assert contents(site.open(tenant="south").read("chat")) == ["south"]
    assert south.append("chat", said("more", "u-17")).added == 1


def test_a_misspelt_id_or_a_dry_run_changes_nothing_and_another_spelling_finds_her(store):
    store.append("chat", said("hers"))
    before = store.status()

    assert store.forget("marta@example.com", reason="asked").status == "unknown_subject"
    plan = store.forget(MARTA, reason="asked", dry_run=True)
    assert (plan.status, plan.events, plan.streams) == ("planned", 1, 1)
    with pytest.raises(InputError, match="reason"):
        store.forget(MARTA, reason=" ")
    assert store.status() == before

    assert store.forget(" Marta@Example.org", reason="asked").status == "completed"
    assert store.forget(MARTA, reason="asked").status == "already_erased"
    assert len(store.erasures()) == 1
    assert store.append("chat", said("accepted", "marta@example.com")).added == 1


def test_her_name_is_in_no_raw_byte_and_unreadable_afterwards_wherever_it_was_given(site, store):
    store.append(MARTA, said("I am Marta Velde", id=f"1/{MARTA}", correlation_id=f"call with {MARTA}"))
    store.append("desk", said("his", "tomas", actor=MARTA))
    store.append(f"typed by {MARTA}", said("nobody's", None, actor=MARTA))
    assert not any(map(site.holds, ("marta", "Marta", "tomas")))

    store.forget(MARTA, reason="Marta Velde asked by phone", actor="officer")

    assert not any(map(site.holds, ("marta", "Marta", "officer")))
    for reader in (store, site.open()):
        everything = [record.to_dict() for record in reader.read_all(control=True)], list(reader.streams())
        assert "marta" not in str(everything).lower()
        [his] = reader.read("desk")
        assert (his.data, type(his.actor)) == ("his", Erased)
        assert reader.version(MARTA) == reader.version(f"typed by {MARTA}") == 0
        assert list(reader.read_all(correlation_id=f"call with {MARTA}")) == []
    assert store.verify(deep=True).complete


def test_a_shared_stream_keeps_its_look_up_when_its_name_is_erased(store):
    store.append("chat-1", said("hers") + said("his", "tomas"))

    store.forget(MARTA, reason="asked")

    [stream] = store.streams()
    assert stream.name == f"#{stream.number}"
    store.append("chat-1", said("more", "tomas"), expected_version=2)
    assert contents(store.read("chat-1")) == contents(store.read(stream.name)) == ["ERASED", "his", "more"]


def test_a_name_that_spells_her_out_goes_although_someone_else_began_the_stream(site, store):
    store.append(f"dm/tomas/{MARTA}", said("his", "tomas") + said("hers"))

    store.forget(MARTA, reason="asked")

    for reader in (store, site.open()):
        [stream] = reader.streams()
        assert reader.version(f"dm/tomas/{MARTA}") == 0
        assert contents(reader.read(f"#{stream.number}")) == ["his", "ERASED"]
        assert stream.name == f"#{stream.number}"
    assert store.verify(deep=True).complete


def test_a_stream_named_after_her_is_unlisted_although_its_name_was_erased_before(store):
    store.append(MARTA, said("his", "tomas") + said("hers"))
    store.forget("tomas", reason="asked")

    store.forget(MARTA, reason="asked")

    assert store.version(MARTA) == 0
    assert store.verify(deep=True).complete
