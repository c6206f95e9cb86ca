"""When checkpoints are signed, what is never signed, and changing the keys that sign."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cenotaph import Auditor, Checkpoint, VerificationError, check_evidence
from cenotaph.keys.local import LocalKeys
from cenotaph.proofs import merkle
from cenotaph.proofs.control import Signer, Signers
from cenotaph.proofs.notes import Note, checkpoint_text
from cenotaph.proofs.record import NO_ID, SIGNATURE_SIZE, join_parts, link
from cenotaph.proofs.tlog_proof import TlogProof
from cenotaph.proofs.trust import Trust
from tests.audit.logs import ADA, BOB, Intruder, configure, say, signed
from tests.servers import wait_until

pytestmark = pytest.mark.sampled


def newer(site):
    with site.open(read_only=True) as store:
        return store.verify().newer


def test_appends_leave_the_tree_alone_until_the_store_closes(site, store):
    say(store, ADA, 100)
    assert newer(site) >= 100
    assert site.sql("SELECT * FROM nodes") == []

    store.close()

    assert newer(site) == 0
    assert len(site.sql("SELECT * FROM nodes")) == 1


def test_a_store_that_only_read_signs_nothing(site, store):
    say(store, ADA)
    before = newer(site)

    with site.open() as reader:
        list(reader.read_all())

    assert newer(site) == before > 0


def test_a_forget_is_covered_when_it_returns_and_older_checkpoints_still_hold(site, store):
    say(store, ADA)
    before = store.checkpoint()

    store.forget(ADA, reason="asked")

    assert newer(site) == 0
    assert store.verify(before).purged_parts > 0


def test_every_writing_command_ends_with_a_checkpoint(site, tmp_path):
    site.create().close()
    chat = tmp_path / "chat.jsonl"
    chat.write_text(json.dumps({"user_id": BOB, "messages": [{"role": "user", "content": "Hello"}]}))
    sizes = []
    for command in (
        ["append", "chat-1", "Said", "--subject", ADA],
        ["import", chat],
        ["forget", ADA, "--reason", "asked", "--yes"],
        ["readmit", ADA, "--reason", "came back"],
        ["rotate-signers"],
    ):
        site.cli(*command, input="{}")
        [report] = site.json("verify")
        assert report["newer"] == 0
        sizes.append(report["covered"])
    assert sizes == sorted(set(sizes))


def test_a_long_running_store_signs_on_its_interval(site):
    site.create().close()
    configure(site, "checkpoint_seconds = 0.05")
    store = site.open()

    for _ in range(2):
        position = say(store, ADA)
        assert wait_until(lambda at=position: store.status().checkpoint == at)


def test_a_process_that_exits_without_closing_signs(local_site):
    local_site.create().close()

    child = local_site.spawn("Store.open(home).append('chat', [NewEvent('Said', {}, subject='ada')])")

    assert child.wait() == 0
    assert local_site.open().status().events == 1
    assert newer(local_site) == 0


def test_concurrent_signers_hand_out_only_checkpoints_of_one_history(site, store):
    def work(number):
        with site.open() as own:
            return [(say(own, f"{number}@example.org", 20), own.checkpoint()) for _ in range(4)]

    with ThreadPoolExecutor(4) as pool:
        made = [each for results in pool.map(work, range(4)) for each in results]

    assert newer(site) == 0
    for position, checkpoint in made:
        assert checkpoint.size >= position
        assert store.verify(checkpoint).complete


@pytest.mark.parametrize("damage", ["cut", "cut and refilled", "node", "new record", "time"])
def test_nothing_inconsistent_is_signed(site, store, damage):
    size = say(store, ADA, 70)
    before, intruder = store.checkpoint(), Intruder(site)
    last = intruder.last()
    site.drop_guards()
    if damage.startswith("cut"):
        intruder.cut(size - 1)
    if damage == "cut and refilled":
        intruder.append(last._replace(type="Approved"))
    if damage == "node":
        site.sql("UPDATE nodes SET hash = ?", os.urandom(32))
    if damage != "cut":
        time = last.time - (damage == "time")
        intruder.append(last._replace(version=last.version + 1, id=os.urandom(16), time=time))
    if damage == "new record":
        intruder.set(size + 1, "type", "Approved")

    with pytest.raises(VerificationError):
        store.checkpoint()

    assert store.status().checkpoint == before.size
    assert site.sql("SELECT * FROM checkpoints WHERE size > ?", before.size) == []


def test_after_a_rotation_both_keys_verify_the_log_and_new_evidence(site, store, tmp_path):
    position = say(store, ADA)
    old_key, old_checkpoint, old_proof = store.verifier_key(), store.checkpoint(), store.prove(position)
    other = site.open()
    say(other, BOB)

    new_key = store.rotate_signers(actor="officer")
    erasure = other.forget(ADA, reason="asked").position

    assert new_key.public != old_key.public
    other.checkpoint().note.verify(new_key)
    with pytest.raises(VerificationError):
        other.checkpoint().note.verify(old_key)
    (tmp_path / "proof").write_text(str(store.prove(position)))
    (tmp_path / "certificate").write_text(store.certificate(erasure).to_json())
    store.export_audit(tmp_path / "bundle")
    for key in old_key, new_key:
        assert store.verify(old_checkpoint, key).erasures == 1
        for kind in "proof", "certificate", "bundle":
            assert check_evidence(tmp_path / kind, str(key)).kind == kind
    (tmp_path / "old").write_text(str(old_proof))
    assert check_evidence(tmp_path / "old", old_key).position == position
    with pytest.raises(VerificationError, match="newer than the evidence"):
        check_evidence(tmp_path / "old", new_key)


class Stolen:
    """A signing key of the local key store, in the wrong hands."""

    def __init__(self, site, role, signer):
        self.sign = lambda message: LocalKeys(site.home / "keys").sign("default", role, signer.id, message)


@pytest.mark.parametrize("trick", ["rotation left out", "checkpoint before the rotation", "rotation forged"])
def test_retired_keys_cannot_make_evidence_that_the_new_verifier_key_accepts(local_site, tmp_path, trick):
    store, intruder = local_site.create(), Intruder(local_site)
    event = intruder.at(say(store, ADA, 5))
    old_key, new_key = store.verifier_key(), store.rotate_signers()
    genesis, rotation = intruder.at(1), intruder.records("type = '$signers'")[0]
    leaves = [genesis.leaf(intruder.first_link())]
    first = Trust.from_leaves(leaves).genesis
    signer, size = Stolen(local_site, "checkpoint", first.checkpoint), 4
    if trick == "checkpoint before the rotation":
        leaves.append(rotation.leaf(intruder.at(rotation.position - 1).hash))
    if trick == "rotation forged":
        signer = Ed25519PrivateKey.generate()
        for at, public in (2, new_key.public), (3, signer.public_key().public_bytes_raw()):
            detail = NO_ID + msgspec.json.encode(Signers(first.authority, Signer(NO_ID, public)))
            record = rotation._replace(position=at, detail=detail + bytes(SIGNATURE_SIZE))
            leaves.append(
                signed(record, genesis.hash, Stolen(local_site, "authority", first.authority)).leaf(genesis.hash)
            )
    trust = Trust.from_leaves(leaves)
    lie = event._replace(position=size, type="Approved").leaf(genesis.hash)
    path = [os.urandom(32), os.urandom(32)]
    root = merkle.fold([*reversed(path), link(lie)])
    text = checkpoint_text(trust.origin(size), size, root)
    note = Note(text).signed(trust.verifier_key(size), signer.sign(text.encode()))
    file = tmp_path / "forged"
    file.write_text(str(TlogProof(size - 1, path, Checkpoint.parse(str(note)), join_parts([*leaves, lie]))))

    assert check_evidence(file, old_key).type == "Approved"
    with pytest.raises(VerificationError, match="verifier key is not this log's"):
        check_evidence(file, new_key)


def test_a_retired_key_cannot_sign_for_later_records(local_site):
    store, intruder = local_site.create(), Intruder(local_site)
    old_key = store.verifier_key()
    store.rotate_signers()
    first = Trust(intruder.first_link(), intruder.at(1)).genesis
    text = store.checkpoint().note.text
    note = Note(text).signed(old_key, Stolen(local_site, "checkpoint", first.checkpoint).sign(text.encode()))

    with Auditor.open(local_site.db) as auditor:
        with pytest.raises(VerificationError, match="not this log's"):
            auditor.verify(str(note), old_key)
        takeover = intruder.control(Signers(first.authority, first.checkpoint))
        intruder.insert(signed(takeover, intruder.last().hash, Stolen(local_site, "authority", first.authority)))
        with pytest.raises(VerificationError, match="did not sign"):
            auditor.verify()
