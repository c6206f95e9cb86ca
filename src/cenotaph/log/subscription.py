"""Following the log: catch up, then live. Delivery is in order and at least once."""

import inspect
import logging
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Self, TypeVar

from cenotaph.errors import ConflictError, InputError, UnavailableError
from cenotaph.log import names
from cenotaph.log.cursors import Cursors, Parked
from cenotaph.log.events import Event
from cenotaph.log.feed import TOMBSTONE, Feed, Lease, counterpart
from cenotaph.log.selection import Query

logger = logging.getLogger("cenotaph")

Handler = Callable[[Event], object]
T = TypeVar("T")

_SAVE_SECONDS = 0.2
_WAIT_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 5


def patiently(work: Callable[[], T], stop: threading.Event) -> T:
    """Try again for as long as the database or the key service is away, or until `stop` is set."""
    pause = _WAIT_SECONDS
    while True:
        try:
            return work()
        except UnavailableError as error:
            logger.warning("waiting to go on following the log: %s", error)
            if stop.wait(pause):
                raise
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


class Subscription:
    """Iterate over it, or give `run` a handler. An event counts as handled when the next one is asked for.

    Positions have no gaps and commit in order, so there is nothing to wait out and nothing to skip.
    """

    def __init__(self, feed: Feed, name: str | None, query: Query, after: int, *, follow: bool) -> None:
        self.name = None if name is None else names.code(name, "subscription's name")
        self._feed, self._query, self._follow = feed, query, follow
        self._records = feed.log.records
        self._cursors = Cursors(self._records)
        self._stopping = threading.Event()
        self._busy = threading.RLock()
        self._closed = False
        self._watch = self._records.database.watch(self._records.tenant)
        try:
            if name is not None and not self._watch.claim(name):
                raise ConflictError(f"the subscription {name} has an active consumer already")
            stored = None if name is None else self._cursors.position(name)
            if stored is None and after > self._records.size():
                raise InputError(f"the log has no position {after} to start after")
            self.position = after if stored is None else stored
            """Everything up to here is handled."""
            self._saved = {self.position}
            """Where the stored cursor may be. A save that failed may have committed."""
            if name is not None and stored is None:
                self._cursors.move(name, after, expected=self._saved)
        except BaseException:
            self._watch.close()
            raise
        self._saved_at = time.monotonic()
        self._events = self._deliver()
        self._async: AsyncIterator[Event] | None = None

    def _deliver(self) -> Iterator[Event]:
        if not self._stopping.is_set():
            self._watch.wait(0)  # After an outage, the name is claimed again before anything is delivered.
        while not self._stopping.is_set():
            self._save_if_due()
            last = self._records.size()
            if last > self.position:
                lease = Lease(self._feed, self._query)
                for group in self._feed.with_tombstones(self._query, self.position, last):
                    if self._stopping.is_set():
                        return
                    yield from lease.spread(group)
                    # Only now: a restart between the halves of a split event gets both again.
                    self.position = group[0].position
                    self._save_if_due()
                self.position = last
            elif self._follow:
                self._watch.wait(_WAIT_SECONDS)
            else:
                return

    def _save_if_due(self) -> None:
        if time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self._save()

    def _save(self, park: Parked | None = None) -> None:
        if self.name is not None and (self._saved != {self.position} or park):
            self._watch.wait(0)  # This fails if the claim went with its connection, and another has it now.
            self._saved.add(self.position)
            self._cursors.move(self.name, self.position, expected=self._saved, park=park)
            self._saved = {self.position}
            self._saved_at = time.monotonic()

    def _patiently(self, work: Callable[[], T]) -> T:
        return patiently(work, self._stopping) if self._follow else work()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        with self._busy:
            if event := self._patiently(self._next):
                return event
            if not self._closed:
                self._save()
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
                if event.type == TOMBSTONE or self.name is None or self._stopping.is_set():
                    raise error
                logger.warning("%s parked position %d after %s", self.name, event.position, type(error).__name__)
                with self._busy:
                    self._patiently(partial(self._save, Parked(event.position, type(error).__name__)))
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
        return counterpart(event, self._patiently(partial(self._feed.at, event.position, Query())))

    def parked(self) -> tuple[Parked, ...]:
        return () if self.name is None else self._cursors.parked(self.name)

    def retry_parked(self, handler: Handler) -> int:
        """Hand each parked event over once more, as it reads now. Return how many stay parked."""
        types = self._query.types
        for parked in self.parked():
            events = self._feed.read(Query(after=parked.position - 1, before=parked.position + 1, types=types))
            if not any(self._attempt(handler, event, 1, 0) for event in events):
                assert self.name is not None
                self._cursors.unpark(self.name, parked.position)
        return len(self.parked())

    def stop(self) -> None:
        """End the iteration. Any thread may call this, a handler included."""
        self._stopping.set()

    def close(self) -> None:
        """Save the cursor, and let another consumer take the name."""
        self.stop()
        with self._busy:
            if not self._closed:
                self._closed = True
                with closing(self._watch):
                    self._events = iter(())
                    self._save()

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
