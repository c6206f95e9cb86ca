"""Which records a read wants, found a page at a time by the best index for them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from typing import Any, TypedDict
from uuid import UUID

from cenotaph.errors import CorruptError, InputError
from cenotaph.log import drafts, names
from cenotaph.log.events import EPOCH, Types
from cenotaph.log.log import Log
from cenotaph.log.view import View
from cenotaph.proofs.control import is_control
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import Record, decode_layout, to_record
from cenotaph.storage import tables
from cenotaph.storage.database import Rows
from cenotaph.storage.records import END, PAGE, Records

Source = tuple[str, Any]
"""An indexed column and a value in it."""

_FEW_SOURCES = 64


class Selection(TypedDict, total=False):
    subject: str | None
    type: Types
    correlation_id: UUID | str | None


class Topics(Selection, total=False):
    stream: str | None


class Filters(Selection, total=False):
    before: int | None
    since: datetime | None
    until: datetime | None
    backwards: bool
    limit: int | None
    control: bool
    raw: bool


@dataclass(slots=True)
class Query:
    """`after` and `before` are versions when there is a stream, and positions otherwise."""

    stream: str | None = None
    after: int = 0
    before: int | None = None
    subject: str | None = None
    types: Collection[str] | None = None
    correlation_id: UUID | str | None = None
    since: datetime | None = None
    until: datetime | None = None
    backwards: bool = False
    limit: int | None = None
    control: bool = False

    def __post_init__(self) -> None:
        for bound in (self.after, *(each for each in (self.before, self.limit) if each is not None)):
            if not (isinstance(bound, int) and 0 <= bound <= END):
                raise InputError("after, before and limit must be whole numbers, not negative")
        for moment in (self.since, self.until):
            if moment is not None and not (isinstance(moment, datetime) and moment.tzinfo):
                raise InputError("since and until must be datetimes with a time zone")
        if self.stream is not None:
            names.stream_number(names.text(self.stream, "stream's name"))
        if self.subject is not None:
            self.subject = names.subject(self.subject)
        if self.correlation_id is not None:
            drafts.identifier(self.correlation_id, "correlation id")
        if self.types is not None:
            self.types = list(self.types) if isinstance(self.types, Iterable) else [self.types]
        for kind in self.types or ():
            names.code(kind.removeprefix("$") if isinstance(kind, str) else kind, "type")


def stream_number(view: View, name: str) -> int | None:
    number = names.stream_number(name)
    if number is not None:
        return None if is_control(number) else number
    entry = view.entry("stream", name)
    return entry.position if entry else None


def _stored_id(view: View, reference: UUID | str, what: str) -> bytes | None:
    value = drafts.identifier(reference, what)
    if isinstance(value, bytes):
        return value
    entry = view.entry("id", value)
    return names.token(entry.id) if entry else None


def position_of(view: View, reference: UUID | str) -> int | None:
    stored = _stored_id(view, reference, "event id")
    return next((record.position for record in view.records.with_ids([stored] if stored else []).values()), None)


def key_sources(keys: Collection[bytes]) -> list[Source]:
    return [source for key in keys for source in (("key_id", key), ("topic", Topic.KEY_USED.of(key)))]


def merged(records: Records, sources: list[Source], after: int, before: int, backwards: bool) -> Iterator[list[int]]:
    """Pages of the positions that any of the sources lists."""
    if len(sources) > _FEW_SOURCES:
        yield from _merged_at_once(records, sources, after, before, backwards)
        return
    while sources:
        found = {source: records.positions(*source, after, before, backwards) for source in sources}
        page = sorted({position for each in found.values() for position in each}, reverse=backwards)[:PAGE]
        if not page:
            return
        yield page
        after, before = (after, page[-1]) if backwards else (page[-1], before)
        sources = [s for s, each in found.items() if len(each) == PAGE or (each and after < each[-1] < before)]


def _merged_at_once(records: Records, sources: list[Source], after: int, before: int, back: bool) -> list[list[int]]:
    """Paging each of thousands of sources would take a query for every source and page."""
    found: set[int] = set()
    for name in {name for name, _ in sources}:
        table, values = tables.marks if name == "topic" else tables.events, (v for n, v in sources if n == name)
        found.update(at for (at,) in records.among(table, name, values, "position") if after < at < before)
    ordered = sorted(found, reverse=back)
    return [ordered[start : start + PAGE] for start in range(0, len(ordered), PAGE)]


def sealed_under(records: Records, keys: Collection[bytes], after: int, before: int) -> Iterator[list[Record]]:
    """Pages of the records, control records too, that have a part under one of these keys."""
    for positions in merged(records, key_sources(keys), after, before, backwards=False):
        for rows in records.pages(positions=positions):
            yield list(map(to_record, rows))


def select(log: Log, query: Query) -> Iterator[tuple[View, Rows]]:
    """Pages of rows, each with a view of its time. No transaction is held between them."""
    used = log.last_view
    pages = _pages(used, query)
    first = next(pages, [])
    view = log.view(first[0][-1] if first else None)
    if view is not used:
        # The query's names were resolved by an older view, and an erasure may have unlisted them since.
        pages = _pages(view, query)
        first = next(pages, [])
    for rows in chain([first], pages) if first else ():
        view = log.view(rows[0][-1])
        yield view, current(view, rows)


def current(view: View, rows: Rows) -> Rows:
    """The rows, fetched again if the view is newer: it knows nothing of parts whose purge is complete."""
    if view.generation <= rows[0][-1]:
        return rows
    again = {row[0]: row for page in view.records.pages(positions=[it[0] for it in rows], whole=False) for row in page}
    if len(again) < len(rows):
        raise CorruptError("the record is missing", min(row[0] for row in rows if row[0] not in again))
    return [again[row[0]] for row in rows]


def _pages(view: View, query: Query) -> Iterator[Rows]:
    records = view.records
    # Every condition is a test on rows. One of them also chooses the index.
    tests: list[Callable[[tuple[Any, ...]], bool]] = []
    column: dict[str, Any] = {}
    sources: list[Source] = []
    if query.types is not None:
        types = set(query.types)
        tests.append(lambda row: row[5] in types)
        sources = [("type", kind) for kind in types]
        column = dict(sources) if len(types) == 1 else {}
        if not types:
            return
    if query.subject is not None:
        keys = {key.id for key in view.person_keys(query.subject)}
        tests.append(lambda row: not keys.isdisjoint(decode_layout(row[7]).keys()))
        column, sources = {}, key_sources(keys)
        if not keys:
            return
    if query.correlation_id is not None:
        if not (value := _stored_id(view, query.correlation_id, "correlation id")):
            return
        tests.append(lambda row: row[6] == value)
        column = {"correlation": value}
    after, before = query.after, END if query.before is None else query.before
    first = records.first_since(_microseconds(query.since)) if query.since else 1
    end = records.first_since(_microseconds(query.until)) if query.until else END
    if query.stream is None:
        after, before = max(after, first - 1), min(before, end)
    elif number := stream_number(view, query.stream):
        column = {"stream": number}
        if query.since or query.until:
            tests.append(lambda row: first <= row[0] < end)
    else:
        return
    size = PAGE if query.limit is None else max(1, min(PAGE, query.limit))
    listed: Iterable[list[int] | None] = [None]
    if sources and not column:
        before = before if query.backwards else min(before, _end(records, column))
        listed = merged(records, sources, after, before, query.backwards)
    for positions in listed:
        for rows in _walk(records, query, after, before, size, positions, column):
            for test in tests:
                rows = list(filter(test, rows))
            if rows:
                yield rows


def _walk(
    records: Records,
    query: Query,
    after: int,
    before: int,
    size: int,
    positions: list[int] | None,
    column: Any,
) -> Iterator[Rows]:
    cursor = 2 if "stream" in column else 0
    more, ended = True, positions is not None
    while more:
        rows, more = records.page(
            after,
            before,
            size,
            backwards=query.backwards,
            users_only=not (query.control or cursor),
            whole=False,
            positions=positions,
            **column,
        )
        # Tests may leave a first small page short of the limit.
        size = min(PAGE, 8 * size)
        if more and query.backwards:
            before = rows[-1][cursor]
        elif more:
            after = rows[-1][cursor]
            if not ended:
                before, ended = min(before, _end(records, column)), True
        yield rows


def _end(records: Records, column: dict[str, Any]) -> int:
    """A read ends where the log did when it began, even if its caller appends as it goes."""
    if "stream" in column:
        return records.version(column["stream"]) + 1
    return records.size() + 1


def _microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)
