"""Forgetting a person, and letting their identifier in again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Literal
from uuid import UUID

from cenotaph.audit.notary import Notary
from cenotaph.errors import ConflictError, NotFoundError, UnavailableError
from cenotaph.governance import context
from cenotaph.governance.deciding import WORDS, Inputs
from cenotaph.governance.declarations import FORGET, OWN
from cenotaph.governance.gate import Gate
from cenotaph.governance.intents import Call, Case, Request, reason_text
from cenotaph.governance.journal import Journal
from cenotaph.governance.protocol import Protocol
from cenotaph.log import names
from cenotaph.log.batch import Batch
from cenotaph.log.drafts import DERIVED, GOVERNANCE
from cenotaph.log.events import moment
from cenotaph.log.state import State
from cenotaph.log.view import Entry, View
from cenotaph.privacy.ledger import Ledger
from cenotaph.privacy.removing import Remover
from cenotaph.privacy.survey import Survey
from cenotaph.proofs.control import Decision, Readmission, Removal
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import Record

READMIT = f"{OWN}readmit"

Status = Literal[
    "completed", "pending", "planned", "held", "awaiting_approval", "denied", "unknown_subject", "already_erased"
]


@dataclass(frozen=True, slots=True)
class Erasure:
    """What a forget did, or would do. It names nobody."""

    status: Status
    events: int = 0
    keys: int = 0
    streams: int | None = None
    purposes: tuple[str, ...] = ()
    position: int | None = None
    """The tombstone's. It identifies the erasure, as for its certificate."""
    intent: UUID | None = None
    """The id to `explain`, or to approve."""
    time: datetime | None = None
    waiting_for: tuple[str, ...] = ()
    """The read models that have yet to apply a pending erasure."""
    why: str | None = None
    """Why it is held, denied or awaiting approval."""


def _purposes(purposes: list[str]) -> tuple[str, ...]:
    return tuple(sorted({purpose for purpose in purposes if not purpose.startswith("$")}))


def _request(action: str, subject: str, reason: str, actor: str | None) -> Request:
    by = None if actor is None else names.subject(actor, "actor")
    return Request(Call(action, (), {}), by, (names.subject(subject),), GOVERNANCE, None, reason_text(reason))


class Eraser:
    """A tombstone or a readmission is written only in the transaction that redeems its contract."""

    def __init__(self, gate: Gate, remover: Remover, notary: Notary, ledger: Ledger) -> None:
        self._gate, self._log = gate, gate.log
        self._remover, self._notary, self._ledger = remover, notary, ledger
        gate.operations |= {FORGET: self._forget_approved, READMIT: self._readmit_approved}

    def erasures(self) -> list[Erasure]:
        state = self._log.state()
        return [self._describe(state, tombstone) for tombstone in state.records.scan(type=Removal.kind)]

    def _describe(self, state: State, tombstone: Record) -> Erasure:
        removal = state.body(tombstone, Removal)
        topic = Topic.COMPLETED.of(tombstone.position)
        done = bool(state.about([topic])[topic])
        return Erasure(
            "completed" if done else "pending",
            removal.events,
            len(removal.keys),
            purposes=_purposes([key.purpose for key in state.keys(removal.keys).values()]),
            position=tombstone.position,
            intent=UUID(bytes=tombstone.causation) if tombstone.causation else None,
            time=moment(tombstone.time),
            waiting_for=() if done else self._remover.projections.behind(tombstone.position),
        )

    def finish(self) -> list[int]:
        """Finish the erasures that are open, or were approved and never begun."""
        finished = self._complete()
        for case, status in self._gate.unfinished():
            if (case.body.action, status) == (FORGET, "approved"):
                done = self._forget_approved(case.position)
                finished += [done.position] if done and done.position and done.status == "completed" else []
        return finished

    def _complete(self) -> list[int]:
        """Carry out the open tombstones, and cover them with a checkpoint."""
        finished = self._remover.finish_all()
        self._ledger.witness(self._notary.checkpoint())
        return finished

    def forget(self, subject: str, reason: str, actor: str | None, *, dry_run: bool) -> Erasure:
        request = _request(FORGET, subject, reason, actor)
        return self._forget(request.subjects[0], lambda each, inputs: each.propose(request, inputs), dry_run=dry_run)

    def _forget_approved(self, intent: int) -> Erasure | None:
        subject = self._subject_of(intent)
        done = self._forget(subject, lambda each, _: Case.at(each.journal, intent), dry_run=False) if subject else None
        self._close(intent)
        return done

    def _close(self, intent: int) -> None:
        """An approved intent whose subject can no longer be read is denied, and does not stay open."""
        case, now = self._gate.find(intent)
        if not case.readable and case.status(now) == "approved":
            self._gate.run(lambda each: each.settle(Case.at(each.journal, intent), Inputs()))

    def _subject_of(self, intent: int) -> str | None:
        return next((name for name in self._gate.describe(intent).subjects if isinstance(name, str)), None)

    def _forget(self, subject: str, find: Callable[[Protocol, Inputs], Case], *, dry_run: bool) -> Erasure:
        while True:
            # The head is read first: the view must know every key that the records up to it use.
            size, view = self._log.records.size(), self._log.view()
            entry = view.entry("subject", subject)
            if tombstone := _tombstone(view, entry):
                return self._describe(view.state, tombstone) if dry_run else self._carry_out(tombstone)
            if entry is None:
                if not view.forgotten([subject]):
                    return Erasure("unknown_subject")
                if not dry_run:
                    self._complete()
                return Erasure("already_erased")
            survey = Survey(subject, entry)
            survey.update(view, size)
            plan = Erasure(
                "planned",
                survey.events,
                len(survey.keys),
                len(survey.streams),
                _purposes([key.purpose for key in survey.keys]),
            )
            if dry_run:
                held = _held(Journal(view, size), {entry.position, *survey.others})
                return replace(plan, status="held", why=WORDS["held"]) if held else plan
            outcome = self._gate.run(partial(self._ask, survey, find))
            if isinstance(outcome, Record):
                return replace(self._carry_out(outcome), streams=len(survey.streams))
            # None: someone else forgot them in the meantime.
            if outcome is not None:
                cause = outcome.each(Decision)[-1].body.cause
                proposal = self._gate.describe(outcome.position)
                status: Status = "held" if cause == "held" else "denied"
                if proposal.status == "awaiting_approval":
                    status = "awaiting_approval"
                return replace(plan, status=status, intent=proposal.id, why=proposal.why)

    def _carry_out(self, tombstone: Record) -> Erasure:
        try:
            self._complete()
        except UnavailableError as error:
            raise type(error)(
                f"{error}. The tombstone is recorded, so nobody can read the subject: forget them again to finish"
            ) from None
        return self._describe(self._log.state(), tombstone)

    def _ask(
        self, survey: Survey, find: Callable[[Protocol, Inputs], Case], protocol: Protocol
    ) -> Record | Case | None:
        """The tombstone, or the case that did not get that far."""
        journal, view = protocol.journal, protocol.journal.view
        if view.entry("subject", survey.subject) != survey.entry or _tombstone(view, survey.entry):
            return None
        survey.update(view, journal.at)
        inputs = Inputs(others=_held(journal, survey.others))
        # They may be marked already: a readmission that was asked for and not granted leaves a key.
        journal.batch.enrol((), readmitting=survey.subject)
        case = find(protocol, inputs)
        return protocol.perform(case, inputs, partial(_bury, survey, journal.batch)) or case

    def readmit(self, subject: str, reason: str, actor: str | None) -> None:
        request = _request(READMIT, subject, reason, actor)
        self._gate.require_done(self._readmit(request.subjects[0], lambda each: each.propose(request, Inputs())))

    def _readmit_approved(self, intent: int) -> None:
        if subject := self._subject_of(intent):
            self._readmit(subject, lambda each: Case.at(each.journal, intent), approved=True)
        self._close(intent)

    def _readmit(self, subject: str, find: Callable[[Protocol], Case], *, approved: bool = False) -> int:
        """Return the intent's position."""
        view = self._log.view()
        marker = names.marker(view.tag("subject", subject))
        if _tombstone(view, view.entry("subject", subject)):
            self._complete()

        def admit(protocol: Protocol, case: Case) -> bool:
            # Two people may each have asked for it.
            if protocol.journal.view.forgotten([subject]):
                protocol.journal.add(Readmission(case.body.subjects[0]), actor=case.actor, cause=case.record)
                protocol.journal.batch.chain.writes.markers_removed.append(marker)
            return True

        def ask(protocol: Protocol) -> tuple[int, bool | None]:
            view = protocol.journal.view
            if not (approved or view.forgotten([subject])):
                raise NotFoundError("nobody with that identifier has been forgotten")
            if _tombstone(view, view.entry("subject", subject)):
                raise ConflictError("their erasure is still waiting for a read model: see `cenotaph erasures`")
            protocol.journal.batch.enrol((), readmitting=subject)
            case = find(protocol)
            return case.position, protocol.perform(case, Inputs(), partial(admit, protocol))

        position, admitted = self._gate.run(ask)
        if admitted:
            self._ledger.unmark(marker)
        return position


def _tombstone(view: View, entry: Entry | None) -> Record | None:
    """A subject's directory entry stays until their erasure is complete, and leads to its tombstone."""
    topic = Topic.LOOKUP_REMOVED.of(entry.id if entry else b"")
    return next((marked.record for marked in view.state.about([topic])[topic]), None)


def _held(journal: Journal, targets: set[int]) -> tuple[int, ...]:
    return tuple(sorted(target for target in targets if context.held(journal, target)))


def _bury(survey: Survey, batch: Batch, case: Case) -> Record:
    view, number = batch.view, survey.entry.position
    fresh = [new.key for new in batch.new_keys.values() if new.subject == number]
    derived = view.subject_keys([DERIVED[0]]).get(DERIVED[0], [])
    removal = Removal(
        "forget",
        survey.events,
        (number,),
        (*(key.id for key in (*survey.keys, *derived)), *fresh),
        tuple(sorted(survey.parts)),
        tuple(sorted(survey.lookups)),
        case.approvers(),
    )
    batch.chain.writes.markers.append(names.marker(view.tag("subject", survey.subject)))
    return batch.chain.control(removal, actor=case.actor, causation=case.record.id)
