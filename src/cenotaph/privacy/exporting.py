"""A person's copy of their data (GDPR Art. 15 and 20): JSON, CSV and a page, in one ZIP."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TextIO
from uuid import UUID

import msgspec

from cenotaph import files
from cenotaph.errors import ConflictError
from cenotaph.governance.gate import Gate
from cenotaph.governance.journal import Journal
from cenotaph.log import names, payload
from cenotaph.log.events import Unreadable, moment
from cenotaph.log.indexes import sealed_under
from cenotaph.privacy import documents, people, subjects
from cenotaph.proofs import control
from cenotaph.proofs.control import Removal, is_control
from cenotaph.proofs.keyid import is_erasable
from cenotaph.proofs.record import Record

FORMAT = "cenotaph-export/1"

# What agents asked to do about them, what came of it, and facts about their resources.
_RECORDS = {control.Intent.kind: "Intent", control.Outcome.kind: "Outcome", control.Facts.kind: "Facts"}


@dataclass(frozen=True, slots=True)
class Withheld(Unreadable):
    """It is someone else's too, or theirs alone."""


@dataclass(slots=True)
class Export:
    events: int = 0
    withheld: int = 0
    """How many of them have something left out, because it is someone else's."""
    shared: int = 0
    """How many of those have a part that is about this person too. `include_shared` gives those."""


def _shown(value: Any) -> Any:
    if isinstance(value, Unreadable):
        return f"[{type(value).__name__.lower()}]"
    if isinstance(value, dict):
        return {key: _shown(item) for key, item in value.items()}
    return list(map(_shown, value)) if isinstance(value, list) else value


def fields(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from fields(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


class _Items:
    """The person's records, read afresh for each of the three files."""

    def __init__(self, journal: Journal, person: people.Person, include_shared: bool) -> None:
        self._journal, self._view, self._person, self._include_shared = journal, journal.view, person, include_shared
        self._own = {key.id: key for key in person.keys(journal.view)}
        numbers = set(person.numbers)
        self._alone = {key.id for key in self._own.values() if numbers.issuperset(key.people)}
        self.counts = Export()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.counts = Export()
        wanted = [key.id for key in self._own.values() if not key.purpose.startswith("$")]
        for page in sealed_under(self._view.records, wanted, 0, self._journal.at + 1):
            records = [record for record in page if not is_control(record.stream) or record.type in _RECORDS]
            self._view.prepare(records)
            yield from filter(None, map(self._item, records))

    def _ours(self, keys: tuple[bytes, ...]) -> bool:
        erasable = list(filter(is_erasable, keys))
        return self._alone.issuperset(erasable) or (self._include_shared and any(key in self._own for key in erasable))

    def _item(self, record: Record) -> dict[str, Any] | None:
        view, needs = self._view, record.shape.parts
        opened = view.open(record)
        theirs = [
            n for n, keys in enumerate(needs) if isinstance(opened[n], bytes) and not self._own.keys().isdisjoint(keys)
        ]
        if not theirs:
            return None
        parts = [
            part if isinstance(part, Unreadable) or self._ours(keys) else Withheld()
            for part, keys in zip(opened, needs, strict=True)
        ]
        data, metadata = payload.assemble(parts)
        self.counts.events += 1
        self.counts.withheld += Withheld() in parts
        self.counts.shared += any(parts[number] == Withheld() for number in theirs)
        kind = _RECORDS.get(record.type, record.type)
        if record.type == control.Intent.kind:
            kind = f"Intent: {view.state.body(record, control.Intent).action}"
        return {
            "position": record.position,
            "id": str(UUID(bytes=record.id)),
            "time": moment(record.time),
            "stream": None if is_control(record.stream) else self._stream(record.stream),
            "type": kind,
            "purposes": sorted({self._own[key].purpose for keys in needs for key in keys if key in self._own}),
            "data": _shown(data),
            "metadata": _shown(metadata),
        }

    def _stream(self, number: int) -> str:
        """A name that is sealed under someone else may be about them."""
        [named], label = self._view.state.load([number]), self._view.labels([number])[number]
        return label if isinstance(label, str) and self._own.keys() >= set(named.shape.parts[0]) else f"#{number}"


@contextmanager
def _member(archive: zipfile.ZipFile, name: str) -> Iterator[TextIO]:
    with io.TextIOWrapper(archive.open(name, "w", force_zip64=True), "utf-8", "backslashreplace", newline="") as out:
        yield out


def export(
    gate: Gate, subject: str, file: Path | BinaryIO, reason: str | None, actor: str | None, include_shared: bool
) -> Export:
    """After an error, what was written to an open file is the caller's to discard."""
    people.require(gate.log.view(), subject)
    with files.replacing(file) if isinstance(file, Path) else nullcontext(file) as draft:
        gate.permit(people.asking("export", actor, [names.subject(subject)], reason, include_shared=include_shared))
        journal, now = gate.journal()
        person = people.require(journal.view, subject)
        about, items = subjects.dossier(journal, person), _Items(journal, person, include_shared)
        head = {
            "format": FORMAT,
            "made": moment(now),
            "identifiers": about.identifiers,
            "recipients": about.recipients,
            "holdings": about.holdings,
        }
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
            with _member(archive, "data.json") as out:
                # Half a surrogate pair leaves as a backslash escape, which is how JSON spells it.
                out.write(f'{json.dumps(msgspec.to_builtins(head), ensure_ascii=False)[:-1]}, "events": [')
                for number, item in enumerate(items):
                    line = json.dumps(item | {"time": item["time"].isoformat()}, ensure_ascii=False)
                    out.write(f"{',' * bool(number)}\n{line}")
                out.write("\n]}\n")
            with _member(archive, "data.csv") as out:
                documents.write_csv(out, _rows(items))
            with _member(archive, "index.html") as out:
                page = documents.template("export.html")
                out.writelines(
                    page.generate(about=about, made=moment(now), counts=items.counts, items=items, fields=_leaves)
                )
        if gate.log.records.last(type=Removal.kind, after=journal.at):
            raise ConflictError("something was erased while the export was made, so it was discarded: ask again")
    return items.counts


def _leaves(item: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield from fields(item["data"], "")
    if item["metadata"] is not None:
        yield from fields(item["metadata"], "metadata")


def _rows(items: _Items) -> Iterator[tuple[Any, ...]]:
    yield "position", "time", "stream", "type", "purpose", "field", "value"
    for item in items:
        start = (
            item["position"],
            f"{item['time']:%Y-%m-%d %H:%M:%S}",
            item["stream"],
            item["type"],
            " ".join(item["purposes"]),
        )
        for field, value in _leaves(item):
            yield *start, field, documents.as_text(value)
