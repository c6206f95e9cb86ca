"""A store for asyncio programs. Each call runs the blocking one in a thread."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Self, Unpack

from cenotaph.log import names
from cenotaph.log.asynchronous import Reading
from cenotaph.log.events import Appended, Event, NewEvent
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
        return Reading(lambda: self.sync.plan(names.text(stream, "stream's name"), after, filters))

    def read_all(self, after: int = 0, **filters: Unpack[Filters]) -> AsyncIterator[Event]:
        return Reading(lambda: self.sync.plan(None, after, filters))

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
