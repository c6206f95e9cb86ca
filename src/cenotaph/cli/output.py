"""Printing. Results go to standard output, all else to standard error, and users' text stays text."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any, TypeVar

import click

from cenotaph.privacy.legible import counted as counted
from cenotaph.privacy.legible import visible

T = TypeVar("T")

# Spaces that are wide or do not break, and the joiners that scripts and emoji need.
_ORDINARY = re.compile("([\xa0\u202f\u3000]|[\u200c\u200d\ufe0f]{1,2})")
_JSON = "cenotaph.json"
_DELETE = 0x7F
_MEASURED_ROWS = 200
_WIDEST_COLUMN = 40
_NARROWEST_LAST_COLUMN = 24


def inert(text: str) -> str:
    """Spell out what a terminal would act on, or draw as nothing. Inside JSON, the result means the same."""
    if text.isascii() and text.isprintable():
        return text
    shown: list[str] = []
    for n, piece in enumerate(_ORDINARY.split(text)):
        # After an ASCII character, a joiner does nothing but hide.
        ordinary = n % 2 and (piece.isspace() or not shown[-1][-1:].isascii())
        shown.append(piece if ordinary else visible(piece))
    return "".join(shown)


def say(text: str) -> None:
    click.echo(inert(text))


def note(text: str) -> None:
    click.echo(inert(text), err=True)


def note_approval(intent: object) -> None:
    note(f"Someone else can approve it with: cenotaph approvals grant {intent} --reason TEXT")


def when(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def readable(value: Any) -> str | None:
    """A name or a list of names, any of which may be erased."""
    from cenotaph.log.events import Unreadable

    if isinstance(value, Unreadable):
        return f"[{type(value).__name__.lower()}]"
    return ", ".join(filter(None, map(readable, value))) or None if isinstance(value, tuple) else value


def to_json(value: Any) -> str:
    import msgspec

    try:
        return inert(msgspec.json.encode(value).decode())
    except UnicodeEncodeError:
        return inert(json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":")))


def json_lines(values: Iterable[Any]) -> None:
    from msgspec.json import encode

    write = sys.stdout.buffer.write
    for value in values:
        try:
            line = encode(value)
        except UnicodeEncodeError:
            line = to_json(value).encode()
        # JSON has escaped every other ASCII character that is not printable.
        if not line.isascii() or _DELETE in line:
            line = inert(line.decode()).encode()
        write(line + b"\n")


def choose_json(context: click.Context, _: click.Parameter, given: bool) -> None:
    context.meta[_JSON] = given


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get(_JSON))


def result(value: Any, *lines: str | None) -> None:
    """A command's outcome: the value with --json, and otherwise those lines that are not empty."""
    if wants_json():
        json_lines([value])
    else:
        for line in filter(None, lines):
            say(line)


def listing(values: Iterable[T], headings: Sequence[str], row: Callable[[T], Sequence[object]]) -> None:
    """A line of JSON for each value with --json, and otherwise a table."""
    if wants_json():
        json_lines(values)
    else:
        table(headings, map(row, values))


def fields(value: Any, **others: Any) -> dict[str, Any]:
    """A result's own fields as JSON values, after these."""
    import msgspec

    return {**others, **msgspec.to_builtins(value)}


def facts(pairs: dict[str, object], show: Callable[[str], None] = say) -> None:
    for line in labelled(pairs):
        show(line)


def labelled(pairs: dict[str, object]) -> list[str]:
    """A line for each value that is not None."""
    shown = {label: f"{it:,}" if type(it) is int else it for label, it in pairs.items() if it is not None}
    width = max(map(len, shown))
    return [f"{label:<{width}}  {value}" for label, value in shown.items()]


def _cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _width(lengths: list[int]) -> int:
    """A few long cells stick out of their column. Where most are long, the column is as wide as they are."""
    return min(max(lengths), max(_WIDEST_COLUMN, sorted(lengths)[len(lengths) // 2]))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows as they come, in columns measured on the first few.

    On a terminal, lines are cut to fit, and a last column that has no room gets a line of its own.
    """
    remaining = iter(rows)
    first = list(islice(remaining, _MEASURED_ROWS))
    if not first:
        note("Nothing to show.")
        return
    numeric = [type(cell) is int for cell in first[0]]
    widths = [_width([_cells(inert(str(row[n]))) for row in (headings, *first)]) for n in range(len(headings))]
    limit = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    folded = limit and sum(width + 2 for width in widths[:-1]) + min(widths[-1], _NARROWEST_LAST_COLUMN) > limit
    for row in chain([headings], first, remaining):
        cells = []
        for cell, width, right in zip(map(inert, map(str, row)), widths, numeric, strict=True):
            padding = " " * (width - _cells(cell))
            cells.append(padding + cell if right else cell + padding)
        for shown in (cells[:-1], ["", cells[-1]]) if folded else (cells,):
            line = "  ".join(shown).rstrip()
            if limit and _cells(line[: 2 * limit]) > limit:
                from rich.cells import set_cell_size

                line = set_cell_size(line[: 2 * limit], limit - 1) + "…"
            sys.stdout.write((click.style(line, bold=True) if limit and row is headings else line) + "\n")


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """A bar on standard error, where that is a terminal. It pulses until the total is known."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
