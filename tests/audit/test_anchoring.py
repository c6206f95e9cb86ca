"""Witnesses and timestamps, from the settings file to the verdict."""

from datetime import UTC, datetime, timedelta

import pytest

from cenotaph import Checkpoint
from tests.anchors import TimestampAuthority, Witness
from tests.audit.logs import ADA, configure

pytestmark = pytest.mark.sampled


def append(site):
    site.cli("append", "chat", "Said", "--subject", ADA, input="{}")


@pytest.fixture
def witness(site):
    with Witness() as server:
        site.create().close()
        configure(site, f'witnesses = [{{url = "{server.url}", key = "{server.key}"}}]')
        yield server


def introduce(site, witness):
    with site.open(read_only=True) as store:
        witness.trust(store.checkpoint().origin, store.verifier_key())


def test_a_witness_cosigns_each_checkpoint_and_auditors_can_require_that(site, witness, tmp_path):
    introduce(site, witness)
    for _ in range(2):
        append(site)
    key, required = site.cli("checkpoint", "--key").stdout, ["--witness", witness.key]
    (tmp_path / "note").write_text(site.cli("checkpoint").stdout)
    (tmp_path / "proof").write_text(site.cli("prove", 1).stdout)
    site.cli("forget", ADA, "--reason", "asked", "--yes", "--certificate", tmp_path / "certificate")
    site.cli("audit", "export", "--out", tmp_path / "bundle")

    latest = Checkpoint.parse(site.cli("checkpoint").stdout)
    assert witness.latest == {latest.origin: (latest.size, latest.root)}
    for command in (
        ["verify"],
        ["verify", "--db", site.db, "--checkpoint", tmp_path / "note"],
        *(["audit", "check", tmp_path / kind, "--key", key] for kind in ("proof", "certificate", "bundle")),
    ):
        assert f"Cosigned by {witness.key.name}." in site.cli(*command, *required).stdout
        with Witness("stranger.example/w") as stranger:
            assert "no signature by stranger" in site.cli(*command, "--witness", stranger.key, code=1).stdout


def test_a_refusing_witness_stops_no_write_and_is_asked_again(site, witness, caplog):
    append(site)

    assert "lacks the cosignature" in caplog.text
    site.cli("verify", "--witness", witness.key, code=1)

    introduce(site, witness)
    site.cli("checkpoint")
    site.cli("verify", "--witness", witness.key)


def test_a_witness_that_saw_another_history_raises_the_alarm(site, witness):
    introduce(site, witness)
    append(site)
    [(origin, (size, _))] = witness.latest.items()
    witness.latest[origin] = size, bytes(32)

    append(site)

    assert "does not extend" in site.cli("checkpoint", code=1).stderr
    site.cli("verify", "--witness", witness.key, code=1)


def test_a_witness_follows_a_rotation_and_a_restore_once_it_is_told(site, witness, tmp_path):
    introduce(site, witness)
    site.cli("backup", "--log", tmp_path / "log.db")
    append(site)
    for change in [["restore", "--log", tmp_path / "log.db", "--yes"], ["reconcile"]], [["rotate-signers"]]:
        for command in change:
            site.cli(*command)
        site.cli("verify", "--witness", witness.key, code=1)

        introduce(site, witness)
        append(site)

        site.cli("verify", "--witness", witness.key)
    assert len(witness.latest) == 2


def test_checkpoints_are_timestamped_and_auditors_can_require_that(site, tmp_path):
    site.create().close()
    roots, others = tmp_path / "roots.pem", tmp_path / "others.pem"
    with TimestampAuthority() as authority, TimestampAuthority() as stranger:
        roots.write_bytes(authority.root_pem)
        others.write_bytes(stranger.root_pem)
        assert "has no timestamp" in site.cli("verify", "--timestamp-roots", roots, code=1).stdout
        authority.now = (datetime.now(UTC) - timedelta(days=3)).replace(microsecond=0)
        configure(site, f'timestamp_url = "{authority.url}"')

        append(site)
        site.cli("audit", "export", "--out", tmp_path / "bundle")
        key = site.cli("checkpoint", "--key").stdout

    assert len(authority.requests) == 1
    for command in ["verify"], ["audit", "check", tmp_path / "bundle", "--key", key]:
        [verdict] = site.json(*command, "--timestamp-roots", roots)
        assert datetime.fromisoformat(verdict["timestamp"]) == authority.now
        site.cli(*command, "--timestamp-roots", others, code=1)


def test_a_failing_timestamp_authority_stops_no_erasure(local_site, caplog):
    local_site.create().close()
    with Witness() as not_an_authority:
        configure(local_site, f'timestamp_url = "{not_an_authority.url}"')
        append(local_site)

        [erasure] = local_site.json("forget", ADA, "--reason", "asked", "--yes")

    assert erasure["status"] == "completed"
    assert "lacks its timestamp" in caplog.text
