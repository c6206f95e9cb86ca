import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from cenotaph import AsyncStore, ConflictError, CorruptError, Erased, NewEvent, Registry, Step, Tombstone
from tests.servers import wait_until


def said(data, subject="ada", kind="Said", **options):
    return NewEvent(kind, data, subject=subject, **options)


def drain(store, name=None, **options):
    with store.subscribe(name, follow=False, **options) as events:
        return [event.data for event in events]


def test_it_catches_up_then_follows_other_processes(site, store):
    store.append("s", [said(n) for n in range(600)])
    with store.subscribe() as events:
        assert [event.data for event in islice(events, 600)] == list(range(600))
        writer = site.spawn(
            "s = Store.open(home)\nfor n in range(50): s.append('s', [NewEvent('Said', n, subject='bo')])"
        )
        assert [event.data for event in islice(events, 50)] == list(range(50))
        assert writer.wait() == 0


def test_a_listener_is_woken_by_single_appends_and_by_batches(site, store):
    store.append("s", [said(0)])
    records = store.wiring().log.records
    watch = records.database.watch(records.tenant)
    for batch in ([said(1)], [said(2), said(3)]):
        assert not watch.wait(0)
        store.append("s", batch)
        assert watch.wait(30)
    watch.close()


def test_a_named_cursor_outlasts_its_process_and_repeats_only_what_was_in_hand(site, store):
    store.append("s", [said(n) for n in range(5)])
    with store.subscribe("mailer") as events:
        assert [event.data for event in islice(events, 3)] == [0, 1, 2]

    assert drain(site.open(), "mailer", after=0) == [2, 3, 4]
    assert drain(site.open(), "mailer") == []
    assert drain(store, "other") == [0, 1, 2, 3, 4]
    assert [(each["name"], each["behind"]) for each in site.json("subscriptions")] == [("mailer", 0), ("other", 0)]


def test_a_name_has_one_consumer_until_that_one_dies(site, store):
    store.append("s", [said(1)])
    code = "events = Store.open(home).subscribe('mailer')\nnext(events)\nprint('held', flush=True)\nsys.stdin.read()"
    with site.spawn(code, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == "held\n"
        with pytest.raises(ConflictError, match="active consumer"):
            store.subscribe("mailer")
        north = site.open(tenant="north")
        north.append("s", [said("north")])
        assert drain(north, "mailer") == ["north"]
        holder.kill()

    def taken_over():
        try:
            return drain(store, "mailer") == [1]
        except ConflictError:
            return False

    wait_until(taken_over)


@pytest.mark.parametrize(
    "topics", [{"type": "Wanted"}, {"stream": "wanted"}, {"subject": "bo"}, {"correlation_id": "job"}]
)
def test_tombstones_come_in_order_whatever_the_filter(store, topics):
    def wanted(n):
        store.append("wanted", [said(n, "bo", "Wanted", correlation_id="job")])

    wanted(1)
    store.append("other", [said("hers", "marta")])
    [hers] = store.read("other")
    assert drain(store, "filtered", **topics) == [1]
    wanted(2)
    store.forget("marta", reason="asked")
    wanted(3)

    two, tombstone, three = drain(store, "filtered", **topics)

    assert (two, three, type(tombstone)) == (2, 3, Tombstone)
    assert tombstone.subject_numbers == hers.subject_numbers
    assert [(event.position, event.erased) for event in tombstone.events()] == [(hers.position, True)]


def test_a_page_that_was_read_before_a_forget_is_not_handed_out_after_it(site, store):
    store.append("s", [said(n, "marta") for n in range(3)])
    plain = store.read_all()
    with store.subscribe(follow=False) as events:
        assert (next(events).data, next(plain).data) == (0, 0)

        assert site.open().forget("marta", reason="asked").status == "completed"

        assert [type(event.data) for event in events] == [Erased, Erased, Tombstone]
        assert [type(event.data) for event in plain] == [Erased, Erased]


def test_a_stalled_writer_and_one_that_rolls_back_make_it_miss_nothing(site, store):
    store.append("s", [said("first")])
    stalled, release = threading.Event(), threading.Event()

    def write(data, *, fail):
        other = site.open()
        records = other.wiring().log.records
        real = records.write

        def held(connection, writes):
            real(connection, writes)
            if fail:
                raise RuntimeError("rolled back")
            stalled.set()
            release.wait()

        records.write = held
        other.append("s", [said(data)])

    with store.subscribe("audit") as events, ThreadPoolExecutor() as pool:
        assert next(events).data == "first"
        rest = pool.submit(lambda: [event.data for event in islice(events, 2)])
        slow = pool.submit(write, "slow", fail=False)
        assert stalled.wait(30)
        failing = pool.submit(write, "never", fail=True)
        quick = pool.submit(site.open().append, "s", [said("quick")])
        with pytest.raises(TimeoutError):
            rest.result(0.6)
        release.set()

        assert rest.result(30) == ["slow", "quick"]
        assert (slow.exception(), quick.exception(), type(failing.exception())) == (None, None, RuntimeError)


def test_a_restart_between_the_halves_of_a_split_event_gets_both(site):
    store = site.create(registry=Registry(Step("Both", 1, to="Left"), Step("Both", 1, to="Right")))
    store.append("s", [said({}, kind="Both", schema_version=1)])
    with store.subscribe("halves") as events:
        assert [event.type for event in islice(events, 2)] == ["Left", "Right"]

    with store.subscribe("halves", follow=False) as events:
        assert [event.type for event in events] == ["Left", "Right"]


def test_a_failing_event_is_retried_then_parked_without_its_data(site, store):
    store.append("s", [said("flaky"), said("Marta's poison"), said("fine")])
    poison = [event.position for event in store.read("s")][1]
    seen = []

    def handle(event):
        seen.append(event.data)
        if "poison" in event.data or seen == ["flaky"]:
            raise ValueError(event.data)

    with store.subscribe("mailer", follow=False) as subscription:
        subscription.run(handle, delay=0)

    assert seen == ["flaky"] * 2 + ["Marta's poison"] * 3 + ["fine"]
    assert site.json("subscriptions")[0]["parked"] == [{"position": poison, "error": "ValueError"}]
    assert not site.holds("poison")
    with store.subscribe("mailer") as subscription:
        assert subscription.retry_parked(handle) == 1
        assert subscription.retry_parked(seen.append) == 0


def test_a_tombstone_is_never_parked(store):
    store.append("s", [said(1, "marta")])
    store.forget("marta", reason="asked")

    def handle(event):
        if isinstance(event.data, Tombstone):
            raise OSError

    with store.subscribe("cache", follow=False) as subscription, pytest.raises(OSError):  # noqa: PT011
        subscription.run(handle, delay=0)

    assert store.subscriptions()[0].parked == ()
    assert [type(each) for each in drain(store, "cache")] == [Tombstone]


def test_a_tombstone_that_was_tampered_with_is_not_delivered(site, store):
    store.append("s", [said(1, "marta")])
    position = store.forget("marta", reason="asked").position
    site.drop_guards()
    site.sql("UPDATE events SET time = time + 1 WHERE position = ?", position)

    with pytest.raises(CorruptError):
        drain(store, type="Nothing")


def test_asyncio_iterates_survives_a_timeout_and_cancels(store):
    async def main():
        async with AsyncStore(store) as log:
            await log.append("s", [said(1)])
            async with await log.subscribe("live") as subscription:
                events = aiter(subscription)
                assert (await anext(events)).data == 1
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(events), 0.05)
                await log.append("s", [said(2), said(3)])
                assert (await anext(events)).data == 2

            seen, stuck = [], asyncio.Event()

            async def handle(event):
                seen.append(event.data)
                if event.data == 3:
                    stuck.set()
                    await asyncio.Event().wait()

            async with await log.subscribe("live") as subscription:
                task = asyncio.create_task(subscription.run_async(handle))
                await asyncio.wait([task, asyncio.create_task(stuck.wait())], return_when="FIRST_COMPLETED")
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task

            assert seen == [2, 3]
            assert (drain(store, "live"), store.subscriptions()[0].parked) == ([3], ())
            assert (await log.forget("ada", reason="asked")).events == 3
            assert [event.erased async for event in log.read("s")] == [True] * 3

    asyncio.run(main())


def test_read_follow_prints_events_and_tombstones_as_they_come(site, store):
    store.append("s", [said("old"), said("newer")])
    command = [
        sys.executable,
        "-m",
        "cenotaph",
        "--home",
        site.home,
        "read",
        "s",
        "--follow",
        "--json",
        "--after",
        "1",
        "--limit",
        "3",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        assert json.loads(follower.stdout.readline())["data"] == "newer"
        store.append("s", [said("live")])
        assert json.loads(follower.stdout.readline())["data"] == "live"
        store.forget("ada", reason="asked")
        assert json.loads(follower.stdout.readline())["type"] == "$removal"
    assert follower.returncode == 0
