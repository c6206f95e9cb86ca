"""The tool calls of a run, the runs that it descends from, and all their other forks."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import UUID, uuid5

from cenotaph.agents import vocabulary as v
from cenotaph.agents.entries import Entry
from cenotaph.agents.journal import Journal, alike

_TYPES = (v.ToolCalled, v.ApprovalRequested, v.ToolStarted, v.ToolVoided, v.ToolReturned)


class Attempt(NamedTuple):
    """A call in another run, and the latest that is known of it there."""

    call: Entry
    last: Entry


@dataclass(slots=True)
class _Known:
    """What has been read of a family. It is kept with the run's history, and goes with it."""

    after: int = 0
    claims: int = 0
    calls: dict[str | None, Entry] = field(default_factory=dict)
    others: dict[tuple[str | None, str], Entry] = field(default_factory=dict)
    """The latest event of each call in each other stream."""
    cited: defaultdict[str, list[Entry]] = field(default_factory=lambda: defaultdict(list))


class Family:
    """They share a correlation id, so one indexed read finds what is new."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._known = journal, _Known()

    def _read(self) -> None:
        journal = self._journal
        journal.refresh()
        past = journal.catch_up()
        known = self._known = past.memo.setdefault(Family, _Known())
        for event in journal.backend.read_all(known.after, correlation_id=journal.correlation, type=_TYPES, raw=True):
            entry, known.after = Entry(event), event.position
            known.claims += event.id == self.claim
            if entry.is_a(v.ToolCalled):
                known.calls[entry.ref] = entry
            elif entry.known("replayed"):
                known.cited[entry.known("earlier")].append(entry)
                known.others.pop((entry.ref, event.stream), None)
            elif event.stream != past.name:
                known.others[entry.ref, event.stream] = entry

    @property
    def claim(self) -> UUID:
        """The id of the next `ToolStarted` of a `no_resume` tool.

        The log takes an id once. So of two runs that both found no earlier call, only one makes it.
        """
        root = self._journal.history
        while root.parent:
            root = root.parent
        return uuid5(root.own[0].event.id, str(self._known.claims))

    def earlier(self, ref: str, name: str, arguments: Any, *, no_resume: bool) -> Attempt | None:
        """The call in another run that this one would repeat: the same call, one like it, or the next of its tool."""
        self._read()
        history, found = self._journal.history, []
        for (other, _), last in self._known.others.items():
            call = self._known.calls.get(other)
            if other != ref and (not no_resume or other in history.activities):
                continue
            if call is None or last.is_a(v.ToolVoided) or call.require()["name"] != name:
                continue
            same = alike(call["arguments"], arguments)
            told = [each for each in self._known.cited[other or ""] if each.position in history.index]
            if any(each["same_arguments"] or not same for each in told):
                continue
            if last.is_a(v.ApprovalRequested) and not self._refused(last):
                continue
            found.append((other != ref, not same, call.position, last.is_a(v.ApprovalRequested), Attempt(call, last)))
        return min(found, key=lambda each: each[:-1])[-1] if found else None

    def _refused(self, request: Entry) -> bool:
        return self._journal.backend.governance.explain(request["intent"]).status in ("denied", "revoked")
