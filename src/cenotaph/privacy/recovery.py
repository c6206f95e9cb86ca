"""Putting a store right, on the record, after its database or its key store went back in time."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cenotaph.audit.notary import Notary
from cenotaph.audit.verify import Progress, verify
from cenotaph.errors import KeyMissingError, RestoredError, SubjectErasedError
from cenotaph.keys.base import Absent, Role
from cenotaph.log import names
from cenotaph.log.batch import Batch
from cenotaph.log.log import Log
from cenotaph.log.state import Key, State
from cenotaph.log.writer import Writer
from cenotaph.privacy.arrears import Arrears
from cenotaph.privacy.currency import anchored, require_current
from cenotaph.privacy.ledger import Ledger, Standing
from cenotaph.privacy.removing import Remover
from cenotaph.proofs.control import Abandoned, KeyAdded, Removal, Restore, Signer
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.keyid import is_erasable
from cenotaph.proofs.merkle import Frontier
from cenotaph.proofs.notes import Checkpoint
from cenotaph.proofs.record import Record
from cenotaph.proofs.trust import log_of
from cenotaph.storage.records import PAGE, Records

_NEWER = "Restore a newer backup of the keys"

Tombstones = list[tuple[Record, Removal]]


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


class Reconciler:
    def __init__(
        self, log: Log, writer: Writer, remover: Remover, notary: Notary, ledger: Ledger, amend: Callable[[Batch], None]
    ) -> None:
        """`amend` adds, to the restore's transaction, what else the backup may have lost."""
        self._log, self._writer, self._ledger = log, writer, ledger
        self._remover, self._notary, self._amend = remover, notary, amend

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
        self._require_ours(state)
        own = [*state.each(Removal)]
        listed = ledger.removals(log.name)
        erased = {key for _, removal in (*own, *listed) for key in removal.keys}
        erased |= self._erased_elsewhere(state, erased)
        revived = [key for key, found in log.keys.fetch(log.tenant, erased).items() if isinstance(found, bytes)]
        unusable = self._unusable(state, erased)
        lost = [key.id for key, why in unusable if why is Absent.MISSING and not key.lost]
        destroyed = [key for key, why in unusable if why is Absent.DESTROYED]
        pending = {key for record in state.pending_removals() for key in state.body(record, Removal).keys}
        if not (behind or lost or destroyed or set(revived) - pending):
            self._rebuild_ledger(own, listed)
            return Reconciliation(restored=False)
        if lost and not (accept_lost_keys and all(map(is_erasable, lost))):
            way_out = ", or give up what they sealed with --accept-lost-keys" if all(map(is_erasable, lost)) else ""
            raise KeyMissingError(f"the key store lacks {len(lost):,} of the keys that the log uses. {_NEWER}{way_out}")
        ledger.start(restored=True)
        log.keys.destroy(log.tenant, revived)
        abandoned = self._abandoned()
        restore, again = self._writer.commit(partial(self._record, abandoned, lost, listed, destroyed, actor))
        markers = set(log.records.markers())
        self._remover.finish_all()
        self._rebuild_ledger(own, listed)
        # Carrying out a tombstone again marks its subject, even one who has been readmitted since.
        for marker in set(ledger.markers()) - markers:
            ledger.unmark(marker)
        checkpoint = self._notary.checkpoint(abandoning=True)
        ledger.change(lambda _: Standing(restore.position, restore.hash, str(checkpoint)))
        size = abandoned.size if abandoned else None
        return Reconciliation(True, restore.position, size, again, len(revived), len(lost))

    def _require_ours(self, state: State) -> None:
        """A log vouches only for itself. Before its tombstones destroy keys, the key store must vouch for it."""
        head = state.records.head()
        current = state.trust.signers(head.position if head else 0)
        signers: set[tuple[Role, Signer]] = {("authority", current.authority), ("checkpoint", current.checkpoint)}
        if self._log.name not in [log_of(checkpoint.origin) for checkpoint in self._remembered()]:
            signers.add(("authority", state.trust.genesis.authority))
        for role, signer in signers:
            message = b"cenotaph/1 challenge\0" + os.urandom(32)
            try:
                signature = self._log.keys.sign(self._log.tenant, role, signer.id, message)
                Ed25519PublicKey.from_public_bytes(signer.public).verify(signature, message)
            except (KeyMissingError, InvalidSignature):
                raise KeyMissingError(
                    f"the key store lacks the signing keys of the tenant {self._log.tenant}: "
                    f"it is older than they are, or the log is not this store's. {_NEWER}"
                ) from None

    def _erased_elsewhere(self, state: State, erased: set[bytes]) -> set[bytes]:
        """The erased keys of a log that this tenant had before a restore took it away whole."""
        keys = {key for _, removal in self._ledger.removals(None) for key in removal.keys} - erased
        # Another log's authority has no say over this log's keys.
        added = state.about([Topic.KEY_ADDED.of(key) for key in keys])
        return {key for key in keys if is_erasable(key) and not added[Topic.KEY_ADDED.of(key)]}

    def _unusable(self, state: State, erased: set[bytes]) -> list[tuple[Key, Absent]]:
        """The keys that no tombstone covers and that the key store cannot give."""
        log, found = self._log, []
        for rows in log.records.pages(type=KeyAdded.kind):
            page = log.state()
            ids = {page.body(record, KeyAdded).key for record in map(Record._make, rows)} - erased
            absent = {key: why for key, why in log.keys.fetch(log.tenant, ids).items() if isinstance(why, Absent)}
            found += [(key, absent[key.id]) for key in state.keys(absent).values()]
        return found

    def _remembered(self) -> list[Checkpoint]:
        """The checkpoints that the key store and the ledger hold."""
        noted = self._ledger.standing().checkpoint if self._ledger.exists() else None
        both = anchored(self._log.keys, self._log.tenant), Checkpoint.parse(noted) if noted else None
        return [checkpoint for checkpoint in both if checkpoint]

    def _abandoned(self) -> Abandoned | None:
        for checkpoint in sorted(self._remembered(), key=lambda each: -each.size):
            if _root(self._log.records, checkpoint.size) != checkpoint.root:
                return Abandoned(checkpoint.origin, checkpoint.size, checkpoint.root)
        return None

    def _record(
        self,
        abandoned: Abandoned | None,
        lost: list[bytes],
        listed: Tombstones,
        destroyed: list[Key],
        actor: str | None,
        batch: Batch,
    ) -> tuple[Record, int]:
        chain, view = batch.chain, batch.view
        arrears = Arrears(view.state)
        for tombstone, removal in listed:
            arrears.repeat(tombstone.id, removal)
        arrears.follow_key_store(destroyed)
        arrears.follow_markers(self._ledger.markers())
        chain.writes.markers += arrears.markers
        # Someone already listed is cited by number alone: their keys may be among those lost or going.
        entry = view.entry("subject", actor) if actor else None
        if actor and not entry and names.marker(view.tag("subject", actor)) in arrears.markers:
            raise SubjectErasedError("whoever is reconciling was forgotten: act under another name")
        by = entry.position if entry else batch.actor(actor)
        restore = chain.control(Restore(abandoned, tuple(lost)), actor=by)
        for cause, removal in arrears.removals:
            chain.control(removal, actor=by, causation=cause)
        self._amend(batch)
        return restore, len(arrears.removals)

    def _rebuild_ledger(self, own: Tombstones, listed: Tombstones) -> None:
        state, known = self._log.state(), {tombstone.id for tombstone, _ in listed}
        for tombstone, _ in own:
            if tombstone.id not in known:
                self._ledger.record(state, tombstone, ())
        self._ledger.mark(state.records.markers())


def _root(records: Records, size: int) -> bytes:
    """From the records alone, since a backup can have them without the nodes that a checkpoint added later."""
    frontier = Frontier()
    while hashes := records.hashes(frontier.size, min(size, frontier.size + PAGE)):
        frontier.extend(hashes)
    return frontier.root()
