"""A 200-turn LangGraph conversation on Cenotaph's checkpointer, and on LangGraph's own with encryption on."""

import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from functools import wraps
from pathlib import Path

import psycopg
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langsmith import tracing_context

from benchmarks.versus import payloads
from cenotaph import Store
from cenotaph.integrations.langgraph import CenotaphSaver

TURNS = 200
_TABLES = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"


@contextmanager
def ours(folder, url):
    with Store.create(folder, db=url) as store:
        yield CenotaphSaver(store, subject="ada@example.org")


@contextmanager
def theirs(folder, url):
    with PostgresSaver.from_conn_string(url) if url else SqliteSaver.from_conn_string(str(folder / "peer.db")) as saver:
        saver.serde = EncryptedSerializer.from_pycryptodome_aes(key=os.urandom(32))
        saver.setup()
        yield saver


def _clock(saver, spans):
    def timed(method):
        @wraps(method)
        def call(*arguments, **options):
            start = time.perf_counter()
            result = method(*arguments, **options)
            spans.append((start, time.perf_counter()))
            return result

        return call

    for name in ("get_tuple", "put", "put_writes"):
        setattr(saver, name, timed(getattr(saver, name)))


def _covered(spans):
    """LangGraph calls a saver from several threads at once, and time in which calls overlap counts once."""
    total = reached = 0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def _stored(folder, url):
    if not url:
        return sum(path.stat().st_size for path in folder.glob("*.db*"))
    with psycopg.connect(url) as connection:
        return int(connection.execute(_TABLES).fetchone()[0])


def converse(contender, url, turns):
    """Seconds in the whole run, seconds inside the saver, and bytes stored with indexes."""
    texts, spans = (payload["content"] for payload in payloads(2 * turns)), []
    builder = StateGraph(MessagesState)
    builder.add_node("answer", lambda state: {"messages": [AIMessage(next(texts))]}).add_edge(START, "answer")
    with tempfile.TemporaryDirectory() as folder, tracing_context(enabled=False):
        with contender(Path(folder), url) as saver:
            _clock(saver, spans)
            graph, start = builder.compile(checkpointer=saver), time.perf_counter()
            for _ in range(turns):
                state = graph.invoke({"messages": [HumanMessage(next(texts))]}, {"configurable": {"thread_id": "chat"}})
            whole = time.perf_counter() - start
        assert len(state["messages"]) == 2 * turns
        return whole, _covered(spans), _stored(Path(folder), url)


def report(databases, runs=3, turns=TURNS):
    rows = [("Whole graph run, ms", 1000), ("Inside the saver, ms", 1000), ("Stored, kB", 1 / 1000)]
    print(f"| {turns} turns | Database | Cenotaph | LangGraph's saver | Times less |\n|---|---|--:|--:|--:|")
    for database, new_database in databases.items():
        results = {ours: [], theirs: []}
        for run in range(runs):
            for contender in results if run % 2 else reversed(results):
                results[contender].append(converse(contender, new_database(), turns))
        for at, (name, scale) in enumerate(rows):
            own, peer = (scale * statistics.median(each[at] for each in results[side]) for side in (ours, theirs))
            print(f"| {name} | {database} | {own:,.0f} | {peer:,.0f} | {peer / own:.1f} |", flush=True)
