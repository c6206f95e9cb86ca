"""Reading the people to forget from a CSV file. Erasure is irreversible, so what is doubtful is reported, not used."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from cenotaph.errors import InputError
from cenotaph.privacy.cells import (
    EMAIL,
    EMAIL_HEADER,
    FAULTS,
    alike,
    header_word,
    is_heading,
    is_identifier,
    is_phrase,
    is_value,
    names_identifier,
    same,
)
from cenotaph.privacy.sheets import Line, choose_column, clean, find_table, has_data, read_text

_SAMPLE = 50
"""How many rows a cell is compared with, to tell whether it is of their kind."""


@dataclass(frozen=True)
class Row:
    """One row of the list. It has a subject or a problem, never both."""

    number: int
    """As a spreadsheet numbers it."""
    subject: str | None
    problem: str | None


@dataclass(frozen=True)
class SubjectList:
    column: str | None
    """The header of the column that was read, if it has one."""
    rows: list[Row]


def read_list(file: str | Path, column: str | None = None) -> SubjectList:
    """Return the rows of a CSV file, other than blank ones, the header and the titles above it.

    `column` is a header in any case, or a number from 1. By default it is the one that names an identifier.

    Raises:
        InputError: The file cannot be read, or it is not clear which cells are people.
    """
    wanted = clean(column) if column is not None else None
    number = int(wanted) if wanted and wanted.isdecimal() else None
    if wanted == "" or number == 0:
        raise InputError("--column takes a header, or a number from 1")
    name = wanted if number is None else None
    lines, header = find_table(read_text(Path(file)), name)
    if header and number and not is_heading(header.cell(number - 1)) and sum(map(is_heading, header.cells)) < 2:
        # One such word in another column may be a value, as in "ada,email".
        header = None
    index = choose_column(lines, header, name, number)
    if header is None:
        return SubjectList(None, _without_header(lines, index))
    return SubjectList(header.cell(index) or None, _under_header(lines, header, index))


def _under_header(lines: list[Line], header: Line, index: int) -> list[Row]:
    def repeats(line: Line) -> bool:
        return line.filled == header.filled and all(same(line.cells[i], header.cells[i]) for i in line.filled)

    body = [line for line in lines if line.number > header.number and not repeats(line)]
    for line, below in zip(body, [*body[1:], Line(0, [])], strict=False):
        # "Email" can also be a value, say of a column "Channel", but then no addresses stand under it.
        heads = any(names_identifier(cell) and is_value(below.cell(i)) for i, cell in enumerate(line.cells))
        if (heads or names_identifier(line.cell(index))) and not has_data(line):
            raise InputError(
                f"rows {header.number} and {line.number} both look like headers; keep one table in the file, "
                "or pass --column with a header that only the lower row has"
            )
    # Sorting a sheet can move its header down among the people.
    strays = [
        Row(line.number, None, "it is above the header; move it below if it is a person")
        for line in lines
        if line.number < header.number
        and is_value(line.cell(index))
        and not line.cells[0].endswith(":")
        and (not body or any(alike(line.cell(index), other.cell(index)) for other in body[:_SAMPLE]))
    ]
    word = header_word(header.cell(index))
    # A subject or a user name can be any word. Among numbers, a word is a second line of the header, or a note.
    coded = not re.search("subject|name", word) and 2 * sum(is_value(line.cell(index)) for line in body) > len(body)
    return strays + _rows(body, index, len(header.cells), coded=coded, addresses=bool(EMAIL_HEADER.fullmatch(word)))


def _without_header(lines: list[Line], index: int) -> list[Row]:
    """Nothing marks where titles end, so the list starts at the first cell that cannot be one."""
    values = [line.cell(index) for line in lines]
    for start, value in enumerate(values):
        if not is_identifier(value):
            continue
        if (
            "@" in value
            or start == len(values) - 1
            or any(alike(value, other) for other in values[start + 1 : start + _SAMPLE])
        ):
            break
    else:
        raise InputError(
            "without a header, a title cannot be told from a person; "
            "put 'subject' above the first person, or pass --column with the header that is there"
        )
    doubt = "it may be a title or a header; if it is a person, put 'subject' in a row above it"
    [(width, _)] = Counter(len(line.cells) for line in lines[start:]).most_common(1)
    return [Row(line.number, None, doubt) for line in lines[:start]] + _rows(lines[start:], index, width, coded=True)


def _rows(lines: list[Line], index: int, width: int, *, coded: bool, addresses: bool = False) -> list[Row]:
    values = [value for line in lines if (value := line.cell(index))]
    phrases_are_usual = 2 * sum(map(is_phrase, values)) > len(values)

    def problem(line: Line) -> str | None:
        value = line.cell(index)
        if not value:
            return "the row has no identifier"
        if fault := next((fault for pattern, fault in FAULTS if pattern.fullmatch(value)), None):
            return fault
        if line.filled[-1] >= width:
            return "the row has more cells than the table has columns; put quotes around a cell with a separator"
        if not value.isprintable() or "\ufffd" in value:
            return "the identifier has an invisible or damaged character; type it again"
        if addresses and not EMAIL.fullmatch(value):
            return "it is not one plain e-mail address"
        if not is_value(value) and (coded or is_heading(value) or (is_phrase(value) and not phrases_are_usual)):
            return "it looks like a title or a note, unlike the other identifiers"
        return None

    judged = ((line, problem(line)) for line in lines)
    return [Row(line.number, None if fault else line.cell(index), fault) for line, fault in judged]
