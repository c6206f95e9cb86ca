"""Bridges from asyncio to the blocking code, so that no logic is written twice."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from itertools import chain, islice
from typing import Any, Generic, Self, TypeVar

from cenotaph.log.events import Event
from cenotaph.log.feed import Feed, unseen
from cenotaph.log.reader import LEASE_SECONDS
from cenotaph.log.selection import Query

T = TypeVar("T")

_RUN = 256


def in_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    """Work that may block for ever gets a thread that neither fills the loop's pool nor holds up an exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001 - it is raised where the future is awaited
            future.set_exception(error)

    threading.Thread(target=run, name="cenotaph-async", daemon=True).start()
    return asyncio.wrap_future(future)


class Stepper(Generic[T]):
    """An iterator, asynchronously. A step that is cancelled is not lost: the next one gives its item.

    That item may have lain here during an erasure, so `again` reads it once more.
    """

    def __init__(self, items: Iterator[T], again: Callable[[T], T]) -> None:
        self._items, self._again = items, again
        self._step: asyncio.Future[T | None] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        left_over = self._step is not None
        step = self._step = self._step or in_thread(lambda: next(self._items, None))
        await asyncio.wait([step])
        if left_over and not step.exception() and (old := step.result()) is not None:
            item: T | None = await in_thread(lambda: self._again(old))
            self._step = None
        else:
            self._step = None
            item = step.result()
        if item is None:
            raise StopAsyncIteration
        return item


class Reading:
    """A read that goes to a thread once for a run of events, and hands them out under a lease as a page is."""

    def __init__(self, plan: Callable[[], tuple[Feed, Query]]) -> None:
        self._ready: deque[Event] = deque()
        self._given: list[Event] = []
        self._deadline = 0.0
        # A lease that a cancelled step left behind is worth nothing.
        self._leases = Stepper(_leases(plan, self._ready, self._given), lambda _: 0.0)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not self._ready or time.monotonic() > self._deadline:
            self._deadline = 0.0
            while not self._deadline:
                self._deadline = await anext(self._leases)
        self._given.append(event := self._ready.popleft())
        return event


def _leases(plan: Callable[[], tuple[Feed, Query]], ready: deque[Event], given: list[Event]) -> Iterator[float]:
    """At each step, leave events in `ready`, and give the time until which they may be handed out."""
    feed, query = plan()
    known, groups = feed.log.last_view.last_tombstone, feed.groups(query)
    failure = None
    while True:
        try:
            ready.extend(() if ready else chain.from_iterable(islice(groups, _RUN)))
        except Exception as error:  # noqa: BLE001 - it is raised once the events before it are out
            failure, groups = error, iter(())
        if not ready:
            break
        given[:] = [event for event in given if event.position == ready[0].position]
        deadline = time.monotonic() + LEASE_SECONDS
        if (latest := feed.log.view().last_tombstone) != known:
            time.sleep(LEASE_SECONDS)  # By then, `groups` has seen it too.
            known, (first, *rest) = latest, [feed.at(at, query) for at in {event.position: 0 for event in ready}]
            ready.clear()
            ready.extend(chain(unseen(first, given), *rest))
        if ready:
            yield deadline
    if failure:
        raise failure


async def drive(
    run: Callable[[Callable[[T], object]], None], handler: Callable[[T], Awaitable[object]], stop: Callable[[], None]
) -> None:
    """Run a blocking loop whose callback is a coroutine of this event loop."""
    loop = asyncio.get_running_loop()
    cancelled = False
    handling: asyncio.Task[Any] | None = None

    async def handle(item: T) -> None:
        nonlocal handling
        if cancelled:
            raise asyncio.CancelledError
        handling = asyncio.current_task()
        await handler(item)

    running = in_thread(lambda: run(lambda item: asyncio.run_coroutine_threadsafe(handle(item), loop).result()))
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        cancelled = True
        stop()
        if handling:
            handling.cancel()
        with suppress(Exception, asyncio.CancelledError):
            await running
        raise
