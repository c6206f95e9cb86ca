"""`Client`: what a `Store` offers for everyday work, over the service."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack
from uuid import UUID

from cenotaph.audit.verify import Progress
from cenotaph.client import events as sent
from cenotaph.client import log
from cenotaph.client.connection import Connection
from cenotaph.client.desk import OFFICER, RemoteDesk
from cenotaph.client.governance import RemoteGovernance
from cenotaph.client.importing import Sending
from cenotaph.client.operations import Operation, Part, remote
from cenotaph.client.reading import Reader, RemoteSubscription
from cenotaph.errors import InputError
from cenotaph.log import drafts, names
from cenotaph.log.events import Appended, Event, NewEvent, StreamInfo, type_names
from cenotaph.log.selection import Filters, Query, Topics
from cenotaph.proofs.notes import Checkpoint
from cenotaph.store import Store

if TYPE_CHECKING:
    from cenotaph.schema.registry import Registry

BUNDLE = Operation(
    "export_audit",
    "GET /bundle",
    "audit",
    "Download an audit bundle. It has every envelope, control record and checkpoint, with no payload and no name.",
    None,
    Checkpoint,
    slow=True,
    file="application/octet-stream",
)


class Client(Part):
    """One tenant's log at a service. Thread-safe; each process makes its own.

    Wherever a store takes an `actor`, it is the token's holder: give None, or that name.
    """

    def __init__(
        self,
        url: str,
        token: str,
        *,
        registry: "Registry | None" = None,
        tenant: str | None = None,
        timeout: float = 60,
        retries: int = 5,
        ca_file: str | Path | None = None,
    ) -> None:
        """`tenant` is needed only with an OIDC token. `ca_file` holds the authorities to trust, as PEM."""
        super().__init__(Connection(url, token, tenant, timeout, retries, ca_file))
        self.tenant, self.registry = self._connection.tenant, registry
        self.governance, self.privacy = RemoteGovernance(self._connection), RemoteDesk(self._connection)

    @property
    def actor(self) -> str:
        """The name under which all that this token does is recorded."""
        return self._connection.identity.actor

    def close(self) -> None:
        self._connection.close()

    def unlock(self) -> None:
        """The service holds the keys, so there is no passphrase to ask for."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # The log

    def append(
        self,
        stream: str,
        events: Iterable[NewEvent],
        *,
        expected_version: int | None = None,
        derived_at: int | None = None,
    ) -> Appended:
        """See `Store.append`. Every event has its id before the first attempt, so a retry adds nothing twice."""
        append, fresh = self._append(stream, events, expected_version, derived_at)
        receipt: sent.Receipt = self._connection.call(log.APPEND, append)
        return receipt.appended(fresh)

    def append_many(
        self, events: Mapping[str, Iterable[NewEvent]], *, expected_versions: Mapping[str, int] | None = None
    ) -> dict[str, Appended]:
        """Add events to several streams in one transaction."""
        expected = expected_versions or {}
        made = [self._append(stream, events.get(stream, ()), expected.get(stream)) for stream in {**events, **expected}]
        receipts = self._connection.call(log.APPEND_MANY, log.Appends([append for append, _ in made]))
        return {append.stream: each.appended(fresh) for (append, fresh), each in zip(made, receipts, strict=True)}

    def _append(
        self, stream: str, events: Iterable[NewEvent], expected: int | None, derived_at: int | None = None
    ) -> tuple[log.Append, int]:
        """The request, and how many of its events are certainly new, whichever attempt adds them."""
        given, typed = list(islice(events, drafts.MAX_BATCH + 1)), self.registry is not None
        checked = drafts.append(stream, map(self.draft if typed else drafts.draft, given), expected, derived_at).drafts
        for actor in {it.form.actor for it in checked}:
            self._connection.require_own(actor)
        request = log.Append(stream, sent.to_send(given, checked, typed=typed), expected, derived_at)
        return request, [it.chosen for it in checked].count(False)

    def draft(self, event: NewEvent) -> drafts.Draft:
        """Check and encode an event. This and `destination` are for Cenotaph's own packages."""
        return drafts.draft(self.registry.prepare(event) if self.registry else event)

    def destination(self) -> Sending:
        return Sending(self._connection, versioned=self.registry is not None)

    def read(self, stream: str, after: int = 0, **filters: Unpack[Filters]) -> Iterator[Event]:
        """A stream's events, fetched as they are needed. `after` and `before` are versions."""
        return self._read(names.text(stream, "stream's name"), after, dict(filters))

    def read_all(self, after: int = 0, **filters: Unpack[Filters]) -> Iterator[Event]:
        """All events in the order of the log. `after` and `before` are positions."""
        return self._read(None, after, dict(filters))

    def _read(self, stream: str | None, after: int, filters: dict[str, Any]) -> Iterator[Event]:
        reader = Reader(self._connection, self.registry, raw=filters.pop("raw", False))
        return reader.read(Query(stream, after, types=type_names(filters.pop("type", None)), **filters))

    def event(self, reference: UUID | str | int) -> Event:
        """The event with this id, or at this position."""
        return Reader(self._connection, self.registry).one(str(reference) if isinstance(reference, UUID) else reference)

    def version(self, stream: str) -> int:
        """How many events a stream holds."""
        return int(self._connection.call(log.VERSION, log.Named(names.text(stream, "stream's name"))))

    def streams(self) -> Iterator[StreamInfo]:
        yield from (page := self._connection.call(log.STREAMS, log.After()))
        while len(page) == log.PAGE_EVENTS:
            yield from (page := self._connection.call(log.STREAMS, log.After(page[-1].number)))

    def subscribe(
        self, name: None = None, *, after: int = 0, follow: bool = True, **topics: Unpack[Topics]
    ) -> RemoteSubscription:
        """Events after a position, and then new ones as they come. Tombstones come whatever the filters."""
        if name is not None:
            raise InputError("a named subscription needs the store itself: keep `position`, and give it as `after`")
        filters: dict[str, Any] = dict(topics)
        query = Query(after=after, types=type_names(filters.pop("type", None)), **filters)
        return RemoteSubscription(Reader(self._connection, self.registry), query, follow=follow)

    # Forgetting

    forget = remote(
        Store.forget,
        "POST /erasures",
        OFFICER,
        "Erase a person, under all their identifiers, for good. Look at `status`: it can also be held, partial, "
        "awaiting approval, denied or of an unknown subject. `dry_run` shows what would go. `purposes` limits it, and "
        "`mentions` are texts to redact in other people's events. If it is interrupted, ask again.",
        slow=True,
    )
    readmit = remote(
        Store.readmit,
        "POST /subjects/readmit",
        OFFICER,
        "Accept new events about someone who was forgotten. What was erased stays erased.",
    )
    erasures = remote(Store.erasures, "GET /erasures", "privacy approve audit", "List the erasures. They name nobody.")
    finish_erasures = remote(
        Store.finish_erasures,
        "POST /erasures/finish",
        OFFICER,
        "Finish the erasures that were interrupted, or that nothing holds up any longer.",
        member="finished",
        slow=True,
    )
    certificate = remote(
        Store.certificate,
        "GET /erasures/{erasure}/certificate",
        "privacy audit",
        "Get the certificate of a completed erasure. It names nobody, and `cenotaph audit check` verifies it offline.",
    )
    certificate_page = remote(
        Store.certificate_page,
        "POST /erasures/{erasure}/certificate/page",
        OFFICER,
        "Get the certificate as a page to print. It names those who asked, and the subject only as `addressee`.",
        member="html",
        safe=True,
        shows="certificates",
    )

    # Evidence

    verify = remote(
        Store.verify,
        "POST /verification",
        "audit",
        "Verify the log. It is held to the service's checkpoint, and to any that you give. If that fails, the error "
        "has the first bad position. To depend on nobody's word, check a bundle yourself.",
        safe=True,
        slow=True,
    )
    checkpoint = remote(
        Store.checkpoint, "GET /checkpoint", "audit", "Get a signed checkpoint of the log as it is now."
    )
    verifier_key = remote(Store.verifier_key, "GET /verifier-key", "audit", "Get the log's public key.")
    prove = remote(
        Store.prove, "GET /proofs/{position}", "audit", "Prove that a record is in the log. It shows the envelope only."
    )

    def export_audit(self, file: str | Path, *, progress: Progress | None = None) -> Checkpoint:
        """Write an audit bundle, and return the checkpoint that covers it. The service reports no `progress`."""
        covering: Checkpoint = self._connection.download(BUNDLE, None, file)
        return covering
