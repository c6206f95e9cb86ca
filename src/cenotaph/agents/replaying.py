"""The calls that a run had recorded when it was opened, and that its program has yet to come to."""

from collections import deque
from collections.abc import Iterator

from cenotaph.agents import vocabulary as v
from cenotaph.agents.entries import CallKey, Entry
from cenotaph.agents.histories import History
from cenotaph.log.events import Erased


class Unreplayed:
    """Calls are looked up as the program makes them, so a turn does not pay for the turns before it."""

    def __init__(self, history: History, *, conversation: bool) -> None:
        self._history, self._conversation = history, conversation
        self._known, self._settled = len(history.entries), history.settled
        self._waiting: dict[CallKey, deque[int]] = {}

    def of(self, key: CallKey) -> deque[int]:
        """The positions of the calls with this key. Remove one when it is replayed."""
        if key not in self._waiting:
            places = self._history.calls.get((key.within, key.kind), {}).get(key.name, ())
            recorded = (self._history.entries[place] for place in places if place < self._known)
            self._waiting[key] = deque(each.position for each in recorded if self._offered(each))
        return self._waiting[key]

    def bearing_on(self, within: str | None, kind: str, agent: str | None) -> int | None:
        """The first message or model call in a scope that this agent's may bear on."""
        return min((each[0] for each in self._shared(within, kind, agent) if each), default=None)

    def _shared(self, within: str | None, kind: str, agent: str | None) -> Iterator[deque[int]]:
        for name in self._history.calls.get((within, kind), ()):
            if agent is None or name in (repr(None), repr(agent)):
                yield self.of(CallKey(within, kind, name))

    def _offered(self, entry: Entry) -> bool:
        activity = self._history.activities.get(entry.ref or "")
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
        inside = self._history.inside(entry.ref or "")
        return activity.status != "done" and any(each.is_a(v.ToolStarted) for each in inside)
