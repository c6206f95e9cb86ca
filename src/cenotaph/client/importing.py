"""An import over the service. The file is read and checked here, and sent a chunk at a time."""

from collections.abc import Iterable, Iterator

from cenotaph.client import wire
from cenotaph.client.connection import Connection
from cenotaph.client.events import NewEvent, Number, Strict
from cenotaph.client.log import HEAD
from cenotaph.client.operations import Operation
from cenotaph.errors import ForbiddenError, TooLargeError
from cenotaph.importers.destination import Chunk
from cenotaph.log.drafts import Cause, Draft, Fingerprint


class ImportedEvent(NewEvent):
    """The service makes an id from a fingerprint and the subject's key, so that the id goes with the subject.

    `follows` says that the event before it in the record caused it.
    """

    fingerprint: bytes | None = None
    correlation_fingerprint: bytes | None = None
    follows: bool = False


class ImportedRecord(Strict):
    """`line` says where it came from, for errors."""

    line: str
    stream: str
    events: list[ImportedEvent]


class Import(Strict):
    """With `dry_run`, it is checked against the log and not written.

    `after` is where the log ended before the first attempt. With it, a retry still counts what that attempt added.
    """

    records: list[ImportedRecord]
    dry_run: bool = False
    after: Number | None = None


IMPORT = Operation(
    "import",
    "POST /imports",
    "append",
    "Add one chunk of an import. The answer says how many events each record added, and has null for a record that "
    "was left out because it is about someone forgotten.",
    Import,
    list[int | None],
    member="added",
    safe=True,  # Every imported event has an id or a fingerprint.
)


class Sending:
    def __init__(self, connection: Connection, *, versioned: bool) -> None:
        self._connection, self._versioned = connection, versioned

    def rehearse(self, chunks: Iterable[Chunk], *, ids: bool) -> None:
        for chunk in chunks:
            for line, append in chunk:
                try:
                    for actor in {draft.form.actor for draft in append.drafts}:
                        self._connection.require_own(actor)
                except ForbiddenError:
                    cause = "a token acts under its own name only, so import other actors' events without --url"
                    raise ForbiddenError(f"{line}: {cause}") from None
            for request in self._requests(chunk, dry_run=True):
                if ids:
                    self._connection.call(IMPORT, request)

    def write(self, chunk: Chunk) -> list[int | None]:
        added = []
        for request in self._requests(chunk, dry_run=False):
            request.after = self._connection.call(HEAD).position
            added += self._connection.call(IMPORT, request)
        return added

    def _requests(self, chunk: Chunk, *, dry_run: bool) -> Iterator[Import]:
        """As few as fit the service's limit."""
        request = Import([], dry_run)
        room = left = self._connection.identity.body_bytes - len(wire.dumps(Import([], dry_run=True, after=2**63)))
        for line, append in chunk:
            record = ImportedRecord(line, append.stream, [_event(each, self._versioned) for each in append.drafts])
            size = len(wire.dumps(record)) + 1
            if size > room:
                raise TooLargeError(f"{line}: the record takes {size:,} bytes, and the service takes {room:,}")
            if size > left:
                yield request
                request, left = Import([], dry_run), room
            request.records.append(record)
            left -= size
        yield request


def _event(draft: Draft, versioned: bool) -> ImportedEvent:
    event = ImportedEvent.of(draft, versioned=versioned or draft.form.schema_version > 1)
    event.fingerprint, event.correlation_fingerprint = (
        each.digest if isinstance(each, Fingerprint) else None for each in (draft.id, draft.correlation)
    )
    event.follows = draft.causation is Cause.PREVIOUS
    return event
