"""Vault is sealed, limits the rate, or stops accepting the token, in the middle of work."""

from contextlib import closing

import pytest

from cenotaph import AccessDeniedError, KeyServiceUnavailableError, NewEvent
from tests.faults import workload
from tests.faults.scale import times
from tests.servers import wait_until
from tests.stores import Site


@pytest.fixture(scope="module")
def own_vault(new_vault):
    with new_vault() as server:
        yield server


@pytest.fixture
def site(tmp_path, own_vault, monkeypatch):
    """Its token is in a file, as Vault's agent keeps it."""
    monkeypatch.setenv("VAULT_ADDR", own_vault.address)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".vault-token").write_text(own_vault.token("writer", "eraser", "admin"))
    with closing(Site(tmp_path, vault=own_vault)) as made:
        yield made


def test_while_vault_is_sealed_every_step_is_unavailable_and_afterwards_it_is_done_once(site, monkeypatch):
    monkeypatch.setenv("VAULT_MAX_RETRIES", "0")
    workload.take(site.create(), 0)
    for step in range(1, 1 + len(workload.KINDS)):
        store = site.open()
        store.status()
        site.vault.seal()
        with pytest.raises(KeyServiceUnavailableError, match="sealed"):
            workload.take(store, step)
        with pytest.raises(KeyServiceUnavailableError):
            list(store.read("work"))
        site.vault.unseal()

        workload.check(store, step)
        workload.take(store, step)

    workload.finish(store, step)


def test_an_expired_token_is_named_and_the_same_store_takes_up_a_new_one(site):
    workload.take(site.create(), 0)
    file, token = site.folder / ".vault-token", site.vault.token("writer", "eraser", ttl="1s", explicit_max_ttl="1s")
    store = site.open()
    file.write_text(token)
    wait_until(lambda: not type(site.vault.client)(site.vault.address, token).is_authenticated())

    with pytest.raises(AccessDeniedError, match="expired"):
        workload.take(store, 1)
    file.write_text(site.vault.token("writer", "eraser"))

    workload.finish(store, 1)


@pytest.mark.timeout(times(120, 600))
def test_a_rate_limit_slows_work_with_many_keys_and_fails_none_of_it(site):
    store, people = site.create(), [f"guest-{n}" for n in range(times(25, 150))]
    quota = "sys/quotas/rate-limit/all"
    site.vault.client.write_data(quota, data={"rate": times(20, 5)})
    try:
        store.append("hall", [NewEvent("Came", name, subject=name) for name in people])

        assert [event.data for event in site.open().read("hall")] == people
        assert store.forget(people[0], reason="asked").status == "completed"
    finally:
        wait_until(lambda: site.vault.client.adapter.delete(f"/v1/{quota}", raise_exception=False).ok)
