"""Text for people to read. All of it is shown, so that they see everything that they approve."""

import json
import re
from collections.abc import Iterator
from itertools import groupby

# Printable to Python, and drawn as nothing: the rest of the default-ignorable characters, and blank braille.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _hides(text: str) -> bool:
    return not text.isprintable() or bool(_BLANK.search(text))


def runs(text: str) -> Iterator[tuple[bool, str]]:
    """The text in pieces, each with whether it hides: it has no width, looks like a space, or reorders its line."""
    if not _hides(text):
        yield False, text
        return
    for hides, characters in groupby(text, set(filter(_hides, set(text))).__contains__):
        yield hides, "".join(characters)


def visible(text: str) -> str:
    """With what hides spelt as JSON escapes."""
    if not _hides(text):
        return text
    return text.translate({ord(each): json.dumps(each)[1:-1] for each in set(text) if _hides(each)})
