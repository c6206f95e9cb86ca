"""Intents and contracts. The library trusts whoever calls it, so whose an intent is gets checked here."""

import asyncio
from time import monotonic
from typing import Any

from msgspec.structs import asdict

from cenotaph.client import desk
from cenotaph.client import governance as api
from cenotaph.client.governance import RemoteGovernance, Started
from cenotaph.errors import ConflictError, ContractError, ForbiddenError
from cenotaph.governance import tokens
from cenotaph.governance.declarations import OWN
from cenotaph.governance.evidence import Proposal
from cenotaph.governance.gate import refusal
from cenotaph.governance.gating import POLL_SECONDS, checked
from cenotaph.governance.intents import Intent
from cenotaph.governance.tasks import Task, conclude
from cenotaph.log import names
from cenotaph.proofs.control import Outcome, Redemption
from cenotaph.service import visibility
from cenotaph.service.access import Caller
from cenotaph.service.api.routing import serves
from cenotaph.service.api.watching import Watch

_NOT_OWN = "the intent is someone else's"


def _intent(caller: Caller, asked: api.NewIntent) -> Intent:
    return Intent(actor=caller.actor, **asdict(asked))


def _own(caller: Caller, intent: str, *unless: str) -> Proposal:
    """The intent, if it is the caller's or they have one of these permissions."""
    proposal = caller.store.governance.explain(intent)
    if proposal.actor != caller.actor and not any(map(caller.may, unless)):
        raise ForbiddenError(_NOT_OWN)
    return proposal


@serves(api.PROPOSE)
def propose(caller: Caller, asked: api.NewIntent) -> Proposal:
    return caller.store.governance.propose(_intent(caller, asked))


@serves(api.PROPOSE_ALL)
def propose_all(caller: Caller, asked: api.NewIntents) -> list[Proposal]:
    return caller.store.governance.propose_all([_intent(caller, each) for each in asked.intents])


@serves(RemoteGovernance.explain)
def explain(caller: Caller, intent: str) -> Proposal:
    for proposal in visibility.intents(caller, [caller.store.governance.explain(intent)]):
        return proposal
    raise ForbiddenError(_NOT_OWN)


@serves(RemoteGovernance.approvals)
def approvals(caller: Caller, asked: Any) -> list[Proposal]:
    # A writer's page is counted among their own.
    limit = asked.limit if any(map(caller.may, ("approve", "privacy", "audit", "read"))) else None
    return visibility.intents(caller, caller.store.governance.approvals(asked.after, limit))[: asked.limit]


@serves(desk.EFFECTS)
def effects(caller: Caller, intent: str) -> list[str]:
    proposal = _own(caller, intent, "approve", "privacy")
    caller.record_read("intents", [proposal.position])
    return caller.store.privacy.effects(proposal)


@serves(api.WAIT)
async def wait(caller: Caller, asked: api.Wait, intent: str) -> Proposal:
    governance, deadline = caller.store.governance, monotonic() + asked.timeout

    def look() -> tuple[int, Proposal]:
        caller.confirm()
        return governance.position(), governance.wait(intent, 0)

    await caller.run(_own, caller, intent, "approve", "privacy")
    while True:
        position, proposal = await caller.run(look)
        if proposal.status != "awaiting_approval" or (left := deadline - monotonic()) <= 0:
            return proposal
        # A busy log would otherwise have every waiter look again at each poll.
        await asyncio.gather(asyncio.sleep(min(left, POLL_SECONDS)), Watch.of(caller).past(position, left))


@serves(RemoteGovernance.revoke)
def revoke(caller: Caller, asked: Any, intent: str) -> Proposal:
    proposal = _own(caller, intent, "approve", "privacy")
    own = proposal.actor == caller.actor and caller.may("propose")
    if proposal.status == "running" or not (own or (proposal.action in visibility.DESK and caller.may("privacy"))):
        caller.require("approve")
    return caller.store.governance.revoke(intent, actor=caller.actor, reason=asked.reason)


@serves(RemoteGovernance.contract)
def contract(caller: Caller, intent: str) -> str:
    return caller.store.governance.contract(_own(caller, intent).position)


def _started(task: Task) -> Started:
    """The task goes on in the caller's process."""
    return Started(task.intent, task.expires)


@serves(api.BEGIN)
def begin(caller: Caller, asked: api.NewIntent) -> Started:
    return _started(caller.store.governance._begin(checked(_intent(caller, asked)), None))


@serves(api.REDEEM)
def redeem(caller: Caller, asked: api.Redeem) -> Started:
    governance = caller.store.governance
    return _started(
        governance.redeem(asked.contract, asked.action, resources=asked.resources, arguments=asked.arguments)
    )


@serves(api.REDEEM_OWN)
def redeem_own(caller: Caller, intent: str) -> Started:
    proposal = _own(caller, intent)
    if proposal.action.startswith(OWN):
        raise ForbiddenError("Cenotaph carries out its own operations itself")
    if proposal.status == "approved":
        proposal = caller.store.governance.wait(intent, 0)
    if proposal.status in ("awaiting_approval", "denied"):
        raise refusal(proposal)
    return _started(caller.store.governance._redeem(proposal.position, None))


@serves(api.FINISH)
def finish(caller: Caller, asked: api.Outcome, intent: str) -> None:
    gate = caller.store.wiring().offices.gate
    error = None if asked.error is None else names.code(asked.error, "error")
    case, _ = gate.find(intent)
    if case.journal.name(case.actor) != caller.actor:
        if asked.contract is None or not (redemption := case.last(Redemption)):
            raise ForbiddenError(f"{_NOT_OWN}: only whoever holds its redeemed contract may finish it")
        key = case.journal.view.state.trust.verifier_key(redemption.record.position)
        if tokens.intent_of(asked.contract, key) != case.id:
            raise ContractError("the contract is altered, or is for another intent", case.id)
    try:
        conclude(gate, case.position, error, asked.result)
    except ConflictError:
        # The same outcome again is a retry.
        outcome = gate.find(intent)[0].last(Outcome)
        if outcome is None or outcome.body.error != error:
            raise
