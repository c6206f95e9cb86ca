"""What the desk did in a period. It names officers, and no subject."""

import io
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from cenotaph.errors import InputError
from cenotaph.governance.declarations import OWN
from cenotaph.governance.gate import Gate
from cenotaph.governance.intents import Case
from cenotaph.log.events import EPOCH, moment
from cenotaph.privacy import documents
from cenotaph.privacy.ledger import HOUSEKEEPING
from cenotaph.privacy.legible import counted
from cenotaph.privacy.requests import Register
from cenotaph.proofs.control import Access, Hold, Intent, Release, Removal
from cenotaph.proofs.fold import Topic

_READS = {
    f"{OWN}export": "Exported a person's data",
    f"{OWN}find": "Searched all content",
    f"{OWN}show": "Looked a person up",
}
_NAMES_A_READ = re.compile("|".join(map(re.escape, _READS)).encode())


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    what: str
    start: date
    by: str | None = None
    due: date | None = None
    end: date | None = None
    status: str = ""
    late: bool = False

    @property
    def days(self) -> int | None:
        return (self.end - self.start).days if self.end else None


@dataclass(frozen=True, slots=True)
class DeskReport:
    tenant: str
    since: date
    until: date
    made: datetime
    requests: tuple[Line, ...]
    """Those that were open at any time in the period, as they stand now."""
    holds: tuple[Line, ...]
    removals: tuple[Line, ...]
    reads: tuple[Line, ...]

    @property
    def median_days(self) -> float | None:
        days = [line.days for line in self.requests if line.days is not None]
        return statistics.median(days) if days else None

    def to_html(self) -> str:
        return documents.template("report.html").render(it=self)

    def to_csv(self) -> str:
        out = io.StringIO(newline="")
        documents.write_csv(out, self._rows())
        return out.getvalue()

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        yield "section", "number", "what", "by", "from", "due", "until", "days", "status", "late"
        for section in ("requests", "holds", "removals", "reads"):
            for it in getattr(self, section):
                yield (
                    section,
                    it.number,
                    it.what,
                    it.by,
                    it.start,
                    it.due,
                    it.end,
                    it.days,
                    it.status,
                    "yes" if it.late else "",
                )


def report(gate: Gate, register: Register, since: date, until: date | None) -> DeskReport:
    """Both days are included, in UTC."""
    journal, now = gate.journal()
    records, today = gate.log.records, moment(now).date()
    until = until or today
    if until < since:
        raise InputError("the period ends before it starts")
    first, end = (
        1 + records.count_before("time", (datetime.combine(day, time(), UTC) - EPOCH) // timedelta(microseconds=1))
        for day in (since, min(until, today) + timedelta(1))
    )

    def by(actor: int) -> str | None:
        name = journal.name(actor)
        return name if name is None or isinstance(name, str) else f"person no. {actor} (name erased)"

    requests = [
        Line(
            it.number,
            f"{it.right.capitalize()} ({it.regime.upper()})",
            it.received,
            None,
            it.due,
            it.closed,
            it.status + (f": {it.grounds}" if it.grounds else ""),
            (it.closed or today) > it.due,
        )
        for it in register.list()
        if it.received <= until and (it.closed or until) >= since
    ]
    entries = journal.all(Topic.HOLD_ON.of())
    released = {body.hold: moment(record.time).date() for record, body in entries if isinstance(body, Release)}
    holds = []
    for record, hold in (entry for entry in entries if isinstance(entry.body, Hold)):
        start, ended = moment(record.time).date(), released.get(record.position)
        if start <= until and (ended or until) >= since:
            what = f"On a {hold.on}" + (f" ({hold.purpose})" if hold.purpose else "")
            late = not ended and hold.review is not None and hold.review < today
            holds.append(
                Line(
                    record.position,
                    what,
                    start,
                    by(record.shape.actor),
                    hold.review,
                    ended,
                    "released" if ended else "in force",
                    late,
                )
            )
    removals, reads = [], []
    for record, removal in journal.view.state.each(Removal, first - 1, end):
        if removal.cause not in HOUSEKEEPING:
            scope = counted(removal.events, "event") + (f", {removal.kept:,} kept" if removal.kept else "")
            removals.append(
                Line(
                    record.position,
                    removal.cause.capitalize(),
                    moment(record.time).date(),
                    by(record.shape.actor),
                    status=scope,
                )
            )
    intents = records.scan(first - 1, min(end, journal.at + 1), type=Intent.kind, payloads=False)
    for case in Case.each_at(journal, (each.position for each in intents if _NAMES_A_READ.search(each.detail))):
        if what := _READS.get(case.body.action, ""):
            day = moment(case.record.time).date()
            reads.append(Line(case.position, what, day, by(case.actor), status=case.status(now)))
    for record in records.scan(first - 1, min(end, journal.at + 1), type=Access.kind):
        access = journal.view.state.body(record, Access)
        what = f"Read {access.what}" + (f" ({len(access.positions):,})" if access.positions else "")
        reads.append(
            Line(record.position, what, moment(record.time).date(), by(record.shape.actor), status="succeeded")
        )
    reads.sort(key=lambda line: line.number)
    return DeskReport(gate.log.tenant, since, until, moment(now), *map(tuple, (requests, holds, removals, reads)))
