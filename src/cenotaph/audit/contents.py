"""The check of what lies outside the hash: sealed parts, the key column and the side tables."""

import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import chain
from operator import itemgetter

from cenotaph.audit import tree
from cenotaph.audit.walk import Walked
from cenotaph.errors import VerificationError
from cenotaph.log.state import State
from cenotaph.proofs import control
from cenotaph.proofs.control import Completion, Removal
from cenotaph.proofs.fold import Topic, lookup_of, topics
from cenotaph.proofs.record import (
    FRAME_SIZE,
    HASH_SIZE,
    ID_SIZE,
    SIGNED_CONTROL,
    Record,
    Row,
    commitment,
    decode_layout,
    split_frames,
    split_parts,
    to_record,
)
from cenotaph.proofs.trust import KINDS, Trust
from cenotaph.storage import tables
from cenotaph.storage.records import END

_layout_of = itemgetter(7)
_CACHED_LAYOUTS = 50_000
_IRRELEVANT = control.KINDS.keys() - {*KINDS, Removal.kind, Completion.kind}


def _digests(parts: bytes) -> bytes | None:
    """Those of the parts, joined. None if the column is not framed."""
    if int.from_bytes(parts[:FRAME_SIZE]) == len(parts) - FRAME_SIZE:
        return sha256(parts[FRAME_SIZE:]).digest()
    try:
        return b"".join([sha256(part).digest() for part in split_frames(parts)])
    except ValueError:
        return None


class Removals:
    """What the signed removals cover. They are read ahead, since a removal comes after what it removes."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._trust: Trust | None = None
        self._version = 0
        self._covers: dict[object, int] = {}
        self.pending: set[int] = set()
        self.count = 0
        self.forged: int | None = None
        self.refresh()
        self._unfinished = set(self.pending)
        self._known = self.count and max(self._covers.values(), default=0)

    def refresh(self) -> None:
        for record, previous in self._read_on():
            try:
                self._trust = self._trust or Trust(previous, record)
                body = self._trust.admit(previous, record)
            except (VerificationError, struct.error, TypeError, ValueError, AttributeError):
                # The walk reaches this record too, and says what is wrong with it.
                self.forged = self.forged or record.position
                continue
            if isinstance(body, Removal):
                self.count += 1
                self.pending.add(record.position)
                for covered in (*body.keys, *body.parts, *map(Topic.LOOKUP_REMOVED.of, body.lookups)):
                    self._covers.setdefault(covered, record.position)
            elif isinstance(body, Completion):
                self.pending.discard(body.removal)

    def _read_on(self) -> Iterator[tuple[Record, bytes]]:
        """The signed records that may bear on removals, each with the hash before it. The walk checks the others."""
        for rows in self._state.records.pages(self._version, stream=SIGNED_CONTROL, payloads=False):
            records = [*map(to_record, rows)]
            wanted = [record for record in records if record.type not in _IRRELEVANT]
            yield from zip(wanted, self._state.preceding(wanted), strict=True)
            self._version = records[-1].version

    def first(self, *covered: object) -> int | None:
        return min(filter(None, map(self._covers.get, covered)), default=None)

    def cover(self, things: Iterable[object]) -> bool:
        return not self._covers.keys().isdisjoint(things)

    def any_parts(self) -> set[bytes]:
        """The ids of the records that lost a part on its own."""
        return {each[0] for each in self._covers if isinstance(each, tuple)}

    def require(self, what: str, present: bool, position: int, *covered: object) -> None:
        """What is gone must be covered, and what a completed removal covers must be gone."""
        removal = self.first(*covered)
        if present:
            # Only a removal that was complete before the rows were read says that they should lack this.
            if removal and removal <= self._known and removal not in self._unfinished:
                raise VerificationError(f"{what} that the removal at {removal:,} erased is back", position)
            return
        if removal is None:
            self.refresh()  # An erasure may be running right now.
            removal = self.first(*covered)
        if removal is None or removal < position:
            hint = f" (the control record at {self.forged:,} is not validly signed)" if self.forged else ""
            raise VerificationError(f"{what} is missing, and no signed removal covers it{hint}", position)


class Contents:
    """Each check takes rows whose envelopes the walk has passed."""

    def __init__(self, state: State, checkpointed: int) -> None:
        self._records, self._checkpointed = state.records, checkpointed
        self.removals = Removals(state)
        self.purged = 0
        self._singled_out = self.removals.any_parts()
        self.cited: dict[bytes, int] = {}
        self._layouts: dict[bytes, tuple[bytes | None, int, Collection[bytes]]] = {}

    def _learn(self, layout: bytes) -> tuple[bytes | None, int, Collection[bytes]]:
        """A layout's key column, the number of its parts if no removal covers their keys, and its marks."""
        if len(self._layouts) > _CACHED_LAYOUTS:
            self._layouts.clear()
        shape = decode_layout(layout)
        plain = 0 if self.removals.cover(chain(*shape.parts)) else len(shape.parts)
        found = self._layouts[layout] = shape.key(), plain, topics(shape)
        return found

    def parts(self, rows: Sequence[Row], _: Walked) -> None:
        layouts, singled_out = self._layouts, self._singled_out
        for row in rows:
            key, plain, _marks = layouts.get(row[7]) or self._learn(row[7])
            if row[11] != key:
                raise VerificationError("the key column does not match the envelope", row[0])
            parts = row[9]
            if not (
                plain
                and type(parts) is bytes
                and _digests(parts) == row[8][ID_SIZE : ID_SIZE + HASH_SIZE * plain]
                and row[4] not in singled_out
            ):
                self._each_part(Record._make(row))

    def _each_part(self, record: Record) -> None:
        try:
            parts = split_parts(record.parts, len(record.shape.parts))
        except (ValueError, TypeError):
            raise VerificationError("the payload was changed, or removed without a removal", record.position) from None
        for index, (part, digest, keys) in enumerate(zip(parts, record.digests, record.shape.parts, strict=False)):
            if part and sha256(part).digest() != digest:
                raise VerificationError(
                    "the payload does not match its digest: it was changed or swapped", record.position
                )
            self.removals.require("a payload", bool(part), record.position, *keys, (record.id, index))
            self._require_unique(record.id, record.position, (record.id, index))
            self.purged += not part

    def _require_unique(self, record: bytes, position: int, covered: object) -> None:
        """A removal cites records by id, which only an index keeps unique. It must not cover a namesake."""
        if self.removals.cover([covered]) and self.cited.setdefault(record, position) != position:
            raise VerificationError(f"a removal cites this record's id, which {self.cited[record]:,} has too", position)

    def marks(self, rows: Sequence[Row], walked: Walked) -> None:
        marked = {
            it: marks for it in {*map(_layout_of, rows)} if (marks := (self._layouts.get(it) or self._learn(it))[2])
        }
        expected = {(topic, row[0]) for row in (rows if marked else ()) for topic in marked.get(row[7], ())}
        for position, body in walked.bodies.items():
            try:
                if position <= rows[-1][0]:
                    shape = decode_layout(rows[position - rows[0][0]][7])
                    expected |= {(topic, position) for topic in topics(shape, body)}
            except ValueError as error:
                raise VerificationError(str(error), position) from None
        stored = self._records.between(tables.marks, "position", rows[0][0] - 1, rows[-1][0], "topic", "position")
        if wrong := expected.symmetric_difference(stored):
            raise VerificationError("the marks table disagrees with the record", min(mark[1] for mark in wrong))

    def names(self, rows: Sequence[Row], walked: Walked) -> None:
        first, last = rows[0][0], rows[-1][0]
        found = self._records.between(tables.names, "position", first - 1, last, "position", "salt", "tag")
        stored = {position: entry for position, *entry in found}
        lookups = {at: lookup for at, body in walked.bodies.items() if at <= last and (lookup := lookup_of(body))}
        for position in sorted(stored.keys() | lookups.keys()):
            entry = stored.get(position)
            if entry and not (
                all(type(each) is bytes for each in entry)
                and len(entry[1]) == HASH_SIZE
                and commitment(*entry) == lookups.get(position)
            ):
                raise VerificationError("the names directory disagrees with the record: a name was changed", position)
            record = rows[position - first][4]
            removed = Topic.LOOKUP_REMOVED.of(record)
            self._require_unique(record, position, removed)
            self.removals.require("a directory entry", entry is not None, position, removed)

    def nodes(self, rows: Sequence[Row], walked: Walked) -> None:
        stored = tree.stored_between(self._records, rows[0][0] - 1, rows[-1][0]) if walked.nodes else {}
        for (level, index), digest in sorted(walked.nodes.items()):
            first, last = (index << level) + 1, (index + 1) << level
            found = stored.get(tree.number((level, index)))
            if last <= rows[-1][0] and found != digest and (found is not None or last <= self._checkpointed):
                raise VerificationError(
                    f"the records from here to {last:,} do not match the stored tree: "
                    "history was rewritten, or the nodes table was changed",
                    first,
                )

    def strays(self) -> None:
        """Side rows that point outside the log."""
        for table in (tables.marks, tables.names):
            for after, last in ((-END, 0), (self._records.size(), END - 1)):
                for (position,) in self._records.between(table, "position", after, last, "position", limit=1):
                    if not 0 < position <= self._records.size():
                        raise VerificationError(
                            f"the {table.name} table points to a record that is missing", self._records.size() + 1
                        )
