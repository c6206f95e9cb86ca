import asyncio
import json
from dataclasses import dataclass

import pytest
from agents import (
    Agent,
    RunContextWrapper,
    RunHooks,
    Runner,
    Session,
    SessionSettings,
    ShellTool,
    ToolGuardrailFunctionOutput,
    function_tool,
    set_tracing_disabled,
    tool_input_guardrail,
)
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseFunctionShellToolCall

from cenotaph import ApprovalPendingError, ConflictError, NotFoundError, SubjectErasedError
from cenotaph.agents import ChangedError, UnreadableError, context, trace
from cenotaph.integrations.openai_agents import CenotaphSession, GovernedRunner

set_tracing_disabled(True)

ADA = "ada@example.org"
MAIL = {"to": ADA, "body": "Your parcel is in Ghent"}
SEND = function_call("send_email", MAIL, call_id="c1")
DONE = [assistant_message("Done")]


class Desk:
    """An application, which each `runner` starts anew."""

    def __init__(self, store, reopen, actor="mailer"):
        self.store, self.reopen, self.actor, self.sent = store, reopen, actor, []
        self.governance = store.governance

    def runner(self, *script, broken=None, **marks):
        @function_tool(needs_approval=True, **marks)
        async def send_email(to: str, body: str) -> str:
            self.sent.append(body)
            if broken:
                await broken()
            return "sent"

        @function_tool(needs_approval=True)
        async def inspect(name: str) -> str:
            self.sent.append(f"looked at {name}")
            return "fine"

        self.model = ScriptedModel(script)
        self.session = CenotaphSession(self.reopen(), "s", subject=ADA)
        agent = Agent("mailer", model=self.model, tools=[send_email, inspect])
        return GovernedRunner(agent, self.session, actor=self.actor)

    def ask(self, *calls):
        with pytest.raises(ApprovalPendingError) as pending:
            asyncio.run(self.runner(list(calls or [SEND])).run("Tell Ada"))
        return pending.value.intent

    def approved(self):
        return self.governance.grant(self.ask(), actor="sam", reason="Checked").id

    def resume(self, *script, broken=None, **options):
        return asyncio.run(self.runner(*script or [DONE], broken=broken).resume(**options))

    def told(self):
        """The tool results that the model was last given."""
        return [item["output"] for item in self.model.last_call.input if item.get("type") == "function_call_output"]

    def kinds(self):
        return [item.get("role") or item["type"] for item in asyncio.run(self.session.get_items())]


@pytest.fixture
def desk(local_site):
    return Desk(local_site.create(), local_site.open)


def test_a_session_gives_items_back_exactly(local_site):
    items = [
        {"role": "user", "content": "Half an emoji: \ud83d, and \0"},
        {
            "role": "user",
            "content": [
                {"type": "input_text", "text": "Look"},
                {"type": "input_image", "image_url": "data:image/png;base64,AA==", "detail": "low"},
                {"type": "input_file", "file_id": "f"},
            ],
        },
        {"type": "reasoning", "id": "r", "summary": []},
        SEND.model_dump(exclude_unset=True),
        {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_text", "text": "sent"}]},
        DONE[0].model_dump(exclude_unset=True),
    ]

    async def exercise(store):
        session = CenotaphSession(store, "s", subject=ADA)
        assert isinstance(session, Session)
        await session.clear_session()
        assert (await session.pop_item(), await session.get_items(), store.version("openai/s")) == (None, [], 0)
        await session.add_items(items)
        assert await session.get_items() == items
        assert await session.get_items(0) == await session.get_items(-1) == []
        popped = await asyncio.gather(session.pop_item(), session.pop_item())
        assert popped in (items[-2:], items[:-3:-1])
        limited = CenotaphSession(store, "s", subject=ADA, session_settings=SessionSettings(limit=2))
        assert await limited.get_items() == items[2:4]
        assert "Done" not in json.dumps(context(store, session.stream).openai())
        await session.clear_session()
        await session.add_items(items[:1])
        assert await session.get_items() == context(store, session.stream).openai() == items[:1]

    asyncio.run(exercise(local_site.create()))


def test_a_conversation_goes_on_after_a_restart_and_ends_with_an_erasure(local_site):
    def turn(store, text):
        model = ScriptedModel([DONE])
        asyncio.run(Runner.run(Agent("a", model=model), text, session=CenotaphSession(store, "s", subject=ADA)))
        return model.last_call.input

    store = local_site.create()
    turn(store, "I live in Ghent")
    assert turn(local_site.open(), "Where?")[0]["content"] == "I live in Ghent"

    store.forget(ADA, reason="asked")
    with pytest.raises(UnreadableError, match="erased"):
        turn(store, "Where?")
    asyncio.run(CenotaphSession(store, "s", subject=ADA).clear_session())
    with pytest.raises(SubjectErasedError):
        turn(store, "Where?")


def approve_across_a_restart(desk):
    intent = desk.ask()
    [waiting] = desk.governance.approvals()
    assert (waiting.id, waiting.action, waiting.arguments, desk.sent) == (intent, "send_email", MAIL, [])
    with pytest.raises(ApprovalPendingError):
        desk.resume()
    with pytest.raises(ConflictError, match="paused"):
        asyncio.run(desk.runner().run("Something else"))

    desk.governance.grant(intent, actor="sam", reason="Checked")
    assert desk.resume().final_output == "Done"

    assert (desk.sent, desk.told()) == ([MAIL["body"]], ["sent"])
    assert desk.kinds() == ["user", "function_call", "function_call_output", "assistant"]
    proposal = desk.governance.explain(intent)
    assert (proposal.status, proposal.story[-1].details) == ("succeeded", "sent")
    with pytest.raises(NotFoundError, match="no paused run"):
        desk.resume()


def test_an_approval_survives_a_restart_and_the_tool_runs_once(desk, local_site):
    approve_across_a_restart(desk)

    assert not local_site.holds("Ghent")
    [result] = desk.store.read("openai/s", type="ToolMessage")
    links = trace(desk.store, result.id)
    assert links[0].entry.text == "Tell Ada"
    assert [link.intent.status for link in links if link.intent] == ["succeeded"]


def test_a_denial_reaches_the_model_as_a_denial(desk):
    desk.governance.deny(desk.ask(), actor="sam", reason="Wrong customer")
    desk.resume()

    assert desk.sent == []
    assert desk.told()[0].startswith("The call was denied, and not made.")


def test_what_the_policies_allow_goes_ahead_while_the_rest_waits(desk):
    intent = desk.ask(SEND, function_call("inspect", {"name": "db"}, call_id="c2"))
    assert desk.sent == ["looked at db"]
    assert [each.id for each in desk.governance.approvals()] == [intent]

    desk.governance.grant(intent, actor="sam", reason="Checked")
    desk.resume()
    assert (desk.sent, sorted(desk.told())) == (["looked at db", MAIL["body"]], ["fine", "sent"])
    messages = context(desk.store, "openai/s").openai()
    assert [each["role"] for each in messages] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert [(each["tool_call_id"], each["content"]) for each in messages[2:5:2]] == [("c1", "sent"), ("c2", "fine")]


def test_one_approval_is_good_for_one_call(desk):
    intent = desk.ask(SEND, function_call("send_email", MAIL, call_id="c2"))
    desk.governance.grant(intent, actor="sam", reason="Checked")
    desk.resume()

    assert len(desk.sent) == 1
    assert "not made" in desk.told()[1]


@pytest.mark.parametrize("arguments", ["{", "[]", '{"to": NaN}'])
def test_arguments_that_cannot_be_shown_to_an_approver_are_refused(desk, arguments):
    asyncio.run(desk.runner([function_call("send_email", arguments, call_id="c1")], DONE).run("Tell Ada"))

    assert (desk.sent, desk.governance.approvals()) == ([], [])
    assert "not made" in desk.told()[0]


def test_a_run_that_breaks_after_its_tool_goes_on_without_calling_it_again(desk):
    intent = desk.approved()
    with pytest.raises(ConnectionError):
        desk.resume(ConnectionError())
    assert desk.governance.explain(intent).status == "succeeded"

    desk.resume()
    assert (len(desk.sent), desk.told()) == (1, ["sent"])
    assert desk.kinds() == ["user", "function_call", "function_call_output", "assistant"]


def test_a_call_with_no_recorded_end_is_in_doubt_and_is_not_repeated(desk, later, monkeypatch):
    def die(*_):
        raise RuntimeError("the process dies here")

    intent = desk.approved()
    with monkeypatch.context() as dying:
        dying.setattr("cenotaph.governance.tasks.Task.finish", die)
        with pytest.raises(Exception, match="dies here"):
            desk.resume()
    with pytest.raises(ConflictError, match="in doubt"):
        desk.resume()

    later(600)
    desk.governance.revoke(intent, actor="sam", reason="Its process died")
    desk.resume()
    assert len(desk.sent) == 1
    assert "may or may not" in desk.told()[0]


@pytest.mark.parametrize(
    "marks",
    [{}, {"failure_error_function": lambda *_: "Sorry"}, {"timeout": 0.001}],
    ids=["default", "worded", "timeout"],
)
def test_a_tool_that_fails_is_recorded_as_failed_and_the_callers_hooks_run(desk, marks):
    class Hooks(RunHooks):
        async def on_tool_start(self, *_):
            seen.append("start")

        async def on_tool_end(self, *_):
            seen.append("end")

    async def fail():
        if "timeout" in marks:
            await asyncio.Event().wait()
        raise OSError

    intent, seen = desk.approved(), []
    asyncio.run(desk.runner(DONE, broken=fail, **marks).resume(hooks=Hooks()))

    assert (desk.governance.explain(intent).status, seen) == ("failed", ["start", "end"])


def test_a_run_can_wait_for_its_approval_and_keeps_its_context(desk):
    @dataclass
    class Office:
        outbox: list

    @function_tool(needs_approval=True)
    async def send_email(run: RunContextWrapper[Office], to: str, body: str) -> str:
        run.context.outbox.append(to)
        return "sent"

    async def both():
        agent = Agent("mailer", model=ScriptedModel([[SEND], DONE]), tools=[send_email])
        runner = GovernedRunner(agent, CenotaphSession(desk.store, "s", subject=ADA), actor="mailer")
        running = asyncio.create_task(runner.run("Tell Ada", wait=None, context=office))
        while not (waiting := await asyncio.to_thread(desk.governance.approvals)):
            assert not running.done()
        desk.governance.grant(waiting[0].id, actor="sam", reason="Checked")
        return await running

    office = Office([])
    assert (asyncio.run(both()).final_output, office.outbox) == ("Done", [ADA])


def test_the_paused_state_goes_with_the_person(desk):
    desk.approved()
    desk.store.forget(ADA, reason="asked")

    with pytest.raises(UnreadableError, match="erased"):
        desk.resume()
    assert (desk.sent, desk.model.calls) == ([], ())
    assert "Ghent" not in json.dumps([event.to_dict() for event in desk.store.read_all()])


def test_of_two_attempts_at_one_paused_run_only_one_reaches_the_session(desk):
    async def overtaken(call):
        await desk.runner(DONE).resume()
        return [assistant_message("Too late")]

    desk.approved()
    with pytest.raises(ConflictError, match="taken up elsewhere"):
        desk.resume(ModelStep.respond(overtaken))

    assert len(desk.sent) == 1
    assert desk.kinds() == ["user", "function_call", "function_call_output", "assistant"]


@pytest.mark.parametrize("kind", ["shell", "nested"])
def test_a_shell_and_another_agents_tools_are_governed_too(desk, kind):
    @function_tool(needs_approval=True)
    async def send_email(to: str, body: str) -> str:
        return desk.sent.append(body)

    if kind == "shell":
        tool = ShellTool(executor=lambda request: desk.sent.append(request) or "", needs_approval=True)
        fields = {"id": "i", "call_id": "c0", "type": "shell_call", "status": "completed"}
        call = ResponseFunctionShellToolCall(action={"commands": ["echo Ghent"]}, **fields)
    else:
        tool = Agent("inner", model=ScriptedModel([[SEND], DONE]), tools=[send_email]).as_tool("ask", "Delegates")
        call = function_call("ask", {"input": "Tell Ada"}, call_id="c0")
    agent = Agent("outer", model=ScriptedModel([[call], DONE]), tools=[tool])
    runner = GovernedRunner(agent, CenotaphSession(desk.store, "s", subject=ADA), actor="mailer")
    with pytest.raises(ApprovalPendingError):
        asyncio.run(runner.run("Go"))
    [waiting] = desk.governance.approvals()
    assert ("Ghent" in json.dumps(waiting.arguments), desk.sent) == (True, [])

    desk.governance.grant(waiting.id, actor="sam", reason="Checked")
    asyncio.run(runner.resume())
    assert (len(desk.sent), desk.governance.explain(waiting.id).status) == (1, "succeeded")


def test_the_paused_state_also_goes_with_anyone_who_spoke_before(desk):
    earlier = CenotaphSession(desk.store, "s", subject="ben@example.org")
    asyncio.run(earlier.add_items([{"role": "user", "content": "I live in Bruges"}]))
    desk.ask()
    desk.store.forget("ben@example.org", reason="asked")

    assert "Bruges" not in json.dumps([event.to_dict() for event in desk.store.read_all()])


def test_a_call_that_a_guardrail_stops_is_not_recorded_as_a_success(desk):
    stop = tool_input_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("Blocked"))

    @function_tool(needs_approval=True, tool_input_guardrails=[stop])
    async def send_email(to: str, body: str) -> str:
        return desk.sent.append(body)

    intent = desk.approved()
    agent = Agent("mailer", model=ScriptedModel([DONE]), tools=[send_email])
    asyncio.run(GovernedRunner(agent, desk.session, actor="mailer").resume())

    assert (desk.sent, desk.governance.explain(intent).status) == ([], "failed")


def test_an_answer_does_not_bring_back_what_was_redacted_during_its_run(desk):
    session = CenotaphSession(desk.store, "s", subject=ADA)

    @function_tool
    async def look() -> str:
        desk.store.privacy.redact("Ghent", reason="asked", actor="olga")
        assert "Ghent" not in str(await session.get_items())
        return "fine"

    async def turns():
        script = [[function_call("look", {}, call_id="1")], [assistant_message("So, Ghent")]]
        with pytest.raises(ChangedError):
            await Runner.run(Agent("a", model=ScriptedModel(script), tools=[look]), "I live in Ghent", session=session)
        await Runner.run(Agent("a", model=ScriptedModel([DONE])), "Hello", session=session)
        return await session.get_items()

    assert "Ghent" not in str(asyncio.run(turns()))


def test_an_intent_does_not_bring_back_what_was_redacted_just_before_it(desk):
    def resources(name, arguments):
        if "Ghent" in str([event.data for event in desk.store.read_all()]):
            desk.store.privacy.redact("Ghent", reason="asked", actor="olga")
        return []

    runner = desk.runner([function_call("send_email", MAIL | {"body": "Ghent"}, call_id="c1")])
    runner._resources = resources
    with pytest.raises(ChangedError):
        asyncio.run(runner.run("I live in Ghent"))

    assert desk.governance.approvals() == []
