"""What the client repeats, and where it lets its token go."""

import io
import json
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from cenotaph import InputError, Intent, NewEvent, UnavailableError
from cenotaph.client import Client, connection
from cenotaph.client.importing import IMPORT
from cenotaph.client.log import PAGE_EVENTS
from cenotaph.errors import AuthenticationError, ForbiddenError, TooLargeError
from cenotaph.importers import import_file
from tests.servers import write_certificate

LOSE = "the request is carried out, and its answer is lost"
SAID = NewEvent("Said", "hello", subject="ada")
INTENT = Intent("inspect", actor=None, subject="ada")


@contextmanager
def relaying(upstream, tls=None):
    """Stands between a client and the service. Each item of `script` is what happens to one request."""
    script, seen = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append((self.path, body))
            fate, answer = script.pop(0) if script else None, b"<html>"
            if fate in (None, LOSE):
                with closing(HTTPConnection(upstream.removeprefix("http://"))) as onward:
                    onward.request(self.command, self.path, body, dict(self.headers))
                    response = onward.getresponse()
                    answer = response.read()
                if fate == LOSE:
                    return
                fate = response.status, {}
            self.send_response(fate[0])
            for name, value in (fate[1] | {"Content-Length": len(answer)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST  # noqa: N815

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(url=url, script=script, seen=seen)
        server.shutdown()


@pytest.fixture
def relay(service):
    with relaying(service.url) as made:
        yield made


@pytest.fixture
def client(relay, tenant):
    with Client(relay.url, tenant.token("writer", "reader", name="bot")) as made:
        yield made


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(connection, "time", SimpleNamespace(sleep=taken.append))
    return taken


def test_an_append_whose_answer_is_lost_is_recorded_once_and_names_nothing(client, relay, tenant, pauses):
    client.append("s", [SAID])
    before = tenant.store.governance.position()
    relay.script += [LOSE, (502, {}), LOSE]

    done = client.append("s", [SAID] * 3, expected_version=1)

    assert (done.version, done.added, len(pauses)) == (4, 3, 3)
    assert len({body for _, body in relay.seen[1:]}) == 1
    assert [each.id for each in tenant.store.read("s", 1)] == done.ids
    assert tenant.store.governance.position() == before + 3


def test_an_import_whose_answer_is_lost_still_counts_what_it_added(client, relay, pauses, monkeypatch):
    def lose_the_first(operation, body=None):
        relay.script += [LOSE] * (operation is IMPORT and not body.dry_run and not pauses)
        return call(operation, body)

    def imported(*texts):
        lines = (json.dumps({"user_id": "ada", "messages": [{"role": "user", "content": it}]}) for it in texts)
        done = import_file(client, io.BytesIO("\n".join(lines).encode()))
        return done.events, done.already_present

    imported("old")
    call = client._connection.call
    monkeypatch.setattr(client._connection, "call", lose_the_first)

    assert (imported("old", "new"), len(pauses)) == ((1, 1), 1)


def test_a_page_that_was_long_on_its_way_does_not_outlast_an_erasure(client, tenant, monkeypatch):
    def overtaken(*given):
        monkeypatch.undo()
        page = client._connection.call(*given)
        tenant.store.forget("ada", reason="Asked")
        return page

    client.append("s", [SAID] * 3)
    monkeypatch.setattr(client._connection, "call", overtaken)

    assert [each.erased for each in client.read("s")][1:] == [True, True]


def test_what_is_not_idempotent_is_repeated_only_if_it_was_not_begun(client, relay, tenant, pauses):
    for fate in (LOSE, (503, {"Retry-After": "1"})):
        relay.script.append(fate)
        with pytest.raises(UnavailableError, match="may have been carried out"):
            client.governance.propose(INTENT)
    relay.script.append((429, {"Retry-After": "7"}))

    assert client.governance.propose(INTENT).status == "allowed"
    assert (pauses, len(relay.seen)) == ([7], 4)
    intents = tenant.store.read_all(type="$intent", control=True)
    assert [each.data["action"] for each in intents].count("inspect") == 2


def test_an_outcome_whose_answer_is_lost_is_recorded_once(client, relay, tenant, pauses, caplog):
    proposal = client.governance.propose(INTENT)
    with client.governance.redeem(client.governance.contract(proposal.id), "inspect"):
        relay.script.append(LOSE)

    assert (len(pauses), caplog.text) == (1, "")
    assert [each.kind for each in tenant.store.governance.explain(proposal.id).story][-2:] == ["redemption", "outcome"]


def test_it_gives_up_after_its_retries_or_if_told_to_wait_very_long(client, relay, pauses):
    relay.script += [(503, {})] * 6 + [(429, {"Retry-After": "3600"})]
    for _ in range(2):
        with pytest.raises(UnavailableError):
            client.version("s")

    assert (len(relay.seen), len(pauses)) == (7, 5)
    assert pauses == sorted(pauses)


def test_a_service_that_is_down_is_tried_again_even_for_an_intent(pauses):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{unheard.getsockname()[1]}", "cnt_north_00", retries=2)
        with client, pytest.raises(UnavailableError, match=r"cannot be reached$"):
            client.governance.propose(INTENT)

    assert len(pauses) == 2


def test_a_request_over_the_limit_is_refused_once_and_the_client_goes_on(connect, pauses):
    client = connect()
    with pytest.raises(TooLargeError, match="limit"):
        client.append("s", [NewEvent("Said", "x" * 2**23, subject=None)] * 3)

    with ThreadPoolExecutor(8) as pool:
        versions = pool.map(lambda _: client.append("s", [SAID]).version, range(24))
    assert (sorted(versions), pauses) == (list(range(1, 25)), [])


def test_pages_are_fetched_as_they_are_needed_and_no_url_has_a_name(client, relay, tenant):
    tenant.store.append("chat-ada", [SAID] * (PAGE_EVENTS + 1))

    def pages():
        return sum(path.endswith("/read") for path, _ in relay.seen)

    events = client.read("chat-ada", subject="ada")
    assert pages() == 0
    next(events)
    assert pages() == 1
    assert (len(list(events)), pages()) == (PAGE_EVENTS, 2)
    assert not any("ada" in path for path, _ in relay.seen)


def test_the_token_follows_no_redirect_and_takes_no_proxy_in_clear(service, relay, tenant, monkeypatch):
    with relaying(service.url) as elsewhere:
        monkeypatch.setenv("http_proxy", elsewhere.url)
        monkeypatch.setenv("no_proxy", "")
        relay.script += [(307, {"Location": elsewhere.url}), (200, {})]
        with Client(relay.url, tenant.token("reader")) as client:
            with pytest.raises(InputError, match="redirects"):
                client.version("s")
            with pytest.raises(UnavailableError, match="not answer as a Cenotaph service"):
                client.version("s")

        assert elsewhere.seen == []


def test_the_token_goes_only_to_a_certificate_that_is_trusted(service, tenant, tmp_path):
    write_certificate(tmp_path / "own.pem", tmp_path / "own.key")
    write_certificate(tmp_path / "other.pem", tmp_path / "other.key")
    tls, token = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), tenant.token("reader")
    tls.load_cert_chain(tmp_path / "own.pem", tmp_path / "own.key")

    with relaying(service.url, tls) as relay:
        with pytest.raises(InputError, match="no file of certificate authorities"):
            Client(relay.url, token, ca_file=tmp_path / "missing.pem")
        with Client(relay.url, token, ca_file=tmp_path / "other.pem") as client:
            with pytest.raises(InputError, match="not trusted"):
                client.version("s")
            assert relay.seen == []
        with Client(relay.url, token, ca_file=tmp_path / "own.pem") as client:
            assert client.version("s") == 0


@pytest.mark.parametrize(
    ("url", "token", "cause"),
    [
        ("http://service.invalid", "cnt_north_00", "never sent in clear"),
        ("http://localhost.invalid:8400", "cnt_north_00", "never sent in clear"),
        ("http://service.invalid\\@localhost", "cnt_north_00", "never sent in clear"),
        ("http://localhost@service.invalid", "cnt_north_00", "no password"),
        ("service.invalid:8400", "cnt_north_00", "https://HOST"),
        ("https://service.invalid:port", "cnt_north_00", "https://HOST"),
        ("https://service.invalid", "cnt_north_00\nsecret", "one line"),
        ("https://service.invalid", "a.jwt.token", "name the tenant"),
    ],
)
def test_a_wrong_url_or_token_is_refused_before_any_connection(url, token, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        Client(url, token)

    assert token not in str(refusal.value)


def test_a_token_acts_in_its_own_tenant_and_under_its_own_name(connect, service, tenant):
    client, other = connect(), service.tenant()
    client.close()
    client.append("s", [SAID])

    assert (client.tenant, client.actor, next(client.read("s")).actor) == (tenant.name, "bot", "bot")
    for call in (
        lambda: client.append("s", [NewEvent("Said", 1, subject="ada", actor="olga")]),
        lambda: client.governance.propose(Intent("inspect", actor="olga", subject=None)),
        lambda: connect("officer", name="olga").forget("ada", reason="Asked", actor="omar"),
        lambda: connect(tenant=other.name).version("s"),
    ):
        with pytest.raises(ForbiddenError):
            call()
    with pytest.raises(AuthenticationError), Client(service.url, f"cnt_{tenant.name}_00") as unknown:
        unknown.version("s")
    assert [each.data for each in client.read("s")] == ["hello"]
