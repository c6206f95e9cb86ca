"""Where an import's chunks go: into a store, or to a service that has one."""

from collections.abc import Iterable
from typing import Protocol

from cenotaph.errors import ConflictError, InputError, SubjectErasedError
from cenotaph.log.drafts import Append, Draft
from cenotaph.log.events import Appended, NewEvent
from cenotaph.tenant import Tenant

Chunk = list[tuple[str, Append]]
"""Appends, each with the line that it came from."""


class Destination(Protocol):
    def rehearse(self, chunks: Iterable[Chunk], *, ids: bool) -> None:
        """Raise what writing would, before anything is written. `ids`: whether the file has ids of its own."""

    def write(self, chunk: Chunk) -> list[int | None]:
        """How many events each record added. None: it is about, or by, someone forgotten, and was left out."""


class Elsewhere(Protocol):
    """A client."""

    def draft(self, event: NewEvent) -> Draft: ...

    def destination(self) -> Destination: ...


class Local:
    def __init__(self, tenant: Tenant) -> None:
        self._log, self._writer = tenant.log, tenant.writer

    def _permitted(self, chunk: Chunk) -> dict[int, Append]:
        """The records that are neither about, nor by, someone forgotten, by their places in the chunk."""
        forms = {draft.form for _, append in chunk for draft in append.drafts}
        forgotten = self._log.view().forgotten({name for form in forms for name, _ in form.holders()})
        barred = {form for form in forms if any(name in forgotten for name, _ in form.holders())}
        appends = enumerate(append for _, append in chunk)
        return {at: each for at, each in appends if not barred or barred.isdisjoint(d.form for d in each.drafts)}

    def rehearse(self, chunks: Iterable[Chunk], *, ids: bool) -> None:
        """Find the file's own ids that the log holds with other content."""
        for chunk in chunks if ids else ():
            view, permitted = self._log.view(), self._permitted(chunk)
            given = [draft.id for append in permitted.values() for draft in append.drafts]
            taken: set[object] = {*view.entries("id", [each for each in given if isinstance(each, str)])}
            taken |= view.records.with_ids([each for each in given if isinstance(each, bytes)]).keys()
            repeats = [chunk[at] for at, each in permitted.items() if any(draft.id in taken for draft in each.drafts)]
            try:
                self._writer.rehearse([append for _, append in repeats])
            except ConflictError:
                for line, append in repeats:
                    try:
                        self._writer.rehearse([append])
                    except (InputError, ConflictError) as error:
                        raise InputError(f"{line}: {error}") from None

    def write(self, chunk: Chunk) -> list[int | None]:
        return [None if done is None else done.added for done in self.append(chunk)]

    def append(self, chunk: Chunk) -> list[Appended | None]:
        permitted = self._permitted(chunk)
        while True:
            try:
                results = dict(zip(permitted, self._writer.append([*permitted.values()]), strict=True))
                return list(map(results.get, range(len(chunk))))
            except SubjectErasedError:
                # Someone was forgotten a moment ago.
                if len(fewer := self._permitted(chunk)) == len(permitted):
                    raise
                permitted = fewer
