"""Whatever is done to the database, `verify` names the first bad position and the cause."""

import os
import sys
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

from cenotaph import Auditor, Checkpoint, VerificationError
from cenotaph.audit import verify as verifying
from cenotaph.proofs.control import KeyAdded, Removal
from cenotaph.proofs.record import END_OF_TIME, Layout, frame
from cenotaph.storage import schema
from cenotaph.storage.copying import replace_contents
from tests.audit.logs import ADA, BOB, EVE, PURGED, Intruder, in_segments, say, with_part
from tests.stores import Site


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def built(request, tmp_path_factory):
    """Ada is forgotten. After that come Bob's events alone, with a checkpoint before them and one after."""
    servers = [request.getfixturevalue(name) for name in ("postgres", "vault") if request.param == "postgres"]
    with pytest.MonkeyPatch.context() as patch, closing(Site(tmp_path_factory.mktemp("log"), *servers)) as site:
        for name, value in site.vault.environ("writer", "eraser", "admin").items() if servers else ():
            patch.setenv(name, value)
        store, intruder = site.create(), Intruder(site)
        it = SimpleNamespace(site=site, store=store, backup=site.folder / "log.backup")
        it.ada, it.eve = say(store, ADA), say(store, EVE)
        it.event = say(store, BOB, 70, correlation_id="order-1") - 60
        it.unpurged = intruder.records()
        it.tombstone = store.forget(ADA, reason="asked").position
        it.quiet = store.checkpoint().size
        it.size = say(store, BOB, 70)
        it.checkpoint, it.key = store.checkpoint(), store.verifier_key()
        with site.open(tenant="south") as south:
            say(south, BOB, 3)
        store.backup(log=it.backup)
        site.drop_guards()
        yield it


@pytest.fixture
def log(built):
    yield built
    with (
        closing(schema.connect(built.site.db)) as live,
        closing(schema.connect(str(built.backup), read_only=True)) as old,
    ):
        replace_contents(live, old)


@pytest.fixture
def intruder(log):
    return Intruder(log.site)


def fails(log, position, cause):
    """For the operator, who has the key store, and for an auditor, who has a checkpoint and may have many cores."""
    with Auditor.open(log.site.db) as auditor:
        audit = partial(auditor.verify, log.checkpoint, log.key)
        for verify in log.store.verify, audit, partial(in_segments, audit, log.event - 1, log.quiet, position - 1):
            with pytest.raises(VerificationError, match=cause) as caught:
                verify()
            assert caught.value.position == position


def test_the_untouched_log_verifies(log):
    report = log.store.verify(log.checkpoint, log.key, deep=True)

    assert (report.records, report.events, report.covered, report.newer) == (log.size, 142, log.size, 0)
    assert (report.complete, report.erasures, report.pending_erasures, report.restores) == (True, 1, 0, ())


@pytest.mark.parametrize("since", [False, True])
def test_segments_give_the_same_report_and_are_not_read_twice(log, since):
    cuts = [log.quiet + 9, log.size - 5] if since else [1, log.ada, log.event, log.tombstone, log.quiet, log.size - 1]
    older = Checkpoint.parse(log.site.sql("SELECT note FROM checkpoints WHERE size = ?", log.quiet)[0][0])
    steps = []
    check = partial(log.store.verify, older, log.key, since=since)

    report = in_segments(partial(check, progress=lambda done, _: steps.append(done)), *cuts)

    assert report == check()
    assert steps == [cuts[0] - report.since, log.size - report.since]


def test_a_long_log_is_shared_with_other_processes(log, monkeypatch):
    monkeypatch.setattr(verifying, "SEGMENT", 40)
    monkeypatch.setattr(verifying, "cores", lambda: 2)
    steps = []

    assert log.store.verify(progress=lambda done, _: steps.append(done)).events == 142
    assert len(steps) == 2
    assert steps[0] < steps[1] == log.size

    monkeypatch.setattr(sys, "executable", str(log.site.folder / "missing"))
    assert log.store.verify().events == 142


def flipped(raw, at=-1):
    changed = bytearray(raw)
    changed[at] ^= 1
    return bytes(changed)


@pytest.mark.parametrize(
    ("column", "change", "cause"),
    [
        ("tenant", lambda _: 9, "record is missing"),
        ("position", lambda _: 9000, "record is missing"),
        ("stream", lambda r: r.stream + 1000, "does not match its hash"),
        ("version", lambda r: r.version + 1000, "does not match its hash"),
        ("version", lambda _: -1, "malformed"),
        ("time", lambda r: r.time + 1, "does not match its hash"),
        ("id", lambda r: flipped(r.id), "does not match its hash"),
        ("id", lambda r: r.id + b"!", "does not match its hash"),
        ("type", lambda _: "Approved", "does not match its hash"),
        ("type", lambda _: "Säid", "malformed"),
        ("correlation", lambda _: None, "does not match its hash"),
        ("correlation", lambda r: r.correlation + b"!", "does not match its hash"),
        ("layout", lambda r: r.shape._replace(actor=3).encode(), "does not match its hash"),
        ("detail", lambda r: flipped(r.detail, 0), "does not match its hash"),
        ("hash", lambda r: flipped(r.hash), "does not match its hash"),
        ("key_id", lambda r: flipped(r.key), "key column"),
        ("key_id", lambda _: None, "key column"),
        ("parts", lambda r: flipped(r.parts), "does not match its digest"),
        ("parts", lambda r: flipped(r.parts, 3), "payload was changed"),
        ("parts", lambda r: r.parts + PURGED, "payload was changed"),
        ("parts", lambda _: b"", "removed without a removal"),
        ("parts", lambda _: PURGED, "no signed removal covers it"),
    ],
)
def test_a_changed_column_fails(log, intruder, column, change, cause):
    intruder.set(log.event, column, change(intruder.at(log.event)))

    fails(log, log.event, cause)


def test_swapped_parts_fail(log, intruder):
    one, other = intruder.at(log.eve), intruder.at(log.event)
    intruder.set(one.position, "parts", other.parts)
    intruder.set(other.position, "parts", one.parts)

    fails(log, log.eve, "changed or swapped")


def test_a_purged_payload_that_is_put_back_fails(log, intruder):
    intruder.set(log.ada, "parts", log.unpurged[log.ada - 1].parts)

    fails(log, log.ada, f"removal at {log.tombstone} erased is back")


def test_a_deleted_row_fails(log, intruder):
    intruder.sql("DELETE FROM events WHERE tenant = 1 AND position = ?", log.event)

    fails(log, log.event, "record is missing")


def test_reordered_rows_fail(log, intruder):
    for old, new in (log.event, 9000), (log.event + 1, log.event), (9000, log.event + 1):
        intruder.set(old, "position", new)

    fails(log, log.event, "changed or moved")


def test_a_row_inserted_before_the_first_fails(log, intruder):
    intruder.insert(intruder.at(log.event)._replace(position=0, version=9000, id=os.urandom(16)))

    fails(log, 1, "inserted before")


def test_a_row_inserted_in_the_middle_fails(log, intruder):
    at = log.size - 3
    later = intruder.records("position >= ?", at)
    intruder.sql("DELETE FROM events WHERE tenant = 1 AND position >= ?", at)
    intruder.append(later[0]._replace(id=os.urandom(16)))
    intruder.insert(*(each._replace(position=each.position + 1, version=each.version + 1) for each in later))

    fails(log, at + 1, "changed or moved")


def test_a_cut_tail_fails_though_what_is_left_is_whole(log, intruder):
    intruder.cut(log.size - 10)

    fails(log, log.size - 9, "cut short, or restored")


def test_an_emptied_log_fails(log, intruder):
    intruder.cut(0)

    fails(log, 1, "the log is empty")


def test_a_log_that_went_with_its_tenant_fails(log, intruder):
    intruder.cut(0)
    intruder.sql("DELETE FROM tenants")

    fails(log, 1, "no longer has the tenant")


def test_a_database_with_every_table_emptied_fails(log, intruder, tmp_path):
    for table in "events", "marks", "names", "forgotten", "nodes", "checkpoints", "tenants", "store":
        intruder.sql(f"DELETE FROM {table}")
    (tmp_path / "note").write_text(str(log.checkpoint))

    for own in [], ["--db", log.site.db, "--checkpoint", tmp_path / "note"]:
        assert log.site.json("verify", *own, code=1)[0]["position"] == 1


def test_a_recomputed_chain_fails_from_the_last_checkpoint_that_holds(log, intruder):
    first, *rest = intruder.records("position >= ?", log.size - 3)
    intruder.rewrite(first.position, [with_part(first, os.urandom(50)), *rest])

    fails(log, log.quiet + 1, "history was rewritten")


def test_a_recomputed_chain_with_its_checkpoints_dropped_fails_only_against_an_outside_one(log, intruder):
    first, *rest = intruder.records("position > ?", log.quiet)
    intruder.cut(log.quiet)
    intruder.rewrite(first.position, [first._replace(type="Approved"), *rest])

    fails(log, log.quiet + 1, "history was rewritten")
    with Auditor.open(log.site.db) as auditor:
        assert not auditor.verify(key=log.key).complete


def test_a_chain_recomputed_through_a_signed_record_fails_without_any_checkpoint(log, intruder):
    first, *rest = intruder.records("position >= ?", log.event)
    intruder.rewrite(log.event, [first._replace(type="Approved"), *rest])
    intruder.sql("DELETE FROM nodes")
    intruder.sql("DELETE FROM checkpoints")

    with Auditor.open(log.site.db) as auditor, pytest.raises(VerificationError, match="no signed removal covers"):
        auditor.verify()


def first_purged(intruder):
    return intruder.records("parts = ?", PURGED)[0].position


def test_a_removed_tombstone_leaves_what_it_erased_uncovered(log, intruder):
    intruder.sql("DELETE FROM events WHERE tenant = 1 AND position = ?", log.tombstone)

    fails(log, first_purged(intruder), "no signed removal covers it")


def test_a_changed_tombstone_is_named(log, intruder):
    intruder.set(log.tombstone, "detail", intruder.at(log.tombstone).detail.replace(b'"events":1', b'"events":2'))

    fails(log, first_purged(intruder), f"record at {log.tombstone} is not validly signed")


def test_another_tenants_log_fails(log, intruder):
    for name, number in ("was", 1), ("default", 2):
        intruder.sql("UPDATE tenants SET name = ? WHERE tenant = ?", name, number)

    fails(log, 1, "another tenant's")


def test_another_stores_log_fails(log, local_site):
    say(local_site.create(), BOB, 200)

    with Auditor.open(local_site.db) as auditor:
        for own in {"checkpoint": log.checkpoint}, {"key": log.key}:
            with pytest.raises(VerificationError, match="not the log") as caught:
                auditor.verify(**own)
            assert caught.value.position == 1


def test_a_renamed_stream_fails(log, intruder):
    eves, bobs = intruder.at(log.eve).stream, intruder.at(log.event).stream
    for old, new in (eves, 9000), (bobs, eves), (9000, bobs):
        intruder.sql("UPDATE names SET position = ? WHERE tenant = 1 AND position = ?", new, old)

    fails(log, eves, "a name was changed")


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE names SET tag = salt", "a name was changed"),
        ("UPDATE names SET salt = tag", "a name was changed"),
        ("DELETE FROM names", "directory entry is missing"),
    ],
)
def test_a_changed_directory_entry_fails(log, intruder, statement, cause):
    stream = intruder.at(log.event).stream
    intruder.sql(f"{statement} WHERE tenant = 1 AND position = ?", stream)

    fails(log, stream, cause)


def test_a_directory_entry_for_a_plain_event_fails(log, intruder):
    intruder.sql("INSERT INTO names VALUES (?, 1, ?, ?)", os.urandom(32), log.event, os.urandom(16))

    fails(log, log.event, "names directory disagrees")


def test_a_tombstone_whose_marks_are_gone_fails(log, intruder):
    intruder.sql("DELETE FROM marks WHERE tenant = 1 AND position = ?", log.tombstone)

    fails(log, log.tombstone, "marks table disagrees")


def test_a_mark_that_no_record_left_fails(log, intruder):
    intruder.sql("INSERT INTO marks VALUES (?, 1, ?)", b"x" + intruder.at(log.event).key, log.tombstone)

    fails(log, log.tombstone, "marks table disagrees")


@pytest.mark.parametrize("position", [0, 9000])
def test_a_mark_outside_the_log_fails(log, intruder, position):
    intruder.sql("INSERT INTO marks VALUES (?, 1, ?)", b"x" + intruder.at(log.event).key, position)

    fails(log, log.size + 1, "marks table points to a record that is missing")


@pytest.mark.parametrize("statement", ["UPDATE nodes SET hash = substr(hash, 2)", "DELETE FROM nodes"])
def test_a_changed_tree_node_fails(log, intruder, statement):
    intruder.sql(f"{statement} WHERE node = ?", 128 << 6 | 6)

    fails(log, 65, "do not match the stored tree")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda note: note[:-20] + ("B" if note[-20] == "A" else "A") + note[-19:], "signature by .* is wrong"),
        (lambda note: note.partition("\n\n")[0], "checkpoint in the database is damaged"),
    ],
)
def test_a_changed_checkpoint_fails(log, intruder, change, cause):
    [(note,)] = intruder.sql("SELECT note FROM checkpoints WHERE tenant = 1 AND size = ?", log.quiet)
    intruder.sql("UPDATE checkpoints SET note = ? WHERE tenant = 1 AND size = ?", change(note), log.quiet)

    fails(log, log.quiet, cause)


def test_a_checkpoint_filed_under_another_size_fails(log, intruder):
    intruder.sql("UPDATE checkpoints SET size = 9000 WHERE tenant = 1 AND size = ?", log.quiet)

    fails(log, 9000, "filed under another size")


def next_event(intruder, **changes):
    last = intruder.last()
    return last._replace(version=last.version + 1, id=os.urandom(16))._replace(**changes)


@pytest.mark.parametrize(
    ("forge", "cause"),
    [
        (lambda i: next_event(i, version=9000), "not the next in its stream"),
        (lambda i: next_event(i, stream=9000, version=1), "not the next in its stream"),
        (lambda i: next_event(i, time=0), "time goes back"),
        (lambda i: next_event(i, time=END_OF_TIME), "out of range"),
        (lambda i: next_event(i, type="$removal"), "malformed"),
        (lambda i: next_event(i, layout=b"?"), "malformed"),
        (lambda i: next_event(i, layout=Layout(0, 1, 0, "", ((b"\0" * 16,),)).encode()), "never added"),
        (lambda i: i.control(KeyAdded(i.last().key, 3, "default")), "added before"),
        (lambda i: i.control(Removal("forget", 0), stream=0), "belongs in stream 1"),
        (lambda i: i.control(Removal("forget", 0), stream=0, flags=0, schema_version=2), "malformed"),
        (lambda i: i.control(Removal("forget", 0), stream=0, flags=0, type="Approved"), "malformed"),
        (lambda i: i.control(Removal("forget", 0), flags=0, type="$future"), "did not sign"),
    ],
)
def test_a_well_chained_record_that_breaks_a_rule_fails(log, intruder, forge, cause):
    fails(log, intruder.append(forge(intruder)), cause)


def test_a_well_formed_forged_event_is_reported_as_newer_and_fails_deep(log, intruder):
    forged = intruder.append(with_part(next_event(intruder), b"\1" + os.urandom(50)))

    assert log.store.verify().newer == 1
    with pytest.raises(VerificationError, match="does not belong to this record") as caught:
        log.store.verify(deep=True)
    assert caught.value.position == forged


def test_the_command_prints_position_and_cause(log, intruder):
    intruder.set(log.event, "parts", frame(b"other"))

    [verdict] = log.site.json("verify", code=1)

    assert (verdict["ok"], verdict["position"]) == (False, log.event)
    assert log.site.cli("verify", code=1).stdout == f"FAILED: position {log.event}: {verdict['cause']}\n"
