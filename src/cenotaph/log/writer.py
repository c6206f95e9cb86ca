"""Commits. They are optimistic until another process writes, and threads share them."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn, Protocol, TypeVar

import msgspec

from cenotaph.errors import (
    CenotaphError,
    DatabaseUnavailableError,
    InputError,
    RestoredError,
    UnavailableError,
)
from cenotaph.log.appending import Appending
from cenotaph.log.batch import Batch
from cenotaph.log.drafts import Append
from cenotaph.log.events import Appended
from cenotaph.log.log import WENT_BACK, Log
from cenotaph.proofs.record import SIGNED_CONTROL
from cenotaph.storage.database import Connection
from cenotaph.storage.records import Head, Writes

T = TypeVar("T")

_CACHED_VERSIONS = 100_000


class _Job(msgspec.Struct, eq=False):
    appends: Sequence[Append]
    outcome: list[Appended] | CenotaphError | None = None


class Guard(Protocol):
    def check(self, batch: Batch, appends: Sequence[Append]) -> None:
        """Raise if the appends may not be made."""

    def refused(self, error: CenotaphError) -> NoReturn:
        """Raise what the caller of a failed append should see. No lock is held."""


class Writer:
    def __init__(self, log: Log, guard: Guard) -> None:
        self._guard = guard
        self._log, self._records = log, log.records
        self.written = 0
        """The position of the last record that this writer committed."""
        # True of the log as it ended at `_head`, and guarded by `_committing`.
        self._head: Head | None = None
        self._generation: int | None = None
        self._versions: dict[int, int] = {}
        self._contended = self._optimistic = False
        self._repeated = False
        """Whether the last append had an id that was recorded already, as the next may well have."""
        self._committing = threading.Lock()
        # Appends that wait for the commit in progress go together into the next.
        self._turn = threading.Condition(threading.Lock())
        self._waiting: list[_Job] = []
        self._leading = False

    def append(self, appends: Sequence[Append]) -> list[Appended]:
        """Commit all of the appends or none."""
        job = _Job(appends)
        jobs: list[_Job] = []
        try:
            with self._turn:
                self._waiting.append(job)
                while self._leading and job.outcome is None:
                    self._turn.wait()
                if job.outcome is None:
                    self._leading, jobs, self._waiting = True, self._waiting, []
            if jobs:
                self._run(jobs)
        finally:
            if jobs:
                self._hand_over(jobs, job)
            elif job.outcome is None:
                self._withdraw(job)
        if isinstance(job.outcome, CenotaphError):
            self._guard.refused(job.outcome)
        assert job.outcome is not None
        return job.outcome

    def _withdraw(self, job: _Job) -> None:
        """An append that was interrupted while it waited must not be committed at some later time."""
        with self._turn:
            self._waiting = [other for other in self._waiting if other is not job]

    def _hand_over(self, jobs: list[_Job], own: _Job) -> None:
        with self._turn:
            # An interrupted leader leaves others' appends to be tried again, by their ids.
            for job in jobs:
                if job.outcome is None and job is not own:
                    _expect_repeats(job.appends)
                    self._waiting.append(job)
            self._leading = False
            self._turn.notify_all()

    def _run(self, jobs: list[_Job]) -> None:
        appends = [append for job in jobs for append in job.appends]
        try:
            results = self.commit(partial(self._add, appends))
        except CenotaphError as error:
            for job in jobs:
                if len(jobs) == 1 or isinstance(error, DatabaseUnavailableError):
                    job.outcome = error
                else:
                    self._run([job])
            return
        at = 0
        for job in jobs:
            job.outcome = results[at : (at := at + len(job.appends))]

    def _add(self, appends: Sequence[Append], batch: Batch) -> list[Appended]:
        self._guard.check(batch, appends)
        appending = Appending(batch, hopeful=self._optimistic and not self._repeated)
        try:
            return appending.add(appends)
        finally:
            self._repeated = bool(appending.recorded)

    def rehearse(self, appends: Sequence[Append]) -> None:
        """Raise what appending would, and commit nothing."""
        if head := self._records.head():
            Appending(Batch(self._log, self._log.view(), head, {}, [])).add(appends)

    def commit(self, work: Callable[[Batch], T]) -> T:
        """Run `work` and commit what it adds to the batch, onto exactly the log that it saw.

        `work` may run more than once. Every change of state is a record, so an unchanged head shows that
        whatever it read, cached or not, still holds.
        """
        if self._records.database.read_only:
            raise InputError("the store was opened read-only")
        records = self._records
        spare: list[bytes] = []
        attempts: list[tuple[Batch, T]] = []

        def attempt(head: Head) -> Writes:
            batch = self._batch(head, spare)
            attempts.append((batch, work(batch)))
            return batch.chain.writes

        with self._committing:
            try:
                if not self._try_unlocked(attempt):
                    with records.locked() as connection:
                        records.write(connection, attempt(self._catch_up(connection)))
            except DatabaseUnavailableError:
                # The commit may have gone through before the connection broke. Under the lock, the log tells.
                with records.locked() as connection:
                    doubtful = attempts[-1][0].chain if attempts else None
                    if not (doubtful and doubtful.writes.events and self._holds(doubtful.head())):
                        records.write(connection, attempt(self._catch_up(connection)))
            batch, result = attempts[-1]
            self._advance(batch)
            return result

    def _try_unlocked(self, attempt: Callable[[Head], Writes]) -> bool:
        if self._head is None or self._contended:
            return False
        self._optimistic = True
        try:
            writes = attempt(self._head)
        except UnavailableError:
            raise
        except CenotaphError:
            return False  # A refusal counts only if it is made on the latest state.
        finally:
            self._optimistic = False
        return self._records.write_onto(self._head, writes)

    def _holds(self, head: Head) -> bool:
        return self._records.hash_at(head.position) == head.hash

    def _batch(self, head: Head, spare: list[bytes]) -> Batch:
        view = self._log.view(self._generation)
        self._generation = view.generation
        return Batch(self._log, view, head, self._versions, spare)

    def _catch_up(self, connection: Connection) -> Head:
        """What others have written since is usually little, and then tells what of the caches still holds."""
        old = self._head
        tail = self._records.tail(connection, old.position if old else 0)
        near = bool(tail) and tail[-1][:3] == old
        if not tail or (old and not near and not self._holds(old)):
            raise RestoredError(WENT_BACK)
        self._head = head = Head(*tail[0][:3])
        self._contended = old is not None and head != old
        moved = {stream: version for *_, stream, version in reversed(tail[:-1])}
        if not near or SIGNED_CONTROL in moved:
            self._generation = None
        self._versions = self._versions if near else {}
        self._versions |= moved
        return head

    def _advance(self, batch: Batch) -> None:
        chain = batch.chain
        if chain.signed_version:
            self._generation = None
        else:
            batch.committed()
        if not chain.writes.events:
            return
        if len(self._versions) > _CACHED_VERSIONS:
            self._versions = {}
        self._versions |= batch.versions
        self._head, self.written = chain.head(), chain.position


def _expect_repeats(appends: Sequence[Append]) -> None:
    for append in appends:
        for draft in append.drafts:
            draft.chosen = True
