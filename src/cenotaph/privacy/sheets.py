"""Finding the table in a CSV file as spreadsheets save it: its separator, its header and the column of people."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from cenotaph.errors import InputError
from cenotaph.privacy.cells import (
    is_heading,
    is_identifier,
    is_value,
    names_identifier,
    same,
)

_SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'"?sep=([^\n"])"?[,;\t| ]*(?:\n|\Z)', re.IGNORECASE)
_PADDING = " \t\n\u00a0\u2007\u202f\u3000\u200b\u200e\u200f\ufeff"
_SAVE_AS = 'save it from the spreadsheet as "CSV UTF-8"'


class Line(NamedTuple):
    number: int
    cells: list[str]

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    @property
    def filled(self) -> list[int]:
        return [index for index, cell in enumerate(self.cells) if cell]


def read_text(file: Path) -> str:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; {_SAVE_AS}") from None
    if "\0" in text:
        raise InputError(f"{file} is not UTF-8 text; {_SAVE_AS}")
    return text


def clean(cell: str) -> str:
    cell = cell.strip(_PADDING)
    # Exports write ="007" to keep a spreadsheet from dropping the zeros.
    return found[1] if (found := re.fullmatch(r'="([^"]*)"', cell)) else cell


def _split(text: str, separator: str) -> tuple[list[Line], int | None]:
    """Return the lines that are not blank, and the row of a quote that is never closed."""
    try:
        # Strict mode would refuse padding after a quote. An open quote shows by swallowing the added blank line.
        records = list(csv.reader(io.StringIO(text + "\n\n"), delimiter=separator, skipinitialspace=True))
    except csv.Error:
        raise InputError(f"a cell is too long, perhaps for lack of a closing quote; {_SAVE_AS}") from None
    lines = (Line(number, [clean(cell) for cell in cells]) for number, cells in enumerate(records, 1))
    return [line for line in lines if any(line.cells)], len(records) if records[-1] else None


def find_table(text: str, name: str | None) -> tuple[list[Line], Line | None]:
    """Split by the separator that gives a header, and the most rows as wide as it."""
    separators = _SEPARATORS
    if declared := _DECLARED.match(text):
        # A spreadsheet hides this line, and does not count it.
        separators, text = declared[1], text[declared.end() :]
    readings = []
    for separator in separators:
        lines, unclosed = _split(text, separator)
        header = _header(lines, name)
        widths = Counter(len(line.cells) for line in lines if len(line.cells) > 1)
        # Under a lone header, a bar is part of the identifier, as in auth0|123.
        plausible = not (header and len(header.cells) == 1 and separator == "|")
        fit = bool(header), widths[len(header.cells)] if header else 0, plausible, max(widths.values(), default=0)
        readings.append((fit, lines, header, unclosed))
    _, lines, header, unclosed = max(readings, key=lambda reading: reading[0])
    if unclosed:
        raise InputError(f"row {unclosed} opens a quote that is never closed")
    if not lines:
        raise InputError("the list is empty")
    return lines, header


def has_data(line: Line) -> bool:
    # One digit is not enough, because of headers such as Address2.
    return any(is_value(cell) and not re.fullmatch(r"[^\d@]+\d", cell) for cell in line.cells)


def _header(lines: list[Line], name: str | None) -> Line | None:
    worded = [line for line in lines if not has_data(line)]
    tests: list[tuple[list[Line], Callable[[str], bool]]]
    if name:
        tests = [(among, lambda cell: same(cell, name)) for among in (worded, lines)]
    else:
        # Below people, a word such as "Notes" starts a footer.
        top = takewhile(lambda line: not is_identifier(line.cells[line.filled[0]]), lines)
        tests = [(worded, names_identifier), ([line for line in top if not has_data(line)], is_heading)]
    for among, test in tests:
        found = [line for line in among if any(map(test, line.cells))]
        if not found:
            continue
        # A lone "Subjects" with the real header right under it is a title.
        lone = len(found[0].filled) == 1
        return found[1] if lone and found[1:] and lines.index(found[1]) == lines.index(found[0]) + 1 else found[0]
    return None


def choose_column(lines: list[Line], header: Line | None, name: str | None, number: int | None) -> int:
    table = [line for line in lines if header is None or line.number >= header.number]
    if number:
        if any(line.cell(number - 1) for line in table):
            return number - 1
        cause = f"column {number} is empty"
    elif header and (name or len(header.filled) > 1 or names_identifier(header.cells[header.filled[0]])):
        found = [i for i, cell in enumerate(header.cells) if (same(cell, name) if name else names_identifier(cell))]
        if len(found) == 1:
            return found[0]
        cause = "several columns could hold the identifier" if found else "no header clearly names an identifier"
    elif name:
        cause = "no header has that name"
    elif 2 * sum(len(line.filled) > 1 for line in table) < len(table):
        return header.filled[0] if header else Counter(line.filled[0] for line in table).most_common(1)[0][0]
    else:
        cause = "no header clearly names an identifier"
    shown = header or _header(lines, None) or max(lines, key=lambda line: len(line.filled))
    if has_data(shown):
        # These cells are someone's data, which errors never carry.
        raise InputError(f"{cause}; add a header row, or pass --column with a number from 1 to {shown.filled[-1] + 1}")
    headers = ", ".join(f"{index + 1} {shown.cells[index]!r}" for index in shown.filled)
    raise InputError(f"{cause}; row {shown.number} has {headers}; pass --column with a header or its number")
