"""The fields that readers follow. Anyone can append an event of the vocabulary's types, so each is checked."""

import re
from collections.abc import Callable
from typing import Any

from cenotaph.log.events import Erased, Unreadable
from cenotaph.privacy.masking import MASK

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _id(value: Any) -> bool:
    return isinstance(value, str) and _UUID.fullmatch(value) is not None


def _position(value: Any) -> bool:
    return type(value) is int and value >= 0


def _word(value: Any) -> bool:
    return isinstance(value, str) and value.isidentifier()


def _positions(value: Any) -> bool:
    return isinstance(value, list) and all(map(_position, value))


def _citation(value: Any) -> bool:
    return isinstance(value, dict) and all(
        _positions(each) if name == "memories" else each is None or _position(each) for name, each in value.items()
    )


_SOUND: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("ref", "within", "parent", "from_step", "intent", "earlier"), _id),
    **dict.fromkeys(("setup_at", "seen", "through", "first", "last"), _position),
    **dict.fromkeys(("status", "role", "kind"), _word),
    **dict.fromkeys(("sources", "memories"), _positions),
    "needs": lambda value: isinstance(value, list) and all(map(_id, value)),
    "importance": lambda value: isinstance(value, int | float),
    "context": _citation,
}


def checked(fields: dict[str, Any]) -> dict[str, Any]:
    """Without the links that lead nowhere. One that a redaction took for its text is `Erased`."""
    broken = {
        name: Erased() if MASK in str(value) else None
        for name in _SOUND.keys() & fields.keys()
        if not ((value := fields[name]) is None or isinstance(value, Unreadable) or _SOUND[name](value))
    }
    return fields | broken if broken else fields
