"""Finding, redacting and correcting."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cenotaph.errors import InputError, NotFoundError, SchemaError
from cenotaph.governance.declarations import OWN
from cenotaph.governance.intents import Case, reason_text
from cenotaph.governance.protocol import Protocol
from cenotaph.log import reader
from cenotaph.log.drafts import TEXTS
from cenotaph.log.feed import Feed
from cenotaph.privacy import leftovers, mentions, people
from cenotaph.privacy.erasure import Erasure
from cenotaph.privacy.keeping import Keeper, Part
from cenotaph.privacy.masking import Masker
from cenotaph.privacy.mentions import Mention
from cenotaph.privacy.revising import Redaction, Revision, corrected
from cenotaph.privacy.tombstones import Find, Tombstones, approved, entomb, proposing
from cenotaph.proofs.control import is_control
from cenotaph.proofs.record import Record

Progress = Callable[[int, int], None] | None

_NO_MATCH = Erasure("completed", cause="redaction", why="No record holds that text, so nothing was redacted.")


class Editor:
    def __init__(self, tombstones: Tombstones, feed: Callable[[], Feed]) -> None:
        self._tombstones, self._feed = tombstones, feed
        self._gate, self._log = tombstones.gate, tombstones.log
        self._gate.operations |= {f"{OWN}redact": self._redact_approved, f"{OWN}correct": self._correct_approved}

    def find(
        self,
        text: str | Sequence[str],
        *,
        reason: str,
        actor: str | None,
        within: str | None = None,
        progress: Progress = None,
    ) -> list[Mention]:
        """Every record that holds any of these texts. The search is on the record, and the texts are not.

        `within` limits it to one person's records.
        """
        masker, number = Masker(text), self._number(within)
        self._permit_search(masker, reason, actor)
        hits = mentions.search(self._log, masker, number, self._log.records.size(), progress)
        return [mentions.mention(self._log.view(), hit) for hit in hits]

    def _permit_search(self, masker: Masker, reason: str, actor: str | None) -> None:
        self._gate.permit(people.asking("find", actor, (), masker.mask(reason_text(reason))))

    def _number(self, subject: str | None) -> int | None:
        return None if subject is None else people.require(self._log.view(), subject).numbers[0]

    def redact(
        self,
        text: str | Sequence[str],
        *,
        reason: str,
        actor: str | None,
        within: str | None = None,
        drop: bool = False,
        dry_run: bool = False,
        progress: Progress = None,
    ) -> Erasure:
        """Mask these texts wherever they occur, or with `drop` remove the parts that hold them.

        If they occur nowhere, the outcome has no position: only the search is on the record, as for `find`.
        """
        masker, number = Masker(text), self._number(within)
        # An approver has to see the texts, so they are sealed under a key that the redaction itself removes.
        request = people.asking("redact", actor, (TEXTS,), reason, texts=masker.texts, drop=drop, within=number)
        if dry_run:
            self._permit_search(masker, reason, actor)
        redaction = Redaction(self._log, masker, drop, number, progress)
        if not redaction.found:
            if not dry_run:
                self._permit_search(masker, reason, actor)
            return _NO_MATCH
        if dry_run:
            return Erasure("planned", redaction.events(), cause="redaction")
        return self._redact(redaction, proposing(request))

    def _redact_approved(self, intent: int) -> None:
        proposal = self._gate.approved(intent)
        if proposal and isinstance(arguments := proposal.arguments, dict):
            self._redact(
                Redaction(self._log, Masker(arguments["texts"]), arguments["drop"], arguments["within"], None),
                approved(intent),
            )

    def _redact(self, redaction: Redaction, find: Find) -> Erasure:
        def work(protocol: Protocol, case: Case) -> Record | Erasure:
            revision = Revision(protocol.journal)
            redaction.apply(revision, Keeper(protocol.journal, protocol.time))
            if not (revision.parts or revision.kept):
                return _NO_MATCH
            keys, parts = leftovers.spent_texts(protocol.journal, protocol.time, case)
            revision.parts += parts
            return entomb(protocol, case, revision.removal("redaction", keys=keys))

        done = self._tombstones.govern("redaction", find, work)
        if done.status in ("denied", "completed") and done.position is None:
            # No tombstone has taken the texts that the intent holds.
            self._gate.after_release()
        return done

    def correct(
        self, position: int, changes: Mapping[str, Any], *, reason: str, actor: str | None, purge: bool = False
    ) -> Erasure:
        """Give fields of a stored event new values, by paths such as `address.city`. The empty path is all of it.

        With `purge` the wrong values are removed. Without, they stay sealed in the log, and reads pass over them.
        """
        record = self._event(position)
        view = self._log.view()
        parts, data = corrected(view, record, changes, purge)
        if not parts:
            raise InputError("the event has those values already")
        [event] = reader.to_events(view, [record[:-1]])
        if schemas := self._feed().schemas:
            try:
                schemas.upcast(event.with_data(data))
            except SchemaError as error:
                raise InputError(f"the corrected event could not be read: {error}") from None
        # The new values are sealed as those that they replace are.
        keys = view.state.keys({key for number in parts for key in Part.of(record, number).keys}).values()
        owners = [
            (name, key.purpose) for key in keys if isinstance(name := view.name_of(key.subject), str) and not key.erased
        ]
        request = people.asking(
            "correct",
            actor,
            [name for name, _ in owners],
            reason,
            position=position,
            changes=dict(changes),
            purge=purge,
        )
        return self._correct(proposing(request._replace(purpose=owners[0][1]) if owners else request))

    def _event(self, position: int) -> Record:
        record = (
            self._log.records.at([position]).get(position) if type(position) is int and 0 < position < 2**63 else None
        )
        if record is None or is_control(record.stream):
            raise NotFoundError(f"there is no event at position {position}")
        return record

    def _correct_approved(self, intent: int) -> None:
        self._correct(approved(intent))

    def _correct(self, find: Find) -> Erasure:
        def work(protocol: Protocol, case: Case) -> Record | Erasure:
            journal, given = protocol.journal, case.given("arguments")
            record, revision, keeper = self._event(given["position"]), Revision(journal), Keeper(journal, protocol.time)
            parts, _ = corrected(journal.view, record, given["changes"], given["purge"])
            for number, value in parts.items():
                if given["purge"] and keeper.keeps(Part.of(record, number)):
                    revision.kept.add(record.position)
                elif given["purge"]:
                    revision.remove(record, number)
                revision.replace(record, number, value)
            return entomb(protocol, case, revision.removal("correction")) if parts else Erasure("completed")

        return self._tombstones.govern("correction", find, work)
