"""`store.governance`."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from cenotaph.errors import ContractError, CorruptError
from cenotaph.governance import evidence
from cenotaph.governance.administration import Administration
from cenotaph.governance.credentials import Tokens
from cenotaph.governance.deciding import Inputs
from cenotaph.governance.declarations import OWN
from cenotaph.governance.evidence import Proposal, Replay
from cenotaph.governance.gate import Gate, refusal
from cenotaph.governance.gating import POLL_SECONDS, Gating, Ref, checked
from cenotaph.governance.intents import Call, Case, Intent, Request, reason_text
from cenotaph.governance.policy import PolicySet
from cenotaph.governance.policy_files import load_policies
from cenotaph.governance.protocol import Protocol, call_key
from cenotaph.governance.providers import Provider, consult
from cenotaph.governance.tasks import Identity, Task, conclude
from cenotaph.log import names
from cenotaph.log.events import moment
from cenotaph.proofs.control import Contract, Decision


class Governance(Administration, Gating):
    def __init__(self, gate: Gate, tokens: Tokens) -> None:
        super().__init__(gate)
        self.tokens = tokens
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
        asked = [(request, consult(self.providers, request)) for request in map(checked, intents)]
        cases, now = self._gate.run(lambda protocol: (protocol.propose_all(asked), protocol.time))
        return [evidence.describe(case, now) for case in cases]

    def _consult(self, position: int) -> Inputs:
        return consult(self.providers, self._gate.find(position)[0].request()) if self.providers else Inputs()

    def explain(self, intent: Ref) -> Proposal:
        """Where an intent stands, and its whole story."""
        return self._gate.describe(intent)

    # Approvals

    def approvals(self, after: int = 0, limit: int | None = None) -> list[Proposal]:
        """The intents that await approval, oldest first. `after` is a position.

        An operation of Cenotaph's own is also listed, as `approved`, if it was interrupted before it was carried out.
        """
        _, now = self._gate.journal()
        waiting = (case for case, _ in self._gate.unfinished(after) if case.readable)
        return [evidence.describe(case, now) for case in islice(waiting, limit)]

    def grant(self, intent: Ref, *, actor: str, reason: str) -> Proposal:
        """Approve an intent. One of Cenotaph's own operations is carried out as soon as it has its quorum.

        If that is interrupted, grant it again.
        """
        proposal = self.explain(intent)
        own = proposal.action.startswith(OWN)
        if not (own and proposal.status == "approved"):
            proposal = self._vote(intent, actor, reason, granted=True)
        return self._take_up(proposal) if own else proposal

    def deny(self, intent: Ref, *, actor: str, reason: str) -> Proposal:
        return self._ended(self._vote(intent, actor, reason, granted=False))

    def _ended(self, proposal: Proposal) -> Proposal:
        """What one of Cenotaph's own operations kept sealed has no more use."""
        if proposal.action.startswith(OWN):
            self._gate.after_release()
        return proposal

    def _vote(self, intent: Ref, actor: str, reason: str, *, granted: bool) -> Proposal:
        actor, reason = names.subject(actor, "approver"), reason_text(reason)
        return self._change(intent, lambda protocol, case: protocol.approve(case, actor, reason, granted=granted))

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
                    watch.wait(min(left, POLL_SECONDS))
                    proposal = self._take_up(self.explain(intent))
        return proposal

    # Contracts

    def contract(self, intent: Ref) -> str:
        """The signed token of an allowed intent. Whoever holds it can redeem it, once."""
        from cenotaph.governance import tokens  # Here and below, because PyJWT is slow to import.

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
        from cenotaph.governance import tokens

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
        return self._task(case, identity)

    def _begin(self, request: Request, identity: Identity | None) -> Task:
        """Propose and redeem in one transaction, so that no rival can come between the two."""
        inputs = consult(self.providers, request)

        def work(protocol: Protocol) -> tuple[Case, bool]:
            [case] = protocol.propose_all([(request, inputs)])
            return case, case.status(protocol.time) == "allowed" and protocol.redeem(case, inputs)

        case, redeemed = self._gate.run(work)
        if not redeemed:
            raise refusal(evidence.describe(case, case.steps[-1].record.time))
        return self._task(case, identity)

    def _task(self, case: Case, identity: Identity | None) -> Task:
        expires = moment(case.each(Contract)[-1].body.expires)
        return Task(case.id, expires, partial(conclude, self._gate, case.position), identity)

    def revoke(self, intent: Ref, *, actor: str | None, reason: str) -> Proposal:
        """End a contract that is not redeemed, an intent that is waiting, or a task that outlived its contract."""
        reason = reason_text(reason)
        return self._ended(self._change(intent, lambda protocol, case: protocol.revoke(case, actor, reason)))

    # Evidence

    def replay(self, *, progress: Callable[[int, int], None] | None = None) -> Replay:
        """Decide everything again from the log, and report where the record differs."""
        return evidence.replay(self._gate.log, None, progress)

    def simulate(self, draft: PolicySet | str | Path, *, progress: Callable[[int, int], None] | None = None) -> Replay:
        """The past decisions that a draft would have given another verdict, each on the history as it was."""
        return evidence.replay(
            self._gate.log, draft if isinstance(draft, PolicySet) else load_policies(draft), progress
        )
