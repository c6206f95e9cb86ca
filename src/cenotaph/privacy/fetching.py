"""The two ways in which the desk finds records without reading the whole log."""

from collections.abc import Collection, Iterable, Iterator

from cenotaph.governance.intents import Case
from cenotaph.governance.journal import Journal
from cenotaph.log.indexes import sealed_under
from cenotaph.proofs.control import Intent
from cenotaph.proofs.record import Record
from cenotaph.storage.records import PAGE, Records


def records_at(records: Records, positions: Iterable[int]) -> Iterator[list[Record]]:
    """In the log's order, a page at a time."""
    ordered = sorted(positions)
    for start in range(0, len(ordered), PAGE):
        for rows in records.pages(positions=ordered[start : start + PAGE]):
            yield list(map(Record._make, rows))


def cases_under(journal: Journal, keys: Collection[bytes]) -> list[Case]:
    """The intents that are sealed under any of these keys."""
    pages = sealed_under(journal.view.records, keys, 0, journal.at + 1)
    return [*Case.each_at(journal, (it.position for page in pages for it in page if it.type == Intent.kind))]
