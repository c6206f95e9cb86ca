"""Noticing that the database or the key store went back in time."""

from cenotaph.audit import tree
from cenotaph.audit.verify import latest_checkpoint
from cenotaph.errors import RestoredError, VerificationError
from cenotaph.keys.base import KeyStore
from cenotaph.log.log import Log
from cenotaph.privacy.ledger import Ledger
from cenotaph.proofs.notes import Checkpoint

ADVICE = "If it was restored from a backup, run `reconcile`; if not, it was tampered with"


def anchored(keys: KeyStore, tenant: str) -> Checkpoint | None:
    anchor = keys.anchor(tenant)
    return Checkpoint.parse(anchor.note) if anchor else None


def require_current(log: Log, ledger: Ledger) -> None:
    """Compare database, key store and ledger, in O(log n) reads.

    Raises:
        RestoredError: One of them is behind another.
    """
    # The anchor is written before the other two, so it is read after them.
    standing, stored = ledger.standing(), latest_checkpoint(log.records)
    anchor = anchored(log.keys, log.tenant)
    noted = Checkpoint.parse(standing.checkpoint) if standing.checkpoint else None
    if standing.restored:
        raise RestoredError("the store was restored from a backup, and serves nothing until you run `reconcile`")
    for checkpoint in {str(each): each for each in (anchor, noted) if each}.values():
        try:
            tree.resume(log.state(), checkpoint)
        except VerificationError as error:
            raise RestoredError(
                f"the database does not lead up to its checkpoint ({error.cause}). {ADVICE}", error.position
            ) from None
    if standing.position and log.records.hashes(standing.position - 1, standing.position) != [standing.hash]:
        raise RestoredError(f"the database lacks a tombstone that the ledger holds. {ADVICE}", standing.position)
    if max((each.size for each in (stored, noted) if each), default=0) > (anchor.size if anchor else 0):
        raise RestoredError(f"the key store is older than the log's latest checkpoint. {ADVICE}")
