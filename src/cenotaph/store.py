"""The public front of a store."""

import atexit
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack
from uuid import UUID

from cenotaph.application import Application
from cenotaph.audit.certificate import Certificate
from cenotaph.audit.verify import Progress, Report
from cenotaph.errors import InputError, NotFoundError, RestoredError, VerificationError
from cenotaph.home import Home, Passphrase
from cenotaph.keys.local import LocalKeys
from cenotaph.keys.settings import VaultSettings
from cenotaph.log import drafts, names, reader
from cenotaph.log.events import Appended, Event, NewEvent, StreamInfo, type_names
from cenotaph.log.feed import Feed
from cenotaph.log.genesis import create_tenant
from cenotaph.log.log import Log
from cenotaph.log.selection import Filters, Query, Topics, stream_number
from cenotaph.privacy import currency
from cenotaph.privacy.erasure import Erasure
from cenotaph.privacy.ledger import Ledger
from cenotaph.proofs.notes import Checkpoint, VerifierKey
from cenotaph.proofs.tlog_proof import TlogProof
from cenotaph.storage import schema
from cenotaph.storage.records import Records
from cenotaph.tenant import Tenant

# What few commands need is imported where it is used. The client reads the hints of the methods that it mirrors.
if TYPE_CHECKING:
    from cenotaph.audit.auditor import Auditor
    from cenotaph.governance.front import Governance
    from cenotaph.governance.policy import PolicySet
    from cenotaph.log.cursors import Consumer
    from cenotaph.log.subscription import Subscription
    from cenotaph.privacy.desk import Desk
    from cenotaph.privacy.recovery import Reconciliation
    from cenotaph.projections.base import Projection
    from cenotaph.projections.manager import Projections
    from cenotaph.schema.registry import Registry
    from cenotaph.status import Status


class Options(TypedDict, total=False):
    """`registry` and `projections` take the place of those that the settings name."""

    tenant: str
    registry: "Registry | None"
    projections: Iterable["Projection"] | None


def _load_policies(where: str | Path) -> "PolicySet":
    from cenotaph.governance.policy_files import load_policies

    return load_policies(where)


class Store:
    """One tenant's log. Thread-safe; each process opens its own."""

    def __init__(
        self,
        home: Home,
        tenant: str = "default",
        *,
        read_only: bool = False,
        registry: "Registry | None" = None,
        projections: Iterable["Projection"] | None = None,
    ) -> None:
        """Use `create` or `open`."""
        self.tenant = names.tenant(tenant)
        home = home.of(tenant)
        self._home, self._process = home, os.getpid()
        self._application = Application(home, registry, projections)
        self._chosen_policies: PolicySet | None = None
        self._serving: Tenant | None = None
        self._lock = threading.RLock()
        with ExitStack() as stack:
            self._database, self._keys = stack.enter_context(home.connected(read_only=read_only))
            if schema.identify(self._database) != home.store:
                raise VerificationError("the database holds another store than the settings name", 1)
            self._resources = stack.pop_all()

    @classmethod
    def create(
        cls,
        home: str | Path = ".cenotaph",
        *,
        db: str | None = None,
        keys: str = "local",
        ledger: str | Path | None = None,
        vault: VaultSettings | None = None,
        policies: str | Path = "embedded",
        passphrase: Passphrase = None,
        **options: Unpack[Options],
    ) -> Self:
        """Make a store and open it. `db` is a PostgreSQL URL, and SQLite in the home folder by default."""

        def start(new: Home) -> None:
            with cls(new, **options) as store:
                Ledger(new.ledger, store.tenant).start()
                store.add_tenant()

        names.tenant(options.get("tenant", "default"))
        return cls(Home.create(home, db, keys, ledger, vault, policies, passphrase, start), **options)

    @classmethod
    def open(
        cls,
        home: str | Path = ".cenotaph",
        *,
        read_only: bool = False,
        passphrase: Passphrase = None,
        **options: Unpack[Options],
    ) -> Self:
        """Open a store. A tenant that does not exist yet is made by the first append to it."""
        return cls(Home.open(home, passphrase), read_only=read_only, **options)

    def close(self) -> None:
        """Sign a checkpoint if anything was written, and let go of connections and keys."""
        with self._lock:
            serving, self._serving = self._serving, None
            atexit.unregister(self.close)
            if self._process == os.getpid():
                with self._resources:
                    if serving:
                        serving.stop()

    def unlock(self) -> None:
        """Have the passphrase asked for now, if there is one, and not in the middle of later work."""
        if isinstance(self._keys, LocalKeys):
            self._keys.unlock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Tenants

    def tenants(self, *, vanished: bool = False) -> list[str]:
        """With `vanished`, also those that the ledger knows and a restored database does not."""
        return sorted({*schema.tenants(self._database), *(Ledger.all_in(self._home.ledger) if vanished else ())})

    def add_tenant(self, policies: str | Path | None = None) -> None:
        """Make this store's tenant, if it does not exist. By default it starts with the store's policy set."""
        self._chosen_policies = _load_policies(policies) if policies else None
        # A tenant whose making was interrupted has no set yet.
        self.wiring(create=True).offices.gate.run(lambda _: None)

    def _first_policies(self) -> "PolicySet":
        return self._chosen_policies or _load_policies(self._home.policies())

    def _wire(self, *, create: bool = False) -> Tenant:
        number = schema.tenants(self._database).get(self.tenant)
        if number is None and not create:
            raise NotFoundError(f"there is no tenant {self.tenant}")
        if number is None:
            self._chosen_policies = self._first_policies()  # A set that does not load must leave no tenant behind.
            Ledger(self._home.ledger, self.tenant).start()
            number = create_tenant(self._database, self._keys, self._home.store, self.tenant)
        log = Log(Records(self._database, number), self._keys, self._home.store, self.tenant)
        return Tenant(self._home, log, self._application, self._first_policies)

    def _vanished(self) -> bool:
        """Whether the key store or the ledger knows this tenant, and the database does not."""
        ledger = Ledger(self._home.ledger, self.tenant)
        known = self._keys.anchor(self.tenant) or (ledger.exists() and ledger.standing().checkpoint)
        return bool(known) and self.tenant not in self.tenants()

    def wiring(self, *, create: bool = False) -> Tenant:
        """The parts behind this front, for Cenotaph's own packages. Not a stable interface."""
        if serving := self._serving:
            return serving
        with self._lock:
            if self._serving is None:
                new = self.tenant not in self.tenants()
                if new and self._vanished():
                    raise RestoredError(f"the database no longer has this tenant. {currency.ADVICE}", 1)
                serving = self._wire(create=create)
                serving.start()
                self._serving = serving
                atexit.register(self.close)
                if new:
                    serving.offices.gate.run(lambda _: None)
                    serving.ledger.witness(serving.notary.checkpoint())
            return self._serving

    # The log

    def append(
        self,
        stream: str,
        events: Iterable[NewEvent],
        *,
        expected_version: int | None = None,
        derived_at: int | None = None,
    ) -> Appended:
        """Add events to a stream, all or none. They are durable when this returns.

        `expected_version` is the number of events that the stream must hold. Events whose ids are already
        recorded with the same content are not added again. `derived_at` is for events that are made from others:
        the log's position before those were read.

        Raises:
            StaleStreamError: The stream is at another version.
            StaleSourceError: A tombstone follows `derived_at`.
            ConflictError: An id is recorded with other content.
            SubjectErasedError: A subject or actor was forgotten.
        """
        append = drafts.append(stream, map(self.draft, events), expected_version, derived_at)
        return self.wiring(create=True).writer.append([append])[0]

    def draft(self, event: NewEvent) -> drafts.Draft:
        """Check and encode an event, for Cenotaph's own packages. Not a stable interface."""
        registry = self._application.registry
        return drafts.draft(registry.prepare(event) if registry else event)

    def append_many(
        self, events: Mapping[str, Iterable[NewEvent]], *, expected_versions: Mapping[str, int] | None = None
    ) -> dict[str, Appended]:
        """Add events to several streams in one transaction."""
        expected = expected_versions or {}
        appends = [
            drafts.append(stream, map(self.draft, events.get(stream, ())), expected.get(stream))
            for stream in {**events, **expected}
        ]
        results = self.wiring(create=True).writer.append(appends)
        return {append.stream: result for append, result in zip(appends, results, strict=True)}

    def read(self, stream: str, after: int = 0, **filters: Unpack[Filters]) -> Iterator[Event]:
        """A stream's events, fetched as they are needed. `after` and `before` are versions."""
        return Feed.read(*self.plan(names.text(stream, "stream's name"), after, filters))

    def read_all(self, after: int = 0, **filters: Unpack[Filters]) -> Iterator[Event]:
        """All events in the order of the log. `after` and `before` are positions."""
        return Feed.read(*self.plan(None, after, filters))

    def plan(self, stream: str | None, after: int, filters: Mapping[str, Any]) -> tuple[Feed, Query]:
        """What a read is to be made of, for Cenotaph's own packages. Not a stable interface."""
        rest = dict(filters)
        feed = self.wiring().feed_of(raw=rest.pop("raw", False))
        return feed, Query(stream, after, types=type_names(rest.pop("type", None)), **rest)

    def event(self, reference: UUID | str | int) -> Event:
        """The event with this id, or at this position.

        Raises:
            NotFoundError: There is none.
        """
        return self.wiring().feed.one(reference)

    def version(self, stream: str) -> int:
        """How many events a stream holds."""
        log = self.wiring().log
        number = stream_number(log.view(), names.text(stream, "stream's name"))
        return log.records.version(number) if number else 0

    def streams(self) -> Iterator[StreamInfo]:
        return reader.streams(self.wiring().log)

    # Schemas and consumers

    @property
    def registry(self) -> "Registry | None":
        return self._application.registry

    def stored_types(self) -> dict[tuple[str, int], int]:
        """How many events the log holds of each type and schema version."""
        return self.wiring().log.records.type_versions()

    def subscribe(
        self, name: str | None = None, *, after: int = 0, follow: bool = True, **topics: Unpack[Topics]
    ) -> "Subscription":
        """Events after a position, and then new ones as they come. Tombstones come whatever the filters.

        With a name, the position is kept in the database, and `after` counts only the first time.

        Raises:
            ConflictError: The name has an active consumer.
        """
        from cenotaph.log.subscription import Subscription

        feed, query = self.plan(topics.pop("stream", None), after, topics)
        return Subscription(feed, name, query, after, follow=follow)

    def subscriptions(self) -> list["Consumer"]:
        from cenotaph.log.cursors import Cursors

        return Cursors(self.wiring().log.records).all()

    @property
    def projections(self) -> "Projections":
        return self.wiring().offices.projections

    @property
    def governance(self) -> "Governance":
        return self.wiring().offices.governance

    @property
    def privacy(self) -> "Desk":
        return self.wiring().offices.desk

    # Forgetting

    def forget(
        self,
        subject: str,
        *,
        reason: str,
        actor: str | None = None,
        purposes: Sequence[str] = (),
        mentions: Sequence[str] = (),
        dry_run: bool = False,
    ) -> Erasure:
        """Erase a person, under all their identifiers, for good. If this is interrupted, call it again.

        `purposes` limits it to the data kept for those. `mentions` are texts to redact in other people's events.
        """
        return self.wiring().offices.eraser.forget(
            subject, reason, actor, purposes=purposes, mentions=mentions, dry_run=dry_run
        )

    def readmit(self, subject: str, *, reason: str, actor: str | None = None) -> None:
        """Accept new events about a forgotten identifier. What was erased stays erased.

        Raises:
            DeniedError: The policy set does not allow it. An `ApprovalPendingError`: not yet.
        """
        self.wiring().offices.eraser.readmit(subject, reason, actor)

    def erasures(self) -> list[Erasure]:
        return self.wiring().offices.tombstones.all()

    def finish_erasures(self) -> list[int]:
        """Finish the erasures that were interrupted or that nothing holds up any longer, and return their positions."""
        return self.wiring().offices.eraser.finish()

    def certificate(self, erasure: int) -> Certificate:
        """The certificate of the completed erasure at this position."""
        return self.auditor().certificate(erasure)

    def certificate_page(self, erasure: int, *, addressee: str | None = None) -> str:
        """The same as a page to print. It names those who asked, and the subject only as `addressee`."""
        from cenotaph.privacy.page import render

        certificate = self.certificate(erasure)
        people = {certificate.statement.requested_by or 0, *certificate.statement.approved_by}
        return render(certificate, reader.actor_names(self.wiring().log.view(), people), addressee)

    # Evidence

    @cached_property
    def _auditor(self) -> "Auditor":
        from cenotaph.audit.auditor import Auditor

        return Auditor(self._database, self._home.store, self.tenant)

    def verify(
        self,
        checkpoint: Checkpoint | str | None = None,
        key: VerifierKey | str | None = None,
        *,
        since: bool = False,
        deep: bool = False,
        witnesses: Sequence[VerifierKey | str] = (),
        timestamp_roots: bytes | None = None,
        progress: Progress | None = None,
    ) -> Report:
        """Check the whole log against the key store's checkpoint, and against your own if you give one.

        With `since`, only records newer than the checkpoint are read. Only `deep` needs decryption keys.

        Raises:
            VerificationError: With the first bad position and its cause.
        """
        from cenotaph.audit import deep as deep_check
        from cenotaph.audit.demands import Demands

        demands = Demands.of(checkpoint, key, witnesses, timestamp_roots)
        anchor = currency.anchored(self._keys, self.tenant)
        further = [partial(deep_check.check, self._wire().log)] if deep else []
        report = self._auditor.examine(demands, anchor, since, further, progress)
        tenant = self._wire()
        currency.require_current(tenant.log, tenant.ledger)
        return report

    def checkpoint(self) -> Checkpoint:
        """A signed checkpoint of the log as it is now. A read-only store gives the latest that exists."""
        tenant = self.wiring()
        return self._auditor.checkpoint() if self._database.read_only else tenant.notary.checkpoint()

    def auditor(self) -> "Auditor":
        """What an auditor sees, once a checkpoint covers the whole log. It closes with this store."""
        self.checkpoint()
        return self._auditor

    def verifier_key(self) -> VerifierKey:
        """The public key to give to auditors."""
        return self.auditor().verifier_key()

    def prove(self, position: int) -> TlogProof:
        """A proof that the record at `position` is in the log. It holds the envelope only."""
        return self.auditor().prove(position)

    def export_audit(self, file: str | Path, *, progress: Progress | None = None) -> Checkpoint:
        """Write an audit bundle, which holds no payload and no name. Return the checkpoint that covers it."""
        return self.auditor().export(file, progress=progress)

    def rotate_signers(self, *, actor: str | None = None) -> VerifierKey:
        """Retire the authority and checkpoint keys. Auditors' older verifier keys keep working."""
        self.wiring().rotate_signers(actor)
        return self.verifier_key()

    # Operations

    def status(self) -> "Status":
        from cenotaph.status import gather

        return gather(self.wiring().log, self._home)

    def rotate_keys(self, *, actor: str | None = None, passphrase: str | None = None) -> None:
        """Give the tenant a new key, and a local key store a new master key. No record is rewritten.

        `passphrase` is a new one for the local key store, or empty for none. By default it stays as it is.
        """
        local = self._keys if isinstance(self._keys, LocalKeys) else None
        if passphrase is not None and local is None:
            raise InputError("a passphrase is for local keys")
        self.wiring().offices.rotate_key(actor)
        if local:
            kept = self._home.passphrase() if passphrase is None and local.protected() else None
            local.rotate(passphrase or kept)

    def backup(self, *, log: str | Path | None = None, keys: str | Path | None = None) -> None:
        """Copy the log, the keys or both, for all tenants, to new files in different folders."""
        from cenotaph import safekeeping

        safekeeping.back_up(self._home, self._database, self._keys, log, keys)

    @staticmethod
    def restore(
        home: str | Path = ".cenotaph", *, log: str | Path | None = None, keys: str | Path | None = None
    ) -> None:
        """Replace the log, the keys or both with backups. Each tenant then needs `reconcile`."""
        from cenotaph import safekeeping

        safekeeping.restore(home, log, keys)

    def reconcile(
        self, *, actor: str | None = None, accept_lost_keys: bool = False, progress: Progress | None = None
    ) -> "Reconciliation":
        """After a restore: apply the ledger's erasures again, and put the restore on the record."""
        actor = None if actor is None else names.subject(actor, "actor")
        with self._lock:
            if self._serving:
                self._serving.stop()
                self._serving = None
            with closing(self._wire(create=self._vanished()).offices) as offices:
                offices.projections.discard_abandoned()
                return offices.reconciler.run(actor, accept_lost_keys=accept_lost_keys, progress=progress)
