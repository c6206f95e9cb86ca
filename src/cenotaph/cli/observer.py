"""The screen of `observe`."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import DataTable, Footer, Static

from cenotaph.agents import Activity, Backend, RunInfo
from cenotaph.agents.entries import shown
from cenotaph.cli.output import inert, readable, when
from cenotaph.errors import CenotaphError
from cenotaph.governance.evidence import Proposal
from cenotaph.integrations.watch import Watch

_POLL_SECONDS = 0.5
_CELL, _DETAIL, _STEPS = 200, 100_000, 500
_NAME = 28

_COLUMNS = {
    "runs": ("Status", "Updated (UTC)", "Events", "Run", "Program", "About"),
    "steps": ("Status", "Kind", "Name", "Latest"),
    "approvals": ("Intent", "Action", "By", "Approvals", "Expires (UTC)", "Arguments"),
}
_TITLES = {"runs": "Runs", "steps": "Steps", "approvals": "Waiting approvals"}
_COLOURS = {
    status: colour
    for colour, statuses in {
        "green": ("completed", "done"),
        "yellow": ("waiting", "in_doubt", "started"),
        "red": ("failed", "denied"),
    }.items()
    for status in statuses
}


class Row(NamedTuple):
    key: int
    cells: Sequence[object]
    details: dict[str, object]


def _text(value: object, limit: int, style: str = "") -> Text:
    """Textual parses markup in a string and never in a `Text`."""
    whole = "" if value is None else shown(value)
    return Text(inert(whole[:limit]) + "…" * (len(whole) > limit), style)


def _cells(first: object, *rest: object) -> list[Text]:
    middle = (_text(cell, _NAME) for cell in rest[:-1])
    return [_text(first, _NAME, _COLOURS.get(str(first), "")), *middle, _text(rest[-1], _CELL)]


def _run(run: RunInfo) -> Row:
    about = readable(run.subjects)
    return Row(
        run.position,
        (run.status, when(run.updated), run.events, run.name, run.program, about),
        {"Run": run.name, "Id": str(run.id), "About": about, "Started": when(run.started)}
        | {"Forked from": run.parent and str(run.parent), "Waits for": run.intent and str(run.intent)},
    )


def _step(activity: Activity) -> Row:
    name = "  " * activity.depth + shown(activity.name or "")
    return Row(
        activity.start.position,
        (
            activity.status,
            activity.kind,
            name,
            "(replayed) " * bool(activity.last.known("replayed")) + activity.last.text,
        ),
        {f"{entry.position} {entry.title}": entry.text for entry in (activity.start, *activity.later)},
    )


def _approval(intent: Proposal) -> Row:
    count, expires = f"{intent.approvals} of {intent.quorum}", intent.expires and when(intent.expires)
    return Row(
        intent.position,
        (intent.position, intent.action, intent.actor, count, expires, intent.arguments),
        {"Action": intent.action, "Arguments": intent.arguments, "Resources": readable(intent.resources)}
        | {"About": readable(intent.subjects), "Reason": intent.reason, "Why": intent.why}
        | {"To decide": f"cenotaph approvals grant|deny {intent.position} --reason TEXT"},
    )


class Observer(App[None]):
    ENABLE_COMMAND_PALETTE = False  # It can save a screenshot, which no erasure would reach.
    BINDINGS: ClassVar[list[BindingType]] = [
        ("q", "quit", "Quit"),
        Binding("tab", "focus_next", "Next pane", priority=True),
    ]
    CSS = """
    DataTable, VerticalScroll {
        height: 1fr; background: $background; scrollbar-size: 0 1;
        border-top: solid $primary; border-title-color: $text; border-title-style: bold;
    }
    DataTable:focus, VerticalScroll:focus { border-top: solid $accent; border-title-color: $accent; }
    #runs, #approvals { height: auto; max-height: 25%; }
    #steps { height: 1.3fr; }
    Static { padding: 0 1; }
    """

    def __init__(self, store: Backend, limit: int) -> None:
        super().__init__()
        self._new_watch = partial(Watch, store, limit)
        self._watched = self._new_watch()
        self._rows: dict[str, list[Row]] = {name: [] for name in _COLUMNS}
        self._pane = "runs"
        self._polling = asyncio.Lock()
        self._wake = asyncio.Event()

    def compose(self) -> ComposeResult:
        yield Static(id="status")
        for name, title in _TITLES.items():
            table: DataTable[Text] = DataTable(id=name, cursor_type="row", cursor_foreground_priority="renderable")
            table.border_title = title
            yield table
        with VerticalScroll() as pane:
            pane.border_title = "Details"
            yield Static(id="details")
        yield Footer()

    def on_mount(self) -> None:
        self.run_worker(self._follow())

    async def _follow(self) -> None:
        while True:
            self._wake.clear()
            await self.poll()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), _POLL_SECONDS)

    async def poll(self) -> None:
        async with self._polling:
            chosen = self._chosen("runs")
            try:
                rows, status = await asyncio.to_thread(self._read, chosen.key if chosen else None)
            except Exception as error:  # noqa: BLE001 - Textual would print it with every local variable
                # An erasure could go unnoticed now, so nothing stays on the screen.
                cause = error if isinstance(error, CenotaphError) else f"an unexpected {type(error).__name__}"
                self._watched, rows = self._new_watch(), {name: [] for name in _COLUMNS}
                status = Text(inert(f"The log cannot be read: {cause}. Trying again."), "bold red")
            self.query_one("#status", Static).update(status)
            for name, new in rows.items():
                self._fill(name, new)
            self._show_details()

    def _read(self, run: int | None) -> tuple[dict[str, list[Row]], Text]:
        watch = self._watched
        before = watch.position, watch.chosen, watch.approvals
        watch.update(run)
        status = Text(f"Cenotaph, live at position {watch.position:,}", "bold")
        if before == (watch.position, watch.chosen, watch.approvals):
            return {}, status
        activities = [*watch.chosen.activities.values()] if watch.chosen else []
        return {
            "runs": list(map(_run, watch.runs)),
            "steps": list(map(_step, activities[-_STEPS:])),
            "approvals": list(map(_approval, watch.approvals)),
        }, status

    def _chosen(self, name: str) -> Row | None:
        rows, at = self._rows[name], self.query_one(f"#{name}", DataTable).cursor_row
        return rows[at] if 0 <= at < len(rows) else None

    def _fill(self, name: str, rows: list[Row]) -> None:
        table, chosen = self.query_one(f"#{name}", DataTable), self._chosen(name)
        if rows == self._rows[name] and table.columns:
            return
        # Steps come at the bottom, and the cursor follows them unless it was moved up.
        following = name == "steps" and chosen in self._rows[name][-1:]
        self._rows[name] = rows
        lines = [_cells(*row.cells) for row in rows]
        table.clear(columns=True)
        # Textual measures columns later, and a paint that comes before that stays on the screen, cut short.
        for at, heading in enumerate(_COLUMNS[name]):
            table.add_column(heading, width=max([len(heading), *(line[at].cell_len for line in lines)]))
        table.add_rows(lines)
        same = (at for at, row in enumerate(rows) if chosen and row.key == chosen.key and not following)
        table.move_cursor(row=next(same, len(rows) - 1 if name == "steps" else 0))

    def _show_details(self) -> None:
        row = self._chosen(self._pane)
        facts = [(label, value) for label, value in (row.details if row else {}).items() if value is not None]
        width = max((len(label) for label, _ in facts), default=0)
        lines = (
            Text.assemble((inert(label).ljust(width + 2), "bold"), _text(value, _DETAIL)) for label, value in facts
        )
        self.query_one("#details", Static).update(Text("\n").join(lines))

    def on_data_table_row_highlighted(self) -> None:
        self._show_details()
        self._wake.set()

    def on_descendant_focus(self) -> None:
        if self.focused and self.focused.id in _COLUMNS:
            self._pane = self.focused.id
            self._show_details()
