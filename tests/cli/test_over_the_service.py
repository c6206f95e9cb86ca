"""The everyday commands do and say the same with --url as they do on the store itself."""

import json
import re
import socket
from functools import partial
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from cenotaph import ApprovalPendingError, Intent
from cenotaph.cli import main
from cenotaph.client import Client, connection
from examples import briefing
from tests.service.conftest import service, tenant  # noqa: F401

ROLES = ("writer", "reader", "officer", "approver", "admin")
CHATS = "".join(
    json.dumps({"user_id": who, "messages": [{"role": "user", "content": f"I am {who}, and met Noah"}] * 2}) + "\n"
    for who in ("ada", "bob", "cy")
)
# What two logs do not share: ids, times, and positions, since the service also records who acted and who read.
VARYING = re.compile(
    r'[0-9a-f]{8}-[0-9a-f-]{27}|\d\d:\d\d:\d\d|(position":|Requests? +|hold |Erasure |Redaction )\d+|\d+ records'
)


def run(*arguments, input=None, **environment):  # noqa: A002
    environment["CENOTAPH_DEBUG"] = "1"
    return CliRunner().invoke(main, list(map(str, arguments)), input=input, env=environment, catch_exceptions=False)


@pytest.fixture
def remote(service, tenant):  # noqa: F811
    token = tenant.token(*ROLES, name="olga")
    return lambda *arguments, **options: run(*arguments, CENOTAPH_URL=service.url, CENOTAPH_TOKEN=token, **options)


@pytest.fixture
def local(service, tenant):  # noqa: F811
    place = ("--home", service.home, "--tenant", tenant.name)
    return lambda *arguments, **options: run(*place, *arguments, CENOTAPH_ACTOR="olga", **options)


def outcome(result):
    return result.exit_code, result.stdout, result.stderr


def test_commands_that_only_look_print_the_same(local, remote, tenant):  # noqa: F811
    local("import", "-", input=CHATS)
    local("requests", "open", "erasure", "ada", "--note", "By post")
    local("hold", "place", "bob", "--reason", "Claim")
    erasure = json.loads(local("forget", "ada", "--reason", "Asked", "--yes", "--json").stdout)
    waiting = tenant.store.governance.propose(Intent("wire", actor="bot", subject="cy", arguments={"to": "\u202e"}))
    commands = [
        *(f"{each}{flag}" for flag in ("", " --json") for each in (
            "read", "read --subject cy --backwards --limit 1", "read nowhere", "streams", "requests list", "hold list",
            "erasures", "approvals list", f"explain {waiting.id}", f"explain {erasure['intent']}", "explain 1",
            "forget bob --reason Asked --dry-run", "forget nobody --reason Asked --yes", "token list",
            "retention show", "recipients list", "read --follow --limit 3", "verify --deep",
        )),
        "checkpoint", "checkpoint --key", "prove 3", "prove 99999", f"certificate {erasure['position']}",
        "certificate 1", "explain ada", "requests show 1", "report --since 2020-01-01",
    ]  # fmt: skip
    for command in commands:
        if command.startswith(("verify", "report")):
            tenant.store.checkpoint()
        assert outcome(local(*command.split())) == outcome(remote(*command.split())), command


def test_commands_that_change_things_do_the_same(service, remote, tmp_path):  # noqa: F811
    twin = service.tenant()
    twin.token(*ROLES, name="olga")
    place = ("--home", service.home, "--tenant", twin.name)
    (tmp_path / "list.csv").write_text("email\r\ncy\r\nnobody\r\n", encoding="utf-8-sig")

    codes = []
    for command, given in (
        ("import -", CHATS),
        ("import - --json", CHATS),
        ("import -", CHATS + "{"),
        ("append s Said --subject dee --id one --json", '{"n": 1180591620717411303424}'),
        ("append s Said --subject dee --expected-version 0", "1"),
        ("append s Said --subject dee", "NaN"),
        ("requests open access dee --received 2026-01-31", None),
        ("subject link dee d-1 --reason Same", None),
        ("subject restrict dee --reason Contested", None),
        (f"export dee --out {tmp_path}/dee.zip", None),
        ("subject show dee", None),
        ("redact Noah --reason Asked", "y"),
        ("hold place bob --reason Claim", None),
        ("forget bob --reason Asked", "y"),
        (f"forget ada --reason Asked --yes --certificate {tmp_path}/ada.html", None),
        (f"forget --list {tmp_path}/list.csv --reason Asked", "y"),
        ("append s Said --subject ada", "1"),
        ("import -", CHATS),
        ("readmit ada --reason Back", None),
        (f"audit export --out {tmp_path}/bundle", None),
    ):
        theirs = run(*place, *command.split(), input=given, CENOTAPH_ACTOR="olga")
        ours = remote(*command.split(), input=given)
        assert VARYING.sub("", str(outcome(ours))) == VARYING.sub("", str(outcome(theirs))), command
        codes.append(ours.exit_code)

    assert codes == [0, 0, 2, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0, 3, 0, 3, 1, 0, 0, 0]


def test_an_agent_records_waits_and_resumes_with_only_a_token(service, tenant, local, remote, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    token = tenant.token("writer", "reader", name="briefing-bot")
    bot = partial(run, CENOTAPH_URL=service.url, CENOTAPH_TOKEN=token)
    with Client(service.url, token) as client, pytest.raises(ApprovalPendingError) as pending:
        briefing.start(client)
    intent, resume = pending.value.intent, ("resume", "brief-1", "--code")

    assert bot(*resume, "examples.briefing:brief").exit_code == 3
    assert "Dear Ada" in remote("approvals", "grant", intent, "--reason", "Checked", input="y").stderr
    assert bot(*resume, "examples.briefing:brief").exit_code == 0
    assert bot(*resume, "examples.briefing:terse", "--from-step", "write", "--name", "brief-2").exit_code == 0

    assert (briefing.sent(), tenant.store.governance.explain(intent).status) == (1, "succeeded")
    last = next(tenant.store.read("brief-1", backwards=True)).position
    for command in (
        "runs",
        "runs brief-1",
        "runs brief-2 --json",
        f"trace {last}",
        "context brief-1",
        "diff brief-1 brief-2",
    ):
        assert outcome(bot(*command.split())) == outcome(local(*command.split())), command
    audited = run("explain", intent, "--json", CENOTAPH_URL=service.url, CENOTAPH_TOKEN=tenant.token("auditor"))
    assert json.loads(audited.stdout)["arguments"] == {"withheld": True}


def test_an_import_is_cut_to_the_service_s_limit_and_adds_nothing_to_a_local_one(local, remote, monkeypatch):
    small = connection.Identity("", "olga", [], body_bytes=1000)
    monkeypatch.setattr(connection.Connection, "identity", small)
    local("import", "-", input=CHATS.splitlines()[0])

    done = json.loads(remote("import", "-", "--json", input=CHATS).stdout)

    assert (done["events"], done["already_present"]) == (4, 2)
    events = [json.loads(line) for line in local("read", "--json").stdout.splitlines()]
    assert [each["causation_id"] for each in events[2:4]] == [None, events[2]["id"]]
    for record, cause in (({"data": "x" * 1000}, "the service takes"), ({"actor": "omar"}, "its own name only")):
        lines = [{"type": "Said", "user": "dee"}, {"type": "Said", "user": "dee"} | record]
        refusal = remote("import", "-", input="\n".join(map(json.dumps, lines)))
        assert re.search(f"line 2: .*{cause}", refusal.stderr)
    assert local("read", "--subject", "dee").exit_code == 5


@pytest.mark.parametrize(
    "command",
    ["init", "status", "backup --log x", "restore --log x --yes", "rotate-signers", "policy show", "serve", "upgrade"],
)
def test_a_command_that_needs_the_store_itself_says_so(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x").touch()

    done = run("--url", "https://service.invalid", *command.split())

    assert (done.exit_code, "needs the store itself" in done.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["x"]


def test_the_token_comes_from_the_environment_or_a_file(service, tenant, remote, tmp_path):  # noqa: F811
    file = tmp_path / "token"
    file.write_text(tenant.token("reader") + "\r\n", encoding="utf-8-sig")
    reader = ("--url", service.url, "--token-file", file)

    assert run(*reader, "streams").exit_code == 0
    for done, code, cause in (
        (run("--url", service.url, "streams"), 2, "set CENOTAPH_TOKEN"),
        (run(*reader, "--home", tmp_path, "streams"), 2, "either --home or --url"),
        (run(*reader, "--tenant", "other", "streams"), 1, "another tenant"),
        (run(*reader, "erasures"), 1, "needs the permission privacy"),
        (remote("forget", "ada", "--reason", "Asked", "--by", "omar"), 1, "its own name only"),
        (remote("--home", tmp_path / "nowhere", "streams"), 5, "no store"),
    ):
        assert (done.exit_code, cause in done.stderr) == (code, True), done.stderr


def test_a_service_that_is_down_is_exit_code_4(monkeypatch):
    monkeypatch.setattr(connection, "time", SimpleNamespace(sleep=lambda seconds: None))
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        done = run("--url", f"http://127.0.0.1:{unheard.getsockname()[1]}", "streams", CENOTAPH_TOKEN="cnt_north_00")

    assert (done.exit_code, "cannot be reached" in done.stderr) == (4, True)
