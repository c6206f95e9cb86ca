"""The register of people's requests, and when each must be answered. An erasure leaves it, and takes the names."""

from calendar import monthrange
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import takewhile
from typing import Literal, NamedTuple, get_args

from cenotaph.errors import ConflictError, InputError, NotFoundError
from cenotaph.governance.declarations import OWN
from cenotaph.governance.gate import Gate
from cenotaph.governance.intents import Case
from cenotaph.governance.journal import Entry, Journal
from cenotaph.governance.protocol import Protocol
from cenotaph.log import names
from cenotaph.log.events import Erased, Unreadable, moment
from cenotaph.privacy import people
from cenotaph.proofs.control import Answer, Petition, Regime, Removal, Right
from cenotaph.proofs.fold import Topic

Status = Literal["open", "extended", "completed", "refused"]


@dataclass(frozen=True, slots=True, repr=False)
class PrivacyRequest:
    number: int
    right: Right
    regime: Regime
    subject: str | Unreadable
    received: date
    due: date
    status: Status
    overdue: bool
    """Whether it is open past its due date."""
    closed: date | None
    grounds: str | None
    """The code of a refusal's grounds, which outlasts an erasure."""
    notes: tuple[str | Unreadable, ...]
    erasure: int | None = None
    """The position of the erasure that completed it."""


def due_date(regime: Regime, received: date, *, extended: bool) -> date:
    """GDPR Art. 12(3): a calendar month, and two more. CCPA: 45 days, and 45 more."""
    if regime == "ccpa":
        return received + timedelta(90 if extended else 45)
    year, month = divmod(received.year * 12 + received.month - 1 + (3 if extended else 1), 12)
    return date(year, month + 1, min(received.day, monthrange(year, month + 1)[1]))


class Standing(NamedTuple):
    """Where a request stands. Working it out opens no sealed part."""

    due: date
    number: int
    status: Status
    closed: date | None
    erasure: int | None


def standing(journal: Journal, entry: Entry[Petition]) -> Standing:
    view, (record, petition) = journal.view, entry
    answers = _answers(journal, record.position)
    status: Status = answers[-1].body.status if answers else "open"
    closed = moment(answers[-1].record.time).date() if status in ("completed", "refused") else None
    erasure = None
    if not closed and petition.right == "erasure" and petition.subject:
        # Worked out, and not recorded, so that no crash can leave a finished erasure's request open.
        tombstone = view.state.unlisted(view.state.load([petition.subject])[0].id)
        # A mention that a hold kept is still to be redacted.
        if tombstone and not view.state.body(tombstone, Removal).kept:
            for completion in journal.all(Topic.COMPLETED.of(tombstone.position)):
                status, closed, erasure = "completed", moment(completion.record.time).date(), tombstone.position
    extended = any(answer.body.status == "extended" for answer in answers)
    due = due_date(petition.regime, petition.received, extended=extended)
    return Standing(due, record.position, status, closed, erasure)


def _answers(journal: Journal, number: int) -> list[Entry[Answer]]:
    return journal.all(Topic.ANSWER_TO.of(number), number)


def describe(journal: Journal, entries: Sequence[Entry[Petition]], today: date) -> list[PrivacyRequest]:
    journal.fetch(Topic.ANSWER_TO.of, [record.position for record, _ in entries])
    called = journal.view.names_of({petition.subject for _, petition in entries} - {0})
    journal.view.prepare([record for record, _ in entries])
    return [_described(journal, entry, called.get(entry.body.subject, Erased()), today) for entry in entries]


def _described(journal: Journal, entry: Entry[Petition], subject: str | Unreadable, today: date) -> PrivacyRequest:
    record, petition = entry
    (due, _, status, closed, erasure), answers = standing(journal, entry), _answers(journal, record.position)
    notes = (journal.content(each) for each in (record, *(answer.record for answer in answers)))
    return PrivacyRequest(
        record.position,
        petition.right,
        petition.regime,
        subject,
        petition.received,
        due,
        status,
        closed is None and today > due,
        closed,
        answers[-1].body.grounds if answers else None,
        tuple(note for note in notes if note is not None),
        erasure,
    )


class Register:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._open = gate.offer(f"{OWN}request", _open)
        self._answer = gate.offer(f"{OWN}answer", _answer)
        self._unanswered: tuple[int, Sequence[int]] = 0, ()
        """A position, and the requests that were open at it. One that is closed never opens again."""

    def _today(self) -> tuple[Journal, date]:
        journal, now = self._gate.journal()
        return journal, moment(now).date()

    def list(self) -> list[PrivacyRequest]:
        """What is overdue first, then what is open by its due date, then what is closed."""
        journal, today = self._today()
        found = describe(journal, journal.all(Topic.ANSWER_TO.of()), today)
        return sorted(found, key=lambda each: (each.closed is not None, each.closed or each.due, each.number))

    def deadlines(self) -> Sequence[Standing]:
        """The open requests, soonest due first. After the first call, this reads only those and the new ones."""
        (seen, earlier), (journal, _) = self._unanswered, self._gate.journal()
        new = takewhile(lambda each: each.record.position > seen, journal.backwards(Topic.ANSWER_TO.of(), seen))
        entries = [*journal.get_all([*earlier], Petition), *new]
        journal.fetch(Topic.ANSWER_TO.of, [record.position for record, _ in entries])
        found = sorted(each for entry in entries if not (each := standing(journal, entry)).closed)
        self._unanswered = journal.at, [each.number for each in found]
        return found

    def latest(self, before: int | None, limit: int) -> Sequence[PrivacyRequest]:
        """A page of the register, newest first."""
        journal, today = self._today()
        numbers = journal.view.records.positions(
            "topic", Topic.ANSWER_TO.of(), 0, before or journal.at + 1, True, limit
        )
        return describe(journal, journal.get_all(numbers, Petition), today)

    def get(self, number: int) -> PrivacyRequest:
        journal, today = self._today()
        return describe(journal, [_petition(journal, number)], today)[0]

    def open(
        self,
        right: Right,
        subject: str,
        *,
        actor: str | None,
        regime: Regime = "gdpr",
        received: date | None = None,
        note: str | None = None,
    ) -> PrivacyRequest:
        """Record a request. The person need not be known: that nothing is held is an answer too."""
        journal, today = self._today()
        if right not in get_args(Right) or regime not in get_args(Regime):
            raise InputError(f"a request is for {', '.join(get_args(Right))}, under gdpr or ccpa")
        # East of Greenwich, today may be tomorrow.
        if received is not None and (
            type(received) is not date or not date(2000, 1, 1) <= received <= today + timedelta(1)
        ):
            raise InputError("the date of receipt must be a date, and not in the future")
        subjects = _sealable(journal, names.subject(subject))
        given = {"right": right, "regime": regime, "received": (received or today).isoformat()}
        done = self._open(people.asking("request", actor, subjects, note if subjects else None, **given))
        petitions = self._gate.log.records.scan(done.position, type=Petition.kind)
        return self.get(next(record.position for record in petitions if record.causation == done.id.bytes))

    def extend(self, number: int, *, reason: str, actor: str | None) -> PrivacyRequest:
        """Take the one extension that the regime allows. Tell the person why before the first due date."""
        return self._change(number, "extended", None, reason, actor)

    def complete(self, number: int, *, actor: str | None, note: str | None = None) -> PrivacyRequest:
        """An erasure request completes by itself, once the whole person is erased."""
        return self._change(number, "completed", None, note, actor)

    def refuse(self, number: int, *, grounds: str, reason: str, actor: str | None) -> PrivacyRequest:
        """`grounds` is a short code that is kept in clear, such as `legal-claims`. `reason` is sealed."""
        return self._change(number, "refused", names.code(grounds, "code of the grounds"), reason, actor)

    def _change(
        self, number: int, status: Status, grounds: str | None, note: str | None, actor: str | None
    ) -> PrivacyRequest:
        subject = self.get(number).subject
        subjects = (subject,) if isinstance(subject, str) else ()
        request = people.asking(
            "answer", actor, subjects, note if subjects else None, request=number, status=status, grounds=grounds
        )
        self._answer(request)
        return self.get(number)


def _sealable(journal: Journal, subject: str) -> tuple[str, ...]:
    """Someone who is forgotten has no key to seal a name or a note under, and gets none."""
    return () if journal.view.forgotten([subject]) and not people.find(journal.view, subject) else (subject,)


def _petition(journal: Journal, number: int) -> Entry[Petition]:
    record = journal.view.records.at([number]).get(number) if type(number) is int and 0 < number < 2**63 else None
    if record is None or record.type != Petition.kind:
        raise NotFoundError(f"there is no request {number}")
    return journal.get(number, Petition)


def _noted(protocol: Protocol, case: Case, body: Petition | Answer) -> None:
    note = case.given("reason")
    protocol.journal.add(body, actor=case.actor, cause=case.record, keys=case.keys if note else (), content=note)


def _open(protocol: Protocol, case: Case) -> None:
    given = case.given("arguments")
    subject = next(iter(case.body.subjects), 0)
    _noted(protocol, case, Petition(given["right"], given["regime"], date.fromisoformat(given["received"]), subject))


def _answer(protocol: Protocol, case: Case) -> None:
    journal, given = protocol.journal, case.given("arguments")
    [now] = describe(journal, [_petition(journal, given["request"])], moment(protocol.time).date())
    if now.closed or now.status == given["status"]:
        raise ConflictError(f"the request is {now.status} already")
    if given["status"] == "extended" and now.overdue:
        raise ConflictError(f"the request was due on {now.due}, and can no longer be extended")
    _noted(protocol, case, Answer(given["request"], given["status"], given["grounds"]))
