"""Why did it do that? The causes of an event, back to the user's message."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from uuid import UUID

from cenotaph.agents.backend import Backend
from cenotaph.agents.entries import Entry, shown
from cenotaph.agents.histories import Reference, find_event
from cenotaph.errors import AccessDeniedError, NotFoundError
from cenotaph.log.events import Event

if TYPE_CHECKING:
    from cenotaph.governance.evidence import Proposal

_BEFORE, _AFTER = 200, 50


@dataclass(frozen=True, slots=True)
class Link:
    """One event on the trunk of a causal tree. It caused the next link."""

    entry: Entry
    branches: list[Entry]
    """What else it caused nearby in its stream, such as the other tool calls of one answer."""
    intent: "Proposal | None"
    """The decision that it rests on, at the last link that names it."""

    def to_dict(self) -> dict[str, Any]:
        decided = self.intent and {
            "id": str(self.intent.id),
            "status": self.intent.status,
            "why": self.intent.why,
            "story": [
                {"position": each.position, "actor": each.actor and shown(each.actor), "summary": each.summary}
                for each in self.intent.story
            ],
        }
        return self.entry.to_dict() | {"branches": [each.to_dict() for each in self.branches], "intent": decided}


def trace(backend: Backend, event: Reference, *, whole: bool = False, limit: int | None = None) -> list[Link]:
    """The causal tree of any event, from the user's message down to it. With `whole`, from its very first cause.

    `limit` keeps that many links, the nearest to the event.

    Raises:
        NotFoundError: There is no such event.
    """
    nearby: dict[UUID, Event] = {}
    trunk: dict[UUID, Entry] = {}
    current: Event | None = find_event(backend, event)
    while current and current.id not in trunk and len(trunk) != limit:
        if current.id not in nearby and not current.type.startswith("$"):
            around = backend.read(current.stream, max(0, current.version - _BEFORE), before=current.version + _AFTER)
            nearby |= {each.id: each for each in around}
        entry = trunk[current.id] = Entry(current)
        # A message to one agent is the program's doing, and has causes of its own.
        if not whole and len(trunk) > 1 and entry.role == "user" and not entry.known("agent"):
            break
        current = _cause(backend, current, nearby)
    branches = defaultdict(list)
    for own, each in nearby.items():
        if each.causation_id in trunk and own not in trunk:
            branches[each.causation_id].append(Entry(each))
    links, explained = [], set()
    for own, entry in trunk.items():
        intent = entry.known("intent")
        decided = _decision(backend, intent) if intent and intent not in explained else None
        explained.add(intent)
        links.append(Link(entry, branches[own], decided))
    return links[::-1]


def _cause(backend: Backend, event: Event, nearby: dict[UUID, Event]) -> Event | None:
    if (cause := event.causation_id) is None:
        return None
    try:
        return nearby.get(cause) or backend.event(cause)
    except NotFoundError:
        # A writer may cite what it never recorded here.
        return None


def _decision(backend: Backend, intent: str) -> "Proposal | None":
    try:
        return backend.governance.explain(intent)
    except (NotFoundError, AccessDeniedError):
        # A reader's token may see a run, and not the intents of its actor.
        return None
