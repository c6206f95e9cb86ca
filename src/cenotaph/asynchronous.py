"""A store for asyncio programs. Each call runs the blocking one in a thread."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Self, Unpack

from cenotaph.log.asynchronous import Stepper
from cenotaph.log.events import Appended, Event, NewEvent
from cenotaph.log.subscription import Subscription
from cenotaph.privacy.forgetting import Erasure
from cenotaph.store import Filters, Store, Topics


def _stepped(read: Callable[[], Iterator[Event]]) -> AsyncIterator[Event]:
    def events() -> Iterator[Event]:
        yield from read()

    return Stepper(events())


class AsyncStore:
    """For anything else, use `await asyncio.to_thread(async_store.sync.verify)` and the like.

    A cancelled append may still commit. Give events ids, so that a retry is safe.
    """

    def __init__(self, store: Store) -> None:
        self.sync = store

    async def append(self, stream: str, events: Iterable[NewEvent], *, expected_version: int | None = None) -> Appended:
        return await asyncio.to_thread(self.sync.append, stream, list(events), expected_version=expected_version)

    def read(self, stream: str, after: int = 0, **filters: Unpack[Filters]) -> AsyncIterator[Event]:
        return _stepped(lambda: self.sync.read(stream, after, **filters))

    def read_all(self, after: int = 0, **filters: Unpack[Filters]) -> AsyncIterator[Event]:
        return _stepped(lambda: self.sync.read_all(after, **filters))

    async def subscribe(
        self, name: str | None = None, *, after: int = 0, follow: bool = True, **topics: Unpack[Topics]
    ) -> Subscription:
        return await asyncio.to_thread(lambda: self.sync.subscribe(name, after=after, follow=follow, **topics))

    async def forget(self, subject: str, *, reason: str, actor: str | None = None) -> Erasure:
        return await asyncio.to_thread(self.sync.forget, subject, reason=reason, actor=actor)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.sync.close)
