"""The check of envelopes in order: chain, signatures and checkpoints. The same for a database and a bundle."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from cenotaph.errors import VerificationError
from cenotaph.proofs.control import Body, KeyAdded, Named
from cenotaph.proofs.merkle import Frontier, Node
from cenotaph.proofs.notes import Checkpoint
from cenotaph.proofs.record import (
    END_OF_TIME,
    ID_SIZE,
    NO_ID,
    SIGNATURE_SIZE,
    SIGNED_CONTROL,
    Record,
    Row,
    leaf,
    link,
    to_record,
)
from cenotaph.proofs.trust import Trust, body_of

STORED_LEVEL = 6
"""Tree nodes over 2**6 leaves or more are stored. Smaller ones are worked out from the records' hashes."""

_CACHED_LAYOUTS = 50_000
_MALFORMED = "the envelope is malformed"


@dataclass(slots=True)
class Walked:
    """What a run of rows held."""

    bodies: dict[int, Body] = field(default_factory=dict)
    nodes: dict[Node, bytes] = field(default_factory=dict)


class Walk:
    def __init__(
        self, previous: bytes, frontier: Frontier | None = None, trust: Trust | None = None, time: int = 0
    ) -> None:
        """Start before the first record, or with all the arguments after a checkpoint."""
        self.frontier = frontier or Frontier()
        self.hash = previous
        self.events = 0
        self._trust = trust
        self._start = self._confirmed = self.frontier.size
        self._time = time
        self._keys: set[bytes] = set()
        self._sizes: dict[bytes, int] = {}
        """For the layouts of events that have passed, the size of `detail`."""
        self._versions: dict[int, int] = {} if self._start else {SIGNED_CONTROL: 0}
        # What a partial walk takes for granted about the records before it.
        self._seam = self._edge()
        self._assumed_versions: dict[int, int] = {}
        self._assumed_keys: set[bytes] = set()

    def _edge(self) -> object:
        return self.size, self.hash, self._time, self.frontier.hashes, self._trust and tuple(self._trust.leaves)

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
        sizes = self._sizes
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
            except (struct.error, TypeError, ValueError, AttributeError):
                raise VerificationError(_MALFORMED, position) from None
            if not intact:
                cause = "it was changed, or the log is another tenant's" if position == 1 else "it was changed or moved"
                raise VerificationError(f"the envelope does not match its hash: {cause}", position)
            if stream > SIGNED_CONTROL:
                if len(detail) != (sizes.get(layout) or self._learn(to_record(row))) or kind[:1] == "$":
                    raise VerificationError(_MALFORMED, position)
            else:
                controls += 1
                self._control(previous, to_record(row), found)
            if (versions.get(stream) if stream else position - 1) != version - 1 and not self._assume(stream, version):
                raise VerificationError("the record is not the next in its stream", position)
            if not latest <= time < END_OF_TIME:
                raise VerificationError("the recording time goes back, or is out of range", position)
            versions[stream], latest, previous = version, time, stored
            hashes.append(stored)
        self.hash, self._time = previous, latest
        self.events += len(rows) - controls
        found.nodes |= self.frontier.extend(hashes, STORED_LEVEL)

    def _assume(self, stream: int, version: int) -> bool:
        """A stream that began before a partial walk did may be at any version."""
        if unseen := 0 < stream <= self._start and stream not in self._versions:
            self._assumed_versions[stream] = version - 1
        return unseen

    def join(self, later: "Walk") -> bool:
        """Go on from the end of a walk that began where this one is, unless it assumed anything untrue."""
        versions = self._versions
        if not (
            later._seam == self._edge()
            and self._keys.isdisjoint(later._keys)
            and (self._start or self._keys >= later._assumed_keys)
            and all(
                versions.get(stream, version if stream <= self._start else None) == version
                for stream, version in later._assumed_versions.items()
            )
        ):
            return False
        self.frontier, self.hash, self._time, self._trust = later.frontier, later.hash, later._time, later._trust
        self.events += later.events
        if later._confirmed > later._start:
            self._confirmed = later._confirmed
        self._keys |= later._keys
        versions |= later._versions
        return True

    def _learn(self, event: Record) -> int:
        size = _body_start(event)
        if size == ID_SIZE:
            raise VerificationError(_MALFORMED, event.position)
        self._require_keys(event)
        if len(self._sizes) > _CACHED_LAYOUTS:
            self._sizes.clear()
        self._sizes[event.layout] = size
        return size

    def _require_keys(self, record: Record) -> None:
        if unseen := {*chain(*record.shape.parts)} - self._keys:
            if not self._start:
                raise VerificationError("the record needs a key that the log never added", record.position)
            self._assumed_keys |= unseen

    def _control(self, previous: bytes, record: Record, found: Walked) -> None:
        if len(record.detail) < _body_start(record) + (SIGNATURE_SIZE if record.stream == SIGNED_CONTROL else 0):
            raise VerificationError(_MALFORMED, record.position)
        body: Body | None
        if self._trust is None:
            self._trust = Trust(previous, record)
            body = self._trust.genesis
        elif record.stream == SIGNED_CONTROL:
            body = self._trust.admit(previous, record)
        else:
            body = body_of(record)
        if isinstance(body, KeyAdded):
            if body.key in self._keys:
                raise VerificationError("the key was added before", record.position)
            self._keys.add(body.key)
        self._require_keys(record)
        if isinstance(body, Named) and body.of == "stream":
            self._versions[record.position] = 0
        if body is not None:
            found.bodies[record.position] = body

    def confirm(self, checkpoint: Checkpoint) -> None:
        """Check a checkpoint whose size the walk has just reached, or can go no further towards."""
        trust = self.trust
        trust.check_origin(checkpoint)
        if checkpoint.size != self.size or checkpoint.root != self.frontier.root():
            raise self._mismatch(checkpoint)
        try:
            trust.check_checkpoint(checkpoint)
        except VerificationError as error:
            raise VerificationError(f"the checkpoint here is not this log's: {error.cause}", self.size) from None
        self._confirmed = self.size

    def _mismatch(self, checkpoint: Checkpoint) -> VerificationError:
        trust, size = self.trust, checkpoint.size
        restores = [at for at, _ in trust.restores if at <= size and trust.origin(size) != checkpoint.origin]
        if restores:
            at = next((at for at in restores if trust.origin(at - 1) == checkpoint.origin), restores[0])
            return VerificationError(
                f"a restore is recorded here, and abandoned the history of a checkpoint of {size:,} records",
                at,
            )
        if size > self.size:
            return VerificationError(
                f"the log ends at {self.size:,} and a checkpoint covers {size:,} records: "
                "it was cut short, or restored from a backup",
                self.size + 1,
            )
        return VerificationError(
            f"the records from here to {size:,} are not all those that a checkpoint covers: history was rewritten",
            min(self._confirmed + 1, self.size),
        )


def _body_start(record: Record) -> int:
    try:
        return record.body_start
    except ValueError:
        raise VerificationError(_MALFORMED, record.position) from None
