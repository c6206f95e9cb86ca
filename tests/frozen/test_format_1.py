"""What format 1 stored still opens and verifies. The files here are never made again, and their keys guard nothing."""

import shutil
from pathlib import Path

import pytest

from cenotaph import NewEvent, Store, SubjectErasedError, check_evidence

HERE = Path(__file__).parent
KEY = (HERE / "key.txt").read_text()


@pytest.fixture
def frozen(tmp_path):
    shutil.unpack_archive(HERE / "store.zip", tmp_path / "home")
    with Store.open(tmp_path / "home") as store:
        yield store


def texts(store):
    return [each.data["text"] if each.readable else type(each.data).__name__ for each in store.read("chat")]


def test_the_store_reads_as_it_did_and_verifies(frozen):
    assert texts(frozen) == ["Erased", "Is [redacted] coming?", "Erased", "Started", "Right", "Restricted"]
    assert [each.position for each in frozen.read_all(correlation_id="order-1")] == [
        each.position for each in frozen.read_all(subject="bob") if each.readable
    ]
    report = frozen.verify(checkpoint=(HERE / "checkpoint.txt").read_text(), key=KEY, deep=True)
    assert (report.covered, report.erasures) == (57, 4)
    assert frozen.governance.replay().differences == []


def test_the_store_carries_on(frozen):
    with pytest.raises(SubjectErasedError):
        frozen.append("chat", [NewEvent("Said", {"text": "Again"}, subject="ada")])
    frozen.append("chat", [NewEvent("Said", {"text": "More"}, subject="bob")], expected_version=6)
    [hold] = frozen.governance.holds()

    frozen.governance.release_hold(hold.position, reason="Settled", actor="officer")

    assert texts(frozen)[-2:] == ["Erased", "More"]
    assert frozen.verify(deep=True).complete


@pytest.mark.parametrize("name", ["bundle.jsonl", "certificate.json", "proof.txt"])
def test_the_evidence_still_checks(name):
    assert check_evidence(HERE / name, KEY)
