"""What no removal may take yet: parts under a hold, or younger than a minimum period.

A removal asks inside its own transaction, so it cannot pass a hold that committed first.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from cenotaph.errors import InputError
from cenotaph.governance import context
from cenotaph.governance.journal import Journal
from cenotaph.proofs.control import Named, Rule, is_control
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.keyid import is_erasable
from cenotaph.proofs.record import Record, decode_layout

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

    @classmethod
    def of(cls, record: Record, number: int) -> "Part":
        keys = deciding_keys(record.layout, number)
        return cls(record.id, number, record.position, record.stream, record.type, record.time, keys)


@lru_cache(maxsize=4096)
def deciding_keys(layout: bytes, number: int) -> tuple[bytes, ...]:
    """A part's own keys; for a typed event's skeleton, those of everyone in the event."""
    shape = decode_layout(layout)
    own = shape.parts[number]
    return own if is_erasable(own[0]) else tuple(shape.erasable_keys())


def rules_in_force(journal: Journal) -> tuple[Rule, ...]:
    entry = journal.latest(Topic.RETENTION.of())
    return tuple(entry.body.rules) if entry else ()


class Schedule:
    """Rules, by the purpose and type that they are for."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = {(rule.purpose, rule.type): rule for rule in rules}
        self._named = {(what, code) for rule in rules for what in ("purpose", "type") if (code := getattr(rule, what))}
        self._spelt = {(what, loosely(code)): code for what, code in self._named}

    def matching(self, purpose: str | None, kind: str | None) -> list[Rule]:
        """The most precise first: a purpose is more precise than a type.

        Raises:
            InputError: A rule all but names it. Passing over that rule could purge what it was meant to keep.
        """
        for what, code in (("purpose", purpose), ("type", kind)):
            if code and (what, code) not in self._named and (near := self._spelt.get((what, loosely(code)))):
                raise InputError(
                    f"a retention rule names the {what} {near}, and events have {code}: "
                    f"correct the rule, or add one for {code}"
                )
        fitting = dict.fromkeys(product((purpose, None), (kind, None)))
        return [self._rules[each] for each in fitting if each in self._rules]


def loosely(code: str) -> str:
    """The same for codes that differ only by a slip."""
    return code.lower().rstrip(".:")


class Keeper:
    def __init__(self, journal: Journal, time: int) -> None:
        self._state, self._time = journal.view.state, time
        self.until = math.inf
        """When the first minimum period ends, of those that have kept a part so far."""
        rules = rules_in_force(journal)
        self._minimums = Schedule(rules) if any(rule.minimum_days for rule in rules) else None
        self.holds = {record.position: hold for record, hold in context.holds(journal, Topic.HOLD_ON.of())}
        holds = self.holds.values()
        self._streams = {hold.target for hold in holds if hold.on == "stream"}
        self.resources = {hold.target for hold in holds if hold.on == "resource"}
        """A held resource or stream keeps its name, by which the hold is found."""
        self._owners: set[tuple[int | None, str | None]] = {(None, h.purpose) for h in holds if h.on == "purpose"}
        personal = [hold for hold in holds if hold.on == "subject"]
        people = self._state.people([hold.target for hold in personal])
        self._owners |= {(subject, hold.purpose) for hold in personal for subject in people[hold.target]}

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
        if is_control(part.stream) or not self._minimums:
            return False
        purposes: list[str | None] = [key.purpose for key in keys] or [None]
        rules = (rule for purpose in purposes for rule in self._minimums.matching(purpose, part.type))
        end = part.time + max((rule.minimum_days for rule in rules), default=0) * DAY
        if kept := self._time < end:
            self.until = min(self.until, end)
        return kept
