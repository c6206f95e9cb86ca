"""What is held about a person, which identifiers are theirs, and restricting its use."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime

from cenotaph.errors import ConflictError, InputError, NotFoundError
from cenotaph.governance import context
from cenotaph.governance.declarations import OWN
from cenotaph.governance.evidence import Proposal
from cenotaph.governance.intents import Case
from cenotaph.governance.journal import Journal
from cenotaph.governance.protocol import Protocol
from cenotaph.log import names
from cenotaph.log.drafts import GOVERNANCE
from cenotaph.log.events import Unreadable, moment
from cenotaph.log.indexes import sealed_under
from cenotaph.log.view import View
from cenotaph.privacy import people, recipients
from cenotaph.privacy.erasure import Erasure
from cenotaph.privacy.fetching import cases_under
from cenotaph.privacy.people import Person
from cenotaph.privacy.retention import standing_parts
from cenotaph.privacy.tombstones import Find, Tombstones, approved, entomb, proposing
from cenotaph.proofs.control import Link, Removal, Restriction, is_control
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import Record

EXPORT = f"{OWN}export"


@dataclass(frozen=True, slots=True)
class Holding:
    purpose: str
    type: str
    events: int
    first: date
    last: date


@dataclass(frozen=True, slots=True)
class Exported:
    position: int
    time: datetime
    actor: str | Unreadable | None


@dataclass(frozen=True, slots=True, repr=False)
class Dossier:
    identifiers: tuple[str, ...]
    holdings: tuple[Holding, ...]
    streams: int
    restricted: bool
    awaiting_erasure: bool
    """Whether they were forgotten, and a hold or a minimum period keeps some of it."""
    holds: tuple[int, ...]
    requests: tuple[int, ...]
    exports: tuple[Exported, ...]
    recipients: tuple[str, ...]


def exports_of(journal: Journal, person: Person) -> list[Record]:
    """The intents of the exports that went ahead."""
    keys = [key.id for key in person.keys(journal.view) if key.purpose == GOVERNANCE]
    cases = cases_under(journal, keys)
    return [case.record for case in cases if case.body.action == EXPORT and case.status(0) == "succeeded"]


def dossier(journal: Journal, person: Person) -> Dossier:
    """It reads envelopes, and no payload."""
    view = journal.view
    own = {key.id: key for key in person.keys(view)}
    counts: Counter[tuple[str, str]] = Counter()
    spans: dict[tuple[str, str], tuple[int, int]] = {}
    streams = set()
    for page in sealed_under(view.records, own, 0, journal.at + 1):
        for record in (record for record in page if not is_control(record.stream)):
            keys = (key for number in standing_parts(view, record) for key in record.shape.parts[number])
            for kind in {(own[key].purpose, record.type) for key in keys if key in own}:
                counts[kind] += 1
                spans[kind] = spans.get(kind, (record.time,))[0], record.time
                streams.add(record.stream)
    purposes = sorted({purpose for purpose, _ in counts})
    holds = [
        record.position
        for record, hold in context.holds(journal, Topic.HOLD_ON.of())
        if (hold.on == "subject" and hold.target in person.numbers)
        or (hold.on == "stream" and hold.target in streams)
        or (hold.on == "purpose" and hold.purpose in purposes)
    ]
    petitions = [
        entry.record.position for entry in journal.all(Topic.ANSWER_TO.of()) if entry.body.subject in person.numbers
    ]
    return Dossier(
        tuple(sorted(person.entries)),
        tuple(Holding(*kind, counts[kind], *(moment(time).date() for time in spans[kind])) for kind in sorted(counts)),
        len(streams),
        bool(view.state.restricted(person.numbers)),
        any(key.frozen for key in own.values()),
        tuple(holds),
        tuple(petitions),
        tuple(
            Exported(each.position, moment(each.time), journal.name(each.shape.actor))
            for each in exports_of(journal, person)
        ),
        tuple(each.name for each in recipients.concerned(journal, purposes)),
    )


def _joined(view: View, one: int, other: int) -> bool:
    return any(other in pair for pair in view.state.links([one]))


class Subjects:
    def __init__(self, tombstones: Tombstones) -> None:
        self._tombstones, self._gate, self._log = tombstones, tombstones.gate, tombstones.log
        for action in ("link", "restrict", "unrestrict"):
            self._gate.operations[OWN + action] = lambda intent: self._change(approved(intent))

    def show(self, subject: str, *, actor: str | None) -> Dossier:
        """What is held about a person, under all their identifiers. The look-up is on the record."""
        people.require(self._log.view(), subject)
        self._gate.permit(people.asking("show", actor, [names.subject(subject)]))
        journal, _ = self._gate.journal()
        return dossier(journal, people.require(journal.view, subject))

    def link(self, subject: str, alias: str, *, reason: str, actor: str | None) -> Proposal:
        """Say that two identifiers are one person's, so that what is done for either is done for both."""
        both = names.subject(subject), names.subject(alias, "alias")
        if both[0] == both[1]:
            raise InputError("the alias is the same identifier")
        if both[1] in people.require(self._log.view(), subject).entries:
            raise ConflictError("they are linked already")
        return self._ask(proposing(people.asking("link", actor, both, reason, active=True)))

    def unlink(self, subject: str, alias: str, *, reason: str, actor: str | None) -> Proposal:
        """Take back a link that was made in error. Name the two that it joined."""
        view, both = self._log.view(), (names.subject(subject), names.subject(alias, "alias"))
        entries = view.entries("subject", both)
        if len(entries) < 2 or not _joined(view, *(entries[name].position for name in both)):
            raise NotFoundError("no link joins those two")
        return self._ask(proposing(people.asking("link", actor, both, reason, active=False)))

    def restrict(self, subject: str, *, reason: str, actor: str | None) -> Proposal:
        """Keep a person's events and stop their use: they read as `Restricted`, and can still be exported."""
        return self._restriction("restrict", subject, reason, actor)

    def unrestrict(self, subject: str, *, reason: str, actor: str | None) -> Proposal:
        return self._restriction("unrestrict", subject, reason, actor)

    def _restriction(self, action: str, subject: str, reason: str, actor: str | None) -> Proposal:
        view, active = self._log.view(), action == "restrict"
        person = people.require(view, subject)
        if bool(view.state.restricted(person.numbers)) == active:
            raise ConflictError(f"they are {'' if active else 'not '}restricted{' already' if active else ''}")
        return self._ask(proposing(people.asking(action, actor, [*person.entries], reason, active=active)))

    def _ask(self, find: Find) -> Proposal:
        intent = self._change(find).intent
        assert intent is not None
        return self._gate.require_done(intent)

    def _change(self, find: Find) -> Erasure:
        def work(protocol: Protocol, case: Case) -> Record | Erasure:
            state, active = protocol.journal.view.state, case.given("arguments")["active"]
            subjects = case.body.subjects
            linking = case.body.action == f"{OWN}link"
            called = (name for name in map(protocol.journal.name, subjects) if isinstance(name, str))
            if linking and protocol.journal.view.forgotten(called):
                raise ConflictError("one of them is being erased, so their links stay as they are")
            body = Link((subjects[0], subjects[1]), active) if linking else Restriction(subjects, active)
            protocol.journal.add(body, actor=case.actor, cause=case.record)
            if linking and not state.restricted(subjects):
                return Erasure("completed")
            # What may be read has changed, so whatever was derived from it goes.
            everyone = {each for person in state.people(subjects).values() for each in person}
            return entomb(protocol, case, Removal("restriction", 0, about=tuple(sorted(everyone))))

        return self._tombstones.govern("restriction", find, work)
