"""Bridges from asyncio to the blocking code, so that no logic is written twice."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")


def in_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    """Work that may block for long gets a thread of its own, and leaves the loop's shared pool alone."""
    pool = ThreadPoolExecutor(1)
    future = asyncio.wrap_future(pool.submit(work))
    pool.shutdown(wait=False)
    return future


class Stepper(Generic[T]):
    """An iterator, asynchronously. A step that is cancelled is not lost: the next one gives its item."""

    def __init__(self, items: Iterator[T]) -> None:
        self._items = items
        self._pool = ThreadPoolExecutor(1)
        self._step: asyncio.Future[T | None] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        step = self._step = self._step or asyncio.wrap_future(self._pool.submit(lambda: next(self._items, None)))
        await asyncio.wait([step])
        self._step = None
        if (item := step.result()) is None:
            raise StopAsyncIteration
        return item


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
