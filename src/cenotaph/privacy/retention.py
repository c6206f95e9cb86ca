"""Retention: how long data is kept at least, and at most."""

import tomllib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import msgspec

from cenotaph.errors import InputError
from cenotaph.governance.declarations import OWN
from cenotaph.governance.evidence import Proposal
from cenotaph.governance.intents import Case
from cenotaph.governance.journal import Journal
from cenotaph.governance.protocol import Protocol
from cenotaph.log import names
from cenotaph.log.indexes import key_sources, merged
from cenotaph.log.state import Key
from cenotaph.log.view import View
from cenotaph.privacy import people
from cenotaph.privacy.erasure import Erasure
from cenotaph.privacy.fetching import records_at
from cenotaph.privacy.keeping import DAY, Keeper, Part, Schedule, rules_in_force
from cenotaph.privacy.revising import Revision
from cenotaph.privacy.tombstones import Tombstones, entomb, proposing
from cenotaph.proofs import control
from cenotaph.proofs.control import KeyAdded, Named, Rule, is_control
from cenotaph.proofs.keyid import is_erasable
from cenotaph.proofs.record import Record, split_parts
from cenotaph.storage.records import END

_RECORDS_A_TOMBSTONE = 10_000
_INTENTS = {
    each.kind for each in (control.Intent, control.Decision, control.Approval, control.Revocation, control.Outcome)
}


class _Rules(msgspec.Struct, forbid_unknown_fields=True):
    rule: list[Rule] | None = None


@dataclass(frozen=True, slots=True)
class Due:
    """The records of one purpose and type that are past their time."""

    purpose: str | None
    type: str
    records: int
    kept: int
    """How many more a hold or a minimum period keeps."""


def load_rules(file: str | Path) -> list[Rule]:
    try:
        rules = msgspec.convert(tomllib.loads(Path(file).read_text("utf-8-sig")), _Rules).rule
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{file} cannot be used: {error}") from None
    # An empty file is more often a failed save than a wish to lift every minimum period.
    if rules is None:
        raise InputError(f"{file} has no [[rule]]: to have no rules, write `rule = []`")
    return rules


def _checked(rules: Sequence[Rule]) -> list[Rule]:
    try:
        listed = msgspec.convert(msgspec.to_builtins(list(rules)), list[Rule])
    except (TypeError, msgspec.ValidationError) as error:
        raise InputError(f"the rules cannot be used: {error}") from None
    first: dict[tuple[str | None, str | None], int] = {}
    for number, rule in enumerate(listed, 1):
        for value, what in ((rule.purpose, "purpose"), (rule.type, "type")):
            if value is not None:
                names.code(value, f"{what} of rule {number}")
        if not (rule.keep_days or rule.minimum_days) or 0 < (rule.keep_days or 0) < rule.minimum_days:
            raise InputError(f"rule {number} needs keep_days, minimum_days or both, and not a minimum above the limit")
        if first.setdefault((rule.purpose, rule.type), number) != number:
            raise InputError(f"rule {number} is for the same purpose and type as an earlier one")
    return listed


class _Judge:
    """The rules in force, at one position and time."""

    def __init__(self, journal: Journal, time: int) -> None:
        self._view, self._time, self.keeper = journal.view, time, Keeper(journal, time)
        self._schedule = Schedule(rules_in_force(journal))

    def purposes(self, keys: Sequence[bytes]) -> list[str | None]:
        erasable = self._view.state.keys([*filter(is_erasable, keys)])
        return [key.purpose for key in erasable.values()] or [None]

    def _expired(self, record: Record, purpose: str | None) -> bool:
        if is_control(record.stream) and (purpose is None or purpose.startswith("$") or record.type not in _INTENTS):
            return False
        days = next((rule.keep_days for rule in self._schedule.matching(purpose, record.type) if rule.keep_days), None)
        return days is not None and self._time >= record.time + days * DAY

    def due(self, record: Record) -> tuple[list[int], bool]:
        """The parts that go now, and whether any that is past its time has to stay."""
        needs, live = record.shape.parts, standing_parts(self._view, record)
        # A skeleton is about nobody, and goes with the last of its event's other parts.
        others = [number for number in live if number or len(needs) == 1]
        expired = [n for n in others if all(self._expired(record, purpose) for purpose in self.purposes(needs[n]))]
        going = [number for number in expired if not self.keeper.keeps(Part.of(record, number))]
        skeleton = len(needs) > 1 and 0 in live and going == others
        if skeleton and all(self._expired(record, each) for each in self.purposes(record.shape.keys())):
            going += [] if self.keeper.keeps(Part.of(record, 0)) else [0]
        return going, not set(expired) <= set(going)


def standing_parts(view: View, record: Record) -> list[int]:
    """The parts that are still in the database, themselves or as a replacement."""
    needs = record.shape.parts
    keys = view.state.keys(record.shape.keys())
    return [
        number
        for number, part in enumerate(split_parts(record.parts, len(needs)))
        if not any(keys[key].erased for key in needs[number])
        and (part or any(any(split_parts(copy.parts, 1)) for copy in view.state.replacements(record, number)))
    ]


class Retention:
    def __init__(self, tombstones: Tombstones, finish_erasures: Callable[[], object]) -> None:
        self._finish_erasures = finish_erasures
        self._tombstones, self._gate, self._log = tombstones, tombstones.gate, tombstones.log
        self._set = self._gate.offer(f"{OWN}retention", _record_rules)

    def rules(self) -> list[Rule]:
        return list(rules_in_force(self._gate.journal()[0]))

    def set(self, rules: Sequence[Rule], *, reason: str, actor: str | None) -> Proposal:
        """Put these rules in place of all earlier ones. Nothing expires until `apply`."""
        listed, state = _checked(rules), self._log.state()
        schedule = Schedule(listed)
        # A misspelt rule is refused now, and not by the next erasure that meets it.
        for record in state.records.scan(type=KeyAdded.kind) if any(rule.purpose for rule in listed) else ():
            schedule.matching(state.body(record, KeyAdded).purpose, None)
        for kind, _ in state.records.type_versions() if any(rule.type for rule in listed) else ():
            schedule.matching(None, kind)
        return self._set(people.asking("retention", actor, (), reason, rules=msgspec.to_builtins(listed)))

    def _scan(self, progress: Callable[[int, int], None] | None) -> Iterator[tuple[_Judge, Record, list[int], bool]]:
        journal, now = self._gate.journal()
        shortest = min((rule.keep_days for rule in rules_in_force(journal) if rule.keep_days), default=None)
        end = 0 if shortest is None else 1 + self._log.records.count_before("time", now - shortest * DAY + 1)
        judge = _Judge(journal, now)
        for rows in self._log.records.pages(0, end):
            if (view := self._log.view()) is not journal.view:
                journal = self._gate.journal()[0]
                judge = _Judge(journal, now)
            records = list(map(Record._make, rows))
            view.state.keys({key for record in records for needs in record.shape.parts for key in needs})
            for record in records:
                going, kept = judge.due(record)
                if going or kept:
                    yield judge, record, going, kept
            if progress:
                progress(records[-1].position, end)

    def plan(self, *, progress: Callable[[int, int], None] | None = None) -> list[Due]:
        """What `apply` would do now."""
        going: Counter[tuple[str | None, str]] = Counter()
        staying: Counter[tuple[str | None, str]] = Counter()
        for judge, record, parts, kept in self._scan(progress):
            kind = judge.purposes(record.shape.parts[parts[0] if parts else -1])[0], record.type
            going[kind] += bool(parts)
            staying[kind] += kept
        return [Due(*kind, going[kind], staying[kind]) for kind in sorted(going, key=str)]

    def apply(self, *, actor: str | None, progress: Callable[[int, int], None] | None = None) -> Erasure:
        """Purge what is past its time, and destroy the keys that then protect nothing."""
        self._finish_erasures()
        total, kept = Erasure("completed", cause="expiry"), 0
        scan = self._scan(progress)
        while found := [
            (record.position, bool(going), stays and not is_control(record.stream))
            for _, record, going, stays in islice(scan, _RECORDS_A_TOMBSTONE)
        ]:
            kept += sum(stays for _, _, stays in found)
            if positions := [position for position, going, _ in found if going]:
                request = proposing(people.asking("expire", actor))
                done = self._tombstones.govern("expiry", request, lambda each, case: _expire(each, case, positions))
                total = replace(done, events=total.events + done.events, keys=total.keys + done.keys)
                if done.status in ("denied", "awaiting_approval"):
                    break
        return replace(total, kept=kept)


def _record_rules(protocol: Protocol, case: Case) -> None:
    rules = msgspec.convert(case.given("arguments")["rules"], tuple[Rule, ...])
    protocol.journal.add(control.Retention(rules), actor=case.actor, cause=case.record)


def _expire(protocol: Protocol, case: Case, positions: list[int]) -> Record | Erasure:
    journal = protocol.journal
    view, judge, revision = journal.view, _Judge(journal, protocol.time), Revision(journal)
    touched: set[bytes] = set()
    for record in chain.from_iterable(records_at(view.records, positions)):
        for number in judge.due(record)[0]:
            revision.remove(record, number)
            touched.update(filter(is_erasable, record.shape.parts[number]))
    going = set(revision.parts)
    idle = [key.id for key in view.state.keys(sorted(touched)).values() if _idle(view, key, going, judge.keeper)]
    return entomb(protocol, case, revision.removal("expiry", keys=tuple(idle))) if going else Erasure("completed")


def _idle(view: View, key: Key, going: set[tuple[bytes, int]], keeper: Keeper) -> bool:
    """Whether the key protects nothing more. The newest records come first, and usually settle it."""

    def stays(record: Record | None, *, any_key: bool = False) -> bool:
        return record is not None and any(
            (record.id, number) not in going and (any_key or key.id in record.shape.parts[number])
            for number in standing_parts(view, record)
        )

    if keeper.keeps(Part.of(key.record, 0)) or key.frozen:
        return False
    for positions in merged(view.records, key_sources([key.id]), 0, END, backwards=True):
        for record in view.records.scan(positions=positions):
            if record.type == Named.kind:
                # A stream's name is worth its key for as long as the stream has something to read.
                if stays(view.records.last(stream=record.position), any_key=True):
                    return False
            elif record.type != KeyAdded.kind and stays(record):
                return False
    return True
