"""Running the protocol's transactions, and telling approvers what they left waiting."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from typing import TypeVar
from uuid import UUID

from cenotaph.errors import ApprovalPendingError, CenotaphError, DeniedError
from cenotaph.governance import evidence, notices
from cenotaph.governance.deciding import Inputs
from cenotaph.governance.declarations import LONGEST_APPROVAL_SECONDS, OWN
from cenotaph.governance.evidence import Proposal
from cenotaph.governance.intents import Case, Request, Status
from cenotaph.governance.journal import Entry, Journal
from cenotaph.governance.policy import PolicySet
from cenotaph.governance.protocol import Protocol
from cenotaph.log.batch import Batch
from cenotaph.log.log import Log
from cenotaph.log.writer import Writer
from cenotaph.proofs.control import Decision
from cenotaph.proofs.fold import Topic
from cenotaph.storage.records import END
from cenotaph.storage.spent import Spent

logger = logging.getLogger("cenotaph")

T = TypeVar("T")
Work = Callable[[Protocol, Case], object]

_WEEK = 7 * 86_400 * 10**6


class Gate:
    def __init__(self, log: Log, writer: Writer, webhook: str | None, first_policies: Callable[[], PolicySet]) -> None:
        self._first_policies = first_policies
        self.log, self._writer, self._webhook = log, writer, webhook
        self.operations: dict[str, Callable[[int], object]] = {}
        """For each of Cenotaph's own actions, what carries out the approved intent at a position."""
        self.after_release: Callable[[], None] = lambda: None
        self._told = Spent(log.records)
        self._notifier = ThreadPoolExecutor(1, "cenotaph-webhook")

    def close(self) -> None:
        self._notifier.shutdown()

    def run(self, work: Callable[[Protocol], T]) -> T:
        def attempt(batch: Batch) -> tuple[T, Protocol]:
            protocol = Protocol(batch, self._first_policies)
            return work(protocol), protocol

        result, protocol = self._writer.commit(attempt)
        protocol.journal.committed()
        for case in protocol.escalated if self._webhook else ():
            self._notifier.submit(self._notify, case, case.each(Decision)[-1])
        return result

    def journal(self) -> tuple[Journal, int]:
        """The log as it is, and the time as it would record it."""
        head = self.log.records.head()
        assert head is not None
        return Journal(self.log.view(), head.position), max(head.time, time.time_ns() // 1000)

    def find(self, intent: UUID | str | int) -> tuple[Case, int]:
        journal, now = self.journal()
        return Case.find(journal, str(intent)), now

    def describe(self, intent: UUID | str | int) -> Proposal:
        return evidence.describe(*self.find(intent))

    def unfinished(self, after: int = 0) -> Iterator[tuple[Case, Status]]:
        """What awaits approval, and Cenotaph's own operations that were approved and not carried out."""
        journal, now = self.journal()
        for case in Case.each_at(journal, (at for at in _escalated(journal, now, END) if at > after)):
            status = case.status(now)
            if status == "awaiting_approval" or (status == "approved" and case.body.action.startswith(OWN)):
                yield case, status

    def expire(self) -> None:
        """Put on the record the waits for approval that ran out in the last week."""
        journal, now = self.journal()
        for case in Case.each_at(journal, _escalated(journal, now - _WEEK, now)):
            if case.status(now) == "denied" and case.each(Decision)[-1].body.verdict == "escalate":
                self.run(partial(_settle, case.position))

    def remind(self) -> None:
        """Tell the webhook of the waiting intents that it has not accepted, unless their first try may be under way."""
        _, now = self.journal()
        for case, status in self.unfinished() if self._webhook else ():
            decision = case.each(Decision)[-1]
            due = status == "awaiting_approval" and now > decision.record.time + notices.LONGEST_DELIVERY
            # While the webhook is down, one failure is enough for a round.
            if due and not self._told.has(decision.record.id) and not self._notify(case, decision):
                return

    def offer(self, action: str, work: Work) -> Callable[[Request], Proposal]:
        """Make `work` one of Cenotaph's own operations, and return the only way to ask for it."""
        self.operations[action] = lambda at: self.run(lambda each: _carry_out(work, each, Case.at(each.journal, at)))
        return partial(self._ask, work)

    def _ask(self, work: Work, request: Request) -> Proposal:
        return self.require_done(self.run(lambda each: _carry_out(work, each, each.propose(request, Inputs()))))

    def approved(self, intent: int) -> Proposal | None:
        """An approved intent. One that can no longer be read is denied, so that it does not stay open."""
        case, now = self.find(intent)
        if not case.readable and case.status(now) == "approved":
            self.run(partial(_settle, intent))
        return evidence.describe(case, now) if case.readable else None

    def permit(self, request: Request) -> None:
        """Put a read of personal data to the policy and on the record. The caller then makes it."""
        self._ask(lambda *_: None, request)

    def require_done(self, intent: UUID | int) -> Proposal:
        proposal = self.describe(intent)
        if proposal.status != "succeeded":
            raise refusal(proposal)
        return proposal

    def _notify(self, case: Case, escalation: Entry[Decision]) -> bool:
        from cenotaph.governance import tokens

        assert self._webhook is not None
        expires, quorum = escalation.body.expires // 10**6, escalation.body.quorum
        claims = {"jti": str(case.id), "exp": expires, "action": case.body.action, "quorum": quorum}
        if failure := notices.deliver(self.log, self._webhook, "the approval webhook", tokens.NOTICE, claims):
            logger.warning("nobody was told that the intent %s awaits approval: %s", case.id, failure)
            return False
        self._told.spend(escalation.record.id, LONGEST_APPROVAL_SECONDS)
        return True


def _escalated(journal: Journal, since: int, until: int) -> list[int]:
    """The intents that were put to approvers for a wait that ends in this period."""
    oldest = since - LONGEST_APPROVAL_SECONDS * 10**6
    escalations = takewhile(lambda each: each.record.time > oldest, journal.backwards(Topic.ESCALATED_CALL.of()))
    return sorted({body.intent for _, body in escalations if since < body.expires <= until})


def _settle(intent: int, protocol: Protocol) -> None:
    protocol.settle(Case.at(protocol.journal, intent), Inputs())


def _carry_out(work: Work, protocol: Protocol, case: Case) -> int:
    protocol.perform(case, Inputs(), partial(work, protocol))
    return case.position


def refusal(proposal: Proposal) -> CenotaphError:
    """The error for an intent that did not go ahead."""
    if proposal.status == "awaiting_approval":
        wanted = proposal.quorum - proposal.approvals
        return ApprovalPendingError(f"{proposal.why} It awaits {wanted} more approval{'s' * (wanted > 1)}", proposal.id)
    return DeniedError(proposal.why if proposal.status == "denied" else f"the intent is {proposal.status}", proposal.id)
