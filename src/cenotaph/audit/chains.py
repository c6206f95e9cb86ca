"""An intent and all that followed from it, read without a key. People appear as their numbers."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from uuid import UUID

from cenotaph.errors import CorruptError, NotFoundError
from cenotaph.log.events import moment
from cenotaph.log.state import State
from cenotaph.proofs.control import Access, Body, Intent, Removal, Step
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import SIGNED_CONTROL, Record, link
from cenotaph.storage.records import END

Selection = Literal["all", "escalated", "removals", "reads"]

_INDEXES = {
    "all": ("type", Intent.kind),
    "escalated": ("topic", Topic.ESCALATED_CALL.of()),
    "removals": ("type", Removal.kind),
    "reads": ("type", Access.kind),
}
_LARGEST_EFFECT = 200


@dataclass(frozen=True, slots=True)
class Evidence:
    """One control record's envelope."""

    position: int
    id: UUID
    time: datetime
    actor: int | None
    body: Body
    signed: bool
    hash: bytes


@dataclass(frozen=True, slots=True)
class Chain:
    listed_at: int
    """The position by which `chains` pages."""
    records: tuple[Evidence, ...]
    """In the order of the log, so that the intent comes first."""


def chains(state: State, selection: Selection, before: int | None, limit: int) -> list[Chain]:
    """The latest intents with their steps: all, those put to people, or those that removed data. Or people's reads."""
    found = state.load(state.records.positions(*_INDEXES[selection], 0, before or END, True, limit))
    causes = state.records.with_ids([each.causation for each in found if each.causation and selection == "removals"])

    def start(record: Record) -> Record:
        if isinstance(body := state.marked(record).body, Step):
            return state.load([body.intent])[0]
        # A removal that was applied again after a restore stands alone.
        return causes.get(record.causation or b"", record)

    starts = {record.position: start(record) for record in found}
    steps = _steps(state, [record.position for record in starts.values()])
    return [
        Chain(at, tuple(_evidence(state, record) for record in (first, *steps[first.position])))
        for at, first in starts.items()
    ]


def chain(state: State, intent: UUID) -> Chain:
    """An intent, its steps, what it wrote, and the completion of what it removed.

    Raises:
        CorruptError: A record does not have the hash or the signature that it should.
    """
    first = state.records.with_ids([intent.bytes]).get(intent.bytes)
    if first is None or not first.type.startswith("$") or isinstance(state.marked(first).body, Step):
        raise NotFoundError("there is no such intent")
    records = [first, *_steps(state, [first.position])[first.position]]
    # One of Cenotaph's own operations writes its effect just before its outcome, in the same transaction.
    end = records[-1].position
    rows, _ = state.records.page(first.position, end, _LARGEST_EFFECT, backwards=True, payloads=False)
    effects = (each for each in map(Record._make, rows) if each.causation == first.id and each.stream == SIGNED_CONTROL)
    records += effects
    completions = state.about([Topic.COMPLETED.of(record.position) for record in records])
    records += (marked.record for each in completions.values() for marked in each)
    ordered = sorted({record.position: record for record in records}.values())
    for record in ordered:
        if link(record.leaf(state.previous(record))) != record.hash:
            raise CorruptError("the record does not have its hash", record.position)
    return Chain(first.position, tuple(_evidence(state, record) for record in ordered))


def _steps(state: State, intents: Collection[int]) -> dict[int, list[Record]]:
    found = state.about([Topic.STEP_OF.of(intent) for intent in intents])
    return {intent: [marked.record for marked in found[Topic.STEP_OF.of(intent)]] for intent in intents}


def _evidence(state: State, record: Record) -> Evidence:
    body, signed = state.marked(record).body, record.stream == SIGNED_CONTROL
    return Evidence(
        record.position,
        UUID(bytes=record.id),
        moment(record.time),
        record.shape.actor or None,
        body,
        signed,
        record.hash,
    )
