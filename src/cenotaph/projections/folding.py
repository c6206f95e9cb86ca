"""Running a fold."""

from typing import Generic, TypeVar

from cenotaph.errors import InputError
from cenotaph.log import names
from cenotaph.log.events import type_names
from cenotaph.log.feed import Feed
from cenotaph.log.selection import Query, stream_number
from cenotaph.log.writer import Writer
from cenotaph.projections.base import Compared, Fold
from cenotaph.projections.snapshots import Snapshots
from cenotaph.proofs.control import Removal

S = TypeVar("S")


class Folding(Generic[S]):
    def __init__(self, fold: Fold[S], feed: Feed, writer: Writer) -> None:
        self.name = fold.name
        self._fold, self._feed, self._records = fold, feed, feed.log.records
        self._snapshots = Snapshots(feed.log, writer, fold.name, fold.fingerprint(feed.schemas))

    def state(self, stream: str | None = None, *, at: int | None = None) -> S:
        """The state of the log or of one stream, now or as of a position. What is erased now is erased then."""
        number = 0 if stream is None else stream_number(self._feed.log.view(), names.text(stream, "stream's name"))
        return self._fold.initial() if number is None else self._run(number, at, kept=True)

    def _run(self, stream: int, at: int | None, *, kept: bool, every: int | None = None) -> S:
        fold = self._fold
        query = Query(f"#{stream}" if stream else None, types=type_names(fold.types))
        while True:
            head = self._records.size()
            if at is not None and not 0 <= at <= head:
                raise InputError(f"the log has no position {at}")
            last = head if at is None else at
            snapshot = self._snapshots.load(stream, last) if kept else None
            state, count = fold.load(snapshot.state) if snapshot else fold.initial(), 0
            for group in self._feed.between(query, snapshot.position if snapshot else 0, last):
                for event in group:
                    state = fold.apply(state, event)
                count += 1
            # Somebody was forgotten on the way, and the state may hold what was read before that.
            if self._records.last(type=Removal.kind, after=head):
                continue
            if at is None and count >= (fold.snapshot_every if every is None else every):
                self._snapshots.save(stream, head, fold.dump(state))
            return state

    def rebuild(self) -> None:
        """Replace its snapshots with ones that are replayed from the start."""
        streams = self._snapshots.streams()
        self._snapshots.clear()
        for stream in streams:
            self._run(stream, None, kept=False, every=0)

    def verify(self) -> Compared:
        """Compare the state by way of each snapshot with a replay, and report the first that differs."""
        while True:
            head = self._records.size()
            pairs = [
                [self._fold.hash(self._run(stream, head, kept=kept)) for kept in (True, False)]
                for stream in sorted({0, *self._snapshots.streams()})
            ]
            if not self._records.last(type=Removal.kind, after=head):
                return Compared(self.name, head, *next((pair for pair in pairs if pair[0] != pair[1]), pairs[0]))
