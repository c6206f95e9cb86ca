"""A history as chat messages, newest first, with each tool call beside its results."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cenotaph.agents import vocabulary as v
from cenotaph.agents.entries import Entry, shown, tool_calls
from cenotaph.agents.forms import Chat
from cenotaph.agents.histories import History

MASKED = "[This older result is left out.]"
_UNANSWERED = "[No result is recorded. Do not assume that the call was made.]"
_OTHER = "This call was not made. The outcome is that of an earlier call with other arguments."


@dataclass(slots=True)
class Group:
    """A message, and the results of the calls that it asks for. A context takes all of it or none."""

    place: int
    entries: list[Entry]
    messages: list[Chat]
    failures: list[int] = field(default_factory=list)


def spoken(entry: Entry) -> Chat:
    """A message as a model is given it. One that cannot be read says why."""
    if gap := entry.gap:
        return {"role": entry.role, "content": shown(gap)}
    if entry.is_a(v.ToolReturned):
        return {"role": "tool", "content": _report(entry)}
    message = entry["message"] if isinstance(entry["message"], dict) else {"content": entry["message"]}
    if "text" in message and "content" not in message:
        message = {"content": message["text"]}
    return {"role": None, **message} | {"role": "function" if entry.type == "FunctionMessage" else entry.role}


def _failed(entry: Entry) -> bool:
    return entry.known("status") not in (None, "done") or entry.known("same_arguments") is False


def _report(outcome: Entry) -> str:
    if not _failed(outcome):
        return shown(outcome["result"])
    report = {"status": outcome["status"], "result" if outcome["status"] == "done" else "reason": outcome["result"]}
    return shown(report if outcome["same_arguments"] is not False else {"note": _OTHER, "earlier": report})


class View:
    """What one agent could see when the entry at place `now` was the latest. With no agent, everything."""

    def __init__(self, history: History, agent: Any, now: int) -> None:
        self.history, self.agent, self.now = history, agent, now
        self.withdrawn = [history.entries[place] for place in history.withdrawals if place <= now]

    def _origin(self, entry: Entry) -> Entry:
        """A tool's result is for the agent that asked for the call."""
        call = self.history.activities.get(entry.ref or "") if entry.is_a(v.ToolReturned) else None
        return call.start if call else entry

    def _shows(self, entry: Entry) -> bool:
        for each in self.withdrawn:
            if (each.known("first") or 0) <= entry.position <= (each.known("last") or 0):
                return False
        return self.agent is None or self._origin(entry).known("agent") in (None, self.agent)

    def backwards(self, places: list[int], after: int, last: int) -> Iterator[tuple[int, Entry]]:
        for n in reversed(range(bisect_right(places, after), bisect_right(places, last))):
            if self._shows(entry := self.history.entries[places[n]]):
                yield places[n], entry

    def openings(self, after: int = -1) -> Iterator[tuple[int, Entry]]:
        """The users' messages, each of which begins a turn, newest first."""
        return (each for each in self.backwards(self.history.talk, after, self.now) if each[1].role == "user")

    def groups(self, after: int, last: int, results: int | None) -> Iterator[Group]:
        """It reads no further back than it is asked to go. `results` is how many of the latest are not masked."""
        whole = math.inf if results is None else results
        waiting: defaultdict[str, list[Entry]] = defaultdict(list)
        blind: list[Entry] = []
        for place, entry in self.backwards(self.history.talk, after, last):
            if entry.role == "tool" and (entry.gap or self._origin(entry).gap):
                blind.append(entry if entry.gap else self._origin(entry))
                continue
            if entry.is_a(v.ToolReturned):
                waiting[shown(self._origin(entry)["call_id"])].append(entry)
                continue
            message = spoken(entry)
            if message["role"] == "tool" and "tool_call_id" in message:
                waiting[shown(message["tool_call_id"])].append(entry)
                continue
            group = Group(place, [entry, *blind], [message])
            calls = tool_calls(message)
            for n, call in enumerate(calls):
                found = waiting[shown(call.get("id"))]
                result: Chat = {"role": "tool", "content": shown(blind[0].gap) if blind else _UNANSWERED}
                if not found or _failed(found[-1]):
                    group.failures.append(n + 1)
                if found:
                    group.entries.append(found[-1])
                    # A mask would make a denial look like a success.
                    masked = len(calls) - n > whole and not _failed(found[-1])
                    result = spoken(found.pop()) | ({"content": MASKED} if masked else {})
                group.messages.append(result | {"tool_call_id": call.get("id")})
            for call in calls:
                waiting.pop(shown(call.get("id")), None)
            whole, blind = whole - len(calls), []
            yield group
