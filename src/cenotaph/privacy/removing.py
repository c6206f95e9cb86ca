"""Carrying out tombstones. Every step is safe to repeat, so whoever runs next finishes what is open."""

import time
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from cenotaph.errors import CorruptError
from cenotaph.log import names
from cenotaph.log.batch import Batch
from cenotaph.log.drafts import GOVERNANCE
from cenotaph.log.indexes import sealed_under
from cenotaph.log.log import Log
from cenotaph.log.reader import LEASE_SECONDS
from cenotaph.log.state import State
from cenotaph.log.writer import Writer
from cenotaph.privacy.fetching import records_at
from cenotaph.privacy.ledger import Ledger
from cenotaph.projections.manager import Projections
from cenotaph.proofs.control import Completion, Removal
from cenotaph.proofs.record import Record, decode_layout, join_parts, split_parts
from cenotaph.storage import tables

_PURGE_PASSES = 5


class Remover:
    """It reads no subject's key, so a token that may only erase is enough."""

    def __init__(
        self, log: Log, writer: Writer, ledger: Ledger, projections: Projections, backup_retention: timedelta | None
    ) -> None:
        self._log, self._writer, self._ledger, self.projections = log, writer, ledger, projections
        self._backup_retention = backup_retention

    def finish_all(self) -> list[int]:
        """Take every open removal as far as it can go, and return the positions of those that completed."""
        state = self._log.state()
        pending = state.pending_removals()
        finished: list[int] = []
        unleased = time.monotonic() + LEASE_SECONDS
        for turn, tombstone in enumerate(pending):
            # This checks the signature: a forged tombstone stops here, before any key is touched.
            removal = state.body(tombstone, Removal)
            self._ledger.record(state, tombstone, self._markers(removal))
            absent = tuple(sorted(self._destroy(state, removal)))
            checked = self._purge(tombstone, removal)
            passed = self.projections.pass_tombstone(tombstone.position)
            if passed is not None and len(finished) == turn:
                time.sleep(max(0, unleased - time.monotonic()))
                completion = Completion(tombstone.position, checked, absent, read_models=passed)
                self._writer.commit(partial(self._complete, tombstone, removal, completion))
                finished.append(tombstone.position)
        if pending:
            self._log.records.database.scrub()
        return finished

    def _markers(self, removal: Removal) -> list[bytes]:
        return [
            names.marker(tag) for (tag,) in self._log.records.among(tables.names, "position", removal.marked, "tag")
        ]

    def _destroy(self, state: State, removal: Removal) -> set[bytes]:
        log = self._log
        last = {key.id for key in state.keys(removal.keys).values() if key.purpose == GOVERNANCE}
        log.secrets.evict(removal.keys)
        return log.keys.destroy(log.tenant, set(removal.keys) - last) | log.keys.destroy(log.tenant, last)

    def _purge(self, tombstone: Record, removal: Removal) -> int:
        """Return how many records were read back clean: the last pass is one that finds nothing to purge."""
        keys, parts = set(removal.keys), set(removal.parts)
        for _ in range(_PURGE_PASSES):
            checked: set[int] = set()
            clean = True
            for page in self._covered(tombstone, removal):
                checked.update(record.position for record in page)
                # Most records lose all that they have, which their layout is enough to tell.
                emptied = {layout: _emptied(layout, keys) for layout in {record.layout for record in page}}
                changes = [
                    (record, kept)
                    for record in page
                    if (kept := emptied[record.layout] or _remainder(record, keys, parts)) != record.parts
                ]
                if changes:
                    self._log.records.purge(changes)
                    clean = False
            if clean:
                return len(checked)
        raise CorruptError("the database keeps payloads that it was told to purge", tombstone.position)

    def _covered(self, tombstone: Record, removal: Removal) -> Iterator[list[Record]]:
        yield from sealed_under(self._log.records, removal.keys, 0, tombstone.position)
        found = self._log.records.among(tables.events, "id", (record for record, _ in removal.parts), "position")
        yield from records_at(self._log.records, (position for (position,) in found))

    def _complete(self, tombstone: Record, removal: Removal, completion: Completion, batch: Batch) -> None:
        chain, state = batch.chain, batch.view.state
        if tombstone.position not in (record.position for record in state.pending_removals()):
            return
        unlisted = state.records.among(tables.events, "id", removal.lookups, "position")
        chain.writes.names_removed += [position for (position,) in unlisted]
        retention = self._backup_retention
        until = None if retention is None else chain.time + retention // timedelta(microseconds=1)
        chain.control(replace(completion, backups_until=until), causation=tombstone.id)


def _emptied(layout: bytes, keys: set[bytes]) -> bytes | None:
    needs = decode_layout(layout).parts
    return None if any(map(keys.isdisjoint, needs)) else join_parts([b""] * len(needs))


def _remainder(record: Record, keys: set[bytes], parts: set[tuple[bytes, int]]) -> bytes:
    needs = record.shape.parts
    gone = [not keys.isdisjoint(each) or (record.id, index) in parts for index, each in enumerate(needs)]
    try:
        old = [b""] * len(needs) if all(gone) else split_parts(record.parts, len(needs))
    except ValueError as error:
        raise CorruptError(str(error), record.position) from None
    return join_parts([b"" if drop else part for part, drop in zip(old, gone, strict=True)])
