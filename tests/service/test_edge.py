"""Limits, errors, metrics and logs."""

import json
import logging
import math
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cenotaph import InputError, NewEvent, Store
from cenotaph.errors import AccessDeniedError, DatabaseUnavailableError
from cenotaph.log.writer import Writer
from cenotaph.service import admission, connections, limits, turns
from cenotaph.service.telemetry import JsonLines
from tests.servers import wait_until
from tests.service.running import configure, running, said


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    home = tmp_path_factory.mktemp("strict") / "home"
    Store.create(home).close()
    configure(home, "[service.limits]\nbody_bytes = 2000\ndepth = 10\n[service.tenants.slow]\nrate = 0.001\nburst = 3")
    with running(home) as service:
        yield service


def problem(answer):
    assert answer.headers["content-type"] == "application/problem+json"
    assert answer.json()["status"] == answer.status_code
    return answer.status_code, answer.json()["error"]


def test_a_body_that_is_too_large_or_too_deep_is_refused(strict):
    tenant = strict.tenant()
    writer, url, deep = tenant.http("writer"), f"{tenant.api}/events", json.loads("[" * 7 + "]" * 7)

    assert problem(writer.post(url, json=said(text="x" * 2000))) == (413, "TooLargeError")
    assert problem(writer.post(url, content=iter([b" " * 1500] * 2))) == (413, "TooLargeError")
    assert problem(writer.post(url, content=json.dumps(said(text=deep)), headers={"Content-Type": "text/plain"})) == (
        422,
        "InputError",
    )
    assert problem(strict.http().post(url, json=said(text="x" * 2000))) == (401, "AuthenticationError")
    assert tenant.store.version("chat") == 0
    assert writer.post(url, json=said(text=deep[0])).is_success


def depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, inner), default=0) if isinstance(value, dict | list) else 0


TEXT = st.text('[]{}"\\é\x01', max_size=4)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.recursive(TEXT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3)))
def test_nesting_is_counted_outside_strings_alone(value):
    raw = json.dumps([value], ensure_ascii=False).encode()
    limits.check_depth(raw, depth([value]))
    with pytest.raises(InputError):
        limits.check_depth(raw, depth(value))


def test_a_tenant_over_its_rate_slows_nobody_else(strict):
    slow, other = strict.tenant(name="slow"), strict.tenant()
    client = slow.http("writer")
    for _ in range(5):
        strict.http("cnt_slow_00").get(f"{slow.api}/head")

    assert client.post(f"{slow.api}/events", json=said(text="x" * 2000)).status_code == 413
    answers = [client.get(f"{slow.api}/head") for _ in range(3)]

    assert [each.status_code for each in answers] == [200, 200, 429]
    assert (problem(answers[2])[1], int(answers[2].headers["retry-after"]) > 1) == ("RateLimitedError", True)
    assert other.http("writer").get(f"{other.api}/head").is_success


def test_a_tenant_whose_appends_hang_has_a_bounded_backlog_and_holds_up_nobody_else(strict, monkeypatch):
    stuck, other = strict.tenant(), strict.tenant()
    writer, neighbour = stuck.http("writer"), other.http("writer")
    body, waiting = json.dumps(said()), turns.ORDINARY.store + 1
    monkeypatch.setattr(limits, "_BODIES_AT_ONCE", 0)
    monkeypatch.setattr(limits, "_LEAST_BACKLOG", waiting * len(body))
    go, append = threading.Event(), Writer.append
    monkeypatch.setattr(
        Writer, "append", lambda it, *given: (it._log.tenant == other.name or go.wait()) and append(it, *given)
    )

    with ThreadPoolExecutor(waiting + 1) as pool:
        answers = [pool.submit(writer.post, f"{stuck.api}/events", content=body) for _ in range(waiting + 1)]
        try:
            assert problem(next(as_completed(answers, 60)).result()) == (429, "RateLimitedError")
            assert neighbour.post(f"{other.api}/events", content=body).is_success
        finally:
            go.set()

    assert stuck.store.version("chat") == waiting
    assert writer.post(f"{stuck.api}/events", content=body).is_success


def test_a_token_that_is_revoked_while_its_body_arrives_does_nothing(service, tenant, monkeypatch):
    tokens, checked = tenant.store.governance.tokens, []
    issued = tokens.issue("bot", ["writer"], actor="olga")
    monkeypatch.setattr(limits, "check_size", lambda *_: checked.append(True))

    def body():
        yield b" "
        wait_until(lambda: checked)
        tokens.revoke(issued.id, actor="olga")
        yield json.dumps(said()).encode()

    assert service.http(issued.secret).post(f"{tenant.api}/events", content=body()).status_code == 401
    assert tenant.store.version("chat") == 0


def test_a_token_in_steady_use_is_still_checked_on_every_request(service, tenant, monkeypatch):
    monkeypatch.setattr(admission, "_REGULAR_SECONDS", 600)
    tokens, lanes, run = tenant.store.governance.tokens, [], turns.Turns.run
    monkeypatch.setattr(turns.Turns, "run", lambda *given: lanes.append(given[2]) or run(*given))
    issued = tokens.issue("bot", ["writer"], actor="olga")
    client, url = service.http(issued.secret), f"{tenant.api}/events"

    assert [client.post(url, json=said()).status_code, client.get(url).status_code] == [200, 403]
    assert lanes == [turns.AUTHENTICATION, turns.ORDINARY, turns.ORDINARY]
    tokens.revoke(issued.id, actor="olga")
    assert [client.post(url, json=said()).status_code for _ in range(2)] == [401, 401]
    assert (lanes[-1], tenant.store.version("chat")) == (turns.AUTHENTICATION, 1)


def test_connections_without_a_caller_are_bounded_and_give_way(strict, monkeypatch):
    def stranger(sent):
        made = strict.keep(socket.create_connection(("127.0.0.1", int(strict.url.rpartition(":")[2])), 60))
        made.sendall(sent)
        return made

    def ended(connection):
        with suppress(ConnectionError):
            while connection.recv(4096):
                pass
        return True

    tenant, unfinished = strict.tenant(), b"GET /healthz HTTP/1.1\r\nX-Long: "
    with suppress(ConnectionError):
        assert ended(stranger(unfinished + b"x" * 2**20))
    with tenant.http("reader").stream("GET", f"{tenant.api}/events/live") as live:
        monkeypatch.setattr(strict.server.connections, "most", len(strict.server.server_state.connections) + 1)
        held = [stranger(unfinished) for _ in range(strict.server.connections.most + 1)]
        assert ended(held[0])
        assert tenant.http("writer").post(f"{tenant.api}/events", json=said()).is_success
        monkeypatch.setattr(connections, "IDLE_SECONDS", 0)
        strict.server.servers[0].get_loop().call_soon_threadsafe(strict.server.connections.sweep)
        assert ended(held[-1])
        tenant.store.append("chat", [NewEvent("Later", 1, subject=None)])
        assert any("Later" in line for line in live.iter_lines())


@pytest.mark.parametrize(
    "body",
    [
        said() | {"Marta Velde": 1},
        said() | {"expected_version": "Marta"},
        said(type="Marta Velde"),
        said(purpose="Marta Velde"),
        said(stream="#Marta"),
        said(subject={"Marta": 1}),
        said(parts=[{"subject": "Marta", "paths": [["Marta"]]}]),
        b'{"stream": "Marta',
        b"Marta \xff",
        json.dumps(said("Marta")).encode("utf-16"),
        {"stream": "Marta", "events": [said(id=str(uuid4()), text=n)["events"][0] for n in (1, math.nan)]},
    ],
)
def test_an_error_repeats_nothing_that_was_sent(service, writer, body):
    client, url = writer
    answer = client.post(url, content=body if isinstance(body, bytes) else json.dumps(body))

    assert problem(answer) == (422, "InputError")
    assert "Marta" not in answer.text


@pytest.fixture(scope="module")
def writer(service):
    tenant = service.tenant()
    return tenant.http("writer"), f"{tenant.api}/events"


def test_an_error_has_what_its_class_has(writer):
    client, url = writer
    answer = client.post(url, json=said() | {"expected_version": 7})

    assert (problem(answer), answer.json()["expected"], answer.json()["actual"]) == ((409, "StaleStreamError"), 7, 0)
    assert problem(client.get("/Marta")) == (404, "NotFoundError")
    assert [problem(each)[0] for each in (client.delete(url), client.post(f"{url}/"))] == [405, 404]
    assert "line 2, column 1" in client.post(url, content=b"{\n,}").text


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (KeyError, (500, "CenotaphError")),
        (DatabaseUnavailableError, (503, "DatabaseUnavailableError")),
        (AccessDeniedError, (503, "UnavailableError")),
    ],
)
def test_neither_answer_nor_log_nor_metrics_have_callers_text(service, tenant, caplog, monkeypatch, failure, expected):
    def fail(*_, **__):
        logging.getLogger("library").warning("about %s", "Marta")
        logging.getLogger("cenotaph").warning("it failed: %s", failure("Marta"))
        raise failure("Marta")

    client = tenant.http("writer", name="Marta's bot")
    monkeypatch.setattr("cenotaph.log.writer.Writer.append", fail)
    with caplog.at_level(logging.INFO, "cenotaph"):
        answers = [
            client.get("/Marta?Marta"),
            client.post(f"{tenant.api}/events", json=said("Marta", "Marta", "Marta")),
        ]
        request = answers[1].headers["x-request-id"]
        wait_until(lambda: any(getattr(each, "fields", {}).get("id") == request for each in caplog.records))

    lines, metrics = [*map(JsonLines().format, caplog.records)], client.get("/metrics").text
    last = json.loads(lines[-1])
    assert problem(answers[1]) == expected
    assert "Marta" not in "".join([answers[1].text, metrics, *lines])
    assert (last["route"], last["tenant"], last["error"]) == (
        "/v1/tenants/{tenant}/events",
        tenant.name,
        failure.__name__,
    )
    assert f'method="POST",route="/v1/tenants/{{tenant}}/events",status="{expected[0]}"' in metrics
    assert tenant.name not in metrics


def test_a_policy_set_without_the_services_roles_lets_nobody_in(service, tenant, tmp_path):
    admin = tenant.http("admin")
    (tmp_path / "schema.toml").write_text("")
    (tmp_path / "all.cedar").write_text('@id("all") permit (principal, action, resource);')
    tenant.store.governance.activate(tmp_path, actor="olga")

    answer = admin.get(f"{tenant.api}/head")

    assert (problem(answer), "policy activate" in answer.text) == ((403, "ForbiddenError"), True)


def test_what_needs_no_token_needs_no_other_host(service):
    client = service.http()

    assert [client.get(path).status_code for path in ("/openapi.json", "/docs", "/redoc")] == [200, 404, 404]
    assert [client.get(path).text for path in ("/healthz", "/readyz")] == ["ok", "ready"]
    assert client.get("/", follow_redirects=True).url.path == "/console/sign-in"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("[service]\nlimit = 3", "unknown field `limit`"),
        ("[service.limits]\nrate = 0", "limits.rate"),
        ("[service.tenants.Trial]\nrate = 1", "lower-case letters"),
        ("[service]\nurl = 'http://cenotaph.example.org'", "must be an https:// URL"),
        ("[service.oidc]\nissuer = 'http://127.0.0.1:1'", "`audience`"),
        ("registry = 'missing:models'", "missing:models cannot be loaded"),
        ("[placement]\nsouth = 'nowhere'", "places the tenant south"),
        ("[placement]\nsouth = '../other'", "has no such tenant"),
        ("[placement]\ndefault = '../other'", "has a log in this one too"),
    ],
)
def test_a_wrong_setting_is_named(local_site, settings, cause, monkeypatch):
    monkeypatch.setattr("cenotaph.service.telemetry.log_to_standard_error", lambda: None)
    local_site.create().close()
    if "other" in settings:
        Store.create(local_site.folder / "other").close()
    configure(local_site.home, settings)

    assert cause in local_site.cli("serve", "--port", 0, code=2).stderr
