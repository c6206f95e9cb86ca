"""Running the protocol's transactions, and telling approvers what they left waiting."""

import logging
import time
from collections.abc import Callable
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
from cenotaph.governance.journal import Journal
from cenotaph.governance.policy import PolicySet
from cenotaph.governance.protocol import Protocol
from cenotaph.log.batch import Batch
from cenotaph.log.log import Log
from cenotaph.log.writer import Writer
from cenotaph.proofs.control import Decision
from cenotaph.proofs.fold import Topic

logger = logging.getLogger("cenotaph")

T = TypeVar("T")
Work = Callable[[Protocol, Case], object]


class Gate:
    def __init__(self, log: Log, writer: Writer, webhook: str | None) -> None:
        self.log, self._writer, self._webhook = log, writer, webhook
        self.operations: dict[str, Callable[[int], object]] = {}
        """For each of Cenotaph's own actions, what carries out the approved intent at a position."""
        self.after_release: Callable[[], None] = lambda: None
        self._notifier = ThreadPoolExecutor(1, "cenotaph-webhook")

    def close(self) -> None:
        self._notifier.shutdown()

    def run(self, work: Callable[[Protocol], T], first_policies: PolicySet | None = None) -> T:
        def attempt(batch: Batch) -> tuple[T, Protocol]:
            protocol = Protocol(batch, first_policies)
            return work(protocol), protocol

        result, protocol = self._writer.commit(attempt)
        protocol.journal.committed()
        for case in protocol.escalated if self._webhook else ():
            self._notifier.submit(self._notify, case.id, case.body.action, case.each(Decision)[-1].body)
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

    def unfinished(self) -> list[tuple[Case, Status]]:
        """What awaits approval, and Cenotaph's own operations that were approved and not carried out."""
        journal, now = self.journal()
        oldest = now - LONGEST_APPROVAL_SECONDS * 10**6
        escalations = takewhile(lambda each: each.record.time > oldest, journal.backwards(Topic.ESCALATED_CALL.of()))
        cases = (Case.at(journal, at) for at in sorted({body.intent for _, body in escalations if body.expires > now}))
        return [
            (case, status)
            for case in cases
            if (status := case.status(now)) == "awaiting_approval"
            or (status == "approved" and case.body.action.startswith(OWN))
        ]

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
            self.run(lambda each: each.settle(Case.at(each.journal, intent), Inputs()))
        return evidence.describe(case, now) if case.readable else None

    def permit(self, request: Request) -> None:
        """Put a read of personal data to the policy and on the record. The caller then makes it."""
        self._ask(lambda *_: None, request)

    def require_done(self, intent: UUID | int) -> Proposal:
        proposal = self.describe(intent)
        if proposal.status != "succeeded":
            raise refusal(proposal)
        return proposal

    def _notify(self, intent: UUID, action: str, decision: Decision) -> None:
        from cenotaph.governance import tokens

        assert self._webhook is not None
        claims = {"jti": str(intent), "exp": decision.expires // 10**6, "action": action, "quorum": decision.quorum}
        if failure := notices.deliver(self.log, self._webhook, "the approval webhook", tokens.NOTICE, claims):
            logger.warning("nobody was told that the intent %s awaits approval: %s", intent, failure)


def _carry_out(work: Work, protocol: Protocol, case: Case) -> int:
    protocol.perform(case, Inputs(), partial(work, protocol))
    return case.position


def refusal(proposal: Proposal) -> CenotaphError:
    """The error for an intent that did not go ahead."""
    if proposal.status == "awaiting_approval":
        wanted = proposal.quorum - proposal.approvals
        return ApprovalPendingError(f"{proposal.why} It awaits {wanted} more approval{'s' * (wanted > 1)}", proposal.id)
    return DeniedError(proposal.why if proposal.status == "denied" else f"the intent is {proposal.status}", proposal.id)
