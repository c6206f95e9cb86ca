"""Logs of unusual shapes, side by side with the peer where it can take part."""

import multiprocessing
import os
import tempfile
import time
from collections import deque
from pathlib import Path

from benchmarks.contenders import Cenotaph, Peer
from benchmarks.versus import DATA

SCALE = float(os.environ.get("BENCH_SCALE", "1"))
PROCESSES = 8

# Streams, appends to each, and the payloads of one append. Every stream is about a person of its own.
SHAPES = {
    "Tiny payloads, 100 to a stream": (300, 1, [{"n": n} for n in range(100)]),
    "Tool results of 300 rows": (50, 5, [{"rows": [{"id": n, "tags": ["a"], "price": n / 7} for n in range(300)]}] * 4),
    "1 MB payloads": (25, 2, [{"text": "It was the best of times. " * 40_000}]),
    "One stream of 100,000": (1, 1000, DATA),
    "Streams of three, appended singly": (500, 3, DATA[:1]),
    "A new stream and person with each event": (1500, 1, DATA[:1]),
}


def rate(count, work):
    start = time.perf_counter()
    work()
    return count / (time.perf_counter() - start)


def measure(kind, url, streams, appends, payloads):
    """Events a second: written, read back and added to by newly opened stores, and for Cenotaph verified."""
    streams, appends = (max(1, round(SCALE * streams)), appends) if streams > 1 else (1, round(SCALE * appends))
    count = streams * appends * len(payloads)

    def write(first=0, end=appends):
        for stream in range(streams):
            for number in range(first, end):
                store.append(stream, number * len(payloads), payloads)

    with tempfile.TemporaryDirectory() as folder:
        store = kind(Path(folder), url)
        rates = [rate(count, write)]
        store.reopen()
        rates.append(rate(count, lambda: deque(map(store.replay, range(streams)), 0)))
        verified = [rate(count, store.store.verify)] if kind is Cenotaph else []
        store.reopen()
        rates += rate(streams * len(payloads), lambda: write(appends, appends + 1)), *verified
        store.close()
    return rates


def _write(store, number, count, barrier):
    store.open()
    store.append(number, 0, DATA[:1])
    barrier.wait()
    for version in range(1, count + 1):
        store.append(number, version, DATA[:1])
    barrier.wait()
    store.close()


def in_processes(kind, url):
    count, barrier = round(SCALE * 300), multiprocessing.Barrier(PROCESSES + 1)
    with tempfile.TemporaryDirectory() as folder:
        store = kind(Path(folder), url)
        store.close()
        workers = [multiprocessing.Process(target=_write, args=(store, n, count, barrier)) for n in range(PROCESSES)]
        for worker in workers:
            worker.start()
        barrier.wait(60)
        measured = rate(PROCESSES * count, lambda: barrier.wait(300))
        for worker in workers:
            worker.join()
    return measured


def report(databases):
    def beside(ours, theirs):
        return f"{ours:,.0f} ({ours / theirs:.1f})"

    print("| Events/s (ratio to the peer) | Database | Append | First read | Cold append | Verify |")
    print("|---|---|--:|--:|--:|--:|")
    for database, new_database in databases.items():
        for name, shape in SHAPES.items():
            (*ours, verified), theirs = (measure(kind, new_database(), *shape) for kind in (Cenotaph, Peer))
            print(f"| {name} | {database} | {' | '.join(map(beside, ours, theirs))} | {verified:,.0f} |", flush=True)
        rates = (in_processes(kind, new_database()) for kind in (Cenotaph, Peer))
        print(f"| {PROCESSES} processes, single appends | {database} | {beside(*rates)} | | | |", flush=True)
