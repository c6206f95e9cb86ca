"""Appending, reading and following are the same through a `Store` and through a `Client`."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import islice
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import BaseModel

from cenotaph import (
    About,
    ConflictError,
    Erased,
    EventModel,
    InputError,
    NewEvent,
    NotFoundError,
    NotPersonal,
    Personal,
    Registry,
    Restricted,
    StaleSourceError,
    StaleStreamError,
    Step,
    SubjectErasedError,
    SubjectId,
)
from cenotaph.client.log import PAGE_EVENTS
from cenotaph.log.reader import LEASE_SECONDS


class Party(BaseModel):
    name: SubjectId[str]
    iban: Annotated[Personal[str], About(purpose="billing")]
    role: NotPersonal[str]


class Paid(EventModel):
    amount: NotPersonal[Decimal]
    note: Personal[str]
    parties: list[Party]


PAID = Paid(
    amount=Decimal("12.50"),
    note="for the bicycle",
    parties=[Party(name="marta", iban="BE71", role="payer"), Party(name="tomas", iban="NL91", role="payee")],
)
SPLIT = Registry(
    Step("Order", 1, to="Placed", keep=["number"]),
    Step("Order", 1, to="Line", each="lines", rename={"lines": "sku"}),
)
FIELDS = "position stream version id type schema_version time subjects subject_numbers purposes actor actor_number "
FIELDS += "source correlation_id causation_id data metadata readable erased revised index filled"


def said(data="hello", subject="ada", **envelope):
    return NewEvent("Said", data, subject=subject, **envelope)


def whole(events):
    return [({name: getattr(event, name) for name in FIELDS.split()}, event.to_dict()) for event in events]


def test_an_event_comes_back_with_its_whole_envelope(opened, tenant):
    backend = opened("writer", "officer")
    first, cause = uuid4(), uuid4()
    done = backend.append(
        "chat é/1?",
        [
            said({"a": 1}, " Ada@Example.org", id=first, correlation_id=cause, causation_id=cause, actor="bot"),
            said([1], ["ada", "bob"], id="order 7", correlation_id="run 1", purpose="billing", metadata={"m": None}),
            NewEvent("Ticked", None, subject=None, source="clock", schema_version=3, causation_id="order 7"),
        ],
        expected_version=0,
    )

    one, two, three = events = list(backend.read("chat é/1?"))
    assert (done.version, done.position, done.added, done.ids) == (3, three.position, 3, [each.id for each in events])
    assert (one.id, one.correlation_id, one.causation_id, one.actor) == (first, cause, cause, "bot")
    assert (one.subjects, two.subjects, three.subjects) == (("ada@example.org",), ("ada", "bob"), ())
    assert (two.correlation_id, two.purposes, two.metadata) == ("run 1", ("billing",), {"m": None})
    assert (three.source, three.schema_version, three.causation_id) == ("clock", 3, two.id)
    assert whole(events) == whole(tenant.store.read("chat é/1?"))
    assert whole(map(backend.event, (first, "order 7", three.position))) == whole(events)
    assert (backend.version("chat é/1?"), backend.version("other")) == (3, 0)
    assert list(backend.streams()) == list(tenant.store.streams())
    assert whole(backend.read_all(control=True, before=three.position)) == whole(
        tenant.store.read_all(control=True, before=three.position)
    )


def test_payloads_return_exactly_or_are_refused_by_name(backend):
    exact = [
        {"zeta": 1, "a": {"y": 2, "x": 1.0}},
        [9007199254740993, 2**70, -(2**200), 1e-320, -0.0],
        {"nul\0": "a\0b 😀 \u2028", "half \ud83d": "\\\ud83d", "low": "\ude00"},
        {"erased": True, "unreadable": [{"path": ["data"], "state": "erased"}]},
        None,
    ]
    backend.append("half \ud83d", [said(each, "\ud83d", metadata=each, correlation_id="\udc00") for each in exact])

    events = list(backend.read("half \ud83d"))
    assert [repr((each.data, each.metadata)) for each in events] == [repr((each, each)) for each in exact]
    assert {(each.stream, each.subjects, each.correlation_id) for each in events} == {
        ("half \ud83d", ("\ud83d",), "\udc00")
    }
    backend.append("half \ud83d", [said(each, "\ud83d") for each in exact])
    assert repr([each.data for each in backend.read("half \ud83d", len(exact))]) == repr(exact)
    for bad, cause in ((float("nan"), "NaN"), (float("inf"), "Infinity"), (b"x", "bytes"), ({1: 2}, "key")):
        with pytest.raises(InputError, match=cause):
            backend.append("s", [said(), said({"x": bad})])
    assert backend.version("s") == 0


def test_errors_are_of_the_same_classes(backend, tenant):
    own = uuid4()
    backend.append("s", [said(id=own), said(subject="gone")])
    tenant.store.forget("gone", reason="Asked")

    with pytest.raises(StaleStreamError) as stale:
        backend.append("s", [said()], expected_version=1)
    assert (stale.value.expected, stale.value.actual) == (1, 2)
    assert backend.append("s", [said(id=own)], expected_version=0).added == 0
    for kind, call in (
        (ConflictError, lambda: backend.append("s", [said("other", id=own)])),
        (SubjectErasedError, lambda: backend.append("s", [said(subject="gone")])),
        (NotFoundError, lambda: backend.append("#99999", [said()])),
        (NotFoundError, lambda: backend.event(uuid4())),
        (NotFoundError, lambda: backend.event(2**70)),
        (InputError, lambda: backend.append(" ", [said()])),
        (InputError, lambda: backend.append("s", [NewEvent("no spaces", 1, subject=None)])),
        (InputError, lambda: backend.read("s", after=-1)),
        (InputError, lambda: backend.read_all(since=datetime(2027, 1, 1))),  # noqa: DTZ001
        (InputError, lambda: backend.subscribe(after=10**9)),
    ):
        with pytest.raises(kind):
            call()


def test_several_streams_are_appended_to_together_or_not_at_all(backend):
    done = backend.append_many({"a": [said(), said()], "b": [said()]}, expected_versions={"a": 0, "c": 0})
    with pytest.raises(StaleStreamError):
        backend.append_many({"a": [said()]}, expected_versions={"b": 0})

    assert {name: (each.version, each.added) for name, each in done.items()} == {"a": (2, 2), "b": (1, 1), "c": (0, 0)}
    assert backend.version("a") == 2


def test_a_typed_event_is_erased_field_by_field(opened, tenant):
    backend = opened(registry=Registry(Paid))
    backend.append("s", [NewEvent.of(PAID, subject="marta", metadata={"ip": "10.0.0.1"}, actor="bot")])
    backend.append("s", [NewEvent("Paid", PAID.model_dump(mode="json"), subject=None)])
    assert [event.data for event in backend.read("s", type=Paid)] == [PAID, PAID]

    erasure = tenant.store.forget("marta", reason="Asked")
    tenant.store.privacy.subjects.restrict("tomas", reason="Contested", actor="olga")

    gone = Erased(erasure.position, erasure.time)
    first, second = backend.read("s")
    assert (first.data.amount, first.data.note, first.metadata, second.data.note) == (
        PAID.amount,
        gone,
        gone,
        PAID.note,
    )
    assert [(each.name, each.role) for each in first.data.parties] == [(gone, "payer"), (Restricted(), "payee")]
    assert whole(backend.read("s", raw=True)) == whole(tenant.store.read("s"))
    with pytest.raises(InputError, match="not a Paid"):
        backend.append("s", [NewEvent("Paid", {}, subject=None)])


def test_a_typed_event_is_sealed_alike_whichever_way_it_came(backend, tenant):
    event = NewEvent.of(PAID, subject="marta", id=uuid4(), metadata=[1], actor="bot")
    tenant.store.append("s", [event])

    assert backend.append("s", [event]).added == 0


def test_what_cannot_be_read_says_why_and_where(backend, tenant):
    backend.append("chat-ada", [said(correlation_id="ada's run"), said(subject=["ada", "bob"]), said(subject="cy")])
    backend.append("other", [said({"city": "Gent"}, "dee")])
    [stream] = (each.number for each in backend.streams() if each.name == "chat-ada")
    erasure = tenant.store.forget("ada", reason="Asked")
    tenant.store.privacy.subjects.restrict("cy", reason="Contested", actor="olga")
    tenant.store.privacy.correct(next(backend.read("other")).position, {"city": "Ghent"}, reason="Typo", actor="olga")

    own, shared, restricted, corrected = events = list(backend.read_all())
    gone = Erased(erasure.position, erasure.time)
    assert (own.stream, own.data, own.subjects, own.correlation_id) == (f"#{stream}", gone, (gone,), gone)
    assert (shared.subjects, restricted.data, restricted.erased) == ((gone, "bob"), Restricted(), False)
    assert (corrected.data, corrected.revised) == ({"city": "Ghent"}, True)
    assert whole(events) == whole(tenant.store.read_all())


def test_filters_and_limits_hold_across_pages(backend, tenant):
    count = 2 * PAGE_EVENTS + 10
    events = [NewEvent("AB"[n % 2], n, subject=f"p{n % 3}", correlation_id=f"c{n % 2}\ud83d") for n in range(count)]
    backend.append_many({"other": events[:5], "long": events})
    now = datetime.now(UTC)

    for stream, filters in (
        ("long", {}),
        ("long", {"backwards": True, "after": 3, "before": count - 2}),
        ("long", {"limit": PAGE_EVENTS + 1, "after": 7}),
        ("long", {"limit": 0}),
        (None, {"type": "A", "limit": PAGE_EVENTS}),
        (None, {"type": ["A", "B"], "backwards": True, "limit": PAGE_EVENTS + 3}),
        (
            None,
            {
                "subject": "p1",
                "correlation_id": "c0\ud83d",
                "since": now - timedelta(1),
                "until": now + timedelta(1),
            },
        ),
        (None, {"type": []}),
        ("long", {"correlation_id": "c1\ud83d"}),
        (None, {"since": now + timedelta(1)}),
    ):
        ours, theirs = (
            [event.position for event in (each.read(stream, **filters) if stream else each.read_all(**filters))]
            for each in (backend, tenant.store)
        )
        assert ours == theirs, filters


def test_streams_are_listed_across_pages(backend):
    called = [f"s{n}" for n in range(PAGE_EVENTS + 1)]
    backend.append_many({name: [said()] for name in called})

    assert [each.name for each in backend.streams()] == called


def test_a_read_ends_where_the_log_did_when_it_began(backend):
    backend.append("s", [said()] * (PAGE_EVENTS + 1))

    for events in (backend.read("s"), backend.read_all()):
        held = backend.version("s")
        next(events)
        backend.append("s", [said()])
        assert 1 + len(list(events)) == held


@pytest.mark.parametrize("backwards", [False, True])
def test_a_half_read_page_does_not_outlive_an_erasure(backend, tenant, backwards):
    backend.append("chat-ada", [said(n) for n in range(4)])
    events = backend.read("chat-ada", backwards=backwards)
    first = next(events)

    tenant.store.forget("ada", reason="Asked")

    rest = list(events)
    assert sorted(each.version for each in (first, *rest)) == [1, 2, 3, 4]
    assert all(isinstance(each.data, Erased) for each in rest)


def test_upcasters_split_events_and_a_limit_counts_records(opened, tenant):
    backend = opened(registry=SPLIT)
    orders = [{"number": 1, "lines": []}, {"number": 2, "lines": ["a", "b"]}, {"number": 3, "lines": ["c"]}]
    backend.append("s", [NewEvent("Order", each, subject="ada", schema_version=1) for each in orders])

    assert [each.data["sku"] for each in backend.read("s", type="Line", limit=1)] == ["a", "b"]
    assert [each.data["sku"] for each in backend.read("s", type="Line", backwards=True)] == ["c", "b", "a"]
    assert len({each.id for each in backend.read("s")}) == 6
    events = backend.read("s", after=1, limit=1)
    begun = list(islice(events, 2))
    # Anything that is signed makes the reader look again, and it must neither repeat nor skip a piece.
    tenant.store.governance.place_hold("ada", reason="Claim", actor="olga")
    time.sleep(LEASE_SECONDS)
    assert [each.data.get("sku") for each in (*begun, *events)] == [None, "a", "b"]


def test_a_subscription_catches_up_goes_live_and_gets_every_tombstone(backend, tenant):
    old = backend.append("s", [said(1, "bob"), said(2)])
    with backend.subscribe(stream="s", subject="bob") as events:
        assert next(events).data == 1
        tenant.store.append("s", [said(3), said(4, "bob")])
        assert next(events).data == 4
        erasure = tenant.store.forget("ada", reason="Asked")
        tombstone = next(events)
        assert events.position < tombstone.position == erasure.position

    assert (tombstone.type, tombstone.data.cause) == ("$removal", "forget")
    assert tombstone.data.subject_numbers == backend.event(old.position).subject_numbers
    assert [(each.version, each.erased) for each in tombstone.data.events()] == [(2, True), (3, True)]
    with backend.subscribe(after=old.position, follow=False) as ours:
        assert whole(ours) == whole(tenant.store.subscribe(after=old.position, follow=False))
        assert ours.position == backend.governance.position()


def test_a_subscription_runs_a_handler_and_works_with_asyncio(backend):
    backend.append("s", [said(n) for n in range(3)])
    seen = []

    def once_failing(event):
        seen.append(event.data)
        if seen == [0, 1]:
            raise OSError

    async def follow():
        async with backend.subscribe(follow=False) as events:
            return [event.data async for event in events]

    with backend.subscribe(follow=False) as events:
        events.run(once_failing, delay=0)
    assert (seen, asyncio.run(follow())) == ([0, 1, 1, 2], [0, 1, 2])


def test_derived_events_are_refused_once_a_tombstone_follows_their_reading(backend, tenant):
    read = backend.append("chat", [NewEvent("Said", "hi", subject="ada", purpose="chat")]).position
    first, second = (NewEvent("Summary", "hi", subject="ada", purpose="chat", id=uuid4()) for _ in range(2))
    backend.append("chat", [first], derived_at=read)
    tenant.store.privacy.subjects.restrict("ada", reason="asked", actor="olga")

    assert backend.append("chat", [first], derived_at=read).added == 0
    with pytest.raises(StaleSourceError):
        backend.append("chat", [second], derived_at=read)
    assert backend.append("chat", [second], derived_at=backend.governance.position()).version == 3
