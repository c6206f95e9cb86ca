"""Addresses, TLS, and a network that fails."""

import shutil
import threading

import pytest

from cenotaph.errors import InputError, KeyServiceUnavailableError
from cenotaph.keys.base import Absent, Anchor
from cenotaph.proofs.keyid import Scope
from tests.keys.doubles import Proxy, let_through, lose_answer, refuse
from tests.servers import write_certificate


@pytest.fixture
def proxy(vault):
    with Proxy(vault.address) as server:
        yield server


@pytest.fixture
def proxied(vault, proxy):
    return vault.environ("writer", "eraser", "admin") | {
        "VAULT_ADDR": proxy.address,
        "VAULT_MAX_RETRIES": "2",
    }


@pytest.fixture
def keys(connect, proxied):
    """Keys behind the proxy, past their login and mount checks, so that a fault meets the call under test."""
    keys = connect(proxied)
    keys.create("north", Scope.SUBJECT, 1)
    keys.create_signer("north", "checkpoint")
    keys.anchor("north")
    return keys


@pytest.fixture(scope="module")
def tls_vault(new_vault):
    with new_vault(raft=True, tls=True) as server:
        yield server


def test_there_is_no_default_address(connect):
    with pytest.raises(InputError, match="set VAULT_ADDR"):
        connect({"VAULT_TOKEN": "token"})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("VAULT_ADDR", "127.0.0.1"),
        ("VAULT_ADDR", "http://user:hidden@127.0.0.1"),
        ("VAULT_ADDR", "http://127.0.0.1:port"),
        ("VAULT_CLIENT_TIMEOUT", "soon"),
        ("VAULT_CLIENT_TIMEOUT", "0"),
        ("VAULT_MAX_RETRIES", "-1"),
        ("VAULT_SKIP_VERIFY", "maybe"),
        ("VAULT_CACERT", "absent.pem"),
        ("VAULT_CACERT_BYTES", "absent"),
        ("VAULT_CAPATH", "absent"),
        ("VAULT_CLIENT_CERT", "alone.pem"),
    ],
)
def test_a_bad_variable_is_named(connect, proxied, name, value):
    with pytest.raises(InputError, match=name) as refusal:
        connect(proxied | {name: value})
    assert "hidden" not in str(refusal.value)


def test_the_environment_overrides_the_settings(vault, connect, proxy, proxied):
    proxy.faults = [refuse(503)]
    keys = connect(
        proxied | {"VAULT_NAMESPACE": "ours", "VAULT_MAX_RETRIES": "0"},
        address=vault.address,
        namespace="theirs",
    )
    assert not proxy.requests

    with pytest.raises(KeyServiceUnavailableError):
        keys.anchor("north")
    assert [request.headers["X-Vault-Namespace"] for request in proxy.requests] == ["ours"]


def test_a_fetch_makes_one_request_for_each_distinct_key(keys, proxy):
    made = keys.create("north", Scope.SUBJECT, 3)
    proxy.requests.clear()

    assert keys.fetch("north", [*made, *made]) == made
    assert len(proxy.requests) == 3


@pytest.mark.parametrize("fault", [refuse(503), refuse(429), refuse(500), refuse(412), lose_answer])
@pytest.mark.parametrize("step", ["destroy", "confirm"])
def test_one_failure_does_not_stop_a_destruction(keys, proxy, fault, step):
    made = keys.create("north", Scope.SUBJECT, 1)
    proxy.faults = [fault] if step == "destroy" else [let_through, fault]

    assert keys.destroy("north", made) == set()
    assert not proxy.faults
    assert keys.fetch("north", made) == dict.fromkeys(made, Absent.DESTROYED)


def test_a_destruction_that_vault_did_not_carry_out_is_not_confirmed(keys, proxy):
    made = keys.create("north", Scope.SUBJECT, 1)
    proxy.faults = [refuse(204, b""), let_through] * 2

    with pytest.raises(KeyServiceUnavailableError, match="not confirmed"):
        keys.destroy("north", made)


def test_a_rate_limit_is_waited_out_beyond_the_retries(keys, proxy):
    keys.anchor("north")
    proxy.faults = [refuse(429)] * 3

    assert (keys.anchor("north"), proxy.faults) == (None, [])


def test_retries_are_bounded(keys, proxy):
    proxy.faults = [refuse(503)] * 10

    with pytest.raises(KeyServiceUnavailableError, match="try again"):
        keys.anchor("north")
    assert len(proxy.faults) == 7


@pytest.mark.parametrize(
    "fault", [refuse(404, b"no such page"), refuse(404, b'{"message": "no route"}'), refuse(200, b"<html>")]
)
def test_an_answer_that_is_not_vaults_says_nothing_about_a_key(keys, proxy, fault):
    made = keys.create("north", Scope.SUBJECT, 1)
    proxy.faults = [fault]

    with pytest.raises(KeyServiceUnavailableError):
        keys.fetch("north", made)


def test_a_silent_server_times_out(connect, proxy, proxied):
    given_up = threading.Event()
    proxy.faults = [lambda forward: given_up.wait(60) and None]

    with pytest.raises(KeyServiceUnavailableError, match="VAULT_CLIENT_TIMEOUT"):
        connect(proxied | {"VAULT_CLIENT_TIMEOUT": "1s", "VAULT_MAX_RETRIES": "0"}).anchor("north")
    given_up.set()


def test_keys_and_signers_whose_first_answer_was_lost_are_usable(keys, proxy):
    proxy.faults = [lose_answer]
    made = keys.create("north", Scope.SUBJECT, 1)
    assert keys.fetch("north", made) == made

    proxy.faults = [lose_answer]
    signer, _ = keys.create_signer("north", "authority")
    assert len(keys.sign("north", "authority", signer, b"message")) == 64


def test_a_swap_whose_answer_was_lost_won_even_if_overtaken_since(vault, connect, keys, proxy):
    rival = connect(vault.environ("writer"))

    def overtake(forward):
        forward()
        rival.swap_anchor("north", "theirs", 1)

    proxy.faults = [overtake]

    assert keys.swap_anchor("north", "ours", 0)
    assert keys.anchor("north") == Anchor("theirs", 2)


def test_a_swap_that_never_arrived_loses_to_a_rival(vault, connect, keys, proxy):
    rival = connect(vault.environ("writer"))
    proxy.faults = [lambda forward: rival.swap_anchor("north", "note", 0) and None]

    assert not keys.swap_anchor("north", "note", 0)


def test_the_shipped_server_configuration_serves_tls_from_raft(tls_vault, connect):
    keys = connect(tls_vault.environ("writer"))
    made = keys.create("north", Scope.SUBJECT, 10)

    assert keys.fetch("north", made) == made
    assert tls_vault.client.sys.read_seal_status()["storage_type"] == "raft"


def test_a_certificate_is_trusted_only_as_the_variables_say(tls_vault, connect, tmp_path):
    environ = tls_vault.environ("auditor") | {"VAULT_CACERT": ""}
    authorities = tmp_path / "authorities"
    authorities.mkdir()
    write_certificate(authorities / "other.pem", tmp_path / "other.key")
    shutil.copy(tls_vault.certificate, authorities)

    for untrusting in {}, {"VAULT_CACERT": str(authorities / "other.pem")}, {"VAULT_SKIP_VERIFY": "false"}:
        with pytest.raises(KeyServiceUnavailableError, match=r"certificate verify failed.*VAULT_CACERT"):
            connect(environ | untrusting).anchor("north")
    assert connect(environ | {"VAULT_CAPATH": str(authorities)}).anchor("north") is None
    with pytest.warns(Warning, match="Unverified"):
        assert connect(environ | {"VAULT_SKIP_VERIFY": "true"}).anchor("north") is None


def test_the_certificate_must_have_the_server_name_in_place_of_the_address(tls_vault, connect):
    environ = tls_vault.environ("auditor") | {
        "VAULT_CACERT": "",
        "VAULT_CACERT_BYTES": tls_vault.certificate.read_text(),
    }
    by_name = environ | {"VAULT_ADDR": tls_vault.address.replace("127.0.0.1", "localhost")}

    assert connect(by_name | {"VAULT_TLS_SERVER_NAME": "127.0.0.1"}).anchor("north") is None
    for mismatch in by_name, environ | {"VAULT_TLS_SERVER_NAME": "vault.example.org"}:
        with pytest.raises(KeyServiceUnavailableError, match=r"certificate verify failed.*VAULT_TLS_SERVER_NAME"):
            connect(mismatch).anchor("north")


def test_plain_http_to_a_tls_port_is_explained(tls_vault, connect):
    environ = tls_vault.environ("auditor") | {"VAULT_ADDR": tls_vault.address.replace("https", "http")}

    with pytest.raises(InputError, match="https://"):
        connect(environ).anchor("north")


def test_a_client_certificate_is_presented(new_vault, connect):
    with new_vault(tls=True, client_certificates=True) as server:
        environ = server.environ("auditor") | {"VAULT_MAX_RETRIES": "0"}

        assert connect(environ).anchor("north") is None
        with pytest.raises(KeyServiceUnavailableError):
            connect(environ | {"VAULT_CLIENT_CERT": "", "VAULT_CLIENT_KEY": ""}).anchor("north")
