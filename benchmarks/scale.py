"""Each feature on a small and a large log, through the library and the command line."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

from benchmarks.versus import DATA, STREAM
from cenotaph import AsyncStore, Fold, NewEvent, Store, check_evidence

SIZES = [int(size) for size in os.environ.get("BENCH_SIZES", "10000 1000000").split()]


class Count(Fold):
    name = "count"

    def initial(self):
        return 0

    def apply(self, state, event):
        return state + 1


async def drain(events):
    async for _ in events:
        pass


def seconds(work, runs=1):
    """The median of `runs` calls of `work(run)`."""
    times = []
    for run in range(runs):
        start = time.perf_counter()
        work(run)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(folder, url, size):
    """Yield each row's name and figure, for a log of `size` events in streams of 100, each about one person."""
    home = folder / "home"

    def cli(*arguments):
        command = [sys.executable, "-m", "cenotaph", "--home", home, *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def rate(work):
        return f"{size / seconds(lambda _: work()):,.0f}/s"

    def latency(work, runs=5):
        return f"{1000 * seconds(work, runs):,.1f} ms"

    def first_read(n):
        with Store.open(home) as fresh:
            deque(fresh.read(f"chat-{n}"), 0)

    with (folder / "chats.jsonl").open("w") as file:
        for n in range(size // STREAM):
            print(json.dumps({"conversation_id": f"chat-{n}", "user_id": f"person-{n}", "messages": DATA}), file=file)
    Store.create(home, db=url).close()
    yield "`import`", rate(lambda: cli("import", folder / "chats.jsonl"))
    yield "`read --json`", rate(lambda: cli("read", "--json"))
    yield "`verify`", rate(lambda: cli("verify"))
    yield "`status`", latency(lambda _: cli("status"), 3)
    yield "`forget`, 100 events", latency(lambda n: cli("forget", f"person-{n}", "--reason", "asked", "--yes"), 3)
    yield "`--help`", latency(lambda _: cli("--help"))
    yield "Open, and read one stream", latency(lambda n: first_read(20 + n))
    with Store.open(home) as store:
        yield "`read_all()`", rate(lambda: deque(store.read_all(), 0))
        yield "`AsyncStore.read_all()`", rate(lambda: asyncio.run(drain(AsyncStore(store).read_all())))
        yield (
            "`read_all(subject=)`, 100 events",
            latency(lambda n: deque(store.read_all(subject=f"person-{30 + n}"), 0)),
        )
        yield "`forget()`, 100 events", latency(lambda n: store.forget(f"person-{10 + n}", reason="asked"))
        desk, why = store.privacy, {"reason": "asked", "actor": "officer"}
        exported = latency(lambda n: desk.export(f"person-{40 + n}", folder / f"{n}.zip", actor="officer"))
        yield "`privacy.export()`, 100 events", exported
        yield "`privacy.find()`", rate(lambda: desk.find("Zebedee", **why))
        yield "`verify()`", rate(store.verify)
        note = NewEvent("Noted", 1, subject=None)
        yield "`append()` and `checkpoint()`", latency(lambda _: (store.append("notes", [note]), store.checkpoint()))
        yield "`prove()`", latency(lambda n: store.prove(1000 * n + 1))
        yield "`export_audit()`", rate(lambda: store.export_audit(folder / "bundle"))
        yield "`check_evidence()` of that bundle", rate(lambda: check_evidence(folder / "bundle", store.verifier_key()))
        count = store.projections.get(Count())
        yield "A fold, from the start", rate(count.state)
        yield "A fold, from its snapshot", latency(lambda _: count.state())
        yield "`backup(log=)`", rate(lambda: store.backup(log=folder / "backup.db"))


def report(databases, measure=measure, heading="Events in the log"):
    columns = {}
    for database, new_database in databases.items():
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                columns[f"{database}, {size:,}"] = dict(measure(Path(folder), new_database(), size))
    print(f"| {heading} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(column.get(row, '') for column in columns.values())} |")
