"""Events on their way back from the service."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Any, Self
from uuid import UUID

from msgspec import Struct

from cenotaph.client import ids, wire
from cenotaph.client.wire import Gap, Time
from cenotaph.log import drafts
from cenotaph.log.events import (
    EPOCH,
    Erased,
    Event,
    Lost,
    Provenance,
    Restricted,
    Unreadable,
)
from cenotaph.log.feed import Tombstone
from cenotaph.proofs.record import NO_ID

_MICROSECOND = timedelta(microseconds=1)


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
            ids.spell_one(event._id),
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
            ids.parse_one(self.record_id or self.id),
            ids.parse_one(self.causation_id) if self.causation_id else NO_ID,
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
