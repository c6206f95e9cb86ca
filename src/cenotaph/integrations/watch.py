"""What a live view shows, kept up to date by reading only what is new."""

from dataclasses import replace
from datetime import UTC, datetime

from cenotaph.agents import Backend, Entry, History, RunInfo, history, runs
from cenotaph.agents import vocabulary as v
from cenotaph.governance.evidence import Proposal
from cenotaph.log.events import Event
from cenotaph.log.feed import TOMBSTONE
from cenotaph.proofs.control import Approval, Decision, Revocation

_DECIDING = {Approval.kind, Decision.kind, Revocation.kind}
_OF_RUNS = {name for each in vars(v).values() if (name := getattr(each, "event_name", "")).startswith("agent.")}
# The service records a person's reads in the log. A view that read again for any new record would never stop.
_NEWS = [TOMBSTONE, *_DECIDING, *_OF_RUNS]
_MOST_NEWS = 1000


class Watch:
    def __init__(self, store: Backend, limit: int) -> None:
        self._store, self._limit = store, limit
        self.position = 0
        self.runs: list[RunInfo] = []
        self.chosen: History | None = None
        self.approvals: list[Proposal] = []

    def update(self, choice: int | None) -> None:
        """`choice` is the position of the run whose history is wanted. A still log costs one query."""
        position, news = self._store.governance.position(), list[Event]()
        if 0 < self.position < position:
            found = self._store.read_all(
                self.position, before=position + 1, type=_NEWS, control=True, raw=True, limit=_MOST_NEWS
            )
            news = list(found)
        kinds = {event.type for event in news}
        if afresh := not self.position or len(news) == _MOST_NEWS or TOMBSTONE in kinds:
            self.runs, self.chosen = runs(self._store, limit=self._limit), None
        else:
            for event in news:
                self._apply(event)
        run = next((each for each in self.runs if each.position == choice), self.runs[0] if self.runs else None)
        if run and (self.chosen is None or self.chosen.name != run.name):
            self.chosen = history(self._store, run.id)
        lapsed = any(each.expires and each.expires < datetime.now(UTC) for each in self.approvals)
        if afresh or lapsed or kinds & _DECIDING:
            self.approvals = self._store.governance.approvals()
        self.position = position

    def _apply(self, event: Event) -> None:
        """The last full reading may have had this event already."""
        if event.type in _DECIDING:
            return
        entry = Entry(event)
        now = RunInfo.of(entry, entry)
        if entry.is_a(v.RunStarted) and not (self.runs and self.runs[0].position >= event.position):
            self.runs = [now, *self.runs][: self._limit]
        for at, run in enumerate(self.runs):
            if run.name == event.stream and run.events < event.version:
                self.runs[at] = replace(
                    run, status=now.status, updated=now.updated, events=now.events, intent=now.intent
                )
        if self.chosen and self.chosen.name == event.stream and self.chosen.own[-1].position < event.position:
            self.chosen.add(event)
