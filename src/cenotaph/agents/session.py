"""A run from its opening to its closing in one process: its steps, and the start of its tool calls."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypedDict
from uuid import UUID

from cenotaph.agents import vocabulary as v
from cenotaph.agents.backend import Backend
from cenotaph.agents.calling import HALTS, Begun, described
from cenotaph.agents.entries import CallKey, Entry
from cenotaph.agents.errors import ChangedError, InDoubtError
from cenotaph.agents.family import Family
from cenotaph.agents.forks import correlation_of, purpose_of, require_run, reusable
from cenotaph.agents.histories import Activity
from cenotaph.agents.journal import Journal, Scope, Subject, alike, new_ref, people_of, plain
from cenotaph.errors import ApprovalPendingError, CenotaphError, ConflictError, InputError, NotFoundError
from cenotaph.log import names
from cenotaph.log.events import DEFAULT_PURPOSE, Erased


class Opening(TypedDict, total=False):
    """A new run needs `subject`. An existing one has its own subject, input and purpose, which must not differ."""

    subject: Subject
    input: Any
    purpose: str
    actor: str | None
    program: str | None
    conversation: bool


class Session:
    """Like its journal, it is used for one piece of work at a time."""

    def __init__(self, backend: Backend, name: str, given: Opening) -> None:
        # The service's client acts under its token's name, and no other.
        actor = given.get("actor") or getattr(backend, "actor", None)
        self.journal = journal = Journal(backend, name, actor, conversation=bool(given.get("conversation")))
        self.family, self.scope = Family(journal), Scope(journal, None, None)
        past = journal.history
        self.input = self._reopen(given) if past.own else self._create(given)
        self._steps: dict[str, UUID] = {}
        self._turns: dict[str, str] = {}
        self._under_way: dict[str, object] = {}
        self.abandoned: list[str] = []
        """The calls that were broken off here, as by a timeout, and that must not be made twice."""
        self._effects: defaultdict[str, list[Activity]] = defaultdict(list)
        unsettled = {each.ref: None for each in past.entries[past.index.get(past.settled, 0) :]}
        for each in (past.activities[ref] for ref in unsettled if ref in past.activities):
            if any(e.is_a(v.ToolStarted) for e in each.later):
                self._effects[repr(each.name)].append(each)
        # A call that is erased can be neither settled nor made again.
        self._doubtful = [each for each in past.doubtful.values() if not isinstance(each.start.gap, Erased)]
        self._reusable: defaultdict[tuple[str | None, str], deque[Activity]] = defaultdict(deque)
        if past.parent and (resumed := past.own[0].known("from_step")) in past.parent.activities:
            for each in reusable(past.parent, resumed).values():
                if each.last.position not in past.index:
                    self._reusable[each.start.within, repr(each.name)].append(each)

    def _create(self, given: Opening) -> Any:
        if "subject" not in given:
            raise NotFoundError("there is no such run. To start one, give its subject: a person, several, or None")
        journal = self.journal
        journal.subjects = people_of(given["subject"])
        journal.purpose = names.code(given.get("purpose", DEFAULT_PURPOSE), "purpose")
        started = v.RunStarted(input=plain(given.get("input")), program=given.get("program"), purpose=journal.purpose)
        journal.record(self.scope, started, people=set(journal.subjects))
        return started.input

    def _reopen(self, given: Opening) -> Any:
        journal = self.journal
        root = require_run(journal.history).require()
        journal.subjects, journal.correlation = root.people, correlation_of(root)
        journal.purpose = purpose_of(root)
        journal.actor = journal.actor or (actor if isinstance(actor := root.event.actor, str) else None)
        journal.replayed(self.scope, root)
        for what, same in {
            "subject": "subject" not in given or people_of(given["subject"]) == root.people,
            "input": "input" not in given or alike(plain(given["input"]), root["input"]),
            "purpose": given.get("purpose", journal.purpose) == journal.purpose,
        }.items():
            if not same:
                raise ChangedError(f"the run was started with another {what}: give the new run a name of its own")
        if journal.conversation and journal.history.settled:
            self.scope.cause = journal.entry(journal.history.settled).event.id
        return plain(root["input"])

    def close(self, error: BaseException | None, result: Any) -> None:
        """Record how the run stands, unless the log says so already."""
        journal = self.journal
        if error is None:
            if skipped := [each for each in self._doubtful if not self._passed(each)] or self._broken_off():
                self.close(doubt := InDoubtError(skipped[0].last.position), None)
                raise doubt
            if journal.last != v.RunCompleted.event_name:
                journal.record(self.scope, v.RunCompleted(result=plain(result)))
            if journal.conversation:
                journal.hand_back()
            return
        ending: v.RunEvent
        if isinstance(error, ApprovalPendingError):
            ending = v.RunPaused(status="waiting", intent=error.intent)
        elif isinstance(error, InDoubtError):
            ending = v.RunPaused(status="in_doubt")
        elif isinstance(error, Exception) and not isinstance(error, HALTS):
            ending = v.RunFailed(error=described(error))
        else:
            return
        # The program's own error matters more than one from recording it.
        with suppress(CenotaphError):
            last = journal.catch_up().own[-1]
            if not (isinstance(ending, v.RunPaused) and last.is_a(v.RunPaused) and last["status"] == ending.status):
                journal.record(Scope(journal, None, last.event.id), ending)

    # Steps

    @contextmanager
    def alone(self, scope: Scope, name: str) -> Iterator[None]:
        """Raises: ConflictError: The step is a conversation's turn, which is being answered."""
        if not self._is_turn(scope):
            yield
            return
        if self._under_way.setdefault(name, own := object()) is not own:
            raise ConflictError("that turn is being answered: deliver it again when it has ended")
        try:
            yield
        finally:
            del self._under_way[name]

    def _is_turn(self, scope: Scope) -> bool:
        return self.journal.conversation and scope.ref is None

    def begin_step(
        self, scope: Scope, name: str, inputs: list[Any], needs: Sequence[str] | None, people: set[str] | None
    ) -> tuple[UUID, Entry | None]:
        """The step's ref, and its end if it has one."""
        journal, needs = self.journal, [needs] if isinstance(needs, str) else needs
        if not self._steps.keys() >= set(needs or ()):
            raise InputError("`needs` names a step that has not begun")
        refs = None if needs is None else [self._steps[each] for each in needs]
        started = v.StepStarted(ref=new_ref(), name=name, input=inputs, needs=refs)

        def same(entry: Entry) -> bool:
            return alike(entry["input"], inputs)

        if self._is_turn(scope) and name in self._turns:
            self._offer_again(CallKey.of(None, started), self._turns[name], same)
        found = journal.replay(scope, started, same)
        if self._reuse(scope, started, found):
            found = found or journal.replay(scope, started, same)
        if found is None:
            journal.record(scope, started, people=people and journal.people | people)
        ref = self._steps[name] = UUID(found.ref) if found else started.ref
        if self._is_turn(scope):
            self._turns[name] = str(ref)
        step = found and journal.history.activities[str(ref)]
        return ref, journal.replayed(scope, step.last) if step and step.status == "done" else None

    def _offer_again(self, key: CallKey, ref: str, same: Callable[[Entry], bool]) -> None:
        """A turn that is delivered twice is answered once, whether or not the run was closed in between."""
        journal = self.journal
        journal.refresh()
        start, waiting = journal.catch_up().activities[ref].start.require(), journal.unreplayed.of(key)
        if not waiting and same(start):
            waiting.append(start.position)
            journal.unreplayed.renew(journal.history, ref)

    def _reuse(self, scope: Scope, started: v.StepStarted, begun: Entry | None) -> bool:
        """Take a step over from the parent, if it has the same inputs and depends on nothing that ran again."""
        journal, needs = self.journal, None if started.needs is None else [str(each) for each in started.needs]
        waiting = self._reusable[scope.ref, repr(started.name)]
        for step in waiting:
            start = journal.entry(step.start.position).require()
            if start.ref == begun.ref if begun else alike([start["input"], start["needs"]], [started.input, needs]):
                waiting.remove(step)
                known = start.position in journal.catch_up().index
                journal.record(scope, v.StepReused(ref=UUID(start.ref)))
                journal.catch_up()
                if not known:
                    journal.unreplayed.of(CallKey.of(scope.ref, started)).append(start.position)
                return True
        return False

    # Tool calls

    def begin_call(self, scope: Scope, called: v.ToolCalled, people: set[str], *, in_order: bool) -> Begun:
        journal = self.journal

        def same(entry: Entry) -> bool:
            return alike([entry["arguments"], entry["call_id"]], [called.arguments, called.call_id])

        if (found := journal.replay(scope, called, same)) is None:
            self._require_no_repeat(called, in_order=in_order)
            return Begun(called, journal.record(scope, called, people=journal.people | people), None)
        call = journal.history.activities[found.ref or ""]
        last = journal.replayed(scope, next((each for each in call.later if each.is_a(v.ToolReturned)), call.last))
        return Begun(called.model_copy(update={"ref": UUID(found.ref)}), found.position, last)

    def _require_no_repeat(self, called: v.ToolCalled, *, in_order: bool) -> None:
        """A step that was renamed or moved does not find its record, and would make its calls a second time."""
        for each in self._broken_off():
            if each.name == called.name and alike(each.start.known("arguments"), called.arguments):
                raise InDoubtError(each.last.position)
        strict = in_order and not self.journal.conversation
        effects = self._effects[repr(called.name)]
        effects[:] = (each for each in effects if not self._passed(each))
        for each in effects:
            if strict or alike(each.start.known("arguments"), called.arguments):
                raise ChangedError(
                    f"the run called this tool at position {each.start.position}, in a step that the program has not "
                    "come to this time: resume from that step, or start a new run"
                )

    def _broken_off(self) -> list[Activity]:
        doubtful = self.journal.catch_up().doubtful if self.abandoned else {}
        return [doubtful[ref] for ref in self.abandoned if ref in doubtful]

    def _passed(self, call: Activity) -> bool:
        """Whether the program has replayed a call, or something finished that holds it."""
        taken, outer = self.journal.taken, call
        while around := self.journal.history.activities.get(outer.start.within or ""):
            if (outer := around).status == "done" and outer.last.position in taken:
                return True
        return call.start.position in taken
