"""An intent's story, and the check that the log still gives the same decisions."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any
from uuid import UUID

import msgspec

from cenotaph.governance import context, deciding
from cenotaph.governance.deciding import Inputs, Matter
from cenotaph.governance.intents import Case, Status
from cenotaph.governance.journal import Entry, Journal
from cenotaph.governance.marks import Marks
from cenotaph.governance.policy import PolicySet
from cenotaph.governance.questions import Answer, Verdict
from cenotaph.log.events import Unreadable, moment
from cenotaph.log.log import Log
from cenotaph.log.view import View
from cenotaph.proofs.control import Activation, Approval, Contract, Decision, Outcome, Redemption, Revocation
from cenotaph.proofs.record import Record

# The records of one transaction share their times.
_moment = lru_cache(maxsize=16)(moment)


# Neither is frozen, which would make them several times as dear to build.
@dataclass(slots=True)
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


@dataclass(slots=True, repr=False)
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
    journal, record, content = case.journal, case.record, case.content
    decision, contract, escalation = case.last(Decision), case.last(Contract), case.escalation()
    status, expires = case.status(time), contract.body.expires if contract else escalation and escalation.expires
    timed_out = status == "denied" and decision and decision.body.verdict == "escalate"
    story = [_chapter(journal, record, f"Proposed {case.body.action}.", content)]
    story += [_chapter(journal, each.record, _summary(case, each), journal.content(each.record)) for each in case.steps]
    return Proposal(
        story[0].id,
        case.position,
        story[0].time,
        status,
        case.body.action,
        story[0].actor,
        journal.owners(case.keys),
        case.body.purpose,
        tuple(content["resources"]) if isinstance(content, dict) else content,
        content["arguments"] if isinstance(content, dict) else content,
        content["reason"] if isinstance(content, dict) else content,
        deciding.WORDS["expired"] if timed_out else why(case, decision) if decision else "It was never decided.",
        decision.body.policies if decision and decision.body.cause in ("policy", "approved", "tie", "overdue") else (),
        decision.body.policy_set.hex() if decision else "",
        len(case.approvers()),
        escalation.quorum if escalation else 0,
        _moment(expires) if expires else None,
        tuple(story),
    )


def _chapter(journal: Journal, record: Record, summary: str, details: Any) -> Chapter:
    actor = journal.name(record.shape.actor)
    return Chapter(
        record.position, UUID(bytes=record.id), _moment(record.time), record.type[1:], actor, summary, details
    )


def _summary(case: Case, step: Entry[Any]) -> str:
    match body := step.body:
        case Decision():
            return _verdict(body.verdict, body.stage, body.quorum, why(case, step), body.rivals)
        case Approval():
            return "Granted." if body.granted else "Refused."
        case Contract():
            return _issued(body.expires)
        case Redemption():
            return "Contract redeemed."
        case Revocation():
            return f"Superseded by the intent at position {body.superseded_by}." if body.superseded_by else "Revoked."
        case Outcome():
            return "Succeeded." if body.succeeded else f"Failed with {body.error}."
    return step.record.type


@lru_cache(maxsize=256)
def _verdict(verdict: Verdict, stage: deciding.Stage, quorum: int, reason: str, rivals: tuple[int, ...]) -> str:
    asked = "an approver" if quorum == 1 else f"{quorum} approvers"
    said = {"allow": "Allowed", "deny": "Denied", "escalate": f"Put to {asked}"}[verdict]
    again = {"proposal": "", "approval": " after the wait", "redemption": " at redemption"}[stage]
    return f"{said}{again}. {reason}" + "".join(f" Approving it ends the intent at position {at}." for at in rivals)


@lru_cache(maxsize=16)
def _issued(expires: int) -> str:
    return f"Contract issued, good until {moment(expires).isoformat(' ')[:19]} UTC."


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
    lost: list[UUID] = field(default_factory=list)
    """Those that cannot because a key was lost in a restore."""


def decide_again(
    view: View, decision: Entry[Decision], draft: PolicySet | None = None, marks: Marks | None = None
) -> tuple[Case, Answer | str, PolicySet]:
    """The answer that the log gives for a recorded decision, or that its inputs were "erased" or "lost" since."""
    body, record = decision.body, decision.record
    before = Journal(view, record.position - 1, marks)
    case, policies = Case.at(before, body.intent), draft or context.active_policies(before)
    content = before.content(record)
    if isinstance(content, Unreadable):
        return case, deciding.absence(content), policies
    inputs = msgspec.convert(content["inputs"], Inputs) if content else Inputs()
    if content and content["context"] and "aliases" not in content["context"]:
        inputs = msgspec.structs.replace(inputs, ignore_aliases=True)
    answer = deciding.decide(before, policies, Matter.of(case), body.stage, record.time, inputs).answer
    return case, answer.cause if answer.cause in ("erased", "lost") and answer.cause != body.cause else answer, policies


def replay(log: Log, draft: PolicySet | None, progress: Callable[[int, int], None] | None) -> Replay:
    """Decide everything again: under the policies of its time, or under a draft."""
    found, end, marks = Replay(), log.records.size(), Marks(log.records, 0)
    absent: dict[str, dict[UUID, None]] = {"erased": {}, "lost": {}}
    for rows in log.records.pages(0, end + 1, type=Decision.kind):
        view, records = log.view(), [Record._make(row) for row in rows]
        decisions = [Entry(record, view.state.body(record, Decision)) for record in records]
        marks = (Marks(log.records, records[0].position - 1) if marks.spent() else marks).reach(records[-1].position)
        # Most of what these decisions read, in a few statements.
        view.prepare([*records, *view.state.load([body.intent for _, body in decisions])])
        deque(view.state.each(Contract, records[0].position, records[-1].position + 2), maxlen=0)
        for record, body in decisions:
            case, answer, policies = decide_again(view, Entry(record, body), draft, marks)
            found.decisions += 1
            recorded = Answer(body.verdict, body.cause, body.policies, body.quorum, body.rivals)
            if isinstance(answer, str):
                absent[answer][case.id] = None
            elif answer.verdict != body.verdict or (
                draft is None and (answer, policies.digest) != (recorded, body.policy_set)
            ):
                words = deciding.in_words(policies, answer.cause, answer.policies)
                found.differences.append(
                    Difference(case.id, record.position, case.body.action, body.verdict, answer.verdict, words)
                )
        if progress:
            progress(rows[-1][0], end)
    found.erased, found.lost = list(absent["erased"]), list(absent["lost"])
    return found
