"""Verification of a database. It needs no decryption key and writes nothing."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from heapq import merge
from itertools import pairwise

from cenotaph.audit import tree
from cenotaph.audit.contents import Contents
from cenotaph.audit.elsewhere import Elsewhere, cores
from cenotaph.audit.walk import Walk, Walked
from cenotaph.errors import VerificationError
from cenotaph.log.state import State
from cenotaph.proofs.notes import Checkpoint, VerifierKey
from cenotaph.proofs.record import Row
from cenotaph.proofs.trust import Trust, open_leaf
from cenotaph.storage import schema, tables
from cenotaph.storage.records import END, PAGE, Records

Progress = Callable[[int, int], None]
"""Called with how much is done and how much there is."""

Check = Callable[[Sequence[Row], Walked], None]

SEGMENT = 65_536
"""About as many records as are checked in the time that another process takes to start."""

_MOST_CORES = 16


@dataclass(frozen=True, slots=True)
class Report:
    """What a verification that passed has established."""

    log: str
    records: int
    """The size of the log, control records included."""
    events: int
    """How many users' events were checked."""
    since: int
    """Records up to this position were not read again."""
    covered: int
    """The size of the largest checkpoint that came from outside the database."""
    newer: int
    """Records past that checkpoint. They chain, but nothing yet would show if they were rewritten."""
    complete: bool
    """False when there was no such checkpoint, so that truncation and rewriting were not checked."""
    erasures: int
    pending_erasures: int
    purged_parts: int
    restores: tuple[int, ...]
    deep: bool = False
    witnesses: tuple[str, ...] = ()
    timestamp: datetime | None = None


def stored_checkpoint(note: object, size: int | None = None) -> Checkpoint:
    try:
        checkpoint = Checkpoint.parse(str(note))
    except VerificationError as error:
        raise VerificationError(f"a checkpoint in the database is damaged: {error.cause}", size) from None
    if size not in (None, checkpoint.size):
        raise VerificationError("a checkpoint in the database is filed under another size", size)
    return checkpoint


def latest_checkpoint(records: Records) -> Checkpoint | None:
    last = records.last_checkpoint()
    return stored_checkpoint(last[0]) if last else None


def history(records: Records, after: int, last: int) -> Iterator[tuple[Checkpoint, bytes | None]]:
    """The database's checkpoints in a range of sizes, with their timestamps."""
    while rows := records.between(tables.checkpoints, "size", after, last, "size", "note", "timestamp", limit=PAGE):
        for after, note, timestamp in rows:
            yield stored_checkpoint(note, after), timestamp


def verify(
    state: State,
    outside: Collection[Checkpoint] = (),
    *,
    key: VerifierKey | None = None,
    since: Checkpoint | None = None,
    further: Sequence[Check] = (),
    progress: Progress | None = None,
) -> Report:
    """Check every record, and that the log extends each of the `outside` checkpoints.

    Raises:
        VerificationError: With the first bad position and its cause.
    """
    records = state.records
    # Checkpoints are read before the head, so that a writer cannot put one ahead of it.
    own, end = latest_checkpoint(records), records.size()
    if not isinstance(end, int):
        raise VerificationError("a record has a position that is not a number")
    walk = tree.resume(state, since) if since else Walk(state.first_link)
    start, checkpointed = walk.size, own.size if own else 0
    for checkpoint in outside:
        if since and checkpoint.size == start:
            walk.confirm(checkpoint)
    scan = _Scan(state, walk, tuple(outside), key, checkpointed, further)

    def advance(last: int) -> None:
        for _ in scan.until(last):
            if progress:
                progress(walk.size - start, end - start)

    bounds = [*([] if further else _cuts(start, end, checkpointed)), end]
    with ExitStack() as stack:
        place = records.database.url, records.tenant, state.store, state.tenant
        segments = [
            stack.enter_context(closing(Elsewhere(partial(_segment, *place, tuple(outside), checkpointed, *span))))
            for span in pairwise(bounds)
        ]
        advance(bounds[0])
        for segment, last in zip(segments, bounds[1:], strict=True):
            # A segment that fails, or does not fit, is walked again from here, which names the first fault.
            if not ((found := segment.result()) and scan.join(*found)):
                advance(last)
    if progress:
        progress(walk.size - start, end - start)
    _check_identity(walk, outside, key)
    for checkpoint in scan.due(END):
        walk.confirm(checkpoint)
    contents = scan.contents
    contents.strays()
    # Checkpoints that came since are read only to see that each is filed under its own size.
    deque(history(records, checkpointed, END - 1), maxlen=0)
    if key:
        walk.trust.check_key(key)
    covered = max(map(_size, outside), default=0)
    return Report(
        log=walk.trust.name,
        records=walk.size,
        events=walk.events,
        since=start,
        covered=covered,
        newer=walk.size - covered,
        complete=bool(outside),
        erasures=contents.removals.count,
        pending_erasures=len(contents.removals.pending),
        purged_parts=contents.purged,
        restores=tuple(position for position, _ in walk.trust.restores),
    )


_Segment = tuple[Walk, dict[bytes, int], int]
"""A finished walk, the records in it that removals cite, and the number of purged parts."""


class _Scan:
    """Takes a walk, and the checks of what lies outside the hash, along the database."""

    def __init__(
        self,
        state: State,
        walk: Walk,
        outside: Collection[Checkpoint],
        key: VerifierKey | None,
        checkpointed: int,
        further: Sequence[Check] = (),
    ) -> None:
        self._records, self._walk, self._outside, self._key = state.records, walk, outside, key
        self._checkpointed = checkpointed
        self.contents = contents = Contents(state, checkpointed)
        self._checks = [contents.parts, contents.marks, contents.names, contents.nodes, *further]

    def due(self, last: int) -> Iterator[Checkpoint]:
        """The checkpoints that the walk has yet to reach, up to this size."""
        after = self._walk.size
        return merge(
            sorted((each for each in self._outside if (after or -1) < each.size <= last), key=_size),
            (checkpoint for checkpoint, _ in history(self._records, after, min(last, self._checkpointed))),
            key=_size,
        )

    def until(self, last: int) -> Iterator[None]:
        """Check the records up to `last`, a page at each step."""
        walk, start, due = self._walk, self._walk.size, self.due(last)
        upcoming = next(due, None)
        for rows in self._records.pages(start or -END, last + 1):
            walked = Walked()
            failure, at, stop, first = None, 0, 0, walk.size + 1
            try:
                while at < len(rows):
                    stop = min(len(rows), at + upcoming.size - walk.size) if upcoming else len(rows)
                    walk.feed(rows[at:stop], walked)
                    at = stop
                    if first == start + 1:
                        _check_identity(walk, self._outside, self._key)
                    while upcoming and upcoming.size <= walk.size:
                        walk.confirm(upcoming)
                        upcoming = next(due, None)
            except VerificationError as error:
                failure = error
            _run(self._checks, rows[:stop], first, walked, failure)
            yield

    def join(self, walk: Walk, cited: dict[bytes, int], purged: int) -> bool:
        """Go on from the end of a segment, if it took for granted only what was found before it."""
        contents = self.contents
        if not (contents.cited.keys().isdisjoint(cited) and self._walk.join(walk)):
            return False
        contents.cited |= cited
        contents.purged += purged
        return True


def _cuts(start: int, end: int, checkpointed: int) -> list[int]:
    """Where to divide the log among the cores. A segment needs stored tree nodes to start from."""
    work = end - start - SEGMENT
    count = min(cores(), _MOST_CORES, work // SEGMENT)
    # This process takes more, since the others have yet to start.
    return [cut for n in range(1, count) if (cut := start + SEGMENT + work * n // count) <= checkpointed]


def _segment(
    url: str,
    number: int,
    store: bytes,
    tenant: str,
    outside: Collection[Checkpoint],
    checkpointed: int,
    start: int,
    last: int,
) -> _Segment:
    with closing(schema.connect(url, read_only=True)) as database:
        state = State(Records(database, number), store, tenant)
        walk = tree.walk_from(state, start, _trust_at(state, start))
        scan = _Scan(state, walk, outside, None, checkpointed)
        deque(scan.until(last), maxlen=0)
        return walk, scan.contents.cited, scan.contents.purged


def _trust_at(state: State, size: int) -> Trust:
    return Trust.from_leaves([leaf for leaf in state.trust.leaves if open_leaf(leaf)[1].position <= size])


def _size(checkpoint: Checkpoint) -> int:
    return checkpoint.size


def _check_identity(walk: Walk, outside: Collection[Checkpoint], key: VerifierKey | None) -> None:
    for checkpoint in outside:
        walk.trust.check_origin(checkpoint)
    if key:
        walk.trust.check_name(key)


def _run(
    checks: Sequence[Check],
    rows: Sequence[Row],
    first: int,
    walked: Walked,
    failure: VerificationError | None,
) -> None:
    """Raise the failure at the lowest position: each check sees only the rows before the last one found."""
    for check in checks:
        sound = rows[: max(0, (failure.position or 0) - first)] if failure else rows
        if sound:
            try:
                check(sound, walked)
            except VerificationError as error:
                if failure is None or (error.position or 0) <= (failure.position or 0):
                    failure = error
    if failure:
        raise failure
