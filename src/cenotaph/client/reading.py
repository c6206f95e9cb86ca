"""Pages into events: upcast by the client's own registry, and never handed out long after an erasure."""

import math
from collections.abc import Collection, Generator, Iterator
from time import monotonic
from typing import Any

from msgspec.structs import replace

from cenotaph.client import log
from cenotaph.client.connection import Connection
from cenotaph.client.log import Changes, Follow, Page, Read
from cenotaph.client.recorded import Recorded
from cenotaph.errors import InputError, NotFoundError
from cenotaph.log.delivery import Delivery
from cenotaph.log.events import Event
from cenotaph.log.feed import Schemas
from cenotaph.log.reader import LEASE_SECONDS
from cenotaph.log.selection import Query

_POLL_SECONDS = 1
"""How long the service is asked to wait for news. It is also how long `stop` can take."""
_LEAST_LEASE_SECONDS = LEASE_SECONDS / 2
"""Over a slow link a lease has run out when it arrives, and each event would cost a round trip."""


class Reader:
    """With `schemas`, the service is asked for events as they are stored. Without, it applies its own."""

    def __init__(self, connection: Connection, schemas: Schemas | None, *, raw: bool = False) -> None:
        self.connection, self.schemas, self._raw = connection, None if raw else schemas, raw or schemas is not None

    def topics(self, query: Query) -> dict[str, Any]:
        types = query.types if query.types is None or not self.schemas else self.schemas.sources(query.types)
        return {
            "stream": query.stream,
            "subject": query.subject,
            "type": None if types is None else sorted(types),
            "correlation_id": None if query.correlation_id is None else str(query.correlation_id),
            "raw": self._raw,
        }

    def read(self, query: Query, positions: list[int] | None = None) -> Iterator[Event]:
        # Upcasters can drop events, and then only the client can count them.
        counted = not self.schemas or (query.types is None and not self.schemas.drops_events)
        request: Read | None = Read(
            **self.topics(query),
            **{name: getattr(query, name) for name in log.BOUNDS},
            after=query.after,
            limit=query.limit if counted else None,
            positions=positions,
        )
        passing = Passing(self, query)
        while request:
            asked = monotonic()
            page: Page = self.connection.call(log.READ, request)
            stale = yield from passing.hand_out(page, asked)
            request = _from(stale, request, page) if stale else None if passing.left == 0 else page.next

    def one(self, reference: str | int) -> Event:
        found: Recorded = self.connection.call(log.FIND, log.Find(reference, self._raw))
        for event in self.upcast(found, None):
            return event
        raise NotFoundError("there is no event with that id or position")

    def upcast(self, recorded: Recorded, types: Collection[str] | None) -> list[Event]:
        event = recorded.event(self._changed_by)
        if self.schemas is None or recorded.tombstone:
            return [event]
        return [each for each in self.schemas.upcast(event) if types is None or each.type in types]

    def _changed_by(self, tombstone: int) -> Iterator[Event]:
        positions: list[int] = self.connection.call(log.CHANGED, position=tombstone)
        for start in range(0, len(positions), log.PAGE_EVENTS):
            yield from self.read(Query(), positions[start : start + log.PAGE_EVENTS])


def _from(event: Event, request: Read, page: Page) -> Read:
    """The request for this event of a page and all after it. The stream's name may be gone by now."""
    stream = f"#{page.stream_number}" if page.stream_number else None
    at, last = (each.version if stream else each.position for each in (event, page.events[-1]))
    if request.backwards:
        return replace(request, stream=stream, before=at + 1)
    return replace(request, stream=stream, after=at - 1, before=page.next.before if page.next else last + 1)


class Passing:
    """One pass over pages. It asks whether anything was erased as often as a store's own reader does."""

    def __init__(self, reader: Reader, query: Query) -> None:
        self._reader, self._types, self._order = reader, query.types, -1 if query.backwards else 1
        self.left = query.limit
        """How many more records may be begun. All the pieces of the last one may still be due."""
        self._position, self._given = 0, list[str]()

    def hand_out(self, page: Page | Changes, asked: float) -> Generator[Event, None, Event | None]:
        """Return the first event that was held back, if the page went out of date. Fetch again from its record.

        A lease runs from when its request was sent, which for the page is `asked`. The first event needs none: it
        answers the call that fetched the page.
        """
        given, deadline = list(self._given), math.inf
        for recorded in page.events:
            for event in self._reader.upcast(recorded, self._types)[:: self._order]:
                begun = event.position == self._position
                if begun and event.type in given:
                    given.remove(event.type)
                    continue
                if not begun and self.left == 0:
                    return None
                if monotonic() > deadline:
                    asked = monotonic()
                    if self._reader.connection.call(log.HEAD).generation != page.generation:
                        return event
                    deadline = max(asked + LEASE_SECONDS, monotonic() + _LEAST_LEASE_SECONDS)
                deadline = asked + LEASE_SECONDS if deadline == math.inf else deadline
                if not begun:
                    self._position, self._given, given = event.position, [], []
                    self.left = self.left and self.left - 1
                self._given.append(event.type)
                yield event
        return None


class RemoteSubscription(Delivery):
    def __init__(self, reader: Reader, query: Query, *, follow: bool) -> None:
        if query.after > reader.connection.call(log.HEAD).position:
            raise InputError(f"the log has no position {query.after} to start after")
        self._reader, self._query = reader, query
        super().__init__(query.after, follow=follow)

    def _deliver(self) -> Iterator[Event]:
        passing = Passing(self._reader, self._query)
        wait = min(_POLL_SECONDS, self._reader.connection.longest_wait) if self._follow else 0
        while not self._stopping.is_set():
            request = Follow(**self._reader.topics(self._query), after=self.position, wait=wait)
            asked = monotonic()
            changes: Changes = self._reader.connection.call(log.FOLLOW, request)
            events = passing.hand_out(changes, asked)
            try:
                while True:
                    event = next(events)
                    self.position = event.position - 1
                    if self._stopping.is_set():
                        return
                    yield event
            except StopIteration as end:
                self.position = end.value.position - 1 if end.value else changes.position
                if not (end.value or changes.more or self._follow):
                    return

    def _at(self, position: int) -> list[Event]:
        return list(self._reader.read(Query(after=position - 1, before=position + 1)))
