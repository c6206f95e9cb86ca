"""Reading: filters, directions and pages."""

import itertools
import random
import uuid
from datetime import UTC, datetime

import pytest

from cenotaph import InputError, NewEvent, NotFoundError
from cenotaph.storage.records import PAGE, Records

pytestmark = pytest.mark.sampled


WORK = uuid.UUID(int=7)


def counting(count, **envelope):
    return [NewEvent("Counted", n, subject="ada", **envelope) for n in range(count)]


def fetches(monkeypatch):
    """A list of the rows that are fetched from now on."""
    fetched, page = [], Records.page

    def spy(*arguments, **options):
        rows, more = page(*arguments, **options)
        fetched.extend(rows)
        return rows, more

    monkeypatch.setattr(Records, "page", spy)
    return fetched


def test_every_pair_of_filters_gives_what_filtering_the_whole_log_does(store):
    for start in range(0, 3 * PAGE, PAGE // 2):
        events = [
            NewEvent(
                "ABAC"[n % 4],
                n,
                subject=["ada", ["bram", "ada"], None, "bram", "ada"][n % 5],
                purpose="billing" if n % 7 == 0 else "chat",
                correlation_id=["ticket", WORK, "ticket"][n % 3],
            )
            for n in range(start, start + PAGE // 2)
        ]
        store.append_many({"main": events[:-20], "side": events[-20:]})
    log = list(store.read_all())
    early, late = log[PAGE // 2].time, log[-1].time
    filters = [
        ({}, lambda event: True),
        ({"subject": "ada"}, lambda event: "ada" in event.subjects),
        ({"subject": "bram"}, lambda event: "bram" in event.subjects),
        ({"type": "A"}, lambda event: event.type == "A"),
        ({"type": ["A", "C"]}, lambda event: event.type != "B"),
        ({"correlation_id": "ticket"}, lambda event: event.correlation_id == "ticket"),
        ({"correlation_id": WORK}, lambda event: event.correlation_id == WORK),
        ({"since": early, "until": late}, lambda event: early <= event.time < late),
    ]

    assert [event.data for event in log] == list(range(3 * PAGE))
    for (one, first), (other, second) in itertools.combinations(filters, 2):
        if one.keys() & other.keys():
            continue
        wanted = [event for event in log if first(event) and second(event)]
        in_stream = [event for event in wanted if event.stream == "main"]
        assert wanted
        assert list(store.read_all(**one, **other)) == wanted
        assert list(store.read_all(**one, **other, backwards=True)) == wanted[::-1]
        assert list(store.read("main", **one, **other, backwards=True, limit=PAGE + 1)) == in_stream[::-1][: PAGE + 1]


def test_rare_events_of_a_long_stream_are_found_without_fetching_the_rest(store, monkeypatch):
    """Each filter is rare in one stretch of the stream and common in another, and common outside it."""
    rng = random.Random(0)
    for odds in ((0.01, 0.9), (0.9, 0.01), (0.01, 0.01), (0.9, 0.9), (0, 0)):
        for stream, (typed, hers), count in (("main", odds, 3 * PAGE), ("side", (0.5, 0.5), PAGE // 4)):
            kinds = [("AB"[rng.random() >= typed], "ada" if rng.random() < hers else "bram") for _ in range(count)]
            store.append(stream, [NewEvent(kind, 0, subject=who, correlation_id=kind) for kind, who in kinds])
    store.append("main", [NewEvent("Last", 0, subject="cas")])
    log, fetched = list(store.read_all()), fetches(monkeypatch)
    main = [event for event in log if event.stream == "main"]

    for filters in ({"type": "A"}, {"subject": "ada"}, {"correlation_id": "A", "subject": "ada"}):
        kind, who = filters.get("type") or filters.get("correlation_id"), filters.get("subject")
        meets = [event for event in log if kind in (None, event.type) and who in (None, *event.subjects)]
        for after, before in ((0, len(main) + 9), (PAGE, 14 * PAGE), sorted(rng.sample(range(len(main)), 2))):
            wanted = [event for event in meets if event.stream == "main" and after < event.version < before]
            assert list(store.read("main", after, before=before, **filters)) == wanted
            assert list(store.read("main", after, before=before, backwards=True, **filters)) == wanted[::-1]
        assert list(store.read_all(**{"type": "A"} | filters)) == [event for event in meets if event.type == "A"]

    for filters in ({"type": "Last"}, {"subject": "cas"}, {"since": main[-1].time}):
        fetched.clear()
        assert list(store.read("main", **filters)) == main[-1:]
        assert len(fetched) < 2 * PAGE


def test_reads_by_time_are_exact_at_every_moment(store):
    for n in range(60):
        store.append("ab"[n % 3 > 0], counting(1 + n % 4))
    log = list(store.read_all())

    for moment in {event.time for event in log}:
        assert list(store.read_all(since=moment)) == [event for event in log if event.time >= moment]
        assert list(store.read("b", until=moment)) == [it for it in log if it.stream == "b" and it.time < moment]


def test_bounds_are_exclusive_versions_in_a_stream_and_positions_in_the_log(store):
    store.append("a", counting(5))
    positions = [event.position for event in store.read("a")]

    assert [event.version for event in store.read("a", 1, before=5)] == [2, 3, 4]
    assert [event.version for event in store.read("a", 1, before=5, backwards=True, limit=2)] == [4, 3]
    for filters in ({}, {"subject": "ada"}, {"type": "Counted"}):
        assert [event.position for event in store.read_all(positions[0], before=positions[4], **filters)] == positions[
            1:4
        ]


def test_what_matches_nothing_reads_as_empty(store):
    store.append("a", counting(1))

    for filters in (
        {"subject": "nobody"},
        {"type": "Other"},
        {"type": []},
        {"correlation_id": "none"},
        {"since": datetime.max.replace(tzinfo=UTC)},
        {"until": datetime.min.replace(tzinfo=UTC)},
        {"limit": 0},
        {"before": 0},
        {"after": 2**63 - 1},
    ):
        assert list(store.read_all(**filters)) == list(store.read("a", **filters)) == []
    assert list(store.read("b")) == list(store.read("#0")) == []
    assert store.version("b") == 0


def test_control_records_come_only_on_request(store):
    store.append("a", counting(1))

    assert [event.type for event in store.read_all()] == ["Counted"]
    assert [event.type for event in store.read_all(subject="ada")] == ["Counted"]
    assert {record.type for record in store.read_all(control=True)} >= {"$genesis", "$key", "$name", "Counted"}


def test_a_read_fetches_a_page_only_when_it_is_needed(store, monkeypatch):
    store.append("a", counting(3 * PAGE))
    fetched = fetches(monkeypatch)

    events = store.read("a")
    assert not fetched
    assert next(events).data == 0
    assert len(fetched) < 2 * PAGE


@pytest.mark.parametrize(
    "filters", [{}, {"subject": "ada"}, {"type": ["Counted", "Other"]}, {"before": 10**9}], ids=str
)
def test_a_read_ends_although_its_caller_appends_as_it_goes(local_site, filters):
    store = local_site.create()
    store.append("a", counting(PAGE + 1))

    seen = 0
    for seen, _ in enumerate(itertools.islice(store.read_all(**filters), 3 * PAGE), 1):
        if seen % PAGE == 1:
            store.append("a", counting(PAGE))

    assert seen == PAGE + 1


def test_a_cold_read_of_one_subject_fetches_their_key_once(site, store, monkeypatch):
    store.append("a", [NewEvent("Said", dict.fromkeys("abcde", n), subject="ada") for n in range(1000)])
    cold = site.open()
    keys, fetched = cold.wiring().log.keys, []
    fetch = keys.fetch
    monkeypatch.setattr(keys, "fetch", lambda tenant, ids: fetched.extend(ids) or fetch(tenant, ids))

    assert [event.data["e"] for event in cold.read_all()] == list(range(1000))
    assert len(fetched) == 1


def test_types_may_be_given_as_any_iterable(local_site):
    store = local_site.create()
    store.append("a", counting(2))

    assert len(list(store.read_all(type=iter(["Counted"])))) == 2


def test_a_bad_filter_is_refused_before_the_read_starts(local_site):
    store = local_site.create()

    for filters in (
        {"after": -1},
        {"after": None},
        {"before": 2**63},
        {"limit": 1.5},
        {"since": datetime.fromisoformat("2027-01-01")},
        {"until": "2027-01-01"},
        {"subject": ""},
        {"type": "two words"},
        {"type": 5},
        {"correlation_id": 5},
    ):
        with pytest.raises(InputError):
            store.read_all(**filters)


def test_one_event_is_found_by_its_id_or_its_position(store):
    done = store.append("chat", [NewEvent("Said", 1, subject="ada", id="first"), NewEvent("Said", 2, subject="ada")])

    assert [store.event(each).data for each in ("first", *done.ids, str(done.ids[1]), done.position)] == [1, 1, 2, 2, 2]
    for unknown in ("second", WORK, 0, -1, done.position + 1, 2**70):
        with pytest.raises(NotFoundError):
            store.event(unknown)
