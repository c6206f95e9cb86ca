"""A store that has been in use: many people, and many of each thing that officers and approvers leave behind."""

import statistics
import tempfile
import time
from collections import deque
from datetime import date
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.scale import seconds
from benchmarks.shapes import SCALE
from benchmarks.versus import DATA
from cenotaph import Intent, NewEvent, Rule, Store
from cenotaph.proofs import trust

COUNT = round(500 * SCALE)
"""Of holds, tokens, requests, links, waiting intents and erasures."""
PEOPLE, LONG = 20 * COUNT, 200 * COUNT
WHY = {"reason": "asked", "actor": "officer"}


def said(person, kind="Said"):
    return NewEvent(kind, DATA[0], subject=person)


def fill(store):
    governance, desk = store.governance, store.privacy
    desk.recipients.add("billing", actor="officer", purposes=["billing"])
    desk.retention.set([Rule(type="Pinged", keep_days=1)], **WHY)
    store.append("expired", [said("regular", "Pinged")] * PEOPLE)
    for start in range(0, PEOPLE, 100):
        store.append_many({f"chat-{n}": [said(f"person-{n}")] * 3 for n in range(start, start + 100)})
        store.append("long", [said("regular")] * (LONG * 100 // PEOPLE))
    desk.correct(store.append("long", [said("regular", "Rare")]).position, {"turn": 1}, **WHY)
    with patch("time.time_ns", lambda real=time.time_ns: real() + 2 * 86_400 * 10**9):
        desk.retention.apply(actor="officer")
    people = (f"person-{n}" for n in range(PEOPLE))
    desk.forget_all([next(people) for _ in range(COUNT)], **WHY)
    desk.subjects.restrict(next(people), **WHY)
    for n in range(COUNT):
        governance.place_hold(next(people), **WHY)
        governance.tokens.issue(f"agent-{n}", ["reader"], actor="officer")
        governance.propose(Intent("pay", actor="bot", subject=next(people), arguments={"n": n}))
        desk.requests.open("access", next(people), actor="officer")
        desk.subjects.link(next(people), next(people), **WHY)


def rows(store, run):
    """Each row's name, its work, and for a rate the number of events."""
    governance, desk = store.governance, store.privacy
    last = f"person-{PEOPLE - 1 - run}"
    yield "`read_all()`", lambda: deque(store.read_all(), 0), 4 * PEOPLE + LONG
    yield "A long stream with a corrected event", lambda: deque(store.read("long"), 0), LONG
    yield "A stream whose events have expired", lambda: deque(store.read("expired"), 0), PEOPLE
    yield "The one event of a type in that long stream", lambda: deque(store.read("long", type="Rare"), 0), None
    yield "Subscribing to a short stream", lambda: deque(store.subscribe(stream="chat-1", follow=False), 0), None
    yield "`streams()`", lambda: deque(store.streams(), 0), None
    yield "`status()`", store.status, None
    yield "`erasures()`", store.erasures, None
    yield "`holds()`", governance.holds, None
    yield "`tokens.list()`", governance.tokens.list, None
    yield "`approvals()`", governance.approvals, None
    yield "`requests.list()`", desk.requests.list, None
    yield "`report()`", partial(desk.report, date(2020, 1, 1)), None
    yield "`privacy.find()`", partial(desk.find, "Zebedee", **WHY), 4 * PEOPLE + LONG
    yield "`retention.apply()`, with nothing due", partial(desk.retention.apply, actor="officer"), None
    yield "`forget()`", partial(store.forget, last, **WHY), None
    yield "`verify()`", store.verify, 4 * PEOPLE + LONG


def measure(home, url, runs=3):
    """Every call is the first of a newly opened store, which remembers no key and no signature."""
    with Store.create(home, db=url) as store:
        fill(store)
        names = [name for name, *_ in rows(store, 0)]
    for at, name in enumerate(names):
        times = []
        for run in range(runs):
            trust._signed.cache_clear()
            with Store.open(home) as store:
                _, work, count = [*rows(store, run)][at]
                times.append(seconds(lambda _, work=work: work()))
        median = statistics.median(times)
        yield name, f"{count / median:,.0f}/s" if count else f"{1000 * median:,.0f} ms"


def report(databases):
    with tempfile.TemporaryDirectory() as folder:
        columns = [dict(measure(Path(folder, name), new())) for name, new in databases.items()]
    print(f"| First call of a newly opened store | {' | '.join(databases)} |\n|---|{'--:|' * len(columns)}")
    for row in columns[0]:
        print(f"| {row} | {' | '.join(column[row] for column in columns)} |")
