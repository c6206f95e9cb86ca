"""The writing side of a run: what is recorded already, whose data the program has seen, and appending."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeVar
from uuid import UUID

from cenotaph.agents import vocabulary as v
from cenotaph.agents.backend import Backend
from cenotaph.agents.cache import horizon
from cenotaph.agents.conversation import View
from cenotaph.agents.entries import CallKey, Entry, shown
from cenotaph.agents.errors import ChangedError, RunTakenError, UnreadableError
from cenotaph.agents.histories import HISTORIES, History
from cenotaph.agents.replaying import Unreplayed
from cenotaph.errors import InputError, StaleSourceError, StaleStreamError, SubjectErasedError
from cenotaph.log import names, payload
from cenotaph.log.drafts import owner
from cenotaph.log.events import DEFAULT_PURPOSE, Appended, Erased, NewEvent
from cenotaph.log.reader import LEASE_SECONDS
from cenotaph.privacy.masking import MASK

T = TypeVar("T")

Subject = str | Sequence[str] | None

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
        self._stopped: Exception | None = None
        self._lease = monotonic() + LEASE_SECONDS
        self.history = HISTORIES.take(backend, name)
        self.version = self.history.version
        self.last = self.history.own[-1].type if self.history.own else None
        """The type of the latest event in the stream."""
        self.unreplayed = Unreplayed(self.history, conversation=conversation)
        self.subjects: set[str] = set()
        self.purpose = DEFAULT_PURPOSE
        self.correlation: UUID | str | None = None

    def hand_back(self) -> None:
        """Leave the history for the next turn. Whatever would add to it begins with `refresh`, and stops there."""
        self._stopped = self._stopped or InputError("the run is closed: open it again for the next turn")
        HISTORIES.keep(self.backend, self.history)

    # Reading

    def catch_up(self) -> History:
        """The history, with what this journal has appended."""
        if (known := self.history.version) < self.version:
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
        lease = monotonic() + LEASE_SECONDS
        if horizon(self.backend) != self.history.horizon:
            before = self._borrowed | {each.position: each for each in self.history.entries}
            past = HISTORIES.take(self.backend, self.name)
            borrowed = {at: Entry(self.backend.event(at)) for at in self._borrowed if at in self.taken}
            self.history, self._borrowed = past, borrowed
            for entry in (*(self.history.entries[place] for place in self.history.damaged), *borrowed.values()):
                old = before.get(entry.position)
                if entry.position in self.taken and (old is None or old.event.data != entry.event.data):
                    revised = f"the event at position {entry.position} was revised meanwhile: open the run again"
                    self._stopped = UnreadableError(entry.position, entry.gap) if entry.gap else ChangedError(revised)
                    raise self._stopped
        self._lease = lease

    # Replaying

    def replay(self, scope: Scope, model: v.RunEvent, same: Callable[[Entry], bool]) -> Entry | None:
        """The record of this call, or None if it is a new one.

        Raises:
            ChangedError: It is recorded with other inputs.
            UnreadableError: It may be recorded, where that cannot be read.
        """
        self.refresh()
        waiting = self.unreplayed.of(key := CallKey.of(scope.ref, model))
        for position in waiting:
            if same(entry := self.entry(position).require()):
                waiting.remove(position)
                return self.replayed(scope, entry)
        for position in waiting or self.unreplayed.of(key._replace(name=None)):
            raise self.changed(position, "had other inputs than the program now gives")
        return None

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
        self, scope: Scope, model: v.RunEvent, *, people: set[str] | None = None, claim: UUID | None = None
    ) -> int:
        """Append an event, if all that the program was given still reads as it did, and return its position.

        It is about `people`, or everyone seen so far. `claim` is an id that only one writer can record.
        """
        if self._stopped:
            raise self._stopped
        if self.last == v.RunCompleted.event_name and not self.conversation:
            raise ChangedError("the run is completed, and the program now does more: resume it, or start a new run")
        self.people |= people or set()
        event = self._event(scope, model, self.people if people is None else people, claim)
        appended = self.derive(lambda seen: self._append([event], seen, claimed=claim is not None))
        return self._note(scope, event, appended)

    def derive(self, write: Callable[[int], T]) -> T:
        """Write what derives from the program's data. `write` is given its `derived_at`, for the commit to check."""
        while True:
            seen = self.history.horizon
            try:
                return write(seen)
            except (StaleSourceError, SubjectErasedError):
                self.refresh(now=True)
                if self.history.horizon == seen:
                    raise

    def report(self, scope: Scope, call: int, outcome: v.ToolReturned) -> int:
        """Record how the call at a position ended, whatever has happened meanwhile.

        A result may quote the arguments. So if those were erased or revised, only the status is kept.
        """
        seen = 0 if self._stopped else self.history.horizon
        event, cut = self._event(scope, outcome, self.people), None
        while True:
            try:
                position = self._note(scope, event, self._append([event], seen, regardless=True))
            except (StaleSourceError, SubjectErasedError) as error:
                if cut and isinstance(error, SubjectErasedError):
                    raise
                seen, called = horizon(self.backend), self.backend.event(call)
                if called.erased or isinstance(error, SubjectErasedError):
                    cut = shown(Erased())
                elif called.revised:
                    cut = MASK
                if cut:
                    about = self.people if cut == MASK else set()
                    event = self._event(scope, outcome.model_copy(update={"result": cut}), about)
                continue
            if cut:
                self.refresh(now=True)
            return position

    def confirm(self) -> None:
        """Raises: RunTakenError: Another process has continued the run."""
        self._append([], None)

    def _event(self, scope: Scope, model: v.RunEvent, people: set[str], claim: UUID | None = None) -> NewEvent:
        # Only a claim and a run's first event need an id before they are appended.
        own = claim or (None if self.correlation else new_ref())
        self.correlation = self.correlation or own
        return NewEvent.of(
            model.model_copy(update={"within": UUID(scope.ref)}) if scope.ref else model,
            subject=sorted(people) or None,
            purpose=self.purpose,
            actor=self.actor,
            id=own,
            correlation_id=self.correlation,
            causation_id=scope.cause,
        )

    def _note(self, scope: Scope, event: NewEvent, appended: Appended) -> int:
        assert appended.position is not None
        scope.cause, self.last = appended.ids[0], event.type
        self.taken.add(appended.position)
        return appended.position

    def _append(
        self, events: list[NewEvent], seen: int | None, *, claimed: bool = False, regardless: bool = False
    ) -> Appended:
        while True:
            try:
                appended = self.backend.append(self.name, events, expected_version=self.version, derived_at=seen)
            except StaleStreamError:
                # Another process that only looked in, and found the run busy, has not taken it over.
                others = [Entry(each) for each in self.backend.read(self.name, self.version, raw=True)]
                if others and all(each.is_a(*_MARKERS) for each in others):
                    self.version += len(others)
                    continue
                if regardless:
                    self.backend.append(self.name, events, derived_at=seen)
                break
            if claimed and not appended.added:
                break
            self.version = appended.version
            return appended
        self._stopped = RunTakenError("another process is continuing this run")
        raise self._stopped
