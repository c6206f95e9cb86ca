"""Appends and imports. Every event's actor is the caller, so boundary policies judge whoever really wrote it."""

from itertools import pairwise
from typing import Any

import msgspec

from cenotaph.client import events as sent
from cenotaph.client import ids, importing, log
from cenotaph.client.events import SLOTS, Part, Receipt
from cenotaph.errors import InputError
from cenotaph.importers.destination import Local
from cenotaph.log import drafts, payload
from cenotaph.log.drafts import Append, Cause, Draft, Fingerprint
from cenotaph.log.events import NewEvent
from cenotaph.service.access import Caller
from cenotaph.service.api.routing import serves
from cenotaph.storage.records import END

_encode = msgspec.json.Encoder().encode


@serves(log.APPEND)
def append(caller: Caller, asked: log.Append) -> Receipt:
    return append_many(caller, log.Appends([asked]))[0]


@serves(log.APPEND_MANY)
def append_many(caller: Caller, asked: log.Appends) -> list[Receipt]:
    appends = [
        drafts.append(each.stream, _drafts(caller, each.events), each.expected_version, each.derived_at)
        for each in asked.appends
    ]
    return list(map(Receipt.of, caller.store.wiring().writer.append(appends)))


@serves(importing.IMPORT)
def import_(caller: Caller, asked: importing.Import) -> list[int | None]:
    chunk = [(record.line, _imported(caller, record)) for record in asked.records]
    destination = Local(caller.store.wiring())
    if asked.dry_run:
        destination.rehearse([chunk], ids=True)
        return [0] * len(chunk)
    added: list[int | None] = []
    reached = END if asked.after is None else asked.after
    for (_, record), done in zip(chunk, destination.append(chunk), strict=True):
        # What lies past `after` was added by this request, in this attempt or in one whose answer was lost.
        ours = done and done.position and done.position > reached
        added.append(None if done is None else done.added or (len(record.drafts) if ours else 0))
        reached = max(reached, (done and done.position) or 0)
    return added


def _imported(caller: Caller, record: importing.ImportedRecord) -> Append:
    made = [_draft(caller, event) for event in record.events]
    for event, draft in zip(record.events, made, strict=True):
        if event.fingerprint:
            draft.id, draft.chosen = Fingerprint(event.fingerprint), True
        if event.correlation_fingerprint:
            draft.correlation = Fingerprint(event.correlation_fingerprint)
        if event.follows:
            draft.causation = Cause.PREVIOUS
    return drafts.append(record.stream, made, None)


def _drafts(caller: Caller, events: list[sent.NewEvent]) -> list[Draft]:
    """`_draft` for a batch. What was parsed from JSON needs less checking than a program's values do."""
    own = None if len(events) == 1 or caller.store.registry else ids.parse_if_usual([it.id or "" for it in events])
    if own is None:
        return [_draft(caller, it) for it in events]
    try:
        encoded = list(map(_encode, [[it.data] if it.metadata is None else [it.data, it.metadata] for it in events]))
    except UnicodeEncodeError:
        return [_draft(caller, it) for it in events]
    made: list[Draft] = []
    last, form = None, None
    for it, raw, plaintext in zip(events, own, encoded, strict=True):
        kind = it.type, it.schema_version, it.source, it.subject, it.purpose, it.parts
        if form and kind == last and it.parts is None and len(plaintext) <= payload.MAX_BYTES:
            correlation = None if it.correlation_id is None else drafts.identifier(it.correlation_id, "correlation id")
            causation = None if it.causation_id is None else drafts.identifier(it.causation_id, "causation id")
            made.append(Draft(form, [plaintext], raw, True, correlation, causation))
        else:
            made.append(draft := _draft(caller, it))
            last, form = kind, draft.form
    return made


def _draft(caller: Caller, given: sent.NewEvent) -> Draft:
    event = NewEvent(
        given.type,
        given.data,
        subject=given.subject,
        purpose=given.purpose,
        id=given.id,
        correlation_id=given.correlation_id,
        causation_id=given.causation_id,
        actor=caller.actor,
        source=given.source,
        metadata=given.metadata,
        schema_version=given.schema_version,
    )
    if given.parts is None:
        return caller.store.draft(event)
    if given.subject is not None:
        raise InputError("an event with parts names its people in them, so its own subject must be null")
    # The service's registry still refuses what it could not read back.
    registry = caller.store.registry
    version = (registry.prepare(event) if registry else event).schema_version
    owners = (drafts.owner(None, given.purpose), *(drafts.owner(each.subject, each.purpose) for each in given.parts))
    form = drafts.form(given.type, 1 if version is None else version, caller.actor, given.source, owners)
    return drafts.with_ids(event, form, _cut([given.data, given.metadata], given.parts))


def _cut(document: list[Any], parts: list[Part]) -> list[bytes]:
    """The plaintexts of a skeleton and its parts, as a model makes them."""
    slots = [[_slot(path) for path in part.paths] for part in parts]
    paths = sorted((path for each in slots for path in each), key=lambda path: list(map(str, path)))
    # Such an event could not be put together again, and would stop every reader.
    if any(later[: len(path)] == path for path, later in pairwise(paths)):
        raise InputError("a field is in two parts, or inside another part's field")
    values = [[_take(document, path) for path in each] for each in slots]
    return list(map(payload.encode, [[*document, slots], *values]))


def _slot(path: list[str | int]) -> list[str | int]:
    if not path or path[0] not in SLOTS:
        raise InputError("a part's path starts with data or metadata")
    return [SLOTS.index(path[0]), *path[1:]]


def _take(value: Any, path: list[str | int]) -> Any:
    for step in path:
        holder = value
        if not (
            step in holder if isinstance(holder, dict) else isinstance(holder, list) and step in range(len(holder))
        ):
            raise InputError("a part's path leads to no field of the event")
        value = holder[step]
    holder[step] = None
    return value
