"""Appends and imports. Every event's actor is the caller, so boundary policies judge whoever really wrote it."""

from itertools import pairwise
from typing import Any

from cenotaph.client import events as sent
from cenotaph.client import importing, log
from cenotaph.client.events import SLOTS, Part, Receipt
from cenotaph.errors import InputError
from cenotaph.importers.destination import Local
from cenotaph.log import drafts, payload
from cenotaph.log.drafts import Append, Cause, Draft, Fingerprint
from cenotaph.log.events import NewEvent
from cenotaph.service.access import Caller
from cenotaph.service.api.routing import serves


@serves(log.APPEND)
def append(caller: Caller, asked: log.Append) -> Receipt:
    return append_many(caller, log.Appends([asked]))[0]


@serves(log.APPEND_MANY)
def append_many(caller: Caller, asked: log.Appends) -> list[Receipt]:
    appends = [
        drafts.append(
            each.stream, [_draft(caller, event) for event in each.events], each.expected_version, each.derived_at
        )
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
    return destination.write(chunk)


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
