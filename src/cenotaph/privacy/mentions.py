"""Where a text occurs in the log. Nothing is indexed, so this decrypts all of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from cenotaph.log import names, payload, reader
from cenotaph.log.drafts import TEXTS
from cenotaph.log.log import Log
from cenotaph.log.selection import sealed_under
from cenotaph.log.view import View
from cenotaph.privacy.masking import Masker
from cenotaph.proofs import control
from cenotaph.proofs.control import Named, is_control
from cenotaph.proofs.record import Record

# A subject's own name is a forget's business, a replacement is reached through its event, and the rest are in force.
_PASSED_OVER = {
    each.kind
    for each in (
        control.KeyAdded,
        control.Replacement,
        control.Activation,
        control.Hold,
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


def content(hit: Hit) -> Any:
    """What was recorded, without the list of slots that ends a typed event's first part."""
    return hit.value[:2] if hit.number == 0 and isinstance(hit.value, list) else hit.value


def hits_in(view: View, record: Record, masker: Masker) -> Iterator[Hit]:
    if record.type in _PASSED_OVER:
        return
    own = {key.id for key in view.subject_keys([TEXTS]).get(TEXTS, ())} if is_control(record.stream) else set()
    for number, part in enumerate(view.open(record)):
        if isinstance(part, bytes) and own.isdisjoint(record.shape.parts[number]):
            hit = Hit(record, number, names.from_bytes(part) if record.type == Named.kind else payload.decode(part))
            if any(True for _ in masker.excerpts(content(hit))):
                yield hit


def keys_of(view: View, subject: int) -> set[bytes]:
    return {key.id for own in view.state.keys_of(view.state.linked(subject)).values() for key in own}


def search(
    log: Log, masker: Masker, within: int | None, last: int, progress: Callable[[int, int], None] | None
) -> Iterator[Hit]:
    """`within` is the number of the one subject whose records are searched."""
    everything = (list(map(Record._make, rows)) for rows in log.records.pages(0, last + 1))
    for records in (
        everything if within is None else sealed_under(log.records, keys_of(log.view(), within), 0, last + 1)
    ):
        view = log.view()
        view.obstacles({keys for record in records for keys in record.shape.parts})
        for record in records:
            yield from hits_in(view, record, masker)
        if progress:
            progress(records[-1].position, last)


def mention(view: View, hit: Hit, masker: Masker) -> Mention:
    record, excerpts = hit.record, list(masker.excerpts(content(hit)))
    stream = reader.stream_names(view, [record.stream])[record.stream]
    return Mention(record.position, stream, record.type, len(excerpts), tuple(excerpts[:_EXCERPTS]))
