"""What an auditor brings to a check, and may demand of a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from cenotaph.audit.saved import tidy
from cenotaph.errors import InputError, VerificationError
from cenotaph.proofs.notes import Checkpoint, VerifierKey


def as_key(key: VerifierKey | str) -> VerifierKey:
    return VerifierKey.parse(key.replace("\ufeff", "")) if isinstance(key, str) else key


@dataclass(frozen=True, slots=True)
class Demands:
    checkpoint: Checkpoint | None = None
    key: VerifierKey | None = None
    witnesses: tuple[VerifierKey, ...] = ()
    timestamp_roots: bytes | None = None

    @classmethod
    def of(
        cls,
        checkpoint: Checkpoint | str | None = None,
        key: VerifierKey | str | None = None,
        witnesses: Sequence[VerifierKey | str] = (),
        timestamp_roots: bytes | None = None,
    ) -> Self:
        if isinstance(checkpoint, str):
            try:
                checkpoint = Checkpoint.parse(tidy(checkpoint))
            except VerificationError as error:
                raise InputError(f"that is not a checkpoint: {error.cause}") from None
        # An empty key is an unset shell variable, and must not pass for no demand.
        return cls(checkpoint, None if key is None else as_key(key), tuple(map(as_key, witnesses)), timestamp_roots)

    def endorsements(self, checkpoint: Checkpoint, timestamp: bytes | None) -> tuple[tuple[str, ...], datetime | None]:
        """Return the witnesses and the time that were demanded of a checkpoint, once they hold."""
        for witness in self.witnesses:
            checkpoint.note.cosigned_at(witness)
        stamped = None
        if self.timestamp_roots is not None:
            from cenotaph.audit.timestamp import check_timestamp

            if timestamp is None:
                raise VerificationError("the checkpoint has no timestamp")
            stamped = check_timestamp(timestamp, checkpoint.note.text.encode(), self.timestamp_roots)
        return tuple(witness.name for witness in self.witnesses), stamped
