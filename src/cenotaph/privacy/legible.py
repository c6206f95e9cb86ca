"""Showing a person all of a text, so that they see everything that they approve."""

import json
import re
from collections.abc import Iterator
from itertools import groupby

# Printable to Python, and drawn as nothing: the rest of the default-ignorable characters, and blank braille.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def runs(text: str) -> Iterator[tuple[bool, str]]:
    """The text in pieces, each with whether it hides: it has no width, looks like a space, or reorders its line."""
    if text.isprintable() and not _BLANK.search(text):
        yield False, text
        return
    for hides, characters in groupby(text, lambda each: not each.isprintable() or bool(_BLANK.match(each))):
        yield hides, "".join(characters)


def visible(text: str) -> str:
    """With what hides spelt as JSON escapes."""
    return "".join(json.dumps(piece)[1:-1] if hides else piece for hides, piece in runs(text))
