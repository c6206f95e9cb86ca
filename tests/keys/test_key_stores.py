"""What both key stores promise. Vault runs under the shipped policies."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cenotaph.errors import InputError, KeyMissingError
from cenotaph.keys.base import SECRET_SIZE, Absent, Anchor
from cenotaph.keys.local import LocalKeys
from cenotaph.proofs.keyid import KEY_ID_SIZE, Scope

UNKNOWN = bytes([Scope.SUBJECT]) + bytes(15)


@pytest.fixture(params=["local", "vault"])
def keys(request, tmp_path, connect):
    if request.param == "local":
        return LocalKeys.initialise(tmp_path / "keys")
    return connect(request.getfixturevalue("vault").environ("writer", "eraser", "admin"))


@pytest.mark.parametrize("scope", Scope)
@pytest.mark.parametrize("count", [0, 1, 20])
def test_created_keys_are_distinct_and_can_be_fetched(keys, scope, count):
    made = keys.create("north", scope, count)

    assert len(set(made.values())) == count
    assert all((key[0], len(key), len(made[key])) == (scope, KEY_ID_SIZE, SECRET_SIZE) for key in made)
    assert keys.fetch("north", made) == made


def test_destroyed_missing_and_live_keys_are_told_apart(keys):
    made = keys.create("north", Scope.SUBJECT, 2)
    gone, kept = made

    assert keys.destroy("north", [gone, UNKNOWN]) == {UNKNOWN}

    assert keys.fetch("north", [gone, kept, UNKNOWN]) == {
        gone: Absent.DESTROYED,
        kept: made[kept],
        UNKNOWN: Absent.MISSING,
    }


def test_destroying_is_safe_to_repeat(keys):
    made = keys.create("north", Scope.SUBJECT, 10)

    assert keys.destroy("north", made) == keys.destroy("north", [*made, *made]) == set()
    assert set(keys.fetch("north", made).values()) == {Absent.DESTROYED}


def test_a_tenant_cannot_fetch_or_destroy_anothers_key(keys):
    made = keys.create("north", Scope.SUBJECT, 1)

    assert keys.fetch("south", made) == dict.fromkeys(made, Absent.MISSING)
    assert keys.destroy("south", made) == set(made)
    assert keys.fetch("north", made) == made


def test_a_batch_that_names_a_tenant_key_destroys_nothing(keys):
    made = keys.create("north", Scope.SUBJECT, 1) | keys.create("north", Scope.TENANT, 1)

    with pytest.raises(InputError, match="never destroyed"):
        keys.destroy("north", made)
    assert keys.fetch("north", made) == made


@pytest.mark.parametrize("key", [b"", b"\x01short", b"\x07" * 16])
def test_malformed_ids_are_refused(keys, key):
    with pytest.raises(InputError, match="key id"):
        keys.fetch("north", [key])
    with pytest.raises(InputError, match="key id"):
        keys.destroy("north", [key])


@pytest.mark.parametrize("role", ["authority", "checkpoint"])
@pytest.mark.parametrize("message", [b"", bytes(range(256))], ids=["empty", "binary"])
def test_signatures_verify_under_the_public_key(keys, role, message):
    signer, public = keys.create_signer("north", role)

    Ed25519PublicKey.from_public_bytes(public).verify(keys.sign("north", role, signer, message), message)
    assert public != keys.create_signer("north", role)[1]


def test_a_signer_serves_one_tenant_in_one_role_and_stays_inside(keys):
    signer, _ = keys.create_signer("north", "checkpoint")
    [secret] = keys.create("north", Scope.TENANT, 1)

    for wrong in [
        ("south", "checkpoint", signer),
        ("north", "authority", signer),
        ("north", "checkpoint", secret),
    ]:
        with pytest.raises(KeyMissingError):
            keys.sign(*wrong, b"message")
    assert keys.fetch("north", [signer]) == {signer: Absent.MISSING}


def test_an_anchor_moves_only_from_its_current_revision(keys):
    assert keys.anchor("north") is None
    assert not keys.swap_anchor("north", "early", 3)
    assert keys.swap_anchor("north", "first\n\n— signed\n", 0)
    assert keys.anchor("north") == Anchor("first\n\n— signed\n", 1)

    assert not keys.swap_anchor("north", "stale", 0)
    assert keys.swap_anchor("north", "second", 1)

    assert keys.anchor("north") == Anchor("second", 2)
    assert keys.anchor("south") is None


def test_one_of_several_racing_swaps_wins_even_with_the_same_note(keys):
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(lambda _: keys.swap_anchor("north", "note", 0), range(6)))

    assert won.count(True) == 1


def test_threads_share_a_key_store(keys):
    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(lambda _: keys.create("north", Scope.SUBJECT, 5), range(8)))
    made = {key: secret for batch in batches for key, secret in batch.items()}

    assert len(made) == 40
    assert keys.fetch("north", made) == made
