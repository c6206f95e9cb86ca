"""Verification as an auditor does it, and its variants."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cenotaph import Auditor, DatabaseUnavailableError, InputError, VerificationError
from cenotaph.log.state import State
from tests.audit.logs import ADA, BOB, Intruder, say

pytestmark = pytest.mark.sampled


def test_a_read_only_account_with_no_home_and_no_key_store_is_enough(site, store, tmp_path, monkeypatch):
    position = say(store, ADA)
    note, key = tmp_path / "march.note", site.cli("checkpoint", "--key").stdout.strip()
    note.write_text(site.cli("checkpoint").stdout)
    store.forget(ADA, reason="asked")
    store.close()
    if site.url:
        role = f"auditor_{site.url.rpartition('/')[2]}"
        site.sql(f"CREATE ROLE {role} LOGIN")
        site.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
        db = site.url.replace("postgres@", f"{role}@")
        monkeypatch.delenv("VAULT_ADDR")
        monkeypatch.delenv("VAULT_TOKEN")
    else:
        db = shutil.copy(site.db, tmp_path / "copy.db")
    shutil.rmtree(site.home)

    [report] = site.json("verify", "--db", db, "--checkpoint", note, "--key", key)
    (tmp_path / "proof").write_text(site.cli("prove", position, "--db", db).stdout)
    site.cli("audit", "export", "--db", db, "--out", tmp_path / "bundle")

    assert (report["complete"], report["covered"], report["erasures"]) == (True, position, 1)
    assert site.cli("checkpoint", "--key", "--db", db).stdout.strip() == key
    assert site.json("audit", "check", tmp_path / "proof", "--key", key)[0]["position"] == position
    assert site.json("audit", "check", tmp_path / "bundle", "--key", key)[0]["covered"] == report["records"]
    assert not site.home.exists()


def test_plain_verify_needs_only_the_auditors_vault_role_or_no_passphrase(site, monkeypatch):
    with site.create(passphrase="open sesame") as store:
        say(store, ADA)
    if site.vault:
        monkeypatch.setenv("VAULT_TOKEN", site.vault.token("auditor"))

    assert site.json("verify")[0]["complete"]
    assert site.cli("verify", "--deep", code=1).stderr.startswith("Error")


def test_a_log_restored_to_90_fails_against_a_checkpoint_at_100(site, store, tmp_path):
    say(store, ADA, 90 - say(store, ADA))
    store.backup(log=tmp_path / "90.db")
    assert say(store, ADA, 10) == 100
    note = tmp_path / "100.note"
    note.write_text(str(store.checkpoint()))
    store.close()
    site.cli("restore", "--log", tmp_path / "90.db", "--yes")

    [verdict] = site.json("verify", "--db", site.db, "--checkpoint", note, code=1)
    assert verdict["position"] == 91
    assert "ends at 90 and a checkpoint covers 100" in verdict["cause"]
    assert "Completeness was not checked" in site.cli("verify", "--db", site.db).stdout

    [done] = site.json("reconcile")
    for more in 0, 20:
        with site.open() as restored:
            say(restored, ADA, more)
        [verdict] = site.json("verify", "--checkpoint", note, code=1)
        assert verdict["position"] == done["position"]
        assert "restore is recorded" in verdict["cause"]


def test_since_reads_only_what_is_new_and_says_so(site, store, tmp_path):
    old = say(store, ADA, 70)
    note = tmp_path / "note"
    note.write_text(str(store.checkpoint()))
    new = say(store, ADA, 5)
    store.forget(ADA, reason="asked")
    say(store, BOB, 2)
    site.drop_guards()
    Intruder(site).set(old - 1, "type", "Approved")

    report = store.verify(note.read_text(), since=True)

    assert (report.since, report.events) == (old, 7)
    assert f"Only records after position {old}" in site.cli("verify", "--since", "--checkpoint", note).stdout
    Intruder(site).set(new, "type", "Approved")
    assert site.json("verify", "--since", "--checkpoint", note, code=1)[0]["position"] == new
    assert site.json("verify", "--checkpoint", note, code=1)[0]["position"] == old - 1


def test_since_still_sees_a_rewritten_past(site, store):
    size = say(store, ADA, 5)
    checkpoint, intruder = store.checkpoint(), Intruder(site)
    site.drop_guards()
    intruder.rewrite(size, [intruder.last()._replace(type="Approved")])

    with Auditor.open(site.db) as auditor, pytest.raises(VerificationError):
        auditor.verify(checkpoint, since=True)


def test_deep_finds_a_key_that_was_destroyed_without_a_tombstone(site, store):
    key = Intruder(site).at(say(store, ADA)).key
    [added] = Intruder(site).records("type = '$key' AND key_id = ?", key)
    assert "and decrypted" in site.cli("verify", "--deep").stdout

    store.wiring().log.keys.destroy("default", [key])

    assert site.json("verify")[0]["ok"]
    [verdict] = site.json("verify", "--deep", code=1)
    assert verdict["position"] == added.position
    assert "no signed removal" in verdict["cause"]


def test_verifying_while_others_append_and_forget_raises_no_false_alarm(site, store):
    done = threading.Event()

    def churn():
        try:
            with site.open() as own:
                for number in range(6):
                    subject = f"{number}@example.org"
                    say(own, subject, 40, stream=f"about {subject}")
                    say(own, subject, purpose="billing")
                    own.forget(subject, reason="asked")
        finally:
            done.set()

    def watch(**options):
        with site.open(read_only=True) as own:
            while not done.is_set():
                own.verify(**options)
            return own.verify(**options)

    with ThreadPoolExecutor(3) as pool:
        churning, *watching = pool.submit(churn), pool.submit(watch), pool.submit(watch, deep=True)
        churning.result()
        assert [each.result().erasures for each in watching] == [6, 6]


@pytest.mark.parametrize("deep", [False, True])
def test_an_erasure_between_two_pages_raises_no_false_alarm(site, store, deep):
    say(store, ADA, 520)
    say(store, ADA, purpose="billing", stream=f"bills of {ADA}")
    other = site.open()

    report = store.verify(deep=deep, progress=lambda *_: other.forget(ADA, reason="asked"))

    assert report.erasures == 1


def test_an_outage_is_not_reported_as_tampering(local_site, monkeypatch):
    store = local_site.create()
    say(store, ADA)
    tombstone = store.forget(ADA, reason="asked").position
    preceding = State.preceding

    def failing(state, records):
        if any(record.position == tombstone for record in records):
            raise DatabaseUnavailableError("down")
        return preceding(state, records)

    monkeypatch.setattr(State, "preceding", failing)

    with pytest.raises(DatabaseUnavailableError):
        store.verify()


SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "ANSI": lambda text: text.encode("cp1252"),
    "PowerShell": lambda text: text.encode().decode("cp437").replace("\n", "\r\n").encode("utf-16"),
    "trimmed": lambda text: text.strip().encode(),
    "padded": lambda text: ("\n\n" + text.replace("\n", " \n    ") + "\n").encode(),
    "quoted": lambda text: "".join(f"> {line}\n" for line in text.splitlines()).encode(),
    "wrapped": lambda text: (text[: text.index("—")] + text[text.index("—") :].replace(" ", "\n")).encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_checkpoints_and_proofs_survive_mail_and_windows(local_site, tmp_path, save):
    store, file = local_site.create(), tmp_path / "saved"
    key = store.verifier_key()

    file.write_bytes(save(str(store.checkpoint())))
    assert local_site.json("verify", "--checkpoint", file, "--key", f" {key}\r\n")[0]["complete"]

    file.write_bytes(save(str(store.prove(1))))
    assert local_site.json("audit", "check", file, "--key", key)[0]["position"] == 1


def test_a_demand_that_cannot_be_checked_is_bad_usage_and_never_a_pass(local_site, tmp_path):
    store = local_site.create()
    (tmp_path / "empty").touch()
    (tmp_path / "key").write_text(str(store.verifier_key()))

    for arguments in (
        ["--key", ""],
        ["--key", str(store.verifier_key())[:-4]],
        ["--checkpoint", tmp_path / "empty"],
        ["--checkpoint", tmp_path / "key"],
        ["--db", local_site.db, "--since"],
        ["--db", local_site.db, "--deep"],
    ):
        local_site.cli("verify", *arguments, code=2)
    local_site.cli("verify", "--db", "", code=5)
    with pytest.raises(InputError):
        store.verify(key="")
