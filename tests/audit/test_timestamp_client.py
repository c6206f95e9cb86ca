"""RFC 3161 timestamps, from a loopback authority and from a real one's published response."""

import json
import socket
import ssl
import sys
from base64 import b64decode
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import pytest
from asn1crypto import tsp

from cenotaph.audit.posting import MAX_RESPONSE_BYTES
from cenotaph.audit.timestamp import check_timestamp, request_timestamp
from cenotaph.errors import InputError, UnavailableError, VerificationError
from tests.anchors import Reply, Server, TimestampAuthority
from tests.inputs import real_input

MESSAGE = b"a checkpoint"
# A TimeStampResp with the status `rejection` and, as RFC 3161 requires then, no token.
REJECTION = bytes.fromhex("30053003020102")


@pytest.fixture
def authority():
    with TimestampAuthority() as authority:
        authority.now = datetime.now(UTC).replace(microsecond=0) - timedelta(days=3)
        yield authority


def altering(authority, field, value):
    """Return a server that changes one field of each request before the authority stamps it."""

    def answer(_path, _headers, body):
        request = tsp.TimeStampReq.load(body)
        request[field] = value
        return Reply(200, authority.respond(request))

    return Server(answer)


def test_a_timestamp_gives_the_authoritys_time_and_shows_it_only_a_hash(authority):
    response = request_timestamp(authority.url, MESSAGE)

    assert check_timestamp(response, MESSAGE, authority.certificates_pem) == authority.now
    assert check_timestamp(response, MESSAGE, authority.root_pem) == authority.now
    [request] = authority.requests
    assert sha256(MESSAGE).digest() in request
    assert MESSAGE not in request


def test_a_response_without_certificates_needs_the_whole_chain(authority):
    with altering(authority, "cert_req", False) as server:
        response = request_timestamp(server.url, MESSAGE)

    assert check_timestamp(response, MESSAGE, authority.certificates_pem) == authority.now
    with pytest.raises(VerificationError):
        check_timestamp(response, MESSAGE, authority.root_pem)


def test_a_timestamp_holds_for_no_other_message_or_authority(authority):
    response = request_timestamp(authority.url, MESSAGE)
    with pytest.raises(VerificationError, match="does not hold"):
        check_timestamp(response, b"another checkpoint", authority.certificates_pem)
    with pytest.raises(VerificationError, match="does not hold"):
        check_timestamp(response, MESSAGE, TimestampAuthority().certificates_pem)


def test_a_time_outside_the_certificates_life_is_refused(authority):
    authority.now -= timedelta(days=1000)
    response = request_timestamp(authority.url, MESSAGE)
    with pytest.raises(VerificationError, match="does not hold"):
        check_timestamp(response, MESSAGE, authority.certificates_pem)


def test_damage_never_changes_the_time_or_escapes_as_another_error(authority):
    response = request_timestamp(authority.url, MESSAGE)
    times = []
    for at in range(len(response)):
        damaged = response[:at] + bytes([response[at] ^ 1]) + response[at + 1 :]
        with suppress(VerificationError):
            times.append(check_timestamp(damaged, MESSAGE, authority.certificates_pem))
    # CMS leaves a few bytes unsigned, such as version numbers.
    assert set(times) <= {authority.now}
    assert len(times) < len(response) / 20


@pytest.mark.parametrize("response", [b"", b"not DER", REJECTION])
def test_what_is_no_timestamp_does_not_verify(response):
    with pytest.raises(VerificationError):
        check_timestamp(response, MESSAGE, TimestampAuthority().certificates_pem)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("nonce", 7, "nonce"),
        ("nonce", None, "nonce"),
        (
            "message_imprint",
            {"hash_algorithm": {"algorithm": "sha256"}, "hashed_message": bytes(32)},
            "different message",
        ),
    ],
)
def test_an_answer_to_another_request_is_refused(authority, field, value, cause):
    with altering(authority, field, value) as server, pytest.raises(UnavailableError, match=cause):
        request_timestamp(server.url, MESSAGE)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(200, REJECTION), "did not grant"),
        (Reply(200, bytes.fromhex("30053003020100")), "RFC 3161"),
        (Reply(200, b"<html>"), "RFC 3161"),
        (Reply(200, bytes(MAX_RESPONSE_BYTES + 1)), "more than"),
        (Reply(307, headers={"Location": "/elsewhere"}), "307"),
        (Reply(503), "503"),
    ],
)
def test_refusals_and_nonsense_count_as_an_outage(reply, cause):
    with Server(lambda *_: reply) as server, pytest.raises(UnavailableError, match=cause):
        request_timestamp(server.url, MESSAGE)
    assert len(server.requests) == 1


def test_an_authority_that_is_down_is_an_outage():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(UnavailableError, match="did not answer"):
            request_timestamp(f"http://127.0.0.1:{not_listening.getsockname()[1]}", MESSAGE)


def test_wrong_arguments_are_not_blamed_on_the_authority(authority):
    with pytest.raises(InputError, match="URL"):
        request_timestamp("no address", MESSAGE)
    with pytest.raises(InputError, match="empty"):
        request_timestamp(authority.url, b"")
    with pytest.raises(InputError, match="PEM"):
        check_timestamp(request_timestamp(authority.url, MESSAGE), MESSAGE, b"not PEM")


def test_a_missing_extra_says_how_to_install_it(authority, monkeypatch):
    monkeypatch.setitem(sys.modules, "rfc3161_client", None)
    command = r'pip install "\.\[timestamps\]"'
    with pytest.raises(InputError, match=command):
        request_timestamp(authority.url, MESSAGE)
    with pytest.raises(InputError, match=command):
        check_timestamp(b"", MESSAGE, authority.certificates_pem)


def test_published_timestamp():
    case = json.loads(real_input("vectors/rfc3161_timestamp.json").read_bytes())
    response, message = b64decode(case["response_der_b64"]), b64decode(case["message_b64"])
    chain = "".join(ssl.DER_cert_to_PEM_cert(b64decode(der)) for der in case["chain_der_b64"]).encode()
    token = tsp.TimeStampResp.load(response)["time_stamp_token"].native
    stamped = token["content"]["encap_content_info"]["content"]["gen_time"]

    assert check_timestamp(response, message, chain) == stamped
    with pytest.raises(VerificationError):
        check_timestamp(response, message + b"!", chain)
