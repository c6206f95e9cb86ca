"""Positions from the indexes, a page at a time: those that any of several values has, and the fewest that will do."""

from collections.abc import Collection, Iterator
from operator import itemgetter
from typing import Any

from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import Record, to_record
from cenotaph.storage import tables
from cenotaph.storage.records import PAGE, Records

Source = tuple[str, Any]
"""An indexed column and a value in it."""

_FEW_SOURCES = 64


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


def narrowest(
    records: Records, conditions: list[list[Source]], after: int, before: int, backwards: bool
) -> Iterator[list[int]]:
    """Pages that hold every position that all conditions list. Each is from the condition that gets furthest."""
    first = conditions[0]
    others = [sources for sources in conditions[1:] if len(sources) <= _FEW_SOURCES]
    if not others or len(first) > _FEW_SOURCES:
        yield from merged(records, first, after, before, backwards)
        return
    while True:
        pages = []
        for sources in (first, *others):
            pages.append(page := next(merged(records, sources, after, before, backwards), []))
            if len(page) < PAGE:
                yield from filter(None, [page])
                return
        yield (page := (min if backwards else max)(pages, key=itemgetter(-1)))
        after, before = (after, page[-1]) if backwards else (page[-1], before)


def sealed_under(records: Records, keys: Collection[bytes], after: int, before: int) -> Iterator[list[Record]]:
    """Pages of the records, control records too, that have a part under one of these keys."""
    for positions in merged(records, key_sources(keys), after, before, backwards=False):
        for rows in records.pages(positions=positions):
            yield list(map(to_record, rows))
