"""New events, checked and encoded before any lock is taken or anything is written."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from uuid import UUID

import msgspec

from cenotaph.errors import InputError
from cenotaph.log import names, payload
from cenotaph.log.events import Divisible, NewEvent
from cenotaph.proofs.record import MAX_PARTS, NO_ID

MAX_BATCH = 100_000
MAX_SUBJECTS = 1024
_UNHASHABLE = (list, set)
_UUID = re.compile("-".join(f"[0-9a-fA-F]{{{size}}}" for size in (8, 4, 4, 4, 12)))

ACTING = "$actor"
GOVERNANCE = "$governance"
"""The purposes of the keys that hold an actor's name and the reasons given about a subject."""

TEXTS = " texts"
"""The holder of the key under which a redaction's texts wait for approval."""

PROVISIONAL = " trace "
"""What starts the name of a subject who stands in for people not named yet."""

DERIVED = (" derived", "$derived")
"""The holder of the key of snapshots. Subjects' identifiers are trimmed, so none can be this one."""


class Owner(NamedTuple):
    """Whose keys a part needs. With no subjects, the tenant's."""

    subjects: tuple[str, ...]
    purpose: str


@dataclass(frozen=True, slots=True, eq=False)
class Form:
    """All of an event but its ids and payload. Forms are interned, so they hash by identity."""

    type: str
    schema_version: int
    actor: str | None
    source: str
    owners: tuple[Owner, ...]

    def __reduce__(self) -> tuple[object, ...]:
        return form, (self.type, self.schema_version, self.actor, self.source or None, self.owners)

    def holders(self) -> list[tuple[str, str]]:
        """Every subject and purpose that needs a key."""
        holders = [(name, owner.purpose) for owner in self.owners for name in owner.subjects]
        return [*holders, (self.actor, ACTING)] if self.actor else holders


class Fingerprint(NamedTuple):
    """An id that is derived from content, under the event's own key so that it goes with its subject."""

    digest: bytes


class Cause(Enum):
    PREVIOUS = "the event before this one in the same append"


class Draft(msgspec.Struct, gc=False):
    form: Form
    plaintexts: list[bytes]
    id: bytes | str | Fingerprint
    chosen: bool
    """Whether the id could be in the log already."""
    correlation: bytes | str | Fingerprint | None
    causation: bytes | str | Cause | None


class Append(NamedTuple):
    stream: str
    drafts: list[Draft]
    expected_version: int | None = None
    derived_at: int | None = None


def owner(subject: object, purpose: object) -> Owner:
    if subject is None:
        return Owner((), names.code(purpose, "purpose"))
    several = subject if isinstance(subject, list | tuple | set | frozenset) else [subject]
    if not 0 < len(several) <= MAX_SUBJECTS:
        raise InputError(f"name between 1 and {MAX_SUBJECTS:,} subjects, or None for an event about nobody")
    return Owner(tuple(sorted(set(map(names.subject, several)))), names.code(purpose, "purpose"))


@lru_cache(maxsize=16_384)
def form(kind: str, version: int, actor: str | None, source: str | None, owners: tuple[Owner, ...]) -> Form:
    if type(version) is not int or not 0 < version < 2**32:
        raise InputError("the schema version must be a positive integer")
    if len(owners) > MAX_PARTS:
        raise InputError(f"an event has at most {MAX_PARTS:,} parts, one for each subject and purpose")
    return Form(
        names.code(kind, "type"),
        version,
        None if actor is None else names.subject(actor, "actor"),
        "" if source is None else names.code(source, "source"),
        owners,
    )


@lru_cache(maxsize=16_384)
def _plain_form(kind: str, version: int, actor: str | None, source: str | None, subject: object, purpose: str) -> Form:
    return form(kind, version, actor, source, (owner(subject, purpose),))


def identifier(value: object, what: str) -> bytes | str:
    """A UUID's bytes, or a string that the directory will stand in for."""
    if isinstance(value, UUID):
        raw = value.bytes
    # Only the usual spelling counts: 32 bare hex digits may be a hash of something personal.
    elif _UUID.fullmatch(name := names.text(value, what)):
        raw = bytes.fromhex(name.replace("-", ""))
    else:
        return name
    if raw == NO_ID:
        raise InputError(f"the {what} must not be the nil UUID")
    return raw


def draft(event: NewEvent) -> Draft:
    version = 1 if event.schema_version is None else event.schema_version
    if isinstance(event.data, Divisible):
        if (event.type, version) != (event.data.event_name, event.data.event_version):
            raise InputError("a model has a type and version of its own: append it as NewEvent.of(model, ...)")
        owners, plaintexts = event.data.divide(event.subject, event.purpose, event.metadata)
        return with_ids(event, form(event.type, version, event.actor, event.source, owners), plaintexts)
    subject = tuple(event.subject) if isinstance(event.subject, _UNHASHABLE) else event.subject
    try:
        shared = _plain_form(event.type, version, event.actor, event.source, subject, event.purpose)
    except TypeError:
        raise InputError("type, subject, purpose, actor and source must be strings") from None
    document = [event.data] if event.metadata is None else [event.data, event.metadata]
    return with_ids(event, shared, [payload.encode(document)])


def with_ids(event: NewEvent, shared: Form, plaintexts: list[bytes]) -> Draft:
    return Draft(
        shared,
        plaintexts,
        names.new_id() if event.id is None else identifier(event.id, "event id"),
        event.id is not None,
        None if event.correlation_id is None else identifier(event.correlation_id, "correlation id"),
        None if event.causation_id is None else identifier(event.causation_id, "causation id"),
    )


def append(stream: str, drafts: Iterable[Draft], expected_version: int | None, derived_at: int | None = None) -> Append:
    names.stream_number(names.text(stream, "stream's name"))
    if expected_version is not None and (type(expected_version) is not int or expected_version < 0):
        raise InputError("expected_version must be None, or the number of events in the stream")
    if derived_at is not None and (type(derived_at) is not int or derived_at < 0):
        raise InputError("derived_at must be None, or a position in the log")
    listed = list(islice(drafts, MAX_BATCH + 1))
    if len(listed) > MAX_BATCH:
        raise InputError(f"one append takes at most {MAX_BATCH:,} events")
    return Append(stream, listed, expected_version, derived_at)
