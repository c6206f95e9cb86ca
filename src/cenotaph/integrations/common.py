"""What the integrations share."""

import threading
from abc import ABC, abstractmethod
from contextvars import ContextVar
from uuid import UUID, uuid4

from cachetools import LRUCache

from cenotaph.agents import Backend, ChangedError, Entry, UnreadableError
from cenotaph.log import names
from cenotaph.log.events import Appended, Event, NewEvent, Unreadable

Damage = dict[int, Unreadable | int]
"""By position: why an event cannot be read, or the hash of what it was revised to."""

_RUNS_AT_ONCE = 16_384
_latest: ContextVar[tuple[object, Damage | None]] = ContextVar("cenotaph_given", default=(None, None))


class Given:
    """How a stream read when it was handed out, for each holder. One's newer reading does not excuse another's.

    A holder is a `run`, where the framework names one. Otherwise it is the task or thread that read last before it
    wrote, and failing that whoever read last. Streams are known by the hashes of their names, which may be personal.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: LRUCache[tuple[object, int], Damage | None] = LRUCache(_RUNS_AT_ONCE)

    def note(self, stream: str, damage: Damage | None, run: object = None) -> None:
        with self._lock:
            if run:
                self._kept.setdefault((run, hash(stream)), damage)
            else:
                self._kept[None, hash(stream)] = damage
                _latest.set(((self, hash(stream)), damage))

    def of(self, stream: str, run: object = None) -> Damage | None:
        """None: nothing was handed out. A run that is no longer remembered counts as given the stream whole."""
        key, damage = _latest.get()
        if not run and key == (self, hash(stream)):
            return damage
        with self._lock:
            return self._kept.get((run, hash(stream)), {} if run else None)


class State(ABC):
    """What a framework's stream says, for a `Cache` to share between threads."""

    def __init__(self, stream: str, horizon: int) -> None:
        self.stream, self.horizon = stream, horizon
        self.version = 0
        """How much of the stream has been read."""
        self.loaded = False
        self.damage: Damage = {}
        self.lock = threading.RLock()

    @abstractmethod
    def apply(self, event: Event) -> None: ...

    def catch_up(self, backend: Backend) -> None:
        with self.lock:
            for event in backend.read(self.stream, self.version, raw=True):
                if event.revised or not event.readable:
                    self.damage[event.position] = Entry(event).gap or hash(repr((event.data, event.metadata)))
                self.apply(event)
                self.version = event.version
            self.loaded = True

    def require_as(self, given: Damage | None) -> None:
        """Refuse what a framework has made of the stream, if that no longer reads as when it was `given`."""
        if given is None or given is self.damage:
            return
        with self.lock:
            for position, how in self.damage.items():
                if given.get(position) == how:
                    continue
                if isinstance(how, Unreadable):
                    raise UnreadableError(position, how)
                raise ChangedError(f"the event at position {position} was revised meanwhile: run the turn again")


def append_after(
    store: Backend, stream: str, last: Event | None, events: list[NewEvent], derived_at: int | None = None
) -> Appended:
    """Append if `last` is still the stream's last event. Each event without a cause is caused by the one before."""
    version, cause, correlation = (last.version, last.id, last.correlation_id) if last else (0, None, None)
    correlation = correlation if isinstance(correlation, UUID) else uuid4()
    for event in events:
        event.causation_id, event.correlation_id = event.causation_id or cause, correlation
        event.id = cause = UUID(bytes=names.new_id())
    return store.append(stream, events, expected_version=version, derived_at=derived_at)
