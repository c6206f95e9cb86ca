"""Where a text occurs in the log. Nothing is indexed, so this decrypts all of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag

from cenotaph.log import names, payload, reader
from cenotaph.log.drafts import TEXTS
from cenotaph.log.indexes import sealed_under
from cenotaph.log.log import Log
from cenotaph.log.sealing import HEADER_SIZE, Seal
from cenotaph.log.view import View
from cenotaph.privacy.masking import Masker
from cenotaph.proofs import control
from cenotaph.proofs.control import Named, is_control
from cenotaph.proofs.record import FRAME_SIZE, Record, split_frames, split_parts, to_record

# A subject's own name is a forget's business, a replacement is reached through its event, and the rest are in force.
_PASSED_OVER = {
    each.kind
    for each in (
        control.KeyAdded,
        control.Replacement,
        control.Activation,
        control.Recipient,
        control.Notice,
    )
}
_EXCERPTS = 3


@dataclass(frozen=True, slots=True, repr=False)
class Mention:
    position: int
    stream: str
    type: str
    count: int
    excerpts: tuple[str, ...]


class Hit(NamedTuple):
    record: Record
    number: int
    """The part's."""
    value: Any
    """What the part reads as."""
    excerpts: list[str]
    superseded: bool
    """Whether the text is only in values that a correction replaced and did not purge."""


def _excerpts(masker: Masker, number: int, value: Any) -> list[str]:
    """From what was recorded, without the list of slots that ends a typed event's first part."""
    return list(masker.excerpts(value[:2] if number == 0 and isinstance(value, list) else value))


def superseded(view: View, record: Record, number: int) -> list[Any]:
    """The earlier values of a readable part that are still in the log."""
    copies = view.state.replacements(record, number)
    if not copies:
        return []
    first = view.open_part(record, number, split_parts(record.parts, len(record.shape.parts))[number])
    earlier = (first, *(view.open(copy)[0] for copy in copies[:-1]))
    return [payload.decode(part) for part in earlier if isinstance(part, bytes)]


def hits_in(view: View, record: Record, masker: Masker) -> Iterator[Hit]:
    if record.type in _PASSED_OVER:
        return
    own = {key.id for key in view.subject_keys([TEXTS]).get(TEXTS, ())} if is_control(record.stream) else set()
    for number, part in enumerate(view.open(record)):
        if isinstance(part, bytes) and own.isdisjoint(record.shape.parts[number]):
            if not (masker.may_be_in(part) or view.state.replacements(record, number)):
                continue
            value = names.from_bytes(part) if record.type == Named.kind else payload.decode(part)
            if found := _excerpts(masker, number, value):
                yield Hit(record, number, value, found, False)
            elif found := [each for old in superseded(view, record, number) for each in _excerpts(masker, number, old)]:
                yield Hit(record, number, value, found, True)


def keys_of(view: View, subject: int) -> set[bytes]:
    return {key.id for key in view.state.linked_keys(subject)}


def _candidates(view: View, records: list[Record], masker: Masker) -> Iterator[Record]:
    """Without the records whose parts are erased or cannot hold the text, which is nearly all of them."""
    kinds = {(record.type, record.layout): record for record in records}
    view.prepare(kinds.values())
    seals = {
        kind: view.seals(record.type, record.shape, record.parts[FRAME_SIZE : FRAME_SIZE + HEADER_SIZE])
        for kind, record in kinds.items()
    }
    for record in records:
        if record.id in view.state.replaced:
            yield record
            continue
        try:
            for seal, part in zip(seals[record.type, record.layout], split_frames(record.parts), strict=True):
                if isinstance(seal, Seal) and masker.may_be_in(seal.open(record.id, part)):
                    break
            else:
                continue
        except (InvalidTag, ValueError):
            pass  # `hits_in` knows what to make of it.
        yield record


def search(
    log: Log, masker: Masker, within: int | None, last: int, progress: Callable[[int, int], None] | None
) -> Iterator[Hit]:
    """`within` is the number of the one subject whose records are searched."""
    everything = (list(map(to_record, rows)) for rows in log.records.pages(0, last + 1))
    for records in (
        everything if within is None else sealed_under(log.records, keys_of(log.view(), within), 0, last + 1)
    ):
        view = log.view()
        view.prepare(candidates := [*_candidates(view, records, masker)])
        for record in candidates:
            yield from hits_in(view, record, masker)
        if progress:
            progress(records[-1].position, last)


def mention(view: View, hit: Hit) -> Mention:
    record, excerpts = hit.record, hit.excerpts
    stream = reader.stream_names(view, [record.stream])[record.stream]
    return Mention(record.position, stream, record.type, len(excerpts), tuple(excerpts[:_EXCERPTS]))
