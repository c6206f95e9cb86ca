"""The tree against the recursive definitions of RFC 9162, and against published vectors."""

import json
from base64 import b64decode
from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cenotaph.errors import InputError, VerificationError
from cenotaph.proofs.merkle import (
    EMPTY_ROOT,
    Frontier,
    consistency_spans,
    cover,
    fold,
    inclusion_spans,
    verify_inclusion,
)
from cenotaph.proofs.record import link
from tests.inputs import real_input

LEAVES = [sha256(b"\x00%d" % n).digest() for n in range(300)]
OTHER = sha256(b"in no tree").digest()
repeatable = settings(derandomize=True, deadline=None, database=None)


def split(n):
    k = 1
    while 2 * k < n:
        k *= 2
    return k


def mth(leaves):
    if len(leaves) < 2:
        return leaves[0] if leaves else sha256().digest()
    k = split(len(leaves))
    return sha256(b"\x01" + mth(leaves[:k]) + mth(leaves[k:])).digest()


def path(m, leaves):
    if len(leaves) == 1:
        return []
    k = split(len(leaves))
    if m < k:
        return [*path(m, leaves[:k]), mth(leaves[k:])]
    return [*path(m - k, leaves[k:]), mth(leaves[:k])]


def subproof(m, leaves, whole=True):
    if m == len(leaves):
        return [] if whole else [mth(leaves)]
    k = split(len(leaves))
    if m <= k:
        return [*subproof(m, leaves[:k], whole), mth(leaves[k:])]
    return [*subproof(m - k, leaves[k:], False), mth(leaves[:k])]


def roots_of(spans, leaves=LEAVES):
    nodes = Frontier().extend(leaves[: max((end for _, end in spans), default=0)], keep_from=0)
    return [fold([nodes[node] for node in cover(span)]) for span in spans]


def spoiled(proof):
    for at in range(len(proof)):
        yield [*proof[:at], OTHER, *proof[at + 1 :]]
        yield [*proof[:at], *proof[at + 1 :]]
    yield [*proof, OTHER]
    yield [OTHER, *proof]


def passes(verifier, *arguments):
    try:
        verifier(*arguments)
    except VerificationError:
        return False
    return True


def test_every_proof_in_small_trees_is_the_rfcs_and_verifies():
    for size in range(1, 35):
        leaves = LEAVES[:size]
        for index in range(size):
            assert roots_of(inclusion_spans(index, size)) == path(index, leaves)
            verify_inclusion(leaves[index], index, size, path(index, leaves), mth(leaves))
        for old in range(1, size + 1):
            assert roots_of(consistency_spans(old, size)) == subproof(old, leaves)


@repeatable
@given(st.lists(st.integers(0, 50), max_size=6), st.none() | st.integers(0, 6))
def test_a_frontier_gives_the_same_tree_however_the_leaves_are_paged(pages, keep_from):
    frontier, size = Frontier(), 0
    for page in pages:
        old, size = size, size + page
        completed = frontier.extend(LEAVES[old:size], keep_from)

        assert (frontier.size, frontier.root()) == (size, mth(LEAVES[:size]))
        assert completed == {
            (level, index): mth(LEAVES[index << level : (index + 1) << level])
            for level in ([] if keep_from is None else range(keep_from, 10))
            for index in range(old >> level, size >> level)
        }


@repeatable
@given(st.integers(0, 300))
def test_a_frontier_resumes_from_stored_nodes(size):
    nodes = Frontier().extend(LEAVES[:size], keep_from=0)
    frontier = Frontier(size, [nodes[node] for node in cover((0, size))])
    assert frontier.root() == mth(LEAVES[:size])

    frontier.extend(LEAVES[size:])
    assert frontier.root() == mth(LEAVES)


@repeatable
@given(st.integers(0, 150), st.integers(1, 150))
def test_an_inclusion_proof_holds_for_nothing_else(index, more):
    size = index + more
    leaf, proof, root = LEAVES[index], path(index, LEAVES[:size]), mth(LEAVES[:size])

    assert passes(verify_inclusion, leaf, index, size, proof, root)
    assert not passes(verify_inclusion, OTHER, index, size, proof, root)
    assert not passes(verify_inclusion, leaf, index, size, proof, OTHER)
    assert not passes(verify_inclusion, leaf, index, size * 2, proof, root)
    for wrong in (-1, index - 1, index + 1, size):
        assert not passes(verify_inclusion, leaf, wrong, size, proof, root)
    for wrong in spoiled(proof):
        assert not passes(verify_inclusion, leaf, index, size, wrong, root)


def test_every_tree_extends_the_empty_tree():
    assert Frontier().root() == EMPTY_ROOT == mth([])
    assert consistency_spans(0, 5) == []


def test_bytes_cannot_move_between_a_leaf_and_its_sibling():
    left, right = LEAVES[:2]
    with pytest.raises(VerificationError, match="32 bytes"):
        verify_inclusion(left + right[:1], 0, 2, [right[1:]], mth([left, right]))


def test_a_proof_reads_a_logarithmic_number_of_nodes():
    size = 2**40 - 1
    for spans in (inclusion_spans(12345, size), consistency_spans(12345, size)):
        assert sum(len(cover(span)) for span in spans) <= 2 * 40


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (cover, [(3, 2)]),
        (cover, [(1, 3)]),
        (inclusion_spans, [3, 3]),
        (inclusion_spans, [-1, 3]),
        (consistency_spans, [4, 3]),
        (Frontier, [3, [OTHER]]),
    ],
)
def test_impossible_ranges_are_refused(function, arguments):
    with pytest.raises(InputError):
        function(*arguments)


def vectors(name):
    return json.loads(real_input(f"vectors/{name}.json").read_bytes())


def test_published_roots():
    known = vectors("merkle_roots")
    leaves = [link(bytes.fromhex(leaf)) for leaf in known["leaves_hex"]]
    assert [leaf.hex() for leaf in leaves] == known["leaf_hashes_hex"]
    roots = roots_of([(0, size) for size in range(9)], leaves)
    assert [root.hex() for root in roots] == known["roots_hex_by_size"]


def test_published_inclusion_proofs():
    cases = vectors("merkle_inclusion")
    assert len(cases) == 98
    for case in cases:
        leaf, root, *proof = map(b64decode, [case["leafHash"], case["root"], *(case["proof"] or [])])
        passed = passes(verify_inclusion, leaf, case["leafIdx"], case["treeSize"], proof, root)
        assert passed != case["wantErr"], case["name"]


def test_published_consistency_proofs():
    leaves = [*map(bytes.fromhex, vectors("merkle_roots")["leaf_hashes_hex"])]
    cases = [case for case in vectors("merkle_consistency") if case["proof"] and not case["wantErr"]]
    assert cases
    for case in cases:
        assert roots_of(consistency_spans(case["size1"], case["size2"]), leaves) == [*map(b64decode, case["proof"])]
