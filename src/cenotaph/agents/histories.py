"""A run's events in order, with those that it shares with the runs that it was forked from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from cenotaph.agents import vocabulary as v
from cenotaph.agents.backend import Backend
from cenotaph.agents.cache import Cache, horizon
from cenotaph.agents.entries import Entry
from cenotaph.errors import NotFoundError
from cenotaph.log.events import Event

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
    def __init__(self, stream: str, horizon: int) -> None:
        self.stream = stream
        self.parent: History | None = None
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
        self.calls: dict[tuple[str | None, str], dict[str | None, list[int]]] = {}
        """The places of the program's calls, by their keys."""
        self.doubtful: dict[str, Activity] = {}
        """The tool calls that started and have no end."""
        self.settled = 0
        """The position where the run was last completed."""
        self.memo: dict[object, Any] = {}
        """For what others work out at this horizon."""

    @property
    def name(self) -> str:
        """That of its stream, which is like `#12` once it is erased."""
        return self.own[0].event.stream if self.own else self.stream

    @property
    def version(self) -> int:
        return self.own[-1].event.version if self.own else 0

    def catch_up(self, backend: Backend) -> None:
        """Take in what is new in its stream, and in those of the runs that it descends from."""
        lineage = []
        run: History | None = self
        while run:
            lineage.append((run, events := list(backend.read(run.stream, run.version, raw=True))))
            first = Entry(events[0]) if events and not run.own else None
            parent = first.known("parent") if first and first.is_a(v.RunStarted) else None
            if parent and (start := backend.event(parent)).position < events[0].position:
                run.parent = HISTORIES.adopt(backend, start.stream, self.horizon)
            run = run.parent
        for run, events in reversed(lineage):
            for event in events:
                run.add(event)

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
                self.doubtful.pop(entry.ref, None)
                if entry.type == v.ToolStarted.event_name:
                    self.doubtful[entry.ref] = self.activities[entry.ref]
            if key := entry.key:
                self.calls.setdefault((key.within, key.kind), {}).setdefault(key.name, []).append(place)
            if role := entry.role:
                (self.system if role in ("system", "developer") else self.talk).append(place)
            elif entry.type == v.Summarized.event_name:
                self.summaries.append(place)
            elif entry.type == v.Remembered.event_name:
                self.memories.append(place)
            elif entry.type == v.Withdrawn.event_name:
                self.withdrawals.append(place)
            elif entry.type == v.RunCompleted.event_name:
                self.settled = entry.position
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


HISTORIES: Cache[History] = Cache(History)


def find_event(backend: Backend, reference: Reference) -> Event:
    """An event by its id or its position, which may be given as text."""
    digits = isinstance(reference, str) and reference.isdecimal() and len(reference) < 19
    return backend.event(int(str(reference)) if digits else reference)


def history(backend: Backend, run: Reference) -> History:
    """Read a run, or any other stream. Its cost is one read for it, and two for each run that it descends from.

    Raises:
        NotFoundError: There is no such run.
    """

    def read(backend: Backend, stream: str) -> History:
        past = History(stream, horizon(backend))
        past.catch_up(backend)
        return past

    return _found(backend, run, read)


@contextmanager
def borrowed(backend: Backend, run: Reference) -> Iterator[History]:
    """`history`, for the length of a block. What an earlier one has read is not read again."""
    past = _found(backend, run, HISTORIES.take)
    try:
        yield past
    finally:
        HISTORIES.keep(backend, past)


def _found(backend: Backend, run: Reference, read: Callable[[Backend, str], History]) -> History:
    if isinstance(run, str) and (past := read(backend, run)).own:
        return past
    with suppress(NotFoundError):
        if not (event := find_event(backend, run)).type.startswith("$") and (past := read(backend, event.stream)).own:
            return past
    raise NotFoundError("there is no such run")
