"""ESAA's task board, as a fold over upcast events.

    cenotaph import activity.jsonl --format esaa --stream board
    python examples/task_board.py board 0.4.1

The last argument is the schema_version of ESAA's roadmap.json, which is part of what ESAA hashes.
"""

import json
import os
import sys
from collections import Counter
from hashlib import sha256

from cenotaph import Fold, Registry, Step, Store, Unreadable

# The importer numbers ESAA's schema versions: 0.3.0 is 1, 0.4.0 is 2 and 0.4.1 is 3.
UNCHANGED = ["run.end", "task.create", "hotfix.create", "claim", "complete", "review"]

registry = Registry(
    # 0.4.0 retired run.init. Its successor has two fields that 0.3.0 never recorded.
    Step("run.init", 1, to="run.start", to_version=2, default={"master_correlation_id": None, "baseline_id": None}),
    Step("run.start", 2),
    *(Step(action, 1) for action in UNCHANGED),
    # 0.4.1 made agents say which status they saw.
    *(Step(action, 2, default={"prior_status": None}) for action in ("claim", "complete", "review")),
    *(Step(action, 2) for action in ("run.end", "task.create", "hotfix.create")),
)

TASK_FIELDS = ["task_id", "task_kind", "title", "depends_on", "targets", "outputs"]
HOTFIX_FIELDS = ["is_hotfix", "issue_id", "fixes", "scope_patch", "required_verification", "baseline_id"]


def present(data, names):
    return {name: data[name] for name in names if data.get(name) is not None}


class TaskBoard(Fold):
    name = "task_board"
    types = ("run.start", *UNCHANGED)

    def __init__(self, roadmap_version="0.4.1"):
        self.roadmap_version = roadmap_version

    def initial(self):
        return {"run": {}, "project": {"name": "esaa-core", "audit_scope": ".roadmap/"}, "tasks": {}}

    def apply(self, board, event):
        data = event.data
        if isinstance(data, Unreadable):
            return board
        task = board["tasks"].get(data.get("task_id"))
        match event.type:
            case "run.start":
                board["run"] = present(data, ["run_id", "status"])
                board["project"] |= present({**data, "name": data.get("project_name")}, ["name", "audit_scope"])
            case "run.end":
                board["run"] |= present(data, ["status"])
            case "task.create" | "hotfix.create":
                extra = ["boundary_grant", "plugin", *(HOTFIX_FIELDS if event.type == "hotfix.create" else [])]
                board["tasks"][data["task_id"]] = present(data, TASK_FIELDS + extra) | {
                    "description": (data.get("description") or "").strip() or data["title"],
                    "status": "todo",
                    "immutability": {"done_is_immutable": True},
                }
            case _ if task is None or task["status"] == "done":
                pass
            case "claim":
                task |= {"status": "in_progress", "assigned_to": event.actor, "started_at": event.metadata["ts"]}
            case "complete":
                task |= {"status": "review"} | present(data, ["verification", "issue_id", "fixes"])
            case "review" if data["decision"] == "approve":
                task |= {"status": "done", "completed_at": event.metadata["ts"]}
            case "review":
                task["status"] = "in_progress"
        return board

    def hash(self, board):
        """The projection hash, as ESAA works it out."""
        tasks = list(board["tasks"].values())
        indexes = {
            "by_status": Counter(task["status"] for task in tasks),
            "by_kind": Counter(task["task_kind"] for task in tasks),
        }
        view = {"schema_version": self.roadmap_version, "project": board["project"], "tasks": tasks, "indexes": indexes}
        text = json.dumps(view, sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=lambda erased: None)
        return sha256(f"{text}\n".encode()).hexdigest()


def main(stream, roadmap_version):
    fold = TaskBoard(roadmap_version)
    with Store.open(os.environ.get("CENOTAPH_HOME", ".cenotaph"), registry=registry) as store:
        board = store.projections.get(fold).state(stream)
        filled = sum(bool(event.filled) for event in store.read(stream))
        print(f"{store.version(stream)} events, {filled} with fields filled in; run {board['run']}")
    for task in board["tasks"].values():
        print(f"{task['task_id']:<10} {task['status']:<12} {task['title']!r}")
    print(fold.hash(board))


if __name__ == "__main__":
    main(*sys.argv[1:])
