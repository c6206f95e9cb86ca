"""The events of a run that happened elsewhere, for importers and integrations."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Unpack
from uuid import UUID

from cenotaph.agents.vocabulary import RunEvent
from cenotaph.log import names
from cenotaph.log.events import Envelope, NewEvent


class Transcript:
    """Fills in ids, correlation and causation. Add a `RunStarted` first, and append `events` to one stream.

    The first event's id is the run's, and is the correlation id unless you give one.
    """

    def __init__(self, *, subject: str | Sequence[str] | None, **envelope: Unpack[Envelope]) -> None:
        self.events: list[NewEvent] = []
        self._subject, self._envelope = subject, envelope

    def add(self, model: RunEvent, *, time: datetime | None = None, **envelope: Unpack[Envelope]) -> NewEvent:
        """`time` is when it happened. Its cause is the event before it, unless you give one."""
        own = envelope.get("id") or UUID(bytes=names.new_id())
        first, cause = (self.events[0].id, self.events[-1].id) if self.events else (own, None)
        given: dict[str, Any] = {
            "correlation_id": first,
            "causation_id": cause,
            **self._envelope,
            **envelope,
            "id": own,
        }
        if time:
            given["metadata"] = {**(given.get("metadata") or {}), "time": time.isoformat()}
        self.events.append(NewEvent.of(model, subject=self._subject, **given))
        return self.events[-1]
