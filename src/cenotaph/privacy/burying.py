"""Writing the tombstone of a forget, inside its transaction."""

from cenotaph.errors import ConflictError
from cenotaph.governance.intents import Case
from cenotaph.governance.protocol import Protocol
from cenotaph.log import names
from cenotaph.log.drafts import GOVERNANCE
from cenotaph.privacy import people, recipients
from cenotaph.privacy.erasure import Erasure
from cenotaph.privacy.keeping import Keeper
from cenotaph.privacy.revising import Redaction, Revision
from cenotaph.privacy.subjects import exports_of
from cenotaph.privacy.survey import Survey
from cenotaph.privacy.tombstones import KEPT, entomb, visible
from cenotaph.proofs.control import Removal
from cenotaph.proofs.record import Record


class OvertakenError(ConflictError):
    """Someone else forgot or linked the person after the survey began."""


def bury_rest(survey: Survey, case: Case | None, protocol: Protocol) -> Record | None:
    try:
        outcome = bury(survey, None, protocol, case, first=False)
    except OvertakenError:
        return None
    return outcome if isinstance(outcome, Record) else None


def bury(
    survey: Survey, redaction: Redaction | None, protocol: Protocol, case: Case | None, *, first: bool = True
) -> Record | Erasure:
    journal, person = protocol.journal, survey.person
    view, batch = journal.view, journal.batch
    if people.find(view, next(iter(person.entries))) != person:
        raise OvertakenError
    # An approval covers the identifiers that the approver saw.
    if first and case and case.body.subjects != person.numbers:
        raise ConflictError("the person's identifiers have changed since this was asked for: ask again")
    survey.update(view, journal.at)
    keeper, revision = Keeper(journal, protocol.time), Revision(journal)
    division = survey.divide(view, keeper)
    if redaction:
        redaction.apply(revision, keeper, frozenset(key.id for key in survey.keys))
        # The intent holds the texts, under a key that stays if the person does.
        if survey.purposes and case:
            revision.parts.append((case.record.id, 0))
    staying = set(division.frozen)
    settled = all(key.frozen for key in survey.keys if key.id in staying and key.purpose != GOVERNANCE)
    marked = survey.purposes or len(view.forgotten(person.entries)) == len(person.entries)
    if division.frozen and settled and marked and not (division.keys or division.parts or revision.parts):
        return Erasure("held", kept=division.kept, why=KEPT)
    whole = not (survey.purposes or division.frozen)
    fresh = [new.key for new in batch.new_keys.values() if new.subject in person.numbers and not survey.purposes]
    purposes = visible([key.purpose for key in survey.keys])
    told = recipients.concerned(journal, purposes) if whole or division.events else []
    removal = Removal(
        "forget",
        division.events + len(revision.events),
        person.numbers if whole else (),
        (*division.keys, *(fresh if whole else ())),
        tuple(sorted({*division.parts, *revision.parts})),
        tuple(sorted({*division.lookups, *revision.lookups})),
        kept=division.kept + len(revision.kept),
        frozen=(*division.frozen, *(() if whole else fresh)),
        about=() if whole else person.numbers,
        purposes=survey.purposes,
        replaced=tuple(revision.replaced),
        revised=tuple(sorted(revision.revised)),
        exports=len(exports_of(journal, person)),
        recipients=tuple(each.name for each in told),
    )
    if not survey.purposes:
        batch.chain.writes.markers += [names.marker(view.tag("subject", name)) for name in person.entries]
    tombstone = entomb(protocol, case, removal)
    if any(each.url for each in told):
        recipients.give_notice(journal, tombstone, [*person.entries], purposes)
    return tombstone
