"""What holds for every route, worked out from the route table so that no new one is missed."""

import asyncio
import re

import pytest
from fastapi.routing import iter_route_contexts

from cenotaph import NewEvent
from cenotaph.governance.credentials import ROLES
from cenotaph.service import api
from cenotaph.service.access import Caller, Needs
from cenotaph.service.admission import Admission
from tests.governance.asking import mail

OPEN = {
    "/",
    "/openapi.json",
    "/healthz",
    "/readyz",
    "/metrics",
    "/console",
    "/console/",
    "/console/sign-in",
    "/console/static/{name}",
    "/console/oidc/start",
    "/console/oidc/callback",
}


def guards(dependant):
    own = [dependant.call] if isinstance(dependant.call, Needs) else []
    return own + [guard for each in dependant.dependencies for guard in guards(each)]


@pytest.fixture(scope="module")
def table(service):
    """Each route's method, path and permissions."""
    routes = [route for route in iter_route_contexts(service.app.routes) if route.path_format not in OPEN]
    assert [route.path for route in routes if len(guards(route.dependant)) != 1] == []
    needs = [(it, guards(it.dependant)[0]) for it in routes] + [(it, it.endpoint.needs) for it in api.ROUTES]
    assert len(needs) > 80
    return [(method, it.path_format, guard.permissions) for it, guard in needs for method in it.methods - {"HEAD"}]


@pytest.fixture(scope="module")
def north(service):
    return service.tenant()


def send(client, method, path, tenant, number=1):
    url = re.sub(r"\{\w+\}", str(number), path.replace("{tenant}", tenant.name))
    return client.request(method, url, json={} if method != "GET" else None)


@pytest.mark.parametrize("token", [None, "cnt_{}_" + "0" * 64, "cnt_nobody_0", "a.b.c"])
def test_every_route_refuses_a_missing_or_unknown_token(service, table, north, token):
    client = service.http(token and token.format(north.name))
    for method, path, _ in table if token is None or "{}" in token else table[::20]:
        answer = send(client, method, path, north)
        if path.startswith("/console"):
            assert (answer.status_code, answer.headers["location"].partition("?")[0]) == (303, "/console/sign-in"), path
        else:
            assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer"), path


def test_every_route_refuses_each_wrong_role(service, table, north):
    tokens = [*map(north.token, ROLES), north.token("approver", name="bot", kind="agent")]
    size, refused = north.store.governance.position(), set()
    for token in tokens:
        caller, client = Caller(asyncio.run(Admission.of_token(service.app.state.replica, token))), service.http(token)
        for method, path, permissions in table:
            if permissions and not any(map(caller.may, permissions)):
                assert send(client, method, path, north).status_code == 403, (path, caller.roles)
                refused.add((method, path))

    assert north.store.governance.position() == size
    assert {path.partition("{tenant}")[2] for method, path, _ in table if (method, path) not in refused} == {
        "/",
        "/caller",
        "/head",
        "/sign-out",
        "/{_rest}",
    }


def test_every_route_refuses_another_tenants_token(service, table, north):
    south, size = service.tenant().http(*ROLES), north.store.governance.position()
    for method, path, _ in table:
        if "{tenant}" in path:
            assert send(south, method, path, north).status_code == 403, path

    assert {path for _, path, _ in table if "{tenant}" not in path} == {"/v1/traces", "/v1/logs"}
    assert north.store.governance.position() == size


@pytest.mark.parametrize("role", ["admin", "writer"])
def test_no_route_shows_these_roles_other_peoples_plaintext(service, table, tenant, role):
    store = tenant.store
    store.append("marta's chat", [NewEvent("Said", {"text": "Ghent"}, subject="marta@example.org", actor="velde")])
    store.append("gone", [NewEvent("Said", {}, subject="ada")])
    intent = mail(store.governance, actor="velde", body="Ghent").position
    erasure = store.forget("ada", reason="Ghent", actor="velde").position
    token, shown = tenant.token(role), 0
    caller, client = Caller(asyncio.run(Admission.of_token(service.app.state.replica, token))), service.http(token)
    for method, path, permissions in table:
        for number in (intent, erasure) if not permissions or any(map(caller.may, permissions)) else ():
            answer = send(client, method, path, tenant, number)
            shown += answer.is_success
            assert not re.search("(?i)marta|ghent|velde", answer.text), path

    assert shown > 5
