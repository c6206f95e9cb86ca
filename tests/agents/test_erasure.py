"""What derives from a person's data goes with it."""

import pytest

from cenotaph import (
    ApprovalPendingError,
    Erased,
    EventModel,
    Fold,
    InputError,
    NewEvent,
    Personal,
    Restricted,
    SubjectErasedError,
)
from cenotaph.agents import ChangedError, Run, UnreadableError, context, fork, history, request, resume, runs
from cenotaph.agents import vocabulary as v
from tests.agents.acting import WHY, Crash, Model, crash, crashing, found, go, mailer
from tests.projections.shop import Notes, notes, rows

SECRET = "Marta Velde lives in Ghent"


def parrot(messages):
    return " / ".join(each["content"] for each in messages)


class Said(Fold):
    name, types, snapshot_every = "said", (v.Message.event_name,), 1

    def initial(self):
        return []

    def apply(self, state, event):
        return [*state, event.data["message"]]


class Transcripts(Notes):
    types = Said.types

    def apply(self, db, event):
        if event.readable:
            text = event.data["message"]["content"]
            db.execute(notes.insert().values(position=event.position, who=event.subject_numbers[0], text=text))


def test_a_turn_goes_from_a_fork_a_snapshot_a_summary_and_a_projection(site, tmp_path):
    store = site.create(projections=[Said(), Transcripts()])

    def program(run):
        run.say("Tomas likes trains", subject="tomas")
        run.say(SECRET, subject="marta")
        run.remember(SECRET, kind="semantic")
        run.step("Answer Marta Velde", lambda run: [run.ask(parrot), run.summarize(parrot, keep=0)])

    go(store, "group", program, subject=None)
    name = resume(store, "group", from_step="Answer Marta Velde")
    go(store, name, program)
    store.projections.get("notes").catch_up()
    store.privacy.export("marta", tmp_path / "marta.zip", actor="olga")

    def everything():
        events = [each.to_dict() for each in store.read_all()]
        views = [context(store, each).to_dict() for each in ("group", name)]
        return [
            str(each)
            for each in (events, *views, store.projections.get("said").state(), rows(store.projections.get("notes")))
        ]

    assert all("Velde" in each and "Tomas likes trains" in each for each in everything())
    assert not site.holds("Answer Marta")

    erasure = store.forget("marta", reason="asked")

    assert erasure.status == "completed"
    assert all("Velde" not in each and "Tomas likes trains" in each for each in everything())
    assert [each["content"] for each in context(store, name).openai()] == ["Tomas likes trains", "[erased]", "[erased]"]
    assert [(each.status, type(each.name)) for each in history(store, name).steps] == [("done", Erased)]
    statement = store.certificate(erasure.position).statement
    assert (statement.exports, "exports" in statement.out_of_reach) == (1, True)
    with pytest.raises(UnreadableError, match="which is erased"):
        request(store, found(store, name, v.ModelCalled)[0].position)
    store.verify()


CHANGES = {
    "forget": (lambda log: log.forget("ada", **WHY), UnreadableError),
    "purpose": (lambda log: log.forget("ada", purposes=["chat"], **WHY), UnreadableError),
    "restrict": (lambda log: log.privacy.subjects.restrict("ada", **WHY), UnreadableError),
    "redact": (lambda log: log.privacy.redact("Velde", **WHY), ChangedError),
    "correct": (
        lambda log: log.privacy.correct(found(log, "run", v.Message)[0].position, {"message.content": "No"}, **WHY),
        ChangedError,
    ),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_an_answer_is_not_recorded_if_a_source_went_at_the_last_moment(log, cause, monkeypatch):
    (change, error), append = CHANGES[cause], log.append

    def overtaken(stream, events, **conditions):
        if events[0].type == v.Summarized.event_name:
            change(log)
        return append(stream, events, **conditions)

    monkeypatch.setattr(log, "append", overtaken)
    with pytest.raises(error), Run(log, "run", subject="ada", purpose="chat") as run:  # noqa: PT012
        run.say(SECRET)
        run.summarize(parrot, keep=0)
    assert history(log, "run").entries[-1].is_a(v.ModelCalled)


@pytest.mark.parametrize("cause", ["forget", "purpose", "redact"])
def test_a_call_whose_arguments_went_meanwhile_keeps_only_its_status(log, cause):
    change, error = CHANGES[cause]

    with pytest.raises(error), Run(log, "run", subject="ada", purpose="chat") as run:
        run.call(lambda text: change(log) and text, text=SECRET)

    assert [each.status for each in history(log, "run").activities.values()] == ["done"]
    assert "Velde" not in str([each.to_dict() for each in log.read_all()])


def test_another_persons_erasure_does_not_disturb_a_run(log):
    log.append("other", [NewEvent("Said", {}, subject="bob")])
    with Run(log, "run", subject="ada") as run:
        run.say("hello")
        run.ask(lambda messages: log.forget("bob", **WHY).status)
        assert run.ask(parrot)["content"] == "hello / completed"


def test_an_unfinished_turn_does_not_repeat_a_call_that_was_erased_with_someone_else(log):
    send, sent = mailer()

    def turn(key, who, work):
        return go(log, "group", lambda run: run.step(key, work, subject=who), subject=None, conversation=True)

    turn("1", "marta", lambda run: run.say(SECRET))
    with pytest.raises(Crash):
        turn("2", "tomas", lambda run: crash(run.ask(parrot), run.call(send, to="a")))
    with pytest.raises(Crash):
        turn("3", "marta", lambda run: run.call(mailer(crash)[0], to="b"))
    log.forget("marta", **WHY)
    turn("4", "tomas", lambda run: None)

    with pytest.raises(UnreadableError):
        turn("2", "tomas", lambda run: [run.ask(parrot), run.call(send, to="a")])
    assert sent == ["a"]


def test_a_conversation_goes_on_without_someone_who_was_forgotten(log):
    def turn(key, who, text):
        with Run(log, "group", subject=None, conversation=True) as run:
            return run.step(key, lambda run, text: run.say(text, subject=who) and run.ask(parrot), text, subject=who)

    turn("1", "tomas", "trains")
    turn("2", "marta", SECRET)
    log.forget("marta", **WHY)

    assert turn("3", "tomas", "more")["content"] == "trains / trains / [erased] / [erased] / more"
    assert "Velde" not in str([each.to_dict() for each in log.read_all()])
    with pytest.raises(SubjectErasedError):
        turn("2", "marta", SECRET)


@pytest.mark.parametrize(("cause", "gap"), [("forget", Erased), ("purpose", Erased), ("restrict", Restricted)])
def test_a_resume_that_needs_what_cannot_be_read_says_which_it_is(log, cause, gap):
    send, sent = mailer()

    def program(run):
        run.step("mail", lambda run: run.call(send, to="a"))

    go(log, "run", program, subject="ada", purpose="chat")
    last = history(log, "run").entries[-1].position
    CHANGES[cause][0](log)

    for again in (
        lambda: resume(log, "run", from_step="mail"),
        lambda: fork(log, "run", at=last),
        lambda: go(log, "run", program),
    ):
        with pytest.raises(UnreadableError, match=gap.__name__.lower()) as error:
            again()
        assert isinstance(error.value.gap, gap)
    [listed] = runs(log)
    assert (listed.status, type(listed.unreadable), sent) == ("completed", gap, ["a"])


def test_a_redacted_step_name_does_not_make_its_effect_happen_again(log):
    send, sent = mailer()

    def program(run):
        run.step("Mail Noah", lambda run: run.call(send, to="a"))

    go(log, "run", program, subject="ada")
    log.privacy.redact("Noah", **WHY)

    with pytest.raises(ChangedError):
        go(log, "run", program, conversation=True)
    assert sent == ["a"]


def test_a_memory_is_not_recalled_once_its_source_is_corrected(log):
    with Run(log, "run", subject="ada") as run:
        said = run.say("I live in Gent")
        run.remember("Belgian", kind="semantic", sources=[run.remember("Gent", kind="semantic")])
        run.remember("likes trains", kind="semantic", sources=[])
    log.privacy.correct(said, {"message.content": "I live in Leeds"}, **WHY)

    assert go(log, "next", lambda run: [each.content for each in run.recall()], subject="ada") == ["likes trains"]


def test_what_is_made_from_a_recalled_memory_goes_with_its_subject(log):
    go(log, "hers", lambda run: run.remember(SECRET, kind="semantic"), subject="marta")

    with pytest.raises(UnreadableError), Run(log, "his", subject="tomas") as run:  # noqa: PT012
        [memory] = run.recall(subject="marta")
        run.step("copy", lambda run, text: text, memory.content)
        log.forget("marta", **WHY)
        run.say(memory.content, subject="tomas")
    assert "Velde" not in str([each.to_dict() for each in log.read_all()])


def test_nothing_is_derived_from_data_that_is_kept_for_another_purpose(log):
    with crashing(log, subject="ada"):
        pass
    log.append("run", [NewEvent("UserMessage", {"content": "offers, please"}, subject="ada", purpose="marketing")])

    with pytest.raises(InputError, match="another purpose"):
        go(log, "run", lambda run: run.ask(Model()))


def test_a_link_that_a_redaction_took_for_a_name_reads_as_erased(log):
    def program(run):
        run.say("hello")
        run.summarize(Model(), keep=0)

    log.append("filler", [NewEvent("Said", {}, subject=None)] * 10)
    go(log, "run", program, subject="ada")
    log.privacy.redact(str(found(log, "run", v.Summarized)[0]["through"]), **WHY)

    assert context(log, "run").openai() == [{"role": "user", "content": "hello"}]
    with pytest.raises(UnreadableError):
        go(log, "run", program)


def test_a_run_about_nobody_keeps_its_purpose(log):
    with crashing(log, subject=None, purpose="chat") as run:
        run.say(SECRET, subject="marta")

    go(log, "run", lambda run: [run.say(SECRET, subject="marta"), run.ask(parrot)])
    log.forget("marta", purposes=["chat"], **WHY)
    assert "Velde" not in str([each.to_dict() for each in log.read_all()])


def test_a_message_of_the_users_own_model_is_withheld_once_it_is_erased(log):
    class UserMessage(EventModel):
        content: Personal[str]

    log.append("chat", [NewEvent.of(UserMessage(content=SECRET), subject="marta")])
    log.forget("marta", **WHY)

    built = context(log, "chat")
    assert (built.openai(), len(built.withheld)) == ([{"role": "user", "content": "[erased]"}], 1)


@pytest.mark.parametrize("own_gate", [False, True])
@pytest.mark.parametrize("text", ["Ghent", "Bruges"])
def test_an_intent_does_not_bring_back_what_was_redacted_just_before_it(log, text, own_gate):
    log.append("other", [NewEvent("Said", "Bruges", subject="ben")])
    redactions = [lambda: log.privacy.redact(text, **WHY)]

    def resources(arguments):
        while redactions:
            redactions.pop()()
        return []

    send, _ = mailer(gate=True, resources=resources)
    if own_gate:
        send = log.governance.gate("send", actor="bot", subject="ada", resources=resources)(send.function)
    with pytest.raises(ChangedError if text == "Ghent" else ApprovalPendingError):
        go(log, "run", lambda run: run.call(send, to="Ghent"), subject="ada", actor="bot")

    assert [each.arguments for each in log.governance.approvals()] == ([] if text == "Ghent" else [{"to": "Ghent"}])


def test_a_tools_gate_may_be_that_of_another_log_with_erasures_of_its_own(log, local_site):
    other = local_site.create()
    other.append("s", [NewEvent("Said", "Hello", subject="ben")])
    other.forget("ben", **WHY)
    send = other.governance.gate("inspect", actor="bot", subject="ada")(mailer()[0].function)

    assert go(log, "run", lambda run: run.call(send, to="Ghent"), subject="ada") == "sent 1"
