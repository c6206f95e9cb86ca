"""Setting Vault up, and what its administrators can do to the keys behind Cenotaph's back."""

import msgspec
import pytest

from cenotaph.errors import AccessDeniedError, CorruptError, InputError, KeyMissingError
from cenotaph.keys.base import Absent
from cenotaph.keys.settings import VaultSettings
from cenotaph.keys.vault import VaultKeys
from cenotaph.keys.vault_setup import bootstrap
from cenotaph.proofs.keyid import Scope


@pytest.fixture
def mount(store_id):
    """A prefix of this test's own, under the one whose mounts the shipped roles may look at."""
    return f"cenotaph-{store_id[:8]}"


@pytest.fixture
def keys(vault, connect):
    return connect(vault.environ("writer", "eraser"))


@pytest.fixture
def planted(keys, store_id):
    [key] = keys.create("north", Scope.SUBJECT, 1)
    return key, f"subjects/{store_id}/north/{key.hex()[-2:]}/{key.hex()}"


def test_bootstrap_sets_up_another_prefix_once(vault, connect, mount):
    assert bootstrap(VaultSettings(mount=mount), vault.environ()) is True
    assert bootstrap(VaultSettings(mount=mount), vault.environ()) is False

    token = vault.client.auth.token.create(policies=[f"{mount}-writer"])["auth"]["client_token"]
    environ = vault.environ() | {"VAULT_TOKEN": token}
    made = connect(environ, mount=mount).create("north", Scope.SUBJECT, 1)
    assert connect(environ, mount=mount).fetch("north", made) == made
    with pytest.raises(AccessDeniedError):
        connect(environ).fetch("north", made)


def test_bootstrap_without_the_rights_says_what_an_administrator_must_run(vault, mount):
    with pytest.raises(AccessDeniedError, match=f"vault secrets enable -path={mount}-keys kv-v2"):
        bootstrap(VaultSettings(mount=mount), vault.environ("writer"))
    with pytest.raises(AccessDeniedError, match="cenotaph init --keys vault"):
        bootstrap(VaultSettings(mount="elsewhere"), vault.environ("writer"))


def test_a_kv_v1_mount_is_refused(vault, connect, mount):
    vault.client.sys.enable_secrets_engine("kv", f"{mount}-keys")

    with pytest.raises(InputError, match="kv-v1, not kv-v2"):
        connect(vault.environ(), mount=mount).create("north", Scope.SUBJECT, 1)
    with pytest.raises(InputError, match="kv-v1, not kv-v2"):
        bootstrap(VaultSettings(mount=mount), vault.environ())
    assert f"{mount}-anchors/" not in vault.client.sys.list_mounted_secrets_engines()


@pytest.mark.parametrize("setting", [{"max_versions": 5}, {"cas_required": False}, {"delete_version_after": "1h"}])
def test_wrong_settings_are_refused_until_bootstrap_mends_them(vault, connect, mount, setting):
    bootstrap(VaultSettings(mount=mount), vault.environ())
    vault.client.write_data(f"{mount}-keys/config", data=setting)
    keys = connect(vault.environ(), mount=mount)

    with pytest.raises(InputError, match=f"vault write {mount}-keys/config max_versions=1 cas_required=true"):
        keys.create("north", Scope.SUBJECT, 1)
    assert bootstrap(VaultSettings(mount=mount), vault.environ()) is True
    assert keys.create("north", Scope.SUBJECT, 1)


def test_a_missing_mount_is_not_an_erasure(vault, connect, mount):
    bootstrap(VaultSettings(mount=mount), vault.environ())
    already_open = connect(vault.environ(), mount=mount)
    made = already_open.create("north", Scope.SUBJECT, 1)
    vault.client.sys.disable_secrets_engine(f"{mount}-keys")

    for keys in already_open, connect(vault.environ(), mount=mount):
        for call in keys.fetch, keys.destroy:
            with pytest.raises(KeyMissingError, match="mount"):
                call("north", made)


def test_a_soft_deleted_key_is_not_destroyed_until_it_is(vault, keys, planted):
    key, path = planted
    vault.client.secrets.kv.v2.delete_latest_version_of_secret(path, "cenotaph-keys")
    assert keys.fetch("north", [key]) == {key: Absent.MISSING}

    assert keys.destroy("north", [key]) == set()

    vault.client.secrets.kv.v2.undelete_secret_versions(path, [1], "cenotaph-keys")
    assert keys.fetch("north", [key]) == {key: Absent.DESTROYED}


def test_a_rewritten_key_is_corrupt_and_can_still_be_destroyed(vault, keys, planted):
    key, path = planted
    copy = vault.client.read(f"cenotaph-keys/data/{path}")["data"]["data"]
    vault.client.secrets.kv.v2.create_or_update_secret(path, copy, 1, "cenotaph-keys")

    with pytest.raises(CorruptError, match="overwritten"):
        keys.fetch("north", [key])
    assert keys.destroy("north", [key]) == set()
    assert keys.fetch("north", [key]) == {key: Absent.DESTROYED}


def test_a_deleted_anchor_is_not_an_absent_one(vault, keys, store_id):
    keys.swap_anchor("north", "note", 0)
    vault.client.secrets.kv.v2.delete_latest_version_of_secret(f"{store_id}/north", "cenotaph-anchors")

    with pytest.raises(CorruptError, match="undelete"):
        keys.anchor("north")


def test_rotation_in_vault_does_not_change_the_signer(vault, connect, keys, store_id):
    signer, _ = connect(vault.environ("admin")).create_signer("north", "checkpoint")
    before = keys.sign("north", "checkpoint", signer, b"message")

    vault.client.secrets.transit.rotate_key(f"checkpoint-{store_id}-north-{signer.hex()}", "cenotaph-transit")

    assert keys.sign("north", "checkpoint", signer, b"message") == before


def test_stores_that_share_a_vault_do_not_share_keys(vault, planted):
    key, _ = planted
    other = VaultKeys("0" * 32, VaultSettings(), vault.environ("reader"))

    assert other.fetch("north", [key]) == {key: Absent.MISSING}
    other.close()


@pytest.mark.parametrize("tenant", ["", "..", "south/../north", "a b", "north?x"])
def test_a_tenant_name_cannot_change_the_path(keys, tenant):
    with pytest.raises(InputError, match="tenant's name"):
        keys.create(tenant, Scope.SUBJECT, 1)


@pytest.mark.parametrize("settings", [{"token": "secret"}, {"mount": "a/b"}, {"mount": ""}])
def test_settings_take_no_secret_and_no_odd_mount(settings):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(settings, VaultSettings)
