"""Threads for work that blocks, shared out so that no tenant, and no store that hangs, takes those of the others."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from anyio import CapacityLimiter
from anyio.to_thread import run_sync

T = TypeVar("T")


class Lane(NamedTuple):
    """A kind of work, and how much of it one tenant, and all of a store's tenants, may do at once."""

    name: str
    tenant: int
    store: int


AUTHENTICATION = Lane("authentication", 4, 12)
ORDINARY = Lane("ordinary", 12, 40)
SLOW = Lane("slow", 2, 12)
"""What takes longer as the log grows. A tenant's share is for each operation, so a search holds up no erasure."""


class Turns:
    """One store's. A thread uses one connection at a time, so this bounds those too. Only the event loop uses it."""

    def __init__(self) -> None:
        self._threads = {lane: CapacityLimiter(lane.store) for lane in (AUTHENTICATION, ORDINARY, SLOW)}
        # A tenant's name comes from a token that is not checked yet, so an entry lasts only while it is in use.
        self._shares: WeakValueDictionary[tuple[object, ...], asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, tenant: str, lane: Lane, work: Callable[[], T], operation: object = None) -> T:
        async with self._shares.setdefault((tenant, lane, operation), asyncio.Semaphore(lane.tenant)):
            return await run_sync(work, limiter=self._threads[lane])
