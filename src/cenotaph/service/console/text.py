"""Users' text on a page. It stays text, cannot reorder what is around it, and hides nothing."""

import json
import re
from typing import Any

from markupsafe import Markup

from cenotaph.log.events import Unreadable
from cenotaph.privacy import legible

_STRING = re.compile(r'("(?:[^"\\]|\\.)*")(:?)')


def _marked(value: str) -> Markup:
    return Markup().join(
        Markup().join(Markup('<mark dir="ltr">U+{:04X}</mark>').format(ord(each)) for each in piece) if hides else piece
        for hides, piece in legible.runs(value)
    )


def _gap(value: Unreadable) -> str:
    return type(value).__name__.lower()


def exact(value: Any) -> Markup:
    """A name or several, of which even a line break is spelt out."""
    if isinstance(value, Unreadable):
        return Markup('<span class="gap">{}</span>').format(_gap(value))
    if isinstance(value, tuple | list):
        return Markup(", ").join(map(exact, value))
    return Markup() if value is None else Markup("<bdi>{}</bdi>").format(_marked(value))


def text(value: Any, limit: int | None = None) -> Markup:
    """Prose, which keeps its lines. With a `limit` it is one line, cut to that many characters or three names."""
    if isinstance(value, tuple | list):
        shown = value[:3] if limit else value
        rest = f" and {len(value) - len(shown):,} more" if len(shown) < len(value) else ""
        return Markup(", ").join(text(each, limit) for each in shown) + rest
    if not isinstance(value, str):
        return exact(value)
    if limit:
        value = re.sub(r"[\r\n\t ]+", " ", value[:limit]) + "…" * (len(value) > limit)
    lines = re.split(r"\r?\n", value.expandtabs(4))
    return Markup("<bdi>{}</bdi>").format(Markup("\n").join(map(_marked, lines)))


def data(value: Any, limit: int | None = None) -> Markup:
    """JSON values as JSON, each string apart from its neighbours."""
    if isinstance(value, Unreadable):
        return Markup("<p>{}</p>").format(exact(value))
    whole = json.dumps(value, ensure_ascii=False, indent=2, default=lambda gap: f"[{_gap(gap)}]")
    shown, end, pieces = whole[:limit], 0, []
    for match in _STRING.finditer(whole):
        if match.start() >= len(shown):
            break
        style = Markup(' class="name"' if match[2] else "")
        string = _marked(shown[match.start() : match.end(1)])
        pieces += [shown[end : match.start()], Markup('<bdi dir="ltr"{}>{}</bdi>').format(style, string)]
        end = match.end(1)
    rest = f"\n… and {len(whole) - len(shown):,} more characters" if len(shown) < len(whole) else ""
    return Markup("<pre>{}</pre>").format(Markup().join([*pieces, shown[end:], rest]))
