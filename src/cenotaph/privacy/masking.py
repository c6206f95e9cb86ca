"""Finding a text in JSON values, and blanking it out."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from typing import Any

from cenotaph.errors import InputError
from cenotaph.log import names

MASK = "[redacted]"
SHORTEST = 2
_AROUND = 40
_WORDS_APART = 4

# Tool results are JSON inside a string, where a full name runs on from one field into the next.
_NEXT_FIELD = r'\\?"\s*,\s*\\?"[\w -]{1,40}\\?"\s*:\s*\\?"'
_BETWEEN_WORDS = rf"(?:(?:\s|\\[nrt])+|{_NEXT_FIELD})"
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32,}", re.IGNORECASE)
_ID_LENGTH = 36
# The only letters beyond ASCII that match one within it when case is ignored.
_LIKE_ASCII = [letter.encode() for letter in "\u0130\u0131\u017f\u212a"]


def _by_chance(match: re.Match[str]) -> bool:
    """Whether it is a piece of a UUID or a hash, as Ada, Ed or 9000 can be."""
    start, end = match.span()
    around = _RANDOM_ID.finditer(match.string, max(0, start - _ID_LENGTH), end + _ID_LENGTH)
    return any(each.start() <= start and end <= each.end() and each.span() != (start, end) for each in around)


def _edge(character: str) -> str:
    """What must not touch this end of a match. Scripts without case are written without spaces."""
    return r"\d" if character.isdigit() else r"[^\W\d_]" if character.lower() != character.upper() else r"[^\s\S]"


def _blank(match: re.Match[str]) -> str:
    """A mask for each field that the match runs through."""
    if _by_chance(match):
        return match[0]
    return MASK + "".join(boundary + MASK for boundary in re.findall(_NEXT_FIELD, match[0]))


class Masker:
    """Matches whole words in any case and spacing, also across neighbouring fields and as JSON escapes them."""

    def __init__(self, texts: Sequence[str] | str) -> None:
        self.texts = sorted(
            {names.text(text, "text").strip() for text in ([texts] if isinstance(texts, str) else texts)}
        )
        if not self.texts or min(map(len, self.texts)) < SHORTEST:
            raise InputError(f"give a text of at least {SHORTEST} characters")
        if any(text.casefold() in MASK for text in self.texts if len(text) > 7):
            raise InputError("that text is the mask itself")
        self._several_words = any(len(text.split()) > 1 for text in self.texts)
        patterns, openings = [], set()
        self._needles: set[bytes] = set()
        for text in sorted(self.texts, key=len, reverse=True):
            forms = {
                unicodedata.normalize(form, each)
                for form in ("NFC", "NFD")
                for each in (text, text.title(), text.upper(), text.lower())
            }
            for form in sorted(forms | {json.dumps(form)[1:-1] for form in forms}, key=len, reverse=True):
                self._needles.add(max(re.findall("[0-9A-Za-z]*", form), key=len).lower().encode())
                openings.add(re.escape(form[0]))
                words = _BETWEEN_WORDS.join(map(re.escape, form.split()))
                patterns.append(rf"(?:(?<!{_edge(text[0])})|(?<=\\[nrt])){words}(?!{_edge(text[-1])}|[\u0300-\u036f])")
        # One look at the first character spares most positions every alternative.
        either = "|".join(dict.fromkeys(patterns))
        self._pattern = re.compile(f"(?=[{''.join(sorted(openings))}])(?:{either})", re.IGNORECASE)

    def may_be_in(self, plaintext: bytes) -> bool:
        """False only if nothing in this JSON can match. Its encoders never escape a letter or a digit of ASCII."""
        if not plaintext.isascii() and any(letter in plaintext for letter in _LIKE_ASCII):
            return True
        return any(map(plaintext.lower().__contains__, self._needles))

    def _spread(self, fields: dict[str, Any]) -> Iterator[list[str]]:
        """The runs of neighbouring fields that together are one of the texts, as a first and a last name are."""
        labels, values = list(fields), list(fields.values())
        for start in range(len(values) - 1) if self._several_words else ():
            for end in range(start + 2, min(len(values), start + _WORDS_APART) + 1):
                run = values[start:end]
                if all(isinstance(each, str) and each for each in run) and self._pattern.fullmatch(" ".join(run)):
                    yield labels[start:end]

    def excerpts(self, value: Any) -> Iterator[str]:
        if isinstance(value, dict):
            yield from (" ".join(value[name] for name in run) for run in self._spread(value))
            value = [*value, *value.values()]
        if isinstance(value, list):
            for item in value:
                yield from self.excerpts(item)
        elif isinstance(value, str) or type(value) is int:
            for match in filterfalse(_by_chance, self._pattern.finditer(text := str(value))):
                yield text[max(0, match.start() - _AROUND) : match.end() + _AROUND]

    def mask(self, value: Any, *, keys: bool = True) -> Any:
        if isinstance(value, dict):
            masked: dict[str, Any] = {}
            spread = {name for run in self._spread(value) for name in run}
            for key, item in value.items():
                name = self.mask(key) if keys else key
                while name != key and (name in masked or name in value):
                    name += "_"
                masked[name] = MASK if key in spread else self.mask(item, keys=keys)
            return masked
        if isinstance(value, list):
            return [self.mask(item, keys=keys) for item in value]
        if (isinstance(value, str) or type(value) is int) and any(self.excerpts(value)):
            return self._pattern.sub(_blank, str(value))
        return value
