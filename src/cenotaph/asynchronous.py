"""A store for asyncio programs. Each call runs the blocking one in a thread."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import Self, Unpack

from cenotaph.log.asynchronous import Reading
from cenotaph.log.events import Appended, Event, NewEvent
from cenotaph.log.feed import counterpart
from cenotaph.log.selection import Filters, Topics
from cenotaph.log.subscription import Subscription
from cenotaph.privacy.erasure import Erasure
from cenotaph.store import Store


class AsyncStore:
    """For anything else, use `await asyncio.to_thread(async_store.sync.verify)` and the like.

    A cancelled append may still commit. Give events ids, so that a retry is safe.
    """

    def __init__(self, store: Store) -> None:
        self.sync = store

    async def append(
        self,
        stream: str,
        events: Iterable[NewEvent],
        *,
        expected_version: int | None = None,
        derived_at: int | None = None,
    ) -> Appended:
        return await asyncio.to_thread(
            self.sync.append, stream, list(events), expected_version=expected_version, derived_at=derived_at
        )

    def read(self, stream: str, after: int = 0, **filters: Unpack[Filters]) -> AsyncIterator[Event]:
        return self._stepped(lambda: self.sync.read(stream, after, **filters), filters)

    def read_all(self, after: int = 0, **filters: Unpack[Filters]) -> AsyncIterator[Event]:
        return self._stepped(lambda: self.sync.read_all(after, **filters), filters)

    def _stepped(self, read: Callable[[], Iterator[Event]], filters: Filters) -> AsyncIterator[Event]:
        def again(event: Event) -> Event:
            at, raw = event.position, filters.get("raw", False)
            return counterpart(event, self.sync.read_all(at - 1, before=at + 1, raw=raw, control=True))

        return Reading(lambda: self.sync.wiring().log, read, again)

    async def subscribe(
        self, name: str | None = None, *, after: int = 0, follow: bool = True, **topics: Unpack[Topics]
    ) -> Subscription:
        return await asyncio.to_thread(lambda: self.sync.subscribe(name, after=after, follow=follow, **topics))

    async def forget(
        self,
        subject: str,
        *,
        reason: str,
        actor: str | None = None,
        purposes: Sequence[str] = (),
        mentions: Sequence[str] = (),
        dry_run: bool = False,
    ) -> Erasure:
        return await asyncio.to_thread(
            self.sync.forget, subject, reason=reason, actor=actor, purposes=purposes, mentions=mentions, dry_run=dry_run
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.sync.close)
