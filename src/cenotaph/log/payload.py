"""Payloads as JSON bytes. What is read back equals what was given, or the write is refused."""

import json
import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import msgspec

from cenotaph.errors import InputError
from cenotaph.log.events import Erased, Lost, Restricted, Unreadable

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 200

_CONTENT = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")

_sorted = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
_encode = msgspec.json.Encoder().encode
decode_plain = msgspec.json.Decoder().decode
"""The fast decoder. It refuses half a surrogate pair, which `decode` takes."""


def encode(document: list[Any], limit: int = MAX_BYTES) -> bytes:
    # The fast encoder turns NaN into null and bytes or dates into text. Reading it back shows all of that.
    try:
        raw = _encode(document)
        exact = not nested_beyond(raw, MAX_DEPTH) and decode_plain(raw) == document
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        exact = False
    if not exact:
        _check(document, 0)
        try:
            text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
        except ValueError:
            raise InputError("the payload holds an integer with too many digits") from None
        raw = text.encode("utf-8", "surrogatepass")
    if len(raw) > limit:
        raise InputError(f"the payload takes {len(raw):,} bytes, and the limit is {limit:,}")
    return raw


def nested_beyond(raw: bytes, limit: int) -> bool:
    """Whether JSON goes deeper than this. Nothing recurses into it."""
    # Most has too few brackets for that. `replace` finds a byte several times faster than `count` does.
    if len(raw) - len(raw.replace(b"[", b"", limit + 1).replace(b"{", b"", limit + 1)) <= limit:
        return False
    unescaped = raw.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in raw else raw
    marks = unescaped.translate(None, _CONTENT).replace(b'""', b"").translate(_STEPS)
    return max(accumulate(memoryview(b"".join(marks.split(b'"')[::2])).cast("b")), default=0) > limit


def decode(raw: bytes) -> Any:
    try:
        return decode_plain(raw)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return json.loads(raw.decode("utf-8", "surrogatepass"))


def canonical(value: Any) -> bytes:
    """Equal for values that differ only in the order of their keys."""
    return _sorted(value).encode()


def _check(value: Any, depth: int) -> None:
    # Keys can be personal, so errors say what is wrong and not where.
    if isinstance(value, dict | list | tuple):
        if depth > MAX_DEPTH:
            raise InputError(f"the payload is nested more than {MAX_DEPTH} deep, or contains itself")
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise InputError("the payload has a key that is not a string, which JSON cannot keep")
        for item in value.values() if isinstance(value, dict) else value:
            _check(item, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"the payload holds {json.dumps(value)}, which JSON cannot keep")
    elif value is not None and not isinstance(value, str | int | float):
        raise InputError(f"the payload holds a {type(value).__name__}, which is not a JSON value")


def take_gaps(value: Any) -> list[Any]:
    """Split a value that may hold `Erased` into plain JSON and a list of what was where."""
    gaps: list[Any] = []

    def walk(item: Any, path: list[Any]) -> Any:
        if isinstance(item, dict):
            return {key: walk(each, [*path, key]) for key, each in item.items()}
        if isinstance(item, list):
            return [walk(each, [*path, at]) for at, each in enumerate(item)]
        if isinstance(item, tuple):
            raise InputError("the state holds a tuple, which a snapshot would give back as a list")
        if isinstance(item, Unreadable):
            gaps.append([path, type(item).__name__, msgspec.to_builtins(item)])
            return None
        return item

    return [walk([value], []), gaps]


def put_gaps(holder: list[Any], gaps: list[Any]) -> Any:
    kinds = {kind.__name__: kind for kind in (Erased, Restricted, Lost)}
    for path, kind, fields in gaps:
        _place(holder, path, msgspec.convert(fields, kinds[kind]))
    return holder[0]


def _place(holder: Any, path: list[Any], value: Any) -> None:
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = value


def assemble(parts: Sequence[bytes | Unreadable]) -> tuple[Any, Any]:
    """Return an event's data and metadata.

    The first part is `[data, metadata, slots]`, without trailing items that it does not need. `slots` lists,
    for each further part, the paths in the first at which that part's values belong.
    """
    if isinstance(parts[0], Unreadable):
        return parts[0], None
    document = decode(parts[0])
    for paths, part in zip(document[2] if len(document) > 2 else (), parts[1:], strict=True):
        values = [part] * len(paths) if isinstance(part, Unreadable) else decode(part)
        for path, value in zip(paths, values, strict=True):
            _place(document, path, value)
    return document[0], document[1] if len(document) > 1 else None
