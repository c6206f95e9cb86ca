"""Users' events, sealed and chained into a batch."""

import hmac
from collections.abc import Sequence
from hashlib import sha256

import msgspec

from cenotaph.errors import ConflictError, NotFoundError, StaleSourceError, StaleStreamError
from cenotaph.log import names, payload, sealing
from cenotaph.log.batch import Batch, Holder, Holding
from cenotaph.log.drafts import ACTING, Append, Cause, Draft, Fingerprint, Form
from cenotaph.log.events import Appended
from cenotaph.log.sealing import Seal
from cenotaph.proofs.control import is_control
from cenotaph.proofs.fold import topics
from cenotaph.proofs.record import NO_ID, Layout, Record, frame, split_parts


class Mould(msgspec.Struct, frozen=True):
    """A form with its names resolved."""

    header: bytes
    layout: bytes
    seals: list[Seal]
    key: bytes | None
    topics: set[bytes]
    name_keys: tuple[bytes, ...]
    """What a name is sealed under when this event is the first to use it."""
    actor_key: bytes | None


Ids = tuple[bytes, bytes | None, bytes | None]
"""An event's own id, its correlation id and its causation id."""


class Appending:
    """Adds appends to a batch. Each step covers all of them at once, so that look-ups are shared."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self._view = batch, batch.view
        self._moulds: dict[Form, Mould] = {}
        self._tokens: dict[str, bytes] = {}
        self._start = batch.chain.position
        self._twins = False
        """Whether these appends have one id twice."""

    def add(self, appends: Sequence[Append]) -> list[Appended]:
        drafts = [draft for append in appends for draft in append.drafts]
        self._cast({draft.form: None for draft in drafts})
        streams = self._streams(appends)
        strings = {value for d in drafts for value in (d.id, d.correlation, d.causation) if type(value) is str}
        if strings:
            self._tokens = {name: names.token(entry.id) for name, entry in self._batch.known("id", strings).items()}
        ids = [self._ids(append.drafts) for append in appends]
        chosen = [
            own
            for append, each in zip(appends, ids, strict=True)
            for draft, (own, _, _) in zip(append.drafts, each, strict=True)
            if draft.chosen
        ]
        recorded = self._view.records.with_ids(chosen) if chosen else {}
        self._twins = len(set(chosen)) < len(chosen)
        return [
            self._append(append, streams.get(append.stream), each, recorded)
            for append, each in zip(appends, ids, strict=True)
        ]

    def _cast(self, forms: dict[Form, None]) -> None:
        batch, memo = self._batch, self._view.memo
        wanted = []
        for form in forms:
            mould = memo.get(form)
            if mould and mould.header == batch.header:
                self._moulds[form] = mould
            else:
                wanted.append(form)
        if wanted:
            holdings = batch.enrol(holder for form in wanted for holder in form.holders())
            for form in wanted:
                self._moulds[form] = self._mould(form, holdings)
                if not any(holder in batch.new_keys for holder in form.holders()):
                    memo[form] = self._moulds[form]

    def _mould(self, form: Form, holdings: dict[Holder, Holding]) -> Mould:
        batch = self._batch
        parts = tuple(
            tuple(sorted(holdings[name, owner.purpose].key for name in owner.subjects)) or (batch.tenant_key(),)
            for owner in form.owners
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

    def _introduce(self, kind: names.Kind, name: str, form: Form) -> tuple[int, bytes]:
        mould = self._moulds[form]
        keys = mould.name_keys
        if form.actor and mould.actor_key and names.contains(name, form.actor):
            keys = tuple(sorted((*keys, mould.actor_key)))
        return self._batch.introduce(kind, name, keys)

    def _streams(self, appends: Sequence[Append]) -> dict[str, int]:
        """The number of each stream that exists or gets its first event."""
        named = {append.stream for append in appends if append.stream[0] != "#"}
        found = {name: entry.position for name, entry in self._batch.known("stream", named).items()}
        for stream, drafts, _, _ in appends:
            if stream in found:
                continue
            if (number := names.stream_number(stream)) is not None:
                if is_control(number) or not self._batch.version(number):
                    raise NotFoundError(f"there is no stream #{number}")
                found[stream] = number
            elif drafts:
                found[stream] = self._introduce("stream", stream, drafts[0].form)[0]
        return found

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
            return names.with_version(hmac.digest(self._id_key(form), value.digest, "sha256")[:16], 4)
        if value not in self._tokens:
            self._tokens[value] = names.token(self._introduce("id", value, form)[1])
        return self._tokens[value]

    def _id_key(self, form: Form) -> bytes:
        view, mould = self._view, self._moulds[form]
        memo = (Fingerprint, mould.name_keys)
        if memo not in view.memo:
            secrets = view.material(mould.name_keys) if mould.key else [view.naming_key]
            view.memo[memo] = sealing.derive(view.state.first_link, secrets, b"id\0")
        return bytes(view.memo[memo])

    def _append(self, append: Append, stream: int | None, ids: list[Ids], recorded: dict[bytes, Record]) -> Appended:
        chain, moulds = self._batch.chain, self._moulds
        start = version = self._batch.version(stream) if stream else 0
        last: tuple[int, int | None] = (version, None)
        repeated = set()
        nonces = sealing.nonces(sum([len(draft.plaintexts) for draft in append.drafts]))
        for draft, (own, correlation, causation) in zip(append.drafts, ids, strict=True):
            assert stream is not None
            if own in recorded:
                record = recorded[own]
                if not isinstance(draft.id, Fingerprint):
                    self._require_same(record, draft, stream, correlation, causation)
                last = record.version, record.position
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
            chain.add(stream, version, own, draft.form.type, correlation, mould.layout, detail, parts, mould.key)
            last = version, chain.position
            if mould.topics:
                chain.writes.marks += [(topic, chain.position) for topic in mould.topics]
            if self._twins and draft.chosen:
                recorded[own] = chain.last()
        # A retry succeeds however far the log has moved since.
        if version > start or not repeated:
            if (expected := append.expected_version) is not None and expected != start - len(repeated):
                raise StaleStreamError(expected, start)
            if append.derived_at is not None and (tombstone := self._view.last_tombstone) > append.derived_at:
                raise StaleSourceError(f"the sources were read before the tombstone at position {tombstone}")
        if stream:
            self._batch.versions[stream] = version
        return Appended(*last, version - start, [own for own, _, _ in ids])

    def _require_same(
        self, record: Record, draft: Draft, stream: int, correlation: bytes | None, causation: bytes | None
    ) -> None:
        stored = (record.stream, record.type, record.layout, record.correlation, record.causation)
        same = stored == (stream, draft.form.type, self._moulds[draft.form].layout, correlation, causation)
        for index, part in enumerate(split_parts(record.parts, len(draft.plaintexts)) if same else ()):
            old, new = self._view.open_part(record, index, part), draft.plaintexts[index]
            if isinstance(old, bytes) and old != new:
                same &= payload.canonical(payload.decode(old)) == payload.canonical(payload.decode(new))
        if not same:
            where = f"at position {record.position}" if record.position <= self._start else "in this same append"
            raise ConflictError(f"an event with the same id and other content is {where}")
