"""The application's interfaces, with a marked text in each field that a caller may fill with personal data."""

import asyncio
import base64
import io
import json
import secrets
from functools import partial

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from cenotaph import CenotaphError, Intent, NewEvent, agents, importers
from tests.faults.fields import MARK
from tests.privacy.desk import Paid, Party

ADA, ALIAS, AGENT, OFFICER = (f"{MARK}-{who}@example.org" for who in ("ada", "alias", "agent", "officer"))


def marked(field):
    """It says where it went in, for when it turns up."""
    return f"{MARK}-{field}"


def office(field):
    """For a text that is about no one person, such as the reason for a policy. It is sealed, and no forget takes it."""
    return marked(f"office-{field}")


def _log_and_governance(backend, door, operator):
    def m(field):
        return marked(f"{door}-{field}")

    envelope = {
        "id": m("id"),
        "correlation_id": m("correlation"),
        "actor": AGENT,
        "metadata": {m("key"): m("metadata")},
    }
    said = NewEvent("Said", {m("key"): m("data"), "text": m("wrong")}, subject=ADA, **envelope)
    caused = NewEvent("Said", m("next"), subject=ADA, causation_id=m("id"))
    paid = Paid(note=m("note"), parties=[Party(name=ADA, iban=m("iban"), role="payer")])
    backend.append(m("stream"), [said, caused, NewEvent.of(paid, subject=ADA)])
    again = NewEvent("Said", m("data"), subject=ADA, causation_id=m("id"), **envelope | {"id": m("other-id")})
    backend.append_many({m("many"): [again, NewEvent.of(paid, subject=ADA)]}, expected_versions={m("many"): 0})
    topics = {"subject": ADA, "correlation_id": m("correlation")}
    assert [*backend.read(m("stream"), **topics)] == [backend.event(m("id"))]
    assert len([*backend.read_all(**topics)]) == backend.version(m("many"))
    with backend.subscribe(follow=False, stream=m("stream"), **topics) as subscription:
        assert [*subscription]
    governance = backend.governance

    @governance.gate("inspect", actor=AGENT, subject=ADA, resources=lambda given: [given["path"]])
    def inspect(path, fail):
        if fail:
            raise LookupError(m("exception"))
        return m("result")

    inspect(m("resource"), False)
    with pytest.raises(LookupError):
        inspect(m("resource"), True)
    call = {"resources": [m("mailbox")], "arguments": {"to": m("to"), "body": m("body")}}
    intent = partial(Intent, actor=AGENT, subject=ADA, reason=m("why"), **call)
    governance.revoke(governance.propose_all([intent("send_email")])[0].id, actor=AGENT, reason=m("revoked"))
    with governance.redeem(governance.contract(governance.propose(intent("inspect")).id), "inspect", **call):
        pass
    facts = {"facts": {"about": m("facts")}, "owner": AGENT, "depends_on": [m("dependency")]}
    operator.governance.declare(m("resource"), subject=ADA, actor=OFFICER, **facts)


def library(world):
    _log_and_governance(world.store, "library", world.store)


def http_api(world):
    _log_and_governance(world.agent, "api", world.admin)
    # What the client never sends, and another program may.
    key, api = marked("raw-key"), world.tenant.api
    parts = [{"subject": ADA, "purpose": "default", "paths": [["data", office("key")]]}]
    event = {"type": "Said", "subject": ADA, "data": {key: marked("raw-data")}}
    # Its keys say what shape an event with parts has, so they are no one person's.
    shaped = {"data": {office("key"): marked("raw-data")}}
    append = {"stream": marked("raw"), "events": [event, event | shaped | {"subject": None, "parts": parts}]}
    imported = [each | {"id": marked(f"raw-{n}")} for n, each in enumerate(append["events"])]
    for path, body in (
        ("events", append),
        ("events/batch", {"appends": [append]}),
        ("imports", {"records": [append | {"events": imported, "line": marked("raw-line")}]}),
        ("intents/begin", {"action": "inspect", "subject": ADA, "reason": marked("raw-reason")}),
    ):
        world.http.post(f"{api}/{path}", json=body).raise_for_status()
    topics = {"stream": marked("api-stream"), "subject": ADA, "correlation_id": marked("api-correlation")}
    with world.http.stream("POST", f"{api}/events/live", json=topics) as live:
        assert MARK in next(live.iter_text())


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


def imports(world):
    chat = {"conversation_id": marked("chat-id"), "user_id": ADA, "city": marked("chat-field")}
    chat["messages"] = [{"role": "user", "content": marked("chat-text")}, {"role": marked("chat-role"), "content": "x"}]
    event = {"type": "Paid", "subject": ADA, "data": marked("import-data"), "actor": AGENT}
    event |= {name: marked(f"import-{name}") for name in ("stream", "id", "correlation_id", "other")}
    event["metadata"], event["causation_id"] = marked("import-metadata"), marked("library-id")
    for backend, record in ((world.store, chat), (world.agent, event)):
        importers.import_file(backend, io.BytesIO(json.dumps(record).encode()))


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

    answer = {"role": "assistant", "content": marked("answer")}

    def model(**_):
        return answers.pop() if answers else answer

    @agents.tool(name=marked("tool-name"), subject=lambda _: ADA)
    def send(to: str):
        if not sent:
            sent.append(to)
            raise KeyboardInterrupt

    who, sent = {"agent": marked("agent-name")}, []

    def talk(run, _):
        run.say(marked("message"), subject=ADA, **who)
        run.ask(lambda **_: answer, instructions=marked("instructions"), user=marked("option"), **who)
        return run.act(model, tools=[look_up], instructions=marked("instructions"), user=marked("option"), **who)

    def program(name, **opening):
        with agents.Run(world.store, name, **opening) as run:
            run.remember(marked("memory"), key=marked("memory-key"), subject=ADA)
            run.step(marked("first"), lambda _: None)
            run.result = run.step(marked("step"), talk, marked("step-argument"), needs=[marked("first")], subject=ADA)
            run.recall(marked("query"), subject=ADA)
            run.summarize(model, keep=0, prompt=marked("prompt"), user=marked("option"), **who)
            run.call(send, to=marked("call-argument"))

    run, acting = marked("run"), ("--actor", AGENT)
    with pytest.raises(KeyboardInterrupt):
        program(run, subject=ADA, input=marked("input"), actor=AGENT, program=marked("program"))
    with pytest.raises(agents.InDoubtError) as doubt:
        program(run)
    world.cli("settle", doubt.value.position, "--happened", "--result", marked("settled"), "--by", OFFICER)
    program(run)
    agents.context(world.store, run, agent=marked("agent-name"))
    again = "--from-step", marked("step"), "--name", marked("resumed"), "--code", f"{__name__}:nothing"
    world.cli("resume", run, *again, *acting)
    world.cli("fork", run, "--at", next(world.store.read(run)).position, "--name", marked("fork"), *acting)
    for command in (
        ("runs", run),
        ("runs", "--subject", ADA),
        ("context", run, "--agent", marked("agent-name")),
        ("diff", run, marked("fork")),
        ("resume", run, "--from-step", marked("step"), "--dry-run"),
    ):
        world.cli(*command)


def nothing(run):
    return marked("program-result")


def integrations(world):
    from langgraph.graph import START, MessagesState, StateGraph
    from mcp import Client

    from cenotaph.integrations import mcp
    from cenotaph.integrations.langgraph import CenotaphSaver
    from cenotaph.integrations.openai_agents import CenotaphSession

    builder = StateGraph(MessagesState).add_node("answer", lambda _: {"messages": [("ai", marked("graph-answer"))]})
    graph = builder.add_edge(START, "answer").compile(checkpointer=(saver := CenotaphSaver(world.store, subject=ADA)))
    config = {"configurable": {"thread_id": marked("thread")}, "metadata": {"who": marked("graph-metadata")}}
    graph.invoke({"messages": [("user", marked("graph-question"))]}, config)
    latest = graph.get_state(config).config
    saver.put_writes(latest, [(marked("channel"), marked("written"))], marked("task"), marked("task-path"))
    assert [*saver.list(None, filter={"who": marked("graph-metadata")})]
    saver.delete_for_runs([marked("graph-run")])
    saver.copy_thread(marked("thread"), marked("thread-copy"))
    saver.prune([marked("thread")])
    saver.delete_thread(marked("thread-copy"))
    session = CenotaphSession(world.store, marked("session"), subject=ADA)

    async def use():
        await session.add_items([{"role": "user", "content": marked(f"item-{n}")} for n in range(2)])
        await session.pop_item()
        await session.pause({"state": marked("paused")}, {marked("paused-call"): {}}, [])
        async with Client(mcp.create_server(world.store, actor=AGENT, subject=ADA)) as client:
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


def _fill(message, path, ids):
    """Put a mark in every text of a protobuf message, and in each kind of value that an attribute can have."""
    for field in message.DESCRIPTOR.fields:
        name, where = field.name, f"{path}-{field.name}"
        if field.message_type is None:
            if field.type == field.TYPE_STRING and field.is_repeated:
                getattr(message, name).append(marked(where))
            elif field.type in (field.TYPE_STRING, field.TYPE_BYTES):
                setattr(message, name, ids[name] if field.type == field.TYPE_BYTES else marked(where))
        elif field.message_type.name == "AnyValue":
            kinds = getattr(message, name).array_value.values
            kinds.add(string_value=marked(where))
            kinds.add(bytes_value=marked(where).encode())
            kinds.add().kvlist_value.values.add(key=marked(where)).value.string_value = marked(where)
        else:
            _fill(getattr(message, name).add() if field.is_repeated else getattr(message, name), where, ids)
    return message


def _as_json(message):
    """OTLP has its ids in hex, where protobuf's JSON has base64."""

    def respelt(members):
        return {key: base64.b64decode(it).hex() if key.endswith("Id") else it for key, it in members.items()}

    return json.dumps(json.loads(json.dumps(MessageToDict(message, use_integers_for_enums=True)), object_hook=respelt))


def opentelemetry(world):
    for kind, encode in (("json", _as_json), ("x-protobuf", lambda message: message.SerializeToString())):
        root = secrets.token_bytes(8)
        ids = {"trace_id": secrets.token_bytes(16), "span_id": secrets.token_bytes(8), "parent_span_id": root}
        last = ExportTraceServiceRequest()
        span = last.resource_spans.add().scope_spans.add().spans.add(trace_id=ids["trace_id"], span_id=root)
        span.attributes.add(key="user.id").value.string_value = ADA
        # The person is named last, as the root span of a real trace is.
        for signal, message in (
            ("traces", _fill(ExportTraceServiceRequest(), kind, ids)),
            ("logs", _fill(ExportLogsServiceRequest(), kind, ids)),
            ("traces", last),
        ):
            sent = {"content": encode(message), "headers": {"Content-Type": f"application/{kind}"}}
            assert world.http.post(f"/v1/{signal}", **sent).content in (b"{}", b"")


DOORS = [library, http_api, bad_input, imports, agent_runs, integrations, opentelemetry]
