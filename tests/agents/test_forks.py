"""Resuming from a step, forking at an event, and comparing runs."""

import asyncio

import pytest

from cenotaph import ApprovalPendingError, InputError, NotFoundError
from cenotaph.agents import (
    AsyncRun,
    InDoubtError,
    Run,
    context,
    diff,
    fork,
    history,
    plan,
    request,
    resume,
    runs,
    settle,
)
from cenotaph.agents import vocabulary as v
from examples import briefing
from tests.agents.acting import Model, asks, crash, crashing, found, go, mailer


def pipeline(ran, model):
    def work(run, name):
        ran.append(name)
        run.remember(f"{name} {len(ran)}", key=name)
        return run.ask(model, memories=run.recall(limit=9))["content"]

    def program(run):
        run.say("go")
        needs = {"fetch": None, "draft": ["fetch"], "index": ["fetch"], "edit": ["draft"], "close": None}
        return [run.step(name, work, name, needs=each) for name, each in needs.items()]

    return program


def test_a_resume_runs_the_step_and_its_dependants_and_copies_nothing(log):
    ran, model = [], Model()
    program = pipeline(ran, model)
    go(log, "run", program, subject="ada")
    size = log.governance.position()

    planned = plan(log, "run", from_step="draft")
    assert [[each.name for each in steps] for steps in (planned.kept, planned.again)] == [
        ["fetch", "index"],
        ["draft", "edit", "close"],
    ]
    assert log.governance.position() == size

    name = resume(log, "run", from_step="draft")
    assert log.version(name) == 1
    for _ in range(2):
        assert go(log, name, program) == ["answer 1", "answer 6", "answer 3", "answer 7", "answer 8"]
    assert ran[5:] == ["draft", "edit", "close"]
    remembered = [set(each["messages"][0]["content"].splitlines()[1:]) for each in model.requests[5:7]]
    assert remembered[0] == {"fetch: fetch 1", "draft: draft 6"}
    assert remembered[1] == remembered[0] | {"index: index 3", "edit: edit 7"}
    assert [request(log, each.position).request() for each in found(log, name, v.ModelCalled)] == [
        model.requests[n] for n in (0, 5, 2, 6, 7)
    ]
    assert runs(log)[0].parent == runs(log)[1].id

    assert go(log, resume(log, name, from_step="edit"), program)[1:4] == ["answer 6", "answer 3", "answer 9"]


def test_a_resume_keeps_a_step_that_ran_beside_it(log):
    ran = []

    async def program(name):
        async def slow(run):
            await begun.wait()
            ran.append("slow")

        async def quick(run):
            begun.set()
            ran.append("quick")

        begun = asyncio.Event()
        async with AsyncRun(log, name, subject="ada") as run:
            await asyncio.gather(run.step("slow", slow), run.step("quick", quick))

    asyncio.run(program("run"))
    asyncio.run(program(resume(log, "run", from_step="quick")))
    assert ran == ["quick", "slow", "quick"]


def test_a_resume_from_an_inner_step_runs_what_is_around_it(log):
    ran = []

    def step(run, name, *inner):
        return run.step(name, lambda run: [ran.append(name), *(step(run, each) for each in inner)], needs=[])

    def program(run):
        return step(run, "outer", "a", "b", "c")

    go(log, "run", program, subject="ada")
    go(log, resume(log, "run", from_step="b"), program)
    assert ran[4:] == ["outer", "b"]


def test_a_fork_at_any_event_finishes_and_never_sends_again(log):
    send, sent = mailer(no_resume=True)

    def model(messages, tools):
        return messages[-1]["content"] if messages[-1]["role"] == "tool" else asks(("send", {"to": "a"}))

    def program(run):
        run.say("go")
        return run.step("mail", lambda run: run.act(model, tools=[send]))

    go(log, "run", program, subject="ada")
    [returned] = found(log, "run", v.ToolReturned)
    for event in list(log.read("run")):
        name = fork(log, "run", at=event.id)
        assert go(log, name, program) == "sent 1"
        assert context(log, name).openai() == context(log, "run").openai()
        [outcome] = found(log, name, v.ToolReturned)
        assert outcome["replayed"] == (event.position < returned.position)
    assert sent == ["a"]


def test_a_tool_without_the_mark_is_called_again(log):
    send, sent = mailer()
    for name in (lambda: "run", lambda: resume(log, "run", from_step="mail")):
        go(log, name(), lambda run: run.step("mail", lambda run: run.call(send, to="a")), subject="ada")
    assert sent == ["a", "a"]


def test_a_call_with_other_arguments_is_not_made_and_the_model_is_told_so(log):
    send, sent = mailer(no_resume=True)

    def mail(name, *people):
        model = Model(asks(*(("send", {"to": each}) for each in people)))
        go(log, name, lambda run: run.step("mail", lambda run: run.act(model, tools=[send])), subject="ada")
        return model.told[1:]

    mail("run", "a")
    other, same, new = mail(resume(log, "run", from_step="mail"), "b", "a", "c")
    assert ("This call was not made" in other, same, new, sent) == (True, "sent 1", "sent 2", ["a", "c"])


def test_of_two_forks_that_come_to_a_new_call_at_once_only_one_makes_it(site, store):
    send, sent = mailer(no_resume=True)
    with crashing(store, subject="ada") as run:
        run.step("mail", crash)
    one, other = (resume(store, "run", from_step="mail") for _ in range(2))

    def program(run):
        return run.step("mail", lambda run: run.call(send, to="a"))

    class Overtaken:
        """The other fork makes its call after this one has looked, and before it says that it starts."""

        def __getattr__(self, name):
            return getattr(store, name)

        def append(self, stream, events, **options):
            if events[0].type == v.ToolStarted.event_name and not sent:
                go(site.open(), other, program)
            return store.append(stream, events, **options)

    assert [go(Overtaken(), one, program), go(store, "run", program), sent] == ["sent 1", "sent 1", ["a"]]


@pytest.mark.parametrize("happened", [True, False])
def test_a_resume_inherits_a_doubt(log, happened):
    send, sent = mailer(no_resume=True)
    with crashing(log, subject="ada") as run:
        run.step("mail", lambda run: run.call(mailer(crash, no_resume=True)[0], to="a"))
    name = resume(log, "run", from_step="mail")

    def program(run):
        return run.step("mail", lambda run: run.call(send, to="a"))

    with pytest.raises(InDoubtError) as doubt:
        go(log, name, program)
    settle(log, doubt.value.position, happened=happened)
    assert go(log, name, program) == go(log, "run", program)
    assert len(sent) == (not happened)


@pytest.mark.parametrize("noticed", [True, False])
def test_a_denied_effect_is_reported_as_denied_in_every_resume(store, outbox, noticed):
    with pytest.raises(ApprovalPendingError) as pending:
        briefing.start(store)
    store.governance.deny(pending.value.intent, actor="sam", reason="Wrong address")
    answers = [briefing.start(store)] if noticed else []

    for program in (briefing.brief, briefing.terse):
        name = resume(store, "brief-1", from_step="write", actor="briefing-bot")
        answers.append(go(store, name, program))
        outcome = found(store, name, v.ToolReturned)[-1]
        assert (outcome["status"], outcome["replayed"]) == ("denied", True)
        assert context(store, name, agent="writer").anthropic()["messages"][2]["content"][0]["is_error"]
    assert all(each.startswith("I sent nothing") and '"status": "denied"' in each for each in answers)
    assert (outbox(), store.governance.approvals()) == ([], [])


def test_a_run_and_its_resume_that_are_both_approved_send_once(log, outbox):
    with pytest.raises(ApprovalPendingError):
        briefing.start(log)
    name = resume(log, "brief-1", from_step="write")
    with pytest.raises(ApprovalPendingError):
        go(log, name, briefing.terse)
    for each in log.governance.approvals():
        log.governance.grant(each.id, actor="sam", reason="fine")

    assert go(log, name, briefing.terse) == "I have sent the e-mail."
    assert "This call was not made" in briefing.start(log)
    assert len(outbox()) == 1


def test_a_diff_shows_what_changed_and_never_takes_erased_for_equal(log):
    def program(run, word, extra=()):
        run.step("same", lambda run: 1)
        run.step("say", lambda run: [run.say(each) and None for each in (word, *extra)] and None)

    go(log, "run", lambda run: program(run, "one"), subject="ada")
    go(log, "twin", lambda run: program(run, "one"), subject="ada")
    go(log, resume(log, "run", from_step="say", name="new"), lambda run: program(run, "two", ["more"]))

    assert diff(log, "run", "twin") == []
    changed, added = diff(log, "run", "new")
    assert (changed.step, changed.fields) == ("say", {"message": ({"content": "one"}, {"content": "two"})})
    assert (added.change, added.right.text, diff(log, "new", "run")[1].change) == ("added", "more", "removed")
    log.forget("ada", reason="asked")
    assert {each.change for each in diff(log, "run", "twin")} == {"unreadable"}


def test_a_fork_that_cannot_be_made_writes_nothing(log):
    with Run(log, "run", subject="ada") as run:
        for name in ("twice", "twice", "once"):
            run.step(name, lambda run: None)
    go(log, "other", lambda run: None, subject="ada")

    with pytest.raises(InputError, match="2 steps with that name"):
        resume(log, "run", from_step="twice")
    with pytest.raises(NotFoundError, match="no step"):
        resume(log, "run", from_step="never")
    with pytest.raises(InputError, match="that name already"):
        resume(log, "run", from_step="once", name="other")
    with pytest.raises(NotFoundError, match="not in the run"):
        fork(log, "run", at=runs(log)[0].id)
    assert len(runs(log)) == 2
    assert len(plan(log, "run", from_step=history(log, "run").steps[1].start.position).kept) == 1
