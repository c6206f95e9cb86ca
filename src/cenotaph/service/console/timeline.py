"""A page of a stream's events, laid out as nested rows with a bar each."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from cenotaph.agents import Entry, History
from cenotaph.log.events import Event

_KINDS = {"step": "Step", "model": "ModelCall", "tool": "ToolCall"}
_UNFINISHED = ("running", "started", "waiting")


class Row(NamedTuple):
    """A step, a call, a span or a lone event."""

    kind: str
    name: Any
    status: str | None
    entry: Entry
    """The event that says most about it."""
    depth: int
    began: datetime
    ended: datetime


def rows(events: list[Event], *, last_page: bool) -> list[Row]:
    traced = all(event.type.startswith("otel.") for event in events)
    return list(_spans(events) if traced else _activities(events, last_page))


def _activities(events: list[Event], last_page: bool) -> Iterator[Row]:
    history = History("", 0)
    for entry in [history.add(event) for event in events]:
        activity, depth = history.activities.get(entry.ref or ""), history.depth(entry)
        if activity is None:
            yield Row(entry.title, None, None, entry, depth, entry.time, entry.time)
        elif activity.start is entry:
            status = "continues" if activity.status in _UNFINISHED and not last_page else activity.status
            yield Row(
                _KINDS[activity.kind], activity.name, status, activity.last, depth, entry.time, activity.last.time
            )


def _spans(events: list[Event]) -> Iterator[Row]:
    """Spans arrive as they end, so each is put back under its parent, in the order in which they began."""
    entries, ids = sorted(map(Entry, events), key=lambda entry: entry.time), {event.id for event in events}
    tops = [entry for entry in entries if entry.event.causation_id not in ids]
    # Spans that are each other's parents have no top, and come last.
    waiting, placed = [(entry, 0) for entry in reversed([*tops, *entries])], set()
    while waiting:
        entry, depth = waiting.pop()
        if entry.position not in placed:
            placed.add(entry.position)
            waiting += ((each, depth + 1) for each in reversed(entries) if each.event.causation_id == entry.event.id)
            status = "failed" if entry.known("status") == "error" else "done" if entry.ended > entry.time else None
            yield Row(entry.type, entry.known("name"), status, entry, depth, entry.time, entry.ended)
