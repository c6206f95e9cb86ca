"""A conversation's items, and its paused run, in one stream."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from itertools import islice
from typing import Any, Self
from uuid import UUID, uuid4

from agents import SessionSettings, TResponseInputItem
from agents.memory.session import await_session_mutation
from agents.memory.session_settings import resolve_session_limit

from cenotaph.agents import Backend, Entry, vocabulary
from cenotaph.errors import ConflictError
from cenotaph.integrations.common import Decide, Subject, append_next
from cenotaph.integrations.openai_agents.items import TYPES, join, split
from cenotaph.log import names
from cenotaph.log.events import DEFAULT_PURPOSE, Event, NewEvent

PAUSED, CONTINUED, WITHDRAWN = "openai.Paused", "openai.Continued", vocabulary.Withdrawn.event_name
_TAKEN_UP = "the paused run was taken up elsewhere"


class CenotaphSession:
    """The SDK's `Session`, in the stream `openai/<session_id>`. `subject` is whom it is about, as for an event.

    Reading items that are erased or restricted raises `UnreadableError`. Nothing is kept in memory.
    """

    def __init__(
        self,
        store: Backend,
        session_id: str,
        *,
        subject: Subject,
        purpose: str = DEFAULT_PURPOSE,
        session_settings: SessionSettings | None = None,
    ) -> None:
        self.session_id, self.session_settings = session_id, session_settings
        self.store, self.subject, self.purpose = store, subject, purpose
        self.stream = f"openai/{names.text(session_id, 'session id')}"
        self._fence = 0
        """For one attempt at a paused run: the version that it left the stream at."""

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        limit = resolve_session_limit(limit, self.session_settings)
        newest = islice(self._newest(TYPES), None if limit is None else max(0, limit))
        return await asyncio.to_thread(lambda: list(map(join, newest))[::-1])

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        await self._record(lambda _: [self._event(*split(dict(item))) for item in items])

    async def pop_item(self) -> TResponseInputItem | None:
        """Take the last item out of the conversation. It stays in the log."""
        popped: list[Event] = []

        def withdraw(_: Event | None) -> list[NewEvent]:
            popped[:] = islice(self._newest(TYPES), 1)
            return [_withdrawal(item.position, item.position) for item in popped]

        await self._record(withdraw)
        return join(popped[0]) if popped else None

    async def clear_session(self) -> None:
        """Start afresh, also after an erasure, and drop a paused run. The items stay in the log."""
        await self._record(lambda last: [_withdrawal(0, last.position)] if last else [])

    # For `GovernedRunner`

    async def pause(self, state: dict[str, Any], calls: dict[str, Any], intents: Sequence[UUID]) -> None:
        """Seal the SDK's state, which holds the conversation, under everyone whom any of that is about."""
        asked = [vocabulary.ApprovalRequested(ref=uuid4(), intent=intent) for intent in intents]

        def events(_: Event | None) -> list[NewEvent]:
            paused = self._event(PAUSED, calls, state)
            own = [self.subject] if isinstance(self.subject, str) else self.subject or ()
            paused.subject = [*set(own).union(*(Entry(item).people for item in self._newest(TYPES)))] or None
            return [paused, *(self._event(each.event_name, each) for each in asked)]

        await self._record(events)

    async def unpause(self) -> None:
        await self._record(lambda _: [self._event(CONTINUED, {})])

    async def paused(self) -> Event | None:
        return await asyncio.to_thread(self._paused)

    async def take_up(self, paused: Event) -> Self:
        """The session for a new attempt at a paused run. Earlier attempts lose their items, and can add no more."""

        def rewind(last: Event | None) -> list[NewEvent]:
            if not (last and (current := self._paused()) and current.id == paused.id):
                raise ConflictError(_TAKEN_UP)
            return [_withdrawal(paused.position + 1, last.position)]

        attempt = copy(self)
        attempt._fence = await self._record(rewind)
        return attempt

    def _paused(self) -> Event | None:
        last = next(self._newest((PAUSED, CONTINUED)), None)
        return last if last and last.type == PAUSED else None

    def _newest(self, types: Collection[str]) -> Iterator[Event]:
        """Those that were not withdrawn, from the last one back."""
        withdrawn: list[range] = []
        for event in self.store.read(self.stream, type=[*types, WITHDRAWN], backwards=True, raw=True):
            withdrawn = [span for span in withdrawn if span.start <= event.position]
            if any(event.position in span for span in withdrawn):
                continue
            if not event.readable:
                Entry(event).require()
            if event.type != WITHDRAWN:
                yield event
            elif event.data["first"]:
                withdrawn.append(range(event.data["first"], event.data["last"] + 1))
            else:
                return

    def _event(self, kind: str, data: Any, metadata: Any = None) -> NewEvent:
        return NewEvent(kind, data, subject=self.subject, purpose=self.purpose, source="openai", metadata=metadata)

    async def _record(self, decide: Decide) -> int:
        """Return the stream's new version."""

        def fenced(last: Event | None) -> list[NewEvent]:
            if self._fence and last and last.version != self._fence:
                raise ConflictError(_TAKEN_UP)
            return decide(last)

        def append() -> int:
            appended = append_next(self.store, self.stream, fenced)
            version = appended.version if appended else self._fence
            self._fence = self._fence and version
            return version

        return await await_session_mutation(asyncio.to_thread(append))


def _withdrawal(first: int, last: int) -> NewEvent:
    return NewEvent.of(vocabulary.Withdrawn(first=first, last=last), subject=None, source="openai")
