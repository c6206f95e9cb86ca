"""Nothing that was read ahead is handed out once an erasure has completed."""

import asyncio

import pytest

from cenotaph import AsyncStore, Erased, NewEvent, Registry, Step, Tombstone

SPLIT = Registry(Step("Order", 1, to="Line", each="lines"), Step("Order", 1, to="Total"))
ORDER = NewEvent("Order", {"lines": ["a", "b", "c"]}, subject="marta", schema_version=1)


def test_the_event_after_a_tombstone(store):
    store.append("s", [NewEvent("Said", 1, subject="tomas")])
    store.forget("tomas", reason="asked")
    store.append("s", [NewEvent("Said", 2, subject="marta")])
    with store.subscribe(follow=False) as events:
        assert [type(next(events).data) for _ in "12"] == [Erased, Tombstone]
        store.forget("marta", reason="asked")

        assert [type(event.data) for event in events] == [Erased, Tombstone]


def test_a_half_read_page_with_a_part_that_went_although_its_key_stays(site, store):
    store.append("s", [NewEvent("Said", text, subject="marta") for text in ("hello", "card 4111")])
    events = store.read("s")
    next(events)

    site.open().privacy.redact("4111", reason="asked", actor="officer", drop=True)

    assert next(events).erased


@pytest.mark.parametrize("lines", [[], ["w", "x", "y", "z"]])
def test_split_events_that_are_corrected_during_an_async_read(local_site, lines):
    store = local_site.create(registry=SPLIT)
    at = store.append("s", [ORDER]).position

    async def main():
        events = AsyncStore(store).read("s")
        await anext(events)
        store.privacy.correct(at, {"lines": lines}, reason="wrong", actor="officer", purge=True)
        return [event.data["lines"] async for event in events if event.type == "Line"]

    assert asyncio.run(main()) == lines[1:]


def test_a_retry_of_a_piece_that_a_correction_took(local_site):
    store, seen = local_site.create(registry=SPLIT), []
    at = store.append("s", [ORDER]).position

    def handle(event):
        seen.append(event)
        if len(seen) == 1:
            store.privacy.correct(at, {"lines": []}, reason="wrong", actor="officer", purge=True)
            raise OSError

    with store.subscribe(follow=False) as subscription:
        subscription.run(handle, delay=0)

    assert (seen[1].type, seen[1].erased, seen[1].to_dict()["data"]) == ("Line", True, None)


def test_the_rest_of_a_split_event(site):
    store = site.create(registry=SPLIT)
    store.append("s", [ORDER])
    with store.subscribe(follow=False) as subscription:
        readers = [subscription, store.read("s")]
        assert [next(events).data["lines"] for events in readers for _ in "12"] == ["a", "b"] * 2
        site.open().forget("marta", reason="asked")

        for events in readers:
            assert [(event.type, event.erased) for event in events if event.type != "$removal"] == [("Total", True)]


def test_the_rest_of_a_split_event_survives_the_erasure_of_someone_else(site):
    store = site.create(registry=SPLIT)
    store.append("s", [ORDER, NewEvent("Said", 1, subject="tomas")])
    events = store.read("s", limit=1)
    next(events)
    store.forget("tomas", reason="asked")

    assert [event.data["lines"] for event in events] == ["b", "c", ["a", "b", "c"]]


def test_a_piece_that_is_being_retried(site):
    store = site.create(registry=Registry(Step("Order", 1, each="lines")))
    store.append("s", [ORDER])
    seen = []

    def handle(event):
        seen.append(event.data)
        if event.data == {"lines": "c"}:
            store.forget("marta", reason="asked")
            raise OSError

    with store.subscribe("mailer", follow=False) as subscription:
        subscription.run(handle, delay=0)

    assert [type(each) for each in seen[3:]] == [Erased, Tombstone]


def test_the_events_of_a_tombstone(store):
    store.append("s", [NewEvent("Said", n, subject=["marta", "tomas"]) for n in range(2)])
    store.forget("tomas", reason="asked")
    with store.subscribe(follow=False, type="Nothing") as subscription:
        events = next(subscription).data.events()
        assert "marta" in next(events).subjects
        store.forget("marta", reason="asked")

        assert "marta" not in next(events).subjects


@pytest.mark.parametrize("subscribed", [True, False])
def test_the_event_of_a_cancelled_step(store, subscribed):
    store.append("s", [NewEvent("Said", 1, subject="marta")])

    async def main(events):
        step = asyncio.ensure_future(anext(events))
        await asyncio.sleep(0)
        step.cancel()
        await asyncio.wait([getattr(events, "_leases", events)._step])
        store.forget("marta", reason="asked")
        return await anext(events)

    with store.subscribe() as subscription:
        assert asyncio.run(main(aiter(subscription) if subscribed else AsyncStore(store).read("s"))).erased


def test_the_events_that_an_async_read_has_fetched_ahead(store):
    store.append("s", [NewEvent("Said", n, subject="marta" if n % 2 else "tomas") for n in range(600)])

    async def main():
        events = AsyncStore(store).read("s")
        assert (await anext(events)).data == 0
        store.forget("marta", reason="asked")
        return [None if event.erased else event.data async for event in events]

    assert asyncio.run(main()) == [None if n % 2 else n for n in range(1, 600)]
