"""Making a store."""

import socket
import stat
from contextlib import closing
from functools import cache

import pytest

from cenotaph import AccessDeniedError, NewEvent
from cenotaph.keys.local_format import _Stretch
from tests.stores import Site

APPEND = ("append", "chat", "Said", "--subject", "ada")


def test_the_embedded_store_is_private_to_its_owner(local_site):
    local_site.cli("init")

    modes = {name: stat.S_IMODE((local_site.home / name).stat().st_mode) for name in (".", "keys", "log.db")}
    assert modes == {".": 0o700, "keys": 0o700, "log.db": 0o600}


def test_a_second_init_adds_a_tenant_and_never_replaces_a_store(site, store):
    store.append("chat", [NewEvent("Said", "hi", subject="ada")])

    site.cli("init", code=2)
    site.cli("init", "--keys", "local", code=2)
    site.cli("--tenant", "north", "init")

    assert store.tenants() == ["default", "north"]
    assert [event["data"] for event in site.json("read")] == ["hi"]


def test_a_failed_init_leaves_nothing(local_site, monkeypatch):
    # Bound and not listening, so the port is ours and refuses.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for name, value in {"ADDR": f"http://{address}", "TOKEN": "none", "MAX_RETRIES": "0"}.items():
            monkeypatch.setenv(f"VAULT_{name}", value)
        (local_site.folder / "file").touch()

        for code, arguments in [
            (4, ("init", "--db", f"postgresql://user:hunter2@{address}/db")),
            (2, ("init", "--db", f"postgresql://user:hunter2@{address}/db?nonsense")),
            (2, ("init", "--db", f"mysql://user:hunter2@{address}/db")),
            (4, ("init", "--keys", "vault")),
            (2, ("init", "--keys", "vault", "--passphrase")),
            (4, ("init", "--ledger", local_site.folder / "file" / "ledger")),
            (2, ("--tenant", "Not Valid", "init")),
        ]:
            assert "hunter2" not in local_site.cli(*arguments, code=code).output
            assert not local_site.home.exists(), arguments
    local_site.cli("init")


def test_a_failed_init_removes_the_parent_folders_that_it_made(local_site):
    local_site.cli("--home", local_site.folder / "new" / "home", "init", "--db", "unknown://", code=2)

    assert list(local_site.folder.iterdir()) == []


def test_an_init_that_vault_refuses_can_be_run_again_with_a_better_token(tmp_path, postgres, vault, monkeypatch):
    site = Site(tmp_path, postgres, vault)

    for roles, code in [(["reader"], 1), (["writer", "eraser", "admin"], 0)]:
        assert not site.home.exists()
        for name, value in vault.environ(*roles).items():
            monkeypatch.setenv(name, value)
        site.cli("init", "--db", site.url, "--keys", "vault", code=code)

    assert site.json("verify")[0]["complete"]
    assert not site.holds(value)


@pytest.mark.parametrize(
    "form", ["postgres:hunter2@{}", "postgres@{}?password=hunter2", "postgres@{}?%70assword=hunter2"]
)
def test_the_databases_password_is_never_saved_or_shown(tmp_path, postgres, form):
    site = Site(tmp_path, postgres)

    made = site.cli("init", "--db", "postgresql://" + form.format(site.url.partition("@")[2]))

    assert "hunter2" not in made.output + site.cli("status").output
    assert not site.holds("hunter2")
    assert "PGPASSWORD" in made.stderr


def test_local_keys_are_not_made_anew_for_a_database_that_has_a_store(tmp_path, postgres):
    with closing(Site(tmp_path, postgres)) as site:
        site.create()

        site.cli("--home", tmp_path / "second", "init", "--db", site.url, code=2)

    assert not (tmp_path / "second").exists()


def test_a_passphrase_guards_payloads_and_verify_needs_none(local_site, monkeypatch):
    monkeypatch.setattr(_Stretch, "cipher", cache(_Stretch.cipher))  # scrypt is slow by design.
    made = local_site.cli("init", "--passphrase", input="open sesame\nopen sesame\n")
    assert "sesame" not in made.output
    assert "passphrase" in local_site.cli(*APPEND, input="1", code=1).stderr.lower()

    monkeypatch.setenv("CENOTAPH_PASSPHRASE", "open sesame")
    local_site.cli(*APPEND, input="1")
    assert [event["data"] for event in local_site.json("read")] == [1]
    monkeypatch.delenv("CENOTAPH_PASSPHRASE")

    assert local_site.json("verify")[0]["complete"]
    with pytest.raises(AccessDeniedError):
        list(local_site.open(passphrase="wrong").read_all())
    assert not local_site.holds("sesame")


def test_a_new_tenant_starts_with_the_policy_set_of_its_store(local_site):
    local_site.cli("init", "--policies", "four-eyes")
    local_site.cli("--tenant", "north", "init")
    local_site.cli("--tenant", "west", "init", "--policies", "embedded")

    for tenant, code in ("north", 3), ("south", 3), ("west", 0):
        local_site.cli("--tenant", tenant, "append", "chat", "Said", "--subject", "ada", input="1")
        local_site.cli("--tenant", tenant, "forget", "ada", "--reason", "asked", "--yes", code=code)
