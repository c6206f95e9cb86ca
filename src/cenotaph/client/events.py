"""Events on their way to the service, and on their way back."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, Self
from uuid import UUID

from msgspec import Meta, Raw, Struct

from cenotaph.client import wire
from cenotaph.client.wire import Gap, Time
from cenotaph.log import drafts, payload
from cenotaph.log.drafts import Draft, Owner
from cenotaph.log.events import (
    DEFAULT_PURPOSE,
    EPOCH,
    Appended,
    Erased,
    Event,
    Lost,
    Provenance,
    Restricted,
    Unreadable,
)
from cenotaph.log.feed import Tombstone
from cenotaph.proofs.record import NO_ID

SLOTS = ("data", "metadata")
"""How a path into an event starts, by the place that each has in a sealed document."""

Subject = Annotated[
    str | list[str] | None, Meta(description="Whom it is about: one person, several, or null for nobody.")
]
Number = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Code = Annotated[str, Meta(description="A short identifier. It is stored in clear, so it must name nobody.")]
Id = Annotated[str | None, Meta(description="A UUID, which is stored in clear, or any text, which is sealed.")]

_SURROGATE = b"\xed"
"""How half a pair begins in a plaintext, where JSON needs an escape."""
_MICROSECOND = timedelta(microseconds=1)


class Strict(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What a caller sends. A misspelt member is refused, so that no filter or condition is silently dropped."""


class Part(Strict):
    """Fields that are sealed, and erased, with their own people. A path is a list such as `["data", "payer", 0]`."""

    subject: str | list[str]
    paths: list[list[str | int]]
    purpose: Code = DEFAULT_PURPOSE


class NewEvent(Strict):
    """An event to append. Its actor is the caller.

    With `parts`, `subject` must be null: the fields that they list are personal, and the rest is about nobody.
    """

    type: Code
    data: Any
    subject: Subject
    purpose: Code = DEFAULT_PURPOSE
    id: Id = None
    correlation_id: Id = None
    causation_id: Id = None
    source: Code | None = None
    metadata: Any = None
    schema_version: int | None = None
    parts: list[Part] | None = None

    @classmethod
    def of(cls, draft: Draft, *, versioned: bool, alone: bool = False) -> Self:
        """Unless it is `versioned`, the service's registry says which version it is.

        If its data is known to be `alone`, with no metadata and no parts, that is sent as it is encoded already.
        """
        form, first = draft.form, draft.plaintexts[0]
        subjects, purpose = form.owners[0]
        made = cls(form.type, None, subjects[0] if len(subjects) == 1 else list(subjects) or None, purpose)
        if alone and _SURROGATE not in first:
            made.data = Raw(first[1:-1])
        else:
            made.data, made.metadata = payload.assemble(draft.plaintexts)
            for slots in payload.decode(first)[2:]:
                made.parts = list(map(_part, form.owners[1:], slots))
        made.id = _reference(draft.id)
        if draft.correlation or draft.causation:
            made.correlation_id, made.causation_id = _reference(draft.correlation), _reference(draft.causation)
        made.source, made.schema_version = form.source or None, form.schema_version if versioned else None
        return made


def _part(owner: Owner, paths: list[list[Any]]) -> Part:
    return Part(list(owner.subjects), [[SLOTS[slot], *rest] for slot, *rest in paths], owner.purpose)


def _spelt(raw: bytes) -> str:
    digits = raw.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def _reference(value: object) -> str | None:
    return _spelt(value) if isinstance(value, bytes) else value if isinstance(value, str) else None


def _raw(uuid: str) -> bytes:
    return bytes.fromhex(uuid.replace("-", ""))


class Receipt(Struct):
    """`version` and `position` are the last event's. `added` counts the new ones, so it is 0 for a retry."""

    version: int
    position: int | None
    added: int
    ids: list[str]

    @classmethod
    def of(cls, done: Appended) -> Self:
        return cls(done.version, done.position, done.added, list(map(_spelt, done._ids)))

    def appended(self, at_least: int) -> Appended:
        return Appended(self.version, self.position, max(self.added, at_least), list(map(_raw, self.ids)))


class Removed(Struct):
    """What a tombstone says. `subject_numbers` were erased whole, and `concerns` in part, or restricted."""

    subject_numbers: tuple[int, ...]
    cause: str
    concerns: tuple[int, ...]


class Recorded(Struct, omit_defaults=True):
    """An event as it reads now. `erased`, `restricted` and `lost` are about its payload.

    The events that an upcaster split one record into share a position, and have an `index` and the record's id.
    """

    position: int
    stream: str
    version: int
    id: str
    type: str
    schema_version: int
    time: Time
    subjects: tuple[str | None, ...]
    subject_numbers: tuple[int, ...]
    purposes: tuple[str, ...]
    actor: str | None
    actor_number: int | None
    source: str | None
    correlation_id: str | None
    causation_id: str | None
    data: Any
    metadata: Any
    erased: bool = False
    restricted: bool = False
    lost: bool = False
    revised: bool = False
    unreadable: tuple[Gap, ...] = ()
    filled: tuple[str, ...] = ()
    index: int = 0
    record_id: str | None = None
    tombstone: Removed | None = None

    @classmethod
    def of(cls, event: Event) -> Self:
        own, correlation, causation = event._provenance, event.correlation_id, event.causation_id
        made = cls(
            event.position,
            event.stream,
            event.version,
            _spelt(event._id),
            event.type,
            own.schema_version,
            event.time,
            own.subjects,  # type: ignore[arg-type]  # What is unreadable is blanked below.
            own.subject_numbers,
            own.purposes,
            own.actor,  # type: ignore[arg-type]
            own.actor_number,
            own.source,
            correlation,  # type: ignore[arg-type]
            causation,  # type: ignore[arg-type]
            own.plain[0] if own.plain else event.data,
            event.metadata,
            revised=own.revised,
            filled=own.filled,
        )
        if own.index:
            made.index, made.record_id, made.id = own.index, made.id, str(event.id)
        if type(it := event.data) is Tombstone:
            made.tombstone = Removed(it.subject_numbers, it.cause, it.concerns)
        if event._gaps or not _READABLE.issuperset(map(type, (own.actor, correlation, *own.subjects))):
            gaps: list[Gap] = []
            for name in _SEALED:
                setattr(made, name, wire.blank(getattr(made, name), (name,), gaps))
            kinds = set(map(type, event._gaps))
            made.erased, made.restricted, made.lost = (kind in kinds for kind in _KINDS)
            made.unreadable = tuple(gaps)
        return made

    def event(self, changed_by: Callable[[int], Iterator[Event]]) -> Event:
        """`changed_by` gives the events of the tombstone at a position."""
        subjects, actor, data, metadata = self.subjects, self.actor, self.data, self.metadata
        correlation: Any = self.correlation_id
        if correlation and isinstance(raw := drafts.identifier(correlation, "correlation id"), bytes):
            correlation = UUID(bytes=raw)
        gaps: tuple[Unreadable, ...] = ()
        if self.unreadable or self.erased or self.restricted or self.lost:
            sealed = dict(zip(_SEALED, (subjects, actor, correlation, data, metadata), strict=True))
            subjects, actor, correlation, data, metadata = wire.fill(sealed, self.unreadable).values()
            flags = (self.erased, self.restricted, self.lost)
            gaps = tuple(kind() for kind, flag in zip(_KINDS, flags, strict=True) if flag)
        plain = None
        if it := self.tombstone:
            events = partial(changed_by, self.position)
            data, plain = Tombstone(self.position, it.subject_numbers, it.cause, it.concerns, events), (data,)
        return Event(
            self.position,
            self.stream,
            self.version,
            self.type,
            data,
            metadata,
            correlation,
            gaps,
            (self.time - EPOCH) // _MICROSECOND,
            _raw(self.record_id or self.id),
            _raw(self.causation_id) if self.causation_id else NO_ID,
            Provenance(
                self.schema_version,
                self.source,
                actor,
                subjects,  # type: ignore[arg-type]  # Each None is filled.
                self.purposes,
                self.subject_numbers,
                self.actor_number,
                plain,
                self.filled,
                self.index,
                self.revised,
            ),
        )


_SEALED = ("subjects", "actor", "correlation_id", "data", "metadata")
_KINDS = (Erased, Restricted, Lost)
_READABLE = {str, UUID, type(None)}
