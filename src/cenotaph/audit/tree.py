"""The stored Merkle tree. Checkpoints extend it, so appends never touch it."""

from collections.abc import Sequence
from typing import Any

from cenotaph.audit.walk import STORED_LEVEL, Walk
from cenotaph.errors import VerificationError
from cenotaph.log.state import State
from cenotaph.proofs import merkle
from cenotaph.proofs.merkle import Frontier, Node, Span
from cenotaph.proofs.notes import Checkpoint
from cenotaph.proofs.trust import Trust
from cenotaph.storage import tables
from cenotaph.storage.records import Records

_LEVEL_BITS = 6


def number(node: Node) -> int:
    """Nodes are stored in the order of the last position that they cover."""
    level, index = node
    return (index + 1) << level << _LEVEL_BITS | level


def stored_between(records: Records, after: int, last: int) -> dict[int, bytes]:
    """The stored nodes that end in this range of positions, by number."""
    low, high = ((after + 1) << _LEVEL_BITS) - 1, ((last + 1) << _LEVEL_BITS) - 1
    return dict(records.between(tables.nodes, "node", low, high, "node", "hash"))


def rows(nodes: dict[Node, bytes]) -> list[dict[str, Any]]:
    return [{"node": number(node), "hash": digest} for node, digest in nodes.items()]


def _hashes(records: Records, nodes: Sequence[Node]) -> list[bytes]:
    """One read for the stored nodes, and one for each block of leaves that the small ones lie in."""
    wanted = [number(node) for node in nodes if node[0] >= STORED_LEVEL]
    stored = dict(records.among(tables.nodes, "node", wanted, "node", "hash"))
    blocks: dict[int, list[bytes]] = {}
    found = []
    for level, index in nodes:
        start = index << level
        if level >= STORED_LEVEL:
            digest = stored.get(number((level, index)))
        else:
            block = start >> STORED_LEVEL << STORED_LEVEL
            if block not in blocks:
                blocks[block] = records.hashes(block, block + (1 << STORED_LEVEL))
            leaves = blocks[block][start - block :][: 1 << level]
            subtree = Frontier()
            subtree.extend([leaf for leaf in leaves if isinstance(leaf, bytes)])
            digest = subtree.root() if subtree.size == 1 << level else None
        if not isinstance(digest, bytes):
            raise VerificationError("records or tree nodes from here on are missing", start + 1)
        found.append(digest)
    return found


def _roots(records: Records, spans: Sequence[Span]) -> list[bytes]:
    covers = [merkle.cover(span) for span in spans]
    hashes = iter(_hashes(records, [node for cover in covers for node in cover]))
    return [merkle.fold([next(hashes) for _ in cover]) for cover in covers]


def inclusion(records: Records, position: int, size: int) -> list[bytes]:
    return _roots(records, merkle.inclusion_spans(position - 1, size))


def consistency(records: Records, old: int, new: int) -> list[bytes]:
    return _roots(records, merkle.consistency_spans(old, new))


def walk_from(state: State, size: int, trust: Trust) -> Walk:
    """A walk that takes the database's word for the first `size` records."""
    records = state.records
    frontier = Frontier(size, _hashes(records, merkle.cover((0, size))))
    [previous] = _hashes(records, [(0, size - 1)])
    [(time,)] = records.among(tables.events, "position", [size], "time") or [(None,)]
    if not isinstance(time, int):
        raise VerificationError("the record is missing or malformed", size)
    return Walk(previous, frontier, trust, time)


def resume(state: State, checkpoint: Checkpoint) -> Walk:
    """A walk that starts where a checkpoint ends, in O(log n) reads.

    Raises:
        VerificationError: The log does not lead up to the checkpoint.
    """
    records, size = state.records, checkpoint.size
    state.trust.check_origin(checkpoint)
    last = records.size()
    if not 0 < size <= last:
        raise VerificationError(f"the log ends at {last:,} and a checkpoint covers {size:,} records", last + 1)
    walk = walk_from(state, size, state.trust)
    walk.confirm(checkpoint)
    merkle.verify_inclusion(walk.hash, size - 1, size, inclusion(records, size, size), checkpoint.root)
    return walk
