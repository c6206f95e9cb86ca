"""Ten times the input is about ten times the work and memory. Calls and bytes are counted, and nothing is timed."""

import itertools
import sys
import tracemalloc
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from cenotaph import InputError, NewEvent, Rule
from cenotaph.importers import import_file
from cenotaph.privacy.lists import read_list
from cenotaph.storage import database
from cenotaph.storage.records import PAGE, Records
from tests.faults.scale import times
from tests.importers.samples import conversation, lines
from tests.privacy.desk import DAY, WHY, say
from tests.stores import Site

tenants = (f"t{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("size"))) as made:
        made.create()
        yield made


@contextmanager
def counting():
    cost, calls = SimpleNamespace(), itertools.count()
    tracemalloc.start()
    sys.setprofile(lambda *_: next(calls))
    try:
        yield cost
    finally:
        sys.setprofile(None)
        cost.calls, cost.bytes = next(calls), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()


def events(n, subject="ada"):
    return [NewEvent("Said", {"text": f"Noah {each}"}, subject=subject or f"p{each}") for each in range(n)]


def filled(store, n):
    store.append("chat", events(n))
    return store


def batch(store, n, _):
    return lambda: store.append("chat", events(n, None))


def streams(store, n, _):
    return lambda: store.append_many({f"s{at}": [event] for at, event in enumerate(events(n))})


def payload(store, n, _):
    return lambda: store.event(say(store, "ada", [{"words": "x" * 100}] * n * 10))


def crowd(store, n, _):
    return lambda: store.event(say(store, [f"p{each}" for each in range(min(n, 1000))]))


def importing(store, n, _):
    return lambda: import_file(store, lines(*(conversation(f"p{each}") for each in range(n))))


def forget(store, n, _):
    store.append_many({f"ada-{at}": [event] for at, event in enumerate(events(n))})
    return lambda: store.forget("ada", **WHY)


def forget_around_a_hold(store, n, _):
    say(filled(store, n), "ada", stream="dispute")
    hold = store.governance.place_hold(stream="dispute", **WHY)
    return lambda: (store.forget("ada", **WHY), list(store.read_all()), store.governance.release_hold(hold, **WHY))


def forget_many(store, n, _):
    store.append("chat", events(n // 10, None))
    return lambda: store.privacy.forget_all([f"p{each}" for each in range(n // 10)], **WHY)


def redact(store, n, _):
    filled(store, n)
    return lambda: (store.privacy.redact("Noah", **WHY), list(store.read_all()), store.verify(deep=True))


def expire(store, n, tools):
    filled(store, n).privacy.retention.set([Rule(keep_days=1)], **WHY)
    tools.later(2 * DAY)
    return lambda: (store.privacy.retention.apply(actor="olga"), list(store.read_all()))


def export(store, n, tools):
    filled(store, n)
    return lambda: store.privacy.export("ada", tools.folder / "ada.zip", actor="olga")


def forget_list(_, n, tools):
    """Sorted so that half of the people stand above the header."""
    rows = [*(f"a-{each}-x" for each in range(n)), "customer id", *(f"p{each}@example.org" for each in range(n))]
    (file := tools.folder / "list.csv").write_text("\n".join(rows))
    return lambda: read_list(file)


def rules(store, n, _):
    return lambda: store.privacy.retention.set([Rule(type=f"T{each}", keep_days=1) for each in range(n)], **WHY)


@pytest.mark.timeout(times(120, 1200))
@pytest.mark.parametrize(
    "prepare",
    [
        batch,
        streams,
        payload,
        crowd,
        importing,
        forget,
        forget_around_a_hold,
        forget_many,
        redact,
        expire,
        export,
        forget_list,
        rules,
    ],
)
def test_work_and_memory_are_linear(shared_site, prepare, later, tmp_path):
    costs, usual = [], 60 if prepare is forget_list else times(10, 300)
    for n in (usual, 10 * usual):
        store = shared_site.open(tenant=next(tenants))
        store.add_tenant()
        work = prepare(store, n, SimpleNamespace(later=later, folder=tmp_path))
        database._compiled.cache_clear()  # Both sizes pay for their statements, whatever ran before.
        with counting() as cost:
            work()
        costs.append(cost)

    small, large = costs
    assert large.calls < 12 * small.calls
    assert large.bytes < 20 * small.bytes  # Lists and dicts grow in steps.


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("stream", "made", "limit"),
    [
        ("s", lambda: [NewEvent("Said", "x" * 2**25, subject="ada")], "16,777,216"),
        ("s", lambda: [NewEvent("Said", nested(100_000), subject="ada")], "200"),
        ("s", lambda: [NewEvent("Said", 1, subject=[f"p{n}" for n in range(100_000)])], "1,024"),
        ("s", lambda: [NewEvent("Said", 1, subject="x" * 10**7)], "1,024"),
        ("s", lambda: [NewEvent("Said", 1, subject="ada", id="x" * 10**7)], "1,024"),
        ("s", lambda: [NewEvent("x" * 10**7, 1, subject="ada")], "127"),
        ("x" * 10**5, lambda: events(1), "1,024"),
    ],
    ids=["payload", "nesting", "subjects", "identifier", "id", "type", "stream"],
)
def test_what_is_over_a_limit_is_refused_at_once_and_not_quoted(shared_site, stream, made, limit):
    store, given = shared_site.open(), made()
    before = store.status().records

    with counting() as cost, pytest.raises(InputError, match=limit) as refusal:
        store.append(stream, given)

    assert (cost.calls < 5000, len(str(refusal.value)) < 200, store.status().records) == (True, True, before)


def test_an_endless_batch_is_refused_at_its_limit(shared_site):
    with pytest.raises(InputError, match="100,000"):
        shared_site.open().append("s", itertools.repeat(NewEvent("Said", 1, subject=None)))


def test_appends_go_on_while_someone_with_many_events_is_purged(site, store, monkeypatch):
    """What a forget does under the tenant's lock does not grow with the person."""
    other, locked, purge = site.open(), Records.locked, Records.purge
    longest, pages = [], []

    @contextmanager
    def counted(records):
        with locked(records) as connection, counting() as cost:
            yield connection
        longest[-1] = max(longest[-1], cost.calls)

    def purge_and_append(records, changes):
        with monkeypatch.context() as uncounted:
            uncounted.setattr(Records, "locked", locked)
            purge(records, changes)
            pages.append(len(changes))
            say(other, "tomas")

    sizes = {"warm": 1, "few": 100, "many": times(1100, 100_000)}
    for name, n in sizes.items():
        store.append("chat", events(n, name))
    monkeypatch.setattr(Records, "locked", counted)
    monkeypatch.setattr(Records, "purge", purge_and_append)
    for name, n in sizes.items():
        longest.append(0)
        say(other, "tomas")  # A writer that was overtaken does its work under the lock.
        assert store.forget(name, **WHY).events == n

    assert max(pages) <= PAGE
    assert longest[2] < 1.2 * longest[1]
