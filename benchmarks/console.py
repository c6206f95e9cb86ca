"""Each page of the console on a small and a large log, over loopback."""

import re

from benchmarks import scale
from benchmarks.scale import seconds
from benchmarks.versus import STREAM
from cenotaph import Intent, Store
from cenotaph.agents import Transcript
from cenotaph.agents import vocabulary as v
from cenotaph.service.console import sample
from tests.service.console.visiting import Visitor
from tests.service.running import running

EVENTS_A_REQUEST = 1000
WAITING = 50


def fill(store, size):
    """Runs of 100 events. The register and the inbox grow with the log, and only the latest requests stay open."""
    register, governance = store.privacy.requests, store.governance
    for n in range(size // STREAM):
        run = Transcript(subject=f"person-{n}")
        run.add(v.RunStarted())
        for turn in range(STREAM - 1):
            run.add(v.Message(role="assistant" if turn % 2 else "user", message={"content": "Where is my order?"}))
        store.append(f"run-{n}", run.events)
        if n * STREAM % EVENTS_A_REQUEST == 0:
            request = register.open("access", f"person-{n}", actor="officer")
            intent = governance.propose(Intent("pay", actor="bot", subject=f"person-{n}", arguments={"n": n}))
            if n * STREAM < size - WAITING * EVENTS_A_REQUEST:
                register.complete(request.number, actor="officer")
                governance.deny(intent.id, actor="approver", reason="no")
    tokens = sample.fill(store)
    store.checkpoint()
    return tokens[max(sample.STAFF, key=lambda name: len(sample.STAFF[name]))]


def measure(folder, url, size):
    """Yield each page's name and time. It follows the links, and takes the first page of each kind."""
    with Store.create(folder / "home", db=url) as store:
        token = fill(store, size)
    with running(folder / "home") as service:
        visitor = Visitor(service, token)

        def latency(work, runs=5):
            return f"{1000 * seconds(lambda _: work().raise_for_status(), runs):,.0f} ms"

        def posting(**fields):
            action, data = visitor.form(**fields)
            return lambda: visitor.http.post(action, data=data)

        waiting, seen = [visitor.page.path], set()
        while waiting:
            address = waiting.pop(0)
            kind = re.sub(r"[0-9a-f-]{36}|\d+", "N", address.removeprefix(f"{visitor.root}/"))
            if kind not in seen and "start=" not in kind:
                seen.add(kind)
                page = visitor.open(address)
                waiting += [page.path + link if link[0] == "?" else link for link in page.links if link[0] != "#"]
                yield f"`{kind}`", latency(lambda address=address: visitor.http.get(address))
        visitor.open(f"{visitor.look_up('person-1').path}/forget")
        yield "A forget's preview, 100 events", latency(posting(reason="asked"))
        yield "The same with mentions, which searches the log", latency(posting(reason="asked", mentions="Zebedee"), 1)
        visitor.open("verification")
        yield "Verifying the whole log", latency(posting(), 1)


def report(databases):
    scale.report(databases, measure, "Page")
