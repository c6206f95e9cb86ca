"""`store.governance`."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeAlias, TypeVar
from uuid import UUID

from cenotaph.errors import ApprovalPendingError, ContractError, CorruptError, InputError
from cenotaph.governance import evidence, tokens
from cenotaph.governance.administration import Administration
from cenotaph.governance.deciding import Inputs
from cenotaph.governance.declarations import OWN
from cenotaph.governance.decorator import Arguments, gated, start_in_thread
from cenotaph.governance.evidence import Proposal, Replay
from cenotaph.governance.gate import Gate, refusal
from cenotaph.governance.intents import Call, Case, Intent, Request, reason_text
from cenotaph.governance.policy import PolicySet, load_policies
from cenotaph.governance.protocol import Protocol, call_key
from cenotaph.governance.providers import Provider, consult
from cenotaph.governance.tasks import Identity, Task
from cenotaph.log import names
from cenotaph.log.events import DEFAULT_PURPOSE
from cenotaph.proofs.control import Contract, Decision

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

Ref = UUID | str | int
"""An intent's id, or its position."""

FromArguments: TypeAlias = T | Callable[[dict[str, Any]], T]

_POLL_SECONDS = 0.2


class Governance(Administration):
    def __init__(self, gate: Gate) -> None:
        super().__init__(gate)
        self.providers: dict[str, Provider] = {}

    # Intents

    def position(self) -> int:
        """The end of the log. Take it before looking at the world, and give it as the intent's `seen`."""
        return self._gate.log.records.size()

    def propose(self, intent: Intent) -> Proposal:
        """Record an intent and decide it. If it is `allowed`, `contract` gives its token."""
        return self.propose_all([intent])[0]

    def propose_all(self, intents: Iterable[Intent]) -> list[Proposal]:
        """Several intents in one transaction, each decided on what the ones before it did."""
        asked = [(request, consult(self.providers, request)) for request in map(_request, intents)]
        cases, now = self._gate.run(lambda protocol: (protocol.propose_all(asked), protocol.time))
        return [evidence.describe(case, now) for case in cases]

    def _consult(self, position: int) -> Inputs:
        return consult(self.providers, self._gate.find(position)[0].request()) if self.providers else Inputs()

    def explain(self, intent: Ref) -> Proposal:
        """Where an intent stands, and its whole story."""
        return self._gate.describe(intent)

    # Approvals

    def approvals(self) -> list[Proposal]:
        """The intents that await approval, oldest first.

        An operation of Cenotaph's own is also listed, as `approved`, if it was interrupted before it was carried out.
        """
        _, now = self._gate.journal()
        return [evidence.describe(case, now) for case, _ in self._gate.unfinished() if case.readable]

    def grant(self, intent: Ref, *, by: str, reason: str) -> Proposal:
        """Approve an intent. One of Cenotaph's own operations is carried out as soon as it has its quorum.

        If that is interrupted, grant it again.
        """
        proposal = self.explain(intent)
        own = proposal.action.startswith(OWN)
        if not (own and proposal.status == "approved"):
            proposal = self._vote(intent, by, reason, granted=True)
        return self._take_up(proposal) if own else proposal

    def deny(self, intent: Ref, *, by: str, reason: str) -> Proposal:
        return self._vote(intent, by, reason, granted=False)

    def _vote(self, intent: Ref, by: str, reason: str, *, granted: bool) -> Proposal:
        by, reason = names.subject(by, "approver"), reason_text(reason)
        return self._change(intent, lambda protocol, case: protocol.approve(case, by, reason, granted=granted))

    def _change(self, intent: Ref, work: Callable[[Protocol, Case], object]) -> Proposal:
        self._gate.run(lambda protocol: work(protocol, Case.find(protocol.journal, str(intent))))
        return self.explain(intent)

    def _take_up(self, proposal: Proposal) -> Proposal:
        """Turn an approval into a contract, or put on the record that its time ran out."""
        if proposal.status == "approved" and proposal.action in self._gate.operations:
            self._gate.operations[proposal.action](proposal.position)
            return self.explain(proposal.id)
        if proposal.status == "approved" or (proposal.status == "denied" and proposal.quorum):
            inputs = self._consult(proposal.position) if proposal.status == "approved" else Inputs()
            return self._change(proposal.id, lambda protocol, case: protocol.settle(case, inputs))
        return proposal

    def wait(self, intent: Ref, timeout: float | None = None) -> Proposal:
        """Wait until an intent is decided, or for `timeout` seconds. Any process can take up the wait."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        records, proposal = self._gate.log.records, self._take_up(self.explain(intent))
        if proposal.status == "awaiting_approval" and timeout != 0:
            with closing(records.database.watch(records.tenant)) as watch:
                while proposal.status == "awaiting_approval" and (left := deadline - time.monotonic()) > 0:
                    watch.wait(min(left, _POLL_SECONDS))
                    proposal = self._take_up(self.explain(intent))
        return proposal

    async def wait_async(self, intent: Ref, timeout: float | None = None) -> Proposal:
        """`wait`, holding no thread or connection in between."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            proposal = await asyncio.to_thread(self.wait, intent, 0)
            if proposal.status != "awaiting_approval" or (left := deadline - time.monotonic()) <= 0:
                return proposal
            await asyncio.sleep(min(left, _POLL_SECONDS))

    # Contracts

    def contract(self, intent: Ref) -> str:
        """The signed token of an allowed intent. Whoever holds it can redeem it, once."""
        proposal = self._take_up(self.explain(intent))
        case, _ = self._gate.find(proposal.position)
        contract, decision, call = case.last(Contract), case.last(Decision), case.call()
        if proposal.status != "allowed" or not (contract and decision) or proposal.action.startswith(OWN):
            raise refusal(proposal)
        # Decisions are not signed, so one is worked out again before a signature vouches for it.
        _, answer, policies = evidence.decide_again(case.journal.view, decision)
        if isinstance(answer, str):
            raise ContractError(f"something that the decision rested on was {answer}", case.id)
        assert isinstance(call, Call)
        if (
            answer.verdict != "allow"
            or contract.body.expires > decision.record.time + policies.contract_seconds * 10**6
        ):
            raise CorruptError("the log does not bear this decision out", decision.record.position)
        key = call_key(case.journal, case.keys, case.body.purpose, call.encode()).hex()
        claims = {"jti": str(case.id), "exp": contract.body.expires // 10**6, "action": call.action}
        return tokens.sign(self._gate.log, tokens.CONTRACT, claims | {"key": key, "digest": case.body.call.hex()})

    def redeem(
        self,
        token: str,
        action: str,
        *,
        resources: Sequence[str] = (),
        arguments: Mapping[str, Any] | None = None,
        identity: Identity | None = None,
    ) -> Task:
        """Use a contract up for exactly this call, if the policy still allows it.

        Raises:
            DeniedError: It is altered, expired, revoked, used, for another call, or no longer allowed.
        """
        log = self._gate.log
        key = log.view().state.trust.verifier_key(log.records.size())
        intent = tokens.check_contract(token, key, action, resources=resources, arguments=arguments)
        return self._redeem(self._gate.find(intent)[0].position, identity)

    def _redeem(self, position: int, identity: Identity | None) -> Task:
        inputs = self._consult(position)

        def work(protocol: Protocol) -> Case | None:
            case = Case.at(protocol.journal, position)
            return case if protocol.redeem(case, inputs) else None

        case = self._gate.run(work)
        if case is None:
            raise refusal(self.explain(position))
        return Task(self._gate, case, identity)

    def _begin(self, request: Request, identity: Identity | None) -> Task:
        """Propose and redeem in one transaction, so that no rival can come between the two."""
        inputs = consult(self.providers, request)

        def work(protocol: Protocol) -> tuple[Case, bool]:
            case = protocol.propose(request, inputs)
            return case, case.status(protocol.time) == "allowed" and protocol.redeem(case, inputs)

        case, redeemed = self._gate.run(work)
        if not redeemed:
            raise refusal(evidence.describe(case, case.steps[-1].record.time))
        return Task(self._gate, case, identity)

    def revoke(self, intent: Ref, *, by: str | None, reason: str) -> Proposal:
        """End a contract that is not redeemed, an intent that is waiting, or a task that outlived its contract."""
        reason = reason_text(reason)
        return self._change(intent, lambda protocol, case: protocol.revoke(case, by, reason))

    def gate(
        self,
        action: str,
        *,
        actor: FromArguments[str],
        subject: FromArguments[str | Sequence[str] | None],
        resources: FromArguments[Sequence[str]] = (),
        purpose: str = DEFAULT_PURPOSE,
        seen: FromArguments[int | None] = None,
        wait: float | None = 0,
        identity: Identity | None = None,
    ) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Decorate a function, sync or async, so that it runs only under a contract for its exact arguments.

        A call raises `DeniedError`, or `ApprovalPendingError` after `wait` seconds. The same call, made again once
        it is approved, goes ahead.
        """

        def first(arguments: Arguments) -> Task:
            given = {"actor": actor, "subject": subject, "resources": resources, "seen": seen}
            call = Call.of(action, (), arguments)
            values: dict[str, Any] = {name: each(arguments) if callable(each) else each for name, each in given.items()}
            return self._begin(_request(Intent(action, arguments=call.arguments, purpose=purpose, **values)), identity)

        def then(proposal: Proposal) -> Task:
            if proposal.status != "allowed":
                raise refusal(proposal)
            return self._redeem(proposal.position, identity)

        def begin(arguments: Arguments) -> Task:
            try:
                return first(arguments)
            except ApprovalPendingError as pending:
                intent = str(pending.intent)
            return then(self.wait(intent, wait))

        async def begin_async(arguments: Arguments) -> Task:
            try:
                return await start_in_thread(partial(first, arguments))
            except ApprovalPendingError as pending:
                intent = str(pending.intent)
            return await start_in_thread(partial(then, await self.wait_async(intent, wait)))

        return lambda function: gated(function, begin, begin_async)

    # Evidence

    def replay(self, *, progress: Callable[[int, int], None] | None = None) -> Replay:
        """Decide everything again from the log, and report where the record differs."""
        return evidence.replay(self._gate.log, None, progress)

    def simulate(self, draft: PolicySet | str | Path, *, progress: Callable[[int, int], None] | None = None) -> Replay:
        """The past decisions that a draft would have given another verdict, each on the history as it was."""
        return evidence.replay(
            self._gate.log, draft if isinstance(draft, PolicySet) else load_policies(draft), progress
        )


def _request(intent: Intent) -> Request:
    request = Request.of(intent)
    if request.call.action.startswith(OWN):
        raise InputError(f"actions that start with {OWN} are proposed by the operations that they stand for")
    return request
