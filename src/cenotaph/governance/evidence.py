"""An intent's story, and the check that the log still gives the same decisions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec

from cenotaph.governance import context, deciding
from cenotaph.governance.deciding import Inputs, Matter
from cenotaph.governance.intents import Case, Status
from cenotaph.governance.journal import Entry, Journal
from cenotaph.governance.policy import Answer, PolicySet, Verdict
from cenotaph.log.events import Unreadable, moment
from cenotaph.log.log import Log
from cenotaph.proofs.control import Activation, Approval, Contract, Decision, Outcome, Redemption, Revocation
from cenotaph.proofs.record import Record


@dataclass(frozen=True, slots=True)
class Chapter:
    """One record in an intent's story. Each is caused by the one before."""

    position: int
    id: UUID
    time: datetime
    kind: str
    actor: str | Unreadable | None
    summary: str
    details: Any = None
    """What the record's sealed part holds."""


@dataclass(frozen=True, slots=True, repr=False)
class Proposal:
    """Where an intent stands. What was erased with its subject or actor is an `Erased`."""

    id: UUID
    position: int
    time: datetime
    status: Status
    action: str
    actor: str | Unreadable | None
    subjects: tuple[str | Unreadable, ...]
    purpose: str
    resources: tuple[str, ...] | Unreadable
    arguments: dict[str, Any] | Unreadable
    reason: str | Unreadable | None
    why: str
    """The reason for the latest decision, in words."""
    policies: tuple[str, ...]
    policy_set: str
    approvals: int
    quorum: int
    expires: datetime | None
    """Of the contract, or else of the wait for approval."""
    story: tuple[Chapter, ...]

    def __repr__(self) -> str:
        return f"Proposal({self.action!r}, id={self.id}, status={self.status!r})"


def why(case: Case, decision: Entry[Decision]) -> str:
    body = decision.body
    # The set was in use then, so it is in the memo or in the log before this decision.
    policies = case.journal.view.memo.get((Activation, body.policy_set))
    policies = policies or context.active_policies(Journal(case.journal.view, decision.record.position))
    return deciding.in_words(policies, body.cause, body.policies)


def describe(case: Case, time: int) -> Proposal:
    journal, record, content = case.journal, case.record, case.content()
    readable = isinstance(content, dict)
    decision, contract, escalation = case.last(Decision), case.last(Contract), case.escalation()
    status, expires = case.status(time), contract.body.expires if contract else escalation and escalation.expires
    timed_out = status == "denied" and decision and decision.body.verdict == "escalate"
    keys = journal.view.state.keys(record.shape.erasable_keys()).values()
    return Proposal(
        case.id,
        case.position,
        moment(record.time),
        status,
        case.body.action,
        journal.name(case.actor),
        tuple(journal.view.labels([key.record.position for key in keys]).values()),
        case.body.purpose,
        tuple(content["resources"]) if readable else content,
        content["arguments"] if readable else content,
        content["reason"] if readable else content,
        deciding.WORDS["expired"] if timed_out else why(case, decision) if decision else "It was never decided.",
        decision.body.policies if decision and decision.body.cause in ("policy", "approved") else (),
        decision.body.policy_set.hex() if decision else "",
        len(case.approvers()),
        escalation.quorum if escalation else 0,
        moment(expires) if expires else None,
        (
            _chapter(journal, record, f"Proposed {case.body.action}."),
            *(_chapter(journal, step.record, _summary(case, step)) for step in case.steps),
        ),
    )


def _chapter(journal: Journal, record: Record, summary: str) -> Chapter:
    actor, details = journal.name(record.shape.actor), journal.content(record)
    return Chapter(
        record.position, UUID(bytes=record.id), moment(record.time), record.type[1:], actor, summary, details
    )


def _summary(case: Case, step: Entry[Any]) -> str:
    match body := step.body:
        case Decision():
            verdict = {"allow": "Allowed", "deny": "Denied", "escalate": f"Put to {body.quorum} approver(s)"}[
                body.verdict
            ]
            again = {"proposal": "", "approval": " after the wait", "redemption": " at redemption"}[body.stage]
            return f"{verdict}{again}. {why(case, step)}"
        case Approval():
            return "Granted." if body.granted else "Refused."
        case Contract():
            return f"Contract issued, good until {moment(body.expires):%Y-%m-%d %H:%M:%S} UTC."
        case Redemption():
            return "Contract redeemed."
        case Revocation():
            return f"Superseded by the intent at position {body.superseded_by}." if body.superseded_by else "Revoked."
        case Outcome():
            return "Succeeded." if body.succeeded else f"Failed with {body.error}."
    return step.record.type


@dataclass(frozen=True, slots=True)
class Difference:
    intent: UUID
    position: int
    """The decision's."""
    action: str
    recorded: Verdict
    now: Verdict
    why: str


@dataclass(slots=True)
class Replay:
    decisions: int = 0
    differences: list[Difference] = field(default_factory=list)
    erased: list[UUID] = field(default_factory=list)
    """The intents that cannot be decided again, because something that they rested on was erased."""


def decide_again(
    journal: Journal, decision: Entry[Decision], draft: PolicySet | None = None
) -> tuple[Case, Answer | None, PolicySet]:
    """The answer that the log gives for a recorded decision. None: its inputs were erased since."""
    body, record = decision.body, decision.record
    before = Journal(journal.view, record.position - 1)
    case, policies = Case.at(before, body.intent), draft or context.active_policies(before)
    content = before.content(record)
    if isinstance(content, Unreadable):
        return case, None, policies
    inputs = msgspec.convert(content["inputs"], Inputs) if content else Inputs()
    answer = deciding.decide(before, policies, Matter.of(case), body.stage, record.time, inputs).answer
    return case, None if answer.cause == "erased" != body.cause else answer, policies


def replay(log: Log, draft: PolicySet | None, progress: Callable[[int, int], None] | None) -> Replay:
    """Decide everything again: under the policies of its time, or under a draft."""
    found, end = Replay(), log.records.size()
    erased: dict[UUID, None] = {}
    for rows in log.records.pages(0, end + 1, type=Decision.kind):
        journal = Journal(log.view(), end)
        for record in map(Record._make, rows):
            body = journal.view.state.body(record, Decision)
            case, answer, policies = decide_again(journal, Entry(record, body), draft)
            found.decisions += 1
            recorded = Answer(body.verdict, body.cause, body.policies, body.quorum)
            if answer is None:
                erased[case.id] = None
            elif answer.verdict != body.verdict or (
                draft is None and (answer, policies.digest) != (recorded, body.policy_set)
            ):
                words = deciding.in_words(policies, answer.cause, answer.policies)
                found.differences.append(
                    Difference(case.id, record.position, case.body.action, body.verdict, answer.verdict, words)
                )
        if progress:
            progress(rows[-1][0], end)
    found.erased = list(erased)
    return found
