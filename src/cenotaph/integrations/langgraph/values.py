"""LangGraph's values as JSON, and each channel as what changed in it."""

import marshal
import math
from base64 import b64decode, b64encode
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import ormsgpack
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

Typed = tuple[str, bytes]
"""What a serialiser makes of a value."""

_MESSAGES = frozenset({AIMessage, HumanMessage, SystemMessage, ToolMessage})
_SCALARS = frozenset({str, int, bool, type(None)})
_ONLY_TEXT = frozenset({str})
_set = object.__setattr__
_ANY_KEYS = ormsgpack.OPT_NON_STR_KEYS


@dataclass(frozen=True, slots=True)
class _Extension:
    code: int
    packed: bytes


def to_json(typed: Typed) -> Any:
    """MessagePack is spelt out, since `find`, `redact` and `export` need text to be text.

    What JSON lacks becomes an object with the one key `$`.
    """
    kind, raw = typed
    if kind == "null":
        return None
    return _spell(_unpack(raw)) if kind == "msgpack" else {"$": ["opaque", kind, b64encode(raw).decode()]}


def from_json(document: Any) -> Typed:
    match document:
        case None:
            return "null", b""
        case {"$": ["opaque", kind, text]}:
            return kind, b64decode(text)
    return "msgpack", _pack(document)


def _unpack(raw: bytes) -> Any:
    return ormsgpack.unpackb(raw, ext_hook=_Extension, option=_ANY_KEYS)


def _pack(document: Any) -> bytes:
    return ormsgpack.packb(_unspell(document), option=_ANY_KEYS)


def _spell(value: Any) -> Any:
    if isinstance(value, dict):
        if "$" not in value and _ONLY_TEXT.issuperset(map(type, value)):
            return {key: item if type(item) in _SCALARS else _spell(item) for key, item in value.items()}
        return {"$": ["map", *map(_spell, value.items())]}
    if isinstance(value, list | tuple):
        return list(map(_spell, value))
    if isinstance(value, _Extension):
        return {"$": ["object", value.code, _spell(_unpack(value.packed))]}
    if isinstance(value, bytes):
        return {"$": ["bytes", b64encode(value).decode()]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$": ["float", str(value)]}
    return value


def _unspell(document: Any) -> Any:
    if isinstance(document, list):
        return tuple(map(_unspell, document))  # A tuple packs as a list does, and can be a key.
    if not isinstance(document, dict):
        return document
    match document.get("$"):
        case ["map", *pairs]:
            return dict(map(_unspell, pairs))
        case ["object", code, fields]:
            return ormsgpack.Ext(code, _pack(fields))
        case ["bytes", text]:
            return b64decode(text)
        case ["float", text]:
            return float(text)
    return {key: item if type(item) in _SCALARS else _unspell(item) for key, item in document.items()}


def _imprint(value: Any) -> tuple[Any, bytes] | None:
    """All that a stock message holds, at a tenth of the cost of serialising it. It never leaves this process."""
    if type(value) not in _MESSAGES:
        return None
    try:
        # Version 2 writes equal values as equal bytes, and unlike `==` it tells 1 from True.
        return type(value), marshal.dumps((value.__dict__, value.__pydantic_extra__), 2)
    except ValueError:
        return None


def _is_flat(field: Any) -> bool:
    return field is None or type(field) is str or (type(field) in (list, dict) and not field)


class Item:
    """One stored value. Callers only ever get copies, so they may change what they get."""

    def __init__(self, document: Any) -> None:
        self._document = document
        self.imprint: tuple[Any, bytes] | None = None
        """Of the message that it loads as, from its first loading on."""
        self._flat: dict[str, Any] | None = None
        """The message's fields, if all are text or empty. Then `==` is exact, and a shallow copy will do."""
        self._empty: list[tuple[str, Any]] = []
        """Those that are lists or dicts, each with what makes a new one."""

    @cached_property
    def typed(self) -> Typed:
        return from_json(self._document)

    def load(self, serde: SerializerProtocol) -> Any:
        if self.imprint is None:
            value = serde.loads_typed(self.typed)
            imprint = _imprint(value)
            if imprint and not value.__pydantic_extra__ and all(map(_is_flat, value.__dict__.values())):
                self._flat = fields = marshal.loads(imprint[1])[0]
                self._empty = [(name, each.copy) for name, each in fields.items() if type(each) in (list, dict)]
            self.imprint = imprint
            return value
        kind, raw = self.imprint
        if flat := self._flat:
            fields, extra = flat.copy(), {}
            for name, new in self._empty:
                fields[name] = new()
        else:
            fields, extra = marshal.loads(raw)
        # As pydantic copies a model.
        message = object.__new__(kind)
        _set(message, "__dict__", fields)
        _set(message, "__pydantic_extra__", extra)
        _set(message, "__pydantic_fields_set__", {*fields, *extra})
        _set(message, "__pydantic_private__", None)
        return message

    def holds(self, value: Any, serde: SerializerProtocol) -> bool:
        """Contents are compared, never identities: a message may have been changed in place."""
        flat, known = self._flat, self.imprint
        if flat and known and type(value) is known[0] and value.__dict__ == flat and not value.__pydantic_extra__:
            return True
        if imprint := _imprint(value):
            if self.imprint is None:
                self.load(serde)
            if imprint == self.imprint:
                return True
        return serde.dumps_typed(value) == self.typed


class Channel:
    """A channel's value at one checkpoint, made from its value at the one before and a change.

    | Change | Meaning |
    |---|---|
    | `{}` | None |
    | `{"value": …}` | Anything but a list, whole |
    | `{"keep": n, "then": […]}` | The first n items, then each `[start, stop]` of the old list or new `{"value": …}` |
    """

    def __init__(self, base: Self | None, change: dict[str, Any]) -> None:
        self.is_list = "keep" in change
        self._base = base if self.is_list else None
        self._keep: int = change.get("keep", 0)
        self._then: list[slice | Item] = [
            slice(*piece) if isinstance(piece, list) else Item(piece["value"]) for piece in change.get("then", [change])
        ]
        self._items: list[Item] | None = None

    def items(self) -> list[Item]:
        """The list is remembered here and forgotten where it came from, so that a history takes linear memory."""
        steps, at = [], self
        while (known := at._items) is None:
            steps.append(at)
            if at._base is None:
                break
            at = at._base
        items = list(known or ())
        for step in reversed(steps):
            runs = [items[piece] if isinstance(piece, slice) else [piece] for piece in step._then]
            items[step._keep :] = [item for run in runs for item in run]
        at._items, self._items = None, items
        return items

    def load(self, serde: SerializerProtocol) -> Any:
        values = [item.load(serde) for item in self.items()]
        return values if self.is_list else values[0]


def change_of(base: Channel | None, value: Any, serde: SerializerProtocol) -> dict[str, Any]:
    """What makes `value` out of `base`."""
    is_list = type(value) is list
    values = list(value) if is_list else [value]
    old = base.items() if base else []
    keep = 0
    for item, each in zip(old, values, strict=False):
        if not item.holds(each, serde):
            break
        keep += 1
    if base and base.is_list == is_list and keep == len(old) == len(values):
        return {}
    if not is_list:
        return {"value": to_json(serde.dumps_typed(value))}
    # After an edit or a removal, the items that follow it are stored already.
    places: dict[Hashable, int] = {old[at].typed: at for at in reversed(range(keep, len(old)))}
    then: list[Any] = []
    for each in values[keep:]:
        run = then[-1] if then and isinstance(then[-1], list) else None
        if run and run[1] < len(old) and old[run[1]].holds(each, serde):
            run[1] += 1
        else:
            typed = serde.dumps_typed(each)
            then.append([places[typed], places[typed] + 1] if typed in places else {"value": to_json(typed)})
    return {"keep": keep, "then": then}
