"""Running a program again gives back what is recorded, and never repeats an effect."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from cenotaph import (
    ApprovalPendingError,
    ConflictError,
    DeniedError,
    InputError,
    NewEvent,
    NotFoundError,
    Registry,
    Store,
)
from cenotaph.agents import (
    AsyncRun,
    ChangedError,
    InDoubtError,
    Run,
    RunTakenError,
    ToolError,
    context,
    history,
    runs,
    settle,
    trace,
)
from cenotaph.agents import vocabulary as v
from tests.agents.acting import Crash, Model, asks, crash, crashing, found, go, mailer


def test_a_run_goes_on_from_where_it_crashed(log):
    model, calls = Model(), []

    def first(run, n):
        calls.append(n)
        return (n, run.ask(model)["content"])

    def program(run, then=lambda: None):
        run.say(run.input)
        one = run.step("first", first, 1)
        return one, run.step("second", lambda run: [run.ask(model)["content"], then()])

    with crashing(log, subject="ada", input="hello") as run:
        program(run, crash)
    assert runs(log)[0].status == "running"

    assert go(log, "run", program) == ([1, "answer 1"], ["answer 2", None])
    version = log.version("run")
    assert go(log, "run", program, subject="ada", input="hello") == ([1, "answer 1"], ["answer 2", None])
    assert (calls, len(model.requests), log.version("run"), runs(log)[0].status) == ([1], 2, version, "completed")


def test_every_event_has_its_correlation_and_its_cause(log):
    send, _ = mailer()
    with Run(log, "run", subject="ada") as run:
        run.say("earlier")
        run.say("mail both")
        run.step("mail", lambda run: run.act(Model(asks(("send", {"to": "a"}), ("send", {"to": "b"}))), tools=[send]))

    first, *rest = log.read("run")
    assert {each.correlation_id for each in rest} == {first.id}
    assert all(log.event(each.causation_id).position < each.position for each in rest)
    links = trace(log, found(log, "run", v.ToolReturned)[1].event.id)
    assert [each.entry.title for each in links] == [
        *("UserMessage", "StepStarted", "ModelCalled", "ModelAnswered"),
        *("ToolCalled", "ToolStarted", "ToolReturned done"),
    ]
    assert (links[0].entry.text, [each.text for each in links[3].branches]) == ("mail both", ['send {"to": "a"}'])
    assert trace(log, rest[-1].position, whole=True)[0].entry.position == first.position
    assert len(trace(log, rest[-1].position, limit=2)) == 2


def script(run, n=1, said=("hello",), instructions="Be brief", to="a", step="mail", send=None, memory="m"):
    run.step("count", lambda run, n: n, n)
    for each in said:
        run.say(each)
    run.ask(Model(), instructions=instructions)
    run.remember(memory)
    run.step(step, lambda run: [run.call(send, to=to), crash()])


def test_whatever_changed_is_refused_and_nothing_is_written(log):
    send, sent = mailer()
    with crashing(log, subject="ada", input=1) as run:
        script(run, send=send)
    version = log.version("run")

    changes = [{"n": 2}, {"said": ["bye"]}, {"said": []}, {"said": ["hello", "more"]}, {"instructions": "Be long"}]
    for change in (*changes, {"to": "b"}, {"memory": "other"}):
        with pytest.raises(ChangedError, match=r"position \d+"), Run(log, "run") as run:
            script(run, send=send, **change)
    for opening in ({"input": True}, {"subject": "bob"}, {"purpose": "billing"}):
        with pytest.raises(ChangedError, match=f"another {min(opening)}"):
            go(log, "run", crash, **opening)
    assert log.version("run") == version

    with pytest.raises(ChangedError, match="called this tool"), Run(log, "run") as run:
        script(run, send=send, step="renamed", to="b")
    assert sent == ["a"]


def test_a_completed_run_takes_no_more_unless_it_is_a_conversation(log):
    send, sent = mailer()

    def turn(run, text):
        run.say(text)
        run.call(send, to="a")
        return run.ask(model)["content"]

    model = Model()
    go(log, "run", lambda run: run.step("m1", turn, "one"), subject="ada")
    with pytest.raises(ChangedError, match="completed"):
        go(log, "run", lambda run: run.step("m2", turn, "two"))

    for _ in range(2):
        assert go(log, "run", lambda run: run.step("m2", turn, "two"), conversation=True) == "answer 2"
    assert (model.told, len(sent)) == (["one", "answer 1", "two"], 2)


@pytest.mark.parametrize("happened", [True, False])
def test_an_effect_with_no_end_is_in_doubt_until_it_is_settled(log, happened):
    with crashing(log, subject="ada") as run:
        run.call(mailer(crash)[0], to="a")
    send, sent = mailer()

    for program in (lambda run: run.call(send, to="a"), lambda run: "never gets to it"):
        with pytest.raises(InDoubtError) as doubt:
            go(log, "run", program)
    assert (sent, runs(log)[0].status, len(found(log, "run", v.RunPaused))) == ([], "in_doubt", 1)

    settle(log, doubt.value.position, happened=happened, result="it went" if happened else None, actor="olga")
    assert go(log, "run", lambda run: run.call(send, to="a")) == ("it went" if happened else "sent 1")
    with pytest.raises(ConflictError, match="not in doubt"):
        settle(log, doubt.value.position, happened=False)


def test_an_idempotent_tool_is_called_again(log):
    with crashing(log, subject="ada") as run:
        run.call(mailer(crash, idempotent=True)[0], to="a")

    assert go(log, "run", lambda run: run.call(mailer(idempotent=True)[0], to="a")) == "sent 1"


def test_a_failure_is_recorded_and_the_model_is_told(log):
    send, sent = mailer(lambda: 1 / 0)
    model = Model(asks(("send", {"to": "a"}), ("send", "{no"), ("send", {"cc": 1}), ("other", {})))

    def program(run):
        run.act(model, tools=[send])
        run.call(send, to="b")

    for _ in range(2):
        with pytest.raises(ToolError) as failure:
            go(log, "run", program, subject="ada")
    assert (sent, failure.value.detail, runs(log)[0].status) == (
        ["a", "b"],
        "ZeroDivisionError: division by zero",
        "failed",
    )
    for told, cause in zip(model.told[1:], ("ZeroDivision", "JSON object", "do not fit", "no tool"), strict=True):
        assert '"status": "failed"' in told
        assert cause in told


def test_a_failed_step_or_model_call_is_tried_again(log):
    with pytest.raises(InputError, match="must return"):
        go(log, "run", lambda run: run.step("ask", lambda run: run.ask(Model(7))), subject="ada")
    assert [each.status for each in history(log, "run").activities.values()] == ["failed", "failed"]

    assert go(log, "run", lambda run: run.step("ask", lambda run: run.ask(Model())))["content"] == "answer 1"


def test_odd_results_are_kept(log):
    exact = ["\0", "\ud83d", 2**70, {"\ud83d": "\ud83d"}]

    def program(run):
        run.say("half \ud83d")
        return [run.call(lambda: each) for each in (*exact, {1, 2})]  # noqa: B023

    for _ in range(2):
        assert go(log, "run", program, subject="ada") == [*exact, "{1, 2}"]


def test_of_two_processes_on_one_run_only_one_performs_the_effect(site, store):
    send, sent = mailer()
    with crashing(store, subject="ada"):
        pass

    with pytest.raises(RunTakenError), Run(site.open(), "run") as slower:  # noqa: PT012
        go(store, "run", lambda run: run.call(send, to="a"))
        slower.call(send, to="a")
    assert (sent, runs(store)[0].status) == (["a"], "completed")


def test_a_process_that_looks_in_during_an_effect_does_not_cost_its_outcome(log):
    def look_in():
        with pytest.raises(InDoubtError):
            go(log, "run", program)

    def program(run):
        return run.call(send, to="a")

    send, sent = mailer(look_in)
    assert (go(log, "run", program, subject="ada"), sent, runs(log)[0].status) == ("sent 1", ["a"], "completed")


def test_a_run_waits_for_an_approval_across_restarts(site, store):
    send, sent = mailer(gate=True, resources=lambda call: [call["to"]], subject=lambda call: "bob")
    for _ in range(2):
        with pytest.raises(ApprovalPendingError) as pending:
            go(site.open(), "run", lambda run: run.call(send, to="a"), subject="ada", actor="bot")
    [asked], [listed] = store.governance.approvals(), runs(store)
    assert (listed.status, listed.intent, pending.value.intent) == ("waiting", asked.id, asked.id)
    assert (asked.arguments, asked.resources, set(asked.subjects), sent) == ({"to": "a"}, ("a",), {"ada", "bob"}, [])

    store.governance.grant(asked.id, actor="sam", reason="fine")
    assert go(site.open(), "run", lambda run: run.call(send, to="a")) == "sent 1"
    [*_, link] = trace(store, found(store, "run", v.ToolReturned)[0].position)
    assert (sent, link.intent.id, link.intent.status) == (["a"], asked.id, "succeeded")


def test_an_approval_that_ran_out_unused_is_asked_for_again(log, later):
    send, sent = mailer(gate=True)
    with pytest.raises(ApprovalPendingError) as first:
        go(log, "run", lambda run: run.call(send, to="a"), subject="ada", actor="bot")
    log.governance.grant(first.value.intent, actor="sam", reason="fine")
    log.governance.wait(first.value.intent, 0)
    later(3600)

    with pytest.raises(ApprovalPendingError) as second:
        go(log, "run", lambda run: run.call(send, to="a"))
    assert (sent, first.value.intent == second.value.intent) == ([], False)


def test_a_denial_is_raised_to_a_program_each_time(log):
    send, sent = mailer(gate="update")
    log.governance.declare("a", subject="ada")
    log.governance.place_hold("ada", reason="claim", actor="olga")

    for _ in range(2):
        with pytest.raises(DeniedError, match="under a hold"):
            go(log, "run", lambda run: run.call(send, to="a"), subject="ada", actor="bot")
    assert (sent, len(found(log, "run", v.ToolReturned))) == ([], 1)


def test_parallel_steps_of_an_async_run_replay_in_any_order(log):
    sent, model = [], Model()

    async def send(to):
        sent.append(to)

    async def branch(run, name, fail):
        await run.say(name, agent=name)
        await asyncio.gather(run.call(send, to=f"{name}1"), run.call(send, to=f"{name}2"))
        answer = await run.ask(lambda messages: model(messages=messages) and messages[0]["content"], agent=name)
        if fail == name:
            raise RuntimeError
        return answer["content"]

    async def program(names, fail=None):
        async with AsyncRun(log, "run", subject="ada") as run:
            steps = (run.step(name, lambda run, name: branch(run, name, fail), name) for name in names)
            answers = await asyncio.gather(*steps, return_exceptions=True)
            if fail:
                raise Crash
        return answers

    with pytest.raises(Crash):
        asyncio.run(program("ab", fail="b"))
    assert asyncio.run(program("ba")) == ["b", "a"]
    assert (sorted(sent), len(model.requests)) == (["a1", "a2", "b1", "b2"], 2)


def test_an_async_run_can_wait_for_its_approval(log):
    send, sent = mailer(gate=True)

    def approve():
        with log.subscribe(type=v.ApprovalRequested) as requests:
            log.governance.grant(next(requests).data["intent"], actor="sam", reason="fine")

    async def program():
        async with AsyncRun(log, "run", subject="ada", actor="bot", wait=None) as run:
            return await asyncio.gather(run.call(send, to="a"), asyncio.to_thread(approve))

    assert (asyncio.run(program())[0], sent) == ("sent 1", ["a"])


def test_what_threads_and_tools_record_stays_inside_their_step_or_call(log):
    def program(run):
        def delegate():
            return run.ask(model)["content"]

        def threaded(run):
            with ThreadPoolExecutor() as pool:
                return pool.submit(run.ask, model).result()["content"]

        return [run.step("threaded", threaded), run.call(delegate), run.ask(model)["content"]]

    model = Model()
    for _ in range(2):
        assert go(log, "run", program, subject="ada") == ["answer 1", "answer 2", "answer 3"]


def test_a_run_reads_the_same_with_a_registry_that_knows_its_events(log, agents_home):
    def program(run):
        run.say("hello")
        return run.step("one", lambda run: run.ask(Model()))

    registry = Registry(v.RunStarted, v.Message, v.StepStarted, v.ModelCalled, v.ModelAnswered)
    with Store.open(agents_home, tenant=log.tenant, registry=registry) as typed:
        assert go(typed, "run", program, subject="ada") == go(log, "run", program)
        for _ in range(2):
            one, other = (
                [
                    (e.entry.title, e.entry.text, e.entry.ref)
                    for e in trace(s, log.event(max(x.position for x in log.read("run"))).id)
                ]
                for s in (log, typed)
            )
            assert one == other
            log.forget("ada", reason="asked")


def test_mistakes_are_named(log):
    async def later(run): ...

    with pytest.raises(NotFoundError, match="give its subject"):
        go(log, "run", crash)
    with pytest.raises(InputError, match="open the run first"):
        Run(log, "run", subject="ada").say("hello")
    mistakes = {
        "use AsyncRun": lambda run: run.call(later, run=1),
        "not a JSON value": lambda run: run.step("one", crash, {1}),
        "has not begun": lambda run: run.step("one", crash, needs=["none"]),
        "role must be": lambda run: run.say("hello", role="tool"),
        "do not fit": lambda run: run.call(mailer()[0], cc=1),
        "needs a run with an `actor`": lambda run: run.call(mailer(gate=True)[0], to="a"),
        "leave those": lambda run: run.ask(crash, messages=[]),
        "from 0 to 1": lambda run: run.remember("x", importance=7),
    }
    with Run(log, "run", subject="ada") as run:
        for words, mistake in mistakes.items():
            with pytest.raises(InputError, match=words):
                mistake(run)
    assert log.version("run") == 2


def test_malformed_events_do_not_stop_the_readers(log):
    junk = {
        name: [{}] for name in ("ref", "within", "parent", "status", "role", "seen", "through", "context", "message")
    }
    kinds = [each.event_name for each in vars(v).values() if getattr(each, "event_name", "").startswith("agent.")]
    for n, data in enumerate((junk | {"intent": "none"}, {"intent": str(uuid4())}, "text")):
        last = log.append(f"run-{n}", [NewEvent(kind, data, subject="ada") for kind in kinds]).position

        assert all(each.to_dict()["title"] for each in history(log, f"run-{n}").entries)
        assert context(log, f"run-{n}").anthropic().keys() == {"messages"}
        assert trace(log, last)[-1].to_dict()["position"] == last
    assert [each.to_dict()["parent"] for each in runs(log)] == [None] * 3


def test_a_function_with_a_gate_of_its_own_waits_and_is_not_in_doubt(log):
    sent = []

    @log.governance.gate("send_email", actor="bot", subject="ada")
    def send(to):
        sent.append(to)

    def work(name):
        go(log, name, lambda run: run.call(send, to=name), subject="ada")

    for name, decide in {"yes": log.governance.grant, "no": log.governance.deny}.items():
        with pytest.raises(ApprovalPendingError) as pending:
            work(name)
        decide(pending.value.intent, actor="sam", reason="Checked")

    work("yes")
    with pytest.raises(DeniedError) as denied:
        work("no")
    assert (sent, type(denied.value)) == (["yes"], DeniedError)


def test_a_call_that_was_cancelled_is_not_made_again_by_a_retry(log):
    sent = []

    async def send():
        sent.append(1)
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    async def program():
        async with AsyncRun(log, "run", subject="ada") as run:
            ends = [await asyncio.gather(run.call(send), return_exceptions=True) for _ in range(2)]
            assert [type(end) for [end] in ends] == [asyncio.CancelledError, InDoubtError]

    with pytest.raises(InDoubtError):
        asyncio.run(program())
    assert sent == [1]


def test_a_turn_that_is_delivered_again_to_an_open_run_goes_on_from_where_it_was(log):
    (send, sent), divisors = mailer(), [1, 0]

    def turn(run):
        return [run.step("mail", lambda run: run.call(send, to="a")), run.call(send, to="b"), 1 // divisors.pop()]

    with Run(log, "run", subject="ada", conversation=True) as run:
        with pytest.raises(ZeroDivisionError):
            run.step("m1", turn)
        assert run.step("m1", turn) == run.step("m1", turn) == ["sent 1", "sent 2", 1]
    assert sent == ["a", "b"]


def test_a_turn_reads_only_what_is_new(log, monkeypatch):
    read, events, costs = log.read, [], []
    monkeypatch.setattr(log, "read", lambda *args, **filters: (events.append(1) or e for e in read(*args, **filters)))

    for key in "abcd":
        with Run(log, "run", subject="ada", conversation=True) as run:
            run.step(key, lambda run: [run.say("hello"), run.ask(Model())])
        costs.append(len(events))
        events.clear()
    assert costs[1] == costs[3]
