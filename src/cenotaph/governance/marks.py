"""The marks of one view, remembered. Those up to a position never change, so none is ever out of date."""

import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from cenotaph.log.state import Marked
from cenotaph.log.view import View
from cenotaph.storage import tables
from cenotaph.storage.records import PAGE, Records

_CAPACITY = 200_000
_LONGEST_CATCH_UP = 10_000
_FIRST_PAGE = 8
_LARGEST_KEPT_PART = 1024


class Marks:
    """Every mark after `since` and up to `until`, and the earlier ones that were asked for."""

    def __init__(self, records: Records, since: int) -> None:
        self._records, self.since, self.until = records, since, since
        self.written: dict[int, Marked] = {}
        """Records that this process committed, and so need not fetch."""
        self._recent: dict[bytes, list[int]] = {}
        self._earlier: dict[tuple[bytes, int], list[int]] = {}
        self._last: dict[bytes, int] = {}
        """The last of a topic's earlier marks, or 0."""
        self.fetched: set[int] = set()
        """The subjects and resources whose topics were fetched ahead."""
        self._size = 0
        self._lock = threading.Lock()

    @classmethod
    def of(cls, view: View, at: int) -> "Marks":
        """The view's own, brought up to `at` with one statement at most."""
        marks: Marks | None = view.memo.get(cls)
        if marks is None or marks.spent() or at > marks.until + _LONGEST_CATCH_UP:
            marks = view.memo[cls] = cls(view.records, at)
        return marks.reach(at) if at >= marks.since else cls(view.records, at)

    def spent(self) -> bool:
        return self._size > _CAPACITY

    def reach(self, at: int) -> "Marks":
        if at > (after := self.until):
            self.extend(after, at, self._records.between(tables.marks, "position", after, at, "topic", "position"))
        return self

    def extend(self, after: int, last: int, marks: Iterable[tuple[bytes, int]], own: Iterable[Marked] = ()) -> None:
        """Take in all the marks of the committed records after `after` and up to `last`, in order."""
        with self._lock:
            if after <= self.until < last:
                for topic, position in marks:
                    if position > self.until:
                        self._recent.setdefault(topic, []).append(position)
                        self._size += 1
                self.until = last
            self.written |= {each.record.position: each for each in own if len(each.record.parts) < _LARGEST_KEPT_PART}

    def fetch_last(self, topics: list[bytes]) -> list[int]:
        """Find the last earlier mark of many topics in one statement, and return the positions."""
        topics = [topic for topic in topics if topic not in self._last]
        found = self._records.last_marks(topics, self.since + 1)
        self._last |= dict.fromkeys(topics, 0) | found
        self._size += len(topics)
        return [*found.values()]

    def fetch_all(self, topics: list[bytes]) -> list[int]:
        """The same for all their earlier marks, where a topic has only a few."""
        pages: dict[bytes, list[int]] = {it: [] for it in topics if (it, self.since + 1) not in self._earlier}
        for topic, at in sorted(self._records.among(tables.marks, "topic", pages, "topic", "position"), reverse=True):
            if at <= self.since:
                pages[topic].append(at)
        self._earlier |= {(topic, self.since + 1): page for topic, page in pages.items()}
        self._size += len(pages)
        return [at for page in pages.values() for at in page]

    def last(self, topic: bytes, at: int, born: int) -> int:
        """The first that `backwards` would give, or 0."""
        recent = self._recent.get(topic)
        if recent is None:
            if born >= self.since:
                return 0
            if topic in self._last:
                return self._last[topic]
        elif recent[-1] <= at:
            return recent[-1]
        return next(self.backwards(topic, at, born), 0)

    def backwards(self, topic: bytes, at: int, born: int) -> Iterator[int]:
        """The positions up to `at`, newest first. Nothing can be about a record before it is `born`."""
        if recent := self._recent.get(topic):
            for index in reversed(range(bisect_right(recent, at))):
                yield recent[index]
        before, limit = self.since + 1, _FIRST_PAGE
        while born < before - 1:
            page = self._earlier.get((topic, before))
            if page is None:
                page = self._earlier[topic, before] = self._records.positions("topic", topic, 0, before, True, limit)
                self._size += 1 + len(page)
            yield from page
            if len(page) < limit:
                return
            before, limit = page[-1], min(PAGE, _FIRST_PAGE * limit)
