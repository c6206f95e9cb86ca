"""Server-sent events."""

import json
import threading
import time
from contextlib import ExitStack, contextmanager

from cenotaph import NewEvent, Store
from cenotaph.service.api import watching
from tests.service.running import running

REGISTRY = """
from cenotaph import Registry, Step
registry = Registry(Step("Order", 1, to="Line", each="lines", rename={"lines": "sku"}))
"""


def said(data, subject="ada"):
    return NewEvent("Said", data, subject=subject)


@contextmanager
def listening(http, tenant, method="GET", **options):
    """The messages that have data, each as its name, its id and that data."""

    def messages(lines):
        fields = {}
        for line in lines:
            if line:
                name, _, fields[name] = line.partition(": ")
                continue
            if "data" in fields:
                yield fields.get("event"), fields.get("id"), json.loads(fields["data"])
            fields = {}

    with http.stream(method, f"{tenant.api}/events/live", **options) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield messages(response.iter_lines())


def until(condition):
    while not condition():
        time.sleep(0.01)


def test_it_catches_up_goes_live_delivers_tombstones_and_resumes(tenant):
    store, http = tenant.store, tenant.http("writer", "reader")
    store.append("s", [said("one\n\nid: 9", "bob"), said("other")])

    with listening(http, tenant, "POST", json={"subject": "bob"}) as messages:
        _, first, event = next(messages)
        assert (event["data"], first) == ("one\n\nid: 9", str(event["position"]))
        store.append("s", [said("two", "bob")])
        assert next(messages)[2]["data"] == "two"
        erasure = store.forget("ada", reason="Asked")
        name, at, tombstone = next(messages)
        assert (name, at, tombstone["tombstone"]["cause"]) == (None, str(erasure.position), "forget")

    with listening(http, tenant, params={"after": 0, "type": ["Said", "Done"]}, headers={"Last-Event-ID": first}) as it:
        assert [(event["type"], event.get("erased")) for _, _, event in (next(it) for _ in range(3))] == [
            ("Said", True),
            ("Said", None),
            ("$removal", None),
        ]


def test_what_is_wrong_from_the_start_is_an_ordinary_error(tenant):
    http, url = tenant.http("reader"), f"{tenant.api}/events/live"

    assert http.get(url, headers={"Last-Event-ID": "abc"}).status_code == 422
    assert http.get(url, params={"after": 10**9}).status_code == 422
    assert http.get(url, params={"subject": "ada"}).status_code == 422


def test_it_ends_when_its_token_is_revoked(service, tenant):
    tokens = tenant.store.governance.tokens
    issued = tokens.issue("bot", ["reader"], actor="olga")

    with listening(service.http(issued.secret), tenant) as messages:
        tokens.revoke(issued.id, actor="olga")
        tenant.store.append("s", [said("too late")])
        [(name, _, problem)] = messages

    assert (name, problem["status"]) == ("problem", 401)


def test_idle_listeners_hold_no_thread_and_are_forgotten_when_they_leave(service, tenant):
    """There are more of them than the service has threads, or connections to its database."""
    http, count = tenant.http("writer", "reader"), 60

    def waiting():
        return watching._watches[service.app.state.replica.served(tenant.name).store].waiting

    with ExitStack() as stack:
        listeners = [stack.enter_context(listening(http, tenant))]
        http.post(f"{tenant.api}/events/changes", json={"wait": 0.001})
        threads = threading.active_count()
        listeners += [stack.enter_context(listening(http, tenant)) for _ in range(count - 1)]
        until(lambda: waiting() == count)
        assert threading.active_count() < threads + 5
        http.post(
            f"{tenant.api}/events", json={"stream": "s", "events": [{"type": "Said", "subject": None, "data": 1}]}
        )
        assert [next(each)[2]["data"] for each in listeners] == [1] * count

    until(lambda: waiting() == 0)


def test_the_pieces_of_a_split_event_resume_together_and_a_stop_ends_the_stream(tmp_path):
    home = tmp_path / "home"
    Store.create(home).close()
    (home / "live_orders.py").write_text(REGISTRY)
    settings = home / "cenotaph.toml"
    settings.write_text(f'registry = "live_orders:registry"\npython_path = ["."]\n{settings.read_text()}')

    with running(home) as service:
        tenant = service.tenant()
        order = NewEvent("Order", {"lines": ["a", "b"]}, subject="ada", schema_version=1)
        position = tenant.store.append("s", [order]).position
        with listening(tenant.http("reader"), tenant) as messages:
            pieces = [next(messages), next(messages)]
            service.server.should_exit = True
            [(name, _, problem)] = messages

    assert [(int(at), event["data"]["sku"]) for _, at, event in pieces] == [(position - 1, "a"), (position, "b")]
    assert [event["id"] for _, _, event in pieces] != [pieces[1][2]["record_id"]] * 2
    assert (name, problem["status"]) == ("problem", 503)
