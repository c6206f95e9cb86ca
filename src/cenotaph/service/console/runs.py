"""Agents' runs: the list, one run's timeline, and the causes of one event."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from fastapi import Response

from cenotaph import agents
from cenotaph.agents import Entry, RunInfo
from cenotaph.agents.vocabulary import RunStarted
from cenotaph.errors import NotFoundError
from cenotaph.log import names
from cenotaph.log.drafts import PROVISIONAL
from cenotaph.log.events import Event
from cenotaph.privacy.traces import ROOT
from cenotaph.service import visibility
from cenotaph.service.console import timeline
from cenotaph.service.console.pages import PAGE_SIZE, Number, Page, Slice, Start, paged, routes, visitor
from cenotaph.service.console.subjects import identifier_of, number_of

Reader = Annotated[Page, visitor("read")]

_HEADS = (RunStarted.event_name, ROOT)
_EVENTS = 200
_LINKS = 50

router = routes("/{tenant}/runs")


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
def one(page: Reader, position: Number, start: Start = 0) -> Response:
    """`position` is that of any of the run's events, and `start` is a version."""
    store, given = page.caller.store, _event(page, position)
    [first], [last] = (store.read(given.stream, limit=1, backwards=each, raw=True) for each in (False, True))
    events = list(store.read(given.stream, start, limit=_EVENTS, raw=True))
    if not events:
        raise NotFoundError("the run has no such page")
    # A trace's root span is seldom its first event, and a stream need not be a run at all.
    head = next((event for event in (first, given, last, *events) if event.type in _HEADS), None)
    run, last_page = RunInfo.of(Entry(head or first), Entry(last)), events[-1].version >= last.version
    found = Slice(timeline.rows(events, last_page=last_page), start, None if last_page else events[-1].version)
    parent = None
    with suppress(NotFoundError):  # A writer may cite what it never recorded here.
        parent = run.parent and store.event(run.parent).position
    page.read("events", [run.position, *(event.position for event in events)])
    return page.show("run", it=run, found=found, parent=parent, is_run=head is not None)


@router.get("/events/{position}")
def causes(page: Reader, position: Number) -> Response:
    event = _event(page, position)
    caller = page.caller
    links = [
        replace(link, intent=link.intent and visibility.intents(caller, [link.intent])[0])
        for link in agents.trace(caller.store, position, limit=_LINKS)
    ]
    page.read("intents", [it.position for link in links if (it := link.intent) and visibility.is_personal(caller, it)])
    page.read("events", [entry.position for link in links for entry in (link.entry, *link.branches)])
    people = [each for each in event.subjects if not str(each).startswith(PROVISIONAL)]
    return page.show("trace", event=event, people=people, links=links, cut=len(links) == _LINKS)
