"""A store at a glance."""

from dataclasses import dataclass

from cenotaph.home import Home, without_secrets
from cenotaph.log.log import Log
from cenotaph.privacy.recovery import anchored
from cenotaph.proofs.control import KeyAdded, Named, Removal
from cenotaph.proofs.record import FORMAT, PLAIN_CONTROL, SIGNED_CONTROL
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
    """It reads control records only, and needs no decryption key."""
    records = log.records
    anchor, head = anchored(log.keys, log.tenant), records.head()
    size = head.position if head else 0
    streams = erasures = controls = 0
    subjects: set[int] = set()
    for stream in (PLAIN_CONTROL, SIGNED_CONTROL):
        for record in records.scan(stream=stream, payloads=False):
            if record.position > size:
                break
            controls += 1
            match body_of(record):
                case KeyAdded(subject=subject, purpose=purpose, provisional=False) if not purpose.startswith("$"):
                    subjects.add(subject)
                case Named(of="stream"):
                    streams += 1
                case Removal(subjects=erased):
                    erasures += 1
                    subjects.difference_update(erased)
    return Status(
        str(home.path),
        log.tenant,
        log.name,
        FORMAT,
        without_secrets(home.settings.db),
        home.settings.keys,
        size,
        size - controls,
        streams,
        len(subjects),
        erasures,
        len(log.state().pending_removals()),
        anchor.size if anchor else 0,
    )
