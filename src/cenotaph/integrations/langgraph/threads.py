"""What a thread's stream says."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.base import writes_sort_key

from cenotaph.agents import UnreadableError
from cenotaph.integrations.common import State
from cenotaph.integrations.langgraph.values import Channel, Item
from cenotaph.log.events import Erased, Event, NewEvent, Unreadable

CHECKPOINT, WRITES, PRUNED, DELETED = (f"langgraph.{name}" for name in ("Checkpoint", "Writes", "Pruned", "Deleted"))

Gap = tuple[int, Unreadable]
"""An event's position, and why it cannot be read."""


@dataclass(slots=True, eq=False)
class Saved:
    key: str
    version: int
    ns: str
    id: str
    parent: str | None
    base: "Saved | None"
    """The checkpoint that its channels are changes to."""
    checkpoint: Item
    metadata: Item
    channels: dict[str, Channel]
    pruned: bool


class Thread(State):
    def __init__(self, stream: str, horizon: int) -> None:
        super().__init__(stream, horizon)
        self._by_key: dict[str, Saved] = {}
        self._last_gap: Gap | None = None
        self._early: dict[int, NewEvent] = {}
        """By version: own events that have overtaken an earlier one."""
        self._start_afresh(0)

    def _start_afresh(self, version: int) -> None:
        self.deleted_at = version
        self.subjects: frozenset[str] = frozenset()
        self.gap: Gap | None = None
        """Why the thread cannot be read, if it cannot."""
        self._checkpoints: defaultdict[str, dict[str, Saved]] = defaultdict(dict)
        self._by_version: dict[int, Saved] = {}
        self._latest: dict[str, str] = {}
        self._writes: defaultdict[tuple[str, str], dict[tuple[str, int], tuple[str, str, Item]]] = defaultdict(dict)

    def require_readable(self) -> None:
        if self.gap:
            raise UnreadableError(*self.gap)

    def apply(self, event: Event) -> None:
        self._early.pop(event.version, None)
        if event.type == DELETED:
            self._start_afresh(event.version)
        elif isinstance(why := self.damage.get(event.position), Unreadable):
            self._last_gap = event.position, why
            self.gap = self.gap or self._last_gap
        elif event.type == PRUNED:
            for version in self._by_version.keys() & event.data["versions"]:
                self._by_version[version].pruned = True
        elif event.type in (CHECKPOINT, WRITES):
            self.subjects |= {subject for subject in event.subjects if isinstance(subject, str)}
            if event.type == WRITES:
                self._add_writes(event.data)
            elif not self._add(event.version, event.data):
                self.gap = self.gap or self._last_gap or (event.position, Erased())

    def wrote(self, version: int, event: NewEvent) -> None:
        """Take in an own event at once, for the next to build on. The stream's order has the last word.

        It is read back only if it follows another writer's, or names someone new, who may be restricted.
        """
        with self.lock:
            if event.type == CHECKPOINT:
                self._add(version, event.data)
            if version > self.version:
                self._early[version] = event
            while (due := self._early.pop(self.version + 1, None)) and self.subjects.issuperset(due.subject or ()):
                if due.type == WRITES:
                    self._add_writes(due.data)
                self.version += 1

    def _add(self, version: int, data: dict[str, Any]) -> bool:
        """Take in a checkpoint, unless it was read already or its base is gone."""
        base = self._by_key.get(data["base"])
        if version <= self.version or (data["base"] and base is None):
            return False
        saved = self._by_key.get(data["key"])
        if saved is None:
            before = base.channels if base else {}
            saved = self._by_key[data["key"]] = Saved(
                *(data["key"], version, data["ns"], data["id"], data["parent"], base),
                Item(data["checkpoint"]),
                Item(data["metadata"]),
                {
                    name: Channel(before.get(name), change) if change else before[name]
                    for name, change in data["channels"]
                },
                pruned=False,
            )
        saved.version, saved.pruned = version, data.get("pruned", False)
        self._checkpoints[saved.ns][saved.id] = self._by_version[version] = saved
        self._latest[saved.ns] = max(saved.id, self._latest.get(saved.ns, ""))
        return True

    def _add_writes(self, data: dict[str, Any]) -> None:
        writes = self._writes[data["ns"], data["id"]]
        for index, channel, document in data["writes"]:
            # Errors and interrupts have negative indexes, and there the last one counts.
            if index < 0 or (data["task"], index) not in writes:
                writes[data["task"], index] = data["path"], channel, Item(document)

    def find(self, ns: str, checkpoint_id: str | None) -> Saved | None:
        """With this id, even if it was pruned."""
        with self.lock:
            return self._checkpoints[ns].get(checkpoint_id or "")

    def ancestors(self, saved: Saved) -> Iterator[Saved]:
        seen = {saved}
        while (parent := self.find(saved.ns, saved.parent)) and parent not in seen:
            seen.add(saved := parent)
            yield parent

    def checkpoint(self, ns: str, checkpoint_id: str | None) -> Saved | None:
        """The first of `checkpoints`, which is mostly known without sorting them."""
        saved = self.find(ns, checkpoint_id or self._latest.get(ns))
        return next(iter(self.checkpoints(ns, checkpoint_id)), None) if saved and saved.pruned else saved

    def checkpoints(self, ns: str | None = None, checkpoint_id: str | None = None) -> list[Saved]:
        """Those that were not pruned, newest first."""
        with self.lock:
            spaces = self._checkpoints.values() if ns is None else [self._checkpoints[ns]]
            if checkpoint_id:
                found = [space[checkpoint_id] for space in spaces if checkpoint_id in space]
            else:
                found = [saved for space in spaces for saved in space.values()]
        return sorted((saved for saved in found if not saved.pruned), key=lambda saved: saved.id, reverse=True)

    def needed(self) -> set[str]:
        """The keys of the checkpoints since the last deletion, and of those that they are changes to."""
        keys: set[str] = set()
        with self.lock:
            at: Saved | None
            for at in self._by_version.values():
                while at and at.key not in keys:
                    keys.add(at.key)
                    at = at.base
        return keys

    def writes(self, saved: Saved) -> list[tuple[str, str, Item]]:
        """Task, channel and value, in the order in which LangGraph applies them."""
        with self.lock:
            writes = self._writes.get((saved.ns, saved.id), {})
            order = sorted(writes, key=lambda key: writes_sort_key(writes[key][0], *key))
            return [(key[0], *writes[key][1:]) for key in order]
