import asyncio
import json
import math
import operator
import random
from collections import Counter
from contextvars import copy_context
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from cenotaph import Erased, InputError, SubjectErasedError
from cenotaph.agents import ChangedError, UnreadableError
from cenotaph.integrations.langgraph import CenotaphSaver

ADA, BEN = "ada@example.org", "ben@example.org"


def saver_on(store, **options):
    return CenotaphSaver(store, subject=lambda config: config["configurable"].get("user_id"), **options)


def echo(state):
    return {"messages": [AIMessage(f"heard {len(state['messages'])}")]}


def chat(saver, node=echo, schema=MessagesState):
    return StateGraph(schema).add_node("answer", node).add_edge(START, "answer").compile(checkpointer=saver)


def thread(name="t", user=ADA):
    return {"configurable": {"thread_id": name, "user_id": user}}


def say(graph, text, config=None, **options):
    return graph.invoke({"messages": [HumanMessage(text)]}, config or thread(), **options)


def texts(graph, config=None):
    return [message.content for message in graph.get_state(config or thread()).values.get("messages", [])]


def put(saver, config, **values):
    config = {"configurable": {"checkpoint_ns": "", "user_id": ADA} | config["configurable"]}
    return saver.put(config, empty_checkpoint() | {"channel_values": values}, {}, {})


def conformance(store):
    @checkpointer_test(name="CenotaphSaver")
    async def factory():
        yield CenotaphSaver(store, subject=ADA)

    results = asyncio.run(validate(factory)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    return sum(result.tests_passed for result in results)


def test_all_81_tests_of_the_conformance_suite_pass(store):
    assert conformance(store) == 81


def test_forgetting_the_user_erases_their_checkpoints_in_every_process(site):
    store = site.create()
    here, there = chat(saver_on(store)), chat(saver_on(site.open()))
    say(here, "I live in Ghent")
    say(here, "Hello", thread("other", BEN))
    here.checkpointer.copy_thread("t", "copy")
    assert texts(there) == texts(there, thread("copy")) == ["I live in Ghent", "heard 1"]
    assert not site.holds("Ghent")
    history = there.checkpointer.list(thread())
    next(history)

    assert site.open().forget(ADA, reason="asked").status == "completed"

    for attempt in (lambda: next(history), lambda: texts(here), lambda: texts(there, thread("copy"))):
        with pytest.raises(UnreadableError, match="erased"):
            attempt()
    assert all(isinstance(event.data, Erased) for event in store.read("langgraph/t"))
    assert {each.config["configurable"]["thread_id"] for each in there.checkpointer.list(None)} == {"other"}
    with pytest.raises(SubjectErasedError):
        say(here, "Again", thread("new"))

    store.readmit(ADA, reason="signed up again")
    here.checkpointer.delete_thread("t")
    say(there, "Back")
    assert texts(here) == ["Back", "heard 1"]


def test_restrictions_and_redactions_reach_a_cached_thread(local_site):
    graph, desk = chat(saver_on(local_site.create())), local_site.open().privacy
    say(graph, "Noah Brown comes too")
    assert texts(graph)[0] == "Noah Brown comes too"

    desk.redact("Noah Brown", reason="asked", actor="officer")
    assert texts(graph)[0] == "[redacted] comes too"

    desk.subjects.restrict(ADA, reason="asked", actor="officer")
    with pytest.raises(UnreadableError, match="restricted"):
        texts(graph)
    desk.subjects.unrestrict(ADA, reason="settled", actor="officer")
    assert len(say(graph, "More")["messages"]) == 4


def test_the_subject_has_no_silent_default(local_site):
    store = local_site.create()
    with pytest.raises(TypeError, match="subject"):
        CenotaphSaver(store)
    with pytest.raises(InputError, match="names nobody"):
        say(chat(saver_on(store)), "Hello", thread(user=None))
    with pytest.raises(InputError, match="blank"):
        say(chat(saver_on(store)), "Hello", thread(user=""))
    assert list(store.read_all()) == []

    say(chat(CenotaphSaver(store, subject=None)), "Hello")
    assert {event.subjects for event in store.read_all()} == {()}


def test_a_thread_stays_sealed_under_everyone_who_took_part(local_site):
    store = local_site.create()
    graph = chat(saver_on(store))
    say(graph, "From Ada")
    earlier = graph.get_state(thread()).config
    say(graph, "From Ben", thread(user=BEN))
    say(chat(saver_on(store)), "From a config without a user", earlier)

    assert set(next(store.read_all(backwards=True)).subjects) == {ADA, BEN}


def test_writers_in_turn_see_each_other_and_branches_stay_apart(local_site):
    one, two = chat(saver_on(local_site.create())), chat(saver_on(local_site.open()))
    say(one, "a")
    fork = one.get_state(thread()).config
    say(two, "b")
    say(one, "c", durability="exit")
    trunk = two.get_state(thread()).config
    say(two, "x", fork)

    assert texts(one)[::2] == ["a", "x"]
    assert texts(one, trunk)[::2] == ["a", "b", "c"]


def test_an_interrupt_in_a_subgraph_survives_a_restart(local_site):
    inner = chat(None, lambda state: {"messages": [AIMessage(interrupt("Which seat?"))]})
    assert say(chat(saver_on(local_site.create()), inner), "Book")["__interrupt__"][0].value == "Which seat?"

    again = chat(saver_on(local_site.open()), inner)
    assert asyncio.run(again.ainvoke(Command(resume="12A"), thread()))["messages"][-1].content == "12A"


def test_messages_that_are_changed_in_place_replaced_or_removed_are_saved_so(local_site):
    def edit(state):
        messages = state["messages"]
        if len(messages) < 7:
            return echo(state)
        messages[0].content = "changed in place"
        return {"messages": [AIMessage("replaced", id=messages[1].id), RemoveMessage(messages[3].id)]}

    warm = chat(saver_on(local_site.create()), edit)
    for text in "abc":
        say(warm, text)
    before = warm.get_state(thread())
    before.values["messages"][2].content = "a reader's own copy"
    say(warm, "d")

    for graph in (warm, chat(saver_on(local_site.open()))):
        assert texts(graph) == ["changed in place", "replaced", "b", "c", "heard 5", "d"]
        assert texts(graph, before.config) == ["a", "heard 1", "b", "heard 3", "c", "heard 5"]


def test_any_history_of_edits_reads_back_as_langgraphs_serialiser_gives_it(local_site):
    rng, serde, saver = random.Random(7), JsonPlusSerializer(), saver_on(local_site.create())
    makers = [
        lambda: AIMessage("", tool_calls=[{"name": "f", "args": {"n": 1}, "id": "c"}], mood="calm"),
        lambda: ToolMessage("x", tool_call_id="c", artifact={"when": datetime(2027, 1, 2, tzinfo=UTC)}),
        lambda: HumanMessage([{"type": "text", "text": f"\0 🎉 {rng.random()}"}]),
        lambda: rng.choice([1, True, 1.0, None, b"\xff", math.nan, -math.inf, 2**63, Decimal("1.10"), uuid4(), {3}]),
        lambda: {"$": ["bytes", "AA=="], (1, 2): {4: [b"x"]}},
    ]
    saved, items, config = [], [], thread()
    for _ in range(150):
        at, action = rng.randrange(len(items) + 1), rng.random()
        if action < 0.6:
            items.insert(rng.choice([at, len(items)]), rng.choice(makers)())
        elif action < 0.7:
            del items[at : at + 2]
        elif action < 0.75 and saved:
            config = rng.choice(saved)[0]
        for message in [each for each in items if isinstance(each, AIMessage)][:1]:
            message.tool_calls[0]["args"]["n"] = rng.choice([1, True, 1.0])
        values = {"items": items, "other": rng.choice([items[:1], *items[:1], [], "text"])}
        config = put(saver, config, **values)
        saved.append((config, serde.dumps_typed(serde.loads_typed(serde.dumps_typed(values)))))

    for reader in (saver, saver_on(local_site.open())):
        for config, expected in rng.sample(saved, len(saved)):
            assert serde.dumps_typed(reader.get(config)["channel_values"]) == expected


def test_a_turn_costs_the_same_however_long_the_conversation_is(local_site, monkeypatch):
    calls, store = Counter(), local_site.create()

    class Counting(JsonPlusSerializer):
        def dumps_typed(self, value):
            calls["serialised"] += 1
            return super().dumps_typed(value)

        def loads_typed(self, value):
            calls["loaded"] += 1
            return super().loads_typed(value)

    def read(*arguments, real=store.read, **filters):
        for event in real(*arguments, **filters):
            calls["read"] += 1
            yield event

    monkeypatch.setattr(store, "read", read)
    graph, costs = chat(saver_on(store, serde=Counting())), []
    for _ in range(30):
        calls.clear()
        start = store.version("langgraph/t")
        say(graph, "Hello " * 50, durability="sync")
        costs.append((dict(calls), sum(len(json.dumps(event.data)) for event in store.read("langgraph/t", start))))

    assert costs[-1][0] == costs[4][0]
    assert costs[-1][1] < 1.05 * costs[4][1]


def test_writes_that_overtake_each_other_keep_the_order_of_the_stream_and_are_not_read_back(local_site, monkeypatch):
    store = local_site.create()
    saver = saver_on(store)
    config = put(saver, thread(), messages=[])
    saver.get_tuple(config)
    append, read, seen = store.append, store.read, []

    def overtaken(*arguments, **options):
        done = append(*arguments, **options)
        monkeypatch.setattr(store, "append", append)
        saver.put_writes(config, [("__error__", "second")], "task")
        return done

    monkeypatch.setattr(store, "append", overtaken)
    saver.put_writes(config, [("__error__", "first")], "task")
    monkeypatch.setattr(
        store, "read", lambda *given, **filters: [seen.append(it) or it for it in read(*given, **filters)]
    )

    assert saver.get_tuple(config).pending_writes == [("task", "__error__", "second")]
    assert seen == []


def test_a_sliding_window_stores_only_what_is_new(local_site):
    store = local_site.create()
    saver, config, messages = saver_on(store), thread(), [HumanMessage(f"text {n}.") for n in range(20)]
    for start in range(10):
        config = put(saver, config, messages=messages[start : start + 11])

    assert json.dumps([event.data for event in store.read_all()]).count("text 10.") == 1


@pytest.mark.parametrize("frequency", [3, 1000])
def test_pruning_never_cuts_a_delta_channel_off_from_its_snapshot(local_site, frequency):
    class State(TypedDict):
        seen: Annotated[list, DeltaChannel(lambda a, b: [*a, *sum(b, [])], snapshot_frequency=frequency)]  # noqa: RUF017
        plain: Annotated[list, operator.add]

    saver = saver_on(local_site.create())
    graph = chat(saver, lambda state: {"plain": ["x"]}, State)
    for n in range(5):
        graph.invoke({"seen": [n]}, thread() | {"metadata": {"run_id": f"run-{n}"}})

    saver.delete_for_runs(["run-3"])
    assert len(list(saver.list(thread()))) == 12
    saver.prune(["t"])
    saver.copy_thread("t", "copy")

    cold = chat(saver_on(local_site.open()), echo, State)
    for name in ("t", "copy"):
        assert len(list(cold.get_state_history(thread(name)))) == 1
        assert cold.get_state(thread(name)).values == {"seen": [0, 1, 2, 3, 4], "plain": ["x"] * 5}


def test_a_checkpoint_written_across_a_deletion_elsewhere_is_whole(local_site):
    saver, other = saver_on(local_site.create()), saver_on(local_site.open())
    first = put(saver, thread(), items=[1])
    other.delete_thread("t")
    put(saver, first, items=[1, 2])
    other.copy_thread("t", "copy")

    for name in ("t", "copy"):
        assert [each.checkpoint["channel_values"] for each in other.list(thread(name))] == [{"items": [1, 2]}]


@pytest.mark.parametrize("how", ["node", "subgraph", "stream", "async", "update"])
def test_a_running_graph_does_not_store_again_what_was_redacted_whoever_reads_meanwhile(local_site, how):
    store, config = local_site.create(), thread(uuid4())
    saver, said = saver_on(store), {"messages": [HumanMessage("I live in Ghent")]}

    def redact():
        store.privacy.redact("Ghent", reason="asked", actor="olga")
        assert "Ghent" not in str(graph.get_state(config))

    def answer(state):
        if how in ("node", "async", "subgraph"):
            redact()
        quoted = {"messages": [AIMessage(state["messages"][0].content)]}
        return chat(None).invoke(quoted, durability="async") if how == "subgraph" else quoted

    def attempt():
        if how == "async":
            asyncio.run(graph.ainvoke(said, config, durability="sync"))
        for _ in graph.stream(said, config, durability="sync", stream_mode="values"):
            if how == "stream":
                redact()
        # What `update_state` does.
        loaded = saver.get_tuple({"configurable": {"thread_id": str(config["configurable"]["thread_id"])}})
        copy_context().run(redact)
        saver.put(loaded.config, loaded.checkpoint | {"id": "z"}, {}, {})

    graph = chat(saver, answer)
    with pytest.raises(ChangedError):
        attempt()
    assert "Ghent" not in str([event.data for event in store.read_all()])

    graph = chat(saver, chat(None))
    asyncio.run(graph.aupdate_state(config, {"messages": [HumanMessage("More")]}, "answer"))
    assert "Ghent" not in str(say(graph, "And more", config))
