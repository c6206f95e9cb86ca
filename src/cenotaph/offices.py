"""The parts of a tenant that govern and erase. A process that only reads and appends never loads them."""

from collections.abc import Callable
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

from cenotaph.application import Application
from cenotaph.audit.notary import Notary
from cenotaph.governance.credentials import Tokens
from cenotaph.governance.declarations import OWN
from cenotaph.governance.gate import Gate
from cenotaph.governance.intents import Case
from cenotaph.governance.policy import PolicySet
from cenotaph.governance.protocol import Protocol
from cenotaph.home import Home
from cenotaph.log.feed import Feed
from cenotaph.log.genesis import TENANT_PURPOSE
from cenotaph.log.log import Log
from cenotaph.log.writer import Writer
from cenotaph.privacy import people
from cenotaph.privacy.desk import Desk
from cenotaph.privacy.forgetting import Eraser
from cenotaph.privacy.ledger import Ledger
from cenotaph.privacy.recovery import Reconciler
from cenotaph.privacy.removing import Remover
from cenotaph.privacy.tombstones import Tombstones
from cenotaph.projections.manager import Projections
from cenotaph.proofs.control import KeyAdded, Rotation
from cenotaph.proofs.keyid import Scope

if TYPE_CHECKING:
    from cenotaph.governance.front import Governance


class Offices:
    def __init__(
        self,
        home: Home,
        application: Application,
        log: Log,
        writer: Writer,
        ledger: Ledger,
        notary: Notary,
        feed: Callable[[], Feed],
        first_policies: Callable[[], PolicySet],
        finish_erasures: Callable[[], None],
    ) -> None:
        days = home.settings.backup_retention_days
        self.gate = Gate(log, writer, home.settings.approval_webhook, first_policies)
        self.projections = Projections(log, feed, writer, lambda: application.projections, finish_erasures)
        remover = Remover(log, writer, ledger, self.projections, None if days is None else timedelta(days=days))
        self.tombstones = Tombstones(self.gate, remover, notary, ledger)
        self.eraser = Eraser(self.tombstones)
        # Made now, since it is what carries out the operations that an approver grants.
        self.desk = Desk(self.tombstones, self.eraser, feed)
        self._rotate = self.gate.offer(f"{OWN}rotate", self._add_tenant_key)
        self.tokens = Tokens(
            self.gate, home.ledger / log.tenant / "tokens", lambda: ledger.witness(notary.checkpoint())
        )
        self.reconciler = Reconciler(log, writer, remover, notary, ledger, self.tokens.reconcile)

    @cached_property
    def governance(self) -> "Governance":
        from cenotaph.governance.front import Governance

        return Governance(self.gate, self.tokens)

    def close(self) -> None:
        self.gate.close()
        self.projections.close()

    def rotate_key(self, actor: str | None) -> None:
        self._rotate(people.asking("rotate", actor))

    def _add_tenant_key(self, protocol: Protocol, case: Case) -> None:
        [key] = self.gate.log.secrets.create(Scope.TENANT, 1)
        protocol.journal.add(KeyAdded(key, 0, TENANT_PURPOSE))
        # This one is signed, so every writer drops the key that it has cached.
        protocol.journal.add(Rotation(key), actor=case.actor, cause=case.record)
