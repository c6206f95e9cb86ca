"""The witness client, against a witness that itself passes the published exchange."""

import itertools
import json
import socket
import threading
from dataclasses import replace

import pytest
import requests
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cenotaph.audit import posting
from cenotaph.audit.witness import MAX_ATTEMPTS, cosign
from cenotaph.errors import AccessDeniedError, InputError, UnavailableError, VerificationError
from cenotaph.proofs.merkle import Frontier, consistency_spans, cover, fold
from cenotaph.proofs.notes import Checkpoint, Note, VerifierKey, checkpoint_text
from cenotaph.proofs.record import link
from tests.anchors import Reply, Server, Witness
from tests.inputs import real_input

ORIGIN = "log.example/a"
PRIVATE = Ed25519PrivateKey.generate()
LOG = VerifierKey(ORIGIN, PRIVATE.public_key().public_bytes_raw())


def log_of(size, content=b"honest"):
    """Return a signed checkpoint and the function that proves its consistency."""
    tree = Frontier()
    nodes = tree.extend([link(content + bytes([n])) for n in range(size)], keep_from=0)
    text = checkpoint_text(ORIGIN, size, tree.root())

    def prove(old):
        return [fold([nodes[node] for node in cover(span)]) for span in consistency_spans(old, size)]

    return Checkpoint.parse(str(Note(text, ()).signed(LOG, PRIVATE.sign(text.encode())))), prove


@pytest.fixture
def witness():
    with Witness() as witness:
        witness.trust(ORIGIN, LOG)
        yield witness


def test_the_test_witness_passes_the_published_exchange(witness):
    exchange = json.loads(real_input("vectors/witness_add_checkpoint.json").read_bytes())
    witness.trust(exchange["origin"], VerifierKey.parse(exchange["log_vkey"]))
    assert len(exchange["steps"]) == 9
    for step in exchange["steps"]:
        reply = requests.post(f"{witness.url}/add-checkpoint", step["request_body"].encode(), timeout=10)
        assert reply.status_code == step["status"]
        if reply.status_code == 409:
            assert (reply.text, reply.headers["Content-Type"]) == (step["response_body"], "text/x.tlog.size")
        if reply.status_code == 200:
            note = Note.parse(step["request_body"].partition("\n\n")[2])
            note.with_lines(reply.content.decode()).verify(witness.key)


def test_a_growing_log_is_cosigned_with_one_request_each_time(witness):
    sizes = [0, 0, 1, 3, 8, 8, 21]
    for known, size in itertools.pairwise(sizes):
        checkpoint, prove = log_of(size)
        cosigned = Checkpoint.parse(str(cosign(witness.url, witness.key, checkpoint, prove, known)))

        cosigned.note.verify(LOG)
        cosigned.note.verify(witness.key)
        assert witness.latest[ORIGIN] == (size, checkpoint.root)
    assert len(witness.requests) == len(sizes) - 1


@pytest.mark.parametrize("known_size", [0, 2, 7, 9, 100])
def test_a_wrong_idea_of_the_witnesss_size_is_corrected(witness, known_size):
    cosign(witness.url, witness.key, *log_of(5))
    cosign(witness.url, witness.key, *log_of(9), known_size).note.verify(witness.key)
    assert len(witness.requests) == 3


@pytest.mark.parametrize("suffix", ["/", "/add-checkpoint"])
def test_the_address_may_be_the_prefix_or_the_endpoint(witness, suffix):
    assert cosign(witness.url + suffix, witness.key, *log_of(1)).note.cosigned_at(witness.key) > 0


@pytest.mark.parametrize("known_size", [0, 5])
@pytest.mark.parametrize(
    ("size", "content", "cause"),
    [(3, b"honest", "cut or restored"), (5, b"rewritten", "different log"), (9, b"rewritten", "not extend")],
)
def test_a_cut_or_rewritten_log_is_caught(witness, size, content, cause, known_size):
    honest = cosign(witness.url, witness.key, *log_of(5))
    with pytest.raises(VerificationError, match=cause):
        cosign(witness.url, witness.key, *log_of(size, content), known_size)
    assert witness.latest[ORIGIN] == (5, honest.root)


def test_a_refusal_says_what_to_ask_the_operator():
    with Witness() as witness:
        with pytest.raises(AccessDeniedError, match=f"operator to add the origin {ORIGIN}"):
            cosign(witness.url, witness.key, *log_of(1))
        witness.trust(ORIGIN, replace(LOG, name="retired"))
        with pytest.raises(AccessDeniedError, match="operator to add the log's current verifier key"):
            cosign(witness.url, witness.key, *log_of(1))


def test_only_the_expected_cosignature_is_kept():
    checkpoint, prove = log_of(3)
    expected, stranger = Witness(), Witness("witness.example/stranger")
    line = expected.cosignature(checkpoint.note.text)
    spoils_the_logs = Note("", ()).signed(LOG, bytes(64)).signatures[0]
    answer = f"{stranger.cosignature(checkpoint.note.text)}{line}{spoils_the_logs}"
    with Server(lambda *_: Reply(200, answer.encode())) as server:
        assert str(cosign(server.url, expected.key, checkpoint, prove)) == str(checkpoint) + line


def test_an_earlier_cosignature_does_not_cover_for_a_wrong_answer(witness):
    checkpoint, prove = log_of(3)
    cosigned = cosign(witness.url, witness.key, checkpoint, prove)
    for answer in (witness.cosignature("another text\n"), Witness().cosignature(checkpoint.note.text)):
        with (
            Server(lambda *_, answer=answer: Reply(200, answer.encode())) as server,
            pytest.raises(UnavailableError, match="no valid cosignature"),
        ):
            cosign(server.url, witness.key, cosigned, prove)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(200), "no valid cosignature"),
        (Reply(200, b"\xff\n"), "no valid cosignature"),
        (Reply(200, bytes(posting.MAX_RESPONSE_BYTES + 1)), "more than"),
        (Reply(200, b"cut", {"Content-Length": 100}), "did not answer"),
        (Reply(307, headers={"Location": "/elsewhere"}), "307"),
        (Reply(409, b"-1\n"), "without its size"),
        (Reply(503), "503"),
    ],
)
def test_nonsense_counts_as_an_outage(reply, cause):
    with Server(lambda *_: reply) as server, pytest.raises(UnavailableError, match=cause):
        cosign(server.url, Witness().key, *log_of(3))
    assert len(server.requests) == 1


def test_conflicts_are_not_followed_for_ever():
    sizes = itertools.count(1)
    with (
        Server(lambda *_: Reply(409, b"%d\n" % next(sizes))) as server,
        pytest.raises(UnavailableError, match="conflict"),
    ):
        cosign(server.url, Witness().key, *log_of(50))
    assert len(server.requests) == MAX_ATTEMPTS


def test_a_silent_witness_is_given_up_on(monkeypatch):
    monkeypatch.setattr(posting, "TIMEOUT_SECONDS", 0.05)
    given_up = threading.Event()
    with Server(lambda *_: Reply(503 if given_up.wait(30) else 500)) as server:
        with pytest.raises(UnavailableError, match="Timeout"):
            cosign(server.url, Witness().key, *log_of(3))
        given_up.set()


def test_a_witness_that_is_down_is_reported_without_its_address():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/secret"
        with pytest.raises(UnavailableError, match="did not answer") as caught:
            cosign(url, Witness().key, *log_of(3))
    assert "secret" not in str(caught.value)


def test_wrong_settings_are_refused_before_any_request(witness):
    with pytest.raises(InputError, match="URL"):
        cosign("no address", witness.key, *log_of(3))
    with pytest.raises(InputError, match="cosignature key"):
        cosign(witness.url, LOG, *log_of(3))
    assert witness.requests == []
