"""Reads, a page at a time."""

from collections.abc import Iterable
from dataclasses import replace as changed
from itertools import chain, islice
from typing import Any, NamedTuple

from msgspec import Raw
from msgspec.structs import asdict, replace

from cenotaph.client import log, wire
from cenotaph.client.log import PAGE_EVENTS, Head, Page
from cenotaph.client.recorded import Recorded
from cenotaph.errors import InputError
from cenotaph.log import reader
from cenotaph.log.events import Event, StreamInfo
from cenotaph.log.feed import Feed
from cenotaph.log.selection import Query, stream_number
from cenotaph.service import visibility
from cenotaph.service.access import Caller
from cenotaph.service.api.routing import serves
from cenotaph.storage.records import END

_PAGE_BYTES = 4 * 2**20


class Batch(NamedTuple):
    """Events as JSON, each encoded alone so that a page can stop at a size."""

    events: list[Any]
    positions: list[int]
    """One for each event. Those that a record was split into are never parted."""
    last: Event | None
    """Where it stopped, if it was full."""
    records: int


def _recorded(caller: Caller, event: Event) -> Recorded:
    return Recorded.of(visibility.control_record(caller, event) if event.type[0] == "$" else event)


def gather(caller: Caller, groups: Iterable[list[Event]]) -> Batch:
    events, positions, size, count, last = [], [], 0, 0, None
    for group in groups:
        for event in group:
            events.append(Raw(raw := wire.dumps(_recorded(caller, event))))
            positions.append(event.position)
            size += len(raw)
        count += 1
        if count == PAGE_EVENTS or size >= _PAGE_BYTES:
            last = group[0]
            break
    if positions:
        caller.record_read("events", positions)
    return Batch(events, positions, last, count)


def feed(caller: Caller, *, raw: bool) -> Feed:
    return caller.store.wiring().feed_of(raw=raw)


@serves(log.READ)
def read(caller: Caller, asked: log.Read) -> Page:
    source = feed(caller, raw=asked.raw)
    # The caller was checked a moment ago, which brought the view up to date.
    view, records, query = source.log.last_view, source.log.records, asked.query()
    number = None if asked.stream is None else stream_number(view, asked.stream)
    if asked.stream is not None and not number:
        return Page([], None, view.generation, None)
    # An erasure can take a stream's name away, and a read that has begun goes on under its number.
    stream = f"#{number}" if number else None
    limit = PAGE_EVENTS if asked.limit is None else min(asked.limit, PAGE_EVENTS)
    query = changed(query, stream=stream, limit=limit, **{name: getattr(asked, name) for name in log.BOUNDS})
    batch = gather(caller, source.groups(query) if asked.positions is None else _at(source, query, asked.positions))
    if batch.last is None or batch.records == asked.limit:
        return Page(batch.events, None, view.generation, number)
    at = batch.last.version if number else batch.last.position
    rest = replace(asked, stream=stream, limit=asked.limit and asked.limit - batch.records)
    if asked.backwards:
        rest.before = at
    else:
        # A read ends where the log did when it began, even if its caller appends as it goes.
        end = (records.version(number) if number else records.size()) + 1
        rest.after, rest.before = at, min(end, asked.before or end)
    return Page(batch.events, rest, view.generation, number)


@serves(log.BROWSE)
def browse(caller: Caller, asked: log.Browse) -> Page:
    return read(caller, log.Read(**asdict(asked)))


def _at(source: Feed, query: Query, positions: list[int]) -> Iterable[list[Event]]:
    if query.stream is not None:
        raise InputError("ask for positions or for a stream, and not both")
    wanted = (at for at in set(positions) if query.after < at < (END if query.before is None else query.before))
    found = (source.between(query, at - 1, at) for at in sorted(wanted, reverse=query.backwards))
    return islice(chain.from_iterable(found), query.limit)


@serves(log.FIND)
def find(caller: Caller, asked: log.Find) -> Recorded:
    event = feed(caller, raw=asked.raw).one(asked.reference)
    caller.record_read("events", [event.position])
    return _recorded(caller, event)


@serves(log.CHANGED)
def changed_by(caller: Caller, position: int) -> list[int]:
    return feed(caller, raw=True).changed_by(position)


@serves(log.HEAD)
def head(caller: Caller) -> Head:
    records = caller.store.wiring().log.records
    return Head(records.size(), records.generation())


@serves(log.STREAMS)
def streams(caller: Caller, asked: log.After) -> list[StreamInfo]:
    return list(islice(reader.streams(caller.store.wiring().log, asked.after), PAGE_EVENTS))
