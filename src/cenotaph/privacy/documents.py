"""Pages and spreadsheets for people. In both, users' text stays text."""

import csv
import json
from collections.abc import Iterable
from datetime import UTC
from functools import cache
from typing import TYPE_CHECKING, Any, TextIO

from cenotaph.privacy.legible import counted

if TYPE_CHECKING:
    from jinja2 import Template


@cache
def template(name: str) -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(loader=PackageLoader("cenotaph.privacy"), autoescape=True, undefined=StrictUndefined)
    templates.filters["when"] = lambda time: f"{time.astimezone(UTC):%-d %B %Y, %H:%M:%S} UTC"
    templates.filters["day"] = lambda day: f"{day.day} {day:%B %Y}"
    templates.filters["counted"] = counted
    templates.filters["text"] = as_text
    return templates.get_template(name)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _cell(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    if isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r", "\n"))
    ):
        return f"'{value}"
    return "" if value is None else value


def write_csv(out: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    """`out` must not translate line ends. The BOM tells spreadsheets that it is UTF-8."""
    out.write("\ufeff")
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
