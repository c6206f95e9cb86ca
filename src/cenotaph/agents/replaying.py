"""The calls that a run had recorded when it was opened, and that its program has yet to come to."""

from collections import deque
from dataclasses import dataclass, field

from cenotaph.agents import vocabulary as v
from cenotaph.agents.entries import CallKey, Entry
from cenotaph.agents.histories import History
from cenotaph.log.events import Erased


@dataclass(slots=True)
class _Offer:
    """The calls among the first `known` entries of a history."""

    history: History
    known: int
    waiting: dict[CallKey, deque[int]] = field(default_factory=dict)


class Unreplayed:
    """Calls are looked up as the program makes them, so a turn does not pay for the turns before it."""

    def __init__(self, history: History, *, conversation: bool) -> None:
        self._conversation, self._settled = conversation, history.settled
        self._opened = _Offer(history, len(history.entries))
        self._renewed: dict[str | None, _Offer] = {}

    def of(self, key: CallKey) -> deque[int]:
        """The positions of the calls with this key. Remove one when it is replayed."""
        offer = self._renewed.get(key.within, self._opened)
        if key not in offer.waiting:
            places = offer.history.calls.get((key.within, key.kind), {}).get(key.name, ())
            recorded = (offer.history.entries[place] for place in places if place < offer.known)
            offer.waiting[key] = deque(each.position for each in recorded if self._offered(offer.history, each))
        return offer.waiting[key]

    def renew(self, history: History, step: str) -> None:
        """Offer all that is inside a step, as if the run had just been opened."""
        offer = _Offer(history, len(history.entries))
        self._renewed |= {each.ref: offer for each in history.inside(step) if each.ref}

    def bearing_on(self, within: str | None, kind: str, agent: str | None) -> int | None:
        """The first message or model call in a scope that this agent's may bear on."""
        names = self._renewed.get(within, self._opened).history.calls.get((within, kind), ())
        shared = (name for name in names if agent is None or name in (repr(None), repr(agent)))
        return min((each[0] for name in shared if (each := self.of(CallKey(within, kind, name)))), default=None)

    def _offered(self, history: History, entry: Entry) -> bool:
        activity = history.activities.get(entry.ref or "")
        # A model call that got no answer is simply made again.
        if activity and activity.kind == "model" and activity.status != "done":
            return False
        forgotten = [isinstance(each, Erased) for each in entry.event.subjects]
        # A conversation goes on without a forgotten person's turns. Inside a turn, what is erased still counts.
        if not (self._conversation and entry.within is None and any(forgotten)):
            return True
        if entry.position < self._settled or all(forgotten):
            return False
        if not (activity and activity.kind == "step"):
            return True
        # This turn was cut short. Someone who is not forgotten may deliver it again, and it cannot be recognised.
        inside = history.inside(entry.ref or "")
        return activity.status != "done" and any(each.is_a(v.ToolStarted) for each in inside)
