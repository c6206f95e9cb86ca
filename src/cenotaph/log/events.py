"""What callers hand to the log, and what they get back."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, ClassVar, Self, TypedDict, Unpack
from uuid import UUID, uuid5

import msgspec
from msgspec.structs import replace

from cenotaph.proofs.record import causation_in

DEFAULT_PURPOSE = "default"
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment(microseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=microseconds)


@dataclass(frozen=True, slots=True)
class Unreadable:
    """Stands where a value was recorded and cannot be given."""


@dataclass(frozen=True, slots=True)
class Erased(Unreadable):
    """The value was erased.

    `position` and `time` are the tombstone's. They are None in a copy of the database that is older than
    the erasure, where only the key store knows of it.
    """

    position: int | None = None
    time: datetime | None = None
    erased: bool = field(default=True, init=False, repr=False)


@dataclass(frozen=True, slots=True)
class Restricted(Unreadable):
    """The value is kept, and may not be used: its subject is restricted, or is forgotten and a hold keeps it."""

    restricted: bool = field(default=True, init=False, repr=False)


@dataclass(frozen=True, slots=True)
class Lost(Unreadable):
    """The value's key went missing in a restore, and `reconcile` put that on the record. Nobody erased it."""

    lost: bool = field(default=True, init=False, repr=False)


class Divisible:
    """Data that knows its type, and whose each of its fields is. `EventModel` is the one that users subclass."""

    __slots__ = ()

    event_name: ClassVar[str]
    event_version: ClassVar[int]

    def divide(self, subject: object, purpose: str, metadata: Any) -> tuple[Any, list[bytes]]:
        """Return each part's owner, and each part's plaintext."""
        raise NotImplementedError


Types = str | type[Divisible] | Collection[str | type[Divisible]] | None


def type_names(types: Types) -> frozenset[str] | None:
    if types is None:
        return None
    several = types if isinstance(types, Iterable) and not isinstance(types, str) else [types]
    return frozenset(getattr(each, "event_name", each) for each in several)


class Envelope(TypedDict, total=False):
    purpose: str
    id: UUID | str | None
    correlation_id: UUID | str | None
    causation_id: UUID | str | None
    actor: str | None
    source: str | None
    metadata: Any


@dataclass(slots=True)
class NewEvent:
    """An event to append. `subject` is who it is about: one person, several, or None for nobody."""

    type: str
    data: Any
    _: KW_ONLY
    subject: str | Sequence[str] | None
    purpose: str = DEFAULT_PURPOSE
    id: UUID | str | None = None
    correlation_id: UUID | str | None = None
    causation_id: UUID | str | None = None
    actor: str | None = None
    source: str | None = None
    metadata: Any = None
    schema_version: int | None = None
    """By default 1, or today's for a type that the registry knows."""

    @classmethod
    def of(cls, model: Divisible, *, subject: str | Sequence[str] | None, **envelope: Unpack[Envelope]) -> Self:
        """A typed event. `subject` is whom its fields are about, unless they say otherwise."""
        return cls(model.event_name, model, subject=subject, schema_version=model.event_version, **envelope)

    def __repr__(self) -> str:
        return f"NewEvent({self.type!r}, ...)"


class Provenance(msgspec.Struct, frozen=True):
    """What an event shares with others of its kind."""

    schema_version: int
    source: str | None
    actor: str | Unreadable | None
    subjects: tuple[str | Unreadable, ...]
    purposes: tuple[str, ...]
    subject_numbers: tuple[int, ...]
    actor_number: int | None
    # The rest is one event's own, and set by `recast`.
    plain: tuple[Any] | None = None
    filled: tuple[str, ...] = ()
    index: int = 0
    revised: bool = False


class Event(msgspec.Struct, frozen=True):
    """A recorded event. `data` is an `Erased` once forgotten."""

    position: int
    stream: str
    version: int
    type: str
    data: Any
    metadata: Any
    correlation_id: UUID | str | Unreadable | None
    _gaps: tuple[Unreadable, ...]
    """Why each part of the payload that cannot be read cannot be."""
    _time: int
    _id: bytes
    _detail: bytes
    _provenance: Provenance

    @property
    def readable(self) -> bool:
        """Whether all of the payload is there: none of it is erased, restricted or lost."""
        return not self._gaps

    @property
    def revised(self) -> bool:
        """Whether a correction or a redaction changed it."""
        return self._provenance.revised

    @property
    def actor_number(self) -> int | None:
        return self._provenance.actor_number

    @property
    def erased(self) -> bool:
        """Whether any of the payload was erased."""
        return any(isinstance(gap, Erased) for gap in self._gaps)

    @property
    def id(self) -> UUID:
        stored = UUID(bytes=self._id)
        return uuid5(stored, str(self.index)) if self.index else stored

    @property
    def index(self) -> int:
        """Its place among the events that one stored event was split into. They share position and version."""
        return self._provenance.index

    @property
    def filled(self) -> tuple[str, ...]:
        """The fields that were never recorded, and hold a default."""
        return self._provenance.filled

    @property
    def subject_numbers(self) -> tuple[int, ...]:
        """One for each of `subjects`. A number outlasts an erasure, and is what a tombstone cites."""
        return self._provenance.subject_numbers

    @property
    def time(self) -> datetime:
        return moment(self._time)

    @property
    def causation_id(self) -> UUID | None:
        causation = causation_in(self._detail)
        return UUID(bytes=causation) if causation else None

    @property
    def schema_version(self) -> int:
        return self._provenance.schema_version

    @property
    def source(self) -> str | None:
        return self._provenance.source

    @property
    def actor(self) -> str | Unreadable | None:
        return self._provenance.actor

    @property
    def subjects(self) -> tuple[str | Unreadable, ...]:
        return self._provenance.subjects

    @property
    def purposes(self) -> tuple[str, ...]:
        return self._provenance.purposes

    def recast(
        self, kind: str, version: int, data: Any, plain: Any, filled: tuple[str, ...] = (), index: int = 0
    ) -> "Event":
        """This event as another type or version. `plain` is `data` as JSON values."""
        own = replace(self._provenance, schema_version=version, plain=(plain,), filled=filled, index=index)
        return replace(self, type=kind, data=data, _provenance=own)

    def with_data(self, data: Any) -> "Event":
        """This event as if it had been recorded with other data."""
        return replace(self, data=data, _provenance=replace(self._provenance, revised=False))

    def blanked(self, metadata: Any = None) -> "Event":
        """This event with its data erased and this metadata, for when what is left of its record no longer makes it."""
        own = replace(self._provenance, plain=None)
        return replace(self, data=Erased(), metadata=metadata, _gaps=(Erased(),), _provenance=own)

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON values. What cannot be read is None, and `erased`, `restricted` and `lost` say why."""
        unreadable: list[str] = []
        own, gaps = self._provenance, self._gaps
        data, metadata = own.plain[0] if own.plain else self.data, self.metadata
        erased = restricted = lost = False
        if gaps:
            data, metadata = _blanked(data, "data", unreadable), _blanked(metadata, "metadata", unreadable)
            erased, restricted, lost = (any(isinstance(gap, why) for gap in gaps) for why in (Erased, Restricted, Lost))
        causation = causation_in(self._detail)
        return {
            "position": self.position,
            "stream": self.stream,
            "version": self.version,
            "id": str(self.id) if own.index else _spelt(self._id),
            "type": self.type,
            "schema_version": own.schema_version,
            "time": f"{_second(self._time // 10**6)}.{self._time % 10**6:06}+00:00",
            "subjects": list(map(_text, own.subjects)),
            "purposes": own.purposes,
            "actor": _text(own.actor),
            "source": own.source,
            "correlation_id": _text(self.correlation_id),
            "causation_id": causation and _spelt(causation),
            "erased": erased,
            "restricted": restricted,
            "revised": own.revised,
            "lost": lost,
            "unreadable": unreadable,
            "filled": own.filled,
            "data": data,
            "metadata": metadata,
        }

    def __repr__(self) -> str:
        # Events end up in users' logs and tracebacks, which no erasure reaches.
        return f"Event(position={self.position}, version={self.version}, type={self.type!r})"


@lru_cache(maxsize=64)
def _second(seconds: int) -> str:
    """Neighbouring events share it, and `isoformat` costs as much as all the rest of `to_dict`."""
    return moment(seconds * 10**6).isoformat()[:19]


def _spelt(uuid: bytes) -> str:
    """As `str(UUID(bytes=uuid))`, without making the object."""
    digits = uuid.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def _text(value: object) -> str | None:
    return None if value is None or isinstance(value, Unreadable) else str(value)


def _blanked(value: Any, path: str, paths: list[str]) -> Any:
    if isinstance(value, Unreadable):
        paths.append(path)
        return None
    if isinstance(value, dict):
        return {key: _blanked(item, f"{path}/{key}", paths) for key, item in value.items()}
    if isinstance(value, list):
        return [_blanked(item, f"{path}/{index}", paths) for index, item in enumerate(value)]
    return value


class Appended(msgspec.Struct, frozen=True):
    """The outcome of an append."""

    version: int
    """The version of the last event given, which is the next `expected_version`."""
    position: int | None
    """The position of the last event given; None if there was none."""
    added: int
    """How many events were new. A retry adds none."""
    _ids: list[bytes]

    @property
    def ids(self) -> list[UUID]:
        return [UUID(bytes=raw) for raw in self._ids]


@dataclass(frozen=True, slots=True)
class StreamInfo:
    name: str
    number: int
    version: int
    created: datetime
