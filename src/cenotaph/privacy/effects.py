"""What one of Cenotaph's own operations would do, which its arguments do not say."""

from cenotaph.governance import context, policy
from cenotaph.governance.declarations import ACTIVATE, FORGET, OWN
from cenotaph.governance.evidence import Proposal
from cenotaph.governance.gate import Gate
from cenotaph.privacy.forgetting import Eraser
from cenotaph.privacy.legible import counted
from cenotaph.proofs.control import Hold


def effects(gate: Gate, eraser: Eraser, proposal: Proposal, search: bool) -> list[str]:
    """Lines for an approver to read. There are none once the intent is decided."""
    given = proposal.arguments
    if proposal.status not in ("awaiting_approval", "approved") or not isinstance(given, dict):
        return []
    journal, _ = gate.journal()
    if proposal.action == ACTIVATE:
        changes = policy.parse(given["source"]).changes_from(context.active_policies(journal))
        return changes or ["It is the set that is in force."]
    if proposal.action == FORGET and isinstance(subject := proposal.subjects[0], str):
        plan = eraser.forget(subject, "Preview", None, dry_run=True, **(given if search else given | {"mentions": ()}))
        count = f"{plan.mentions:,} of " if search else ""
        also = f", and redacts the mentions in {count}other people's events" if "mentions" in given else ""
        return [f"This erases {counted(plan.events, 'event')}{also}. It cannot be undone. {plan.why or ''}".strip()]
    if proposal.action == f"{OWN}release":
        reason = journal.content(journal.get(given["hold"], Hold).record)
        return [f"The hold was placed because: {reason}"] if isinstance(reason, str) else []
    return []
