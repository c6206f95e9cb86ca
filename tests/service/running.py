"""A real service on loopback, in a thread of the test's own process."""

import itertools
import ssl
import threading
from contextlib import ExitStack, contextmanager
from textwrap import dedent

import httpx

from cenotaph import Store
from cenotaph.service.server import Server

_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Never used. Without one, each client would load the system's certificates."""


def http(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=60, verify=_TLS, trust_env=False)


class Tenant:
    def __init__(self, service, name, policies):
        self._service, self.name, self.api = service, name, f"/v1/tenants/{name}"
        self.store = service.keep(Store.open(service.home, tenant=name))
        self.store.add_tenant(policies)

    def token(self, *roles, name=None, kind=None):
        """By default its holder is named after the roles, as in `writer-reader`."""
        return self.store.governance.tokens.issue(name or "-".join(roles), roles, actor="operator", kind=kind).secret

    def http(self, *roles, **holder):
        return self._service.http(self.token(*roles, **holder))


class Service:
    def __init__(self, home, server, stack):
        self.home, self.server, self.url, self.app, self.keep = (
            home,
            server,
            server.url,
            server.app,
            stack.enter_context,
        )
        self._stack, self._numbers = stack, itertools.count(1)

    def tenant(self, policies="embedded", name=None):
        return Tenant(self, name or f"team-{next(self._numbers)}", policies)

    def http(self, token=None):
        client = http(self.url, token)
        self._stack.callback(client.close)
        return client


@contextmanager
def running(home):
    """It does no background work, so that a test sees only what it did. `app.state.chores.round` does some."""
    server = Server(home, "127.0.0.1", 0)
    chores = server.app.state.chores
    chores.start = chores.stop = lambda: None
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        with ExitStack() as stack:
            service = Service(home, server, stack)
            service.http().get("/healthz").raise_for_status()
            yield service
    finally:
        server.should_exit = True
        thread.join()


def configure(home, settings):
    with (home / "cenotaph.toml").open("a") as file:
        file.write(f"\n{dedent(settings)}")


def said(subject="ada", text="I live in Ghent", stream="chat", **more):
    """The body of an append."""
    return {"stream": stream, "events": [{"type": "Said", "data": {"text": text}, "subject": subject, **more}]}
