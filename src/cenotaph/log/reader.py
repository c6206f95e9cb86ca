"""Rows into events."""

import json
from collections.abc import Collection, Iterator
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from cryptography.exceptions import InvalidTag

from cenotaph.errors import CorruptError
from cenotaph.log import names, payload
from cenotaph.log.drafts import ACTING
from cenotaph.log.events import Event, Provenance, StreamInfo, Unreadable, moment
from cenotaph.log.log import Log
from cenotaph.log.payload import decode_plain
from cenotaph.log.sealing import HEADER_SIZE, NONCE_END, Seal
from cenotaph.log.selection import Query, select
from cenotaph.log.view import View
from cenotaph.proofs.control import Named, is_control
from cenotaph.proofs.record import Layout, Record, decode_layout
from cenotaph.storage.database import Rows

LEASE_SECONDS = 0.02
"""How long a page of decrypted events is handed out before the log is asked for new tombstones.

An erasure waits this long before it completes, so that not even a half-read page outlives it.
"""

_FRAME = 4
_HEADER, _NONCE, _SEALED = (
    slice(_FRAME, _FRAME + HEADER_SIZE),
    slice(_FRAME + HEADER_SIZE, _FRAME + NONCE_END),
    slice(_FRAME + NONCE_END, None),
)


class _Kind(NamedTuple):
    """What is known about all records of one type and layout."""

    provenance: Provenance
    seals: dict[bytes, Seal]
    """By part header, for one-part events that have been seen to open."""


def read(log: Log, query: Query) -> Iterator[Event]:
    return _read(log, query) if query.limit is None else islice(_read(log, query), query.limit)


def _read(log: Log, query: Query) -> Iterator[Event]:
    deadline = monotonic() + LEASE_SECONDS
    for view, rows in select(log, query):
        events = to_events(view, rows)
        for at in range(len(events)):
            if monotonic() > deadline:
                deadline, before, view = monotonic() + LEASE_SECONDS, view.generation, log.view()
                if view.generation != before:
                    events[at:] = to_events(view, rows[at:])
            yield events[at]
        deadline = monotonic() + LEASE_SECONDS


def to_events(view: View, rows: Rows) -> list[Event]:
    """`rows` end with one column that is not used here."""
    memo = view.memo
    if unknown := {(row[5], row[7]): row[0] for row in rows if (row[5], row[7]) not in memo}:
        _learn(view, unknown)
    streams = stream_names(view, {row[1] for row in rows})
    correlations = _correlations(view, {row[6] for row in rows})
    events = []
    gaps: tuple[Unreadable, ...]
    for row in rows:
        position, stream, version, time, own, kind, correlation, layout, detail, parts, _ = row
        provenance, seals = memo[kind, layout]
        try:
            seal = seals[parts[_HEADER]]
            document = decode_plain(seal.cipher.decrypt(parts[_NONCE], parts[_SEALED], seal.context + own))
            data, metadata, gaps = document[0], document[1] if len(document) > 1 else None, ()
        except (KeyError, InvalidTag, ValueError, msgspec.DecodeError):
            data, metadata, gaps = _open(view, Record._make((*row[:-1], b"", None)), seals)
        events.append(
            Event(
                position,
                streams[stream],
                version,
                kind,
                data,
                metadata,
                correlations[correlation],
                gaps,
                time,
                own,
                detail,
                provenance,
            )
        )
    return events


def _open(view: View, record: Record, seals: dict[bytes, Seal]) -> tuple[Any, Any, tuple[Unreadable, ...]]:
    """Any record's data and metadata, and why any of it cannot be read."""
    if is_control(record.stream):
        return json.loads(record.body), None, ()
    parts, shape = view.open(record), record.shape
    if not parts:
        raise CorruptError("the event has no payload", record.position)
    if len(parts) == 1 and isinstance(parts[0], bytes) and not view.state.unpurged:
        header = record.parts[_HEADER]
        seals[header] = view.seal(record.type, shape.schema_version, 0, shape.parts[0], header)
    return *payload.assemble(parts), tuple(part for part in parts if isinstance(part, Unreadable))


def _learn(view: View, kinds: dict[tuple[str, bytes], int]) -> None:
    layouts: dict[tuple[str, bytes], Layout] = {}
    for kind, position in kinds.items():
        try:
            layouts[kind] = decode_layout(kind[1])
        except ValueError as error:
            raise CorruptError(str(error), position) from None
    keys = view.state.keys({key for layout in layouts.values() for key in layout.erasable_keys()})
    subjects = view.labels([key.record.position for key in keys.values()])
    actors = actor_names(view, {layout.actor for layout in layouts.values()})
    for kind, layout in layouts.items():
        own = [keys[key] for key in layout.erasable_keys()]
        about = {key.subject: subjects[key.record.position] for key in sorted(own, key=lambda key: key.subject)}
        purposes = tuple(dict.fromkeys(key.purpose for key in own))
        view.memo[kind] = _Kind(
            Provenance(
                layout.schema_version,
                layout.source or None,
                actors[layout.actor],
                (*about.values(),),
                purposes,
                (*about,),
            ),
            {},
        )


def actor_names(view: View, actors: Collection[int]) -> dict[int, str | Unreadable | None]:
    owned = view.state.keys_of([actor for actor in actors if actor])
    # An actor whose keys are all erased is named by their first record, which leads to the tombstone.
    holders = {
        actor: next((key.record.position for key in reversed(keys) if key.purpose == ACTING), actor)
        for actor, keys in owned.items()
    }
    labels = view.labels(holders.values())
    return {0: None} | {actor: labels[position] for actor, position in holders.items()}


def stream_names(view: View, numbers: Collection[int]) -> dict[int, str]:
    labels = view.labels([number for number in numbers if not is_control(number)])
    return {n: label if isinstance(label := labels.get(n), str) else f"#{n}" for n in numbers}


def _correlations(view: View, ids: set[bytes | None]) -> dict[bytes | None, UUID | str | Unreadable | None]:
    behind = {record: raw for raw in ids if raw and (record := names.record_behind(raw))}
    if unknown := [record for record in behind if record not in view.memo]:
        found = view.records.with_ids(unknown)
        for record in unknown:
            view.memo[record] = found[record].position if record in found and found[record].type == Named.kind else 0
    named = {raw: position for record, raw in behind.items() if (position := view.memo[record])}
    labels = view.labels(named.values())
    return {raw: labels[named[raw]] if raw in named else UUID(bytes=raw) if raw else None for raw in ids}


def streams(log: Log) -> Iterator[StreamInfo]:
    for rows in log.records.pages(type=Named.kind):
        view = log.view()
        records = [record for record in map(Record._make, rows) if view.state.body(record, Named).of == "stream"]
        called = stream_names(view, [record.position for record in records])
        for record in records:
            number = record.position
            yield StreamInfo(called[number], number, log.records.version(number), moment(record.time))
