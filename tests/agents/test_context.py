"""What a model is given, and that it can be rebuilt."""

import json
from datetime import timedelta

import pytest

from cenotaph import InputError, NewEvent, import_file
from cenotaph.agents import Ranking, Run, Window, context, request, tool, trace
from cenotaph.agents import vocabulary as v
from cenotaph.agents.conversation import MASKED
from tests.agents.acting import WHY, Model, asks, found, go, mailer
from tests.inputs import SOAK, real_input


@tool(idempotent=True)
def look(what: str):
    """Look it up."""
    return what * 10


def converse(log, turns=3):
    with Run(log, "run", subject="ada") as run:
        run.say("Be kind", role="system")
        for n in range(turns):
            run.say(f"question {n}")
            calls = asks(("look", {"what": f"a{n}"}), ("look", {"what": f"b{n}"}), same_id=True)
            run.act(Model(calls, f"answer {n}"), tools=[look])


def contents(log, **options):
    return [each["content"] for each in context(log, "run", **options).openai()]


def test_a_window_takes_whole_turns_and_masks_old_results(log):
    converse(log)
    last = ["question 2", None, "a2" * 10, "b2" * 10, "answer 2"]

    assert contents(log, window=Window(turns=1)) == ["Be kind", *last]
    assert contents(log, window=Window(turns=2, results=3))[1:] == [
        "question 1",
        None,
        MASKED,
        "b1" * 10,
        "answer 1",
        *last,
    ]
    at = found(log, "run", v.ToolReturned)[0].position
    assert contents(log, at=at)[:4] == ["Be kind", "question 0", None, "a0" * 10]
    assert "No result is recorded" in contents(log, at=at)[4]
    assert contents(log, at=0) == []


def test_no_budget_is_exceeded_or_parts_a_call_from_its_results(log):
    converse(log)
    shapes = set()
    for budget in range(25, 900, 40):
        window = Window(budget=budget)
        messages = context(log, "run", window=window).openai()
        assert window.cost(messages) <= budget
        shapes.add("".join(each["role"][0] for each in messages))
    assert shapes == {"sua", "suatta", "suattauatta", "suattauattauatta"}

    assert len(contents(log, window=Window(budget=6, count=lambda text: len(text.split())))) == 3
    with pytest.raises(InputError, match="no room"):
        contents(log, window=Window(budget=24))


def test_every_request_is_rebuilt_exactly(log):
    model = Model()

    def call(**request):
        reply = model(**request)
        return asks(("look", {"what": reply})) if len(model.requests) % 3 and "tools" in request else reply

    windows = [Window(), Window(turns=2), Window(budget=340, results=1), Window(summaries=False, results=0)]
    with Run(log, "run", subject="ada") as run:
        for n in range(8):
            agent = "ab"[n % 2]
            run.say(f"question {n}")
            run.say(f"rule {n}", role="system", agent=agent)
            run.remember(n, key="turn")
            asking = {"agent": agent, "form": ("openai", "anthropic")[n % 3 == 0], "temperature": n // 6}
            run.summarize(call, keep=2, **asking)
            run.act(call, tools=[look], window=windows[n // 2], memories=run.recall(), instructions="Work", **asking)
        run.say("A turn that outgrows its budget", agent="c")
        model.replies = ["long " * 4] * 3
        run.act(call, agent="c", tools=[look], window=Window(budget=400))

    rebuilt = [request(log, each.position) for each in found(log, "run", v.ModelCalled)]
    assert [each.request() for each in rebuilt] == model.requests
    assert all(each.intact for each in rebuilt)
    assert any(each.citation.opening for each in rebuilt)
    assert any(each.citation.summary for each in rebuilt)


def test_storage_grows_linearly(local_site):
    store, sizes = local_site.create(), []
    with Run(store, "run", subject="ada") as run:
        for n in range(90):
            run.say("question " * 20)
            run.ask(lambda **_: "answer", agent="ab"[n % 2], instructions="rule " * 2000, tools=[look])
            if n % 30 == 29:
                sizes += local_site.sql("SELECT sum(length(parts)) FROM events")[0]

    second, third = sizes[1] - sizes[0], sizes[2] - sizes[1]
    assert third < 1.02 * second < 30 * 2000


def test_each_agent_has_its_own_view(log):
    with Run(log, "run", subject="ada") as run:
        run.say("for all")
        run.say("for b", agent="b")
        run.act(Model(asks(("look", {"what": "x"})), "by a"), agent="a", tools=[look])

    assert contents(log, agent="a") == ["for all", None, "x" * 10, "by a"]
    assert contents(log, agent="b") == ["for all", "for b"]
    assert len(contents(log)) == 5


def test_a_summary_stands_for_older_turns_until_one_of_them_is_corrected(log):
    model = Model()

    def program(run):
        said = []
        for n in range(3):
            said.append(run.say(f"question {n}"))
            run.summarize(model, keep=1)
            run.ask(model)
        assert run.summarize(model, keep=1) is None
        return said

    said = go(log, "run", program, subject="ada")
    assert go(log, "run", program) == said
    assert [each["content"] for each in model.requests[3]["messages"][:3]] == [
        "Summary of the conversation so far:\nanswer 2",
        "question 1",
        "answer 3",
    ]
    assert contents(log) == ["Summary of the conversation so far:\nanswer 4", "question 2", "answer 5"]

    log.privacy.correct(said[1], {"message.content": "put right"}, **WHY)
    assert contents(log)[:2] == ["Summary of the conversation so far:\nanswer 2", "put right"]
    assert not request(log, found(log, "run", v.ModelCalled)[2].position).intact


def test_a_mask_never_hides_a_denial(log):
    log.governance.declare("a", subject="ada")
    log.governance.place_hold("ada", **WHY)
    with Run(log, "run", subject="ada", actor="bot") as run:
        run.act(Model(asks(("send", {"to": "a"}))), tools=[mailer(gate="update")[0]])

    assert json.loads(contents(log, window=Window(results=0))[1])["status"] == "denied"


def test_withdrawn_messages_are_in_no_later_context(log):
    said = [NewEvent("UserMessage", {"role": "user", "content": each}, subject="ada") for each in "abc"]
    last = log.append("run", said).position
    log.append("run", [NewEvent.of(v.Withdrawn(first=last - 1, last=last), subject=None)])

    assert (contents(log), contents(log, at=last)) == (["a"], ["a", "b", "c"])


def test_anthropics_form_goes_both_ways(log):
    thought = {"type": "thinking", "thinking": "hm", "signature": "s"}
    use = {"type": "tool_use", "id": "t1", "name": "look", "input": {"what": "x"}}
    reply = {"role": "assistant", "content": [thought, {"type": "text", "text": "Looking"}, use], "usage": {"n": 1}}
    model = Model(reply, {"content": [{"type": "text", "text": "Found"}]})
    pdf = {"type": "file", "file": {"file_data": "data:application/pdf;base64,AAAA"}}
    with Run(log, "run", subject="ada") as run:
        run.say([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}, pdf])
        run.say("What is it?")
        assert run.act(model, form="anthropic", instructions="Be kind", tools=[look], max_tokens=9) == "Found"

    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    document = {"type": "document", "source": image["source"] | {"media_type": "application/pdf"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": [{"type": "text", "text": "x" * 10}]}
    last = model.requests[1]
    assert (last["system"], last["max_tokens"], last["tools"][0]["input_schema"]["required"]) == (
        "Be kind",
        9,
        ["what"],
    )
    assert last["messages"] == [
        {"role": "user", "content": [image, document, {"type": "text", "text": "What is it?"}]},
        {"role": "assistant", "content": reply["content"]},
        {"role": "user", "content": [result]},
    ]
    assert context(log, "run").openai()[2].keys() == {"role", "content", "tool_calls"}


def test_openais_own_client_serves_as_a_model(log):
    openai = pytest.importorskip("openai")
    import httpx

    bodies, replies = [], [asks(("look", {"what": "x"})), {"content": "Found"}]

    def serve(posted):
        bodies.append(json.loads(posted.content))
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **replies.pop(0)}}
        return httpx.Response(200, json={"id": "1", "choices": [choice], "usage": {"total_tokens": 7}})

    transport = httpx.Client(transport=httpx.MockTransport(serve))
    client = openai.OpenAI(api_key="none", base_url="http://127.0.0.1/v1", http_client=transport)
    with Run(log, "run", subject="ada") as run:
        run.say("Look")
        assert run.act(client.chat.completions.create, tools=[look], model="any") == "Found"

    assert [request(log, each.position).request() for each in found(log, "run", v.ModelCalled)] == bodies
    assert found(log, "run", v.ModelAnswered)[0]["usage"] == {"total_tokens": 7}


def test_imported_conversations_come_back_as_they_were(log, tmp_path):
    lines = real_input("chat/tau_airline_gpt4o.jsonl").read_text().splitlines()[:: 1 if SOAK else 10]
    (tmp_path / "chat.jsonl").write_text("\n".join(lines))
    import_file(log, tmp_path / "chat.jsonl")

    for stream, line in zip(log.streams(), lines, strict=True):
        built, messages = context(log, stream.name), json.loads(line)["messages"]
        assert built.openai() == messages
        blocks = [block for turn in built.anthropic()["messages"] for block in turn["content"]]
        ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert ids == list(dict.fromkeys(block["tool_use_id"] for block in blocks if block["type"] == "tool_result"))
        answer = next(each for each in reversed(built.sources) if each.role == "assistant")
        roles = [each.entry.role for each in trace(log, answer.position)]
        assert (roles[0], roles[-1], roles.count("user")) == ("user", "assistant", 1)


def recalled(log, name, *query, subject="ada", purpose="default", **options):
    with Run(log, name, subject=subject, purpose=purpose) as run:
        return [each.content for each in run.recall(*query, **options)]


def test_lasting_memories_reach_only_the_same_persons_runs_for_the_same_purpose(log):
    with Run(log, "first", subject="ada") as run:
        run.remember("working")
        run.remember("Gent", kind="semantic", key="home")
        run.remember("Ghent", kind="semantic", key="home")
        run.remember("asked about bikes", kind="episodic")
        run.remember("knows Bob", kind="semantic", subject=["ada", "bob"])

    assert recalled(log, "second") == ["asked about bikes", "Ghent"]
    assert recalled(log, "third", kind="semantic", subject=["ada", "bob"]) == ["knows Bob", "Ghent"]
    assert recalled(log, "bob's", subject="bob") == recalled(log, "nobody's", subject=None) == []
    assert recalled(log, "billing", purpose="billing") == []

    go(log, "later", lambda run: run.remember("Leeds", kind="semantic", key="home"), subject="ada")
    assert recalled(log, "second") == ["asked about bikes", "Ghent"]


def test_recall_weighs_recency_importance_and_relevance(log, later):
    with Run(log, "first", subject="ada") as run:
        run.remember("has a red bicycle", kind="semantic", importance=0.1)
        run.remember("is allergic to nuts", kind="semantic", importance=1)
        later(30 * 86400)
        run.remember("said good morning", kind="episodic", importance=0.3)

    assert recalled(log, "recent", limit=1) == ["said good morning"]
    assert recalled(log, "important", limit=1, ranking=Ranking(half_life=timedelta(days=365))) == [
        "is allergic to nuts"
    ]
    assert recalled(log, "relevant", "Red bicycle?", limit=1) == ["has a red bicycle"]
    own = Ranking(relevance=lambda query, texts: [float("nuts" in each) for each in texts])
    assert recalled(log, "pluggable", "Red bicycle?", limit=1, ranking=own) == ["is allergic to nuts"]
