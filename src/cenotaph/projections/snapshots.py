"""Sealed snapshots of folds.

A snapshot can draw on anybody, so all of a tenant's are under one key of their own, which every tombstone lists.
"""

import logging
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag

from cenotaph.errors import AccessDeniedError, CorruptError, InputError
from cenotaph.log import payload
from cenotaph.log.batch import Batch
from cenotaph.log.drafts import DERIVED
from cenotaph.log.events import Unreadable
from cenotaph.log.log import Log
from cenotaph.log.sealing import HEADER_SIZE
from cenotaph.log.writer import Writer
from cenotaph.proofs.control import Removal
from cenotaph.storage import tables

logger = logging.getLogger("cenotaph")

_KIND = "$snapshot"


def _require_plain(state: Any) -> None:
    """A fold would go on differently from a `Counter` that came back as a dict, or from one list that became two."""
    seen, waiting = set(), [state]
    while waiting:
        kind = type(value := waiting.pop())
        if kind in (dict, list):
            if id(value) in seen:
                raise InputError(f"the state holds one {kind.__name__} in two places")
            seen.add(id(value))
            waiting += [*value, *value.values()] if kind is dict else value
        elif kind not in (str, int, float, bool, type(None)) and not isinstance(value, Unreadable):
            raise InputError(f"the state holds a {kind.__name__}")


class Snapshot(NamedTuple):
    position: int
    state: Any


class Snapshots:
    """Those of one fold. Stream 0 stands for the whole log."""

    def __init__(self, log: Log, writer: Writer, name: str, fingerprint: bytes) -> None:
        self._log, self._records, self._writer = log, log.records, writer
        self._name, self._fingerprint = name, fingerprint

    def streams(self) -> list[int]:
        return sorted(stream for (stream,) in self._records.where(tables.snapshots, "stream", name=self._name))

    def _binding(self, stream: int, position: int) -> bytes:
        return self._fingerprint + self._records.hash_at(position) + stream.to_bytes(8) + self._name.encode()

    def load(self, stream: int, last: int) -> Snapshot | None:
        """The snapshot, if it is at or before `last`, from this code, and not older than an erasure."""
        wanted = ("position", "fingerprint", "key_id", "sealed")
        for position, fingerprint, key, sealed in self._records.where(
            tables.snapshots, *wanted, name=self._name, stream=stream
        ):
            view = self._log.view()
            if position > last or fingerprint != self._fingerprint or view.obstacles([(key,)])[(key,)]:
                return None
            try:
                raw = view.seal(_KIND, 1, 0, (key,), sealed[:HEADER_SIZE]).open(self._binding(stream, position), sealed)
            except (InvalidTag, ValueError):
                raise CorruptError(
                    f"a snapshot of {self._name} was changed: run `projection rebuild`", position
                ) from None
            return Snapshot(position, payload.put_gaps(*payload.decode(raw)))
        return None

    def save(self, stream: int, position: int, state: Any) -> None:
        """`position` was the head when the state began to be worked out. A reader that may not write does not."""
        try:
            _require_plain(state)
            raw = payload.encode(payload.take_gaps(state), limit=2**29)
        except InputError as error:
            # The state is right without one. An error would first show when the log had grown, in production.
            logger.warning("%s gets no snapshot until it defines dump() and load(): %s", self._name, error)
            return
        if not self._records.database.read_only:
            with suppress(AccessDeniedError):
                self._writer.commit(partial(self._add, stream, position, raw))

    def _add(self, stream: int, position: int, raw: bytes, batch: Batch) -> None:
        records = self._records
        if records.last(type=Removal.kind, after=position):
            return
        key = batch.enrol([DERIVED], readmitting=DERIVED[0])[DERIVED].key
        sealed = batch.view.seal(_KIND, 1, 0, (key,), batch.header).close(self._binding(stream, position), raw)
        place: dict[str, Any] = {"name": self._name, "stream": stream}
        row = {**place, "position": position, "fingerprint": self._fingerprint, "key_id": key, "sealed": sealed}
        batch.chain.writes.others += [
            partial(records.discard, table=tables.snapshots, **place),
            partial(records.add, table=tables.snapshots, rows=[row]),
        ]

    def clear(self) -> None:
        with self._records.aside() as connection:
            self._records.discard(connection, tables.snapshots, name=self._name)
