"""Following the log: catch up, then live. Delivery is in order and at least once."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from cenotaph.errors import ConflictError, InputError
from cenotaph.log import names
from cenotaph.log.cursors import Cursors, Parked
from cenotaph.log.delivery import Delivery, Handler
from cenotaph.log.events import Event
from cenotaph.log.feed import Feed, Lease
from cenotaph.log.selection import Query

logger = logging.getLogger("cenotaph")

_SAVE_SECONDS = 0.2
_WAIT_SECONDS = 0.2


class Subscription(Delivery):
    """Positions have no gaps and commit in order, so there is nothing to wait out and nothing to skip."""

    def __init__(self, feed: Feed, name: str | None, query: Query, after: int, *, follow: bool) -> None:
        self.name = None if name is None else names.code(name, "subscription's name")
        self._feed, self._query = feed, query
        self._records = feed.log.records
        self._cursors = Cursors(self._records)
        self._closed = False
        self._watch = self._records.database.watch(self._records.tenant)
        try:
            if name is not None and not self._watch.claim(name):
                raise ConflictError(f"the subscription {name} has an active consumer already")
            stored = None if name is None else self._cursors.position(name)
            if stored is None and after > self._records.size():
                raise InputError(f"the log has no position {after} to start after")
            super().__init__(after if stored is None else stored, follow=follow)
            self._saved = {self.position}
            """Where the stored cursor may be. A save that failed may have committed."""
            if name is not None and stored is None:
                self._cursors.move(name, after, expected=self._saved)
        except BaseException:
            self._watch.close()
            raise
        self._saved_at = time.monotonic()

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
                    yield from lease.spread([group])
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

    def _at(self, position: int) -> list[Event]:
        return self._feed.at(position, Query())

    def _rest(self) -> None:
        if not self._closed:
            self._save()

    def _park(self, event: Event, error: Exception) -> None:
        if self.name is None:
            raise error
        logger.warning("%s parked position %d after %s", self.name, event.position, type(error).__name__)
        with self._busy:
            self._patiently(partial(self._save, Parked(event.position, type(error).__name__)))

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

    def close(self) -> None:
        """Save the cursor, and let another consumer take the name."""
        self.stop()
        with self._busy:
            if not self._closed:
                self._closed = True
                with closing(self._watch):
                    self._events = iter(())
                    self._save()
