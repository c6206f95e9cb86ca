"""The steps of the protocol, each inside a transaction. The tenant's one order of commits is what arbitrates."""

import hmac
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from cenotaph.errors import ConflictError, ContractError, DeniedError, InputError
from cenotaph.governance import actors, context, deciding
from cenotaph.governance.deciding import Inputs, Matter, Ruling, Stage
from cenotaph.governance.declarations import APPROVE
from cenotaph.governance.intents import Case, Request
from cenotaph.governance.journal import Drafting, Journal
from cenotaph.governance.policy import PolicySet
from cenotaph.governance.questions import Question
from cenotaph.governance.succession import require_successor
from cenotaph.log.batch import Batch
from cenotaph.log.events import Unreadable
from cenotaph.proofs import control
from cenotaph.proofs.control import Activation, Approval, Body, Contract, Decision, Outcome, Redemption, Revocation
from cenotaph.proofs.fold import Topic

T = TypeVar("T")

_SECOND = 1_000_000


def call_key(journal: Journal, keys: tuple[bytes, ...], purpose: str, call: bytes) -> bytes:
    """The key of one call's digest. It comes from the subject's key, so the digest says nothing once they are gone."""
    return journal.view.keyed(keys, b"call\0" + purpose.encode())(call)


def call_digest(key: bytes, call: bytes) -> bytes:
    return hmac.digest(key, call, "sha256")


class Protocol:
    def __init__(self, batch: Batch, first_policies: Callable[[], PolicySet]) -> None:
        self.journal = journal = Drafting(batch)
        self.time = journal.time
        self.escalated: list[Case] = []
        """The cases that this transaction puts before approvers."""
        self._beaten: dict[int, Case] = {}
        if journal.latest(Topic.POLICIES.of()) is None:
            self.activate(first_policies(), None)
        self.policies = context.active_policies(journal)

    def activate(self, policies: PolicySet, case: Case | None) -> None:
        require_successor(self.journal, policies, self.time)
        self.journal.add(
            Activation(policies.digest, policies.boundaries),
            actor=case.actor if case else 0,
            cause=case.record if case else None,
            keys=(self.journal.batch.tenant_key(),),
            content=policies.source,
        )

    def _step(self, case: Case, body: Body, actor: int, content: Any = None) -> None:
        cause = case.steps[-1].record if case.steps else case.record
        keys = () if content is None else case.keys
        case.add(self.journal.add(body, actor=actor, cause=cause, keys=keys, content=content))

    def propose_all(self, asked: Sequence[tuple[Request, Inputs]]) -> list[Case]:
        requests = [request for request, _ in asked]
        subjects = self.journal.enrol({(name, each.purpose): 0 for each in requests for name in each.subjects})
        resources = self.journal.look_up([name for each in requests for name in each.call.guarded()])
        context.fetch_ahead(self.journal, subjects, resources)
        cases = [self.propose(*each) for each in asked]
        return [self._beaten.get(case.position, case) for case in cases]

    def propose(self, request: Request, inputs: Inputs) -> Case:
        """Record and decide an intent. One that is already before approvers, or approved, is taken up instead."""
        journal, call = self.journal, request.call
        matter, keys, ruling = self._weigh(request, inputs)
        actor, digest = matter.actor, matter.intent.call
        if ruling.answer.verdict == "escalate" and (twin := journal.latest(Topic.ESCALATED_CALL.of(actor, digest))):
            case = Case.at(journal, twin.body.intent)
            # Decisions are not signed, so it is the intent that has to be the same.
            same = (case.actor, case.body.call, case.keys) == (actor, digest, keys)
            if same and self.settle(case, inputs).status(self.time) in ("awaiting_approval", "allowed"):
                return case
        content = {"resources": list(call.resources), "arguments": call.arguments, "reason": request.reason}
        case = Case(journal, journal.add(matter.intent, actor=actor, keys=keys, content=content))
        case.content = content
        self._record(case, ruling, "proposal", inputs)
        return case

    def permits(self, request: Request) -> bool:
        """Whether it would be allowed. This is not recorded."""
        return self._weigh(request, Inputs())[2].answer.verdict == "allow"

    def _weigh(self, request: Request, inputs: Inputs) -> tuple[Matter, tuple[bytes, ...], Ruling]:
        journal, call = self.journal, request.call
        if request.seen is not None and request.seen > journal.at:
            raise InputError("`seen` is a position that the log has not reached")
        if request.derived_at is not None:
            journal.view.require_fresh(request.derived_at)
        actor = journal.actor(request.actor)
        keys, subjects = journal.seal_for(request.subjects, request.purpose)
        encoded = call.encode()
        digest = call_digest(call_key(journal, keys, request.purpose, encoded), encoded)
        resources = journal.resources(call.guarded(), keys)
        matter = Matter(
            control.Intent(call.action, request.purpose, digest, subjects, resources, request.seen), actor, call
        )
        return matter, keys, deciding.decide(journal, self.policies, matter, "proposal", self.time, inputs)

    def settle(self, case: Case, inputs: Inputs) -> Case:
        """Decide an escalated intent again, if it is approved or its time has run out."""
        last = case.last(Decision)
        if last and last.body.verdict == "escalate" and case.status(self.time) in ("approved", "denied"):
            self._decide(case, "approval", inputs)
        return case

    def _decide(self, case: Case, stage: Stage, inputs: Inputs) -> None:
        ruling = deciding.decide(self.journal, self.policies, Matter.of(case), stage, self.time, inputs)
        self._record(case, ruling, stage, inputs)

    def _record(self, case: Case, ruling: Ruling, stage: Stage, inputs: Inputs) -> None:
        answer, intent = ruling.answer, case.body
        waiting = answer.verdict == "escalate"
        decision = Decision(
            case.position,
            stage,
            answer.verdict,
            answer.cause,
            self.policies.digest,
            answer.policies,
            answer.quorum,
            self.time + self.policies.approval_seconds * _SECOND if waiting else 0,
            intent.call if waiting else b"",
            answer.rivals,
        )
        content = {"inputs": msgspec.to_builtins(inputs), "context": ruling.seen} if case.readable else None
        self._step(case, decision, case.actor, content)
        if waiting:
            self.escalated.append(case)
        if answer.verdict != "allow" or stage == "redemption":
            return
        for beaten in ruling.beaten:
            self._step(beaten, Revocation(beaten.position, superseded_by=case.position), case.actor)
            self._beaten[beaten.position] = beaten
        current, previous = context.tally(self.journal, case.actor, intent.action, self.time)
        contract = Contract(
            case.position,
            intent.action,
            self.time + self.policies.contract_seconds * _SECOND,
            (current + max(1, len(intent.resources)), previous),
            intent.resources if self.policies.rules(intent.action).claims else (),
            ruling.actor.kind == "person",
            ruling.actor.trust,
        )
        self._step(case, contract, case.actor)

    def approve(self, case: Case, name: str, reason: str, *, granted: bool) -> None:
        journal, status = self.journal, case.status(self.time)
        if status != "awaiting_approval" and (granted or status != "approved"):
            raise ConflictError(f"the intent is not awaiting approval: it is {status}")
        if isinstance(case.content, Unreadable):
            raise ConflictError(f"the intent was {deciding.absence(case.content)}, so there is nothing to approve")
        approver = journal.actor(name)
        if granted:
            self._require_fresh_eyes(case, approver)
        self._require_approver(case, approver)
        self._step(case, Approval(case.position, granted), approver, reason)
        if not granted:
            self._decide(case, "approval", Inputs())

    def _require_fresh_eyes(self, case: Case, approver: int) -> None:
        journal, others = self.journal, case.approvers()
        if actors.overlap(journal, [approver], [case.actor]):
            raise DeniedError("nobody approves their own intent", case.id)
        if actors.overlap(journal, [approver], others):
            raise ConflictError("that person has approved it already")
        ours, theirs = (actors.behind(journal, each, case.record.time) for each in ([approver], [case.actor, *others]))
        if actors.overlap(journal, ours, theirs):
            raise DeniedError(
                "this is no second pair of eyes: through a token that they had issued, one person could act "
                "both as this approver and as whoever asked or approved before",
                case.id,
            )

    def _require_approver(self, case: Case, number: int) -> None:
        actor = actors.actor(self.journal, number, str(self.journal.name(number) or ""), self.time)
        now = context.situation(case.body.purpose, self.time)
        answer = self.policies.answer(Question(APPROVE, actor, now=now, args={"action": case.body.action}))
        if answer.verdict != "allow":
            raise DeniedError(deciding.in_words(self.policies, answer.cause, answer.policies), case.id)

    def redeem(self, case: Case, inputs: Inputs) -> bool:
        """Use the contract up. False: the policy no longer allows it, which is recorded and ends the contract."""
        contract, status = case.last(Contract), case.status(self.time)
        if contract is None or status != "allowed":
            state = "was used already" if case.last(Redemption) else f"is {status}"
            raise ContractError(f"the contract {state}", case.id)
        # A contract from this very transaction was decided on this very state.
        if contract.record.position <= self.journal.at:
            self._decide(case, "redemption", inputs)
            if case.status(self.time) == "denied":
                return False
        self._step(case, Redemption(case.position, contract.body.resources), case.actor)
        return True

    def revoke(self, case: Case, name: str | None, reason: str) -> None:
        """Anyone may withdraw their own intent. To end another's, or an overdue task, is an approver's decision."""
        status, overdue = case.status(self.time), case.overdue(self.time)
        if status not in ("allowed", "approved", "awaiting_approval") and not overdue:
            raise ConflictError(f"there is nothing left to revoke: the intent is {status}")
        if (actor := self.journal.actor(name)) != case.actor or overdue:
            self._require_approver(case, actor)
        self._step(case, Revocation(case.position), actor, reason if case.readable else None)

    def conclude(self, case: Case, error: str | None, result: Any = None) -> None:
        redemption = case.last(Redemption)
        if redemption is None or case.last(Outcome):
            raise ConflictError("the intent is not being carried out")
        outcome = Outcome(case.position, error is None, redemption.body.resources, error)
        # A result may quote the arguments as they were before a redaction.
        revised = result is not None and self.journal.latest(Topic.REPLACED.of(case.record.id), case.position)
        self._step(case, outcome, case.actor, result if case.readable and not revised else None)

    def perform(self, case: Case, inputs: Inputs, work: Callable[[Case], T]) -> T | None:
        """Carry out one of Cenotaph's own operations, in the transaction that redeems its contract."""
        if self.settle(case, inputs).status(self.time) != "allowed" or not self.redeem(case, inputs):
            return None
        result = work(case)
        self.conclude(case, None)
        return result
