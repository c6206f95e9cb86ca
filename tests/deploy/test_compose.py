"""The compose file's steps, with loopback servers and folders in place of its containers and volumes."""

import os
import subprocess
import sys
import tomllib
from contextlib import ExitStack

import hvac
import psycopg
import pytest
import yaml

from cenotaph import NewEvent, Store
from cenotaph.home import Home
from cenotaph.service import settings
from tests.deploy.accounts import DEPLOY
from tests.servers import Vault, free_ports
from tests.service.running import running

SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


class EmptyVault(Vault):
    """With the compose file's configuration, as a new volume leaves it."""

    def _set_up(self):
        port, cluster_port = free_ports(2)
        self.address, config = f"http://127.0.0.1:{port}", (DEPLOY / "compose/vault.hcl").read_text()
        for host in ("0.0.0.0", "vault"):
            config = config.replace(f"{host}:8200", f"127.0.0.1:{port}")
            config = config.replace(f"{host}:8201", f"127.0.0.1:{cluster_port}")
        (self.folder / "vault.hcl").write_text(config.replace("/vault/file", str(self.folder)))
        self.start()

    def start(self):
        self._spawn([self._binary, "server", f"-config={self.folder / 'vault.hcl'}"])
        self._await_log("Vault server started")


@pytest.mark.usefixtures("vault")  # It skips the test where there is no Vault.
def test_the_set_up_gives_a_service_with_few_rights_whose_keys_outlast_a_restart(postgres, tmp_path, monkeypatch):
    def environment(service):
        """Each path is that of a folder for the volume that the service mounts there."""
        mounts = dict(volume.split(":")[1::-1] for volume in SERVICES[service]["volumes"])
        given = {"HOME": "/home/cenotaph", "CENOTAPH_HOME": "/var/lib/cenotaph/home"} | SERVICES[service]["environment"]
        return {name: str(tmp_path / mounts[value]) if value in mounts else value for name, value in given.items()}

    def up():
        ours = {"VAULT_ADDR": vault.address, "DATABASE_URL": url.replace("postgres@", ""), "NO_PROXY": "127.0.0.1"}
        command = [sys.executable, DEPLOY.parent / SERVICES["setup"]["entrypoint"][1].lstrip("/")]
        done = subprocess.run(command, env=os.environ | environment("setup") | ours, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    for volume in ("credentials", "home", "ledger", "unsealing"):
        (tmp_path / volume).mkdir()
    url, home = postgres.new_database(), tmp_path / "home"
    with ExitStack() as stack:
        vault = stack.enter_context(EmptyVault())
        printed = up()
        with monkeypatch.context() as patch:
            for name, value in environment("cenotaph").items():
                patch.setenv(name, value)
            with Store.open(home) as store:
                store.append("chat", [NewEvent("Said", "hello", subject=name) for name in ("ada", "bob")])
        vault.stop()
        vault.start()
        printed += up()

        for name, value in environment("cenotaph").items():
            monkeypatch.setenv(name, value)
        service, store = stack.enter_context(running(home)), stack.enter_context(Store.open(home))
        assert service.http().get("/readyz").status_code == 200
        assert store.forget("ada", reason="asked").status == "completed"
        assert [event.readable for event in store.read("chat")] == [False, True]

        token = (tmp_path / "credentials/.vault-token").read_text()
        policies = hvac.Client(vault.address, token=token).auth.token.lookup_self()["data"]["policies"]
        assert policies == ["cenotaph-eraser", "cenotaph-writer", "default"]
        with psycopg.connect(Home.open(home).url) as database, pytest.raises(psycopg.errors.InsufficientPrivilege):
            database.execute("DELETE FROM events")
    for secret in (*(tmp_path / "credentials").iterdir(), *(tmp_path / "unsealing").iterdir()):
        assert secret.stat().st_mode & 0o077 == 0
        assert secret.read_text()[-24:] not in printed + (home / "cenotaph.toml").read_text()


def test_the_manifests_agree_with_the_service_and_the_image(tmp_path):
    folder = DEPLOY / "kubernetes"
    objects = {each["kind"]: each for path in folder.glob("*.yaml") for each in yaml.safe_load_all(path.read_text())}
    home, dockerfile = Home.open(folder), (DEPLOY / "Dockerfile").read_text()
    settings.load(home)
    version = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]["version"]
    pods = {kind: objects[kind]["spec"]["template"]["spec"] for kind in ("Deployment", "Job")}

    for pod in pods.values():
        [container] = pod["containers"]
        mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
        assert container["image"] == SERVICES["cenotaph"]["image"] == f"cenotaph:{version}"
        assert f"USER {pod['securityContext']['runAsUser']}:" in dockerfile
        assert (set(mounts), mounts["ledger"]) == ({each["name"] for each in pod["volumes"]}, home.settings.ledger)
    [served] = pods["Deployment"]["containers"]
    assert f"CENOTAPH_HOME={served['volumeMounts'][0]['mountPath']} " in dockerfile
    assert f'"--port", "{served["ports"][0]["containerPort"]}"' in dockerfile
    Store.create(tmp_path / "home").close()
    with running(tmp_path / "home") as service:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert service.http().get(served[probe]["httpGet"]["path"]).status_code == 200
