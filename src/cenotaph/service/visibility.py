"""How much of an intent, or of a control record, a caller may see. The API and the console both ask here."""

from dataclasses import replace
from typing import Any

from msgspec import structs

from cenotaph.client.wire import Withheld
from cenotaph.governance.declarations import OWN
from cenotaph.governance.evidence import Proposal
from cenotaph.log.events import Event, Unreadable
from cenotaph.service.access import Caller

_AT_DESK = "forget redact correct expire readmit link hold release restrict unrestrict export find show request answer"
DESK = {OWN + name for name in _AT_DESK.split()}
"""The actions of the officer's desk, which any officer may withdraw."""


def _sees_all(caller: Caller) -> bool:
    return caller.may("approve") or caller.may("privacy")


def intents(caller: Caller, proposals: list[Proposal]) -> list[Proposal]:
    """As much of each as the caller may see. An auditor's token shows no plaintext, even of its holder's own."""
    if _sees_all(caller):
        return proposals
    own = [caller.actor] if caller.may("propose") else []
    outline = caller.may("audit") or caller.may("read")
    return [each if each.actor in own else _outline(each) for each in proposals if outline or each.actor in own]


def is_personal(caller: Caller, proposal: Proposal) -> bool:
    """Whether showing it is a read to record: it is neither the caller's own, nor an outline."""
    return not (proposal.actor == caller.actor or proposal.arguments == Withheld())


def control_record(caller: Caller, event: Event) -> Event:
    """Its body is in clear. Who asked, who decided and whom it concerned are for officers and approvers."""
    own = event._provenance
    if not (own.actor or own.subjects) or _sees_all(caller):
        return event
    unnamed = structs.replace(own, actor=_hidden(own.actor), subjects=tuple(map(_hidden, own.subjects)))
    return structs.replace(event, _provenance=unnamed)


def _hidden(value: Any) -> Any:
    """What is erased still says so."""
    return value if value is None or isinstance(value, Unreadable) else Withheld()


def _outline(it: Proposal) -> Proposal:
    """Only what the log has in clear."""
    return replace(
        it,
        **{name: _hidden(getattr(it, name)) for name in ("actor", "resources", "arguments", "reason")},
        subjects=tuple(map(_hidden, it.subjects)),
        story=tuple(replace(each, actor=_hidden(each.actor), details=_hidden(each.details)) for each in it.story),
    )
