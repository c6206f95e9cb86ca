"""Appending: order, atomicity, expected versions and retries."""

import time
import uuid

import pytest

from cenotaph import ConflictError, InputError, NewEvent, NotFoundError, StaleStreamError


def said(text, subject="ada", **envelope):
    return NewEvent("Said", {"text": text}, subject=subject, **envelope)


def texts(events):
    return [event.data["text"] for event in events]


def test_the_log_has_one_gapless_order_and_each_stream_its_own_versions(store):
    store.append("a", [said("1"), said("2")])
    store.append("b", [said("3", "bram")])
    last = store.append("a", [said("4", None)])

    events = list(store.read_all())
    assert [(event.stream, event.version) for event in events] == [("a", 1), ("a", 2), ("b", 1), ("a", 3)]
    assert (last.version, last.position, last.added, last.ids) == (3, events[-1].position, 1, [events[-1].id])
    assert [record.position for record in store.read_all(control=True)] == list(range(1, last.position + 1))
    assert [(stream.name, stream.version) for stream in store.streams()] == [("a", 3), ("b", 1)]


def test_the_whole_envelope_comes_back_in_another_process(site, store):
    cause, work = uuid.uuid4(), uuid.uuid4()
    envelope = {"actor": "agent-7", "source": "web/chat", "metadata": {"ip": "192.0.2.1"}, "schema_version": 3}
    store.append("a", [said("hi", ["bram", "ada"], purpose="billing", causation_id=cause, correlation_id=work)])
    store.append("a", [said("ho", correlation_id="ticket 12", **envelope)])

    first, second = site.open().read("a")

    assert (first.causation_id, first.correlation_id, first.purposes) == (cause, work, ("billing",))
    assert sorted(first.subjects) == ["ada", "bram"]
    assert (first.actor, first.source, first.metadata, first.id.version) == (None, None, None, 7)
    assert {name: getattr(second, name) for name in envelope} == envelope
    assert second.correlation_id == "ticket 12"


def test_a_text_id_can_be_cited_as_a_cause(store):
    store.append("a", [said("question", id="q-1")])
    store.append("b", [said("answer", causation_id="q-1")])

    question, answer = store.read_all()
    assert answer.causation_id == question.id


def test_a_stale_version_is_refused_with_the_actual_one(site, store):
    store.append("a", [said("1")], expected_version=0)
    site.open().append("a", [said("2")], expected_version=1)

    for expected in (1, 0, 3):
        with pytest.raises(StaleStreamError) as caught:
            store.append("a", [said("late")], expected_version=expected)
        assert (caught.value.expected, caught.value.actual) == (expected, 2)
    assert texts(store.read("a")) == ["1", "2"]


def test_a_version_that_another_writer_reached_is_accepted(site, store):
    store.append("a", [said("1")])
    site.open().append("a", [said("2")])

    assert store.append("a", [said("3")], expected_version=2).version == 3


def test_a_refused_batch_leaves_no_event_stream_or_subject(store):
    store.append("a", [said("1", id="taken")])
    before = store.status()

    with pytest.raises(ConflictError):
        store.append("new", [said("2", "bram"), said("3", id="taken")])
    with pytest.raises(InputError):
        store.append("new", [said("2", "bram"), said(object())])
    with pytest.raises(StaleStreamError):
        store.append_many({"new": [said("2", "bram")], "a": [said("3")]}, expected_versions={"a": 0})

    assert store.status() == before
    assert store.append("new", [said("2", "bram")], expected_version=0).version == 1
    assert store.verify(deep=True).events == 2


def test_an_empty_append_checks_the_version_and_makes_no_stream(store):
    assert store.append("a", [], expected_version=0).position is None
    with pytest.raises(StaleStreamError):
        store.append("a", [], expected_version=1)
    assert list(store.streams()) == []


@pytest.mark.parametrize("ids", [[uuid.UUID(int=1), uuid.UUID(int=2)], ["first", "second"]], ids=["uuid", "text"])
def test_a_retry_adds_nothing_however_far_the_stream_has_moved(site, store, ids):
    events = [said("1", id=ids[0]), said("2", id=ids[1])]
    first = store.append("a", events, expected_version=0)
    store.append("a", [said("3")])

    again = site.open().append("a", events, expected_version=0)

    assert (again.added, again.version, again.position, again.ids) == (0, 2, first.position, first.ids)
    assert texts(store.read("a")) == ["1", "2", "3"]


def test_a_retry_may_order_its_keys_differently_and_may_bring_more_events(store):
    store.append("a", [NewEvent("Said", {"x": 1, "y": 2}, subject="ada", id="1")], expected_version=0)

    events = [NewEvent("Said", {"y": 2, "x": 1}, subject="ada", id="1"), said("2", id="2")]
    again = store.append("a", events, expected_version=0)

    assert (again.added, again.version) == (1, 2)


def test_a_retry_outlives_the_tenants_key(local_site):
    store, event = local_site.create(), NewEvent("Started", {}, subject=None, id="start")
    store.append("notes", [event])
    store.rotate_keys()

    assert store.append("notes", [event]).added == 0


def test_a_recorded_id_behind_a_new_one_is_not_added_again(store):
    old, new, newer = (NewEvent("Said", n, subject="ada", id=uuid.uuid4()) for n in (1, 2, 3))
    store.append("chat", [old])

    assert store.append("chat", [new, old, newer]).added == 2
    assert [event.data for event in store.read("chat")] == [1, 2, 3]
    assert store.verify().events == 3


def test_the_same_id_with_any_other_content_is_a_conflict(store):
    same = {"type": "Said", "data": {"n": 1}, "subject": "ada", "id": "once"}
    position = store.append("a", [NewEvent(**same)]).position
    changes = [
        {"data": {"n": 2}},
        {"data": {"n": True}},
        {"type": "Shouted"},
        {"subject": "bram"},
        {"purpose": "billing"},
        {"metadata": {}},
        {"actor": "agent"},
        {"source": "web"},
        {"schema_version": 2},
        {"correlation_id": "work"},
        {"causation_id": "cause"},
    ]

    for stream, change in [("b", {}), *(("a", change) for change in changes)]:
        with pytest.raises(ConflictError, match=f"at position {position}$"):
            store.append(stream, [NewEvent(**same | change)])
    assert store.status().events == 1


def test_an_id_twice_in_one_append_is_one_event_or_a_conflict(store):
    assert store.append("a", [said("1", id="x"), said("1", id="x")], expected_version=0).added == 1
    with pytest.raises(ConflictError, match="same append"):
        store.append("a", [said("1", id="y"), said("2", id="y")])


def test_time_does_not_go_back_when_the_clock_does(site, store, monkeypatch):
    store.append("a", [said("1")])
    yesterday = time.time_ns() - 86_400 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: yesterday)
    store.append("a", [said("2")])
    site.open().append("a", [said("3")])

    times = [record.time for record in store.read_all(control=True)]
    assert times == sorted(times)
    assert store.verify().events == 3


def test_a_stream_can_be_appended_to_by_number_but_not_made_that_way(store):
    store.append("a", [said("1")])
    [stream] = store.streams()

    store.append(f"#{stream.number}", [said("2")], expected_version=1)

    assert texts(store.read("a")) == ["1", "2"]
    for number in (0, 1, stream.number + 1, 10**17):
        with pytest.raises(NotFoundError):
            store.append(f"#{number}", [said("3")])


@pytest.mark.parametrize(
    "change",
    [
        {"type": "Ada said hello"},
        {"type": "$removal"},
        {"source": "ada@example.org"},
        {"purpose": "$governance"},
        {"subject": " "},
        {"subject": []},
        {"subject": 17},
        {"subject": {"id": "ada"}},
        {"subject": "x" * 1025},
        {"actor": ""},
        {"id": uuid.UUID(int=0)},
        {"correlation_id": 5},
        {"schema_version": 0},
        {"stream": ""},
        {"stream": "#chat"},
        {"stream": None},
        {"expected_version": -1},
        {"expected_version": True},
    ],
    ids=lambda change: str(change)[:40],
)
def test_a_bad_argument_is_an_input_error(local_site, change):
    store = local_site.create()
    fields = {"stream": "a", "expected_version": None, "type": "Said", "data": 1, "subject": "ada"} | change
    stream, expected = fields.pop("stream"), fields.pop("expected_version")

    with pytest.raises(InputError):
        store.append(stream, [NewEvent(**fields)], expected_version=expected)


def test_the_subject_has_no_default():
    with pytest.raises(TypeError, match="subject"):
        NewEvent("Said", {})


def test_a_read_only_or_closed_store_refuses_to_write(site, store):
    with pytest.raises(InputError, match="read-only"):
        site.open(read_only=True).append("a", [said("1")])
    store.close()
    with pytest.raises(InputError, match="closed"):
        store.append("a", [said("1")])


def test_tenants_have_separate_logs_made_by_their_first_append(site, store):
    north = site.open(tenant="north")
    with pytest.raises(NotFoundError):
        north.read_all()

    here, there = store.append("a", [said("here", id="x")]), north.append("a", [said("there", id="x")])

    assert here.position == there.position
    assert (texts(store.read_all()), texts(north.read_all())) == (["here"], ["there"])
    assert store.tenants() == ["default", "north"]
