"""Whose a span is, in whatever order and batches a trace arrives."""

import io
import json
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
from sqlalchemy import Column, Integer, MetaData, Table, Text, select

from cenotaph import DeniedError, Erased, KeyServiceUnavailableError, NotFoundError, ReadModel, Restricted, Rule
from cenotaph.keys.local import LocalKeys
from cenotaph.log import payload
from cenotaph.privacy import traces
from cenotaph.privacy.survey import Survey
from cenotaph.privacy.traces import Piece
from cenotaph.storage.database import Database
from tests.inputs import SOAK
from tests.proofs import independent

pytestmark = pytest.mark.sampled


ADA, BOB = "ada@example.org", "bob@example.org"
OFFICER = {"reason": "asked", "actor": "olga"}


def span(name, parent="", user=None, trace="t1"):
    return Piece(trace, name, parent, user, payload.encode([name]))


def line(text, parent="", user=None, trace="t1"):
    return Piece(trace, "", parent, user, payload.encode([text]))


def send(store, *pieces, actor="collector"):
    return traces.record(store.wiring().offices.tombstones, pieces, actor)


def readable(store):
    return sorted(event.data for event in store.read_all() if event.readable)


def exported(store, subject, **options):
    store.privacy.export(subject, file := io.BytesIO(), actor="olga", **options)
    events = json.loads(zipfile.ZipFile(file).read("data.json"))["events"]
    return sorted(event["data"] for event in events if event["stream"])


def records(store, kind):
    return [event.data for event in store.read_all(type=kind, control=True)]


@pytest.fixture
def local(local_site):
    return local_site.create()


def test_what_came_before_the_root_is_shown_exported_restricted_held_and_erased_with_its_user(site, store):
    other = site.open()
    send(store, span("call", "step"), line("said", "call"), span("lone", "gone", trace="t2"))
    send(other, span("step", "root"))
    assert readable(other) == ["call", "lone", "said", "step"]

    send(store, span("root", user=ADA))

    hers = ["call", "root", "said", "step"]
    assert {(event.data, event.subjects) for event in other.read_all(subject=ADA)} == {(n, (ADA,)) for n in hers}
    shown = other.privacy.subjects.show(ADA, actor="olga")
    assert (shown.identifiers, sum(each.events for each in shown.holdings)) == ((ADA,), 4)
    assert exported(other, ADA) == hers
    assert store.status().subjects == 1

    store.privacy.subjects.restrict(ADA, **OFFICER)
    assert readable(other) == ["lone"]
    store.privacy.subjects.unrestrict(ADA, **OFFICER)
    hold = store.governance.place_hold(ADA, **OFFICER)
    assert (store.forget(ADA, **OFFICER).kept, exported(store, ADA)) == (4, hers)
    store.governance.release_hold(hold, **OFFICER)

    assert [event.data for event in other.read_all() if not isinstance(event.data, Erased)] == ["lone"]
    assert store.verify(store.checkpoint(), deep=True).complete
    independent.check_database(site.sql, "default", str(store.checkpoint()), str(store.verifier_key()))


def test_every_order_of_arrival_gives_the_same_events_and_resends_add_nothing(local):
    def whole(n):
        trace = f"t{n}"
        return (
            span("root", "", ADA, trace),
            span("a", "root", None, trace),
            span("b", "a", None, trace),
            line("l", "b", None, trace),
        )

    orders = [[whole(n)[at] for at in order] for n, order in enumerate(permutations(range(4)))]
    for turn in range(4):
        send(local, *(order[turn] for order in orders))
    size = local.status().records

    send(local, *(piece for order in orders for piece in order))
    send(local, *(order[at] for order in orders for at in (3, 0)))

    assert local.status().records == size
    for n in range(24):
        events = {event.data: event for event in local.read(f"trace-t{n}")}
        assert [events[name].causation_id for name in ("root", "a", "b", "l")] == [
            None,
            *(events[name].id for name in ("root", "a", "b")),
        ]
        assert len({event.correlation_id for event in events.values()}) == 1
    assert (local.forget(ADA, **OFFICER).events, readable(local)) == (96, [])


@pytest.mark.parametrize("seed", range(60) if SOAK else [2, 39])
def test_whatever_the_trees_and_batches_a_forget_takes_all_that_is_hers_and_no_stranger_s_trace(local, seed):
    chance, pieces, owners = random.Random(seed), [], {"": None}
    for trace in map("t{}".format, range(60)):
        spans = []
        for name in (f"{trace}/{n}" for n in range(chance.randint(1, 6))):
            parent, user = chance.choice(spans or [""]), chance.choice([ADA, BOB, *[None] * 6])
            make = line if spans and chance.random() < 0.3 else span
            spans += [name] * (make is span)
            pieces.append(make(name, parent, user, trace))
            owners[name] = user or owners[parent]

    def deliver(some):
        for turn in range(5):
            send(local, *some[turn::5])

    early = chance.sample(pieces, len(pieces) * 3 // 4)
    deliver(early)
    deliver(chance.sample(early, len(early)))
    assert len(readable(local)) == len(early)
    local.forget(ADA, **OFFICER)
    deliver(chance.sample(pieces, len(pieces)))

    left, hers = readable(local), {piece.trace for piece in pieces if piece.user == ADA}
    strangers = {payload.decode(it.plaintext)[0] for it in pieces if it.trace not in hers or it.user == BOB}
    assert len(left) == len(set(left))
    assert strangers <= set(left)
    assert not [name for name in left if owners[name] == ADA]


def test_replicas_that_get_the_same_and_different_pieces_at_once_store_each_once(site, store):
    pieces = [span(f"s{n}", "root") for n in range(6)] + [line("said", "s1"), span("root", user=ADA)]
    replicas = [store, site.open(), site.open()]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: [send(replicas[n], piece) for piece in pieces[n * 3 :] + pieces[: n * 3]], range(3)))

    assert len(list(store.read_all())) == len(list(store.read_all(subject=ADA))) == 8


def test_a_user_who_is_known_in_the_same_request_needs_no_provisional_key(local):
    send(local, span("call", "root"), span("root", user=ADA))
    send(local, line("said", "call"))
    send(local, span("call", "served", trace="t2"), span("served", "elsewhere", ADA, "t2"))
    send(local, span("login", "root", ADA, "t3"), span("root", trace="t3"))

    assert [event.subjects for event in local.read_all()] == [(ADA,)] * 7
    assert not records(local, "$attribution")
    assert not any(key.get("provisional") for key in records(local, "$key"))


def test_a_trace_that_names_two_people_does_not_make_them_one(local):
    send(local, span("unclear", "late"))
    send(local, span("for bob", "bob's"), span("bob's", "root", BOB))
    send(local, span("for ada", "root"), span("root", user=ADA))

    assert local.privacy.subjects.show(ADA, actor="olga").identifiers == (ADA,)
    assert next(local.read_all()).subjects == (BOB, ADA)
    assert exported(local, ADA) == ["[withheld]", "for ada", "root"]
    assert exported(local, BOB, include_shared=True) == ["bob's", "for bob", "unclear"]
    local.forget(ADA, **OFFICER)
    assert readable(local) == ["bob's", "for bob"]
    assert (send(local, span("more", "bob's"), span("late", "root")), readable(local)[-1]) == (1, "more")


def test_a_hold_on_one_keeps_what_is_shared_and_its_release_erases_only_the_other(local):
    send(local, span("unclear", "late"), span("bob's", "root", BOB))
    send(local, span("root", user=ADA))
    hold = local.governance.place_hold(BOB, **OFFICER)

    assert local.forget(ADA, **OFFICER).status == "partial"
    assert next(local.read_all()).data == Restricted()
    local.governance.release_hold(hold, **OFFICER)

    assert isinstance(next(local.read_all()).data, Erased)
    assert readable(local) == ["bob's"]


def test_four_eyes_does_not_stop_a_trace_and_a_trace_does_not_spoil_an_approval(local_site):
    store = local_site.create(policies="four-eyes")
    send(store, span("root", user=ADA))
    asked = store.forget(ADA, **OFFICER)
    send(store, span("call", "root", trace="t2"))
    send(store, span("root", user=ADA, trace="t2"))

    store.governance.grant(asked.intent, actor="pia", reason="agreed")

    assert (asked.status, readable(store)) == ("awaiting_approval", [])


def test_a_root_that_names_someone_forgotten_erases_what_came_before_it(site, store):
    send(store, span("root", user=ADA, trace="t0"))
    store.forget(ADA, **OFFICER)
    send(store, span("call", "root"), line("said", "call"))

    refused = send(store, span("step", "root"), span("root", user=ADA), span("root", user=BOB, trace="t2"))

    assert (refused, readable(site.open())) == (2, ["root"])
    assert [(each.status, each.events) for each in store.erasures()] == [("completed", 1), ("completed", 2)]
    assert store.certificate(store.erasures()[-1].position).statement.keys_destroyed == 1
    assert store.verify(deep=True).complete


def test_traces_that_name_someone_forgotten_are_unreadable_at_once_even_if_the_key_store_fails(local, monkeypatch):
    def down(*_):
        raise KeyServiceUnavailableError("sealed")

    send(local, span("root", user=ADA, trace="t0"))
    local.forget(ADA, **OFFICER)
    send(local, span("call", "root"), span("call", "root", trace="t2"))
    with monkeypatch.context() as patch:
        patch.setattr(LocalKeys, "destroy", down)
        with pytest.raises(KeyServiceUnavailableError):
            send(local, span("root", user=ADA), span("root", user=ADA, trace="t2"))

    assert (readable(local), len(local.finish_erasures())) == ([], 2)
    assert local.verify(deep=True).complete


def test_what_a_hold_keeps_of_someone_forgotten_includes_a_trace_that_names_them_later(local):
    send(local, span("root", user=ADA, trace="t0"))
    hold = local.governance.place_hold(ADA, **OFFICER)
    local.forget(ADA, **OFFICER)
    send(local, span("call", "root"))

    assert send(local, span("root", user=ADA)) == 1
    assert [event.data for event in local.read_all()] == [Restricted()] * 2
    local.governance.release_hold(hold, **OFFICER)
    assert all(event.erased for event in local.read_all())


def test_naming_someone_forgotten_does_not_erase_another_s_finished_trace(local):
    send(local, span("root", user=ADA, trace="t0"))
    local.forget(ADA, **OFFICER)
    send(local, span("call", "root"))
    send(local, span("root", user=BOB))

    assert (send(local, span("extra", "root", ADA)), readable(local)) == (1, ["call", "root"])

    # Nor can a writer reopen another actor's, even one about nobody. What still waits for its root goes.
    send(local, span("theirs", trace="t2"), span("waiting", "root", trace="t3"))
    send(local, span("orphan", "unseen", trace="t2"), actor="other")
    assert send(local, span("unseen", "", ADA, "t2"), span("root", "", ADA, "t3"), actor="other") == 2
    assert readable(local) == ["call", "orphan", "root", "theirs"]


@pytest.mark.parametrize("user", [ADA, "1"], ids=["address", "number that the stream's name spells"])
def test_late_pieces_of_an_erased_trace_are_refused(local, user):
    send(local, span("call", "root"), span("root", user=user, trace="t1-whole"))
    send(local, span("root", user=user))
    local.forget(user, **OFFICER)
    assert send(local, span("root", user=user, trace="t1-after")) == 1

    for trace in ("t1", "t1-whole", "t1-after"):
        late = span("late", "root", None, trace), span("later", "unseen", None, trace), line("said", trace=trace)
        assert [send(local, piece) for piece in late] == [1, 1, 1]
    assert readable(local) == []


def test_a_trace_that_is_attributed_while_a_forget_begins_is_counted_and_kept_as_it_should_be(local_site, monkeypatch):
    store, other = local_site.create(), local_site.open()
    send(store, span("call", "root"), span("root", user=ADA, trace="t0"))
    store.governance.place_hold(stream="trace-t1", **OFFICER)
    divide = Survey.divide

    def overtaken(*arguments):
        monkeypatch.undo()
        send(other, span("root", user=ADA))
        return divide(*arguments)

    monkeypatch.setattr(Survey, "divide", overtaken)
    done = store.forget(ADA, **OFFICER)

    assert (done.status, done.events, done.kept) == ("partial", 1, 2)


class Texts(ReadModel):
    name, tables = "texts", MetaData()
    rows = Table("rows", tables, Column("subject", Integer), Column("text", Text))

    def apply(self, db, event):
        if event.readable:
            db.execute(self.rows.insert().values(subject=event.subject_numbers[0], text=event.data))

    def forget(self, db, tombstone):
        db.execute(self.rows.delete().where(self.rows.c.subject.in_(tombstone.subject_numbers)))


@pytest.mark.parametrize("ending", ["forget", "restrict"])
def test_a_read_model_loses_what_it_took_in_before_the_user_was_known(local_site, ending):
    store = local_site.create(projections=[Texts()])
    send(store, span("call", "root"), span("root", user=ADA, trace="t0"), span("root", user=BOB, trace="t2"))
    if ending == "restrict":
        store.privacy.subjects.restrict(ADA, **OFFICER)
    store.projections.get("texts").catch_up()

    send(store, span("root", user=ADA))
    if ending == "forget":
        store.forget(ADA, **OFFICER)

    with store.projections.get("texts").connect() as db:
        assert db.scalars(select(Texts.rows.c.text)).all() == ["root"]


def test_a_boundary_policy_applies_to_traces(local_site, tmp_path):
    (folder := tmp_path / "policies").mkdir()
    (folder / "schema.toml").write_text('extends = "embedded"')
    (folder / "own.cedar").write_text(
        '@id("logs") permit (principal, action == Action::"cenotaph.append", resource) '
        'when { context.args.type == "otel.Log" };'
    )
    store = local_site.create(policies=folder)

    with pytest.raises(DeniedError):
        send(store, span("call", "root"))
    send(store, line("said", "call"))

    assert (readable(store), store.verify(deep=True).complete) == (["said"], True)


def test_retention_correction_and_erasure_by_purpose_reach_what_was_attributed(local, later):
    for user, trace in ((ADA, "t1"), (BOB, "t2")):
        send(local, span("call", "root", trace=trace))
        send(local, span("root", user=user, trace=trace))
    local.privacy.correct(next(local.read_all()).position, {"": "corrected"}, **OFFICER)
    assert exported(local, ADA)[-2:] == ["corrected", "root"]

    assert local.forget(ADA, purposes=["telemetry"], **OFFICER).events == 2
    local.privacy.retention.set([Rule(purpose="telemetry", keep_days=1)], **OFFICER)
    later(2 * 86_400)

    assert (local.privacy.retention.apply(actor="olga").events, readable(local)) == (2, [])


def test_log_records_outside_any_trace(local):
    lines = line("hers", user=ADA, trace=""), line("twice", trace=""), line("twice", trace="")
    send(local, *lines)
    send(local, *lines)
    assert readable(local) == ["hers", "twice", "twice"]

    local.forget(ADA, **OFFICER)

    assert send(local, *lines) == 1
    assert [(event.stream, event.readable) for event in local.read_all()] == [("otel-logs", n > 0) for n in range(3)]


def test_no_caller_can_name_a_provisional_subject(local):
    send(local, span("call", "root"))
    [name] = next(local.read_all()).subjects

    assert local.forget(name, **OFFICER).status == "unknown_subject"
    with pytest.raises(NotFoundError):
        local.privacy.subjects.link(name, ADA, **OFFICER)


def test_a_restore_from_before_the_user_was_known_erases_the_trace_again(local_site, tmp_path):
    store = local_site.create()
    send(store, span("call", "root"))
    for kind in ("log", "keys"):
        (tmp_path / kind).mkdir()
    store.backup(log=tmp_path / "log/backup", keys=tmp_path / "keys/backup")
    send(store, span("root", user=ADA))
    store.forget(ADA, **OFFICER)
    store.close()

    store.restore(local_site.home, log=tmp_path / "log/backup", keys=tmp_path / "keys/backup")
    again = local_site.open()
    again.reconcile()

    assert [event.erased for event in again.read_all()] == [True]
    assert send(again, span("step", "root")) == 1


def test_the_queries_do_not_grow_with_a_person_s_traces(local_site, monkeypatch):
    store, queries, read = local_site.create(), [], Database.read
    monkeypatch.setattr(Database, "read", lambda *given, **values: queries.append(0) or read(*given, **values))

    def costs(user, count):
        send(store, *(span("call", "root", trace=f"{user}{n}") for n in range(count)))
        for first in range(0, count, 2):
            send(store, *(span("root", "", user, f"{user}{n}") for n in (first, first + 1)))
        fresh, found = local_site.open(), []
        for work in (
            lambda: send(fresh, span("root", user=user, trace=user)),
            lambda: fresh.privacy.subjects.show(user, actor="olga"),
            lambda: list(fresh.read_all(subject=user)),
            lambda: fresh.forget(user, **OFFICER),
        ):
            queries.clear()
            work()
            found.append(len(queries))
        return found

    few, many = costs("x", 10), costs("y", 240 if SOAK else 90)

    assert all(more < fewer + 30 for fewer, more in zip(few, many, strict=True)), (few, many)
