import json
import os
import subprocess
import sys

import pytest

from tests.inputs import real_input
from tests.servers import CHECKOUT
from tests.stores import sqlite_only


def board(site, version):
    command = [sys.executable, CHECKOUT / "examples/task_board.py", "board", version]
    return subprocess.check_output(command, env=os.environ | {"CENOTAPH_HOME": str(site.home)}, text=True).splitlines()


def lines(*events, start=1):
    return "\n".join(
        json.dumps(
            {
                "schema_version": version,
                "event_seq": n,
                "ts": f"T{n}",
                "actor": "bot",
                "action": action,
                "payload": payload,
            }
        )
        for n, (version, action, payload) in enumerate(events, start)
    )


@pytest.mark.parametrize("version", ["0.4.0", "0.4.1"])
@sqlite_only
def test_the_task_board_has_the_hash_that_esaa_recorded(site, version):
    site.create()
    roadmap = json.loads(real_input(f"esaa/v{version}/roadmap.json").read_text())
    site.cli("import", real_input(f"esaa/v{version}/activity.jsonl"), "--format", "esaa", "--stream", "board")

    assert board(site, version)[-1] == roadmap["meta"]["run"]["projection_hash_sha256"]


@sqlite_only
def test_the_log_with_retired_actions_reads(site):
    site.create()
    site.cli("import", real_input("esaa/v0.3.0/activity.jsonl"), "--format", "esaa", "--stream", "board")

    assert (
        board(site, "0.3.0")[0]
        == "3 events, 1 with fields filled in; run {'run_id': 'RUN-0001', 'status': 'initialized'}"
    )


def test_a_log_of_mixed_versions_folds_and_imports_once(local_site):
    local_site.create()
    log = lines(
        ("0.3.0", "run.init", {"run_id": "R"}),
        ("0.4.0", "task.create", {"task_id": "T-1", "task_kind": "impl", "title": "Build"}),
        ("0.4.0", "claim", {"task_id": "T-1"}),
        ("0.4.1", "complete", {"task_id": "T-1", "prior_status": "in_progress"}),
        ("0.4.1", "review", {"task_id": "T-1", "prior_status": "review", "decision": "approve"}),
        ("0.4.1", "claim", {"task_id": "T-1", "prior_status": "done"}),
    )
    added = [
        local_site.json("import", "-", "--format", "esaa", "--stream", "board", input=log)[0]["events"] for _ in "12"
    ]

    assert added == [6, 0]
    assert board(local_site, "0.4.1")[:2] == [
        "6 events, 2 with fields filled in; run {'run_id': 'R'}",
        "T-1        done         'Build'",
    ]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            lines(("0.4.1", "claim", {})) + "\n" + lines(("0.4.1", "claim", {}), start=3),
            "line 2: event_seq should be 2",
        ),
        (lines(("0.4.1", "claim", {})).replace(": 1,", ': "1",'), "line 1: event_seq must be a whole number"),
        (lines(("9.0", "claim", {})), "line 1: the schema_version must be one of"),
        ('{"type": "x"}', "line 1: an ESAA event needs"),
    ],
)
def test_a_damaged_log_imports_nothing(local_site, log, cause):
    store = local_site.create()
    assert cause in local_site.cli("import", "-", "--format", "esaa", input=log, code=2).stderr
    assert list(store.read_all()) == []
