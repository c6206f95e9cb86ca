"""What an agent may see. Whatever it reads, a prompt can talk it into passing on, so by default that is little."""

from collections.abc import Iterator
from typing import Any
from uuid import UUID

from cenotaph.agents import Backend, vocabulary
from cenotaph.agents.cache import UPSETS
from cenotaph.errors import InputError, NotFoundError
from cenotaph.governance.evidence import Proposal
from cenotaph.log import names
from cenotaph.log.events import Erased, Event

# These change how the rest is read, and hold only numbers.
_MARKERS = (*UPSETS, vocabulary.Withdrawn.event_name)


class Scope:
    """The reading half of a `Backend`, in which events that the agent may not see do not exist."""

    def __init__(self, store: Backend, actor: str, subject: str | None, *, read_all: bool) -> None:
        if read_all and subject is not None:
            raise InputError("an agent reads either one subject's events or all events, so give only one of the two")
        self._store, self._everything, self.governance = store, read_all, store.governance
        self.actor = names.subject(actor, "actor")
        self.subject = None if subject is None else names.subject(subject)

    def _about_subject(self, record: Event | Proposal) -> bool:
        """What was erased no longer says whose it was. It is shown, as erased, so that it does not read as empty."""
        return bool(record.subjects) and all(
            each == self.subject or isinstance(each, Erased) for each in record.subjects
        )

    def owns(self, record: Event | Proposal) -> bool:
        return record.actor == self.actor and (self.subject is None or self._about_subject(record))

    def sees(self, event: Event) -> bool:
        return self._everything or (self._about_subject(event) if self.subject else self.owns(event))

    def _visible(self, events: Iterator[Event]) -> Iterator[Event]:
        return (event for event in events if event.type in _MARKERS or self.sees(event))

    def read(self, stream: str, after: int = 0, **filters: Any) -> Iterator[Event]:
        return self._visible(self._store.read(stream, after, **filters))

    def read_all(self, after: int = 0, **filters: Any) -> Iterator[Event]:
        return self._visible(self._store.read_all(after, **filters))

    def event(self, reference: UUID | str | int) -> Event:
        if not self.sees(event := self._store.event(reference)):
            raise NotFoundError("there is no event with that id or position")
        return event
