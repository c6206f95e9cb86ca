"""What no removal may take yet: parts under a hold, or younger than a minimum period.

A removal asks inside its own transaction, so it cannot pass a hold that committed first.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cenotaph.governance import context
from cenotaph.governance.journal import Journal
from cenotaph.proofs.control import Named, Rule, is_control
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.keyid import is_erasable
from cenotaph.proofs.record import Record

DAY = 86_400 * 10**6


class Part(NamedTuple):
    """One sealed part, with all that decides whether it is kept."""

    record: bytes
    number: int
    position: int
    stream: int
    type: str
    time: int
    keys: tuple[bytes, ...]
    """Its own keys; for a typed event's skeleton, those of everyone in the event."""

    @classmethod
    def of(cls, record: Record, number: int) -> "Part":
        own = record.shape.parts[number]
        keys = own if is_erasable(own[0]) else tuple(record.shape.erasable_keys())
        return cls(record.id, number, record.position, record.stream, record.type, record.time, keys)


def rules_in_force(journal: Journal) -> tuple[Rule, ...]:
    entry = journal.latest(Topic.RETENTION.of())
    return tuple(entry.body.rules) if entry else ()


def matching(rules: Sequence[Rule], purpose: str | None, kind: str) -> list[Rule]:
    return [rule for rule in rules if rule.purpose in (None, purpose) and rule.type in (None, kind)]


class Keeper:
    def __init__(self, journal: Journal, time: int) -> None:
        self._state, self._time = journal.view.state, time
        self._minimums = [rule for rule in rules_in_force(journal) if rule.minimum_days]
        self.holds = {record.position: hold for record, hold in context.holds(journal, Topic.HOLD_ON.of())}
        holds = self.holds.values()
        self._streams = {hold.target for hold in holds if hold.on == "stream"}
        self.resources = {hold.target for hold in holds if hold.on == "resource"}
        """A held resource or stream keeps its name, by which the hold is found."""
        self._owners: set[tuple[int | None, str | None]] = {(None, h.purpose) for h in holds if h.on == "purpose"}
        for hold in (hold for hold in holds if hold.on == "subject"):
            self._owners |= {(subject, hold.purpose) for subject in self._state.linked(hold.target)}

    def __bool__(self) -> bool:
        return bool(self._minimums or self._streams or self._owners or self.resources)

    def keeps(self, part: Part) -> bool:
        if part.type == Named.kind and (part.position in self._streams or part.position in self.resources):
            return True
        keys = self._state.keys(part.keys).values()
        owners = {
            (whose, purpose)
            for key in keys
            for whose in (key.subject, *key.people, None)
            for purpose in (key.purpose, None)
        }
        if part.stream in self._streams or not self._owners.isdisjoint(owners):
            return True
        purposes: list[str | None] = [key.purpose for key in keys] or [None]
        rules = (rule for purpose in purposes for rule in matching(self._minimums, purpose, part.type))
        return not is_control(part.stream) and any(self._time < part.time + rule.minimum_days * DAY for rule in rules)
