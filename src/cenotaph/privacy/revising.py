"""Changing what an event reads as. A later record holds the new value, and a tombstone puts it in place."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from cenotaph.errors import InputError
from cenotaph.governance.journal import Drafting
from cenotaph.log import payload
from cenotaph.log.events import Unreadable
from cenotaph.log.log import Log
from cenotaph.log.view import View
from cenotaph.privacy import mentions
from cenotaph.privacy.fetching import records_at
from cenotaph.privacy.keeping import Keeper, Part
from cenotaph.privacy.masking import Masker
from cenotaph.proofs.control import Named, Removal, Replacement, is_control
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import Record


@dataclass(slots=True)
class Revision:
    """The part-by-part changes of one tombstone."""

    journal: Drafting
    parts: list[tuple[bytes, int]] = field(default_factory=list)
    lookups: list[bytes] = field(default_factory=list)
    replaced: list[tuple[bytes, int, int]] = field(default_factory=list)
    revised: set[bytes] = field(default_factory=set)
    events: set[int] = field(default_factory=set)
    kept: set[int] = field(default_factory=set)

    def remove(self, record: Record, number: int) -> None:
        """The part, and every replacement that it has had."""
        copies = self.journal.view.state.replacements(record, number)
        self.parts += [(record.id, number), *((copy.id, 0) for copy in copies)]
        if copies:
            # A correction's intent holds its values too.
            removals = self.journal.all(Topic.REPLACED.of(record.id))
            self.parts += [
                (each.record.causation, 0)
                for each in removals
                if each.body.cause == "correction" and each.record.causation
            ]
        if record.type == Named.kind:
            self.lookups.append(record.id)
        elif not is_control(record.stream):
            self.events.add(record.position)

    def replace(self, record: Record, number: int, value: Any) -> None:
        batch, keys = self.journal.batch, record.shape.parts[number]
        text = batch.text(Replacement.kind, keys, payload.encode(value))
        copy = batch.chain.control(Replacement(record.position, number), causation=record.id, text=text)
        self.replaced.append((record.id, number, copy.position))
        self.revised.add(keys[0])
        self.events.add(record.position)

    def removal(self, cause: str, **others: Any) -> Removal:
        return Removal(
            cause,
            len(self.events),
            parts=tuple(dict.fromkeys(self.parts)),
            lookups=tuple(self.lookups),
            kept=len(self.kept),
            replaced=tuple(self.replaced),
            revised=tuple(sorted(self.revised)),
            **others,
        )


class Redaction:
    """The search is made before the tenant's lock, and brought up to date under it."""

    def __init__(
        self, log: Log, masker: Masker, drop: bool, within: int | None, progress: Callable[[int, int], None] | None
    ) -> None:
        self._log, self._masker, self._drop, self._within = log, masker, drop, within
        self._searched = log.records.size()
        hits = mentions.search(log, masker, within, self._searched, progress)
        self.found = [(hit.record.position, hit.record.stream, hit.record.shape.parts[hit.number]) for hit in hits]

    def events(self, going: frozenset[bytes] = frozenset()) -> int:
        return len({at for at, stream, keys in self.found if not is_control(stream) and going.isdisjoint(keys)})

    def apply(self, revision: Revision, keeper: Keeper, going: frozenset[bytes] = frozenset()) -> None:
        """`going` are keys that the same transaction removes, so that what is under them needs no mask."""
        view, masker = revision.journal.view, self._masker
        positions = {at for at, _, _ in self.found}
        keys = None if self._within is None else mentions.keys_of(view, self._within)
        for record in self._log.records.scan(self._searched, revision.journal.at + 1):
            if keys is not None and keys.isdisjoint(record.shape.keys()):
                continue
            # A correction since the search may have put the text into an older event.
            positions.add(
                view.state.body(record, Replacement).target if record.type == Replacement.kind else record.position
            )
        for record in chain.from_iterable(records_at(view.records, positions)):
            for hit in mentions.hits_in(view, record, masker):
                position, number = record.position, hit.number
                if not going.isdisjoint(record.shape.parts[number]):
                    continue
                if position in keeper.holds or keeper.keeps(Part.of(record, number)):
                    revision.kept.add(position)
                    continue
                revision.remove(record, number)
                if hit.superseded or not (self._drop or is_control(record.stream)):
                    revision.replace(record, number, _masked(hit, masker))


def _masked(hit: mentions.Hit, masker: Masker) -> Any:
    if hit.number:
        return masker.mask(hit.value)
    # In a skeleton, the keys are the fields that its slots point to.
    return [*masker.mask(hit.value[:2], keys=len(hit.value) < 3), *hit.value[2:]]


def corrected(view: View, record: Record, changes: Mapping[str, Any], purge: bool) -> tuple[dict[int, Any], Any]:
    """The new value of each part that the changes touch, and the event's data with them made.

    With `purge`, a part that is right already counts too, if a wrong value of it is still in the log.
    """
    opened = view.open(record)
    if isinstance(opened[0], Unreadable):
        raise InputError("the event was erased, so there is nothing to correct")
    old = {number: payload.decode(part) for number, part in enumerate(opened) if isinstance(part, bytes)}
    new = {number: payload.decode(part) for number, part in enumerate(opened) if isinstance(part, bytes)}
    slots = {
        tuple(map(str, path)): (n, at)
        for n, paths in enumerate(old[0][2:] and old[0][2], 1)
        for at, path in enumerate(paths)
    }
    unpurged = set()
    for path, value in changes.items():
        steps = ("0", *(path.split(".") if path else ()))
        slot = next((slot for slot in slots if steps[: len(slot)] == slot), None)
        if slot is None and any(each[: len(steps)] == steps for each in slots):
            raise InputError(f"{path or 'the data'} holds fields that are sealed apart: correct them one by one")
        number, start = slots[slot] if slot else (0, 0)
        if number not in new:
            raise InputError(f"{path} was erased, so there is nothing to correct")
        _set(new[number], (str(start), *steps[len(slot) if slot else 1 :]), value, path)
        if purge and mentions.superseded(view, record, number):
            unpurged.add(number)
    whole = [payload.encode(new[n]) if n in new else part for n, part in enumerate(opened)]
    changed = {
        number: value
        for number, value in new.items()
        if number in unpurged or payload.canonical(value) != payload.canonical(old[number])
    }
    return changed, payload.assemble(whole)[0]


def _set(holder: Any, steps: tuple[str, ...], value: Any, path: str) -> None:
    try:
        for at, step in enumerate(steps, 1):
            key: Any = int(step) if isinstance(holder, list) and step.isdecimal() else step
            if not isinstance(holder, dict | list):
                raise KeyError(step)
            holder, outer = holder[key], holder
            if at == len(steps):
                outer[key] = value
    except (KeyError, IndexError, TypeError):
        raise InputError(f"the event has no field {path}") from None
