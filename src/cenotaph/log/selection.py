"""Which records a read wants, found a page at a time by the best index for them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from typing import Any, NamedTuple, TypedDict
from uuid import UUID

from cenotaph.errors import CorruptError, InputError
from cenotaph.log import drafts, names
from cenotaph.log.events import EPOCH, Types
from cenotaph.log.indexes import Source, key_sources, narrowest
from cenotaph.log.log import Log
from cenotaph.log.view import View
from cenotaph.proofs.control import is_control
from cenotaph.proofs.record import decode_layout
from cenotaph.storage.database import Rows
from cenotaph.storage.records import END, PAGE, Records

_WORTH, _PATIENCE = 8, 64
"""A record that a read gives makes up for this many that it fetches, and it may fetch this many more for nothing."""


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


class _Condition(NamedTuple):
    sources: list[Source]
    """Where the indexes list the records that meet it. With none, no record does."""
    test: Callable[[Any], bool]


def _conditions(view: View, query: Query) -> list[_Condition]:
    """Those that usually leave the fewest records come first."""
    found = []
    if query.stream is not None:
        number = stream_number(view, query.stream)
        found.append(_Condition([("stream", number)] if number else [], lambda row: row[1] == number))
    if query.correlation_id is not None:
        value = _stored_id(view, query.correlation_id, "correlation id")
        found.append(_Condition([("correlation", value)] if value else [], lambda row: row[6] == value))
    if query.subject is not None:
        keys = {key.id for key in view.person_keys(query.subject)}
        found.append(_Condition(key_sources(keys), lambda row: not keys.isdisjoint(decode_layout(row[7]).keys())))
    if query.types is not None:
        types = set(query.types)
        found.append(_Condition([("type", kind) for kind in types], lambda row: row[5] in types))
    return found


def _meeting(conditions: list[_Condition], rows: Rows) -> Rows:
    for condition in conditions:
        rows = [*filter(condition.test, rows)]
    return rows


def _pages(view: View, query: Query) -> Iterator[Rows]:
    """One index is walked for as long as enough of its records meet the other conditions. Then all are compared."""
    conditions = _conditions(view, query)
    sources = [condition.sources for condition in conditions]
    if not all(sources):
        return
    leading = sources[0] if sources else []
    rest = _Range(view.records, query, None if query.stream is None else leading[0][1])
    if len(leading) <= 1:
        wasted = 0
        for rows in rest.walk(dict(leading)):
            if kept := _meeting(conditions[1:], rows):
                yield kept
            wasted = max(0, wasted + len(rows) - _WORTH * len(kept))
            if wasted >= _PATIENCE and rest.more:
                break
        else:
            return
    for positions in narrowest(view.records, sources, *rest.as_positions(), query.backwards):
        for rows in rest.walk({}, positions):
            if kept := _meeting(conditions, rows):
                yield kept


class _Range:
    """What a read has yet to cover. In a stream, its bounds are versions."""

    def __init__(self, records: Records, query: Query, stream: int | None) -> None:
        self._records, self._query, self._stream = records, query, stream
        self._after, self._before = query.after, END if query.before is None else query.before
        if query.since:
            self._after = max(self._after, records.count_before("time", _microseconds(query.since), stream))
        if query.until:
            self._before = min(self._before, records.count_before("time", _microseconds(query.until), stream) + 1)
        self._size = PAGE if query.limit is None else max(1, min(PAGE, query.limit))
        self._ended = query.backwards
        self.more = True

    def walk(self, column: dict[str, Any], positions: list[int] | None = None) -> Iterator[Rows]:
        backwards, cursor = self._query.backwards, 2 if self._stream else 0
        self.more = True
        while self.more:
            rows, self.more = self._records.page(
                self._after,
                self._before,
                self._size,
                backwards=backwards,
                users_only=not (self._query.control or cursor),
                whole=False,
                positions=positions,
                **column,
            )
            # Other conditions may leave a first small page short of the limit.
            self._size = min(PAGE, 8 * self._size)
            if self.more and backwards:
                self._before = rows[-1][cursor]
            elif self.more:
                self._after = rows[-1][cursor]
                self._end()
            yield rows

    def _end(self) -> None:
        """A read ends where the log did when it began, even if its caller appends as it goes."""
        if not self._ended:
            last = self._records.version(self._stream) if self._stream else self._records.size()
            self._before, self._ended = min(self._before, last + 1), True

    def as_positions(self) -> tuple[int, int]:
        """Leave the stream's own order, if there is one, for the log's."""
        self._end()
        if stream := self._stream:
            after, last = (self._records.position_at(stream, version) for version in (self._after, self._before - 1))
            self._after, self._before, self._stream = after, last + 1, None
        return self._after, self._before


def _microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)
