"""A run's logic is written once, as coroutines. One driver awaits them, and the other never suspends."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar
from uuid import UUID

from cenotaph.agents.backend import Governing, Redeemed
from cenotaph.errors import InputError

if TYPE_CHECKING:
    from collections.abc import AsyncIterator

    from cenotaph.governance.evidence import Proposal

P = ParamSpec("P")
T = TypeVar("T")

_NOT_SYNC = "a Run cannot await a coroutine: use AsyncRun"


class Blocking:
    def __init__(self) -> None:
        self._lock = threading.RLock()

    def strand(self) -> object:
        """Calls from one strand come one after another."""
        return threading.current_thread()

    def check(self, function: Callable[..., Any]) -> None:
        if inspect.iscoroutinefunction(function):
            raise InputError(_NOT_SYNC)

    def alone(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Work on the journal, which is done one piece at a time."""
        with self._lock:
            return work(*args, **kwargs)

    async def log(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.alone(work, *args, **kwargs)

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The user's own function."""
        if inspect.iscoroutine(result := function(*args, **kwargs)):
            result.close()
            raise InputError(_NOT_SYNC)
        return result

    async def wait(self, governance: Governing, intent: UUID, timeout: float | None) -> "Proposal":
        return governance.wait(intent, timeout)

    def during(self, task: Redeemed) -> AbstractAsyncContextManager[Redeemed]:
        return _entered(task)


@asynccontextmanager
async def _entered(task: Redeemed) -> "AsyncIterator[Redeemed]":
    with task:
        yield task


class Awaiting(Blocking):
    def __init__(self) -> None:
        super().__init__()
        # Tasks get this lock in the order that they asked, so parallel calls are recorded as they were made.
        self._queue = asyncio.Lock()

    def strand(self) -> object:
        return asyncio.current_task()

    def check(self, function: Callable[..., Any]) -> None:
        pass

    async def log(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        # The thread of a cancelled task runs on, so the other lock is needed too.
        async with self._queue:
            return await asyncio.to_thread(self.alone, work, *args, **kwargs)

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await asyncio.to_thread(function, *args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    async def wait(self, governance: Governing, intent: UUID, timeout: float | None) -> "Proposal":
        return await governance.wait_async(intent, timeout)

    def during(self, task: Redeemed) -> AbstractAsyncContextManager[Redeemed]:
        return task


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking run suspended")
