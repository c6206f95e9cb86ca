"""Events as applications see them: upcast, and with tombstones among them when asked."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from heapq import merge
from itertools import chain, islice
from typing import Protocol

from cenotaph.log import reader
from cenotaph.log.events import Event, NewEvent
from cenotaph.log.log import Log
from cenotaph.log.selection import Query, sealed_under, stream_number
from cenotaph.proofs.control import Removal, is_control
from cenotaph.proofs.record import Record

TOMBSTONE = Removal.kind


class Schemas(Protocol):
    """What the log needs of a registry."""

    def sources(self, types: Collection[str]) -> set[str]: ...

    def upcast(self, event: Event) -> list[Event]: ...

    def prepare(self, event: NewEvent) -> NewEvent: ...

    def digest(self, types: Collection[str] | None) -> bytes: ...


@dataclass(frozen=True)
class Tombstone:
    """The data of a `$removal` event. It cannot name the person, so keep their number or their events' positions."""

    position: int
    subject_numbers: tuple[int, ...]
    _feed: "Feed" = field(repr=False, compare=False)
    _removal: Removal = field(repr=False, compare=False)

    def events(self) -> Iterator[Event]:
        """The events that lost something, as they read now."""
        return self._feed.removed_by(self.position, self._removal)


class Feed:
    def __init__(self, log: Log, schemas: Schemas | None) -> None:
        self.log, self.schemas = log, schemas

    def read(self, query: Query) -> Iterator[Event]:
        return reader.read(self.log, query) if self.schemas is None else chain.from_iterable(self.groups(query))

    def groups(self, query: Query) -> Iterator[list[Event]]:
        """What each stored event reads as. The events that one was split into always come together."""
        schemas, wanted = self.schemas, query.types
        if schemas is None:
            return ([event] for event in reader.read(self.log, query))
        if wanted is None:
            stored = reader.read(self.log, query)
        else:
            stored = reader.read(self.log, replace(query, types=schemas.sources(wanted), limit=None))
        order = -1 if query.backwards else 1
        groups = ([e for e in schemas.upcast(event)[::order] if wanted is None or e.type in wanted] for event in stored)
        return islice(filter(None, groups), query.limit)

    def between(self, query: Query, after: int, last: int) -> Iterator[list[Event]]:
        """`groups`, bounded by positions even where the query has a stream."""
        if query.stream is None:
            return self.groups(replace(query, after=after, before=last + 1))
        records, number = self.log.records, stream_number(self.log.view(), query.stream)
        if number is None:
            return iter(())
        low, high = (records.version_at(number, position) for position in (after, last))
        return self.groups(replace(query, after=low, before=high + 1))

    def with_tombstones(self, query: Query, after: int, last: int) -> Iterator[list[Event]]:
        """`between`, and every tombstone in that range, whatever the query."""
        tombstones = ([event] for event in self.tombstones(after, last))
        return merge(self.between(query, after, last), tombstones, key=lambda group: group[0].position)

    def tombstones(self, after: int, last: int) -> Iterator[Event]:
        for record in self.log.records.scan(after, last + 1, type=TOMBSTONE):
            view = self.log.view()
            # This checks the signature, so that no consumer acts on a forgery.
            removal = view.state.body(record, Removal)
            [event] = reader.to_events(view, [record[:-1]])
            yield event.recast(event.type, 1, Tombstone(record.position, removal.subjects, self, removal), event.data)

    def removed_by(self, position: int, removal: Removal) -> Iterator[Event]:
        records = self.log.records
        singly = list(records.with_ids({record for record, _ in removal.parts}).values())
        page: list[Record]
        for page in chain(sealed_under(records, removal.keys, 0, position), [singly]):
            rows = [record[:-1] for record in page if not is_control(record.stream)]
            for event in reader.to_events(self.log.view(), rows):
                yield from self.schemas.upcast(event) if self.schemas else [event]
