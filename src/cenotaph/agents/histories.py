"""A run's events in order, with those that it shares with the runs that it was forked from."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from cenotaph.agents import vocabulary as v
from cenotaph.agents.backend import Backend
from cenotaph.agents.entries import Entry
from cenotaph.errors import NotFoundError
from cenotaph.log.events import Event
from cenotaph.log.feed import TOMBSTONE

Reference = str | UUID | int
"""A run's name, or the id or position of any event in it."""

_OPENERS = {v.StepStarted.event_name: "step", v.ModelCalled.event_name: "model", v.ToolCalled.event_name: "tool"}
_STATUSES = {
    v.StepCompleted.event_name: "done",
    v.ModelAnswered.event_name: "done",
    v.Summarized.event_name: "done",
    v.StepFailed.event_name: "failed",
    v.ModelFailed.event_name: "failed",
    v.ApprovalRequested.event_name: "waiting",
    v.ToolStarted.event_name: "started",
    v.ToolVoided.event_name: "voided",
}


@dataclass(slots=True, eq=False)
class Activity:
    """A step, a model call or a tool call, with the events that say how it went."""

    kind: str
    start: Entry
    depth: int
    later: list[Entry] = field(default_factory=list)

    @property
    def name(self) -> Any:
        return self.start["agent" if self.kind == "model" else "name"]

    @property
    def last(self) -> Entry:
        return self.later[-1] if self.later else self.start

    @property
    def status(self) -> str:
        """`running`, `done` or `failed`; for a tool also `waiting`, `started`, `voided` or `denied`."""
        return self.last.known("status") or _STATUSES.get(self.last.type, "running")

    @property
    def intent(self) -> UUID | None:
        return next((UUID(intent) for entry in reversed(self.later) if (intent := entry.known("intent"))), None)


class History:
    def __init__(self, name: str, horizon: int, parent: "History | None" = None) -> None:
        self.name, self.parent = name, parent
        self.horizon = horizon
        """The position of the latest tombstone before it was read."""
        self.own: list[Entry] = []
        """What its own stream holds."""
        self.entries: list[Entry] = []
        self.index: dict[int, int] = {}
        """Each position's place among the entries."""
        self.activities: dict[str, Activity] = {}
        self.talk: list[int] = []
        """The places of the conversation's messages and tool results."""
        self.system: list[int] = []
        self.summaries: list[int] = []
        self.memories: list[int] = []
        self.withdrawals: list[int] = []
        self.damaged: list[int] = []
        """The places of what cannot be read, or was corrected or redacted."""

    def add(self, event: Event) -> Entry:
        """Take the next event of its own stream."""
        entry = Entry(event)
        if self.parent and not self.own:
            ids = (each.event.id for each in self.parent.entries)
            shared = next((count for count, each in enumerate(ids, 1) if each == event.causation_id), 0)
            self._extend(self.parent.entries[:shared])
        self.own.append(entry)
        self._extend([entry])
        if self.parent and entry.ref and entry.is_a(v.StepReused):
            self._extend(each for each in self.parent.inside(entry.ref) if each.position not in self.index)
        return entry

    def _extend(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            place = self.index[entry.position] = len(self.entries)
            self.entries.append(entry)
            if entry.ref and (kind := _OPENERS.get(entry.type)):
                self.activities[entry.ref] = Activity(kind, entry, self.depth(entry))
            elif entry.ref in self.activities:
                self.activities[entry.ref].later.append(entry)
            if role := entry.role:
                (self.system if role in ("system", "developer") else self.talk).append(place)
            elif entry.type == v.Summarized.event_name:
                self.summaries.append(place)
            elif entry.type == v.Remembered.event_name:
                self.memories.append(place)
            elif entry.type == v.Withdrawn.event_name:
                self.withdrawals.append(place)
            if entry.event.revised or not entry.event.readable:
                self.damaged.append(place)

    def inside(self, step: str) -> Iterator[Entry]:
        """A step's own events, and all that happened in it."""
        steps: set[str | None] = {step}
        start = self.index[self.activities[step].start.position] if step in self.activities else len(self.entries)
        for place in range(start, len(self.entries)):
            entry = self.entries[place]
            if (entry.ref == step or entry.within in steps) and not entry.is_a(v.StepReused):
                steps.add(entry.ref or step)
                yield entry
            if entry.ref == step and entry.is_a(v.StepCompleted):
                return

    @property
    def steps(self) -> list[Activity]:
        return [each for each in self.activities.values() if each.kind == "step"]

    def depth(self, entry: Entry) -> int:
        """How many steps it is inside."""
        return outer.depth + 1 if (outer := self.activities.get(entry.within or "")) else 0

    def inherited(self, entry: Entry) -> bool:
        """Whether the entry is in the stream of a run that this one was forked from."""
        return entry.position < self.own[0].position or entry.event.stream != self.own[0].event.stream

    def place(self, position: int) -> int:
        """The place of the last entry that the run had at a position of the log, or -1."""
        if position in self.index:
            return self.index[position]
        later = (n for n, entry in enumerate(self.entries) if entry.position > position)
        return next(later, len(self.entries)) - 1


def horizon(backend: Backend) -> int:
    """The position of the latest erasure, redaction, correction or restriction."""
    latest = backend.read_all(type=TOMBSTONE, control=True, backwards=True, limit=1, raw=True)
    return max((event.position for event in latest), default=0)


def find_event(backend: Backend, reference: Reference) -> Event:
    """An event by its id or its position, which may be given as text."""
    digits = isinstance(reference, str) and reference.isdecimal() and len(reference) < 19
    return backend.event(int(str(reference)) if digits else reference)


def history(backend: Backend, run: Reference) -> History:
    """Read a run, or any other stream. Its cost is one read for it, and two for each run that it descends from.

    Raises:
        NotFoundError: There is no such run.
    """
    seen = horizon(backend)
    events = list(backend.read(run, raw=True)) if isinstance(run, str) else []
    with suppress(NotFoundError):
        if not events and not (event := find_event(backend, run)).type.startswith("$"):
            events = list(backend.read(event.stream, raw=True))
    if not events:
        raise NotFoundError("there is no such run")
    return assemble(backend, events, seen)


def assemble(backend: Backend, events: list[Event], seen: int) -> History:
    lineage = [events]
    while (first := Entry(lineage[-1][0])).is_a(v.RunStarted) and (parent := first.known("parent")):
        start = backend.event(parent)
        if start.position >= first.position:
            break
        lineage.append(list(backend.read(start.stream, raw=True)))
    built = None
    for own in reversed(lineage):
        built = History(own[0].stream, seen, built)
        for event in own:
            built.add(event)
    assert built is not None
    return built
