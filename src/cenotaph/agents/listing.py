"""Which runs there are, and where each stands."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self
from uuid import UUID

from cenotaph.agents import vocabulary as v
from cenotaph.agents.backend import Backend
from cenotaph.agents.entries import Entry, shown
from cenotaph.log.events import Unreadable

_TRACE = "otel.RootSpan"
"""A trace is listed as a run once its root span has come, which is when it has ended."""

_STATUSES = {
    v.RunCompleted.event_name: "completed",
    v.RunFailed.event_name: "failed",
    v.ApprovalRequested.event_name: "waiting",
}


@dataclass(frozen=True, slots=True, repr=False)
class RunInfo:
    id: UUID
    position: int
    name: str
    """That of its stream, which is like `#12` once it is erased."""
    status: str
    """`running`, `waiting`, `in_doubt`, `completed` or `failed`. A run whose process died stays `running`."""
    program: str | Unreadable | None
    subjects: tuple[str | Unreadable, ...]
    started: datetime
    updated: datetime
    events: int
    parent: UUID | None
    intent: UUID | None
    """The approval that it waits for."""
    unreadable: Unreadable | None

    @classmethod
    def of(cls, first: Entry, last: Entry) -> Self:
        """From the first and the last event of its stream. For a trace, `first` is its root span."""
        status = (last.is_a(v.RunPaused) and last.known("status")) or _STATUSES.get(last.type, "running")
        if first.type == _TRACE:
            status = "ended" if first.gap else "failed" if first["status"] == "error" else "completed"
        parent, intent = first.known("parent"), status == "waiting" and last.known("intent")
        return cls(
            first.event.id,
            first.position,
            first.event.stream,
            status,
            first["name" if first.type == _TRACE else "program"],
            # No person's identifier begins with a space. One that does holds a trace until its user is known.
            tuple(each for each in first.event.subjects if not str(each).startswith(" ")),
            first.time,
            max(first.ended, last.ended),
            last.event.version,
            UUID(parent) if parent else None,
            UUID(intent) if intent else None,
            first.gap or last.gap,
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": str(self.id),
            "position": self.position,
            "name": self.name,
            "status": self.status,
            "program": self.program if isinstance(self.program, str) else None,
            "subjects": [each if isinstance(each, str) else None for each in self.subjects],
            "started": self.started.isoformat(),
            "updated": self.updated.isoformat(),
            "events": self.events,
            "parent": self.parent and str(self.parent),
            "intent": self.intent and str(self.intent),
            "unreadable": self.unreadable and shown(self.unreadable).strip("[]"),
        }


def runs(backend: Backend, *, limit: int = 20, before: int | None = None, subject: str | None = None) -> list[RunInfo]:
    """The newest runs that began before a position. It costs one indexed read, and one more for each run."""
    kinds = (v.RunStarted.event_name, _TRACE)
    starts = backend.read_all(type=kinds, subject=subject, before=before, backwards=True, limit=limit, raw=True)
    return [
        RunInfo.of(Entry(first), Entry(last))
        for first in starts
        for last in backend.read(first.stream, backwards=True, limit=1, raw=True)
    ]
