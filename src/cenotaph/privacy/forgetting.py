"""Forgetting a person, and letting their identifier in again."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Literal
from uuid import UUID

from cenotaph.audit.notary import Notary
from cenotaph.errors import ConflictError, CorruptError, InputError, NotFoundError, UnavailableError
from cenotaph.log import names
from cenotaph.log.batch import Batch
from cenotaph.log.drafts import DERIVED, GOVERNANCE
from cenotaph.log.events import moment
from cenotaph.log.log import Log
from cenotaph.log.state import State
from cenotaph.log.view import Entry
from cenotaph.log.writer import Writer
from cenotaph.privacy.ledger import Ledger
from cenotaph.privacy.removing import Remover
from cenotaph.privacy.survey import Survey
from cenotaph.proofs.control import Readmission, Removal, Requested
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import Record

MAX_REASON = 10_000
_UNSIGNED_MARKER = "the subject is marked as forgotten, and no tombstone covers them"

Status = Literal["completed", "pending", "planned", "unknown_subject", "already_erased"]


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
    """The id of the request."""
    time: datetime | None = None
    waiting_for: tuple[str, ...] = ()
    """The read models that have yet to apply a pending erasure."""


def _purposes(purposes: list[str]) -> tuple[str, ...]:
    return tuple(sorted({purpose for purpose in purposes if not purpose.startswith("$")}))


def _reason(reason: object) -> str:
    if not isinstance(reason, str) or not reason.strip() or len(reason) > MAX_REASON:
        raise InputError(f"give a reason, of at most {MAX_REASON:,} characters")
    return reason


class Eraser:
    def __init__(self, log: Log, writer: Writer, remover: Remover, notary: Notary, ledger: Ledger) -> None:
        self._log, self._writer, self._remover, self._notary, self._ledger = (
            log,
            writer,
            remover,
            notary,
            ledger,
        )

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
        """Finish the open erasures, and cover them with a checkpoint."""
        finished = self._remover.finish_all()
        self._ledger.witness(self._notary.checkpoint())
        return finished

    def forget(self, subject: str, reason: str, actor: str | None, *, dry_run: bool) -> Erasure:
        subject, reason = names.subject(subject), _reason(reason)
        actor = None if actor is None else names.subject(actor, "actor")
        while True:
            # The head is read first: the view must know every key that the records up to it use.
            head, view = self._log.records.head(), self._log.view()
            entry = view.entry("subject", subject)
            if view.forgotten([subject]):
                return self._resume(entry, dry_run=dry_run)
            if entry is None or head is None:
                return Erasure("unknown_subject")
            survey = Survey(subject, entry)
            survey.update(view, head.position)
            if dry_run:
                purposes = _purposes([key.purpose for key in survey.keys])
                return Erasure("planned", survey.events, len(survey.keys), len(survey.streams), purposes)
            # None: someone else forgot them in the meantime.
            if tombstone := self._writer.commit(partial(self._bury, survey, reason, actor)):
                return replace(self._carry_out(tombstone), streams=len(survey.streams))

    def _resume(self, entry: Entry | None, *, dry_run: bool) -> Erasure:
        """The subject's directory entry stays until their erasure is complete, and leads to its tombstone."""
        state = self._log.state()
        topic = Topic.LOOKUP_REMOVED.of(entry.id if entry else b"")
        for marked in state.about([topic])[topic]:
            return self._describe(state, marked.record) if dry_run else self._carry_out(marked.record)
        if entry:
            raise CorruptError(_UNSIGNED_MARKER)
        if not dry_run:
            self.finish()
        return Erasure("already_erased")

    def _carry_out(self, tombstone: Record) -> Erasure:
        try:
            self.finish()
        except UnavailableError as error:
            raise type(error)(
                f"{error}. The tombstone is recorded, so nobody can read the subject: forget them again to finish"
            ) from None
        return self._describe(self._log.state(), tombstone)

    def _bury(self, survey: Survey, reason: str, actor: str | None, batch: Batch) -> Record | None:
        view, chain, subject = batch.view, batch.chain, survey.subject
        if view.entry("subject", subject) != survey.entry or view.forgotten([subject]):
            return None
        survey.update(view, chain.position)
        by = batch.actor(actor)
        holding = batch.enrol([(subject, GOVERNANCE)])[subject, GOVERNANCE]
        text = batch.text(Requested.kind, (holding.key,), reason)
        request = chain.control(Requested("forget", holding.subject), actor=by, text=text)
        fresh = [new.key for new in batch.new_keys.values() if new.subject == holding.subject]
        derived = view.subject_keys([DERIVED[0]]).get(DERIVED[0], [])
        removal = Removal(
            "forget",
            survey.events,
            (holding.subject,),
            (*(key.id for key in (*survey.keys, *derived)), *fresh),
            tuple(sorted(survey.parts)),
            tuple(sorted(survey.lookups)),
        )
        chain.writes.markers.append(names.marker(view.tag("subject", subject)))
        return chain.control(removal, actor=by, causation=request.id)

    def readmit(self, subject: str, reason: str, actor: str | None) -> None:
        subject, reason = names.subject(subject), _reason(reason)
        actor = None if actor is None else names.subject(actor, "actor")
        while not self._writer.commit(partial(self._admit, subject, reason, actor)):
            self.finish()
            if self._log.view().entry("subject", subject) and self._log.state().pending_removals():
                raise ConflictError("their erasure is still waiting for a read model: see `cenotaph erasures`")
        self._ledger.unmark(names.marker(self._log.view().tag("subject", subject)))

    def _admit(self, subject: str, reason: str, actor: str | None, batch: Batch) -> bool:
        """False: the subject's erasure has to finish first."""
        view = batch.view
        if not view.forgotten([subject]):
            raise NotFoundError("nobody with that identifier has been forgotten")
        if view.entry("subject", subject):
            if not view.state.pending_removals():
                raise CorruptError(_UNSIGNED_MARKER)
            return False
        holding = batch.enrol([(subject, GOVERNANCE)], readmitting=subject)[subject, GOVERNANCE]
        text = batch.text(Readmission.kind, (holding.key,), reason)
        batch.chain.control(Readmission(holding.subject), actor=batch.actor(actor), text=text)
        batch.chain.writes.markers_removed.append(names.marker(view.tag("subject", subject)))
        return True
