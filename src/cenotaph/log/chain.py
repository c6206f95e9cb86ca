"""New records chained onto a head, with everything that their transaction must write."""

import time
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from itertools import repeat

import msgspec

from cenotaph.log import names
from cenotaph.log.sealing import Seal
from cenotaph.proofs import control
from cenotaph.proofs.control import Body
from cenotaph.proofs.fold import topics
from cenotaph.proofs.record import (
    MUST_UNDERSTAND,
    NO_ID,
    SIGNATURE_SIZE,
    SIGNED_CONTROL,
    Layout,
    Record,
    frame,
    leaf,
    link,
    signed_message,
    to_record,
)
from cenotaph.storage.records import Head, Records, Writes

Text = tuple[tuple[bytes, ...], Seal, bytes]
"""A control record's one part: its keys, the seal for them, and what it says."""

_encode = msgspec.json.Encoder().encode


@lru_cache(maxsize=4096)
def _shaped(actor: int, keys: tuple[bytes, ...] | None) -> tuple[Layout, bytes, bytes | None]:
    """A control record's layout, as it is stored too, and its key column."""
    shape = Layout(MUST_UNDERSTAND, control.VERSION, actor, "", (keys,) if keys else ())
    return shape, shape.encode(), shape.key()


class Chain:
    def __init__(self, records: Records, head: Head, sign: Callable[[bytes], bytes]) -> None:
        self._records, self._tenant, self._sign = records, records.tenant, sign
        self.position, self.hash = head.position, head.hash
        # A clock that steps back must not reorder the log: reads by time rely on that.
        self.time = max(head.time, time.time_ns() // 1000)
        self.writes = Writes()
        self._rows = self.writes.events
        self.signed_version = 0

    def head(self) -> Head:
        return Head(self.position, self.hash, self.time)

    def add(
        self,
        stream: int,
        version: int,
        own: bytes,
        kind: str,
        correlation: bytes | None,
        layout: bytes,
        detail: bytes,
        parts: bytes,
        key: bytes | None,
    ) -> None:
        self.position = at = self.position + 1
        now = self.time
        self.hash = digest = link(leaf(self.hash, at, stream, version, now, own, kind, correlation, layout, detail))
        self._rows.append(
            (self._tenant, at, stream, version, now, own, kind, correlation, layout, detail, parts, digest, key)
        )

    def last(self) -> Record:
        return to_record(self._rows[-1][1:])

    def control(
        self, body: Body, *, actor: int = 0, causation: bytes | None = None, text: Text | None = None
    ) -> Record:
        own, at, keys, detail, parts = names.new_id(), self.position + 1, None, causation or NO_ID, b""
        if text:
            keys, seal, plaintext = text
            part = seal.close(own, plaintext)
            detail, parts = detail + sha256(part).digest(), frame(part)
        shape, layout, key = _shaped(actor, keys)
        stream, version, kind, detail = body.stream, at, body.kind, detail + _encode(body)
        if stream == SIGNED_CONTROL:
            version = self.signed_version = (self.signed_version or self._records.version(SIGNED_CONTROL)) + 1
            blank = detail + bytes(SIGNATURE_SIZE)
            unsigned = leaf(self.hash, at, stream, version, self.time, own, kind, None, layout, blank)
            detail += self._sign(signed_message(unsigned))
        self.add(stream, version, own, kind, None, layout, detail, parts, key)
        self.writes.marks += zip(topics(shape, body), repeat(at))
        return self.last()
