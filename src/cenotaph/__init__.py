"""An event store for AI-agent logs that can prove nothing was changed and still forget a person."""

from importlib import import_module
from typing import TYPE_CHECKING

from cenotaph.errors import (
    AccessDeniedError,
    ApprovalPendingError,
    AuthenticationError,
    CenotaphError,
    ConflictError,
    ContractError,
    CorruptError,
    DatabaseUnavailableError,
    DeniedError,
    ForbiddenError,
    FormatError,
    InputError,
    KeyMissingError,
    KeyServiceUnavailableError,
    NotFoundError,
    RateLimitedError,
    RestoredError,
    SchemaError,
    StaleSourceError,
    StaleStreamError,
    SubjectErasedError,
    TooLargeError,
    UnavailableError,
    VerificationError,
)

if TYPE_CHECKING:
    from cenotaph.asynchronous import AsyncStore
    from cenotaph.audit.auditor import Auditor
    from cenotaph.audit.certificate import Certificate
    from cenotaph.audit.offline import Checked, check_evidence
    from cenotaph.audit.verify import Report
    from cenotaph.governance.evidence import Proposal
    from cenotaph.governance.intents import Intent
    from cenotaph.governance.policy_files import load_policies
    from cenotaph.governance.tasks import current_task
    from cenotaph.governance.tokens import check_contract, check_notice
    from cenotaph.importers import Imported, import_file
    from cenotaph.keys.settings import VaultSettings
    from cenotaph.keys.vault_identity import VaultIdentity
    from cenotaph.log.events import Appended, Erased, Event, Lost, NewEvent, Restricted, StreamInfo, Unreadable
    from cenotaph.log.feed import Tombstone
    from cenotaph.log.subscription import Subscription
    from cenotaph.privacy.erasure import Erasure
    from cenotaph.privacy.recovery import Reconciliation
    from cenotaph.projections.base import Fold, ReadModel
    from cenotaph.proofs.control import Rule
    from cenotaph.proofs.notes import Checkpoint, VerifierKey
    from cenotaph.schema.fields import About, NotPersonal, Personal, SubjectId
    from cenotaph.schema.models import EventModel
    from cenotaph.schema.registry import Registry
    from cenotaph.schema.steps import Step, load_steps
    from cenotaph.status import Status
    from cenotaph.store import Store

__all__ = [
    "About",
    "AccessDeniedError",
    "Appended",
    "ApprovalPendingError",
    "AsyncStore",
    "Auditor",
    "AuthenticationError",
    "CenotaphError",
    "Certificate",
    "Checked",
    "Checkpoint",
    "ConflictError",
    "ContractError",
    "CorruptError",
    "DatabaseUnavailableError",
    "DeniedError",
    "Erased",
    "Erasure",
    "Event",
    "EventModel",
    "Fold",
    "ForbiddenError",
    "FormatError",
    "Imported",
    "InputError",
    "Intent",
    "KeyMissingError",
    "KeyServiceUnavailableError",
    "Lost",
    "NewEvent",
    "NotFoundError",
    "NotPersonal",
    "Personal",
    "Proposal",
    "RateLimitedError",
    "ReadModel",
    "Reconciliation",
    "Registry",
    "Report",
    "RestoredError",
    "Restricted",
    "Rule",
    "SchemaError",
    "StaleSourceError",
    "StaleStreamError",
    "Status",
    "Step",
    "Store",
    "StreamInfo",
    "SubjectErasedError",
    "SubjectId",
    "Subscription",
    "Tombstone",
    "TooLargeError",
    "UnavailableError",
    "Unreadable",
    "VaultIdentity",
    "VaultSettings",
    "VerificationError",
    "VerifierKey",
    "check_contract",
    "check_evidence",
    "check_notice",
    "current_task",
    "import_file",
    "load_policies",
    "load_steps",
]

# These load on first use, so that `cenotaph --help` does not wait for database drivers.
_LAZY = {
    "asynchronous": "AsyncStore",
    "audit.auditor": "Auditor",
    "audit.certificate": "Certificate",
    "audit.offline": "Checked check_evidence",
    "audit.verify": "Report",
    "governance.evidence": "Proposal",
    "governance.intents": "Intent",
    "governance.policy_files": "load_policies",
    "governance.tasks": "current_task",
    "governance.tokens": "check_contract check_notice",
    "importers": "Imported import_file",
    "keys.settings": "VaultSettings",
    "keys.vault_identity": "VaultIdentity",
    "log.events": "Appended Erased Event Lost NewEvent Restricted StreamInfo Unreadable",
    "log.feed": "Tombstone",
    "log.subscription": "Subscription",
    "privacy.recovery": "Reconciliation",
    "privacy.erasure": "Erasure",
    "projections.base": "Fold ReadModel",
    "proofs.control": "Rule",
    "proofs.notes": "Checkpoint VerifierKey",
    "schema.fields": "About NotPersonal Personal SubjectId",
    "schema.models": "EventModel",
    "schema.registry": "Registry",
    "schema.steps": "Step load_steps",
    "status": "Status",
    "store": "Store",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names.split():
                return getattr(import_module(f"cenotaph.{module}"), name)
        raise AttributeError(f"module 'cenotaph' has no attribute {name!r}")
