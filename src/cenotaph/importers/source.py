"""JSON records from a stream of any size, as JSON Lines or as one array, each with its line."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from cenotaph.errors import InputError

MAX_RECORD = 256 * 2**20
_CHUNK = 2**20

_NOT_BLANK = re.compile(r"[^\s\ufeff]")
_LAST_COMMA = re.compile(r",\s*[]}]\Z")
# Decoding with `surrogateescape` leaves bytes that are not UTF-8 as these. JSON's own escapes are still ASCII here.
_UNDECODED = re.compile(r"[\udc80-\udcff]")
_NO_OBJECT = "a record must be a JSON object, in { }: remove any comment, heading or code fence"
_decode = json.JSONDecoder().raw_decode


def where(line: int, number: int) -> str:
    """Where the numbered record starts. Its line says too little when others share it."""
    return f"line {line}" if number <= line else f"line {line}, record {number:,}"


class _Scanner:
    def __init__(self, text: TextIO) -> None:
        self._text, self._buffer, self._at = text, "", 0
        self.line, self._number = 1, 0

    def error(self, cause: str) -> InputError:
        return InputError(f"{where(self.line, self._number)}: {cause}")

    def _fill(self) -> bool:
        rest = self._buffer[self._at :]
        if len(rest) > MAX_RECORD:
            raise self.error(f"the record is longer than {MAX_RECORD:,} characters")
        more = self._text.read(max(_CHUNK, len(rest)))
        self._buffer, self._at = rest + more, 0
        if not more.isascii() and (bad := _UNDECODED.search(self._buffer)):
            line = self.line + self._buffer.count("\n", 0, bad.start())
            raise InputError(f"line {line}: the text is not UTF-8; save the file as UTF-8")
        return bool(more)

    def peek(self) -> str:
        """The next character that is not blank; none at the end."""
        while True:
            found = _NOT_BLANK.search(self._buffer, self._at)
            to = found.start() if found else len(self._buffer)
            self.line += self._buffer.count("\n", self._at, to)
            self._at = to
            if found or not self._fill():
                return found[0] if found else ""

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def record(self, first: str) -> tuple[int, dict[str, Any]]:
        """`first` is what `peek` gave."""
        self._number += 1
        if first != "{":
            raise self.error(_NO_OBJECT if first else "the file ends where a record should be")
        line = self.line
        while True:
            try:
                value, end = _decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so an error with a line break after it is not from a buffer cut short.
                at = line + self._buffer.count("\n", self._at, error.pos)
                if "\n" in self._buffer[error.pos :] or not self._fill():
                    later = "" if at == line else f" on line {at}"
                    cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
                    if _LAST_COMMA.search(self._buffer, self._at, error.pos + 1):
                        cause = "there is a comma before a closing bracket"
                    raise self.error(f"the record is not valid JSON: {cause}{later}") from None
            except (RecursionError, ValueError):
                raise self.error("the record is nested too deep, or has too long a number") from None
            else:
                self.line, self._at = line + self._buffer.count("\n", self._at, end), end
                return line, value


def records(text: TextIO) -> Iterator[tuple[int, dict[str, Any]]]:
    scanner = _Scanner(text)
    if not scanner.take("["):
        while first := scanner.peek():
            yield scanner.record(first)
        return
    if not scanner.take("]"):
        yield scanner.record(scanner.peek())
        while scanner.take(","):
            if scanner.peek() == "]":
                raise scanner.error("JSON allows no comma after the last record")
            yield scanner.record(scanner.peek())
        if not scanner.take("]"):
            raise scanner.error("the array needs a comma or its closing bracket here")
    if scanner.peek():
        raise scanner.error("there is more after the end of the array")
