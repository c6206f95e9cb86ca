"""Verification of a database. It needs no decryption key and writes nothing."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from heapq import merge

from cenotaph.audit import tree
from cenotaph.audit.contents import Contents
from cenotaph.audit.walk import Walk, Walked
from cenotaph.errors import VerificationError
from cenotaph.log.state import State
from cenotaph.proofs.notes import Checkpoint, VerifierKey
from cenotaph.proofs.record import Row
from cenotaph.storage import tables
from cenotaph.storage.records import END, PAGE, Records

Progress = Callable[[int, int], None]
"""Called with how much is done and how much there is."""

Check = Callable[[Sequence[Row], Walked], None]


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
    own = latest_checkpoint(records)
    head = records.head()
    end = head.position if head else 0
    if not isinstance(end, int):
        raise VerificationError("a record has a position that is not a number")
    walk = tree.resume(state, since) if since else Walk(state.first_link)
    start, checkpointed = walk.size, own.size if own else 0
    contents = Contents(state, checkpointed)
    checks = [contents.parts, contents.marks, contents.names, contents.nodes, *further]
    due = merge(
        sorted((each for each in outside if each.size >= start), key=_size),
        (checkpoint for checkpoint, _ in history(records, start, checkpointed)),
        key=_size,
    )
    upcoming = next(due, None)
    for rows in records.pages(start or -END, end + 1):
        walked = Walked()
        failure, at, stop, first = None, 0, 0, walk.size + 1
        try:
            while at < len(rows):
                stop = min(len(rows), at + upcoming.size - walk.size) if upcoming else len(rows)
                walk.feed(rows[at:stop], walked)
                at = stop
                if first == start + 1:
                    _check_identity(walk, outside, key)
                while upcoming and upcoming.size <= walk.size:
                    walk.confirm(upcoming)
                    upcoming = next(due, None)
        except VerificationError as error:
            failure = error
        _run(checks, rows[:stop], first, walked, failure)
        if progress:
            progress(walk.size - start, end - start)
    _check_identity(walk, outside, key)
    while upcoming:
        walk.confirm(upcoming)
        upcoming = next(due, None)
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
