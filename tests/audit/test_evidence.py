"""Proofs, bundles and certificates, checked offline."""

import base64
import json
import random
from contextlib import closing
from types import SimpleNamespace

import pytest

from cenotaph import Auditor, FormatError, InputError, NotFoundError, VerificationError, check_evidence
from cenotaph.audit import tree
from cenotaph.proofs import merkle
from cenotaph.storage.database import Database
from tests.anchors import consistent
from tests.audit.logs import ADA, BOB, Intruder, flips, say
from tests.stores import Site

pytestmark = pytest.mark.sampled


KINDS = ("bundle", "proof", "certificate")


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("evidence"))) as site:
        store = site.create()
        key, position = store.verifier_key(), say(store, ADA, 3)
        early = store.checkpoint()
        store.rotate_signers()
        erasure = store.forget(ADA, reason="asked", actor="officer").position
        store.export_audit(site.folder / "bundle")
        raw = {
            "bundle": (site.folder / "bundle").read_bytes(),
            "proof": str(store.prove(position)).encode(),
            "certificate": store.certificate(erasure).to_json().encode(),
        }
        say(store, BOB)
        return SimpleNamespace(key=key, raw=raw, early=early, late=store.checkpoint())


@pytest.fixture
def check(evidence, tmp_path):
    def check(raw, key=evidence.key, **options):
        (tmp_path / "evidence").write_bytes(raw)
        return check_evidence(tmp_path / "evidence", key, **options)

    return check


def test_a_proof_names_its_record_and_outlives_its_erasure(site, store, tmp_path):
    position = say(store, ADA, 70) - 5
    [event] = store.read_all(position - 1, limit=1)
    (tmp_path / "before").write_text(site.cli("prove", position).stdout)
    store.forget(ADA, reason="asked")
    (tmp_path / "after").write_text(site.cli("prove", position).stdout)

    for file in "before", "after":
        found = check_evidence(tmp_path / file, store.verifier_key())
        assert (found.position, found.id, found.type) == (position, str(event.id), "Said")
    with pytest.raises(NotFoundError):
        store.prove(9000)


def test_proofs_read_a_logarithmic_number_of_rows(site, store, monkeypatch):
    counted, read = [], Database.read

    def counting(*arguments, **values):
        rows = read(*arguments, **values)
        counted.append(len(rows))
        return rows

    def rows_read(work, *arguments):
        counted.clear()
        with monkeypatch.context() as patch:
            patch.setattr(Database, "read", counting)
            return work(*arguments), sum(counted)

    say(store, ADA, 255 - say(store, ADA))
    small, records = store.checkpoint(), store.wiring().log.records
    with Auditor.open(site.db) as auditor:
        _, few = rows_read(auditor.prove, 100)
        say(store, ADA, 8191 - 255)
        large = store.checkpoint()
        costs = [rows_read(auditor.prove, position)[1] for position in (1, 100, 4096, 4097, 8191)]
    path, cost = rows_read(tree.consistency, records, small.size, large.size)

    assert consistent(small.size, large.size, path, small.root, large.root)
    # The log doubled five times. Each doubling may cost a few nodes more, and never a block of leaves.
    assert max(*costs, cost) <= few + 5 * 4
    say(store, ADA)
    assert rows_read(store.checkpoint)[1] < 1000


def test_every_stored_proof_matches_the_plain_tree(local_site):
    store = local_site.create()
    size = say(store, ADA, 135)
    root, records = store.checkpoint().root, store.wiring().log.records
    frontier = merkle.Frontier()

    for record in Intruder(local_site).records():
        at = record.position
        frontier.extend([record.hash])
        merkle.verify_inclusion(record.hash, at - 1, size, tree.inclusion(records, at, size), root)
        assert consistent(at, size, tree.consistency(records, at, size), frontier.root(), root)


def test_a_bundle_holds_no_payload_and_no_name(site, store, tmp_path):
    say(store, ADA, stream="holiday-plans", actor="agent-smith", correlation_id="order-4711")
    say(store, BOB)
    store.forget(BOB, reason="asked by telephone", actor="officer-jones")
    site.cli("audit", "export", "--out", tmp_path / "bundle")

    lines = [json.loads(line) for line in (tmp_path / "bundle").read_text().splitlines()]
    records = [base64.b64decode(line["record"]) for line in lines if "record" in line]
    whole = b"".join(records) + (tmp_path / "bundle").read_bytes()

    assert len(records) == store.verify().records
    names = [ADA, BOB, "Ghent", "holiday-plans", "agent-smith", "order-4711", "telephone", "officer-jones"]
    sealed = [parts[-24:] for (parts,) in site.sql("SELECT parts FROM events WHERE length(parts) > 24")]
    tags = [value for row in site.sql("SELECT tag, salt FROM names") for value in row]
    markers = [marker for (marker,) in site.sql("SELECT marker FROM forgotten")]
    for secret in *map(str.encode, names), *sealed, *tags, *markers:
        assert secret not in whole
        assert base64.b64encode(secret) not in whole


@pytest.mark.parametrize("kind", KINDS)
def test_a_flipped_bit_never_changes_what_evidence_proves(evidence, check, kind):
    honest, passed = check(evidence.raw[kind]), 0
    for raw in flips(evidence.raw[kind], random.Random(kind), 500):
        try:
            found = check(raw)
        except (VerificationError, FormatError):
            continue
        # The statement's UUID and times may be spelt in either case.
        assert (kind, found, raw.lower()) == ("certificate", honest, evidence.raw[kind].lower())
        passed += 1
    assert passed < 10


@pytest.mark.parametrize("kind", KINDS)
def test_evidence_that_is_cut_short_fails(evidence, check, kind):
    raw = evidence.raw[kind]
    line_ends = [at + 1 for at, byte in enumerate(raw[:-1]) if byte == 10]

    for size in 0, *line_ends, *random.Random(kind).sample(range(len(raw) - 1), 30):
        with pytest.raises(VerificationError):
            check(raw[:size])


@pytest.mark.parametrize("kind", KINDS)
def test_evidence_fails_under_another_logs_key(evidence, check, local_site, kind):
    with pytest.raises(VerificationError, match="not the log"):
        check(evidence.raw[kind], local_site.create().verifier_key())


@pytest.mark.parametrize("kind", ["bundle", "certificate"])
def test_json_evidence_survives_windows(evidence, check, kind):
    text = evidence.raw[kind].decode().replace("\n", "\r\n")

    for encoding in "utf-8-sig", "utf-16":
        assert check(text.encode(encoding)) == check(evidence.raw[kind])


@pytest.mark.parametrize("kind", ["bundle", "certificate"])
def test_a_newer_format_asks_for_an_upgrade(evidence, check, kind):
    with pytest.raises(FormatError, match="upgrade"):
        check(evidence.raw[kind].replace(f"{kind}/1".encode(), f"{kind}/2".encode()))


def test_a_bundle_with_a_record_dropped_or_moved_fails_there(evidence, check):
    lines = evidence.raw["bundle"].splitlines(keepends=True)
    fifth = [at for at, line in enumerate(lines) if line.startswith(b'{"record"')][4]

    for rest in lines[fifth + 1 :], [lines[fifth + 1], lines[fifth], *lines[fifth + 2 :]]:
        with pytest.raises(VerificationError, match="does not follow") as caught:
            check(b"".join(lines[:fifth] + rest))
        assert caught.value.position == 5


def test_a_page_or_a_checkpoint_is_the_wrong_file_and_not_a_forgery(evidence, check):
    for raw, hint in (b"<!DOCTYPE html>\n<html>", "FILE.json"), (str(evidence.late).encode(), "--checkpoint"):
        with pytest.raises(InputError, match=hint):
            check(raw)


def test_a_bundle_must_reach_the_auditors_own_checkpoint(evidence, check):
    assert check(evidence.raw["bundle"], checkpoint=evidence.early).covered > evidence.early.size
    with pytest.raises(VerificationError, match="cut short"):
        check(evidence.raw["bundle"], checkpoint=evidence.late)
    with pytest.raises(InputError, match="only a bundle"):
        check(evidence.raw["proof"], checkpoint=evidence.early)
