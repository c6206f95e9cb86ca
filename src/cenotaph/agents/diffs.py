"""Where two runs differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from cenotaph.agents import vocabulary as v
from cenotaph.agents.backend import Backend
from cenotaph.agents.contexts import setup_of
from cenotaph.agents.entries import Entry, shown
from cenotaph.agents.histories import History, Reference, history
from cenotaph.log import payload

# Ids, positions and token counts differ between any two runs, and say nothing of what they did.
_COMPARED = (
    *("input", "name", "agent", "message", "arguments", "status", "replayed", "result", "error"),
    *("content", "kind", "key", "importance", "query", "text"),
)
_NOISE = (v.StepReused, v.RunPaused, v.ToolStarted)


@dataclass(frozen=True, slots=True)
class Difference:
    left: Entry | None
    right: Entry | None
    fields: dict[str, tuple[Any, Any]]
    """The values that differ, where both runs have the event."""
    step: Any

    @property
    def change(self) -> str:
        """`removed`, `added`, `changed`, or `unreadable` where the two cannot be compared."""
        if not (self.left and self.right):
            return "removed" if self.left else "added"
        return "unreadable" if self.left.gap or self.right.gap else "changed"

    def to_dict(self) -> dict[str, Any]:
        sides = {"left": self.left and self.left.to_dict(), "right": self.right and self.right.to_dict()}
        return {"change": self.change, "step": self.step and shown(self.step), "fields": self.fields, **sides}


class _Side:
    def __init__(self, past: History, other: History) -> None:
        self.past = past
        self.entries = [
            each
            for each in past.entries
            if each.position not in other.index and not (each.is_a(*_NOISE) or each.known("parent"))
        ]

    def step(self, entry: Entry) -> Any:
        own = self.past.activities.get(entry.ref or "")
        around = own if own and own.kind == "step" else self.past.activities.get(entry.within or "")
        return around.name if around else None

    def values(self, entry: Entry) -> dict[str, Any]:
        if entry.gap:
            return {}
        values = {name: entry[name] for name in _COMPARED if entry[name] is not None}
        if entry.role and entry["message"] and entry.is_a(v.ModelAnswered):
            values["message"] = _without_ids(entry["message"])
        return values | (setup_of(self.past, entry).known("setup") or {} if entry.is_a(v.ModelCalled) else {})

    def shapes(self) -> list[tuple[str, str]]:
        return [(shown(self.step(each)), each.type) for each in self.entries]


def _without_ids(message: Any) -> Any:
    calls = isinstance(message, dict) and message.get("tool_calls")
    return message | {"tool_calls": [each.get("function") for each in calls]} if calls else message


def diff(backend: Backend, left: Reference, right: Reference) -> list[Difference]:
    """What one run did and the other did not, or did otherwise. What they share by reference is not compared."""
    one, other = history(backend, left), history(backend, right)
    return list(_differences(_Side(one, other), _Side(other, one)))


def _differences(left: _Side, right: _Side) -> Iterator[Difference]:
    for tag, a, b, c, d in _aligned(left.shapes(), right.shapes()):
        if tag != "equal":
            yield from (Difference(each, None, {}, left.step(each)) for each in left.entries[a:b])
            yield from (Difference(None, each, {}, right.step(each)) for each in right.entries[c:d])
            continue
        for old, new in zip(left.entries[a:b], right.entries[c:d], strict=True):
            was, now = ({}, {}) if old.gap or new.gap else (left.values(old), right.values(new))
            pairs = {name: (was.get(name), now.get(name)) for name in was | now}
            fields = {name: pair for name, pair in pairs.items() if len(set(map(payload.canonical, pair))) > 1}
            if fields or old.gap or new.gap:
                yield Difference(old, new, fields, left.step(old))


def _aligned(left: list[Any], right: list[Any]) -> Iterator[tuple[str, int, int, int, int]]:
    """Runs of one program mostly have one shape, so only what follows the first difference needs matching."""
    same = next((n for n, (one, other) in enumerate(zip_longest(left, right)) if one != other), len(left))
    yield "equal", 0, same, 0, same
    for tag, a, b, c, d in SequenceMatcher(None, left[same:], right[same:]).get_opcodes():
        yield tag, same + a, same + b, same + c, same + d
