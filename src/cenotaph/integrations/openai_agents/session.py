"""A conversation's items, and its paused run, in one stream."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, Self
from uuid import UUID, uuid4

from agents import SessionSettings, TResponseInputItem
from agents.memory.session import await_session_mutation
from agents.memory.session_settings import resolve_session_limit

from cenotaph.agents import Backend, Entry, vocabulary
from cenotaph.agents.cache import Cache
from cenotaph.agents.journal import Subject, people_of, plain
from cenotaph.errors import ConflictError, StaleSourceError, StaleStreamError
from cenotaph.governance.evidence import Proposal
from cenotaph.governance.intents import Intent
from cenotaph.integrations.common import Given, State, append_after
from cenotaph.integrations.openai_agents.items import TYPES, join, split
from cenotaph.log import names
from cenotaph.log.events import DEFAULT_PURPOSE, Event, NewEvent

PAUSED, CONTINUED, WITHDRAWN = "openai.Paused", "openai.Continued", vocabulary.Withdrawn.event_name
_TAKEN_UP = "the paused run was taken up elsewhere"


class _Conversation(State):
    """Without what was withdrawn."""

    def __init__(self, stream: str, horizon: int) -> None:
        super().__init__(stream, horizon)
        self.last: Event | None = None
        self._items: list[Event] = []
        self._paused: Event | None = None

    def apply(self, event: Event) -> None:
        self.last = event
        if event.type in (PAUSED, CONTINUED):
            self._paused = event if event.type == PAUSED else None
        elif event.type == WITHDRAWN and event.readable:
            # Only the latest items are ever withdrawn.
            while self._items and self._items[-1].position >= event.data["first"]:
                self._items.pop()
            self._paused = self._paused if event.data["first"] else None
        elif event.type in (*TYPES, WITHDRAWN):
            self._items.append(event)

    def items(self, limit: int | None = None) -> list[Event]:
        with self.lock:
            return list(map(_readable, self._items[0 if limit is None else max(0, len(self._items) - limit) :]))

    def paused(self) -> Event | None:
        return (paused := self._paused) and _readable(paused)


_CONVERSATIONS = Cache(_Conversation)

Decide = Callable[[_Conversation], list[NewEvent]]
"""The events to append to a conversation as it stands."""


class CenotaphSession:
    """The SDK's `Session`, in the stream `openai/<session_id>`. `subject` is whom it is about, as for an event.

    Reading items that are erased or restricted raises `UnreadableError`.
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
        self._given = Given()

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        limit = resolve_session_limit(limit, self.session_settings)
        conversation = await self._give()
        return await asyncio.to_thread(lambda: [plain(join(item)) for item in conversation.items(limit)])

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        def events(conversation: _Conversation) -> list[NewEvent]:
            conversation.require_as(self._given.of(self.stream))
            return [self._event(*split(dict(item))) for item in items]

        await self._record(events)

    async def pop_item(self) -> TResponseInputItem | None:
        """Take the last item out of the conversation. It stays in the log."""
        popped: list[Event] = []

        def withdraw(conversation: _Conversation) -> list[NewEvent]:
            popped[:] = conversation.items(1)
            return [_withdrawal(item.position, item.position) for item in popped]

        await self._record(withdraw)
        return plain(join(popped[0])) if popped else None

    async def clear_session(self) -> None:
        """Start afresh, also after an erasure, and drop a paused run. The items stay in the log."""
        await self._record(lambda now: [_withdrawal(0, now.last.position)] if now.last else [])
        self._given.note(self.stream, None)

    # For `GovernedRunner`

    async def pause(self, state: dict[str, Any], calls: dict[str, Any], intents: Sequence[UUID]) -> None:
        """Seal the SDK's state, which holds the conversation, under everyone whom any of that is about."""
        asked = [vocabulary.ApprovalRequested(ref=uuid4(), intent=intent) for intent in intents]

        def events(conversation: _Conversation) -> list[NewEvent]:
            conversation.require_as(self._given.of(self.stream))
            paused, earlier = self._event(PAUSED, calls, state), (Entry(item).people for item in conversation.items())
            paused.subject = [*people_of(self.subject).union(*earlier)] or None
            return [paused, *(self._event(each.event_name, each) for each in asked)]

        await self._record(events)

    def propose(self, intent: Intent) -> Proposal:
        """Propose what a run has made of the conversation, unless that no longer reads as the run was given it."""
        while True:
            now = _CONVERSATIONS.shared(self.store, self.stream)
            now.require_as(self._given.of(self.stream))
            with suppress(StaleSourceError):
                return self.store.governance.propose(replace(intent, derived_at=now.horizon))

    async def unpause(self) -> None:
        await self._record(lambda _: [self._event(CONTINUED, {})])

    async def paused(self) -> Event | None:
        return (await self._give()).paused()

    async def take_up(self, paused: Event) -> Self:
        """The session for a new attempt at a paused run. Earlier attempts lose their items, and can add no more."""

        def rewind(now: _Conversation) -> list[NewEvent]:
            if not (now.last and (current := now.paused()) and current.id == paused.id):
                raise ConflictError(_TAKEN_UP)
            return [_withdrawal(paused.position + 1, now.last.position)]

        attempt = copy(self)
        attempt._fence = await self._record(rewind)
        return attempt

    async def _give(self) -> _Conversation:
        conversation = await asyncio.to_thread(_CONVERSATIONS.shared, self.store, self.stream)
        self._given.note(self.stream, conversation.damage)
        return conversation

    def _event(self, kind: str, data: Any, metadata: Any = None) -> NewEvent:
        return NewEvent(kind, data, subject=self.subject, purpose=self.purpose, source="openai", metadata=metadata)

    async def _record(self, decide: Decide) -> int:
        """Return the stream's new version."""

        def append() -> int:
            while True:
                now = _CONVERSATIONS.shared(self.store, self.stream)
                with now.lock:
                    if self._fence and now.version != self._fence:
                        raise ConflictError(_TAKEN_UP)
                    last, events = now.last, decide(now)
                with suppress(StaleStreamError, StaleSourceError):
                    version = append_after(self.store, self.stream, last, events, now.horizon).version
                    self._fence = self._fence and version
                    return version

        return await await_session_mutation(asyncio.to_thread(append))


def _readable(event: Event) -> Event:
    return event if event.readable else Entry(event).require().event


def _withdrawal(first: int, last: int) -> NewEvent:
    return NewEvent.of(vocabulary.Withdrawn(first=first, last=last), subject=None, source="openai")
