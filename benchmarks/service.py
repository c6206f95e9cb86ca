"""The service beside the library, on the rows of `versus`. It runs in a process of its own, on loopback.

The time is all that a caller waits: the client's encoding, HTTP, authentication and the commit.
"""

import subprocess
import sys

from benchmarks.contenders import Cenotaph
from benchmarks.versus import measure
from cenotaph.client import Client

_LIMITS = "\n[service.limits]\nrate = 1000000\n"


class Served(Cenotaph):
    def __init__(self, folder, url):
        super().__init__(folder / "served", url)
        with self.store as store:
            self._token = store.governance.tokens.issue("bench", ["writer", "reader"], actor="operator").secret
        with (self.home / "cenotaph.toml").open("a") as settings:
            settings.write(_LIMITS)
        self.open()

    def open(self):
        command = [sys.executable, "-m", "cenotaph", "--home", self.home, "serve", "--port", "0"]
        self._server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        self.store = Client(self._server.stdout.readline(), self._token)
        # The service opens a tenant at its first request, where the library does so beforehand.
        self.store.governance.position()

    def close(self):
        self.store.close()
        with self._server:
            self._server.terminate()


def report(databases, runs=3):
    print("| Events/s | Database | Service | Library | Ratio |\n|---|---|--:|--:|--:|")
    for database, new_database in databases.items():
        for name, served, direct in measure(new_database, runs, (Served, Cenotaph)):
            print(f"| {name} | {database} | {served:,.0f} | {direct:,.0f} | {served / direct:.2f} |", flush=True)
