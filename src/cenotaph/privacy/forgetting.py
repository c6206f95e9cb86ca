"""Forgetting a person, and letting their identifier in again."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from cenotaph.errors import AccessDeniedError, ConflictError, InputError, NotFoundError, SubjectErasedError
from cenotaph.governance.deciding import Inputs
from cenotaph.governance.declarations import FORGET
from cenotaph.governance.intents import Case, reason_text
from cenotaph.governance.protocol import Protocol
from cenotaph.log import names
from cenotaph.privacy import leftovers, people, recipients
from cenotaph.privacy.burying import OvertakenError, bury, bury_rest
from cenotaph.privacy.erasure import Erasure
from cenotaph.privacy.keeping import Keeper
from cenotaph.privacy.masking import Masker
from cenotaph.privacy.people import Person
from cenotaph.privacy.revising import Redaction
from cenotaph.privacy.survey import Survey
from cenotaph.privacy.tombstones import KEPT, Find, Tombstones, approved, proposing, purpose_codes, visible
from cenotaph.proofs.control import Intent, Readmission, Removal
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import Record

logger = logging.getLogger("cenotaph")


class Eraser:
    def __init__(self, tombstones: Tombstones) -> None:
        self._tombstones, self._gate, self._log = tombstones, tombstones.gate, tombstones.log
        self.recipients = recipients.Recipients(tombstones)
        self._gate.operations |= {FORGET: self._forget_approved, leftovers.READMIT: self._readmit_approved}
        self._gate.after_release = self._after_release
        # A service calls `finish` every minute. These spare it what cannot have changed.
        self._settled: tuple[int, float] = 0, 0
        """At this generation of the log, and until this time, no partial erasure can go further."""
        self._asked_back: tuple[int, set[int]] = 0, set()
        """Up to this position, only these subjects' readmissions may yet leave something."""

    def forget(
        self,
        subject: str,
        reason: str,
        actor: str | None,
        *,
        dry_run: bool = False,
        purposes: Sequence[str] = (),
        mentions: Sequence[str] = (),
    ) -> Erasure:
        subject, texts = names.subject(subject), Masker(mentions).texts if mentions else []
        codes = purpose_codes(purposes)
        arguments = {name: value for name, value in (("purposes", codes), ("mentions", texts)) if value}

        def find(person: Person) -> Find:
            return proposing(people.asking("forget", actor, [*person.entries], reason, **arguments))

        people.asking("forget", actor, (), reason_text(reason))  # Bad input is refused whatever the outcome.
        return self._forget(subject, codes, texts, find, dry_run=dry_run)

    def forget_all(
        self,
        subjects: Iterable[str],
        *,
        reason: str,
        actor: str | None,
        purposes: Sequence[str] = (),
        dry_run: bool = False,
    ) -> list[Erasure]:
        """One outcome for each subject, in order. If it is interrupted, run it again."""
        if isinstance(subjects, str):
            raise InputError("give a list of subjects, or use `forget` for one")
        checked = [names.subject(subject) for subject in subjects]
        return [self.forget(subject, reason, actor, purposes=purposes, dry_run=dry_run) for subject in checked]

    def _forget_approved(self, intent: int) -> Erasure | None:
        proposal = self._gate.approved(intent)
        if not (proposal and isinstance(given := proposal.arguments, dict)):
            return None
        subject = str(proposal.subjects[0])
        return self._forget(subject, given.get("purposes", ()), given.get("mentions", ()), lambda _: approved(intent))

    def _forget(
        self,
        subject: str,
        purposes: Sequence[str],
        texts: Sequence[str],
        find: Callable[[Person], Find],
        *,
        dry_run: bool = False,
    ) -> Erasure:
        while True:
            journal, now = self._gate.journal()
            view = journal.view
            if (person := people.find(view, subject)) is None:
                return self._absent(subject, dry_run=dry_run)
            survey = Survey(person, purposes)
            survey.update(view, journal.at)
            if purposes and not survey.keys:
                return self._absent(subject, dry_run=dry_run)
            division = survey.divide(view, Keeper(journal, now))
            kinds = visible([key.purpose for key in survey.keys])
            plan = Erasure("planned", division.events, division.kept, len(division.keys), division.streams, kinds)
            redaction = Redaction(self._log, Masker(texts), False, None, None) if texts else None
            if dry_run:
                elsewhere = redaction.events(frozenset(key.id for key in survey.keys)) if redaction else 0
                return replace(plan, why=KEPT if division.frozen else None, mentions=elsewhere)
            try:
                done = self._tombstones.govern("forget", find(person), partial(bury, survey, redaction))
            except OvertakenError:
                continue
            except SubjectErasedError:
                if people.find(self._gate.journal()[0].view, subject) == person:
                    raise  # It is the actor who was forgotten.
                continue
            if done.position:
                self.recipients.notify(done.position)
                return replace(done, streams=plan.streams)
            return replace(plan, status=done.status, intent=done.intent, why=done.why)

    def _absent(self, subject: str, *, dry_run: bool) -> Erasure:
        """Nothing is left to bury. An earlier tombstone may still have to be carried out."""
        view = self._log.view()
        entry = view.entry("subject", subject)
        for tombstone in view.state.pending_removals() if entry else ():
            removal = view.state.body(tombstone, Removal)
            if entry and entry.position in (*removal.subjects, *removal.about):
                if dry_run:
                    return self._tombstones.describe(view.state, tombstone)
                done = self._tombstones.carry_out(tombstone)
                self.recipients.notify(tombstone.position)
                return done
        if not view.forgotten([subject]):
            return Erasure("unknown_subject")
        if not dry_run:
            self._tombstones.finish()
        return Erasure("already_erased")

    def finish(self) -> list[int]:
        """Finish what was interrupted, and erase what nothing keeps any longer. Return the completed tombstones."""
        finished = self._tombstones.finish()
        for case, status in self._gate.unfinished():
            if (case.body.action, status) == (FORGET, "approved"):
                # Its approver was told if it has to be asked for again. That must not hold up the others.
                with suppress(ConflictError):
                    done = self._forget_approved(case.position)
                    finished += [done.position] if done and done.position and done.status != "pending" else []
        journal, now = self._gate.journal()
        if journal.view.generation != self._settled[0] or now >= self._settled[1]:
            soonest = math.inf
            for tombstone, survey, until in self._partial():
                soonest = min(soonest, until)
                # It goes on under the intent that was allowed at first.
                if follow_up := self._gate.run(partial(_follow_up, survey, tombstone)):
                    finished += self._tombstones.finish()
                    self.recipients.notify(follow_up.position)
            self._settled = journal.view.generation, soonest
        after, known = self._asked_back
        asked = {each for each in known | leftovers.asked_back(journal, after) if leftovers.still_out(journal, each)}
        self._asked_back = journal.at, asked
        self._tidy(asked)
        return finished

    def _tidy(self, subjects: Iterable[int]) -> None:
        """Remove what refused requests left. `subjects` are those whose readmission was asked for."""
        journal, now = self._gate.journal()
        refused = [subject for subject in subjects if leftovers.turned_away(journal, now, subject)]
        made = [self._gate.run(partial(_turn_away, subject)) for subject in refused]
        if (any(leftovers.spent_texts(journal, now)) and self._gate.run(leftovers.discard_texts)) or any(made):
            self._tombstones.finish()

    def _after_release(self) -> None:
        with _if_permitted():
            self.finish()

    def _partial(self) -> Iterator[tuple[Record, Survey, float]]:
        """The erasures that had to leave a key, and when a minimum period next lets go of some of each."""
        seen: set[bytes] = set()
        for tombstone, removal in self._gate.journal()[0].backwards(Topic.KEY_FROZEN.of()):
            journal, now = self._gate.journal()
            view = journal.view
            left = {key.id for key in view.state.keys(removal.frozen).values() if not key.erased} - seen
            seen.update(removal.frozen)
            for name in map(view.name_of, removal.about if left else ()):
                if left and isinstance(name, str) and (person := people.find(view, name)):
                    survey = Survey(person, removal.purposes, set(removal.frozen) if removal.purposes else ())
                    survey.update(view, journal.at)
                    survey.divide(view, keeper := Keeper(journal, now))
                    left -= {key.id for key in survey.keys}
                    yield tombstone, survey, keeper.until

    def readmit(self, subject: str, reason: str, actor: str | None) -> None:
        request = people.asking("readmit", actor, [names.subject(subject)], reason_text(reason))
        self._gate.require_done(self._readmit(request.subjects[0], proposing(request)))

    def _readmit_approved(self, intent: int) -> None:
        if proposal := self._gate.approved(intent):
            self._readmit(str(proposal.subjects[0]), approved(intent), asked_before=True)

    def _readmit(self, subject: str, find: Find, *, asked_before: bool = False) -> int:
        """Return the intent's position."""
        view = self._log.view()
        marker = names.marker(view.tag("subject", subject))
        if view.state.pending_removals():
            self._tombstones.finish()

        def admit(protocol: Protocol, case: Case) -> bool:
            # Two people may each have asked for it.
            if protocol.journal.view.forgotten([subject]):
                protocol.journal.add(Readmission(case.body.subjects[0]), actor=case.actor, cause=case.record)
                protocol.journal.batch.chain.writes.markers_removed.append(marker)
            return True

        def ask(protocol: Protocol) -> tuple[Case, bool | None]:
            view = protocol.journal.view
            if not (asked_before or view.forgotten([subject])):
                raise NotFoundError("nobody with that identifier has been forgotten")
            person = people.find(view, subject)
            if any(key.frozen for key in person.keys(view)) if person else view.entry("subject", subject):
                raise ConflictError("their erasure is not complete: it is held, or waiting for a read model")
            protocol.journal.batch.enrol((), readmitting=subject)
            case = find(protocol)
            return case, protocol.perform(case, Inputs(), partial(admit, protocol))

        case, admitted = self._gate.run(ask)
        if admitted:
            self._tombstones.ledger.unmark(marker)
        else:
            with _if_permitted():
                self._tidy(case.body.subjects)
        return case.position


@contextmanager
def _if_permitted() -> Iterator[None]:
    try:
        yield
    except AccessDeniedError:
        logger.warning("an erasure may be open: have an officer run `erasures --finish`")


def _turn_away(subject: int, protocol: Protocol) -> Record | None:
    person = leftovers.turned_away(protocol.journal, protocol.time, subject)
    return bury_rest(Survey(person), None, protocol) if person else None


def _follow_up(survey: Survey, earlier: Record, protocol: Protocol) -> Record | None:
    cause = protocol.journal.view.records.with_ids([earlier.causation] if earlier.causation else [])
    case = next((Case.at(protocol.journal, each.position) for each in cause.values() if each.type == Intent.kind), None)
    return bury_rest(survey, case, protocol)


def bury_provisional(subject: str, protocol: Protocol) -> None:
    """Erase a provisional subject who turned out to be someone forgotten. That erasure's grounds cover it."""
    if person := people.find(protocol.journal.view, subject):
        bury_rest(Survey(person), None, protocol)
