"""JSON records from a stream of any size, as JSON Lines or as one array, each with its line."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from cenotaph.errors import InputError

MAX_RECORD = 256 * 2**20
_CHUNK = 2**20

_BLANK = re.compile(r"[\s\ufeff]*")
# Decoding with `surrogateescape` leaves bytes that are not UTF-8 as these. JSON's own escapes are still ASCII here.
_UNDECODED = re.compile(r"[\udc80-\udcff]")
_decode = json.JSONDecoder().raw_decode


class _Scanner:
    def __init__(self, text: TextIO) -> None:
        self._text, self._buffer, self._at = text, "", 0
        self.line = 1

    def _fill(self) -> bool:
        rest = self._buffer[self._at :]
        if len(rest) > MAX_RECORD:
            raise InputError(f"line {self.line}: the record is longer than {MAX_RECORD:,} characters")
        more = self._text.read(max(_CHUNK, len(rest)))
        self._buffer, self._at = rest + more, 0
        if not more.isascii() and (bad := _UNDECODED.search(self._buffer)):
            line = self.line + self._buffer.count("\n", 0, bad.start())
            raise InputError(f"line {line}: the text is not UTF-8; save the file as UTF-8")
        return bool(more)

    def _advance(self, to: int) -> None:
        self.line += self._buffer.count("\n", self._at, to)
        self._at = to

    def peek(self) -> str:
        """The next character that is not blank; none at the end."""
        while True:
            blank = _BLANK.match(self._buffer, self._at)
            self._advance(blank.end() if blank else self._at)
            if self._at < len(self._buffer) or not self._fill():
                return self._buffer[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def record(self) -> tuple[int, dict[str, Any]]:
        if (first := self.peek()) != "{":
            found = "a record must be a JSON object" if first else "the file ends where a record should be"
            raise InputError(f"line {self.line}: {found}")
        line = self.line
        while True:
            try:
                value, end = _decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so an error with a line break after it is not from a buffer cut short.
                at = line + self._buffer.count("\n", self._at, error.pos)
                if "\n" in self._buffer[error.pos :] or not self._fill():
                    where = "" if at == line else f" on line {at}"
                    cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
                    raise InputError(f"line {line}: the record is not valid JSON: {cause}{where}") from None
            except (RecursionError, ValueError):
                raise InputError(f"line {line}: the record is nested too deep, or has too long a number") from None
            else:
                self._advance(end)
                return line, value


def records(text: TextIO) -> Iterator[tuple[int, dict[str, Any]]]:
    scanner = _Scanner(text)
    if not scanner.take("["):
        while scanner.peek():
            yield scanner.record()
        return
    if not scanner.take("]"):
        yield scanner.record()
        while scanner.take(","):
            yield scanner.record()
        if not scanner.take("]"):
            raise InputError(f"line {scanner.line}: the array needs a comma or its closing bracket here")
    if scanner.peek():
        raise InputError(f"line {scanner.line}: there is more after the end of the array")
