"""An import: check the whole input, and only then write it, a chunk to a transaction."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO

from cenotaph.errors import InputError
from cenotaph.importers.destination import Chunk, Elsewhere, Local
from cenotaph.importers.esaa import Esaa
from cenotaph.importers.formats import Chat, Events, Format
from cenotaph.importers.source import records, where
from cenotaph.importers.spool import Spool
from cenotaph.importers.subjects import Subjects
from cenotaph.importers.zymi import Zymi
from cenotaph.importers.zymi_source import is_database
from cenotaph.log import names, payload
from cenotaph.log.drafts import Append, Fingerprint
from cenotaph.log.events import DEFAULT_PURPOSE
from cenotaph.store import Store

FORMATS: dict[str, type[Format]] = {each.name: each for each in (Chat, Esaa, Events, Zymi)}

_CHUNK_EVENTS = 2000
_CHUNK_BYTES = 8 * 2**20


@dataclass(slots=True)
class Imported:
    format: str | None = None
    subject_field: str | None = None
    records: int = 0
    events: int = 0
    """How many events were added."""
    subjects: int = 0
    """How many people the records that were not skipped are about."""
    already_present: int = 0
    """How many events an earlier import had added."""
    skipped_forgotten: int = 0
    """How many records were left out because they are about, or by, someone forgotten."""


def import_file(
    store: Store | Elsewhere,
    file: str | Path | BinaryIO,
    *,
    format: str | None = None,  # noqa: A002
    subject_field: str | None = None,
    subject: str | None = None,
    no_subject: bool = False,
    stream: str | None = None,
    purpose: str = DEFAULT_PURPOSE,
    progress: Callable[[int, int], None] | None = None,
) -> Imported:
    """Import JSON Lines, a JSON array or a zymi database. Running it again adds only what is not there yet.

    Raises:
        InputError: With the line. Nothing was imported.
    """
    if format is not None and format not in FORMATS:
        raise InputError(f"the format must be one of {', '.join(FORMATS)}")
    # An ESAA log has no field for a person.
    no_subject |= format == Esaa.name and subject is None and subject_field is None
    subjects, outcome = Subjects(subject_field, subject, no_subject), Imported(format)
    names.code(purpose, "purpose")
    with ExitStack() as stack:
        source = stack.enter_context(Path(file).open("rb")) if isinstance(file, str | Path) else file
        found = _records(source, outcome, stack)
        spool: Spool[Chunk] = stack.enter_context(closing(Spool()))
        ids: dict[object, bytes] = {}
        for chunk in _chunks(
            _convert(found, subjects, outcome, lambda name: FORMATS[name](stream, purpose, store.draft), ids)
        ):
            spool.add(chunk)
        outcome.subject_field = subjects.field
        destination = Local(store.wiring(create=True)) if isinstance(store, Store) else store.destination()
        destination.rehearse(spool, ids=bool(ids))
        done = 0
        people: set[str] = set()
        for chunk in spool:
            _count(chunk, destination.write(chunk), outcome, people)
            done += len(chunk)
            if progress:
                progress(done, outcome.records)
        outcome.subjects = len(people)
    return outcome


def _records(source: BinaryIO, outcome: Imported, stack: ExitStack) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each record, with where it is."""
    path = Path(str(getattr(source, "name", "")))
    if outcome.format == Zymi.name or (outcome.format is None and path.is_file() and is_database(path)):
        if not path.is_file():
            raise InputError("a zymi log is a database, and cannot be piped in: give its path")
        outcome.format = Zymi.name
        return Zymi.records(path)
    text = io.TextIOWrapper(source, "utf-8-sig", "surrogateescape")
    stack.callback(text.detach)
    return ((where(start, number), record) for number, (start, record) in enumerate(records(text), 1))


def _convert(
    found: Iterator[tuple[str, dict[str, Any]]],
    subjects: Subjects,
    outcome: Imported,
    start_reading: Callable[[str], Format],
    ids: dict[object, bytes],
) -> Iterator[tuple[str, Append]]:
    reading: Format | None = None
    for line, record in found:
        try:
            if reading is None:
                outcome.format = outcome.format or next((n for n, f in FORMATS.items() if f.recognises(record)), None)
                if outcome.format is None:
                    raise InputError("the record is neither a conversation, with messages, nor an event, with a type")
                reading = start_reading(outcome.format)
            append = reading.read(record, subjects)
            if own := [draft.id for draft in append.drafts if not isinstance(draft.id, Fingerprint)]:
                content = sha256(payload.canonical(record)).digest()[:16]
                if any(ids.setdefault(each, content) != content for each in own):
                    raise InputError("an earlier record has the same id and other content")
        except InputError as error:
            raise InputError(f"{line}: {error}") from None
        outcome.records += 1
        yield line, append


def _chunks(appends: Iterator[tuple[str, Append]]) -> Iterator[Chunk]:
    chunk: Chunk = []
    events = size = 0
    for line, append in appends:
        chunk.append((line, append))
        events += len(append.drafts) or 1
        for draft in append.drafts:
            size += sum(map(len, draft.plaintexts))
        if events >= _CHUNK_EVENTS or size >= _CHUNK_BYTES:
            yield chunk
            chunk, events, size = [], 0, 0
    if chunk:
        yield chunk


def _count(chunk: Chunk, added: list[int | None], outcome: Imported, people: set[str]) -> None:
    drafts = [
        draft for (_, append), new in zip(chunk, added, strict=True) if new is not None for draft in append.drafts
    ]
    new = sum(filter(None, added))
    outcome.events += new
    outcome.already_present += len(drafts) - new
    outcome.skipped_forgotten += added.count(None)
    people.update(name for form in {draft.form for draft in drafts} for o in form.owners for name in o.subjects)
