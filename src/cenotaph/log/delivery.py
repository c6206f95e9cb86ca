"""Handing events over in order and at least once, wherever they come from."""

import inspect
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Self, TypeVar

from cenotaph.errors import InputError, UnavailableError
from cenotaph.log.events import Event
from cenotaph.log.feed import TOMBSTONE, counterpart

logger = logging.getLogger("cenotaph")

Handler = Callable[[Event], object]
T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 5


def patiently(work: Callable[[], T], stop: threading.Event) -> T:
    """Try again for as long as the database or the key service is away, or until `stop` is set."""
    pause = _FIRST_PAUSE_SECONDS
    while True:
        try:
            return work()
        except UnavailableError as error:
            logger.warning("waiting to go on following the log: %s", error)
            if stop.wait(pause):
                raise
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


class Delivery(ABC):
    """Iterate over it, or give `run` a handler. An event counts as handled when the next one is asked for."""

    def __init__(self, after: int, *, follow: bool) -> None:
        self.position = after
        """Everything up to here is handled."""
        self._follow = follow
        self._stopping = threading.Event()
        self._busy = threading.RLock()
        self._events = self._deliver()
        self._async: AsyncIterator[Event] | None = None

    @abstractmethod
    def _deliver(self) -> Iterator[Event]:
        """A generator of the events after `position`, which it moves on."""

    @abstractmethod
    def _at(self, position: int) -> list[Event]:
        """What one record reads as now."""

    def _rest(self) -> None:  # noqa: B027
        """Called when there is no more to hand over."""

    def _park(self, event: Event, error: Exception) -> None:
        raise error

    def _patiently(self, work: Callable[[], T]) -> T:
        return patiently(work, self._stopping) if self._follow else work()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        with self._busy:
            if event := self._patiently(self._next):
                return event
            self._rest()
            raise StopIteration

    def _next(self) -> Event | None:
        try:
            return next(self._events, None)
        except BaseException:
            # An error ends a generator. The next call starts again from the last handled event.
            self._events = self._deliver()
            raise

    def run(self, handler: Handler, *, attempts: int = 3, delay: float = 0.1) -> None:
        """Handle events until stopped. One that fails every attempt is parked, and the rest go on.

        A tombstone is never parked, and neither is anything in a subscription without a name: the error is raised.
        """
        try:
            for event in self:
                error = self._attempt(handler, event, attempts, delay)
                if error is None:
                    continue
                if event.type == TOMBSTONE or self._stopping.is_set():
                    raise error
                self._park(event, error)
        except BaseException:
            # The event in hand was neither handled nor parked, so it comes again.
            self._events = self._deliver()
            raise

    def _attempt(self, handler: Handler, event: Event, attempts: int, delay: float) -> Exception | None:
        failure = None
        for attempt in range(max(1, attempts)):
            if attempt:
                if self._stopping.wait(delay * 2 ** (attempt - 1)):
                    break
                # Its subject may have been forgotten during the wait.
                event = self._again(event)
            try:
                result = handler(event)
            except Exception as error:  # noqa: BLE001 - whatever a handler raises is a failed attempt
                failure = error
                continue
            if inspect.iscoroutine(result):
                result.close()
                raise InputError("the handler is a coroutine function: give it to run_async")
            return None
        return failure

    def _again(self, event: Event) -> Event:
        return counterpart(event, self._patiently(lambda: self._at(event.position)))

    def stop(self) -> None:
        """End the iteration. Any thread may call this, a handler included."""
        self._stopping.set()

    def close(self) -> None:
        self.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> AsyncIterator[Event]:
        from cenotaph.log.asynchronous import Stepper

        self._async = self._async or Stepper(self, self._again)
        return self._async

    async def run_async(
        self, handler: Callable[[Event], Awaitable[object]], *, attempts: int = 3, delay: float = 0.1
    ) -> None:
        """`run`, with a coroutine as the handler. Cancelling it stops the subscription."""
        from cenotaph.log.asynchronous import drive

        await drive(lambda call: self.run(call, attempts=attempts, delay=delay), handler, self.stop)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        from cenotaph.log.asynchronous import in_thread

        self.stop()
        await in_thread(self.close)
