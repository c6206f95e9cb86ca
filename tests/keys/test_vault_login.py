import pytest

from cenotaph.errors import AccessDeniedError, InputError
from cenotaph.proofs.keyid import Scope
from tests.keys.doubles import Kubernetes
from tests.servers import wait_until, write_certificate


@pytest.fixture
def approle(vault, store_id):
    """Return a function that makes a writer's role on a mount of this test's own, and its variables."""
    vault.client.sys.enable_auth_method("approle", path=store_id)

    def make(**options):
        role = f"auth/{store_id}/role/writer"
        vault.client.write_data(role, data={"token_policies": "cenotaph-writer", **options})
        return {
            "VAULT_ADDR": vault.address,
            "VAULT_AUTH_MOUNT": store_id,
            "VAULT_ROLE_ID": vault.client.read(f"{role}/role-id")["data"]["role_id"],
            "VAULT_SECRET_ID": vault.client.write_data(f"{role}/secret-id")["data"]["secret_id"],
        }

    return make


def logins(vault, mount):
    found = vault.client.list(f"sys/leases/lookup/auth/{mount}/login")
    return set(found["data"]["keys"]) if found else set()


def revoke_logins(vault, mount):
    vault.client.write_data(f"sys/leases/revoke-prefix/auth/{mount}/login", data={"sync": True})


def test_the_token_file_is_read_again_when_its_token_is_revoked(vault, connect, tmp_path):
    file, first = tmp_path / ".vault-token", vault.token("writer")
    file.write_text(f"{first}\n")
    keys = connect({"HOME": str(tmp_path)}, address=vault.address)
    made = keys.create("north", Scope.SUBJECT, 1)

    vault.client.auth.token.revoke(first)
    file.write_text(vault.token("reader"))

    assert keys.fetch("north", made) == made


def test_without_credentials_the_error_lists_the_ways_in(vault, connect, tmp_path, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", vault.root_token)

    with pytest.raises(AccessDeniedError, match=r"VAULT_TOKEN.*VAULT_ROLE_ID.*VAULT_KUBERNETES_ROLE"):
        connect({"VAULT_ADDR": vault.address, "HOME": str(tmp_path)}).anchor("north")


@pytest.mark.parametrize(("token", "error"), [("hvs.hidden", AccessDeniedError), ("hvs.hidden\nx", InputError)])
def test_a_bad_token_is_refused_and_not_repeated(vault, connect, token, error):
    with pytest.raises(error, match="token") as refusal:
        connect({"VAULT_ADDR": vault.address, "VAULT_TOKEN": token}).anchor("north")
    assert "hidden" not in f"{refusal.value} {refusal.value.__cause__}"


def test_a_revoked_token_is_reported_as_such(vault, connect):
    environ = vault.environ("auditor")
    keys = connect(environ)
    keys.anchor("north")
    vault.client.auth.token.revoke(environ["VAULT_TOKEN"])

    with pytest.raises(AccessDeniedError, match="log in again"):
        keys.anchor("north")


@pytest.mark.parametrize("options", [{"no_default_policy": True}, {"renewable": False}, {"type": "batch"}])
def test_tokens_that_cannot_be_renewed_work(vault, connect, options):
    keys = connect({"VAULT_ADDR": vault.address, "VAULT_TOKEN": vault.token("writer", **options)})

    assert keys.create("north", Scope.SUBJECT, 1)


def test_a_token_is_renewed_while_the_store_is_idle(vault, connect):
    token = vault.token("auditor", ttl="6s")
    keys = connect({"VAULT_ADDR": vault.address, "VAULT_TOKEN": token})
    keys.anchor("north")

    assert wait_until(lambda: vault.client.auth.token.lookup(token)["data"].get("last_renewal_time"))
    assert keys.anchor("north") is None


def test_approle_logs_in_once_and_again_after_revocation(vault, connect, approle, store_id):
    keys = connect(approle(token_ttl="1h"))
    made = keys.create("north", Scope.SUBJECT, 20)
    with pytest.raises(AccessDeniedError, match="destroy keys"):
        keys.destroy("north", made)
    assert len(logins(vault, store_id)) == 1

    revoke_logins(vault, store_id)

    assert keys.fetch("north", made) == made
    assert len(logins(vault, store_id)) == 1


def test_approle_logs_in_again_as_the_token_nears_its_maximum_age(vault, connect, approle, store_id):
    keys = connect(approle(token_ttl="3s", token_max_ttl="3s"))
    made = keys.create("north", Scope.SUBJECT, 1)
    first = logins(vault, store_id)

    assert wait_until(lambda: logins(vault, store_id) - first)
    assert keys.fetch("north", made) == made


def test_a_wrong_secret_id_is_refused(connect, approle):
    with pytest.raises(AccessDeniedError, match="approle login"):
        connect(approle() | {"VAULT_SECRET_ID": "wrong"}).anchor("north")


def test_kubernetes_login_follows_the_rotating_token_file(vault, connect, store_id, tmp_path):
    file, certificate = tmp_path / "token", tmp_path / "ca.crt"
    write_certificate(certificate, tmp_path / "ca.key")
    vault.client.sys.enable_auth_method("kubernetes", path=store_id)
    vault.client.auth.kubernetes.create_role(
        "writer", ["cenotaph"], ["agents"], policies=["cenotaph-writer"], mount_point=store_id
    )
    keys = connect(
        {
            "VAULT_ADDR": vault.address,
            "VAULT_AUTH_MOUNT": store_id,
            "VAULT_KUBERNETES_ROLE": "writer",
            "VAULT_KUBERNETES_TOKEN_FILE": str(file),
        }
    )
    with Kubernetes() as cluster:
        vault.client.auth.kubernetes.configure(
            cluster.address, certificate.read_text(), disable_local_ca_jwt=True, mount_point=store_id
        )
        with pytest.raises(InputError, match="VAULT_KUBERNETES_TOKEN_FILE"):
            keys.anchor("north")

        file.write_text(cluster.issue(1))
        made = keys.create("north", Scope.SUBJECT, 1)

        cluster.valid.clear()
        revoke_logins(vault, store_id)
        with pytest.raises(AccessDeniedError, match="kubernetes login"):
            keys.fetch("north", made)

        file.write_text(cluster.issue(2))
        assert keys.fetch("north", made) == made
