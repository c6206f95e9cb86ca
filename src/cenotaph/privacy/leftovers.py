"""What a request that never went ahead left sealed: a redaction's texts, or the identifier of someone forgotten."""

from itertools import takewhile

from cenotaph.governance.declarations import OWN
from cenotaph.governance.intents import Case
from cenotaph.governance.journal import Journal
from cenotaph.governance.protocol import Protocol
from cenotaph.log.drafts import TEXTS
from cenotaph.privacy import people
from cenotaph.privacy.fetching import cases_under
from cenotaph.privacy.people import Person
from cenotaph.proofs.control import Intent, Removal
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import Record

READMIT = f"{OWN}readmit"
_OPEN = ("awaiting_approval", "approved", "allowed")


def spent_texts(
    journal: Journal, time: int, own: Case | None = None
) -> tuple[tuple[bytes, ...], list[tuple[bytes, int]]]:
    """The keys, or else the parts, that hold the texts of redactions that are over. `own` is being carried out.

    Redactions share one key, which goes once none of them is open.
    """
    view = journal.view
    keys = [key.id for key in view.subject_keys([TEXTS]).get(TEXTS, ())]
    others = [case for case in cases_under(journal, keys) if not own or case.position != own.position]
    over = [case for case in others if case.status(time) not in _OPEN]
    if len(over) == len(others):
        return tuple({*keys, *(own.keys if own else ())}), []
    spent = [case for case in (*over, own) if case and case.readable]
    records = (record for case in spent for record in (case.record, *(step.record for step in case.steps)))
    return (), [(record.id, 0) for record in records if record.shape.parts]


def discard_texts(protocol: Protocol) -> Record | None:
    keys, parts = spent_texts(protocol.journal, protocol.time)
    return protocol.journal.add(Removal("request", 0, keys=keys, parts=tuple(parts))).record if keys or parts else None


def asked_back(journal: Journal, after: int) -> set[int]:
    """The subjects whose readmission was put to approvers after a position."""
    escalations = takewhile(lambda each: each.record.position > after, journal.backwards(Topic.ESCALATED_CALL.of()))
    intents = (journal.get(body.intent, Intent).body for _, body in escalations)
    return {intent.subjects[0] for intent in intents if intent.action == READMIT}


def still_out(journal: Journal, subject: int) -> Person | None:
    """The subject, if their identifier is refused and yet can be read."""
    view = journal.view
    name = view.name_of(subject)
    return people.find(view, name) if isinstance(name, str) and view.forgotten([name]) else None


def turned_away(journal: Journal, time: int, subject: int) -> Person | None:
    """Someone forgotten, if they are known again only through requests about them that are all over."""
    if (person := still_out(journal, subject)) is None:
        return None
    keys = person.keys(journal.view)
    if any(key.frozen or not key.purpose.startswith("$") for key in keys):
        return None
    return None if any(case.status(time) in _OPEN for case in cases_under(journal, [k.id for k in keys])) else person
