"""The check of envelopes in order: chain, signatures and checkpoints. The same for a database and a bundle."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

from cenotaph.errors import VerificationError
from cenotaph.proofs.control import Body, Named
from cenotaph.proofs.merkle import Frontier, Node
from cenotaph.proofs.notes import Checkpoint
from cenotaph.proofs.record import (
    HASH_SIZE,
    ID_SIZE,
    NO_ID,
    SIGNED_CONTROL,
    Record,
    Row,
    decode_layout,
    leaf,
    link,
)
from cenotaph.proofs.trust import Trust, body_of

STORED_LEVEL = 6
"""Tree nodes over 2**6 leaves or more are stored. Smaller ones are worked out from the records' hashes."""


@dataclass(slots=True)
class Walked:
    """What a run of rows held."""

    bodies: dict[int, Body] = field(default_factory=dict)
    nodes: dict[Node, bytes] = field(default_factory=dict)


class Walk:
    def __init__(self, previous: bytes, frontier: Frontier | None = None, trust: Trust | None = None) -> None:
        """Start before the first record, or with all three arguments after a checkpoint."""
        self.frontier = frontier or Frontier()
        self.hash = previous
        self.events = 0
        self._trust = trust
        self._start = self._confirmed = self.frontier.size
        self._time = 0
        self._versions: dict[int, int] = {} if self._start else {SIGNED_CONTROL: 0}

    @property
    def size(self) -> int:
        return self.frontier.size

    @property
    def trust(self) -> Trust:
        if self._trust is None:
            raise VerificationError("the log is empty: even its first record is missing", 1)
        return self._trust

    def feed(self, rows: Sequence[Row], found: Walked) -> None:
        """Check the next rows. `found` is filled up to the first that fails."""
        expected, previous, latest, versions = self.size, self.hash, self._time, self._versions
        hashes = []
        controls = 0
        for row in rows:
            position, stream, version, time, own, kind, correlation, layout, detail, _, stored, _ = row
            expected += 1
            if position != expected:
                if isinstance(position, int) and position < expected:
                    raise VerificationError("a record was inserted before this one", expected)
                raise VerificationError("the record is missing", expected)
            try:
                # Packing pads and cuts ids to size, so their sizes are checked apart.
                intact = (
                    link(leaf(previous, position, stream, version, time, own, kind, correlation, layout, detail))
                    == stored
                    and len(own) == ID_SIZE
                    and (correlation is None or (len(correlation) == ID_SIZE and correlation != NO_ID))
                )
                size = ID_SIZE + HASH_SIZE * len(decode_layout(layout).parts) if intact else 0
            except (struct.error, TypeError, ValueError, AttributeError):
                raise VerificationError("the envelope is malformed", position) from None
            if not intact:
                raise VerificationError("the envelope does not match its hash: it was changed or moved", position)
            if stream > SIGNED_CONTROL:
                if len(detail) != size or size == ID_SIZE or kind[:1] == "$":
                    raise VerificationError("the envelope is malformed", position)
            else:
                controls += 1
                self._control(previous, Record._make(row), found)
            # A stream that began before a partial walk did may be at any version.
            before = versions.get(stream, version - 1 if stream <= self._start else None) if stream else position - 1
            if before != version - 1:
                raise VerificationError("the record is not the next in its stream", position)
            if time < latest:
                raise VerificationError("the recording time goes back", position)
            versions[stream], latest, previous = version, time, stored
            hashes.append(stored)
        self.hash, self._time = previous, latest
        self.events += len(rows) - controls
        found.nodes |= self.frontier.extend(hashes, STORED_LEVEL)

    def _control(self, previous: bytes, record: Record, found: Walked) -> None:
        body: Body | None
        if self._trust is None:
            self._trust = Trust(previous, record)
            body = self._trust.genesis
        elif record.stream == SIGNED_CONTROL:
            body = self._trust.admit(previous, record)
        else:
            body = body_of(record)
        if isinstance(body, Named) and body.of == "stream":
            self._versions[record.position] = 0
        if body is not None:
            found.bodies[record.position] = body

    def confirm(self, checkpoint: Checkpoint) -> None:
        """Check a checkpoint whose size the walk has just reached, or can go no further towards."""
        trust = self.trust
        trust.check_origin(checkpoint)
        if checkpoint.size > self.size:
            raise VerificationError(
                f"the log ends at {self.size:,} and a checkpoint covers {checkpoint.size:,} records: "
                "it was cut short, or restored from a backup",
                self.size + 1,
            )
        if checkpoint.size != self.size or checkpoint.root != self.frontier.root():
            restores = [position for position, _ in trust.restores if position > self._confirmed]
            raise VerificationError(
                f"the records from here to {checkpoint.size:,} are not all those that a checkpoint covers: "
                + (f"a restore is recorded at {restores[0]:,}" if restores else "history was rewritten"),
                min(self._confirmed + 1, self.size),
            )
        try:
            trust.check_checkpoint(checkpoint)
        except VerificationError as error:
            raise VerificationError(f"the checkpoint here is not this log's: {error.cause}", self.size) from None
        self._confirmed = self.size
