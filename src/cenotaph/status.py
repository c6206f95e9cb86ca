"""A store at a glance."""

from dataclasses import dataclass

from cenotaph.home import Home, without_secrets
from cenotaph.log.log import Log
from cenotaph.privacy.currency import anchored
from cenotaph.privacy.ledger import NOT_ERASURES
from cenotaph.proofs.control import KeyAdded, Removal
from cenotaph.proofs.record import FORMAT
from cenotaph.proofs.trust import body_of


@dataclass(frozen=True, slots=True)
class Status:
    home: str
    tenant: str
    log: str
    format: int
    db: str
    keys: str
    records: int
    events: int
    streams: int
    subjects: int
    """People with events, who have not been forgotten."""
    erasures: int
    pending_erasures: int
    checkpoint: int
    """How many records the latest checkpoint covers."""


def gather(log: Log, home: Home) -> Status:
    """It reads only the records that add and remove keys, and needs no decryption key."""
    anchor = anchored(log.keys, log.tenant)
    size, events, streams = log.records.totals()
    erasures = 0
    subjects: set[int] = set()
    for kind in (KeyAdded, Removal):
        for record in log.records.scan(0, size + 1, type=kind.kind, payloads=False):
            match body_of(record):
                case KeyAdded(subject=subject, purpose=purpose, provisional=False) if not purpose.startswith("$"):
                    subjects.add(subject)
                case Removal(subjects=erased, cause=cause):
                    erasures += cause not in NOT_ERASURES
                    subjects.difference_update(erased)
    return Status(
        str(home.path),
        log.tenant,
        log.name,
        FORMAT,
        without_secrets(home.settings.db),
        home.settings.keys,
        size,
        events,
        streams,
        len(subjects),
        erasures,
        len(log.state().pending_removals()),
        anchor.size if anchor else 0,
    )
