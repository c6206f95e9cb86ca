"""An erasure survives a restore of the key store, and of both stores. Vault's backups are real raft snapshots."""

import shutil
from contextlib import closing
from itertools import product

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cenotaph import Auditor, KeyMissingError, Lost, RestoredError, Store, VaultSettings
from cenotaph.keys.base import Absent
from cenotaph.keys.vault import VaultKeys
from cenotaph.proofs.control import Removal, Signer
from cenotaph.proofs.record import NO_ID, SIGNATURE_SIZE, link
from cenotaph.proofs.trust import body_of
from tests.audit.logs import ADA, BOB, EVE, Intruder, controls, erased, say, signed
from tests.audit.restores import assert_forgotten, by_command, refuses
from tests.stores import Site

pytestmark = pytest.mark.sampled


@pytest.fixture(scope="module")
def raft(new_vault):
    with new_vault(raft=True) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def site(request, tmp_path, monkeypatch):
    """Vault takes five seconds to come back from a restore, so keys are local unless a test adds `raft`."""
    servers = [request.getfixturevalue(name) for name in request.param.split("+") if name != "sqlite"]
    with closing(Site(tmp_path, *servers)) as made:
        for name, value in made.vault.environ("writer", "eraser", "admin", "backup").items() if made.vault else ():
            monkeypatch.setenv(name, value)
        yield made


def keys_by_command(site, name):
    site.cli("backup", "--keys", site.folder / name)

    def put_back():
        with pytest.MonkeyPatch.context() as patch:
            if site.vault:
                patch.setenv("VAULT_TOKEN", site.vault.root_token)
            site.cli("restore", "--keys", site.folder / name, "--yes")

    return put_back


def keys_behind_its_back(site, name):
    copy = site.folder / name
    if not site.vault:
        shutil.copytree(site.home / "keys", copy)
        return lambda: shutil.copytree(copy, site.home / "keys", dirs_exist_ok=True)
    copy.write_bytes(site.vault.client.sys.take_raft_snapshot().content)

    def put_back():
        with closing(VaultKeys("0" * 32, VaultSettings(), site.vault.environ())) as vault:
            vault.restore(copy)

    return put_back


def key_at(site, position):
    return site.sql("SELECT key_id FROM events WHERE position = ? ORDER BY tenant DESC", position)[0][0]


def is_destroyed(store, key):
    return store.wiring().log.keys.fetch(store.tenant, [key]) == {key: Absent.DESTROYED}


@pytest.mark.parametrize(
    ("site", "back_up", "what"),
    [
        *product(["sqlite", "postgres"], [keys_by_command, keys_behind_its_back], ["keys", "both"]),
        ("postgres+raft", keys_by_command, "both"),
        ("postgres+raft", keys_behind_its_back, "keys"),
    ],
    indirect=["site"],
)
def test_keys_that_come_back_are_destroyed_again(site, store, back_up, what):
    key = key_at(site, say(store, ADA))
    say(store, BOB)
    store.checkpoint()
    log = by_command(site, "monday.db")
    keys = back_up(site, "monday.keys")
    store.forget(ADA, reason="asked")
    site.close()
    if what == "both":
        standing = next(site.home.glob("ledger/*/default/standing.json"))
        untold = standing.read_bytes()
        log()
        if back_up is keys_behind_its_back:
            standing.write_bytes(untold)
    keys()

    refuses(site)
    [done] = site.json("reconcile")

    assert (done["keys_destroyed"], done["keys_lost"], done["erasures"]) == (1, 0, int(what == "both"))
    store = assert_forgotten(site)
    assert is_destroyed(store, key)
    assert erased(store, "chat-b") == [False]
    assert store.verify().restores == (done["position"],)


@pytest.mark.parametrize("site", ["sqlite", "postgres+raft"], indirect=True)
def test_lost_keys_are_given_up_only_on_request_and_never_read_as_erased(site, store):
    say(store, BOB)
    put_back = keys_by_command(site, "monday.keys")
    say(store, EVE, stream="chat-b")
    site.close()
    put_back()

    assert "--accept-lost-keys" in site.cli("reconcile", code=1).stderr
    refuses(site)
    assert site.json("reconcile", "--accept-lost-keys")[0]["keys_lost"] == 1

    store = site.open()
    say(store, EVE, stream="chat-b")
    _, lost, new = store.read("chat-b")
    assert (lost.data, lost.erased, new.subjects) == (Lost(), False, (EVE,))
    assert len(controls(store, "$restore")[0].data["lost"]) == 1
    assert store.verify(deep=True).erasures == 0
    statement = store.certificate(store.forget(EVE, reason="asked").position).statement
    assert (statement.events, statement.keys_not_found) == (2, 1)


@pytest.mark.parametrize("newer", ["tenant", "signers"])
def test_keys_older_than_the_signing_keys_cannot_be_accepted_and_a_newer_backup_mends_it(site, store, newer):
    say(store, ADA)
    monday = keys_by_command(site, "monday.keys")
    if newer == "tenant":
        say(site.open(tenant="south"), BOB)
    else:
        store.rotate_signers()
    tuesday = keys_by_command(site, "tuesday.keys")
    site.close()

    monday()
    refusal = site.cli("reconcile", "--all", "--accept-lost-keys", "--by", ADA, code=1).stderr
    tuesday()
    site.cli("reconcile", "--all", "--by", ADA)

    assert "Restore a newer backup of the keys" in refusal
    assert "--accept-lost-keys" not in refusal
    assert site.open().verify(deep=True).complete


def test_the_erased_keys_of_a_tenant_that_the_log_lost_are_destroyed_again(site, store):
    log = by_command(site, "monday.db")
    south = site.open(tenant="south")
    key = key_at(site, say(south, ADA))
    keys = keys_by_command(site, "tuesday.keys")
    south.forget(ADA, reason="asked")
    log()
    keys()

    site.cli("reconcile", "--all")

    assert is_destroyed(site.open(tenant="south"), key)


def test_an_open_store_signs_nothing_after_a_restore(site, store):
    say(store, ADA)
    say(store, BOB)
    put_back = keys_behind_its_back(site, "monday.keys")
    store.forget(ADA, reason="asked")
    put_back()
    say(store, BOB)

    with pytest.raises(RestoredError):
        store.checkpoint()

    site.close()
    refuses(site)


def test_one_command_restores_both_after_the_database_and_keys_are_gone(local_site, tmp_path):
    site = local_site
    with site.create(ledger=tmp_path / "ledger") as store:
        say(store, ADA)
        (tmp_path / "safe").mkdir()
        files = {"log": tmp_path / "log.backup", "keys": tmp_path / "safe" / "keys.backup"}
        store.backup(**files)
        store.forget(ADA, reason="asked")
    for each in site.home.glob("log.db*"):
        each.unlink()
    shutil.rmtree(site.home / "keys")

    Store.restore(site.home, **files)
    refuses(site)
    site.cli("reconcile")

    assert_forgotten(site)


def test_a_substituted_log_cannot_have_reconcile_destroy_keys(site, store):
    key = key_at(site, say(store, ADA))
    put_back = by_command(site, "monday.db")
    site.close()
    intruder, private = Intruder(site), Ed25519PrivateKey.generate()
    first = intruder.at(1)
    real = body_of(first)
    own = msgspec.structs.replace(real, authority=Signer(real.authority.id, private.public_key().public_bytes_raw()))
    site.drop_guards()
    intruder.cut(0)
    first = first._replace(detail=NO_ID + msgspec.json.encode(own) + bytes(SIGNATURE_SIZE))
    intruder.insert(signed(first, intruder.first_link(), private))
    removal = Removal("forget", 1, keys=(key,))
    intruder.insert(signed(intruder.control(removal), link(intruder.at(1).leaf(intruder.first_link())), private))
    intruder.mark(2, removal)
    with Auditor.open(site.db) as auditor:
        assert auditor.verify().erasures == 1

    with pytest.raises(KeyMissingError, match="not this store's"):
        site.open().reconcile()

    put_back()
    site.cli("reconcile")
    assert erased(site.open(), "chat-a") == [False]
