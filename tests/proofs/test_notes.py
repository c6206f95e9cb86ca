"""Signed notes, checkpoints, cosignatures and tlog-proofs."""

import json
from base64 import b64decode, b64encode
from dataclasses import replace
from hashlib import sha256

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from cenotaph.errors import InputError, VerificationError
from cenotaph.proofs.merkle import node_hash
from cenotaph.proofs.notes import Checkpoint, Note, VerifierKey, checkpoint_text
from cenotaph.proofs.record import link
from cenotaph.proofs.tlog_proof import HEADER, TlogProof
from tests.inputs import real_input

PRIVATE = Ed25519PrivateKey.from_private_bytes(sha256(b"a key for tests").digest())
PUBLIC = PRIVATE.public_key().public_bytes_raw()
LOG = VerifierKey("log.example/a", PUBLIC)
WITNESS = VerifierKey("witness.example/w", PUBLIC, 4)
A, B, C = (link(data) for data in (b"a", b"b", b"c"))
ROOT = node_hash(node_hash(A, B), C)
ROOT_LINE = b64encode(ROOT).decode() + "\n"
TEXT = f"log.example/a\n3\n{ROOT_LINE}"
LINE = "— someone AAAAAAAA\n"


def sign(text):
    return Note(text, ()).signed(LOG, PRIVATE.sign(text.encode()))


def cosign(note, time):
    signature = PRIVATE.sign(f"cosignature/v1\ntime {time}\n{note.text}".encode())
    return note.signed(WITNESS, time.to_bytes(8, "big") + signature)


def vectors(name):
    return json.loads(real_input(f"vectors/{name}.json").read_bytes())


def test_a_key_is_written_as_the_specification_says():
    public = b"\xef\xbe" + b64decode("+" * 40)
    key_id = sha256(b"log\n\x01" + public).hexdigest()[:8]
    text = f"log+{key_id}+Ae++" + "+" * 40

    assert str(VerifierKey("log", public)) == text
    assert VerifierKey.parse(text + "\n") == VerifierKey("log", public)
    assert VerifierKey.parse(str(WITNESS)) == WITNESS


@pytest.mark.parametrize(
    "text",
    ["", "log", "log+00000000+", "log+00000000+AQ==", "log+00000000+é", "x" + str(LOG), str(LOG)[:-1]],
)
def test_a_damaged_key_is_refused(text):
    with pytest.raises(InputError):
        VerifierKey.parse(text)


@pytest.mark.parametrize(("name", "kind"), [("", 1), ("a b", 1), ("a+b", 1), ("a\u2003b", 1), ("a", 2)])
def test_a_key_needs_a_plain_name_and_a_known_type(name, kind):
    with pytest.raises(InputError):
        VerifierKey(name, PUBLIC, kind)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["a", " ", "é", "\n", "\u2028", "\x85", LINE])))
def test_any_text_survives_signing_and_parsing(pieces):
    note = sign("".join(pieces) + "\n")
    parsed = Note.parse(str(note))
    parsed.verify(LOG)
    assert parsed == note


@pytest.mark.parametrize(
    "note",
    [
        "",
        "text\n",
        "text\n\n",
        f"text\n{LINE}",
        f"text\n\n{LINE[:-1]}",
        f"text\n\n{LINE}\n",
        f"text\r\n\n{LINE}",
        f"te\udcffxt\n\n{LINE}",
        "text\n\n- someone AAAAAAAA\n",
        "text\n\n— some+one AAAAAAAA\n",
        "text\n\n— someone AAAAAA==\n",
        "text\n\n— someone AAAAAAB=\n",
        pytest.param("text\n\n" + LINE * 101, id="too many signatures"),
    ],
    ids=ascii,
)
def test_a_malformed_note_is_refused(note):
    with pytest.raises(VerificationError):
        Note.parse(note)


def test_unknown_signers_are_ignored_but_do_not_count():
    note = sign(TEXT).with_lines(LINE)
    note.verify(LOG)
    for stranger in (replace(LOG, name="other"), replace(LOG, public=bytes(32)), replace(LOG, kind=4)):
        with pytest.raises(VerificationError, match="no signature"):
            note.verify(stranger)


def test_a_wrong_signature_is_not_excused_by_a_right_one():
    wrong = Note(TEXT, ()).signed(LOG, bytes(64))
    with pytest.raises(VerificationError, match="is wrong"):
        Note(TEXT, sign(TEXT).signatures + wrong.signatures).verify(LOG)


def test_a_new_cosignature_replaces_the_old_and_keeps_the_logs_signature():
    later = str(cosign(Note(TEXT, ()), 2000)).removeprefix(TEXT + "\n")
    note = cosign(sign(TEXT), 1000).with_lines(later)

    assert str(note) == str(sign(TEXT)) + later
    assert note.cosigned_at(WITNESS) == 2000


def test_a_time_needs_a_cosignature():
    with pytest.raises(VerificationError, match="no signature"):
        sign(TEXT).cosigned_at(WITNESS)
    with pytest.raises(VerificationError, match="is wrong"):
        sign(TEXT).signed(WITNESS, PRIVATE.sign(TEXT.encode())).cosigned_at(WITNESS)
    with pytest.raises(InputError):
        sign(TEXT).cosigned_at(LOG)


@pytest.mark.parametrize("extension", ["", "an extension line\n"])
def test_a_checkpoint_round_trips(extension):
    note = sign(checkpoint_text("log.example/a", 3, ROOT) + extension)
    assert note.text == TEXT + extension
    assert Checkpoint.parse(str(note)) == Checkpoint("log.example/a", 3, ROOT, note)
    assert str(Checkpoint.parse(str(note))) == str(note)


@pytest.mark.parametrize(
    "text",
    [
        "log\n3\n",
        "log\n3\nAAAA\n",
        f"\n3\n{ROOT_LINE}",
        f"{TEXT}\nafter an empty line\n",
        *(f"log\n{size}\n{ROOT_LINE}" for size in ("03", "-3", "+3", " 3", "1_0", "\u0663", 2**64)),
    ],
)
def test_a_malformed_checkpoint_is_refused_even_when_signed(text):
    with pytest.raises(VerificationError):
        Checkpoint.parse(str(sign(text)))


@pytest.mark.parametrize("fields", [("", 1, ROOT), ("a\nb", 1, ROOT), ("a", -1, ROOT), ("a", 1, b"short")])
def test_a_checkpoint_that_could_not_be_read_is_not_written(fields):
    with pytest.raises(InputError):
        checkpoint_text(*fields)


@pytest.mark.parametrize(("extra", "line"), [(None, ""), (b"", "extra \n"), (b"abc", "extra YWJj\n")])
def test_a_proof_round_trips(extra, line):
    proof = TlogProof(1, [A, C], Checkpoint.parse(str(sign(TEXT))), extra)
    hashes = b64encode(A).decode() + "\n" + b64encode(C).decode()

    assert str(proof) == f"{HEADER}\n{line}index 1\n{hashes}\n\n{sign(TEXT)}"
    assert TlogProof.parse(str(proof)) == proof
    proof.verify_leaf(B)
    with pytest.raises(VerificationError):
        proof.verify_leaf(A)


@pytest.mark.parametrize("rest", ["", "\nextra YWJj", "\nindex 01", "\nindex 1\nextra YWJj", "\nindex 1\nAAAA"])
def test_a_malformed_proof_is_refused(rest):
    with pytest.raises(VerificationError):
        TlogProof.parse(f"{HEADER}{rest}\n\n{sign(TEXT)}")


def test_no_bit_of_a_cosigned_proof_can_be_flipped_unnoticed():
    def check(data):
        proof = TlogProof.parse(data.decode(errors="surrogateescape"))
        proof.verify_leaf(B)
        proof.checkpoint.note.verify(LOG)
        return proof.checkpoint.note.cosigned_at(WITNESS)

    good = str(TlogProof(1, [A, C], Checkpoint.parse(str(cosign(sign(TEXT), 1000))))).encode()
    assert check(good) == 1000
    for bit in range(8 * len(good)):
        flipped = bytearray(good)
        flipped[bit // 8] ^= 1 << bit % 8
        with pytest.raises(VerificationError):
            check(flipped)


def test_published_notes():
    cases = vectors("signed_notes")
    assert len(cases) == 5
    for case in cases:
        key, note = VerifierKey.parse(case["vkey"]), Note.parse(case["note"])
        note.verify(key)
        assert (str(key), str(note)) == (case["vkey"], case["note"])
        if case["checkpoint"]:
            checkpoint = Checkpoint.parse(case["note"])
            assert checkpoint_text(checkpoint.origin, checkpoint.size, checkpoint.root) == note.text


@pytest.mark.parametrize(("name", "witnesses"), [("tlog_proof", 0), ("tlog_proof_cosigned", 3)])
def test_published_proofs(name, witnesses):
    case = vectors(name)
    proof = TlogProof.parse(case["proof"])
    note = proof.checkpoint.note

    note.verify(VerifierKey.parse(case["log_vkey"]))
    proof.verify_leaf(b64decode(case["leaf_hash_b64"]))
    assert str(proof) == case["proof"]
    times = [note.cosigned_at(VerifierKey.parse(key)) for key in case.get("witness_vkeys", [])]
    assert times == [0x6A04CFB6] * witnesses
