"""The Merkle tree of RFC 9162, section 2.1, over leaf hashes. It reads and stores nothing."""

from collections.abc import Sequence
from hashlib import sha256

from cenotaph.errors import InputError, VerificationError
from cenotaph.proofs.record import HASH_SIZE

EMPTY_ROOT = sha256(b"").digest()

# (level, index): the perfect subtree over 2**level leaves that starts at leaf index << level.
Node = tuple[int, int]
# (start, end): the leaves from start up to, but not including, end.
Span = tuple[int, int]


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def cover(span: Span) -> list[Node]:
    """Return the perfect subtrees that make up a subtree of the RFC's tree, left to right."""
    start, end = span
    if not 0 <= start <= end:
        raise InputError(f"leaves {start} to {end} are not a range")
    nodes = []
    while start < end:
        level = (end - start).bit_length() - 1
        if start % (1 << level):
            raise InputError(f"leaves {span[0]} to {end} are not a subtree")
        nodes.append((level, start >> level))
        start += 1 << level
    return nodes


def fold(hashes: Sequence[bytes]) -> bytes:
    """Return the root of a subtree, given the hashes of its `cover`."""
    if not hashes:
        return EMPTY_ROOT
    root = hashes[-1]
    for left in reversed(hashes[:-1]):
        root = node_hash(left, root)
    return root


def inclusion_spans(index: int, size: int) -> list[Span]:
    """Return the subtrees whose roots prove that leaf `index` is in the tree (2.1.3.1)."""
    if not 0 <= index < size:
        raise InputError(f"a tree of {size} leaves has no leaf {index}")
    spans = []
    start, end = 0, size
    while end - start > 1:
        middle = _split(start, end)
        if index < middle:
            spans.append((middle, end))
            end = middle
        else:
            spans.append((start, middle))
            start = middle
    return spans[::-1]


def consistency_spans(old: int, new: int) -> list[Span]:
    """Return the subtrees whose roots prove that the new tree extends the old one (2.1.4.1)."""
    if not 0 <= old <= new:
        raise InputError(f"a tree of {new} leaves cannot extend one of {old}")
    if old == 0:
        return []
    spans = []
    start, end = 0, new
    while end != old:
        middle = _split(start, end)
        if old <= middle:
            spans.append((middle, end))
            end = middle
        else:
            spans.append((start, middle))
            start = middle
    # A subtree that starts at 0 is the whole old tree, whose root the verifier has.
    if start:
        spans.append((start, end))
    return spans[::-1]


class Frontier:
    """The right edge of a growing tree: the hashes of `cover((0, size))`, which suffice to extend it."""

    def __init__(self, size: int = 0, hashes: Sequence[bytes] = ()) -> None:
        if size < 0 or len(hashes) != size.bit_count():
            raise InputError(f"{len(hashes)} hashes are not the edge of a tree of {size} leaves")
        self.size = size
        self._edge = {level: digest for (level, _), digest in zip(cover((0, size)), hashes, strict=True)}

    @property
    def hashes(self) -> tuple[bytes, ...]:
        return tuple(self._edge[level] for level in sorted(self._edge, reverse=True))

    def root(self) -> bytes:
        return fold(self.hashes)

    def extend(self, leaf_hashes: Sequence[bytes], keep_from: int | None = None) -> dict[Node, bytes]:
        """Append leaves. Return the nodes that they complete at level `keep_from` and above."""
        completed: dict[Node, bytes] = {}
        row, first, level = list(leaf_hashes), self.size, 0
        self.size += len(row)
        while row:
            if keep_from is not None and level >= keep_from:
                completed.update({(level, index): digest for index, digest in enumerate(row, first)})
            if first % 2:
                row.insert(0, self._edge.pop(level))
            if len(row) % 2:
                self._edge[level] = row.pop()
            # `node_hash` is spelled out, since verification runs this once for every record.
            row = [sha256(b"\x01" + a + b).digest() for a, b in zip(row[::2], row[1::2], strict=True)]
            first, level = first // 2, level + 1
        return completed


def verify_inclusion(leaf_hash: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> None:
    """Raise VerificationError unless `leaf_hash` is leaf `index` of the tree with this size and root."""
    if not 0 <= index < size:
        raise VerificationError(f"a tree of {size} leaves has no leaf {index}")
    spans = inclusion_spans(index, size)
    if len(proof) != len(spans):
        raise VerificationError(f"the inclusion proof has too {'many' if len(proof) > len(spans) else 'few'} hashes")
    # Children are joined with no separator, so other lengths would let bytes move between them.
    if any(len(digest) != HASH_SIZE for digest in (leaf_hash, *proof)):
        raise VerificationError(f"a hash in the inclusion proof is not {HASH_SIZE} bytes long")
    digest = leaf_hash
    for (start, _), sibling in zip(spans, proof, strict=True):
        digest = node_hash(sibling, digest) if start < index else node_hash(digest, sibling)
    if digest != root:
        raise VerificationError("the inclusion proof does not lead to the root")


def _split(start: int, end: int) -> int:
    """The left subtree takes the largest power of two that is less than the number of leaves."""
    return start + (1 << ((end - start - 1).bit_length() - 1))
