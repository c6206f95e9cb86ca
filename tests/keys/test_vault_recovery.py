"""Sealing, stopping, snapshots and restores."""

import stat

import pytest

from cenotaph.errors import AccessDeniedError, InputError, KeyServiceUnavailableError
from cenotaph.keys.base import Absent, Anchor
from cenotaph.proofs.keyid import Scope
from tests.keys.doubles import Proxy, let_through


def test_a_sealed_or_stopped_vault_is_unavailable_and_loses_nothing(raft_vault, connect):
    keys = connect(raft_vault.environ("writer", "eraser") | {"VAULT_MAX_RETRIES": "1"})
    made = keys.create("north", Scope.SUBJECT, 3)

    raft_vault.seal()
    for call in keys.fetch, keys.destroy:
        with pytest.raises(KeyServiceUnavailableError, match="sealed"):
            call("north", made)

    raft_vault.unseal()
    assert keys.fetch("north", made) == made

    raft_vault.stop()
    with pytest.raises(KeyServiceUnavailableError, match="connection failed"):
        keys.fetch("north", made)


@pytest.mark.parametrize("restorer", ["older", "younger"])
def test_a_restore_brings_back_a_destroyed_key_and_loses_newer_ones(raft_vault, connect, tmp_path, restorer):
    keys, snapshot = connect(raft_vault.environ("writer", "eraser")), tmp_path / "vault.snap"
    old = keys.create("north", Scope.SUBJECT, 1)
    keys.swap_anchor("north", "old", 0)
    connect(raft_vault.environ("backup")).backup(snapshot)
    keys.destroy("north", old)
    newer = keys.create("north", Scope.SUBJECT, 1)
    keys.swap_anchor("north", "newer", 1)
    environ = raft_vault.environ()
    if restorer == "younger":
        environ["VAULT_TOKEN"] = raft_vault.client.auth.token.create()["auth"]["client_token"]

    connect(environ).restore(snapshot)

    assert keys.fetch("north", old | newer) == old | dict.fromkeys(newer, Absent.MISSING)
    assert keys.anchor("north") == Anchor("old", 1)
    assert stat.S_IMODE(snapshot.stat().st_mode) == 0o600


def test_refused_backups_and_restores_change_nothing(raft_vault, new_vault, connect, tmp_path):
    writer, backup, root = (connect(raft_vault.environ(*roles)) for roles in (["writer"], ["backup"], []))
    snapshot, other = tmp_path / "vault.snap", tmp_path / "other"
    backup.backup(snapshot)
    whole = snapshot.read_bytes()
    made = writer.create("north", Scope.SUBJECT, 1)

    with pytest.raises(AccessDeniedError, match="take a snapshot"):
        writer.backup(snapshot)
    with Proxy(raft_vault.address) as proxy:
        proxy.faults = [let_through, let_through, lambda forward: (200, forward()[1][:2000])]
        with pytest.raises(KeyServiceUnavailableError, match="broke off"):
            connect(raft_vault.environ("backup") | {"VAULT_ADDR": proxy.address}).backup(snapshot)
    assert list(tmp_path.iterdir()) == [snapshot]
    assert snapshot.read_bytes() == whole

    with pytest.raises(AccessDeniedError, match="restore a snapshot"):
        backup.restore(snapshot)
    for content in b"", b"hello", whole[: len(whole) // 2]:
        other.write_bytes(content)
        with pytest.raises(InputError, match="not a whole Vault snapshot"):
            root.restore(other)
    with new_vault(raft=True, bootstrap=False) as stranger:
        connect(stranger.environ()).backup(other)
    with pytest.raises(InputError, match="other unseal keys"):
        root.restore(other)
    assert writer.fetch("north", made) == made


def test_snapshots_need_raft_storage(vault, connect, tmp_path):
    keys = connect(vault.environ("backup"))

    for call in keys.backup, keys.restore:
        with pytest.raises(InputError, match="only raft has snapshots"):
            call(tmp_path / "vault.snap")
    assert not list(tmp_path.iterdir())
