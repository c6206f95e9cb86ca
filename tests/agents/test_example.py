"""The example, as a script, from the command line, over the service, and under fire."""

import json
import os
import signal
import subprocess
import sys

import pytest

from cenotaph import ApprovalPendingError
from cenotaph.agents import context, diff, request, resume, runs, trace
from cenotaph.agents import vocabulary as v
from cenotaph.client import Client
from examples import briefing
from tests.agents.acting import crash, crashing, found, go, mailer
from tests.inputs import SOAK
from tests.servers import CHECKOUT
from tests.service.conftest import service, tenant  # noqa: F401

DONE = "I have sent the e-mail."


def python(*arguments, cwd):
    environ = os.environ | {"PYTHONPATH": os.pathsep.join([str(CHECKOUT), *sys.path])}
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_example_runs(tmp_path):
    printed = python(CHECKOUT / "examples/briefing.py", "demo", cwd=tmp_path)

    assert printed.count("E-mails sent: 1") == 3
    assert printed.rstrip().endswith("which is erased")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("site", ["sqlite", "postgres"] if SOAK else ["sqlite"], indirect=True)
def test_a_kill_at_any_point_never_sends_the_email_twice(site, tmp_path):
    site.create().close()

    outcomes = list(map(json.loads, python("-m", "tests.agents.killer", site.home, cwd=tmp_path).splitlines()))

    assert len(outcomes) >= 20
    assert {tuple(each[1:4]) for each in outcomes} == {(-signal.SIGKILL, 1, DONE)}
    # Only between the redemption of the contract and the record of its outcome can nobody know.
    doubted = [label for label, *_, doubts in outcomes if doubts]
    assert doubted == ["commit", "send"]
    site.open().verify()


def test_it_all_works_over_the_service(service, tenant, outbox):  # noqa: F811
    with Client(service.url, tenant.token("writer", "reader", name="briefing-bot")) as client:
        with pytest.raises(ApprovalPendingError) as pending:
            briefing.start(client)
        tenant.store.governance.grant(pending.value.intent, actor="sam", reason="fine")
        assert briefing.start(client) == DONE
        name = resume(client, "brief-1", from_step="write")
        assert (go(client, name, briefing.brief), len(outbox())) == (DONE, 1)

        call, returned = (found(client, "brief-1", each)[-1].position for each in (v.ModelCalled, v.ToolReturned))
        for read in (
            lambda backend: [each.to_dict() for each in runs(backend)],
            lambda backend: [each.to_dict() for each in trace(backend, returned)],
            lambda backend: [each.to_dict() for each in diff(backend, "brief-1", name)],
            lambda backend: request(backend, call).to_dict(),
        ):
            assert read(client) == read(tenant.store)
        tenant.store.forget(briefing.ADA, reason="asked")
        assert {each["content"] for each in context(client, name).openai()} == {"[erased]"}


async def failing(run):
    await run.say(run.input["question"])
    raise ValueError("Ada's secret")


def test_the_commands(local_site, outbox):
    site, code = local_site, ("--code", "examples.briefing:brief")
    store = site.create()
    with crashing(store, "brief-1", subject=briefing.ADA, input=briefing.REQUEST, actor="bot"):
        pass

    [waiting] = site.json("resume", "brief-1", *code, code=3)
    assert [(each["status"], each["intent"]) for each in site.json("runs")] == [("waiting", waiting["intent"])]
    store.governance.grant(waiting["intent"], actor="sam", reason="fine")
    assert DONE in site.cli("resume", "brief-1", *code).stdout

    events = {each["title"]: each["position"] for each in site.json("runs", "brief-1")}
    assert "sam: Granted." in site.cli("trace", events["ToolReturned done"]).stdout
    assert site.json("trace", events["ToolReturned done"])[0]["title"] == "UserMessage"
    [exact] = site.json("context", "brief-1", "--at", events["ModelCalled"])
    assert (exact["request"].keys(), exact["intact"]) == ({"messages", "tools"}, True)
    [view] = site.json("context", "brief-1", "--agent", "researcher", "--form", "anthropic")
    assert [each["role"] for each in view["request"]["messages"]] == ["user", "assistant"] * 2

    planned = site.json("resume", "brief-1", "--from-step", "write", "--dry-run")
    assert [(each["name"], each["action"][:4]) for each in planned] == [
        ("research", "keep"),
        ("write", "run "),
        ("send_email", "call"),
    ]
    for wrong in ((), ("--code", "examples.briefing:missing"), ("--code", "examples.briefing:ADA")):
        site.cli("resume", "brief-1", "--from-step", "write", *wrong, code=2)
    assert len(runs(store)) == 1
    site.cli("resume", "brief-1", "--from-step", "write", "--name", "terse", "--code", "examples.briefing:terse")
    assert "+ instructions: Write a terse" in site.cli("diff", "brief-1", "terse").stdout
    assert {each["change"] for each in site.json("diff", "brief-1", "terse")} == {"changed", "removed"}

    failed = site.cli(
        "fork", "brief-1", "--at", events["UserMessage"], "--code", "tests.agents.test_example:failing", code=1
    )
    assert ("ValueError" in failed.output, "secret" in failed.output) == (True, False)
    assert [each["status"] for each in site.json("runs", "--limit", 2)] == ["failed", "completed"]
    assert len(outbox()) == 1

    store.forget(briefing.ADA, reason="asked")
    assert "which is erased" in site.cli("resume", "terse", *code, code=1).stderr
    assert "[erased]" in site.cli("context", "terse").stdout
    for command in (("runs", "none"), ("context", "none"), ("trace", 9999), ("diff", "terse", "none")):
        site.cli(*command, code=5)


def test_a_doubt_is_settled_from_the_command_line(local_site):
    store = local_site.create()
    with crashing(store, subject="ada") as run:
        run.say("\x1b[2J")
        run.call(mailer(crash)[0], to="a")
    [started] = found(store, "run", v.ToolStarted)

    local_site.cli("settle", started.position, code=2)
    [settled] = local_site.json("settle", started.position, "--happened", "--result", "It went")
    assert settled == {"status": "settled", "happened": True}

    assert found(store, "run", v.ToolReturned)[0]["result"] == "It went"
    for command in (("runs", "run"), ("context", "run"), ("trace", started.position)):
        assert "\\u001b[2J" in local_site.cli(*command).stdout
