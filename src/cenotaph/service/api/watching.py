"""Waiting for the log to grow. However many wait, one task asks, and none holds a thread or a connection."""

import asyncio
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from cenotaph.errors import UnavailableError
from cenotaph.service.access import Caller
from cenotaph.service.turns import ORDINARY
from cenotaph.store import Store

_POLL_SECONDS = 0.05


class Watch:
    """One tenant's. Only the event loop uses it."""

    def __init__(self, caller: Caller) -> None:
        self._measure = partial(caller.turns.run, caller.tenant, ORDINARY, caller.served.log.records.size)
        self._size, self._stopping = 0, caller.stopping
        self._asking: asyncio.Task[None] | None = None
        self.waiting = 0

    @classmethod
    def of(cls, caller: Caller) -> "Watch":
        if caller.store not in _watches:
            _watches[caller.store] = cls(caller)
        return _watches[caller.store]

    async def past(self, position: int, seconds: float) -> None:
        """Return when the log goes past this position, when the time is up, or when the replica begins to stop."""
        self.waiting += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self._size <= position and not self._stopping.is_set():
                        if self._asking is None or self._asking.done():
                            self._asking = asyncio.create_task(self._ask())
                        await asyncio.shield(self._asking)
        finally:
            self.waiting -= 1

    async def _ask(self) -> None:
        known = self._size
        while self._size == known and self.waiting and not self._stopping.is_set():
            await asyncio.sleep(_POLL_SECONDS)
            # A short outage passes unnoticed. Those who wait meet a long one when their time is up.
            with suppress(UnavailableError):
                self._size = await self._measure()


_watches: WeakKeyDictionary[Store, Watch] = WeakKeyDictionary()
