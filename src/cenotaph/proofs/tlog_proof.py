"""An inclusion proof and its checkpoint in one text: c2sp.org/tlog-proof."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from cenotaph.errors import VerificationError
from cenotaph.proofs.merkle import verify_inclusion
from cenotaph.proofs.notes import Checkpoint, encode_base64, parse_base64, parse_decimal, parse_hash

HEADER = "c2sp.org/tlog-proof@v1"


@dataclass(frozen=True)
class TlogProof:
    """`path` runs from the leaf's sibling upwards. No signature covers `extra`."""

    index: int
    path: Sequence[bytes]
    checkpoint: Checkpoint
    extra: bytes | None = None

    def __post_init__(self) -> None:
        # Proofs must compare equal and stay frozen whichever sequence they were built from.
        object.__setattr__(self, "path", tuple(self.path))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a proof without verifying it. Raises VerificationError."""
        head, _, checkpoint = text.partition("\n\n")
        header, *lines = head.split("\n")
        if header != HEADER:
            raise VerificationError(f"the proof does not start with the line {HEADER}")
        extra = None
        if lines and lines[0].startswith("extra "):
            extra = parse_base64(lines.pop(0).removeprefix("extra "), "the proof's extra data")
        if not lines or not lines[0].startswith("index "):
            raise VerificationError("the proof has no index line")
        index = parse_decimal(lines[0].removeprefix("index "), "the proof's index")
        path = [parse_hash(line, "a hash in the proof") for line in lines[1:]]
        return cls(index, path, Checkpoint.parse(checkpoint), extra)

    def verify_leaf(self, leaf_hash: bytes) -> None:
        """Raise VerificationError unless the checkpoint commits to the leaf. Its signature is not checked."""
        verify_inclusion(leaf_hash, self.index, self.checkpoint.size, self.path, self.checkpoint.root)

    def __str__(self) -> str:
        extra = [] if self.extra is None else [f"extra {encode_base64(self.extra)}"]
        lines = [HEADER, *extra, f"index {self.index}", *map(encode_base64, self.path)]
        return "\n".join([*lines, "", str(self.checkpoint)])
