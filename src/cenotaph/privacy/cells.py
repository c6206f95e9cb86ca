"""What a spreadsheet's cell looks like: a header, an identifier, or one that the spreadsheet has damaged."""

import re
import unicodedata

# Headers are matched in lower case, without spaces or punctuation.
_PERSON = "(?:(?:data)?subject|user|customer|cust|client|member|person|account)"
EMAIL_HEADER = re.compile(rf"(?:{_PERSON}|contact|primary|work)?e?mail(?:addr|add?ress|id)?(?:e?s)?")
_ID_HEADER = re.compile(rf"(?:(?:data)?subject|username|uid|{_PERSON}(?:id|identifier|uuid|number|no|nr|num|ref))s?")
# These mark a header row, but in a file of several columns they may as well be about the request.
_OTHER_HEADER = re.compile(
    rf"(?:{_PERSON}|(?:request|ticket)?id|identifier|uuid|(?:full|first|last)?name|people|phone(?:number)?|date"
    r"|ref(?:erence)?|reason|note|status)s?"
)

EMAIL = re.compile(r"[^\s@<>,;:]+@[^\s@<>,;:]+")
_NUMBER = re.compile(r"\+?[\d ()-]+")
_DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){1,2})(?:[ T]\d\d?:.*)?"
    r"|\d\d?-(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:-\d+)?"
)
_RETYPE = "format the column as text and enter it again"
FAULTS = [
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


def header_word(cell: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", cell.casefold().replace("#", "no")) if "@" not in cell else ""


def names_identifier(cell: str) -> bool:
    word = header_word(cell)
    return bool(EMAIL_HEADER.fullmatch(word) or _ID_HEADER.fullmatch(word))


def is_heading(cell: str) -> bool:
    return names_identifier(cell) or bool(_OTHER_HEADER.fullmatch(header_word(cell)))


def is_value(cell: str) -> bool:
    """Say whether a cell is plainly not words: an address, or a code with digits in it."""
    if re.fullmatch(r"(?i)(?:sheet|column|col|table|field)_?\d+", cell):
        return False
    coded = re.search(r"\d", cell) and (" " not in cell or _NUMBER.fullmatch(cell))
    return bool(coded or EMAIL.fullmatch(cell))


def is_identifier(cell: str) -> bool:
    return is_value(cell) and not _DATE.fullmatch(cell)


def same(cell: str, other: str) -> bool:
    return (
        unicodedata.normalize("NFC", cell).casefold().split() == unicodedata.normalize("NFC", other).casefold().split()
    )


def alike(one: str, other: str) -> bool:
    """Say whether two identifiers could come from one scheme."""
    if "@" in one or "@" in other:
        return "@" in one and "@" in other
    if len(one) == len(other) and re.sub(r"[^\W_]", "", one) == re.sub(r"[^\W_]", "", other):
        return one.isdecimal() == other.isdecimal()
    year = re.fullmatch(r"20\d\d", one)
    return not year and re.sub(r"\d+", "0", one) == re.sub(r"\d+", "0", other)


def is_phrase(value: str) -> bool:
    return " " in value and not _NUMBER.fullmatch(value)
