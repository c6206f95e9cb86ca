"""Agents' runs: the list, one run's timeline, and the causes of one event."""

from datetime import datetime, timedelta
from typing import Annotated, NamedTuple

from fastapi import Response

from cenotaph import agents
from cenotaph.agents import Activity, Entry, History, RunInfo
from cenotaph.agents.vocabulary import RunStarted
from cenotaph.errors import NotFoundError
from cenotaph.log import names
from cenotaph.log.events import Event
from cenotaph.service.console.pages import PAGE_SIZE, Number, Page, Slice, Start, paged, routes, visitor
from cenotaph.service.console.subjects import identifier_of, number_of

Reader = Annotated[Page, visitor("read")]

_EVENTS = 200
_LINKS = 50

router = routes("/{tenant}/runs")


class Row(NamedTuple):
    """A step, a call or a lone event, with its bar in hundredths of the page's span."""

    entry: Entry
    activity: Activity | None
    last: Entry
    depth: int
    left: float
    width: float


def _rows(events: list[Event]) -> tuple[list[Row], timedelta]:
    history = History("", 0)
    entries = [history.add(event) for event in events]
    times = [entry.time for entry in entries]
    began, span = min(times), max(times) - min(times)

    def share(time: datetime) -> float:
        return round(100 * ((time - began) / span), 2) if span else 0

    rows = []
    for entry in entries:
        activity, outer = history.activities.get(entry.ref or ""), history.activities.get(entry.within or "")
        if activity is None or activity.start is entry:
            last, left = activity.last if activity else entry, share(entry.time)
            depth = activity.depth if activity else outer.depth + 1 if outer else 0
            rows.append(Row(entry, activity, last, depth, left, max(0, share(last.time) - left)))
    return rows, span


def _event(page: Page, position: int) -> Event:
    """As it was recorded, whatever models the service knows. Control records are passed over."""
    for event in page.caller.store.read_all(position - 1, before=position + 1, raw=True):
        return event
    raise NotFoundError("there is no such event")


@router.get("")
def listing(page: Reader, start: Start = 0, subject: Start = 0) -> Response:
    store = page.caller.store
    name = identifier_of(store, subject) if subject else None
    latest = agents.runs(store, before=start or None, limit=PAGE_SIZE + 1, subject=name)
    found = paged(latest, start, lambda each: each.position)
    page.read("runs", [each.position for each in found.items])
    return page.show("runs", found=found, subject=subject)


@router.post("")
def find(page: Reader) -> Response:
    """Any stream opens by its name, such as an imported conversation, which is not a run."""

    def work() -> Response:
        store, name = page.caller.store, page.field("name")
        for first in store.read(name, limit=1, raw=True):
            return page.go("runs", first.position)
        if number := number_of(store, names.subject(name)):
            return page.go(f"runs?subject={number}")
        raise NotFoundError("no run, stream or subject has exactly that name")

    return page.attempt(work, lambda: listing(page))


@router.get("/{position}")
def timeline(page: Reader, position: Number, start: Start = 0) -> Response:
    """`position` is that of any of the run's events, and `start` is a version."""
    store, stream = page.caller.store, _event(page, position).stream
    [first], [last] = (store.read(stream, limit=1, backwards=backwards, raw=True) for backwards in (False, True))
    events = list(store.read(stream, start, limit=_EVENTS, raw=True))
    if not events:
        raise NotFoundError("the run has no such page")
    run, (rows, span) = RunInfo.of(Entry(first), Entry(last)), _rows(events)
    parent = run.parent and store.event(run.parent).position
    found = Slice(rows, start, events[-1].version if events[-1].version < last.version else None)
    page.read("events", sorted({first.position, *(event.position for event in events)}))
    return page.show("run", it=run, found=found, span=span, parent=parent, is_run=Entry(first).is_a(RunStarted))


@router.get("/events/{position}")
def causes(page: Reader, position: Number) -> Response:
    event = _event(page, position)
    links = agents.trace(page.caller.store, position, limit=_LINKS)
    page.read("events", sorted(entry.position for link in links for entry in (link.entry, *link.branches)))
    return page.show("trace", event=event, links=links, cut=len(links) == _LINKS)
