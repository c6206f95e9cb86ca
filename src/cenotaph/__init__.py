"""An event store for AI-agent logs that can prove nothing was changed and still forget a person."""

from importlib import import_module
from typing import TYPE_CHECKING

from cenotaph.errors import (
    AccessDeniedError,
    CenotaphError,
    ConflictError,
    CorruptError,
    DatabaseUnavailableError,
    FormatError,
    InputError,
    KeyMissingError,
    KeyServiceUnavailableError,
    NotFoundError,
    RestoredError,
    StaleStreamError,
    SubjectErasedError,
    UnavailableError,
    VerificationError,
)

if TYPE_CHECKING:
    from cenotaph.audit.auditor import Auditor
    from cenotaph.audit.certificate import Certificate
    from cenotaph.audit.offline import Checked, check_evidence
    from cenotaph.audit.verify import Report
    from cenotaph.importers import Imported, import_file
    from cenotaph.keys.settings import VaultSettings
    from cenotaph.log.events import Appended, Erased, Event, Lost, NewEvent, StreamInfo, Unreadable
    from cenotaph.privacy.forgetting import Erasure
    from cenotaph.privacy.recovery import Reconciliation
    from cenotaph.proofs.notes import Checkpoint, VerifierKey
    from cenotaph.status import Status
    from cenotaph.store import Store

__all__ = [
    "AccessDeniedError",
    "Appended",
    "Auditor",
    "CenotaphError",
    "Certificate",
    "Checked",
    "Checkpoint",
    "ConflictError",
    "CorruptError",
    "DatabaseUnavailableError",
    "Erased",
    "Erasure",
    "Event",
    "FormatError",
    "Imported",
    "InputError",
    "KeyMissingError",
    "KeyServiceUnavailableError",
    "Lost",
    "NewEvent",
    "NotFoundError",
    "Reconciliation",
    "Report",
    "RestoredError",
    "StaleStreamError",
    "Status",
    "Store",
    "StreamInfo",
    "SubjectErasedError",
    "UnavailableError",
    "Unreadable",
    "VaultSettings",
    "VerificationError",
    "VerifierKey",
    "check_evidence",
    "import_file",
]

# These load on first use, so that `cenotaph --help` does not wait for database drivers.
_LAZY = {
    "audit.auditor": "Auditor",
    "audit.certificate": "Certificate",
    "audit.offline": "Checked check_evidence",
    "audit.verify": "Report",
    "importers": "Imported import_file",
    "keys.settings": "VaultSettings",
    "log.events": "Appended Erased Event Lost NewEvent StreamInfo Unreadable",
    "privacy.forgetting": "Erasure",
    "privacy.recovery": "Reconciliation",
    "proofs.notes": "Checkpoint VerifierKey",
    "status": "Status",
    "store": "Store",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names.split():
                return getattr(import_module(f"cenotaph.{module}"), name)
        raise AttributeError(f"module 'cenotaph' has no attribute {name!r}")
