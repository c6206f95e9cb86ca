"""Events as applications see them: upcast, and with tombstones among them when asked."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from time import monotonic
from typing import Protocol
from uuid import UUID

from cenotaph.errors import NotFoundError
from cenotaph.log import reader
from cenotaph.log.events import Event, NewEvent
from cenotaph.log.indexes import sealed_under
from cenotaph.log.log import Log
from cenotaph.log.selection import Query, position_of, select, stream_number
from cenotaph.proofs.control import Removal, is_control
from cenotaph.proofs.record import Record
from cenotaph.storage.records import END

TOMBSTONE = Removal.kind


class Schemas(Protocol):
    """What the log needs of a registry."""

    drops_events: bool
    """Whether a stored event can read as none."""

    def sources(self, types: Collection[str]) -> set[str]: ...

    def upcast(self, event: Event) -> list[Event]: ...

    def prepare(self, event: NewEvent) -> NewEvent: ...

    def digest(self, types: Collection[str] | None) -> bytes: ...


@dataclass(frozen=True)
class Tombstone:
    """The data of a `$removal` event. It cannot name the person, so keep their number or their events' positions."""

    position: int
    subject_numbers: tuple[int, ...]
    """Those who were erased whole. It is empty when only some data went, or was corrected or restricted."""
    cause: str
    concerns: tuple[int, ...]
    """Those who were erased in part, or restricted, or whose restriction was lifted."""
    events: Callable[[], Iterator[Event]] = field(repr=False, compare=False)
    """Call it for the events that lost something, or changed, as they read now."""


def counterpart(event: Event, again: Iterable[Event]) -> Event:
    """An event, among what its record reads as now. An erasure can leave a split event with fewer pieces."""
    if event.type == TOMBSTONE:
        return event
    alike = [each for each in again if each.type == event.type] or [event.blanked()]
    return next((each for each in alike if each.index == event.index), alike[-1])


def unseen(group: Iterable[Event], given: Iterable[Event]) -> Iterator[Event]:
    """What a record reads as now, less as many pieces of each type as were given before it changed."""
    left = Counter(event.type for event in given)
    for event in group:
        left[event.type] -= 1
        if left[event.type] < 0:
            yield event


class Lease:
    """Hands out the pieces of split events as the reader does records, so that none outlives an erasure.

    It is made before the reading begins.
    """

    def __init__(self, feed: "Feed", query: Query) -> None:
        self._feed, self._query = feed, query
        self._first = self._latest = feed.log.last_view.generation
        self._deadline = 0.0

    def _generation(self) -> int:
        if monotonic() > self._deadline:
            deadline = monotonic() + reader.LEASE_SECONDS
            self._latest, self._deadline = self._feed.log.view().generation, deadline
        return self._latest

    def spread(self, groups: Iterable[list[Event]]) -> Iterator[Event]:
        for group in groups:
            yield group[0]
            if len(group) > 1:
                yield from self._rest(group)

    def _rest(self, group: list[Event]) -> Iterator[Event]:
        rest, given, known = deque(group[1:]), group[:1], self._first
        while rest:
            if (generation := self._generation()) == known:
                given.append(rest.popleft())
                yield given[-1]
            else:
                known, rest = generation, deque(unseen(self._feed.at(group[0].position, self._query), given))


class Feed:
    def __init__(self, log: Log, schemas: Schemas | None) -> None:
        self.log, self.schemas = log, schemas

    def read(self, query: Query) -> Iterator[Event]:
        if self.schemas is None:
            return reader.read(self.log, query)
        return Lease(self, query).spread(self.groups(query))

    def groups(self, query: Query) -> Iterator[list[Event]]:
        """What each stored event reads as. The events that one was split into always come together."""
        schemas, wanted = self.schemas, query.types
        if schemas is None:
            return ([event] for event in reader.read(self.log, query))
        limit = query.limit if wanted is None and not schemas.drops_events else None
        stored = reader.read(self.log, self._as_stored(query, limit))
        groups: Iterator[list[Event]] = map(schemas.upcast, stored)
        if wanted is not None or query.backwards:
            order = -1 if query.backwards else 1
            groups = ([each for each in group[::order] if wanted is None or each.type in wanted] for group in groups)
        return islice(filter(None, groups), query.limit)

    def _as_stored(self, query: Query, limit: int | None) -> Query:
        """The query for the records that may read as this one's types."""
        types = query.types if query.types is None or self.schemas is None else self.schemas.sources(query.types)
        return replace(query, types=types, limit=limit)

    def between(self, query: Query, after: int, last: int) -> Iterator[list[Event]]:
        """`groups`, bounded by positions even where the query has a stream."""
        return self.groups(self._within(query, after, last))

    def _within(self, query: Query, after: int, last: int) -> Query:
        if query.stream is not None:
            number = stream_number(self.log.view(), query.stream)
            after, last = (self.log.records.version_at(number, at) if number else 0 for at in (after, last))
        return replace(query, after=after, before=last + 1)

    def _next_position(self, query: Query, after: int, last: int) -> int:
        """No event of the query lies between `after` and this."""
        for _, rows in select(self.log, self._as_stored(self._within(query, after, last), limit=1)):
            return int(rows[0][0])
        return last + 1

    def at(self, position: int, query: Query) -> list[Event]:
        """What one record reads as now, of the query's types and in its order."""
        alone = Query(
            None, position - 1, position + 1, types=query.types, backwards=query.backwards, control=query.control
        )
        return next(self.groups(alone), [])

    def one(self, reference: UUID | str | int) -> Event:
        """The event with this id or position. Of those that one was split into, the first."""
        position = reference if isinstance(reference, int) else position_of(self.log.view(), reference)
        for event in self.at(position, Query(control=True)) if position and 0 < position < END else ():
            return event
        raise NotFoundError("there is no event with that id or position")

    def with_tombstones(self, query: Query, after: int, last: int) -> Iterator[list[Event]]:
        """`between`, and every tombstone in that range, whatever the query. Nothing is read ahead of its turn."""
        upcoming = known = 0
        for record in self.log.records.scan(after, last + 1, type=TOMBSTONE):
            # A link or an attribution can bring older events into a subject's query.
            if (generation := self.log.view().generation) != known or upcoming <= record.position:
                yield from self.between(query, after, record.position)
                upcoming, known = self._next_position(query, record.position, last), generation
            yield [self._tombstone(record)]
            after = record.position
        yield from self.between(query, after, last)

    def tombstones(self, after: int, last: int) -> Iterator[Event]:
        return map(self._tombstone, self.log.records.scan(after, last + 1, type=TOMBSTONE))

    def _tombstone(self, record: Record) -> Event:
        view = self.log.view()
        # This checks the signature, so that no consumer acts on a forgery.
        removal = view.state.body(record, Removal)
        [event] = reader.to_events(view, [record[:-1]])
        keys = view.state.keys(removal.keys).values() if removal.subjects else ()
        whole = (*removal.subjects, *sorted({key.subject for key in keys if key.people} - {*removal.subjects}))
        data = Tombstone(
            record.position, whole, removal.cause, removal.about, partial(self._changed_by, record.position)
        )
        return event.recast(event.type, 1, data, event.data)

    def _changed_by(self, tombstone: int) -> Iterator[Event]:
        for at in self.changed_by(tombstone):
            yield from self.read(Query(after=at - 1, before=at + 1))

    def changed_by(self, position: int) -> list[int]:
        """The positions of the events that the tombstone at this one took something from, or changed."""
        records = self.log.records
        tombstone = records.at([position]).get(position)
        if tombstone is None or tombstone.type != TOMBSTONE:
            raise NotFoundError(f"there is no tombstone at position {position}")
        removal = self.log.state().body(tombstone, Removal)
        singly = records.with_ids([each[0] for each in removal.parts] + [each[0] for each in removal.replaced]).values()
        keys = [*removal.keys, *removal.frozen]
        if removal.cause == "restriction":
            keys += (key.id for key in self.log.state().keys_about(removal.about))
        sealed = (record for page in sealed_under(records, keys, 0, position) for record in page)
        return sorted({record.position for record in chain(singly, sealed) if not is_control(record.stream)})
