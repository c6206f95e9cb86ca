"""The service beside the library, on the rows of `versus`, and then on a small and a large log.

It runs in a process of its own, on loopback. The time is all that a caller waits: the client's encoding, HTTP,
authentication and the commit.
"""

import subprocess
import sys
from collections import deque
from contextlib import ExitStack, closing, contextmanager

from benchmarks import scale
from benchmarks.contenders import Cenotaph
from benchmarks.scale import seconds
from benchmarks.versus import DATA, STREAM, measure
from cenotaph.client import Client

_LIMITS = "\n[service.limits]\nrate = 1000000\n"


@contextmanager
def serving(home):
    """Yield the URL of `cenotaph serve`."""
    command = [sys.executable, "-m", "cenotaph", "--home", home, "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


class Served(Cenotaph):
    def __init__(self, folder, url, streams=0):
        super().__init__(folder / "served", url)
        with self.store as store:
            for stream in range(streams):
                self.append(stream, 0, DATA)
            self._token = store.governance.tokens.issue("bench", ["writer", "reader"], actor="operator").secret
        with (self.home / "cenotaph.toml").open("a") as settings:
            settings.write(_LIMITS)
        self.open()

    def open(self):
        self._running = ExitStack()
        url = self._running.enter_context(serving(self.home))
        self.store = self._running.enter_context(Client(url, self._token))
        # The service opens a tenant at its first request, where the library does so beforehand.
        self.store.governance.position()

    def close(self):
        self._running.close()


def at_size(folder, url, size):
    """Yield each row's name and figure, for a log of `size` events in streams of 100, each about one person."""
    streams = size // STREAM

    def latency(work, runs=50):
        return f"{1000 * seconds(work, runs):,.1f} ms"

    with closing(Served(folder, url, streams)) as served:
        client, half = served.store, min(50, streams // 2)
        yield "Read one stream of 100, first time", latency(served.replay, half)
        yield (
            "Read one person's 100 events, first time",
            latency(lambda n: deque(client.read_all(subject=f"person-{half + n}"), 0), half),
        )
        yield "Read the whole log", f"{size / seconds(lambda _: deque(client.read_all(), 0)):,.0f}/s"
        yield "Append one event", latency(lambda n: served.append(0, STREAM + n, DATA[:1]))
        yield "Append 100 events, for a new person", latency(lambda n: served.append(streams + n, 0, DATA))


def report(databases, runs=7):
    print("| Events/s | Database | Service | Library | Ratio |\n|---|---|--:|--:|--:|")
    for database, new_database in databases.items():
        for name, served, direct in measure(new_database, runs, (Served, Cenotaph)):
            print(f"| {name} | {database} | {served:,.0f} | {direct:,.0f} | {served / direct:.2f} |", flush=True)
    print()
    scale.report(databases, at_size, "Over HTTP")
