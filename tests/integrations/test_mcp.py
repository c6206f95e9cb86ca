import asyncio
import json
import subprocess
import sys

import pytest
from mcp import Client

from cenotaph import DeniedError, InputError, Intent, NewEvent
from cenotaph.integrations.mcp import create_server

ADA, BEN = "ada@example.org", "ben@example.org"
MAIL = {"action": "send_email", "arguments": {"to": ADA}, "reason": "She asked", "subjects": [ADA]}


class Agent:
    def __init__(self, store, actor="bot", **options):
        self.server = create_server(store, actor=actor, **options)

    def ask(self, work):
        async def session():
            async with Client(self.server) as client:
                return await work(client)

        return asyncio.run(session())

    def __call__(self, tool, **arguments):
        result = self.ask(lambda client: client.call_tool(tool, arguments))
        assert not result.is_error, result.content
        return json.loads(result.content[0].text)

    def error(self, tool, **arguments):
        result = self.ask(lambda client: client.call_tool(tool, arguments))
        assert result.is_error
        return result.content[0].text

    def texts(self, **arguments):
        return [event["data"] and event["data"]["content"] for event in self("read", **arguments)["events"]]


@pytest.fixture
def store(local_site):
    made = local_site.create()
    for name, person in (("ada", ADA), ("ben", BEN)):
        made.append(name, [NewEvent("UserMessage", {"role": "user", "content": f"secret of {name}"}, subject=person)])
    made.append("ada", [NewEvent("UserMessage", {"role": "user", "content": "secret of both"}, subject=[ADA, BEN])])
    made.append("ada", [NewEvent("Setting", {"content": "secret of the firm"}, subject=None)])
    return made


def record_and_explain(store):
    agent = Agent(store)
    first = agent("record", stream="call", kind="user", text="I live in Ghent", subjects=[ADA])
    last = agent("record", stream=first["stream"], kind="assistant", text="Noted", subjects=[ADA])

    assert agent.texts(stream="call") == agent.texts(subject=ADA) == ["I live in Ghent", "Noted"]
    page = agent("read", stream="call", limit=1)
    assert agent.texts(stream="call", after=page["next"]) == ["Noted"]
    assert [link["text"] for link in agent("trace", event=last["position"])] == ["I live in Ghent", "Noted"]
    assert agent("context", stream="call", at=first["position"])["request"]["messages"] == [
        {"role": "user", "content": "I live in Ghent"}
    ]
    assert {(event.actor, event.source) for event in store.read("mcp/call")} == {("bot", "mcp")}
    return agent


def test_an_agent_records_reads_traces_and_rebuilds_its_context_until_an_erasure(store):
    agent = record_and_explain(store)
    store.forget(ADA, reason="asked")

    assert [(event["erased"], event["data"]) for event in agent("read", stream="call")["events"]] == [(True, None)] * 2
    assert "Ghent" not in json.dumps(agent("context", stream="call"))
    assert "forgotten" in agent.error("record", stream="call", text="Late", subjects=[ADA])


def test_by_default_an_agent_sees_nothing_that_others_recorded(store):
    agent, secret = Agent(store), next(store.read("ada"))
    Agent(store, "rival")("record", stream="notes", text="secret of a rival", subjects=[ADA])

    for where in ({"stream": "ada"}, {"stream": "mcp/notes"}, {"stream": "notes"}, {"subject": ADA}):
        assert agent.texts(**where) == []
    assert "no such" in agent.error("context", stream="ada")
    assert "no such" in agent.error("context", stream=str(secret.position))
    assert "no event" in agent.error("trace", event=str(secret.id))
    assert "no event" in agent.error("record", stream="x", text="Bait", subjects=[ADA], cause=secret.position)
    assert "not yours" in agent.error("record", stream="notes", text="Mine", subjects=[ADA])
    assert agent("record", stream="ada", text="Mine", subjects=[ADA])["stream"] == "mcp/ada"


def test_an_agent_for_one_person_reads_and_writes_only_about_them(store):
    agent = Agent(store, subject=" Ada@Example.org")

    assert agent.texts() == agent.texts(stream="ada") == ["secret of ada"]
    assert agent.texts(subject=BEN) == []
    assert "both" not in json.dumps(
        [agent("context", stream="ada"), agent("trace", event=next(store.read("ada")).position)]
    )
    assert "one person" in agent.error("record", stream="x", text="Hi", subjects=[BEN])
    assert store.event(agent("record", stream="x", text="Hi")["position"]).subjects == (ADA,)

    store.forget(ADA, reason="asked")
    assert [event["erased"] for event in agent("read", stream="ada")["events"]] == [True]


def test_reading_everything_has_to_be_asked_for(store):
    assert len(Agent(store, read_all=True).texts(stream="ada")) == 3
    with pytest.raises(InputError, match="only one"):
        Agent(store, read_all=True, subject=ADA)


def propose_and_wait(store, governance):
    agent = Agent(store)
    asked = agent("propose", **MAIL)
    assert (asked["status"], asked["contract"]) == ("awaiting_approval", None)

    tools = agent.ask(lambda client: client.list_tools()).tools
    assert {tool.name for tool in tools} == {"record", "read", "trace", "context", "propose", "decision"}
    assert not any({"actor", "by"} & tool.input_schema["properties"].keys() for tool in tools)
    agent.error("propose", **MAIL | {"action": "cenotaph.approve", "arguments": {"intent": asked["intent"]}})
    assert agent("propose", **MAIL | {"actor": "sam"}) == agent("decision", intent=asked["intent"]) == asked
    with pytest.raises(DeniedError, match="their own"):
        governance.grant(asked["intent"], actor="bot", reason="Trust me")

    governance.grant(asked["intent"], actor="sam", reason="Checked")
    with governance.redeem(agent("decision", intent=asked["intent"])["contract"], "send_email", arguments={"to": ADA}):
        pass
    assert agent("decision", intent=asked["intent"])["status"] == "succeeded"

    other = governance.propose(Intent("inspect", actor="rival", subject=None))
    assert "no such intent" in agent.error("decision", intent=str(other.id))


def test_an_agent_proposes_and_cannot_approve(store):
    propose_and_wait(store, store.governance)


def test_nothing_that_the_model_writes_is_stored_in_clear_or_beyond_erasure(store):
    agent = Agent(store)

    assert "name the people" in agent.error("record", stream="x", text="Hi", subjects=[])
    assert "kind" in agent.error("record", stream="x", text="Hi", subjects=[ADA], kind="LivesInGhent")
    assert "in clear" in agent.error("propose", **MAIL | {"action": "mail_marta", "subjects": ["marta"]})


def test_half_a_surrogate_pair_is_passed_on(store):
    store.append("odd", [NewEvent("ToolMessage", {"content": "\ud83d"}, subject=ADA)])
    assert Agent(store, read_all=True).texts(stream="odd") == ["\ud83d"]


def test_an_unexpected_error_shows_only_its_class(store, monkeypatch, caplog):
    def broken(*_, **__):
        raise KeyError("Ghent")

    monkeypatch.setattr(store, "read", broken)
    caplog.set_level("DEBUG")

    assert Agent(store).error("read", stream="x").endswith("an unexpected KeyError")
    assert "Ghent" not in caplog.text


def test_the_command_serves_on_standard_streams_and_prints_nothing_to_standard_error(store, local_site):
    def request(number, method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    note = {"stream": "x", "text": "Ghent", "subjects": [ADA]}
    command = [sys.executable, "-m", "cenotaph", "--home", local_site.home, "mcp", "--actor", "bot"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as server:

        def answer(line, before=""):
            print(before + line, file=server.stdin, flush=True)
            while (reply := json.loads(server.stdout.readline())).get("id") != json.loads(line)["id"]:
                pass
            return reply

        answer(request(1, "initialize", **hello))
        noise = '{"jsonrpc": "2.0", "method": "notifications/initialized"}\n{"Ghent\n{"text": "Ghent"}\n'
        assert "error" in answer(request(2, "tools/call", name=["Ghent"]), noise)
        assert answer(request(3, "tools/call", name="record", arguments=note | {"kind": "Ghent"}))["result"]["isError"]
        assert not answer(request(4, "tools/call", name="record", arguments=note))["result"]["isError"]
        _, errors = server.communicate()

    assert (server.returncode, errors) == (0, "")
    assert next(store.read("mcp/x")).data == {"text": "Ghent"}
    assert "--actor" in local_site.cli("mcp", code=2).stderr
