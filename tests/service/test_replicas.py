"""Real processes over PostgreSQL and Vault."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import count
from uuid import uuid4

import httpx
import pytest

from cenotaph import Store
from tests.audit import logs
from tests.deploy.accounts import home_of
from tests.inputs import SOAK
from tests.servers import Postgres, wait_until
from tests.service.running import configure, http, running, said
from tests.stores import Site

API = "/v1/tenants/default"
EVENTS = 5000 if SOAK else 60


@pytest.fixture
def site(tmp_path, postgres, vault, monkeypatch):
    for name, value in vault.environ("writer", "eraser", "admin").items():
        monkeypatch.setenv(name, value)
    with closing(Site(tmp_path, postgres, vault)) as made:
        yield made


@pytest.fixture
def serve(site, vault, monkeypatch):
    """Start `cenotaph serve`, with no more of Vault than it needs. Its log goes to `process.log`."""
    numbers = count()

    def start(home):
        log = site.folder / f"replica-{next(numbers)}.log"
        command = [sys.executable, "-m", "cenotaph", "--home", home, "serve", "--port", "0"]
        with log.open("w") as file, monkeypatch.context() as patch:
            patch.setenv("VAULT_TOKEN", vault.token("writer", "eraser"))
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, text=True))
        stack.callback(process.kill)
        process.log = log
        return process

    with ExitStack() as stack:
        yield start


def token(store, name, *roles):
    return store.governance.tokens.issue(name, roles, actor="operator")


def test_two_replicas_act_as_one_and_lose_nothing_when_one_is_killed(site, serve):
    site.create().close()
    logs.configure(site, "checkpoint_seconds = 1")
    home = home_of(site, "service")
    doomed, survivor = serve(home), serve(home)
    store = site.open()
    bot, officer, spare = (
        token(store, "bot", "writer", "reader"),
        token(store, "olga", "officer", "admin"),
        token(store, "eve", "reader"),
    )
    urls = [each.stdout.readline().strip() for each in (doomed, survivor)]
    assert urls[0].startswith("http://127.0.0.1:")
    acknowledged, enough = {}, threading.Event()

    def load(worker):
        with http(urls[0], bot.secret) as first, http(urls[1], bot.secret) as second:
            clients = [first, second][worker % 2 :]
            while not enough.is_set():
                body = said(f"user-{worker}", stream=f"stream-{worker % 3}", id=str(uuid4()))
                try:
                    answer = clients[0].post(f"{API}/events", json=body)
                except httpx.TransportError:
                    clients.remove(first)
                    answer = second.post(f"{API}/events", json=body)
                acknowledged[body["events"][0]["id"]] = answer.raise_for_status().json()["position"]

    with ThreadPoolExecutor(4) as pool, http(urls[0], officer.secret) as one, http(urls[1], bot.secret) as other:
        workers = [pool.submit(load, worker) for worker in range(4)]
        try:
            other.post(f"{API}/events", json=said("marta", stream="hers")).raise_for_status()
            assert "Ghent" in other.post(f"{API}/events/read", json={"stream": "hers"}).text
            assert (
                one.post(f"{API}/erasures", json={"subject": "marta", "reason": "asked"}).json()["status"]
                == "completed"
            )
            assert "Ghent" not in other.post(f"{API}/events/read", json={"stream": "hers"}).raise_for_status().text
            assert other.post(f"{API}/events", json=said("marta")).status_code == 410
            as_eve = {"Authorization": f"Bearer {spare.secret}"}
            other.get(f"{API}/head", headers=as_eve).raise_for_status()
            one.post(f"{API}/tokens/revoke", json={"token": spare.id}).raise_for_status()
            assert other.get(f"{API}/head", headers=as_eve).status_code == 401

            wait_until(lambda: len(acknowledged) > EVENTS, 100)
            doomed.kill()
            so_far = len(acknowledged)
            wait_until(lambda: len(acknowledged) > so_far + EVENTS, 100)
        finally:
            enough.set()
        for worker in workers:
            worker.result()

        assert {str(each.id): each.position for each in store.read_all() if each.readable} == acknowledged
        wait_until(lambda: (status := store.status()).checkpoint == status.records)
        assert store.verify(deep=True).complete

        with other.stream("GET", f"{API}/events/live", params={"after": store.governance.position()}) as live:
            lines = live.iter_lines()
            next(lines)
            survivor.terminate()
            assert "event: problem" in list(lines)
    assert survivor.wait() == 0
    told = survivor.log.read_text()
    assert json.loads(told.splitlines()[-1])["message"] == "stopped"
    assert {json.loads(line)["level"] for line in told.splitlines()} == {"info"}
    assert [word for word in ("marta", "user-", "stream-", "hers", "Ghent", "olga", bot.secret) if word in told] == []


def test_a_tenant_on_another_cluster_has_its_own_outages(site, tmp_path):
    north = site.create()
    with Postgres() as cluster:
        Store.create(tmp_path / "eu", db=cluster.new_database(), keys="vault", tenant="south").close()
        configure(site.home, "[placement]\nsouth = '../eu'")
        secret = site.cli("--tenant", "south", "token", "create", "bot", "--role", "writer").stdout.strip()
        with running(site.home) as service:
            here, there = service.http(token(north, "bot", "writer").secret), service.http(secret)

            def statuses():
                both = (here, "default"), (there, "south")
                return [client.post(f"/v1/tenants/{name}/events", json=said()).status_code for client, name in both]

            assert statuses() == [200, 200]
            cluster.stop()
            assert (statuses(), here.get("/readyz").status_code) == ([200, 503], 200)
            cluster.start()
            assert statuses() == [200, 200]

        with Store.open(site.home, tenant="south") as south:
            assert (south.version("chat"), north.version("chat"), north.tenants()) == (2, 3, ["default"])


def test_a_restore_under_a_running_replica_revives_no_token(local_site):
    store = local_site.create()
    kept, revoked = token(store, "bot", "writer"), token(store, "eve", "writer")
    local_site.cli("backup", "--log", local_site.folder / "monday")
    store.governance.tokens.revoke(revoked.id, actor="olga")
    local_site.close()
    with running(local_site.home) as service:

        def statuses():
            return [
                service.http(each.secret).post(f"{API}/events", json=said()).status_code for each in (kept, revoked)
            ]

        assert statuses() == [200, 401]
        local_site.cli("restore", "--log", local_site.folder / "monday", "--yes")
        assert statuses() == [503, 503]
        local_site.cli("reconcile")
        assert statuses() == [200, 401]


@pytest.mark.skipif(not SOAK, reason="it needs a Vault of its own")
def test_a_sealed_vault_is_an_outage_and_no_refusal(tmp_path, postgres, raft_vault, monkeypatch):
    for name, value in raft_vault.environ("writer", "eraser", "admin").items():
        monkeypatch.setenv(name, value)
    with closing(Site(tmp_path, postgres, raft_vault)) as site:
        secret = token(site.create(), "bot", "writer").secret
        with running(site.home) as warm, running(site.home) as cold:
            clients = [each.http(secret) for each in (warm, cold)]
            clients[0].post(f"{API}/events", json=said()).raise_for_status()

            def statuses():
                appends = [each.post(f"{API}/events", json=said("bob")) for each in clients]
                return [each.status_code for each in (*appends, *map(clients[0].get, ("/readyz", "/healthz")))]

            raft_vault.seal()
            assert statuses() == [503, 503, 503, 200]
            raft_vault.unseal()
            assert statuses() == [200] * 4
