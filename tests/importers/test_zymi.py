import json
import sqlite3
from collections import Counter
from contextlib import closing
from hashlib import sha256
from uuid import uuid4

import pytest

from cenotaph import InputError, import_file
from cenotaph.agents import history, runs, trace
from tests.inputs import real_input

FIRST, SECOND, THIRD = (f"pipeline-help-{uuid4()}" for _ in range(3))


class Log:
    """Writes a log as zymi does."""

    def __init__(self, file):
        self.file, self.db = file, sqlite3.connect(file, isolation_level=None)
        self.db.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE events (id INTEGER PRIMARY KEY, event_id, stream_id, sequence, data, prev_hash, hash);
            CREATE TABLE stream_heads (stream_id PRIMARY KEY, last_sequence, last_hash);
        """)

    def add(self, stream, kind, *, old=False, **fields):
        head = self.db.execute("SELECT last_sequence, last_hash FROM stream_heads WHERE stream_id = ?", [stream])
        (count, previous), own = head.fetchone() or (0, ""), str(uuid4())
        envelope = {"id": own, "stream_id": stream, "timestamp": "2026-03-01T09:00:00.123456789Z"}
        data = json.dumps(envelope | {"kind": {"type": kind, "data": fields}}, ensure_ascii=False)
        rest = (data + previous).encode()
        new = "v2:" + sha256(b"v2" + own.encode() + (count + 1).to_bytes(8, "little") + rest).hexdigest()
        digest = sha256(own.encode() + rest).hexdigest() if old else new
        row = [own, stream, count + 1, data, previous, digest]
        self.db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
        self.db.execute("REPLACE INTO stream_heads VALUES (?, ?, ?)", [stream, count + 1, digest])

    def run(self, run, parent=None):
        step, call = f"{run}:step:reply", {"id": "c1", "name": "send_email", "arguments": '{"to": "Zoë"}'}
        self.add(run, "PipelineRequested", old=True, pipeline="help", inputs={"customer": "zoe", "ask": "Ghent?"})
        if parent:
            self.add(run, "ResumeForked", parent_stream_id=parent, fork_at_step="reply")
        self.add(run, "WorkflowNodeStarted", node_id="reply", description='agent=writer, task="Reply"')
        self.add(step, "LlmCallStarted", iteration=1)
        self.add(step, "LlmCallCompleted", response_message={"Assistant": {"content": None, "tool_calls": [call]}})
        self.add(step, "ToolCallRequested", tool_name="send_email", arguments=call["arguments"], call_id="c1")
        if parent:
            self.add(step, "ToolCallCompleted", call_id="c1", result='{"ok":true}', is_error=False, replayed=True)
        else:
            self.add(run, "ApprovalDenied", decided_by="terminal:local")
            self.add(step, "ToolCallCompleted", call_id="c1", result="[rejected by human]", is_error=True)
        self.add(run, "WorkflowNodeCompleted", node_id="reply", success=True)
        self.add(run, "PipelineCompleted", success=True, final_output="Not sent")


@pytest.fixture
def log(tmp_path):
    made = Log(tmp_path / "events #1?.db")
    with closing(made.db):
        made.run(FIRST)
        made.run(SECOND, FIRST)
        yield made


def test_the_real_log_shows_its_four_runs_and_a_second_import_adds_nothing(local_site):
    file, store = real_input("zymi/events.db"), local_site.create()

    [done] = local_site.json("import", file, "--format", "zymi")
    [again] = local_site.json("import", file)

    assert (done["records"], done["events"], again["events"], again["already_present"]) == (4, 124, 0, 124)
    assert len(local_site.json("runs")) == 4
    listed = runs(store)[::-1]
    assert [(run.status, run.program) for run in listed] == [("completed", "support")] * 4
    assert [run.parent for run in listed] == [None, None, listed[0].id, listed[1].id]
    mails = [each for run in listed for each in history(store, run.id).activities.values() if each.name == "send_email"]
    assert [mail.status for mail in mails] == ["done", "denied", "done", "denied"]
    assert not local_site.holds("Exampleton")


def test_runs_keep_their_steps_times_causes_and_true_outcomes(local_site, log):
    store = local_site.create()
    log.db.close()
    before = log.file.read_bytes()
    assert import_file(store, log.file, format="zymi").events == 18
    assert [path.read_bytes() for path in log.file.parent.glob("events*")] == [before]

    resumed, first = runs(store)
    assert (first.name, resumed.parent, first.started.isoformat()) == (
        FIRST,
        first.id,
        "2026-03-01T09:00:00.123456+00:00",
    )
    real, skipped = ([*history(store, run).activities.values()] for run in (FIRST, SECOND))
    assert [(each.name, each.status) for each in real] == [
        ("reply", "done"),
        ("writer", "done"),
        ("send_email", "denied"),
    ]
    assert (skipped[-1].status, skipped[-1].last["replayed"]) == ("denied", True)
    assert [link.entry.title for link in trace(store, real[-1].last.position)] == [
        *("RunStarted", "StepStarted", "ModelCalled", "ModelAnswered", "ToolCalled"),
        *("zymi.ApprovalDenied", "ToolReturned denied"),
    ]


def test_a_log_that_is_in_use_and_has_grown_adds_what_is_new(local_site, log):
    store = local_site.create()
    log.add(THIRD, "PipelineRequested", pipeline="help", inputs={})
    import_file(store, log.file)
    assert runs(store)[0].status == "running"

    log.add(THIRD, "Some kind from Ghent")
    log.add(THIRD, "ToolCallCompleted", call_id="never requested")
    log.add(THIRD, "PipelineCompleted", success=False, error="Out of tokens")
    done = import_file(store, log.file)

    assert (done.events, done.already_present, runs(store)[0].status) == (3, 19, "failed")
    assert [event.type for event in store.read(THIRD)][1:3] == ["zymi.Event", "zymi.ToolCallCompleted"]


@pytest.mark.parametrize(
    ("options", "subject"), [({}, FIRST), ({"subject_field": "customer"}, "zoe")], ids=["run", "zoe"]
)
def test_a_run_and_its_resumes_are_erased_together_and_do_not_come_back(local_site, log, options, subject):
    store = local_site.create()
    import_file(store, log.file, **options)

    assert store.forget(subject, reason="asked").status == "completed"

    assert import_file(store, log.file, **options).skipped_forgotten == 2
    assert Counter(event.erased for event in store.read_all()) == {True: 18}
    assert "Ghent" not in json.dumps([event.to_dict() for event in store.read_all()])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("UPDATE events SET data = replace(data, 'rejected', 'approved')", "row 7: its hash is wrong"),
        ("UPDATE events SET data = replace(data, 'Ghent', 'Paris')", "row 1: its hash is wrong"),
        ("UPDATE events SET data = NULL WHERE id = 3", "row 3: its hash is wrong"),
        ("UPDATE events SET hash = '' WHERE id IN (7, 9)", "2 of the rows have no hash.*: 7, 9"),
        ("DELETE FROM events WHERE id = 4", "row 5: it does not follow"),
        ("DELETE FROM events WHERE id = 18", "stream_heads: the stream does not end there"),
        ("DROP TABLE stream_heads; UPDATE events SET stream_id = stream_id || 'x'", "row 1: its data is not"),
        ("DROP TABLE events", "cannot be read as a zymi log: no such table"),
    ],
)
def test_a_log_that_was_changed_imports_nothing(local_site, log, damage, cause):
    store = local_site.create()
    log.db.executescript(damage)

    with pytest.raises(InputError, match=cause):
        import_file(store, log.file)
    assert list(store.read_all()) == []


def test_what_is_not_a_zymi_file_is_refused_with_the_cause(local_site, log, tmp_path):
    local_site.create()
    (text := tmp_path / "events.jsonl").write_text("{}\n" * 100)

    assert "not a database" in local_site.cli("import", text, "--format", "zymi", code=2).stderr
    assert "give its path" in local_site.cli("import", "-", "--format", "zymi", input=b"", code=2).stderr
    assert "--stream" in local_site.cli("import", log.file, "--stream", "all", code=2).stderr
