"""The writing side of a run: what is recorded already, whose data the program has seen, and appending."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any
from uuid import UUID

from cenotaph.agents import vocabulary as v
from cenotaph.agents.backend import Backend
from cenotaph.agents.conversation import View
from cenotaph.agents.entries import Entry
from cenotaph.agents.errors import ChangedError, RunTakenError, UnreadableError
from cenotaph.agents.histories import History, assemble, horizon
from cenotaph.errors import InputError, StaleStreamError
from cenotaph.log import names, payload
from cenotaph.log.drafts import owner
from cenotaph.log.events import DEFAULT_PURPOSE, Erased, NewEvent, Unreadable
from cenotaph.log.reader import LEASE_SECONDS
from cenotaph.privacy.masking import MASK

Subject = str | Sequence[str] | None

# What a program's call is known by when it runs again. Among calls that are alike in this, their inputs decide.
_KNOWN_BY = {
    v.StepStarted.event_name: ("step", "name"),
    v.ToolCalled.event_name: ("tool", "name"),
    v.ModelCalled.event_name: ("model", "agent"),
    v.SummarySkipped.event_name: ("model", "agent"),
    v.Message.event_name: ("message", "agent"),
    v.Remembered.event_name: ("memory", "key"),
    v.Recalled.event_name: ("recall", ""),
}
_UNKNOWN = object()
_MARKERS = (v.RunPaused, v.RunFailed)


def plain(value: Any) -> Any:
    """A copy, as it reads back from the log. So a program gets the same the first time as on a replay."""
    return payload.decode(payload.encode([value]))[0]


def alike(one: Any, other: Any) -> bool:
    return payload.canonical(one) == payload.canonical(other)


def people_of(subject: Subject) -> set[str]:
    return set(owner(subject, DEFAULT_PURPOSE).subjects)


def new_ref() -> UUID:
    return UUID(bytes=names.new_id())


@dataclass(slots=True)
class Scope:
    """The run itself, a step or a tool call."""

    journal: "Journal"
    ref: str | None
    cause: UUID | None
    """The latest event in it, which causes the next."""


class Journal:
    """It is not thread-safe: a driver uses it for one piece of work at a time."""

    def __init__(self, backend: Backend, name: str, actor: str | None, *, conversation: bool) -> None:
        self.backend, self.name, self.actor, self.conversation = backend, name, actor, conversation
        self.people: set[str] = set()
        """Everyone whose data the program was given. Whatever it records from then on may derive from that."""
        self.taken: set[int] = set()
        """The positions of the events that the program has recorded, replayed or been shown."""
        self.setups: dict[object, tuple[dict[str, Any], int]] = {}
        """Each agent's latest setup, and the model call that holds it."""
        self._borrowed: dict[int, Entry] = {}
        self._recorded: defaultdict[tuple[str | None, str], dict[object, deque[int]]] = defaultdict(dict)
        self._stopped: Exception | None = None
        self._load(horizon(backend))
        self._lease = monotonic() + LEASE_SECONDS
        self.version = len(self.history.own)
        self.settled = max((each.position for each in self.history.entries if each.is_a(v.RunCompleted)), default=0)
        """Where the run was last completed."""
        self.last = self.history.own[-1].type if self.history.own else None
        """The type of the latest event in the stream."""
        self.expect(self.history.entries)
        self.subjects: set[str] = set()
        self.purpose = DEFAULT_PURPOSE
        self.correlation: UUID | str | None = None

    def _load(self, seen: int) -> None:
        events = list(self.backend.read(self.name, raw=True))
        self.history = assemble(self.backend, events, seen) if events else History(self.name, seen)

    # Reading

    def catch_up(self) -> History:
        """The history, with what this journal has appended."""
        if (known := len(self.history.own)) < self.version:
            for event in self.backend.read(self.name, known, before=self.version + 1, raw=True):
                self.history.add(event)
        return self.history

    def view(self, agent: str | None) -> View:
        """The conversation as it stands, for something new to be derived from."""
        self.refresh(now=True)
        past = self.catch_up()
        if past.own[-1].position in self.taken:
            # What is written about a restricted person reads back as restricted.
            past.own[-1].require()
        return View(past, agent, len(past.entries) - 1)

    def entry(self, position: int) -> Entry:
        """An event of this run or of another, such as a memory."""
        if position not in self.history.index and position not in self._borrowed:
            self._borrowed[position] = Entry(self.backend.event(position))
        index = self.history.index
        return self.history.entries[index[position]] if position in index else self._borrowed[position]

    def show(self, entries: Iterable[Entry]) -> None:
        """Note that the program, or its model, is given these."""
        for entry in entries:
            if entry.require().position not in self.history.index:
                self._borrowed[entry.position] = entry
            self.taken.add(entry.position)
            self.people |= entry.people
            if not {self.purpose}.issuperset(entry.event.purposes):
                # What derives from it would be under another key, and outlive an erasure by purpose.
                raise InputError(f"the event at position {entry.position} is kept for another purpose than the run")

    def refresh(self, *, now: bool = False) -> None:
        """Honour the tombstones since the last look. An erasure outwaits the lease before it completes.

        Raises:
            UnreadableError, ChangedError: The program holds data that has gone or changed, so it may not go on.
        """
        if self._stopped:
            raise self._stopped
        if not now and monotonic() < self._lease:
            return
        lease, latest = monotonic() + LEASE_SECONDS, horizon(self.backend)
        if latest != self.history.horizon:
            before = self._borrowed | {each.position: each for each in self.history.entries}
            borrowed = {at: Entry(self.backend.event(at)) for at in self._borrowed if at in self.taken}
            self._load(latest)
            self._borrowed = borrowed
            for entry in (*(self.history.entries[place] for place in self.history.damaged), *borrowed.values()):
                old = before.get(entry.position)
                if entry.position in self.taken and (old is None or old.event.data != entry.event.data):
                    revised = f"the event at position {entry.position} was revised meanwhile: open the run again"
                    self._stopped = UnreadableError(entry.position, entry.gap) if entry.gap else ChangedError(revised)
                    raise self._stopped
        self._lease = lease

    # Replaying

    def expect(self, entries: Iterable[Entry]) -> None:
        """Offer these for replay. A model call that got no answer is simply made again."""
        for entry in entries:
            if entry.type not in _KNOWN_BY:
                continue
            if entry.is_a(v.ModelCalled) and entry.ref and self.history.activities[entry.ref].status != "done":
                continue
            forgotten = any(isinstance(each, Erased) for each in entry.event.subjects)
            if self.conversation and forgotten and entry.position < self.settled:
                continue
            kind, field = _KNOWN_BY[entry.type]
            name = entry[field]
            obscured = isinstance(name, Unreadable) or (entry.event.revised and MASK in str(name))
            self._recorded[entry.within, kind].setdefault(_UNKNOWN if obscured else repr(name), deque()).append(
                entry.position
            )

    def replay(self, scope: Scope, model: v.RunEvent, same: Callable[[Entry], bool]) -> Entry | None:
        """The record of this call, or None if it is a new one.

        Raises:
            ChangedError: It is recorded with other inputs.
            UnreadableError: It may be recorded, where that cannot be read.
        """
        self.refresh()
        kind, field = _KNOWN_BY[model.event_name]
        recorded = self._recorded.get((scope.ref, kind), {})
        waiting = recorded.get(repr(getattr(model, field, None)), deque())
        for position in waiting:
            if same(entry := self.entry(position).require()):
                waiting.remove(position)
                return self.replayed(scope, entry)
        for position in waiting or recorded.get(_UNKNOWN) or ():
            raise self.changed(position, "had other inputs than the program now gives")
        return None

    def unreplayed(self, scope: Scope, kind: str, agent: str | None) -> int | None:
        """The first message or model call in a scope that this agent's may bear on, and that is yet to be replayed."""
        recorded = self._recorded.get((scope.ref, kind), {})
        shared = (each for name, each in recorded.items() if agent is None or name in (repr(None), repr(agent)))
        return min((each[0] for each in shared if each), default=None)

    def changed(self, position: int, how: str) -> ChangedError:
        advice = "give each turn a step with a name of its own" if self.conversation else "resume from that step"
        title = self.entry(position).require().title
        return ChangedError(f"the {title} at position {position} {how}: {advice}, or start a new run")

    def replayed(self, scope: Scope, entry: Entry) -> Entry:
        self.show([entry])
        scope.cause = entry.event.id
        return entry

    # Writing

    def record(
        self,
        scope: Scope,
        model: v.RunEvent,
        *,
        people: set[str] | None = None,
        claim: UUID | None = None,
        regardless: bool = False,
    ) -> int:
        """Append an event, and return its position. It is about `people`, or everyone seen so far.

        `claim` is an id that only one writer can record. `regardless` is for an effect's outcome, which must be
        recorded whatever has happened meanwhile.
        """
        if not regardless:
            self.refresh()
        if self.last == v.RunCompleted.event_name and not (self.conversation or regardless):
            raise ChangedError("the run is completed, and the program now does more: resume it, or start a new run")
        self.people |= people or set()
        own = claim or new_ref()
        self.correlation = self.correlation or own
        event = NewEvent.of(
            model.model_copy(update={"within": UUID(scope.ref)}) if scope.ref else model,
            subject=sorted(self.people if people is None else people) or None,
            purpose=self.purpose,
            actor=self.actor,
            id=own,
            correlation_id=self.correlation,
            causation_id=scope.cause,
        )
        position = self._append([event], claimed=claim is not None, regardless=regardless)
        scope.cause, self.last = own, event.type
        self.taken.add(position)
        return position

    def conclude(self, scope: Scope, derived: v.RunEvent) -> None:
        """Record what a model or a step made of its sources, if they all still read as they did."""
        self.refresh(now=True)
        self.record(scope, derived)

    def confirm(self) -> None:
        """Raises: RunTakenError: Another process has continued the run."""
        self._append([], claimed=False, regardless=False)

    def _append(self, events: list[NewEvent], *, claimed: bool, regardless: bool) -> int:
        while True:
            try:
                appended = self.backend.append(self.name, events, expected_version=self.version)
            except StaleStreamError:
                # Another process that only looked in, and found the run busy, has not taken it over.
                others = [Entry(each) for each in self.backend.read(self.name, self.version, raw=True)]
                if others and all(each.is_a(*_MARKERS) for each in others):
                    self.version += len(others)
                    continue
                if regardless:
                    self.backend.append(self.name, events)
                break
            if claimed and not appended.added:
                break
            self.version = appended.version
            return appended.position or 0
        self._stopped = RunTakenError("another process is continuing this run")
        raise self._stopped
