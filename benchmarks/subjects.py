"""Many people on a real Vault, and one person with many events."""

import os
import statistics
import tempfile
import threading
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import hvac.adapters

from benchmarks.shapes import SCALE
from benchmarks.versus import DATA
from cenotaph import NewEvent, Store
from tests.servers import Vault

MANY = round(SCALE * 100_000)
WARM = MANY // 10


def write(store, people):
    for first in range(0, people, 500):
        events = [NewEvent("Said", DATA[0], subject=f"person-{n}") for n in range(first, first + 500) for _ in "ab"]
        store.append(f"chat-{first}", events)


def read(store, people):
    deque(store.read_all(limit=2 * people), 0)


def measured(home, *steps):
    """For each step in one new process: people a second, calls to Vault, and the peak resident megabytes so far."""
    calls, request, results = [], hvac.adapters.RawAdapter.request, []
    hvac.adapters.RawAdapter.request = lambda *given, **named: calls.append(None) or request(*given, **named)
    with Store.open(home) as store:
        for work, people in steps:
            calls.clear()
            start = time.perf_counter()
            work(store, people)
            peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
            results.append((people / (time.perf_counter() - start), len(calls), peak))
    return results


def on_vault(url):
    rows = {
        f"Write {MANY:,} new people": [(write, MANY)],
        f"Read {MANY:,}, cold; then again": [(read, MANY)] * 2,
        f"Read {WARM:,}, cold; then again": [(read, WARM)] * 2,
    }
    print("| Two events a person, on Vault | People/s | Calls to Vault | Peak MB |\n|---|--:|--:|--:|")
    with Vault() as vault, tempfile.TemporaryDirectory() as folder:
        os.environ |= vault.environ()
        Store.create(home := Path(folder, "home"), db=url, keys="vault").close()
        for name, steps in rows.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                columns = zip(*pool.submit(measured, home, *steps).result(), strict=True)
            print(f"| {name} | {' | '.join('; '.join(f'{n:,.0f}' for n in each) for each in columns)} |", flush=True)


def purge(url):
    """The seconds that a large erasure takes, and the milliseconds of each append that was made meanwhile."""
    with tempfile.TemporaryDirectory() as folder, Store.create(Path(folder, "home"), db=url) as store:
        for _ in range(MANY // len(DATA)):
            store.append("chat", [NewEvent("Said", payload, subject="ada") for payload in DATA])
        store.checkpoint()
        with Store.open(Path(folder, "home")) as other:
            eraser = threading.Thread(target=store.forget, args=["ada"], kwargs={"reason": "asked"})
            waits, start = [], time.perf_counter()
            eraser.start()
            while eraser.is_alive():
                before = time.perf_counter()
                other.append("notes", [NewEvent("Said", DATA[0], subject="bob")])
                waits.append(1000 * (time.perf_counter() - before))
                time.sleep(0.005)
            return time.perf_counter() - start, waits


def report(databases):
    print(f"| Forgetting {MANY:,} events | Seconds | Appends meanwhile | Median ms | Longest ms |\n|---|{'--:|' * 4}")
    for database, new_database in databases.items():
        seconds, waits = purge(new_database())
        print(f"| {database} | {seconds:.1f} | {len(waits):,} | {statistics.median(waits):.1f} | {max(waits):.0f} |")
    print()
    on_vault(new_database())
