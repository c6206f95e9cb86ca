"""Who may sign what, as the log's own signed records establish it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cenotaph.errors import FormatError, VerificationError
from cenotaph.proofs import control
from cenotaph.proofs.control import Body, Genesis, Restore, Signers
from cenotaph.proofs.notes import Checkpoint, VerifierKey
from cenotaph.proofs.record import (
    FORMAT,
    SIGNATURE_SIZE,
    SIGNED_CONTROL,
    Record,
    first_link,
    link,
    parse_leaf,
    signed_message,
)

KINDS = (Genesis.kind, Signers.kind, Restore.kind)
"""The records that `Trust` must be given, in order."""


def log_name(first_hash: bytes) -> str:
    """It commits to the first record, and so to the first authority key."""
    return f"cenotaph/{first_hash.hex()}"


def log_of(name: str) -> str:
    """The log that an origin, or the name of a verifier key, belongs to."""
    return "/".join(name.split("/")[:2])


# Each signed record makes every process read the earlier ones that it needs again, and this is most of the cost.
@lru_cache(maxsize=16_384)
def _signed(public: bytes, signature: bytes, message: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(public).verify(signature, message)
    except (InvalidSignature, ValueError):
        return False
    return True


class Trust:
    """Starts from the first record and follows key rotations and restores."""

    def __init__(self, previous: bytes, record: Record) -> None:
        genesis = body_of(record)
        if not isinstance(genesis, Genesis) or record.position != 1:
            raise VerificationError("the log does not begin with its genesis record", 1)
        self._signers: list[tuple[int, Signers]] = [(0, genesis)]
        self.check(previous, record)
        if genesis.format != FORMAT:
            raise FormatError(f"the log is in format {genesis.format}, and this release reads {FORMAT}")
        if previous != first_link(genesis.store, genesis.tenant):
            raise VerificationError("the log belongs to another store or tenant", 1)
        self.genesis = genesis
        self.name = log_name(record.hash)
        self._origins = [(0, self.name)]
        self._key_names = {0: self.name}
        self.restores: list[tuple[int, Restore]] = []
        self.leaves = [record.leaf(previous)]
        """The records that established all this, for evidence that has to stand alone."""

    @classmethod
    def from_leaves(cls, leaves: Sequence[bytes]) -> Self:
        """Rebuild from `leaves`, for evidence that is checked without the log."""
        if not leaves:
            raise VerificationError("the evidence lacks the log's first record")
        trust = cls(*open_leaf(leaves[0]))
        for leaf in leaves[1:]:
            trust.admit(*open_leaf(leaf))
        return trust

    def check(self, previous: bytes, record: Record) -> Body | None:
        """Return a record's body, once the authority key of its time is seen to have signed it."""
        leaf, authority = record.leaf(previous), self.signers(record.position - 1).authority
        signed = _signed(authority.public, leaf[-SIGNATURE_SIZE:], signed_message(leaf))
        if not (signed and record.stream == SIGNED_CONTROL and link(leaf) == record.hash):
            raise VerificationError(
                "the authority key did not sign this control record onto this history", record.position
            )
        return body_of(record)

    def admit(self, previous: bytes, record: Record) -> Body | None:
        """`check` a record, and follow it if it changes keys or origin. Records come in order."""
        body = self.check(previous, record)
        if record.position > max(self._signers[-1][0], self._origins[-1][0], 1):
            if isinstance(body, Genesis):
                raise VerificationError("a second genesis record", record.position)
            if isinstance(body, Signers):
                self._signers.append((record.position, body))
                # The name pins this record. A retired authority could list the same public key in a forged one.
                self._key_names[record.position] = f"{self.name}/{record.hash[:16].hex()}"
            if isinstance(body, Restore):
                self._origins.append((record.position, f"{self.name}/{record.hash[:8].hex()}"))
                self.restores.append((record.position, body))
            if isinstance(body, Signers | Restore):
                self.leaves.append(record.leaf(previous))
        return body

    def signers(self, size: int) -> Signers:
        """The keys in force after `size` records."""
        return self._in_force(size)[1]

    def _in_force(self, size: int) -> tuple[int, Signers]:
        return next(each for each in reversed(self._signers) if each[0] <= max(size, 0))

    def origin(self, size: int) -> str:
        return next(origin for since, origin in reversed(self._origins) if since <= size)

    def verifier_key(self, size: int) -> VerifierKey:
        since, signers = self._in_force(size)
        return VerifierKey(self._key_names[since], signers.checkpoint.public)

    def check_name(self, key: VerifierKey) -> None:
        if log_of(key.name) != self.name:
            raise VerificationError("this is not the log that the verifier key names", 1)

    def check_key(self, key: VerifierKey, size: int | None = None) -> None:
        """Confirm that an auditor's key is this log's: the one in force after `size` records, or an earlier one."""
        self.check_name(key)
        if key not in [self.verifier_key(since) for since, _ in self._signers if size is None or since <= size]:
            raise VerificationError("the verifier key is not this log's, or is newer than the evidence")

    def check_origin(self, checkpoint: Checkpoint) -> None:
        if log_of(checkpoint.origin) != self.name:
            raise VerificationError("this is not the log that the checkpoint was made for", 1)

    def check_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Confirm that a checkpoint was signed by the key, and under the origin, of its size."""
        self.check_origin(checkpoint)
        checkpoint.note.verify(self.verifier_key(checkpoint.size))
        if checkpoint.origin != self.origin(checkpoint.size):
            raise VerificationError("the checkpoint belongs to a history that a restore abandoned")


def open_leaf(leaf: bytes) -> tuple[bytes, Record]:
    try:
        return parse_leaf(leaf)
    except ValueError as error:
        raise VerificationError(str(error)) from None


def body_of(record: Record) -> Body | None:
    try:
        body = control.decode(record)
    except ValueError as error:
        raise VerificationError(str(error), record.position) from None
    # Readers find control records by type, so one of a known type must never be passed over.
    if body is None and (record.type in control.KINDS or not record.type.startswith("$")):
        raise VerificationError("the control record is malformed", record.position)
    return body
