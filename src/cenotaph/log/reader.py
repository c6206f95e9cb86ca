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
from cenotaph.log.events import Event, Provenance, Restricted, StreamInfo, Unreadable, moment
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
    restricted: tuple[int, ...]
    """The parts that may not be used."""
    revisable: bool
    """Whether some record under one of its keys has had a part replaced."""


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
        provenance, seals, _, _ = memo[kind, layout]
        try:
            seal = seals[parts[_HEADER]]
            document = decode_plain(seal.cipher.decrypt(parts[_NONCE], parts[_SEALED], seal.context + own))
            data, metadata, gaps = document[0], document[1] if len(document) > 1 else None, ()
        except (KeyError, InvalidTag, ValueError, msgspec.DecodeError):
            data, metadata, gaps, provenance = _open(view, Record._make((*row[:-1], b"", None)), memo[kind, layout])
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


def _open(view: View, record: Record, known: _Kind) -> tuple[Any, Any, tuple[Unreadable, ...], Provenance]:
    """Any record's data and metadata, why any of it cannot be read, and its provenance."""
    provenance, shape = known.provenance, record.shape
    if is_control(record.stream):
        return json.loads(record.body), None, (), provenance
    parts = view.open(record)
    if not parts:
        raise CorruptError("the event has no payload", record.position)
    if known.revisable:
        revised = any(view.state.replacements(record, index) for index in range(len(parts)))
        provenance = msgspec.structs.replace(provenance, revised=revised)
    elif len(parts) == 1 and isinstance(parts[0], bytes) and not (known.restricted or view.state.unpurged):
        header = record.parts[_HEADER]
        known.seals[header] = view.seal(record.type, shape.schema_version, 0, shape.parts[0], header)
    for index in known.restricted:
        if isinstance(parts[index], bytes):
            parts[index] = Restricted()
    return *payload.assemble(parts), tuple(part for part in parts if isinstance(part, Unreadable)), provenance


def _learn(view: View, kinds: dict[tuple[str, bytes], int]) -> None:
    layouts: dict[tuple[str, bytes], Layout] = {}
    for kind, position in kinds.items():
        try:
            layouts[kind] = decode_layout(kind[1])
        except ValueError as error:
            raise CorruptError(str(error), position) from None
    keys = view.state.keys({key for layout in layouts.values() for needs in layout.parts for key in needs})
    subjects = view.labels([key.record.position for key in keys.values() if key.subject])
    people = {number: view.name_of(number) for number in {n for key in keys.values() for n in key.people}}
    named = {key.subject for key in keys.values() if key.subject and not key.provisional}
    restricted = set(filter(view.state.restricted, {*named, *people}))
    barred = {key.id for key in keys.values() if key.frozen or not restricted.isdisjoint((key.subject, *key.people))}
    actors = actor_names(view, {layout.actor for layout in layouts.values()})
    for kind, layout in layouts.items():
        own = [keys[key] for key in layout.erasable_keys()]
        # An attribution changes whom an event names, and not the number that its tombstone will cite.
        about = {
            (key.subject, person): people[person] if person and not key.erased else subjects[key.record.position]
            for key in sorted(own, key=lambda key: key.subject)
            for person in key.people or (0,)
        }
        purposes = tuple(dict.fromkeys(key.purpose for key in own))
        view.memo[kind] = _Kind(
            Provenance(
                layout.schema_version,
                layout.source or None,
                actors[layout.actor],
                (*about.values(),),
                purposes,
                tuple(number for number, _ in about),
                layout.actor or None,
            ),
            {},
            tuple(index for index, needs in enumerate(layout.parts) if not barred.isdisjoint(needs)),
            any(keys[needs[0]].revised for needs in layout.parts),
        )


def actor_names(view: View, actors: Collection[int]) -> dict[int, str | Unreadable | None]:
    if wanted := [actor for actor in actors if actor and (ACTING, actor) not in view.memo]:
        # An actor whose keys are all erased is named by their first record, which leads to the tombstone.
        holders = {
            actor: next((key.record.position for key in reversed(keys) if key.purpose == ACTING), actor)
            for actor, keys in view.state.keys_of(wanted).items()
        }
        labels = view.labels(holders.values())
        view.memo |= {(ACTING, actor): labels[position] for actor, position in holders.items()}
    return {0: None} | {actor: view.memo[ACTING, actor] for actor in actors if actor}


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


def streams(log: Log, after: int = 0) -> Iterator[StreamInfo]:
    for rows in log.records.pages(after, type=Named.kind):
        view = log.view()
        records = [record for record in map(Record._make, rows) if view.state.body(record, Named).of == "stream"]
        called = stream_names(view, [record.position for record in records])
        for record in records:
            number = record.position
            yield StreamInfo(called[number], number, log.records.version(number), moment(record.time))
