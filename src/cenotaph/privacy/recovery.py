"""Noticing that the database or the key store went back in time, and putting that right on the record."""

from dataclasses import dataclass
from functools import partial

from cenotaph.audit import tree
from cenotaph.audit.notary import Notary
from cenotaph.audit.verify import Progress, latest_checkpoint, verify
from cenotaph.errors import KeyMissingError, RestoredError, VerificationError
from cenotaph.keys.base import Absent, KeyStore
from cenotaph.log import names
from cenotaph.log.batch import Batch
from cenotaph.log.log import Log
from cenotaph.log.selection import sealed_under
from cenotaph.log.state import Key, State
from cenotaph.log.writer import Writer
from cenotaph.privacy.ledger import Ledger, Standing
from cenotaph.privacy.removing import Remover
from cenotaph.proofs.control import Abandoned, KeyAdded, Removal, Restore, is_control
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.keyid import is_erasable
from cenotaph.proofs.notes import Checkpoint
from cenotaph.proofs.record import Record
from cenotaph.storage import tables
from cenotaph.storage.records import END

ADVICE = "If it was restored from a backup, run `reconcile`; if not, it was tampered with"


@dataclass(frozen=True, slots=True)
class Reconciliation:
    restored: bool
    """False when nothing was amiss, and nothing was written."""
    position: int | None = None
    """The restore record's."""
    abandoned: int | None = None
    """The size of the checkpoint that the log no longer extends."""
    erasures: int = 0
    """How many erasures the database had lost, and got again."""
    keys_destroyed: int = 0
    """How many erased keys the key store had brought back."""
    keys_lost: int = 0


def anchored(keys: KeyStore, tenant: str) -> Checkpoint | None:
    anchor = keys.anchor(tenant)
    return Checkpoint.parse(anchor.note) if anchor else None


def require_current(log: Log, ledger: Ledger) -> None:
    """Compare database, key store and ledger, in O(log n) reads.

    Raises:
        RestoredError: One of them is behind another.
    """
    # The anchor is written before the other two, so it is read after them.
    standing, stored = ledger.standing(), latest_checkpoint(log.records)
    anchor = anchored(log.keys, log.tenant)
    noted = Checkpoint.parse(standing.checkpoint) if standing.checkpoint else None
    if standing.restored:
        raise RestoredError("the store was restored from a backup, and serves nothing until you run `reconcile`")
    for checkpoint in {str(each): each for each in (anchor, noted) if each}.values():
        try:
            tree.resume(log.state(), checkpoint)
        except VerificationError as error:
            raise RestoredError(
                f"the database does not lead up to its checkpoint ({error.cause}). {ADVICE}", error.position
            ) from None
    if standing.position and log.records.hashes(standing.position - 1, standing.position) != [standing.hash]:
        raise RestoredError(f"the database lacks a tombstone that the ledger holds. {ADVICE}", standing.position)
    if max((each.size for each in (stored, noted) if each), default=0) > (anchor.size if anchor else 0):
        raise RestoredError(f"the key store is older than the log's latest checkpoint. {ADVICE}")


class Reconciler:
    def __init__(self, log: Log, writer: Writer, remover: Remover, notary: Notary, ledger: Ledger) -> None:
        self._log, self._writer, self._remover, self._notary, self._ledger = (
            log,
            writer,
            remover,
            notary,
            ledger,
        )

    def run(self, actor: str | None, *, accept_lost_keys: bool, progress: Progress | None) -> Reconciliation:
        """The store goes on refusing until the last step, so a reconcile that dies is simply run again."""
        log, ledger = self._log, self._ledger
        state = log.state()
        try:
            require_current(log, ledger)
            behind = False
        except RestoredError:
            behind = True
        # A restored log is an older one, and never a damaged one.
        verify(state, progress=progress)
        own = [(record, state.body(record, Removal)) for record in log.records.scan(type=Removal.kind)]
        listed = ledger.removals(log.name)
        erased = {key for _, removal in (*own, *listed) for key in removal.keys}
        revived = [key for key, found in log.keys.fetch(log.tenant, erased).items() if isinstance(found, bytes)]
        unusable = self._unusable(state, erased)
        lost = [key.id for key, why in unusable if why is Absent.MISSING and not key.lost]
        destroyed = [key for key, why in unusable if why is Absent.DESTROYED]
        pending = {key for record in state.pending_removals() for key in state.body(record, Removal).keys}
        if not (behind or lost or destroyed or set(revived) - pending):
            return Reconciliation(restored=False)
        if lost and not (accept_lost_keys and all(map(is_erasable, lost))):
            raise KeyMissingError(
                f"the key store lacks {len(lost):,} keys that the log uses. Restore a newer backup of the keys, "
                "or give up what they sealed with --accept-lost-keys"
            )
        ledger.start()
        ledger.change(lambda old: Standing(old.position, old.hash, old.checkpoint, restored=True))
        log.keys.destroy(log.tenant, revived)
        abandoned = self._abandoned(state)
        removals = [(record.id, removal) for record, removal in listed]
        restore, again = self._writer.commit(partial(self._record, abandoned, lost, removals, destroyed, actor))
        self._remover.finish_all()
        self._rebuild_ledger(own, {record.id for record, _ in listed})
        checkpoint = self._notary.checkpoint(abandoning=True)
        ledger.change(lambda _: Standing(restore.position, restore.hash, str(checkpoint)))
        size = abandoned.size if abandoned else None
        return Reconciliation(True, restore.position, size, again, len(revived), len(lost))

    def _unusable(self, state: State, erased: set[bytes]) -> list[tuple[Key, Absent]]:
        """The keys that no tombstone covers and that the key store cannot give."""
        log, found = self._log, []
        for rows in log.records.pages(type=KeyAdded.kind):
            page = log.state()
            ids = {page.body(record, KeyAdded).key for record in map(Record._make, rows)} - erased
            absent = {key: why for key, why in log.keys.fetch(log.tenant, ids).items() if isinstance(why, Absent)}
            found += [(key, absent[key.id]) for key in state.keys(absent).values()]
        return found

    def _abandoned(self, state: State) -> Abandoned | None:
        noted = self._ledger.standing().checkpoint
        known = [
            each for each in (anchored(self._log.keys, self._log.tenant), noted and Checkpoint.parse(noted)) if each
        ]
        for checkpoint in sorted(known, key=lambda each: -each.size):
            try:
                tree.resume(state, checkpoint)
            except VerificationError:
                return Abandoned(checkpoint.origin, checkpoint.size, checkpoint.root)
        return None

    def _record(
        self,
        abandoned: Abandoned | None,
        lost: list[bytes],
        removals: list[tuple[bytes, Removal]],
        destroyed: list[Key],
        actor: str | None,
        batch: Batch,
    ) -> tuple[Record, int]:
        chain, state = batch.chain, batch.view.state
        chain.writes.markers += self._ledger.markers()
        again: list[tuple[bytes | None, Removal]] = [
            (cause, rest) for cause, removal in removals if (rest := _outstanding(state, removal))
        ]
        for subject in {key.subject for key in destroyed}:
            # The key store knows of an erasure that the ledger does not. It took the whole subject.
            [first] = state.load([subject])
            keys = tuple(key.id for key in state.keys_of([subject])[subject])
            if rest := _outstanding(state, Removal("forget", 0, (), keys, (), (first.id,))):
                again.append((None, rest))
                tags = state.records.among(tables.names, "position", [subject], "tag")
                chain.writes.markers += [names.marker(tag) for (tag,) in tags]
        # Someone already listed is cited by number alone: their keys may be among those lost or going.
        entry = batch.view.entry("subject", actor) if actor else None
        by = entry.position if entry else batch.actor(actor)
        restore = chain.control(Restore(abandoned, tuple(lost)), actor=by)
        for cause, removal in again:
            chain.control(removal, actor=by, causation=cause)
        return restore, len(again)

    def _rebuild_ledger(self, own: list[tuple[Record, Removal]], listed: set[bytes]) -> None:
        state, records = self._log.state(), self._log.records
        for tombstone, _ in own:
            if tombstone.id not in listed:
                self._ledger.record(state, tombstone, ())
        self._ledger.mark(records.markers())


def _outstanding(state: State, removal: Removal) -> Removal | None:
    """As much of a removal as this log has the records for, and has not already had removed."""
    records = state.records
    added = state.about([Topic.KEY_ADDED.of(key) for key in removal.keys])
    known = state.keys([key for key in removal.keys if added[Topic.KEY_ADDED.of(key)]])
    keys = tuple(key.id for key in known.values() if key.erased is None)
    present = records.with_ids({*removal.lookups, *(record for record, _ in removal.parts)})
    parts = tuple((r, index) for r, index in removal.parts if r in present and not state.removal_of(present[r], index))
    unlisted = state.about([Topic.LOOKUP_REMOVED.of(record) for record in removal.lookups])
    lookups = tuple(r for r in removal.lookups if r in present and not unlisted[Topic.LOOKUP_REMOVED.of(r)])
    if not (keys or parts or lookups):
        return None
    events = sum(not is_control(record.stream) for page in sealed_under(records, keys, 0, END) for record in page)
    subjects = tuple(present[record].position for record in lookups if present[record].type == KeyAdded.kind)
    return Removal("restore", events, subjects, keys, parts, lookups)
