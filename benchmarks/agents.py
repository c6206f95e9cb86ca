"""Recording, replaying, resuming and building a context, on a short run and on a very long one."""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.governance import timed
from cenotaph import Store
from cenotaph.agents import Run, Window, context, resume, tool

WINDOW = Window(turns=10, results=2)
LATEST = 20


@tool
def look_up(order: int):
    return {"order": order, "lines": ["a bicycle"] * 20}


def model(messages, tools):
    if messages[-1]["role"] == "tool":
        return "It is on its way. " * 10
    function = {"name": "look_up", "arguments": '{"order": 7}'}
    return {"content": None, "tool_calls": [{"id": "call", "type": "function", "function": function}]}


def turn(run, number):
    """Ten events: a step around a message, two model calls and a tool call with effects."""
    run.say(f"Where is my order number {number}? " * 5)
    return run.act(model, instructions="Help the customer. " * 100, tools=[look_up], window=WINDOW)


def converse(store, name, turns):
    with Run(store, name, subject="ada") as run:
        return timed(lambda number: run.step(f"turn-{number}", turn, number), range(turns))


def once(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(database, turns):
    """In seconds."""
    with tempfile.TemporaryDirectory() as folder, Store.create(Path(folder, "home"), db=database) as store:
        return (
            statistics.median(converse(store, "run", turns)[-LATEST:]),
            once(lambda: converse(store, "run", turns)),
            once(lambda: converse(store, resume(store, "run", from_step=f"turn-{turns - 1}"), turns)),
            once(lambda: context(store, "run", window=WINDOW)),
        )


def report(databases, lengths=(20, 1000)):
    print("| Database | Turns | Recording a late turn | Replaying all | Resuming the last step | Context, read cold |")
    print("|---|--:|--:|--:|--:|--:|")
    for database, new_database in databases.items():
        for turns in lengths:
            cells = " | ".join(f"{1000 * each:,.1f} ms" for each in measure(new_database(), turns))
            print(f"| {database} | {turns:,} | {cells} |", flush=True)
