"""Every interface, used with a marked text in each field that a caller may fill with personal data.

Types, purposes, sources, actions and grounds are documented as clear, and carry no mark.
"""

import asyncio
import io
import json
import secrets

import pytest

from cenotaph import CenotaphError, Intent, NewEvent, agents
from cenotaph.importers import import_file
from tests.privacy.desk import Paid, Party

MARK = "kanarie"
ADA, ALIAS, AGENT, OFFICER = (f"{MARK}-{who}@example.org" for who in ("ada", "alias", "agent", "officer"))


def marked(field):
    """It says where it went in, for when it turns up."""
    return f"{MARK}-{field}"


def _log_and_governance(backend, door):
    def m(field):
        return marked(f"{door}-{field}")

    envelope = {
        "id": m("id"),
        "correlation_id": m("correlation"),
        "actor": AGENT,
        "metadata": {m("key"): m("metadata")},
    }
    said = NewEvent("Said", {m("key"): m("data"), "text": m("wrong")}, subject=ADA, **envelope)
    backend.append(m("stream"), [said, NewEvent("Said", m("next"), subject=ADA, causation_id=m("id"))])
    paid = Paid(note=m("note"), parties=[Party(name=ADA, iban=m("iban"), role="payer")])
    backend.append_many({m("typed"): [NewEvent.of(paid, subject=ADA)]})
    governance = backend.governance

    @governance.gate("inspect", actor=AGENT, subject=ADA, resources=lambda given: [given["path"]])
    def inspect(path, fail):
        if fail:
            raise LookupError(m("exception"))
        return m("result")

    inspect(m("resource"), False)
    with pytest.raises(LookupError):
        inspect(m("resource"), True)
    mail = {"to": m("to"), "body": m("body")}
    asked = governance.propose(Intent("send_email", actor=AGENT, subject=ADA, arguments=mail, reason=m("why")))
    governance.revoke(asked.id, actor=AGENT, reason=m("revoked"))


def library(world):
    facts = {"facts": {"about": marked("facts")}, "owner": AGENT, "depends_on": [marked("dependency")]}
    world.store.governance.declare(marked("library-resource"), subject=ADA, actor=AGENT, **facts)
    _log_and_governance(world.store, "library")
    desk, why = world.store.privacy, {"reason": marked("desk-reason"), "actor": OFFICER}
    desk.subjects.link(ADA, ALIAS, **why)
    desk.correct(world.store.event(marked("library-id")).position, {"text": marked("desk-right")}, **why)
    desk.find(marked("desk-sought"), reason="Request 1", actor=OFFICER)
    desk.redact(marked("library-next"), **why)
    desk.export(ADA, io.BytesIO(), **why)


def http_api(world):
    _log_and_governance(world.agent, "api")
    officer, why = world.officer, {"reason": marked("api-reason"), "actor": None}
    request = officer.privacy.requests.open("access", ADA, note=marked("api-note"), actor=None)
    officer.privacy.requests.extend(request.number, **why)
    officer.privacy.requests.refuse(request.number, grounds="excessive", **why)
    officer.governance.release_hold(officer.governance.place_hold(ADA, **why), **why)


def bad_input(world):
    """What is refused must not come back in the refusal, which callers put in their logs."""
    text = marked("refused")
    for backend in (world.store, world.agent):
        for event in (
            NewEvent(f"{text} spoke", 1, subject=ADA),
            NewEvent("Said", {text: float("nan")}, subject=ADA),
            NewEvent("Said", text, subject=text * 200),
            NewEvent("Said", text, subject=ADA, id=marked("library-id")),
        ):
            with pytest.raises(CenotaphError) as refusal:
                backend.append(text, [event])
            world.errors.append(str(refusal.value))
    for path in ("/v1/traces", f"{world.tenant.api}/events", f"{world.tenant.api}/erasures", f"/{text}?who={text}"):
        for body in ({"stream": text, "events": text, "subject": [text], "resourceSpans": text}, text):
            assert world.http.post(path, json=body).is_client_error


def importers(world):
    chat = {"conversation_id": marked("chat-id"), "user_id": ADA, "city": marked("chat-field")}
    chat["messages"] = [{"role": "user", "content": marked("chat-text")}, {"role": marked("chat-role"), "content": "x"}]
    event = {"type": "Paid", "subject": ADA, "data": marked("import-data"), "actor": AGENT}
    event |= {name: marked(f"import-{name}") for name in ("stream", "id", "correlation_id", "other")}
    for record in (chat, event):
        import_file(world.store, io.BytesIO(json.dumps(record).encode()))


def command_line(world):
    ids = [part for name in ("id", "correlation-id") for part in (f"--{name}", marked(f"cli-{name}"))]
    world.cli(
        "append", marked("cli-stream"), "Said", "--subject", ADA, "--actor", AGENT, *ids, input=f'"{marked("cli")}"'
    )
    why = "--reason", marked("cli-reason"), "--by", OFFICER
    world.cli("requests", "open", "erasure", ADA, "--note", marked("cli-note"), "--by", OFFICER)
    world.cli("subject", "restrict", ADA, *why)
    world.cli("subject", "unrestrict", ADA, *why)


def agent_runs(world):
    def look_up(who: str):
        raise LookupError(marked("tool-error"))

    calls = [
        {
            "id": marked("call"),
            "type": "function",
            "function": {"name": "look_up", "arguments": json.dumps({"who": marked("arguments")})},
        }
    ]
    answers = [{"role": "assistant", "content": None, "tool_calls": calls}]

    def model(**_):
        return answers.pop() if answers else {"role": "assistant", "content": marked("answer")}

    def talk(run, _):
        run.say(marked("message"))
        return run.act(model, tools=[look_up], instructions=marked("instructions"), user=marked("option"))

    def program(name, **opening):
        with agents.Run(world.store, name, **opening) as run:
            run.remember(marked("memory"))
            run.result = run.step(marked("step"), talk, marked("step-argument"))
            run.recall(marked("query"))
            run.summarize(model)

    program(marked("run"), subject=ADA, input=marked("input"), actor=AGENT, program=marked("program"))
    program(agents.resume(world.store, marked("run"), from_step=marked("step")))
    agents.fork(world.store, marked("run"), at=next(world.store.read(marked("run"))).position, name=marked("fork"))


def integrations(world):
    from langgraph.graph import START, MessagesState, StateGraph
    from mcp import Client

    from cenotaph.integrations.langgraph import CenotaphSaver
    from cenotaph.integrations.mcp import create_server
    from cenotaph.integrations.openai_agents import CenotaphSession

    builder = StateGraph(MessagesState).add_node("answer", lambda _: {"messages": [("ai", marked("graph-answer"))]})
    graph = builder.add_edge(START, "answer").compile(checkpointer=(saver := CenotaphSaver(world.store, subject=ADA)))
    config = {"configurable": {"thread_id": marked("thread")}, "metadata": {"who": marked("graph-metadata")}}
    graph.invoke({"messages": [("user", marked("graph-question"))]}, config)
    saver.copy_thread(marked("thread"), marked("thread-copy"))
    saver.prune([marked("thread")])
    saver.delete_thread(marked("thread-copy"))
    session = CenotaphSession(world.store, marked("session"), subject=ADA)

    async def use():
        await session.add_items([{"role": "user", "content": marked(f"item-{n}")} for n in range(2)])
        await session.pop_item()
        async with Client(create_server(world.store, actor=AGENT)) as client:
            noted = {"stream": marked("mcp-stream"), "text": marked("mcp-text"), "details": {"k": marked("mcp-detail")}}
            asked = {"action": "inspect", "arguments": {"k": marked("mcp-argument")}, "reason": marked("mcp-reason")}
            for tool, given in (("record", noted), ("propose", asked | {"resources": [marked("mcp-resource")]})):
                assert not (await client.call_tool(tool, given | {"subjects": [ADA]})).is_error

    asyncio.run(use())
    world.readers += [
        lambda: graph.get_state(config),
        lambda: [*saver.list(None)],
        lambda: asyncio.run(session.get_items()),
    ]


def console(world):
    visitor, reason = world.visitor, marked("console-reason")
    visitor.open("requests/new")
    visitor.send(right="access", subject=ADA, regime="gdpr", note=marked("console-note"))
    assert visitor.send(answer="complete", reason=reason).status == 200
    visitor.open("holds/new")
    visitor.send(on="subject", name=ADA, reason=reason)
    assert "released" in visitor.send(reason=reason).text
    visitor.look_up(marked("console-stranger"))
    assert visitor.preview(ADA, reason=reason).status == 200


def opentelemetry(world):
    def attributes(**values):
        return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]

    def span(trace, **values):
        described = {
            "events": [{"name": marked("span-event")}],
            "status": {"code": 2, "message": marked("span-status")},
        }
        ids = {"traceId": trace, "spanId": secrets.token_hex(8), "traceState": f"who={marked('trace-state')}"}
        return {**ids, **described, "name": marked("span-name"), "attributes": attributes(**values)}

    trace, own = secrets.token_hex(16), {marked("attribute"): marked("value"), "gen_ai.conversation.id": marked("talk")}
    record = {"traceId": trace, "body": {"stringValue": marked("log-body")}, "eventName": marked("log-event")}
    around = {"resource": {"attributes": attributes(**{"service.name": "bot", "host.name": marked("host")})}}
    scope = {"scope": {"name": "agent", "attributes": attributes(who=marked("scope"))}}
    # The person is named last, as the root span of a real trace is.
    for signal, body in (
        ("traces", {"resourceSpans": [around | {"scopeSpans": [scope | {"spans": [span(trace, **own)]}]}]}),
        ("logs", {"resourceLogs": [around | {"scopeLogs": [scope | {"logRecords": [record]}]}]}),
        ("traces", {"resourceSpans": [around | {"scopeSpans": [{"spans": [span(trace, **{"user.id": ADA})]}]}]}),
    ):
        assert world.http.post(f"/v1/{signal}", json=body).json() == {}


DOORS = [library, http_api, bad_input, importers, command_line, agent_runs, integrations, console, opentelemetry]
