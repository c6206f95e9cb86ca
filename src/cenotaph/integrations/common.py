"""What the integrations share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from uuid import UUID, uuid4

from cenotaph.agents import Backend
from cenotaph.errors import StaleStreamError
from cenotaph.log import names
from cenotaph.log.events import Appended, Event, NewEvent

Subject = str | Sequence[str] | None

Decide = Callable[[Event | None], list[NewEvent]]
"""The events to append, given the stream's last one."""


def append_next(store: Backend, stream: str, decide: Decide) -> Appended | None:
    """Append right after the event that `decide` saw. Each event without a cause is caused by the one before."""
    while True:
        last = next(store.read(stream, backwards=True, limit=1, raw=True), None)
        version, cause, correlation = (last.version, last.id, last.correlation_id) if last else (0, None, None)
        correlation = correlation if isinstance(correlation, UUID) else uuid4()
        for event in (events := decide(last)):
            event.causation_id, event.correlation_id = event.causation_id or cause, correlation
            event.id = cause = UUID(bytes=names.new_id())
        with suppress(StaleStreamError):
            return store.append(stream, events, expected_version=version) if events else None
