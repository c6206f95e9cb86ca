"""Recording traces, whose spans often arrive before the one that names their user.

A piece that names a user is theirs, and one that does not is its nearest ancestor's. Where that is not known yet,
it is sealed under the trace's provisional key, which is attributed to everyone that the trace names, now or later.
Attributions join keys to people and never people to people, which is why a writer may cause them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from cenotaph.governance.boundary import Boundary, CrossingError
from cenotaph.governance.protocol import Protocol
from cenotaph.log import drafts, names
from cenotaph.log.appending import Appending
from cenotaph.log.drafts import PROVISIONAL, Append, Draft, Owner
from cenotaph.log.state import Key
from cenotaph.privacy import people
from cenotaph.privacy.forgetting import bury_provisional
from cenotaph.privacy.tombstones import Tombstones, entomb
from cenotaph.proofs.control import Attribution, Removal
from cenotaph.proofs.record import Record
from cenotaph.storage import tables

SPAN, ROOT, LOG = "otel.Span", "otel.RootSpan", "otel.Log"
PURPOSE, SOURCE = "telemetry", "otlp"

_UNTRACED = "otel-logs"
_TRACES_A_COMMIT = 512
"""Each may need a new key, and other writers wait meanwhile."""


class Piece(NamedTuple):
    """A span or a log record. Ids are in hex, and empty where there is none."""

    trace: str
    span: str
    """Empty for a log record."""
    parent: str
    user: str | None
    plaintext: bytes

    @property
    def type(self) -> str:
        return LOG if not self.span else SPAN if self.parent else ROOT


class _Whose(Enum):
    UNKNOWN = "no ancestor that has arrived names anyone"
    FORGOTTEN = "it is someone's who was forgotten"


@dataclass(slots=True)
class _Trace:
    id: str
    pieces: list[Piece]
    correlation: bytes | None = None
    new: bool = True
    closed: bool = False
    """Whether it has named someone forgotten, who may be the one that any unknown piece is about."""
    doomed: bool = False
    """Whether what is under its provisional key has to go now."""
    key: Key | None = None
    """Its provisional key, if it has one in use."""
    ids: dict[str, bytes] = field(default_factory=dict)
    people: set[int] = field(default_factory=set)
    """Those to attribute the provisional key to."""
    users: set[str] = field(default_factory=set)
    owned: list[tuple[Piece, str | None]] = field(default_factory=list)

    @property
    def provisional(self) -> str:
        return PROVISIONAL + self.id


def record(tombstones: Tombstones, pieces: Iterable[Piece], actor: str | None) -> int:
    """Add the pieces that are new, and return how many were refused because they are about someone forgotten."""
    traces: defaultdict[str, list[Piece]] = defaultdict(list)
    for piece in pieces:
        traces[piece.trace].append(piece)
    listed, refused, boundary = [*traces.items()], 0, Boundary(lambda: tombstones.gate)
    for start in range(0, len(listed), _TRACES_A_COMMIT):
        try:
            done = tombstones.gate.run(partial(_Intake, listed[start : start + _TRACES_A_COMMIT], actor, boundary))
        except CrossingError as error:
            boundary.refused(error)
        for subject in done.deferred:
            tombstones.gate.run(partial(bury_provisional, subject))
        if done.removing:
            tombstones.finish()
        refused += done.refused
    return refused


class _Intake:
    """One attempt at a transaction. Each step covers all its traces at once, so that look-ups are shared."""

    def __init__(
        self, traces: Sequence[tuple[str, list[Piece]]], actor: str | None, boundary: Boundary, protocol: Protocol
    ) -> None:
        self._batch, self._view, self._actor = protocol.journal.batch, protocol.journal.view, actor
        self._traces = [_Trace(*each) for each in traces]
        self.refused = 0
        self.removing = False
        self.deferred: list[str] = []
        """Provisional subjects to erase next. They are someone's by then, and go with them if that is interrupted."""
        users = {piece.user for trace in self._traces for piece in trace.pieces if piece.user}
        self._forgotten = self._view.forgotten([*users, *(trace.provisional for trace in self._traces)])
        self._recognise([trace for trace in self._traces if trace.id])
        self._stored = self._stored_owners()
        for trace in self._traces:
            self._assign(trace)
        owners = {owner for trace in self._traces for _, owner in trace.owned if owner}
        self._holdings = {name: it for (name, _), it in self._batch.enrol((name, PURPOSE) for name in owners).items()}
        appends = self._appends()
        boundary.check(self._batch, appends)
        Appending(self._batch).add(appends)
        self._attribute(protocol)
        self._remove(protocol)

    def _entry(self, trace: _Trace, what: str = "") -> str:
        """A name for the directory that no writer can take first, and that says nothing once the trace is erased."""
        return self._view.tag("id", trace.provisional + what).hex()

    def _recognise(self, traces: list[_Trace]) -> None:
        """Find what the log has of each trace, and work out its spans' ids, which children cite before they exist."""
        batch, entries = self._batch, [(self._entry(trace), self._entry(trace, " closed")) for trace in traces]
        known = batch.known("id", [name for both in entries for name in both])
        keys = self._view.subject_keys(trace.provisional for trace in traces)
        for trace, (name, closed) in zip(traces, entries, strict=True):
            trace.new, trace.closed = name not in known, closed in known or trace.provisional in self._forgotten
            trace.correlation = (known.get(name) or batch.introduce("id", name, (batch.tenant_key(),))).id
            usable = (key for key in keys.get(trace.provisional, ()) if not (key.lost or key.frozen))
            trace.key = next((key for key in usable if key.purpose == PURPOSE), None)
            for span in {span for piece in trace.pieces for span in (piece.span, piece.parent) if span}:
                trace.ids[span] = names.with_version(self._view.tag("id", f" {trace.correlation.hex()} {span}")[:16], 4)

    def _stored_owners(self) -> dict[bytes, str | _Whose]:
        """Whose each span is that the pieces are or cite, and that is in the log already."""
        ids = (each for trace in self._traces if not trace.new for each in trace.ids.values())
        stored = dict(self._view.records.among(tables.events, "id", ids, "id", "key_id"))
        keys = self._view.state.keys({key for key in stored.values() if key})
        labels = self._view.labels([key.record.position for key in keys.values() if not key.provisional])

        def whose(key: Key | None) -> str | _Whose:
            if key and (key.erased or key.frozen):
                return _Whose.FORGOTTEN
            return name if key and isinstance(name := labels.get(key.record.position), str) else _Whose.UNKNOWN

        return {own: whose(keys.get(key)) for own, key in stored.items()}

    def _assign(self, trace: _Trace) -> None:
        """Decide whose each new piece is."""
        known = {span: self._stored[own] for span, own in trace.ids.items() if own in self._stored}
        spans: dict[str, Piece] = {}
        pieces = []
        for piece in trace.pieces:
            if piece.span in known:
                self.refused += known[piece.span] is _Whose.FORGOTTEN
            elif piece.span not in spans:
                pieces.append(piece)
                spans |= {piece.span: piece} if piece.span else {}
        named = {piece.user for piece in pieces if piece.user}
        trace.users = named - self._forgotten
        if trace.id and named != trace.users:
            self._close(trace, named - trace.users)
        owners = [self._inherited(piece, spans, known) for piece in pieces]
        fallback = self._fallback(trace, spans) if _Whose.UNKNOWN in owners else None
        for piece, found in zip(pieces, owners, strict=True):
            if isinstance(owner := fallback if found is _Whose.UNKNOWN else found, _Whose):
                self.refused += 1
            else:
                trace.owned.append((piece, owner))

    def _inherited(self, piece: Piece, spans: dict[str, Piece], known: dict[str, str | _Whose]) -> str | _Whose:
        path = {piece.span}
        while not piece.user and piece.parent not in known and piece.parent not in path and piece.parent in spans:
            piece = spans[piece.parent]
            path.add(piece.span)
        owner = piece.user or known.get(piece.parent, _Whose.UNKNOWN)
        owner = _Whose.FORGOTTEN if owner in self._forgotten else owner
        known |= dict.fromkeys(path - {""}, owner)
        return owner

    def _fallback(self, trace: _Trace, spans: dict[str, Piece]) -> str | _Whose | None:
        """Whose the pieces are that have no named ancestor."""
        if not trace.id:
            return None
        if trace.closed:
            return _Whose.FORGOTTEN
        whole = trace.new and all(piece.type == ROOT or piece.parent in spans for piece in trace.pieces)
        if whole and len(trace.users) == 1:
            return next(iter(trace.users))
        if not (trace.new or trace.key):
            keys = self._view.state.keys({each.key for each in self._envelopes(trace) if each.key}).values()
            if any(key.erased or key.frozen for key in keys):
                return _Whose.FORGOTTEN
            trace.people = {number for key in keys for number in (key.people if key.provisional else [key.subject])}
        return trace.provisional

    def _envelopes(self, trace: _Trace) -> list[Record]:
        records = self._view.records.scan(correlation=trace.correlation, payloads=False)
        return [each for each in records if each.type in (SPAN, ROOT, LOG)]

    def _settled(self, trace: _Trace, key: Key, held: set[int]) -> bool:
        """Whether what is under the key is out of this writer's reach.

        It is once other actors' pieces there all lead to a root, which no later piece can undo. A writer's own are
        settled only if they are also someone else's, and then go with that person.
        """
        stored, own = self._envelopes(trace), self._actor and self._view.entry("subject", self._actor)
        children = defaultdict(list)
        for each in stored:
            children[each.causation].append(each.id)
        rooted = [*children[None]] if any(each.type == ROOT for each in stored) else []
        for parent in rooted:
            rooted += children[parent]
        others = {each.id for each in stored if each.key == key.id and each.shape.actor != (own.position if own else 0)}
        return others <= {*rooted} if others else bool({*key.people} - held) and len(rooted) == len(stored)

    def _close(self, trace: _Trace, forgotten: set[str]) -> None:
        if not trace.closed:
            self._batch.introduce("id", self._entry(trace, " closed"), (self._batch.tenant_key(),))
            trace.closed = True
        # A hold may still keep some of a forgotten person, and then it keeps this too.
        held = {number for name in forgotten if (it := people.find(self._view, name)) for number in it.numbers}
        if trace.key and not self._settled(trace, trace.key, held):
            trace.people, trace.doomed = held, True

    def _fingerprint(self, key: bytes, digest: bytes) -> bytes:
        """A log record has no id. This one comes from its content, under a key that goes when the content does."""
        return names.with_version(self._view.keyed((key,), b"log record\0")(digest)[:16], 4)

    def _appends(self) -> list[Append]:
        batch, listed = self._batch, []
        self._view.secrets.get([trace.key.id for trace in self._traces if trace.key])
        for trace in self._traces:
            seen: Counter[bytes] = Counter()
            for piece, owner in trace.owned:
                ids = [trace.ids[piece.span]] if piece.span else []
                if not ids:
                    # Equal records in one request are two events. An earlier send may have had no owner for them.
                    seen[digest := sha256(piece.plaintext).digest()] += 1
                    keys = [self._holdings[owner].key if owner else self._view.state.trust.genesis.naming_key]
                    keys += [trace.key.id] if trace.key else []
                    ids = [self._fingerprint(key, digest + seen[digest].to_bytes(4)) for key in keys]
                form = drafts.form(piece.type, 1, self._actor, SOURCE, (Owner((owner,) if owner else (), PURPOSE),))
                draft = Draft(form, [piece.plaintext], ids[0], False, trace.correlation, trace.ids.get(piece.parent))
                listed.append((f"trace-{trace.id}" if trace.id else _UNTRACED, draft, [] if piece.span else ids))
        candidates = (each for _, _, ids in listed for each in ids)
        repeats = {own for (own,) in self._view.records.among(tables.events, "id", candidates, "id")}
        streams: defaultdict[str, list[Draft]] = defaultdict(list)
        for stream, draft, ids in listed:
            if repeats.isdisjoint(ids):
                streams[stream].append(draft)
        # Everyone shares this stream, so its name must not go with whoever comes first.
        if _UNTRACED in streams and not batch.known("stream", [_UNTRACED]):
            batch.introduce("stream", _UNTRACED, (batch.tenant_key(),))
        return [Append(*each) for each in streams.items()]

    def _attribute(self, protocol: Protocol) -> None:
        pairs: list[tuple[bytes, int]] = []
        for trace in self._traces:
            trace.people |= {self._holdings[user].subject for user in trace.users}
            if trace.key:
                trace.people -= {*trace.key.people}
                pairs += [(trace.key.id, number) for number in trace.people]
            elif holding := self._holdings.get(trace.provisional):
                pairs += [(holding.key, number) for number in trace.people]
        if pairs:
            protocol.journal.add(Attribution(tuple(sorted(pairs))), actor=protocol.journal.actor(self._actor))

    def _remove(self, protocol: Protocol) -> None:
        """See to the earlier pieces that turned out to be about someone forgotten, or restricted."""
        for trace in self._traces:
            self.removing |= trace.doomed
            # An erasure finds the holds on the people of a key only once their attribution is committed.
            if trace.doomed and trace.people:
                self.deferred.append(trace.provisional)
            elif trace.doomed:
                bury_provisional(trace.provisional, protocol)
        earlier = {number for trace in self._traces if trace.key for number in trace.people}
        if restricted := sorted(self._view.state.restricted(earlier)):
            # What could be read until now no longer may, so whatever was derived from it goes.
            entomb(protocol, None, Removal("restriction", 0, about=tuple(restricted)))
            self.removing = True
