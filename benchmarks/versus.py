"""Appends and replays, side by side with the peer: alternating runs in one process, and medians."""

import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.contenders import Cenotaph, Peer

STREAM = 100
_WORDS = [
    "flight",
    "seat",
    "refund",
    "baggage",
    "change",
    "booking",
    "please",
    "thanks",
    "tomorrow",
    "economy",
    "card",
    "gate",
    "delay",
]


def payloads(count, seed=0):
    """Chat messages of about 600 bytes as JSON."""
    rng = random.Random(seed)
    return [
        {"role": "user", "content": " ".join(rng.choices(_WORDS, k=74)), "turn": n, "tags": ["chat", "en"]}
        for n in range(count)
    ]


DATA = payloads(STREAM)


def _one_by_one(store, stream):
    for version, payload in enumerate(DATA):
        store.append(stream, version, [payload])


def single(store, run):
    for stream in range(10):
        _one_by_one(store, 1_000_000 + 100 * run + stream)
    return 10 * STREAM


def batches(store, run):
    for stream in range(100):
        store.append(100 * run + stream, 0, DATA)
    return 100 * STREAM


def long_batches(store, run):
    for batch in range(100):
        store.append(3_000_000 + run, STREAM * batch, DATA)
    return 100 * STREAM


def threads(store, run):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: _one_by_one(store, 2_000_000 + 100 * run + n), range(32)))
    return 32 * STREAM


def replay(store, run):
    for stream in range(100):
        assert len(store.replay(100 * run + stream)) == STREAM
    return 100 * STREAM


ROWS = [
    ("Single durable appends", single),
    ("Batches of 100, to one stream", long_batches),
    ("Batches of 100, each a new stream and person", batches),
    ("16 threads, single appends", threads),
    ("Replay of 100-event streams, first read", replay),
    ("Replay of 100-event streams, again", replay),
]


def measure(new_database, runs, kinds=(Cenotaph, Peer)):
    """Yield each row's name, and the median events a second of each of the `kinds`."""
    with tempfile.TemporaryDirectory() as folder:
        stores = [kind(Path(folder), new_database()) for kind in kinds]
        for name, work in ROWS:
            rates = {store: [] for store in stores}
            for store in stores if name.endswith("first read") else ():
                store.reopen()
            for run in range(runs):
                for store in stores if run % 2 else reversed(stores):
                    start = time.perf_counter()
                    events = work(store, run)
                    rates[store].append(events / (time.perf_counter() - start))
            yield name, *(statistics.median(rates[store]) for store in stores)
        for store in stores:
            store.close()


def report(databases, runs=7):
    print("| Events/s | Database | Cenotaph | Peer | Ratio |\n|---|---|--:|--:|--:|")
    for database, new_database in databases.items():
        for name, ours, theirs in measure(new_database, runs):
            print(f"| {name} | {database} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f} |", flush=True)
