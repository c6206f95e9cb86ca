"""Kills the example after each of its writes, and then runs it to its end.

    python -m tests.agents.killer HOME

prints a line of JSON for each kill. Between two writes, one moment is as good as another.
"""

import dataclasses
import functools
import itertools
import json
import os
import signal
import sys
from pathlib import Path

from cenotaph import ApprovalPendingError, Store
from cenotaph.agents import InDoubtError, Run, settle
from cenotaph.log.writer import Writer
from examples import briefing


def finish(store, name):
    """What an operator would do: approve when asked, and settle a doubt by looking at the outbox."""
    doubts = 0
    while True:
        try:
            with Run(store, name, subject=f"{name}@example.org", input=briefing.REQUEST, actor="bot") as run:
                return briefing.brief(run), doubts
        except ApprovalPendingError as pending:
            store.governance.grant(pending.intent, actor="sam", reason="fine")
        except InDoubtError as doubt:
            doubts += 1
            settle(store, doubt.position, happened=briefing.sent() > 0, result="sent" if briefing.sent() else None)


def arm(at_point):
    def watched(function, label):
        @functools.wraps(function)
        def call(*args, **kwargs):
            result = function(*args, **kwargs)
            at_point(label)
            return result

        return call

    Writer.commit = watched(Writer.commit, "commit")
    briefing.send_email = dataclasses.replace(
        briefing.send_email, function=watched(briefing.send_email.function, "send")
    )


def attempt(home, name, fatal):
    """The exit status of a process that is killed at that point."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    store, points = Store.open(home), itertools.count()

    def at_point(label):
        if fatal is None:
            with Path("points.txt").open("a") as labels:
                print(label, file=labels)
        elif next(points) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    store.wiring()
    arm(at_point)
    finish(store, name)
    os._exit(0)


def main(home):
    attempt(home, "whole", None)
    labels = Path("points.txt").read_text().splitlines()
    for point, label in enumerate(labels):
        Path("outbox.txt").write_text("")
        status = attempt(home, f"run-{point}", point)
        with Store.open(home) as store:
            result, doubts = finish(store, f"run-{point}")
        print(json.dumps([label, status, briefing.sent(), result, doubts]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
