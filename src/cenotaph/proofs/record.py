"""The bytes of a record in format 1, and its hash. docs/format.md is the specification."""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from hashlib import sha256
from itertools import chain
from typing import Any, NamedTuple

from cenotaph.proofs.keyid import KEY_ID_SIZE, is_erasable

FORMAT = 1
MAX_PARTS = 1024
HASH_SIZE = 32
SIGNATURE_SIZE = 64
ID_SIZE = 16
FRAME_SIZE = 4
NO_ID = bytes(ID_SIZE)
END_OF_TIME = 253_402_300_800_000_000
"""The year 10000, in microseconds since 1970. Every recording time is before it."""

PLAIN_CONTROL = 0
"""The stream of unsigned control records. A record's version there is its position."""
SIGNED_CONTROL = 1
"""The stream of signed control records."""

MUST_UNDERSTAND = 1

_FIXED = struct.Struct(">QQQq16s16sBII")
_pack = _FIXED.pack
_LAYOUT = struct.Struct(">BIQHB")
_U16 = struct.Struct(">H")
_U32 = struct.Struct(">I")
_KEY = f"{KEY_ID_SIZE}s"


class Layout(NamedTuple):
    """What many records have in common, so that it is decoded once."""

    flags: int
    schema_version: int
    actor: int
    source: str
    parts: tuple[tuple[bytes, ...], ...]
    """The ids of the keys that each part needs."""

    def encode(self) -> bytes:
        source = self.source.encode("ascii")
        pieces = [_LAYOUT.pack(self.flags, self.schema_version, self.actor, len(self.parts), len(source)), source]
        for keys in self.parts:
            pieces += _U16.pack(len(keys)), *keys
        return b"".join(pieces)

    def keys(self) -> list[bytes]:
        return [*dict.fromkeys(chain(*self.parts))]

    def erasable_keys(self) -> list[bytes]:
        """The keys under which the record is indexed."""
        return [*filter(is_erasable, self.keys())]

    def key(self) -> bytes | None:
        """The first of those, which has a column of its own."""
        return next(filter(is_erasable, chain(*self.parts)), None)


@lru_cache(maxsize=4096)
def decode_layout(raw: bytes) -> Layout:
    """Raises: ValueError: The bytes are not a layout."""
    try:
        flags, schema_version, actor, count, source_size = _LAYOUT.unpack_from(raw)
        at = _LAYOUT.size + source_size
        source = raw[_LAYOUT.size : at].decode("ascii")
        parts = []
        for _ in range(count):
            (needs,) = _U16.unpack_from(raw, at)
            parts.append(struct.unpack_from(_KEY * needs, raw, at + _U16.size))
            at += _U16.size + KEY_ID_SIZE * needs
    except struct.error:
        raise ValueError("the layout is cut short") from None
    if at != len(raw) or count > MAX_PARTS or not all(parts):
        raise ValueError("the layout is malformed")
    return Layout(flags, schema_version, actor, source, tuple(parts))


Row = tuple[int, int, int, int, bytes, str, bytes | None, bytes, bytes, bytes, bytes, bytes | None]
"""A `Record` as a bare tuple, for loops that run once per event."""


class Record(NamedTuple):
    """A row of the `events` table."""

    position: int
    stream: int
    version: int
    time: int
    id: bytes
    type: str
    correlation: bytes | None
    layout: bytes
    detail: bytes
    """The causation id, each part's digest, then a control record's body and signature."""
    parts: bytes
    hash: bytes
    key: bytes | None

    @property
    def shape(self) -> Layout:
        return decode_layout(self.layout)

    @property
    def causation(self) -> bytes | None:
        return causation_in(self.detail)

    @property
    def digests(self) -> list[bytes]:
        return [self.detail[at : at + HASH_SIZE] for at in range(ID_SIZE, self.body_start, HASH_SIZE)]

    @property
    def body(self) -> bytes:
        return self.detail[self.body_start : -SIGNATURE_SIZE if self.stream == SIGNED_CONTROL else None]

    @property
    def body_start(self) -> int:
        return ID_SIZE + HASH_SIZE * len(decode_layout(self.layout).parts)

    def leaf(self, previous: bytes) -> bytes:
        return leaf(previous, *self[:9])


to_record: Callable[[Iterable[Any]], Record] = partial(tuple.__new__, Record)
"""`Record._make`, at a third of its cost."""


def causation_in(detail: bytes) -> bytes | None:
    causation = detail[:ID_SIZE]
    return None if causation == NO_ID else causation


def leaf(
    previous: bytes,
    position: int,
    stream: int,
    version: int,
    time: int,
    event_id: bytes,
    kind: str,
    correlation: bytes | None,
    layout: bytes,
    detail: bytes,
) -> bytes:
    """The previous hash and the envelope: everything that a record's hash covers."""
    fixed = _pack(position, stream, version, time, event_id, correlation or NO_ID, len(kind), len(layout), len(detail))
    return b"".join((previous, fixed, kind.encode("ascii"), layout, detail))


def parse_leaf(raw: bytes) -> tuple[bytes, Record]:
    """Return the previous hash, and the record without its parts.

    Raises:
        ValueError: The bytes are not a leaf.
    """
    at = HASH_SIZE + _FIXED.size
    if len(raw) < at:
        raise ValueError("the envelope is cut short")
    position, stream, version, time, event_id, correlation, *sizes = _FIXED.unpack_from(raw, HASH_SIZE)
    if at + sum(sizes) != len(raw):
        raise ValueError("the envelope's lengths do not add up")
    layout_at, detail_at = at + sizes[0], at + sizes[0] + sizes[1]
    layout = raw[layout_at:detail_at]
    return raw[:HASH_SIZE], Record(
        position,
        stream,
        version,
        time,
        event_id,
        raw[at:layout_at].decode("ascii"),
        None if correlation == NO_ID else correlation,
        layout,
        raw[detail_at:],
        b"",
        link(raw),
        decode_layout(layout).key(),
    )


def link(raw_leaf: bytes) -> bytes:
    """A record's hash. It is the RFC 9162 leaf hash too, so the tree needs no second one."""
    return sha256(b"\0" + raw_leaf).digest()


def first_link(store: bytes, tenant: str) -> bytes:
    """What the first record chains onto."""
    return sha256(b"cenotaph/1 log\0" + store + tenant.encode("ascii")).digest()


def signed_message(raw_leaf: bytes) -> bytes:
    """What the authority key signs: the leaf up to its signature, and so all history before it."""
    return b"cenotaph/1 control\0" + sha256(raw_leaf[:-SIGNATURE_SIZE]).digest()


def commitment(salt: bytes, tag: bytes) -> bytes:
    """Ties a directory entry to the chain, and says nothing once the entry is deleted."""
    return sha256(b"cenotaph/1 lookup\0" + salt + tag).digest()


def frame(part: bytes) -> bytes:
    """One part as the `parts` column holds it. A purged part is empty."""
    return _U32.pack(len(part)) + part


def join_parts(parts: Sequence[bytes]) -> bytes:
    return b"".join(map(frame, parts))


def split_frames(raw: bytes) -> list[bytes]:
    """Raises: ValueError: The bytes are not a run of frames."""
    parts, at, end = [], 0, len(raw)
    while at < end:
        start = at + FRAME_SIZE
        at = start + int.from_bytes(raw[at:start])
        parts.append(raw[start:at])
    if at != end:
        raise ValueError("the sealed parts are not framed")
    return parts


def split_parts(raw: bytes, count: int) -> list[bytes]:
    """Raises: ValueError: The column does not hold `count` framed parts."""
    parts = split_frames(raw)
    if len(parts) != count:
        raise ValueError("the sealed parts are not as many as the envelope says")
    return parts
