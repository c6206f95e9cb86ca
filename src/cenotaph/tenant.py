"""One tenant's parts, wired together, and the upkeep that follows its writes."""

import logging
import threading
from collections.abc import Callable
from datetime import timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING

from cenotaph.application import Application
from cenotaph.audit.notary import Notary
from cenotaph.errors import AccessDeniedError, CenotaphError, RestoredError
from cenotaph.governance.boundary import Boundary
from cenotaph.governance.credentials import Tokens
from cenotaph.governance.declarations import OWN
from cenotaph.governance.gate import Gate
from cenotaph.governance.intents import Case
from cenotaph.governance.policy import PolicySet
from cenotaph.governance.protocol import Protocol
from cenotaph.home import Home
from cenotaph.log import names
from cenotaph.log.batch import Batch
from cenotaph.log.feed import Feed
from cenotaph.log.genesis import TENANT_PURPOSE
from cenotaph.log.log import Log
from cenotaph.log.writer import Writer
from cenotaph.privacy import people
from cenotaph.privacy.currency import require_current
from cenotaph.privacy.desk import Desk
from cenotaph.privacy.forgetting import Eraser
from cenotaph.privacy.ledger import Ledger
from cenotaph.privacy.recovery import Reconciler
from cenotaph.privacy.removing import Remover
from cenotaph.privacy.tombstones import Tombstones
from cenotaph.projections.manager import Projections
from cenotaph.proofs.control import KeyAdded, Rotation, Signer, Signers
from cenotaph.proofs.keyid import Scope
from cenotaph.storage import schema

if TYPE_CHECKING:
    from cenotaph.governance.front import Governance

logger = logging.getLogger("cenotaph")


class Tenant:
    def __init__(self, home: Home, log: Log, application: Application, first_policies: Callable[[], PolicySet]) -> None:
        settings, days = home.settings, home.settings.backup_retention_days
        self.log, self.writer = log, Writer(log, Boundary(lambda: self.gate))
        self.gate = Gate(log, self.writer, settings.approval_webhook, first_policies)
        self.ledger = Ledger(home.ledger, log.tenant)
        self.notary = Notary(
            log, settings.witnesses, settings.timestamp_url, guard=partial(require_current, log, self.ledger)
        )
        self._application = application
        self.projections = Projections(
            log, lambda: self.feed, self.writer, lambda: application.projections, self._finish_erasures
        )
        remover = Remover(
            log, self.writer, self.ledger, self.projections, None if days is None else timedelta(days=days)
        )
        self.tombstones = Tombstones(self.gate, remover, self.notary, self.ledger)
        self.eraser = Eraser(self.tombstones)
        # Made now, since it is what carries out the operations that an approver grants.
        self.desk = Desk(self.tombstones, self.eraser, lambda: self.feed)
        self._rotate = self.gate.offer(f"{OWN}rotate", self._add_tenant_key)
        self.tokens = Tokens(
            self.gate, home.ledger / log.tenant / "tokens", lambda: self.ledger.witness(self.notary.checkpoint())
        )
        self.reconciler = Reconciler(log, self.writer, remover, self.notary, self.ledger, self.tokens.reconcile)
        self._interval = settings.checkpoint_seconds
        self._stopping = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="cenotaph-upkeep", daemon=True)
        self._checkpointed = 0
        self.shared_upkeep = False
        """Set by the service, whose replicas take turns at checkpoints and open erasures."""
        schema.upgrade_to_write(log.records.database)

    @cached_property
    def feed(self) -> Feed:
        return Feed(self.log, self._application.registry)

    @cached_property
    def governance(self) -> "Governance":
        from cenotaph.governance.front import Governance

        return Governance(self.gate, self.tokens)

    def start(self) -> None:
        """Serve only a store that is current, and go on checking that it is."""
        require_current(self.log, self.ledger)
        self._keeper.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._keeper.is_alive():
            self._keeper.join()
            self._upkeep(closing=True)
        self.gate.close()
        self.projections.close()

    def _keep(self) -> None:
        while not self._stopping.wait(self._interval):
            self._upkeep(closing=False)

    def _upkeep(self, *, closing: bool) -> None:
        """What is written is durable whatever happens here, so a failure is logged and not raised."""
        written = self.writer.written if closing or not self.shared_upkeep else 0
        try:
            if written > self._checkpointed:
                self.notary.checkpoint()
                self._checkpointed = written
            elif not closing:
                require_current(self.log, self.ledger)
            if written:
                self._finish_erasures()
        except CenotaphError as error:
            if isinstance(error, RestoredError):
                self.log.refusal = error
            logger.warning("no checkpoint was made, or an erasure is still open: %s", error)

    def _finish_erasures(self) -> None:
        try:
            if self.log.state().pending_removals():
                self.tombstones.finish()
        except AccessDeniedError:
            logger.info("an erasure is open, and this process may not finish it")

    def rotate_key(self, actor: str | None) -> None:
        self._rotate(people.asking("rotate", actor))

    def _add_tenant_key(self, protocol: Protocol, case: Case) -> None:
        [key] = self.log.secrets.create(Scope.TENANT, 1)
        protocol.journal.add(KeyAdded(key, 0, TENANT_PURPOSE))
        # This one is signed, so every writer drops the key that it has cached.
        protocol.journal.add(Rotation(key), actor=case.actor, cause=case.record)

    def rotate_signers(self, actor: str | None) -> None:
        keys, tenant = self.log.keys, self.log.tenant
        actor = None if actor is None else names.subject(actor, "actor")
        body = Signers(
            Signer(*keys.create_signer(tenant, "authority")),
            Signer(*keys.create_signer(tenant, "checkpoint")),
        )

        def record(batch: Batch) -> None:
            batch.chain.control(body, actor=batch.actor(actor))

        self.writer.commit(record)
