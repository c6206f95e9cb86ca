"""Rows into events."""

import json
from collections.abc import Collection, Iterator
from itertools import filterfalse, islice, repeat
from operator import attrgetter, itemgetter
from time import monotonic
from typing import Any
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
from cenotaph.log.selection import Query, current, select
from cenotaph.log.state import Key
from cenotaph.log.view import View
from cenotaph.proofs.control import Named, is_control
from cenotaph.proofs.record import FRAME_SIZE, Layout, Record, decode_layout, split_parts, to_record
from cenotaph.storage.database import Rows

LEASE_SECONDS = 0.02
"""How long the events of a page are handed out before the log is asked for new tombstones.

An erasure waits this long before it completes, so that not even a half-read page outlives it.
"""

_HEADER, _NONCE, _SEALED = (
    slice(FRAME_SIZE, FRAME_SIZE + HEADER_SIZE),
    slice(FRAME_SIZE + HEADER_SIZE, FRAME_SIZE + NONCE_END),
    slice(FRAME_SIZE + NONCE_END, None),
)
_header_of, _subject_of, _purpose_of = itemgetter(_HEADER), attrgetter("subject"), attrgetter("purpose")

Shape = tuple[str, bytes, bytes]
"""A record's type, its layout, and the header of its first part."""

Correlations = dict[bytes | None, UUID | str | Unreadable | None]


class _Kind(msgspec.Struct, frozen=True, gc=False):
    """What is known about all records of one shape."""

    provenance: Provenance
    seals: tuple[Seal | Unreadable, ...]
    """Each part's, or why its keys cannot be used. There are none if each record has to be looked at."""
    single: Seal | None
    """The seal, if that is all there is to it."""
    gaps: tuple[Unreadable, ...]
    restricted: tuple[int, ...]
    """The parts that may not be used."""


def read(log: Log, query: Query) -> Iterator[Event]:
    return _read(log, query) if query.limit is None else islice(_read(log, query), query.limit)


def _read(log: Log, query: Query) -> Iterator[Event]:
    deadline = monotonic() + LEASE_SECONDS
    for view, rows in select(log, query):
        events = _decoded(view, rows)
        for at in range(len(rows)):
            if monotonic() > deadline:
                deadline, before, view = monotonic() + LEASE_SECONDS, view.generation, log.view()
                if view.generation != before:
                    events = _decoded(view, current(view, rows[at:]))
            yield next(events)
        deadline = monotonic() + LEASE_SECONDS


def to_events(view: View, rows: Rows) -> list[Event]:
    """`rows` end with one column that is not used here."""
    return [*_decoded(view, rows)]


def _decoded(view: View, rows: Rows) -> Iterator[Event]:
    """One at a time: a page of live objects would keep the garbage collector busy."""
    kinds, streams, replaced, prepared = view.memo, view.streams, view.state.replaced, False
    correlations: Correlations = {None: None}
    for row in rows:
        position, stream, version, time, own, kind, correlation, layout, detail, parts, _ = row
        shape = kind, layout, parts[_HEADER]
        try:
            known, name, related = kinds[shape], streams[stream], correlations[correlation]
        except KeyError:
            known = None
        if known is None:
            correlations = _learn(view, rows)
            known, name, related = kinds[shape], streams[stream], correlations[correlation]
        provenance, gaps = known.provenance, known.gaps
        plain = known.seals and not (replaced and own in replaced)
        try:
            if plain and (seal := known.single):
                document = decode_plain(seal.cipher.decrypt(parts[_NONCE], parts[_SEALED], seal.context + own))
                data, metadata = document[0], document[1] if len(document) > 1 else None
            elif plain:
                seals = known.seals
                data, metadata = payload.assemble([*map(_unseal, seals, repeat(own), split_parts(parts, len(seals)))])
        except (InvalidTag, ValueError, msgspec.DecodeError):
            plain = False
        if not plain:
            if not (prepared or is_control(stream)):
                correlations, prepared = _learn(view, rows), True
                view.prepare([_record(each) for each in rows if not is_control(each[1])])
            data, metadata, gaps, provenance = _open(view, _record(row), known)
        yield Event(position, name, version, kind, data, metadata, related, gaps, time, own, detail, provenance)


def _unseal(seal: Seal | Unreadable, record_id: bytes, part: bytes) -> bytes | Unreadable:
    return seal if isinstance(seal, Unreadable) else seal.open(record_id, part)


def _record(row: Any) -> Record:
    return to_record((*row[:-1], b"", None))


def _open(view: View, record: Record, known: _Kind) -> tuple[Any, Any, tuple[Unreadable, ...], Provenance]:
    """Any record's data and metadata, why any of it cannot be read, and its provenance."""
    provenance = known.provenance
    if is_control(record.stream):
        return json.loads(record.body), None, (), provenance
    parts = view.open(record)
    if not parts:
        raise CorruptError("the event has no payload", record.position)
    if record.id in view.state.replaced:
        revised = any(view.state.replacements(record, index) for index in range(len(parts)))
        provenance = msgspec.structs.replace(provenance, revised=revised)
    for index in known.restricted:
        if isinstance(parts[index], bytes):
            parts[index] = Restricted()
    return *payload.assemble(parts), tuple(part for part in parts if isinstance(part, Unreadable)), provenance


def _learn(view: View, rows: Rows) -> Correlations:
    """Have the view know the rows' shapes and streams, with one look-up of each sort for all of them."""
    positions, numbers, _, _, _, types, ids, stored, _, parts, _ = zip(*rows, strict=True)
    shapes = dict(zip(zip(types, stored, map(_header_of, parts), strict=True), positions, strict=True))
    layouts: dict[Shape, Layout] = {}
    for shape in filterfalse(view.memo.__contains__, shapes):
        try:
            layouts[shape] = decode_layout(shape[1])
        except ValueError as error:
            raise CorruptError(str(error), shapes[shape]) from None
    keys = view.state.keys({key for layout in layouts.values() for needs in layout.parts for key in needs})
    unnamed = set(numbers).difference(view.streams)
    owners = [key.record.position for key in keys.values() if key.subject]
    labels = view.labels([*owners, *filterfalse(is_control, unnamed)])
    view.streams |= {number: _called(number, labels) for number in unnamed}
    if layouts:
        view.memo |= _kinds(view, layouts, keys, labels)
    return {None: None} if ids.count(None) == len(ids) else _correlations(view, set(ids))


def _kinds(
    view: View, layouts: dict[Shape, Layout], keys: dict[bytes, Key], labels: dict[int, str | Unreadable]
) -> dict[Shape, _Kind]:
    state = view.state
    named, attributed = set(), set[int]()
    for key in keys.values():
        if key.people:
            attributed.update(key.people)
        elif key.subject and not key.provisional:
            named.add(key.subject)
    people = view.names_of(attributed) if attributed else {}
    restricted = state.restricted(named | attributed)
    actors = actor_names(view, {layout.actor for layout in layouts.values()})
    # Control records are read without their parts.
    sealed = [needs for (kind, _, _), layout in layouts.items() if kind[:1] != "$" for needs in layout.parts]
    view.obstacles(sealed)
    kinds = {}
    for shape, layout in layouts.items():
        (kind, _, header), own = shape, [*map(keys.__getitem__, layout.erasable_keys())]
        about, barred = {}, []
        for key in sorted(own, key=_subject_of):
            # An attribution changes whom an event names, and not the number that its tombstone will cite.
            for person in key.people or (0,):
                about[key.subject, person] = (
                    people[person] if person and not key.erased else labels[key.record.position]
                )
        for index, needs in enumerate(layout.parts):
            for key in map(keys.__getitem__, needs):
                if key.frozen or (restricted and not restricted.isdisjoint((key.subject, *key.people))):
                    barred.append(index)
        provenance = Provenance(
            layout.schema_version,
            layout.source or None,
            actors[layout.actor],
            (*about.values(),),
            (*dict.fromkeys(map(_purpose_of, own)),),
            (*map(itemgetter(0), about),),
            layout.actor or None,
        )
        seals = () if kind[:1] == "$" or barred or state.unpurged else view.seals(kind, layout, header)
        gaps = tuple([each for each in seals if isinstance(each, Unreadable)])
        single = seals[0] if len(seals) == 1 and isinstance(seals[0], Seal) else None
        kinds[shape] = _Kind(provenance, seals, single, gaps, tuple(barred))
    return kinds


def actor_names(view: View, actors: Collection[int]) -> dict[int, str | Unreadable | None]:
    if wanted := [actor for actor in actors if actor and (ACTING, actor) not in view.memo]:
        called = view.names_of(wanted, lambda key: key.purpose == ACTING)
        view.memo |= {(ACTING, actor): name for actor, name in called.items()}
    return {0: None} | {actor: view.memo[ACTING, actor] for actor in actors if actor}


def stream_names(view: View, numbers: Collection[int]) -> dict[int, str]:
    labels = view.labels([number for number in numbers if not is_control(number)])
    return {number: _called(number, labels) for number in numbers}


def _called(stream: int, labels: dict[int, str | Unreadable]) -> str:
    return label if isinstance(label := labels.get(stream), str) else f"#{stream}"


def _correlations(view: View, ids: set[bytes | None]) -> Correlations:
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
        records = [record for record in map(to_record, rows) if view.state.body(record, Named).of == "stream"]
        numbers = [record.position for record in records]
        called, versions = stream_names(view, numbers), log.records.versions(numbers)
        for record in records:
            number = record.position
            yield StreamInfo(called[number], number, versions[number], moment(record.time))
