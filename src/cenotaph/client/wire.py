"""Values as JSON and back, exactly.

What cannot be read travels as null, and the object around it lists where and why under `unreadable`. The list is
beside the data and never in it, so no payload can pass for an erasure.
"""

import dataclasses
import inspect
import json
import operator
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache, reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints
from uuid import UUID

import msgspec

from cenotaph.log import payload
from cenotaph.log.events import Erased, Lost, Restricted, Unreadable


@dataclasses.dataclass(frozen=True, slots=True)
class Withheld(Unreadable):
    """The value is there, and this token may not see it."""

    withheld: bool = dataclasses.field(default=True, init=False, repr=False)


State = Literal["erased", "restricted", "lost", "withheld"]
STATES: dict[State, type[Unreadable]] = {"erased": Erased, "restricted": Restricted, "lost": Lost, "withheld": Withheld}

Time = Annotated[datetime, msgspec.Meta(tz=True)]

_STATE_OF = {kind: state for state, kind in STATES.items()}
_originals: dict[type, type] = {}
_encode = msgspec.json.Encoder().encode
_decoder = cache(msgspec.json.Decoder)


class Gap(msgspec.Struct, frozen=True, omit_defaults=True):
    """A null that stands for something that was recorded and cannot be given.

    `path` leads to it from the object that lists it. `position` and `time` are those of an erasure's tombstone.
    """

    path: tuple[str | int, ...]
    state: State
    position: int | None = None
    time: Time | None = None


def dumps(value: Any) -> bytes:
    """It may hold `msgspec.Raw`, for what is encoded already."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        # Half a surrogate pair, which JSON can only spell as an escape.
        plain = msgspec.to_builtins(value, enc_hook=lambda encoded: json.loads(bytes(encoded)))
        text = json.dumps(plain, ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-8", "backslashreplace")


def loads(raw: bytes, kind: Any) -> Any:
    """Raises `ValueError` or `RecursionError` if it is not JSON of that type. No number is NaN or infinite."""
    try:
        return _decoder(kind).decode(raw)
    except (msgspec.DecodeError, UnicodeError):
        # This parser takes half a surrogate pair.
        text = raw.decode("utf-8-sig", "surrogatepass")
        return msgspec.convert(json.loads(text, parse_float=_finite, parse_constant=_finite), kind)


def _finite(text: str) -> float:
    """The log refuses NaN and infinity by name."""
    payload.encode([number := float(text)])
    return number


def blank(value: Any, path: tuple[str | int, ...], gaps: list[Gap]) -> Any:
    """The value with None for all that is unreadable, which is added to `gaps`."""
    if isinstance(value, Unreadable):
        where = (value.position, value.time) if isinstance(value, Erased) else ()
        gaps.append(Gap(path, _STATE_OF[type(value)], *where))
        return None
    if isinstance(value, dict):
        return {key: blank(item, (*path, key), gaps) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [blank(item, (*path, at), gaps) for at, item in enumerate(value)]
    return lower(value)


def fill(fields: dict[str, Any], gaps: Iterable[Gap]) -> dict[str, Any]:
    """Undo `blank`, in place."""
    for gap in gaps:
        _put(fields, gap.path, Erased(gap.position, gap.time) if gap.state == "erased" else STATES[gap.state]())
    return fields


def _put(holder: Any, path: Sequence[str | int], value: Unreadable) -> Any:
    if not path:
        return value
    changed: Any = list(holder) if isinstance(holder, tuple) else holder
    changed[path[0]] = _put(changed[path[0]], path[1:], value)
    return tuple(changed) if isinstance(holder, tuple) else changed


@cache
def shape(annotation: Any) -> Any:
    """The type that values of this type have as JSON. It checks them, and gives their schema."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Unreadable:
        return NoneType
    if annotation is datetime:
        return Time
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return _mirror(annotation)
    if origin in (Union, UnionType):
        # Of an id or a key that may also be given as text, only the text can travel.
        kept = (each for each in arguments if str not in arguments or not is_textual(each))
        return reduce(operator.or_, map(shape, kept))
    if origin in (Sequence, Iterable, list):
        return list[shape(arguments[0])]  # type: ignore[misc]
    if origin in (Mapping, tuple):
        return (dict if origin is Mapping else tuple)[tuple(map(shape, arguments))]
    return annotation


def is_textual(kind: Any) -> bool:
    return kind is UUID or hasattr(kind, "parse")


def _mirror(original: type) -> type:
    hints = get_type_hints(original)
    fields: list[Any] = [(each.name, shape(hints[each.name])) for each in dataclasses.fields(original)]
    if any(map(_may_be_unreadable, hints.values())):
        fields.append(("unreadable", tuple[Gap, ...], ()))
    described = inspect.getdoc(original) or ""
    namespace = {"__doc__": None if described.startswith(f"{original.__name__}(") else described}
    mirror = msgspec.defstruct(original.__name__, fields, namespace=namespace)
    _originals[mirror] = original
    return mirror


def _may_be_unreadable(annotation: Any) -> bool:
    return annotation is Unreadable or any(map(_may_be_unreadable, get_args(annotation)))


def lower(value: Any) -> Any:
    """A result in its `shape`."""
    if isinstance(value, list | tuple):
        return list(map(lower, value))
    if not dataclasses.is_dataclass(value):
        return value
    gaps: list[Gap] = []
    fields = {each.name: blank(getattr(value, each.name), (each.name,), gaps) for each in dataclasses.fields(value)}
    kind: Any = type(value)
    return shape(kind)(**fields, **({"unreadable": gaps} if gaps else {}))


def lift(value: Any) -> Any:
    """Undo `lower`."""
    if isinstance(value, list | tuple):
        return type(value)(map(lift, value))
    if type(value) not in _originals:
        return value
    fields = msgspec.structs.asdict(value)
    gaps = fields.pop("unreadable", ())
    return _originals[type(value)](**fill({name: lift(each) for name, each in fields.items()}, gaps))
