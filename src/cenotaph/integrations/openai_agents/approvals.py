"""The SDK's tool approvals as intents: policies and people decide them, and each runs once, under a contract."""

import asyncio
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any
from uuid import UUID

from agents import Agent, Runner, RunResult, RunState, ToolApprovalItem, TResponseInputItem

from cenotaph.agents.backend import Redeemed
from cenotaph.errors import ApprovalPendingError, ConflictError, DeniedError, InputError, NotFoundError
from cenotaph.governance.evidence import Proposal
from cenotaph.governance.intents import Intent
from cenotaph.integrations.openai_agents.outcomes import Outcomes
from cenotaph.integrations.openai_agents.session import CenotaphSession
from cenotaph.log.events import Event

Resources = Callable[[str, dict[str, Any]], Sequence[str]]
Options = dict[str, Any]


def _arguments(item: ToolApprovalItem) -> dict[str, Any]:
    """What the approver sees. For a shell or a patch, that is the whole call."""
    raw = item.raw_item if isinstance(item.raw_item, dict) else item.raw_item.model_dump(mode="json")
    if "arguments" not in raw:
        return raw
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(item.arguments or "{}"), dict):
            return arguments
    raise InputError("the arguments are not a JSON object")


def _waiting(proposals: dict[str, Proposal]) -> list[str]:
    return [call for call, proposal in proposals.items() if proposal.status == "awaiting_approval"]


def _account(proposal: Proposal) -> str:
    """What the model is told of a call that is not made now."""
    steps = {chapter.kind: chapter for chapter in proposal.story}
    if proposal.status == "succeeded":
        result = steps["outcome"].details
        return "The call was made." if result is None else result if isinstance(result, str) else json.dumps(result)
    if "redemption" in steps:
        return "The call was started and did not report success. It may or may not have taken effect."
    if proposal.status == "denied":
        return f"The call was denied, and not made. {proposal.why}"
    return f"The call was not made: its permission is {proposal.status}."


class GovernedRunner:
    """Runs an agent on a session. Every tool call that `needs_approval` is proposed as an intent of `actor`.

    `resources` names what a call touches, from the tool's name and the arguments.
    """

    def __init__(
        self, agent: Agent[Any], session: CenotaphSession, *, actor: str, resources: Resources = lambda *_: ()
    ) -> None:
        self._agent, self._session, self._actor, self._resources = agent, session, actor, resources
        self._governance = session.store.governance

    async def run(
        self,
        input: str | list[TResponseInputItem],  # noqa: A002
        *,
        wait: float | None = 0,
        **options: Any,
    ) -> RunResult:
        """`Runner.run`, with its options.

        Raises:
            ApprovalPendingError: Nobody decided within `wait` seconds. Any process can `resume` later.
            ConflictError: The session has a paused run.
        """
        if await self._session.paused():
            raise ConflictError("the session has a paused run: resume it, or clear the session")
        result = await Runner.run(self._agent, input, session=self._session, **options)
        if not result.interruptions:
            return result
        await self._pause(self._session, result, {}, options)
        return await self.resume(wait=wait, **options)

    async def resume(self, *, wait: float | None = 0, **options: Any) -> RunResult:
        """Go on with the paused run. A call that was already made is not made again.

        Raises:
            ApprovalPendingError: As for `run`.
            NotFoundError: No run is paused.
            ConflictError: A call is under way elsewhere, or is in doubt.
        """
        while paused := await self._session.paused():
            if result := await self._advance(paused, await self._decisions(paused.data, wait), options):
                return result
        raise NotFoundError("the session has no paused run")

    async def _pause(
        self, session: CenotaphSession, result: RunResult, waiting: dict[str, Any], options: Options
    ) -> None:
        # A call can differ once it is saved and loaded, and the loaded one is what will run.
        saved = result.to_state().to_json()
        state = await self._load(saved, options)
        calls = {
            str(item.call_id): waiting.get(str(item.call_id)) or await asyncio.to_thread(self._propose, item)
            for item in state.get_interruptions()
        }
        new = [UUID(each["intent"]) for call, each in calls.items() if call not in waiting and "intent" in each]
        await session.pause(saved, calls, new)

    async def _load(self, saved: dict[str, Any], options: Options) -> RunState[Any]:
        return await RunState.from_json(self._agent, deepcopy(saved), context_override=options.get("context"))

    def _propose(self, item: ToolApprovalItem) -> dict[str, str]:
        name, session = item.qualified_name or "tool", self._session
        try:
            arguments = _arguments(item)
            resources = self._resources(name, arguments)
            intent = Intent(
                name,
                actor=self._actor,
                subject=session.subject,
                purpose=session.purpose,
                resources=resources,
                arguments=arguments,
            )
            return {"intent": str(session.propose(intent).id)}
        except InputError as error:
            return {"refusal": f"The call was not made: {error}."}

    async def _advance(self, paused: Event, proposals: dict[str, Proposal], options: Options) -> RunResult | None:
        """Act on the calls that are decided, and run on. None: the run has paused again."""
        # It is read once more, since the person may have been forgotten during the wait.
        if not (current := await self._session.paused()) or current.id != paused.id:
            return None
        state = await self._load(current.metadata, options)
        waiting = {call: current.data[call] for call in _waiting(proposals)}
        async with Outcomes(options.get("hooks")) as outcomes:
            for item in state.get_interruptions():
                if (call := str(item.call_id)) in waiting:
                    continue
                refusal = current.data[call].get("refusal")
                if any(proposals[other].id == proposals[call].id for other in outcomes.tasks if not refusal):
                    refusal = "This call was not made, since it is the same as another."
                verdict = refusal or await asyncio.to_thread(self._redeem, proposals[call], item)
                if isinstance(verdict, str):
                    state.reject(item, rejection_message=verdict)
                else:
                    outcomes.tasks[call] = await verdict.__aenter__()
                    state.approve(item)
            session = await self._session.take_up(paused)
            options = options | {"hooks": outcomes, "session": session}
            result = await Runner.run(self._agent, state, **options)
            await outcomes.note_skipped(result)
        if result.interruptions:
            await self._pause(session, result, waiting, options)
            return None
        await session.unpause()
        return result

    async def _decisions(self, calls: dict[str, Any], wait: float | None) -> dict[str, Proposal]:
        """Once there is a call to act on. The others go on waiting, so that no contract runs out for their sake."""
        intents = {call: each["intent"] for call, each in calls.items() if "intent" in each}
        proposals = {call: await self._governance.wait_async(intent, 0) for call, intent in intents.items()}
        if len(_waiting(proposals)) == len(calls):
            first = next(iter(calls))
            proposals[first] = await self._governance.wait_async(intents[first], wait)
            if proposals[first].status == "awaiting_approval":
                raise ApprovalPendingError(proposals[first].why, proposals[first].id)
        for proposal in proposals.values():
            if proposal.status == "running":
                raise ConflictError(
                    f"the call of intent {proposal.id} was started and has no recorded end: it is under way elsewhere, "
                    "or in doubt. If its process died, revoke the intent once its contract has run out, and resume"
                )
        return proposals

    def _redeem(self, proposal: Proposal, item: ToolApprovalItem) -> Redeemed | str:
        """The task to make the call under, or what to tell the model."""
        if proposal.status != "allowed":
            return _account(proposal)
        # These come from the call that will run, so a contract for any other arguments is refused.
        name, arguments = item.qualified_name or "tool", _arguments(item)
        try:
            token = self._governance.contract(proposal.id)
            return self._governance.redeem(token, name, resources=self._resources(name, arguments), arguments=arguments)
        except DeniedError as error:
            if "redemption" in (chapter.kind for chapter in self._governance.explain(proposal.id).story):
                raise ConflictError(f"the call of intent {proposal.id} was taken up elsewhere") from None
            return f"The call was denied, and not made. {error.why}"
