"""One tenant's log, ready to be read and written, and the upkeep that follows its writes."""

import concurrent.futures.thread  # noqa: F401 - it cannot be imported at exit, when the offices may yet be needed
import logging
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from cenotaph.application import Application
from cenotaph.audit.notary import Notary
from cenotaph.errors import AccessDeniedError, CenotaphError, RestoredError
from cenotaph.governance.boundary import Boundary
from cenotaph.home import Home
from cenotaph.log import names
from cenotaph.log.batch import Batch
from cenotaph.log.feed import Feed
from cenotaph.log.log import Log
from cenotaph.log.writer import Writer
from cenotaph.privacy.currency import require_current
from cenotaph.privacy.ledger import Ledger
from cenotaph.proofs.control import Signer, Signers
from cenotaph.storage import schema

if TYPE_CHECKING:
    from cenotaph.governance.policy import PolicySet
    from cenotaph.offices import Offices

logger = logging.getLogger("cenotaph")


class Tenant:
    def __init__(
        self, home: Home, log: Log, application: Application, first_policies: Callable[[], "PolicySet"]
    ) -> None:
        settings = home.settings
        self._home, self._application, self._first_policies = home, application, first_policies
        self.log, self.writer = log, Writer(log, Boundary(lambda: self.offices.gate))
        self.ledger = Ledger(home.ledger, log.tenant)
        self.notary = Notary(
            log, settings.witnesses, settings.timestamp_url, guard=partial(require_current, log, self.ledger)
        )
        self._offices: Offices | None = None
        self._opening = threading.Lock()
        self._stopping = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="cenotaph-upkeep", daemon=True)
        self._checkpointed = 0
        self.shared_upkeep = False
        """Set by the service, whose replicas take turns at checkpoints and open erasures."""
        schema.upgrade_to_write(log.records.database)

    @cached_property
    def feed(self) -> Feed:
        return Feed(self.log, self._application.registry)

    def feed_of(self, *, raw: bool) -> Feed:
        """With `raw`, events come as they are stored."""
        return Feed(self.log, None) if raw else self.feed

    @property
    def offices(self) -> "Offices":
        return self._offices or self._open_offices()

    def _open_offices(self) -> "Offices":
        from cenotaph.offices import Offices

        with self._opening:
            self._offices = self._offices or Offices(
                self._home,
                self._application,
                self.log,
                self.writer,
                self.ledger,
                self.notary,
                lambda: self.feed,
                self._first_policies,
                self._finish_erasures,
            )
            return self._offices

    def start(self) -> None:
        """Serve only a store that is current, and go on checking that it is."""
        require_current(self.log, self.ledger)
        self._keeper.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._keeper.is_alive():
            self._keeper.join()
            self._upkeep(closing=True)
        if self._offices:
            self._offices.close()

    def _keep(self) -> None:
        while not self._stopping.wait(self._home.settings.checkpoint_seconds):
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
                self.offices.tombstones.finish()
        except AccessDeniedError:
            logger.info("an erasure is open, and this process may not finish it")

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
