"""What was made of a stream, kept in memory between uses. Nothing in it is served across a tombstone."""

import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from cenotaph.agents.backend import Backend
from cenotaph.proofs.control import Removal, Restore

UPSETS = (Removal.kind, Restore.kind)
"""The records after which an older event may read otherwise."""

_STREAMS = 256


def horizon(backend: Backend) -> int:
    """The position of the latest erasure, redaction, correction, restriction or restore."""
    latest = backend.read_all(type=UPSETS, control=True, backwards=True, limit=1, raw=True)
    return max((event.position for event in latest), default=0)


class Reading(Protocol):
    stream: str
    horizon: int
    """The log's, before any of the stream was read."""

    def catch_up(self, backend: Backend) -> None:
        """Take in what was appended since the last time."""


R = TypeVar("R", bound=Reading)


class Cache(Generic[R]):
    """The streams that each backend used last. A new horizon drops them all, whatever its record removes."""

    def __init__(self, start: Callable[[str, int], R]) -> None:
        self._start, self._lock = start, threading.Lock()
        self._kept: WeakKeyDictionary[Backend, tuple[int, LRUCache[str, R]]] = WeakKeyDictionary()

    def shared(self, backend: Backend, stream: str) -> R:
        """The stream as the log has it now. Other threads may be given the same object."""
        return self._current(backend, stream, LRUCache.setdefault)

    def take(self, backend: Backend, stream: str) -> R:
        """The same, for the caller alone until it is handed to `keep`."""
        return self._current(backend, stream, LRUCache.pop)

    def keep(self, backend: Backend, reading: R) -> None:
        with self._lock:
            seen, readings = self._kept[backend]
            if seen == reading.horizon:
                readings[reading.stream] = reading

    def adopt(self, backend: Backend, stream: str, horizon: int) -> R:
        """What is kept of the stream at this horizon, or else a new reading. The caller has it for good."""
        with self._lock:
            if backend in self._kept and self._kept[backend][0] == horizon and stream in self._kept[backend][1]:
                return self._kept[backend][1].pop(stream)
        return self._start(stream, horizon)

    def last_seen(self, backend: Backend, stream: str) -> R | None:
        """Without asking the log. That will do for an append that is `derived_at` its horizon."""
        with self._lock:
            return self._kept[backend][1].get(stream) if backend in self._kept else None

    def _current(self, backend: Backend, stream: str, get: Callable[[LRUCache[str, R], str, R], R]) -> R:
        latest = horizon(backend)
        with self._lock:
            if backend not in self._kept or self._kept[backend][0] != latest:
                self._kept[backend] = latest, LRUCache(_STREAMS)
            reading = get(self._kept[backend][1], stream, self._start(stream, latest))
        reading.catch_up(backend)
        return reading
