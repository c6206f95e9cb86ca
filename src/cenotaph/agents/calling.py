"""One tool call, from wherever it had got to. An effect starts only after the log says that it may have."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from uuid import UUID

from cenotaph.agents import vocabulary as v
from cenotaph.agents.backend import Redeemed
from cenotaph.agents.drivers import Blocking
from cenotaph.agents.entries import Entry
from cenotaph.agents.errors import ChangedError, InDoubtError, RunTakenError, UnreadableError
from cenotaph.agents.family import Attempt, Family
from cenotaph.agents.journal import Scope, alike, plain
from cenotaph.agents.tools import Tool
from cenotaph.errors import ApprovalPendingError, ConflictError, DeniedError, InputError, StaleSourceError
from cenotaph.governance.decorator import deriving, held_back
from cenotaph.governance.intents import Intent

if TYPE_CHECKING:
    from cenotaph.governance.evidence import Proposal

T = TypeVar("T")

current: ContextVar[Scope | None] = ContextVar("cenotaph_scope", default=None)

HALTS = (ApprovalPendingError, InDoubtError, ChangedError, RunTakenError, UnreadableError)
"""These stop a run, and are no failure of the step or the tool that they pass through."""

_LONGEST_REPR = 10_000


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:_LONGEST_REPR]


class Outcome(NamedTuple):
    position: int
    status: str
    result: Any
    intent: UUID | None

    @classmethod
    def of(cls, entry: Entry) -> "Outcome":
        intent = entry["intent"]
        return cls(entry.position, entry["status"], plain(entry["result"]), UUID(intent) if intent else None)


class Begun(NamedTuple):
    """A tool call as it is recorded."""

    called: v.ToolCalled
    position: int
    last: Entry | None
    """Its outcome, or else its latest event, if an earlier process began it."""


class Calling:
    """`scope` is the call's own line of causes, inside the step that made it."""

    def __init__(self, scope: Scope, driver: Blocking, family: Family, tool: Tool, begun: Begun) -> None:
        self._scope, self._journal, self._driver, self._family = scope, scope.journal, driver, family
        self._tool, self._begun, self._ref, self._arguments = tool, begun, begun.called.ref, begun.called.arguments
        self._intent: UUID | None = None

    async def finish(self, wait: float | None) -> Outcome:
        log, journal, last = self._driver.log, self._journal, self._begun.last
        inherited = last is not None and journal.history.inherited(last)
        if last and last.is_a(v.ApprovalRequested):
            self._intent = UUID(last["intent"])
        if last and last.is_a(v.ToolStarted) and not inherited and (outcome := await self._recover(last)):
            return outcome
        while True:
            if (self._tool.no_resume or inherited) and (outcome := await log(self._repeated)):
                return outcome
            if (self._tool.gate or self._intent) and (refusal := await self._decide(wait)) is not None:
                return await log(self._end, "denied", refusal)
            if (started := await log(self._start)) is not None and (outcome := await self._perform(started)):
                return outcome

    async def _recover(self, started: Entry) -> Outcome | None:
        """Governance knows whether a contract was redeemed, and may have the outcome. None: begin the call again."""
        log = self._driver.log
        if intent := started["intent"]:
            proposal = await log(self._journal.backend.governance.explain, intent)
            self._intent = proposal.id
            if proposal.status == "succeeded":
                return await log(self._end, "done", proposal.story[-1].details)
            if proposal.status == "allowed":
                # It is redeemed once, so a process that is just about to cannot make the call too.
                return await self._perform(started.position)
            if not _redeemed(proposal):
                await log(self._journal.record, self._scope, v.ToolVoided(ref=self._ref))
                return None
        if self._tool.idempotent:
            return None
        raise InDoubtError(started.position)

    def _repeated(self) -> Outcome | None:
        tool = self._tool
        earlier = self._family.earlier(str(self._ref), tool.name, self._arguments, no_resume=tool.no_resume)
        if earlier is None or (tool.idempotent and earlier.last.is_a(v.ToolStarted)):
            return None
        if earlier.last.is_a(v.ToolStarted):
            raise InDoubtError(earlier.last.position)
        return self._echo(earlier)

    def _echo(self, earlier: Attempt) -> Outcome:
        call, last = earlier
        self._journal.show([call.require(), last.require()])
        self._intent = UUID(last["intent"]) if last["intent"] else None
        status, result = last["status"], last["result"]
        if last.is_a(v.ApprovalRequested):
            status, result = "denied", _why(self._journal.backend.governance.explain(last["intent"]))
        same = alike(call["arguments"], self._arguments)
        return self._end(status, result, replayed=True, earlier=call.ref, same_arguments=same)

    async def _decide(self, wait: float | None) -> str | None:
        """None once the call has a contract, or else why it gets none."""
        governance, log = self._journal.backend.governance, self._driver.log
        proposal = self._intent and await self._driver.wait(governance, self._intent, 0)
        # An approval that ran out unused, or that another fork took up, is asked for afresh.
        if not proposal or proposal.status in ("expired", "running", "succeeded", "failed"):
            if not self._tool.gate:
                self._intent = None
                return None
            proposal = await log(self._propose)
        if proposal.status == "awaiting_approval" and wait != 0:
            proposal = await self._driver.wait(governance, proposal.id, wait)
        if proposal.status == "awaiting_approval":
            raise ApprovalPendingError(f"{proposal.why} It awaits approval", proposal.id)
        return _why(proposal) if proposal.status in ("denied", "revoked") else None

    def _propose(self) -> "Proposal":
        journal = self._journal
        journal.refresh()
        if self._intent:
            journal.confirm()
        intent = Intent(
            self._tool.action,
            actor=journal.actor,
            subject=sorted(journal.people) or None,
            resources=self._tool.resources(plain(self._arguments)),
            arguments=self._arguments,
            purpose=journal.purpose,
        )
        proposal = journal.derive(lambda seen: journal.backend.governance.propose(replace(intent, derived_at=seen)))
        self._intent = proposal.id
        if proposal.status == "awaiting_approval":
            journal.record(self._scope, v.ApprovalRequested(ref=self._ref, intent=proposal.id))
        return proposal

    def _start(self) -> int | None:
        """Say that the effect may happen now. None: another run got there first, so look again."""
        if self._tool.idempotent and not self._tool.gate:
            return 0
        claim = self._family.claim if self._tool.no_resume else None
        # A function's own gate chooses its intent, so none here can show that the call was not made.
        started = v.ToolStarted(ref=self._ref, intent=self._intent if self._tool.gate else None)
        try:
            return self._journal.record(self._scope, started, claim=claim)
        except HALTS:
            raise
        except ConflictError:
            if claim is None:
                raise
            return None

    def _redeem(self, started: int) -> Redeemed | Outcome:
        assert self._intent is not None
        governance, resources = self._journal.backend.governance, self._tool.resources(plain(self._arguments))
        try:
            token = governance.contract(self._intent)
            return governance.redeem(token, self._tool.action, resources=resources, arguments=self._arguments)
        except DeniedError:
            proposal = governance.explain(self._intent)
        if _redeemed(proposal):
            raise InDoubtError(started)
        return self._end("denied", _why(proposal))

    async def _perform(self, started: int) -> Outcome | None:
        """None: the function has a gate of its own, which has asked for approval and not let it begin."""
        driver = self._driver
        task = await driver.log(self._redeem, started) if self._tool.gate else None
        if isinstance(task, Outcome):
            return task
        reset = current.set(Scope(self._journal, str(self._ref), self._scope.cause))
        derived = deriving.set(self._derive)
        try:
            async with AsyncExitStack() as stack:
                if task:
                    await stack.enter_async_context(driver.during(task))
                status, result = "done", await driver.call(self._tool.function, **plain(self._arguments))
                if task:
                    task.result = result
        except HALTS as error:
            if not (isinstance(error, ApprovalPendingError) and error.intent and held_back(error, self._tool.function)):
                raise
            if not self._tool.gate:
                self._intent, asked = error.intent, v.ApprovalRequested(ref=self._ref, intent=error.intent)
                await driver.log(self._journal.record, self._scope, asked)
                return None
            status, result = "failed", "The tool has two gates, and was not called. Leave one of them out."
        except DeniedError as error:
            status, result, self._intent = "denied", error.why, error.intent
        except Exception as error:  # noqa: BLE001 - it is recorded, and raised again as a ToolError
            status, result = "failed", described(error)
        finally:
            current.reset(reset)
            deriving.reset(derived)
        try:
            return await driver.log(self._end, status, result)
        except InputError:
            # The effect has happened, so a result that is not JSON must not leave it in doubt.
            return await driver.log(self._end, status, _repr(result))

    def _derive(self, begin: Callable[[int | None], T]) -> T:
        """For a gate inside the tool, which proposes what the tool makes of the run's data."""
        try:
            return self._driver.alone(self._journal.derive, begin)
        except StaleSourceError:
            # The run's log has no new tombstone, so the gate is another log's, whose positions say nothing here.
            return begin(None)

    def _end(self, status: Any, result: Any, **echo: Any) -> Outcome:
        returned = v.ToolReturned(ref=self._ref, status=status, result=plain(result), intent=self._intent, **echo)
        journal, scope = self._journal, self._scope
        position = journal.record(scope, returned) if echo else journal.report(scope, self._begun.position, returned)
        return Outcome(position, status, returned.result, self._intent)


def _repr(result: object) -> str:
    try:
        return repr(result)[:_LONGEST_REPR]
    except Exception:  # noqa: BLE001 - a result's own method may raise anything
        return object.__repr__(result)


def _why(proposal: "Proposal") -> str:
    return proposal.why if proposal.status == "denied" else f"The intent is {proposal.status}."


def _redeemed(proposal: "Proposal") -> bool:
    return any(chapter.kind == "redemption" for chapter in proposal.story)
