"""Users' events, sealed and chained into a batch."""

from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from itertools import chain, compress, repeat
from operator import attrgetter, itemgetter
from types import NoneType

import msgspec

from cenotaph.errors import ConflictError, NotFoundError, StaleStreamError
from cenotaph.log import names, payload, sealing
from cenotaph.log.batch import Batch, Holder, Holding
from cenotaph.log.drafts import ACTING, Append, Cause, Draft, Fingerprint, Form
from cenotaph.log.events import Appended
from cenotaph.log.sealing import Seal
from cenotaph.log.view import Entry, Name
from cenotaph.proofs.control import is_control
from cenotaph.proofs.fold import topics
from cenotaph.proofs.keyid import is_erasable
from cenotaph.proofs.record import NO_ID, Layout, Record, decode_layout, frame, split_parts


class Mould(msgspec.Struct, frozen=True):
    """A form with its names resolved."""

    header: bytes
    layout: bytes
    seals: list[Seal]
    key: bytes | None
    topics: Collection[bytes]
    name_keys: tuple[bytes, ...]
    """What a name is sealed under when this event is the first to use it."""
    actor_key: bytes | None


Ids = tuple[bytes, bytes | None, bytes | None]
"""An event's own id, its correlation id and its causation id."""

_STORED = {bytes, NoneType}
_ids_of = attrgetter("id", "correlation", "causation")
_drafts_of, _form_of, _plaintexts_of, _chosen = map(attrgetter, ("drafts", "form", "plaintexts", "chosen"))


def _about(layout: bytes) -> Layout:
    """Without the tenant's key, which may have been rotated since an event was first appended."""
    shape = decode_layout(layout)
    return shape._replace(parts=tuple(tuple(filter(is_erasable, keys)) for keys in shape.parts))


class Appending:
    """Adds appends to a batch. Each step covers all of them at once, so that look-ups are shared."""

    def __init__(self, batch: Batch, *, hopeful: bool = False) -> None:
        """If `hopeful`, ids are taken to be new. One that is not fails the commit, which is then made again."""
        self._batch, self._view, self._hopeful = batch, batch.view, hopeful
        self._moulds: dict[Form, Mould] = {}
        self.recorded: dict[bytes, Record] = {}
        self._start = batch.chain.position
        self._twins = False
        """Whether these appends have one id twice."""

    def add(self, appends: Sequence[Append]) -> list[Appended]:
        batch = self._batch
        drafts = [*chain.from_iterable(map(_drafts_of, appends))]
        uncast = self._uncast(drafts)
        given = {*map(type, chain.from_iterable(map(_ids_of, drafts)))}
        strings = {it for it in chain.from_iterable(map(_ids_of, drafts)) if type(it) is str} if str in given else ()
        wanted: list[Name] = [("stream", append.stream) for append in appends if append.stream[0] != "#"]
        if uncast or strings or not all(map(batch.view.listed.get, wanted)):
            holders = [holder for form in uncast for holder in form.holders()]
            subjects = [holder[0] for holder in holders if holder not in batch.view.memo]
            wanted += zip(repeat("subject"), subjects)
            wanted += zip(repeat("id"), strings)
            batch.look_up(wanted, subjects)
            self._cast(uncast, batch.enrol(holders))
        streams = [*map(self._stream, appends)]
        stored = given <= _STORED  # Most ids are stored as they are given.
        ids = [[*map(_ids_of, it.drafts)] if stored else self._ids(it.drafts) for it in appends]
        chosen = [own for own, _, _ in compress(chain.from_iterable(ids), map(_chosen, drafts))]
        if chosen:
            self.recorded = {} if self._hopeful else self._view.records.with_ids(chosen)
            self._twins = len(set(chosen)) < len(chosen)
        nonces = sealing.nonces(sum(map(len, map(_plaintexts_of, drafts))))
        return [*map(self._append, appends, streams, ids, repeat(nonces))]

    def _uncast(self, drafts: list[Draft]) -> list[Form]:
        uncast = []
        for form in dict.fromkeys(map(_form_of, drafts)):
            mould = self._view.memo.get(form)
            if mould and mould.header == self._batch.header:
                self._moulds[form] = mould
            else:
                uncast.append(form)
        return uncast

    def _cast(self, forms: list[Form], holdings: dict[Holder, Holding]) -> None:
        for form in forms:
            self._moulds[form] = self._batch.memo[form] = self._mould(form, holdings)

    def _mould(self, form: Form, holdings: dict[Holder, Holding]) -> Mould:
        batch = self._batch
        parts = tuple(
            tuple(sorted([holdings[name, purpose].key for name in subjects])) or (batch.tenant_key(),)
            for subjects, purpose in form.owners
        )
        actor = holdings[form.actor, ACTING] if form.actor else None
        layout = Layout(0, form.schema_version, actor.subject if actor else 0, form.source, parts)
        erasable = layout.erasable_keys()
        return Mould(
            batch.header,
            layout.encode(),
            [self._view.seal(form.type, form.schema_version, n, keys, batch.header) for n, keys in enumerate(parts)],
            erasable[0] if erasable else None,
            topics(layout),
            tuple(sorted(erasable)) or parts[0],
            actor.key if actor else None,
        )

    def _introduce(self, kind: names.Kind, name: str, form: Form) -> Entry:
        mould = self._moulds[form]
        keys = mould.name_keys
        if form.actor and mould.actor_key and names.contains(name, form.actor):
            keys = tuple(sorted((*keys, mould.actor_key)))
        return self._batch.introduce(kind, name, keys)

    def _stream(self, append: Append) -> int:
        """The number of a stream that exists, or gets its first event; else 0."""
        if entry := self._batch.entry(("stream", append.stream)):
            return entry.position
        if (number := names.stream_number(append.stream)) is None:
            return self._introduce("stream", append.stream, append.drafts[0].form).position if append.drafts else 0
        if is_control(number) or not self._batch.version(number):
            raise NotFoundError(f"there is no stream #{number}")
        return number

    def _ids(self, drafts: list[Draft]) -> list[Ids]:
        resolved: list[Ids] = []
        own = None
        for draft in drafts:
            form, correlation, causation = draft.form, draft.correlation, draft.causation
            if causation is not None:
                causation = own if causation is Cause.PREVIOUS else self._id(causation, form)
            own = draft.id if type(draft.id) is bytes else self._id(draft.id, form)
            resolved.append((own, None if correlation is None else self._id(correlation, form), causation))
        return resolved

    def _id(self, value: bytes | str | Fingerprint, form: Form) -> bytes:
        if isinstance(value, bytes):
            return value
        if isinstance(value, Fingerprint):
            return names.with_version(self._id_key(form)(value.digest)[:16], 4)
        return names.token((self._batch.entry(("id", value)) or self._introduce("id", value, form)).id)

    def _id_key(self, form: Form) -> names.Keyed:
        view, mould = self._view, self._moulds[form]
        return view.keyed(mould.name_keys if mould.key else (view.state.trust.genesis.naming_key,), b"id\0")

    def _append(self, append: Append, stream: int, ids: list[Ids], nonces: Iterator[bytes]) -> Appended:
        new, moulds, recorded, twins = self._batch.chain, self._moulds, self.recorded, self._twins
        start = version = self._batch.version(stream) if stream else 0
        repeated = set()
        record = None
        for draft, (own, correlation, causation) in zip(append.drafts, ids, strict=True):
            if record := recorded.get(own) if recorded else None:
                if not isinstance(draft.id, Fingerprint):
                    self._require_same(record, draft, stream, correlation, causation)
                if record.version <= start:
                    repeated.add(own)
                continue
            mould = moulds[draft.form]
            detail, parts = causation or NO_ID, b""
            for index, plaintext in enumerate(draft.plaintexts):
                part = mould.seals[index].close(own, plaintext, next(nonces))
                detail += sha256(part).digest()
                parts += frame(part)
            version += 1
            new.add(stream, version, own, draft.form.type, correlation, mould.layout, detail, parts, mould.key)
            if mould.topics:
                new.writes.marks += zip(mould.topics, repeat(new.position))
            if twins and draft.chosen:
                recorded[own] = new.last()
        # A retry succeeds however far the log has moved since.
        if version > start or not repeated:
            if (expected := append.expected_version) is not None and expected != start - len(repeated):
                raise StaleStreamError(expected, start)
            if append.derived_at is not None:
                self._view.require_fresh(append.derived_at)
        if stream:
            self._batch.versions[stream] = version
        last = (record.version, record.position) if record else (version, new.position if ids else None)
        return Appended(*last, version - start, [*map(itemgetter(0), ids)])

    def _require_same(
        self, record: Record, draft: Draft, stream: int, correlation: bytes | None, causation: bytes | None
    ) -> None:
        stored = (record.stream, record.type, _about(record.layout), record.correlation, record.causation)
        same = stored == (stream, draft.form.type, _about(self._moulds[draft.form].layout), correlation, causation)
        for index, part in enumerate(split_parts(record.parts, len(draft.plaintexts)) if same else ()):
            old, new = self._view.open_part(record, index, part), draft.plaintexts[index]
            if isinstance(old, bytes) and old != new:
                same &= payload.canonical(payload.decode(old)) == payload.canonical(payload.decode(new))
        if not same:
            where = f"at position {record.position}" if record.position <= self._start else "in this same append"
            raise ConflictError(f"an event with the same id and other content is {where}")
