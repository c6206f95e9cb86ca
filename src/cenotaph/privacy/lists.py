"""Reading the people to forget from a CSV file. Erasure is irreversible, so what is doubtful is reported, not used."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from cenotaph.errors import InputError

_SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'"?sep=([^\n"])"?[,;\t| ]*(?:\n|\Z)', re.IGNORECASE)
_PADDING = " \t\n\u00a0\u2007\u202f\u3000\u200b\u200e\u200f\ufeff"
_SAVE_AS = 'save it from the spreadsheet as "CSV UTF-8"'
_SAMPLE = 50
"""How many rows a cell is compared with, to tell whether it is of their kind."""

# Headers are matched in lower case, without spaces or punctuation.
_PERSON = "(?:(?:data)?subject|user|customer|cust|client|member|person|account)"
_EMAIL_HEADER = re.compile(rf"(?:{_PERSON}|contact|primary|work)?e?mail(?:addr|add?ress|id)?(?:e?s)?")
_ID_HEADER = re.compile(rf"(?:(?:data)?subject|username|uid|{_PERSON}(?:id|identifier|uuid|number|no|nr|num|ref))s?")
# These mark a header row, but in a file of several columns they may as well be about the request.
_OTHER_HEADER = re.compile(
    rf"(?:{_PERSON}|(?:request|ticket)?id|identifier|uuid|(?:full|first|last)?name|people|phone(?:number)?|date"
    r"|ref(?:erence)?|reason|note|status)s?"
)

_EMAIL = re.compile(r"[^\s@<>,;:]+@[^\s@<>,;:]+")
_NUMBER = re.compile(r"\+?[\d ()-]+")
_DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){1,2})(?:[ T]\d\d?:.*)?"
    r"|\d\d?-(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:-\d+)?"
)
_RETYPE = "format the column as text and enter it again"
_FAULTS = [
    (re.compile(pattern, re.IGNORECASE | re.DOTALL), problem)
    for pattern, problem in [
        (r"[-+]?\d(?:[.,]\d+e[-+]?|e[-+])\d+", f"a spreadsheet rounded the identifier; {_RETYPE}"),
        # Spreadsheets keep 15 digits of a number.
        (r"[1-9]\d{14}0+", f"a spreadsheet may have replaced the last digits with zeros; {_RETYPE}"),
        (r"\d+[.,]0+|\d{1,3}(?:[,.'\u00a0\u202f]\d{3})+(?:[.,]00?)?", f"it is formatted as a number; {_RETYPE}"),
        (_DATE.pattern, f"it is a date, or a spreadsheet made it one; {_RETYPE}"),
        (r"#+|#N/A|#[A-Z/0]+[!?]|Err:\d+|[='].*", "it is a formula, an error or a text marker; enter the plain value"),
        (r"[\W_]+|n/a|null|none|unknown|tbd|true|false", "it is a placeholder, not an identifier"),
        (r"(?:(?:grand |sub)?total|sum|count)(?:[ :].*)?|# .*", "it looks like a total or a note"),
        (r".*(?:</?[a-z]+/?>|&[a-z]{2,6}(?:;|$)).*", "the cell holds HTML; enter the plain value"),
        (r".*(?:[;\t\n].*|@.*@.*|\|)", "the cell seems to hold several values; give each a row"),
    ]
]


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


class _Line(NamedTuple):
    number: int
    cells: list[str]

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    @property
    def filled(self) -> list[int]:
        return [index for index, cell in enumerate(self.cells) if cell]


def read_list(file: str | Path, column: str | None = None) -> SubjectList:
    """Return the rows of a CSV file, other than blank ones, the header and the titles above it.

    `column` is a header in any case, or a number from 1. By default it is the one that names an identifier.

    Raises:
        InputError: The file cannot be read, or it is not clear which cells are people.
    """
    wanted = _clean(column) if column is not None else None
    number = int(wanted) if wanted and wanted.isdecimal() else None
    if wanted == "" or number == 0:
        raise InputError("--column takes a header, or a number from 1")
    name = wanted if number is None else None
    lines, header = _table(_text(Path(file)), name)
    if header and number and not _is_heading(header.cell(number - 1)) and sum(map(_is_heading, header.cells)) < 2:
        # One such word in another column may be a value, as in "ada,email".
        header = None
    index = _choose(lines, header, name, number)
    if header is None:
        return SubjectList(None, _without_header(lines, index))
    return SubjectList(header.cell(index) or None, _under_header(lines, header, index))


def _text(file: Path) -> str:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; {_SAVE_AS}") from None
    if "\0" in text:
        raise InputError(f"{file} is not UTF-8 text; {_SAVE_AS}")
    return text


def _clean(cell: str) -> str:
    cell = cell.strip(_PADDING)
    # Exports write ="007" to keep a spreadsheet from dropping the zeros.
    return found[1] if (found := re.fullmatch(r'="([^"]*)"', cell)) else cell


def _split(text: str, separator: str) -> tuple[list[_Line], int | None]:
    """Return the lines that are not blank, and the row of a quote that is never closed."""
    try:
        # Strict mode would refuse padding after a quote. An open quote shows by swallowing the added blank line.
        records = list(csv.reader(io.StringIO(text + "\n\n"), delimiter=separator, skipinitialspace=True))
    except csv.Error:
        raise InputError(f"a cell is too long, perhaps for lack of a closing quote; {_SAVE_AS}") from None
    lines = (_Line(number, [_clean(cell) for cell in cells]) for number, cells in enumerate(records, 1))
    return [line for line in lines if any(line.cells)], len(records) if records[-1] else None


def _table(text: str, name: str | None) -> tuple[list[_Line], _Line | None]:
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


def _word(cell: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", cell.casefold().replace("#", "no")) if "@" not in cell else ""


def _names_identifier(cell: str) -> bool:
    word = _word(cell)
    return bool(_EMAIL_HEADER.fullmatch(word) or _ID_HEADER.fullmatch(word))


def _is_heading(cell: str) -> bool:
    return _names_identifier(cell) or bool(_OTHER_HEADER.fullmatch(_word(cell)))


def _is_value(cell: str) -> bool:
    """Say whether a cell is plainly not words: an address, or a code with digits in it."""
    if re.fullmatch(r"(?i)(?:sheet|column|col|table|field)_?\d+", cell):
        return False
    coded = re.search(r"\d", cell) and (" " not in cell or _NUMBER.fullmatch(cell))
    return bool(coded or _EMAIL.fullmatch(cell))


def _is_identifier(cell: str) -> bool:
    return _is_value(cell) and not _DATE.fullmatch(cell)


def _has_data(line: _Line) -> bool:
    # One digit is not enough, because of headers such as Address2.
    return any(_is_value(cell) and not re.fullmatch(r"[^\d@]+\d", cell) for cell in line.cells)


def _same(cell: str, other: str) -> bool:
    return (
        unicodedata.normalize("NFC", cell).casefold().split() == unicodedata.normalize("NFC", other).casefold().split()
    )


def _header(lines: list[_Line], name: str | None) -> _Line | None:
    worded = [line for line in lines if not _has_data(line)]
    tests: list[tuple[list[_Line], Callable[[str], bool]]]
    if name:
        tests = [(among, lambda cell: _same(cell, name)) for among in (worded, lines)]
    else:
        # Below people, a word such as "Notes" starts a footer.
        top = takewhile(lambda line: not _is_identifier(line.cells[line.filled[0]]), lines)
        tests = [(worded, _names_identifier), ([line for line in top if not _has_data(line)], _is_heading)]
    for among, test in tests:
        found = [line for line in among if any(map(test, line.cells))]
        if not found:
            continue
        # A lone "Subjects" with the real header right under it is a title.
        lone = len(found[0].filled) == 1
        return found[1] if lone and found[1:] and lines.index(found[1]) == lines.index(found[0]) + 1 else found[0]
    return None


def _choose(lines: list[_Line], header: _Line | None, name: str | None, number: int | None) -> int:
    table = [line for line in lines if header is None or line.number >= header.number]
    if number:
        if any(line.cell(number - 1) for line in table):
            return number - 1
        cause = f"column {number} is empty"
    elif header and (name or len(header.filled) > 1 or _names_identifier(header.cells[header.filled[0]])):
        found = [i for i, cell in enumerate(header.cells) if (_same(cell, name) if name else _names_identifier(cell))]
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
    if _has_data(shown):
        # These cells are someone's data, which errors never carry.
        raise InputError(f"{cause}; add a header row, or pass --column with a number from 1 to {shown.filled[-1] + 1}")
    headers = ", ".join(f"{index + 1} {shown.cells[index]!r}" for index in shown.filled)
    raise InputError(f"{cause}; row {shown.number} has {headers}; pass --column with a header or its number")


def _alike(one: str, other: str) -> bool:
    """Say whether two identifiers could come from one scheme."""
    if "@" in one or "@" in other:
        return "@" in one and "@" in other
    if len(one) == len(other) and re.sub(r"[^\W_]", "", one) == re.sub(r"[^\W_]", "", other):
        return one.isdecimal() == other.isdecimal()
    year = re.fullmatch(r"20\d\d", one)
    return not year and re.sub(r"\d+", "0", one) == re.sub(r"\d+", "0", other)


def _under_header(lines: list[_Line], header: _Line, index: int) -> list[Row]:
    def repeats(line: _Line) -> bool:
        return line.filled == header.filled and all(_same(line.cells[i], header.cells[i]) for i in line.filled)

    body = [line for line in lines if line.number > header.number and not repeats(line)]
    for line, below in zip(body, [*body[1:], _Line(0, [])], strict=False):
        # "Email" can also be a value, say of a column "Channel", but then no addresses stand under it.
        heads = any(_names_identifier(cell) and _is_value(below.cell(i)) for i, cell in enumerate(line.cells))
        if (heads or _names_identifier(line.cell(index))) and not _has_data(line):
            raise InputError(
                f"rows {header.number} and {line.number} both look like headers; keep one table in the file, "
                "or pass --column with a header that only the lower row has"
            )
    # Sorting a sheet can move its header down among the people.
    strays = [
        Row(line.number, None, "it is above the header; move it below if it is a person")
        for line in lines
        if line.number < header.number
        and _is_value(line.cell(index))
        and not line.cells[0].endswith(":")
        and (not body or any(_alike(line.cell(index), other.cell(index)) for other in body[:_SAMPLE]))
    ]
    word = _word(header.cell(index))
    # A subject or a user name can be any word. Among numbers, a word is a second line of the header, or a note.
    coded = not re.search("subject|name", word) and 2 * sum(_is_value(line.cell(index)) for line in body) > len(body)
    return strays + _rows(body, index, len(header.cells), coded=coded, addresses=bool(_EMAIL_HEADER.fullmatch(word)))


def _without_header(lines: list[_Line], index: int) -> list[Row]:
    """Nothing marks where titles end, so the list starts at the first cell that cannot be one."""
    values = [line.cell(index) for line in lines]
    for start, value in enumerate(values):
        if not _is_identifier(value):
            continue
        if (
            "@" in value
            or start == len(values) - 1
            or any(_alike(value, other) for other in values[start + 1 : start + _SAMPLE])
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


def _rows(lines: list[_Line], index: int, width: int, *, coded: bool, addresses: bool = False) -> list[Row]:
    values = [value for line in lines if (value := line.cell(index))]
    phrases_are_usual = 2 * sum(map(_is_phrase, values)) > len(values)

    def problem(line: _Line) -> str | None:
        value = line.cell(index)
        if not value:
            return "the row has no identifier"
        if fault := next((fault for pattern, fault in _FAULTS if pattern.fullmatch(value)), None):
            return fault
        if line.filled[-1] >= width:
            return "the row has more cells than the table has columns; put quotes around a cell with a separator"
        if not value.isprintable() or "\ufffd" in value:
            return "the identifier has an invisible or damaged character; type it again"
        if addresses and not _EMAIL.fullmatch(value):
            return "it is not one plain e-mail address"
        if not _is_value(value) and (coded or _is_heading(value) or (_is_phrase(value) and not phrases_are_usual)):
            return "it looks like a title or a note, unlike the other identifiers"
        return None

    judged = ((line, problem(line)) for line in lines)
    return [Row(line.number, None if fault else line.cell(index), fault) for line, fault in judged]


def _is_phrase(value: str) -> bool:
    return " " in value and not _NUMBER.fullmatch(value)
