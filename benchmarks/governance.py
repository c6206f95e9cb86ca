"""From a proposal to its durable decision, on a new log and on one with history."""

import random
import statistics
import tempfile
import time
from pathlib import Path

from cenotaph import Intent, Store

RESOURCES, ACTORS, SUBJECTS, BATCH = 1000, 8, 100, 100
ACTIONS = {"update": 8, "inspect": 6, "scale": 3, "delete": 2, "send_email": 1}


def furnish(governance):
    for n in range(ACTORS):
        governance.register(f"actor-{n}", "agent" if n else "person", trust=10 * n, actor="admin")
    for n in range(RESOURCES):
        needs = [f"server-{n - n % 10}"] if n % 10 else []
        facts = {"capacity": 50, "load": n % 100}
        governance.declare(f"server-{n}", subject=None, owner="actor-0", facts=facts, depends_on=needs)


def intents(rng, count):
    """A mix that is allowed, denied, escalated and arbitrated under the default policies."""
    return [
        Intent(
            action,
            actor=f"actor-{rng.randrange(ACTORS)}",
            subject=f"user-{rng.randrange(SUBJECTS)}",
            resources=[f"server-{rng.randrange(RESOURCES)}"],
            arguments={"capacity": rng.randrange(100), "ticket": rng.getrandbits(48)},
        )
        for action in rng.choices(list(ACTIONS), list(ACTIONS.values()), k=count)
    ]


def timed(work, items):
    seconds = []
    for item in items:
        start = time.perf_counter()
        work(item)
        seconds.append(time.perf_counter() - start)
    return seconds


def latencies(governance, rng, count):
    """The median and the 99th percentile, in milliseconds."""
    centiles = statistics.quantiles(timed(governance.propose, intents(rng, count)), n=100)
    return 1000 * centiles[49], 1000 * centiles[98]


def measure(database, singles, history):
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder, Store.create(Path(folder, "home"), db=database) as store:
        governance = store.governance
        furnish(governance)
        # Making a subject's key is a cost of their first event, and not of deciding.
        governance.propose_all(Intent("inspect", actor="actor-0", subject=f"user-{n}") for n in range(SUBJECTS))
        new = latencies(governance, rng, singles)
        batches = timed(governance.propose_all, (intents(rng, BATCH) for _ in range(history // BATCH)))
        return *new, *latencies(governance, rng, singles), BATCH * len(batches) / sum(batches)


def report(databases, singles=2000, history=20_000):
    after = f"after {history:,} decisions"
    print(f"| Database | p50, new log | p99, new log | p50 {after} | p99 {after} | Decisions/s in batches of {BATCH} |")
    print("|---|--:|--:|--:|--:|--:|")
    for database, new_database in databases.items():
        *milliseconds, rate = measure(new_database(), singles, history)
        print(f"| {database} | {' | '.join(f'{each:.2f} ms' for each in milliseconds)} | {rate:,.0f} |", flush=True)
