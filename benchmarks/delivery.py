"""The time from the start of an append in one process to its delivery to a subscriber in another."""

import multiprocessing
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.versus import DATA
from cenotaph import NewEvent, Store

WARM_UP = 20


def _now():
    """One clock for every process on the machine."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def _write(home, count):
    pauses = random.Random(0)
    with Store.open(home) as store:
        for n in range(count):
            # The subscriber is idle again by then, and an uneven pause keeps out of step with its polling.
            time.sleep(pauses.uniform(0.01, 0.02))
            store.append("chat", [NewEvent("Said", DATA[n % len(DATA)] | {"sent": _now()}, subject="ada")])


def measure(new_database, count):
    """Each event's delay in milliseconds, to a named subscription."""
    delays = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Store.create(home := Path(folder, "home"), db=new_database()) as store,
        store.subscribe("benchmark") as events,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        writing = pool.submit(_write, home, WARM_UP + count)
        writing.add_done_callback(lambda done: done.exception() and events.stop())
        for event in events:
            delays.append(1000 * (_now() - event.data["sent"]))
            if len(delays) == WARM_UP + count:
                break
        writing.result()
    return delays[WARM_UP:]


def report(databases, count=1000):
    print("| Append to delivery, ms | Median | 99th percentile |\n|---|--:|--:|")
    for database, new_database in databases.items():
        delays = measure(new_database, count)
        slowest = statistics.quantiles(delays, n=100, method="inclusive")[-1]
        print(f"| {database} | {statistics.median(delays):.1f} | {slowest:.1f} |", flush=True)
