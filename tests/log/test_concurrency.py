"""Several writers at once, and commits that go wrong."""

import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from cenotaph import DatabaseUnavailableError, NewEvent, StaleStreamError
from cenotaph.storage.records import Records
from tests.servers import wait_until

RACER = """
import itertools, time
me, clock, calls = sys.argv[1], time.time_ns, itertools.count()
time.time_ns = lambda: clock() - next(calls) * 10**9
with Store.open(home, tenant="empty") as store:
    print(flush=True)
    sys.stdin.read()
    for n in range(15):
        store.append("shared", [NewEvent("Counted", [me, n], subject=["ada", f"user-{me}"][n % 2])])
    store.append("shared", [NewEvent("Finished", None, subject="ada", id="once")])
"""


def counted(value, subject="ada", **envelope):
    return [NewEvent("Counted", value, subject=subject, **envelope)]


def test_eight_processes_with_backward_clocks_start_one_chain(site, store):
    racers = [site.spawn(RACER, n, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for n in range(8)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    for racer in racers:
        with racer:
            assert racer.wait() == 0

    log = site.open(tenant="empty")
    records, events = list(log.read_all(control=True)), list(log.read("shared"))
    assert [record.position for record in records] == list(range(1, len(records) + 1))
    assert [record.time for record in records] == sorted(record.time for record in records)
    assert [event.version for event in events] == list(range(1, 8 * 15 + 2))
    for me in map(str, range(8)):
        assert [event.data[1] for event in events if event.data and event.data[0] == me] == list(range(15))
    assert log.status().subjects == 9
    assert log.verify(deep=True).complete


def test_an_acknowledged_append_survives_a_kill(site, store):
    code = """
store = Store.open(home)
for n in range(10**6):
    store.append("a", [NewEvent("Counted", n, subject="ada")] * 3)
    print(n, flush=True)
"""
    with site.spawn(code, stdout=subprocess.PIPE) as writer:
        for _ in range(20):
            writer.stdout.readline()
        writer.kill()
        acknowledged = 20 + len(writer.stdout.readlines())
    assert writer.returncode == -signal.SIGKILL

    found = [event.data for event in store.read("a")]
    assert found in ([n for n in range(batches) for _ in range(3)] for batches in (acknowledged, acknowledged + 1))
    assert store.verify().complete


def test_of_writers_that_expect_the_same_version_one_wins(site, store):
    stores = [store, site.open(), site.open()] * 2

    with ThreadPoolExecutor(len(stores)) as pool:
        for version in range(5):
            racing = [pool.submit(each.append, "a", counted(version), expected_version=version) for each in stores]
            errors = [error for future in racing if (error := future.exception())]
            assert [type(error) for error in errors] == [StaleStreamError] * (len(stores) - 1)

    assert [event.data for event in store.read("a")] == list(range(5))


@contextmanager
def held_commit(store, pool):
    """Keep one append in its commit, so that those made in the block queue up behind it."""
    writer = store.wiring().writer
    with writer._committing:
        first = pool.submit(store.append, "first", counted("first"))
        wait_until(lambda: writer._leading)
        yield lambda count: wait_until(lambda: len(writer._waiting) == count)
    first.result()


def test_threads_share_a_commit(store):
    with ThreadPoolExecutor(5) as pool, held_commit(store, pool) as queued:
        appends = [pool.submit(store.append, "a", counted(n)) for n in range(4)]
        queued(4)

    events = list(store.read("a"))
    assert len({event.time for event in events}) == 1
    assert {event.data: event.position for event in events} == {n: a.result().position for n, a in enumerate(appends)}


def test_a_job_that_fails_in_a_shared_commit_fails_alone(store):
    with ThreadPoolExecutor(5) as pool, held_commit(store, pool) as queued:
        good = [pool.submit(store.append, "a", counted(n, "bram")) for n in range(3)]
        bad = pool.submit(store.append, "b", counted("bad", "chiara"), expected_version=9)
        queued(4)

    assert isinstance(bad.exception(), StaleStreamError)
    assert sorted((append.result().version, append.result().added) for append in good) == [(1, 1), (2, 1), (3, 1)]
    assert [stream.name for stream in store.streams()] == ["first", "a"]
    assert store.verify(deep=True).events == 4


def test_an_append_that_is_interrupted_while_it_waits_is_not_committed_later(local_site):
    store = local_site.create()
    main = threading.get_ident()

    with ThreadPoolExecutor(2) as pool, held_commit(store, pool) as queued:
        pool.submit(lambda: queued(1) and signal.pthread_kill(main, signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            store.append("a", counted("abandoned"))
    store.append("a", counted("next"))

    assert [event.data for event in store.read("a")] == ["next"]


def lose_connection(monkeypatch, *, committed):
    """Break the next optimistic commit, after or before it takes effect."""
    write_onto = Records.write_onto

    def broken(*arguments):
        monkeypatch.setattr(Records, "write_onto", write_onto)
        if committed:
            assert write_onto(*arguments)
        raise DatabaseUnavailableError("the connection was lost")

    monkeypatch.setattr(Records, "write_onto", broken)


@pytest.mark.parametrize("committed", [True, False])
def test_a_connection_lost_at_commit_records_the_events_once_and_says_so(store, monkeypatch, committed):
    store.append("a", counted(0))
    lose_connection(monkeypatch, committed=committed)

    done = store.append("a", counted(1, "bram") + counted(2, id="chosen"), expected_version=1)

    assert (done.version, done.added) == (3, 2)
    assert store.append("a", counted(3), expected_version=3).version == 4
    assert [event.data for event in store.read("a")] == [0, 1, 2, 3]
    assert store.verify(deep=True).events == 4
