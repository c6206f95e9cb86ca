"""The identity provider's tokens, and console sessions, across two replicas."""

import re
import time
from contextlib import ExitStack
from urllib.parse import parse_qsl, urlsplit

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from cenotaph import InputError, Store
from cenotaph.service import oidc, sessions
from cenotaph.service.server import Server
from cenotaph.service.settings import Oidc
from tests.service.provider import AUDIENCE, CLIENT, SECRET, Provider
from tests.service.running import configure, running, said


@pytest.fixture(scope="module")
def provider():
    with Provider() as made:
        yield made


@pytest.fixture(scope="module")
def replicas(provider, tmp_path_factory):
    home = tmp_path_factory.mktemp("oidc") / "home"
    Store.create(home).close()
    configure(home, f"[service.oidc]\nissuer = '{provider.url}'\naudience = '{AUDIENCE}'\nclient_id = '{CLIENT}'")
    with ExitStack() as stack:
        yield [stack.enter_context(running(home)) for _ in range(2)]


@pytest.fixture
def service(replicas, monkeypatch):
    monkeypatch.setenv("CENOTAPH_OIDC_SECRET", SECRET)
    return replicas[0]


def test_a_bearer_has_the_roles_and_the_one_tenant_of_its_claims(service, provider, tenant):
    def client(*roles, **claims):
        return service.http(provider.token(tenant=tenant.name, roles=roles, **claims))

    assert client("writer", "Marta's team", sub="bot").post(f"{tenant.api}/events", json=said()).is_success
    size = tenant.store.governance.position()
    assert client("writer", sub="bot").post(f"{tenant.api}/events/read", json={}).status_code == 403
    assert client("writer", sub="bot").get("/v1/tenants/default/head").status_code == 403
    assert client("guest").get(f"{tenant.api}/head").status_code == 403
    assert tenant.store.governance.position() == size
    assert next(tenant.store.read("chat")).actor == "bot"
    assert client("approver").get(f"{tenant.api}/approvals").is_success
    for machine in ({"azp": "bot"}, {"idtyp": "app"}):
        assert "An agent may not" in client("approver", sub="bot", **machine).get(f"{tenant.api}/approvals").text
    assert tenant.store.verify().records


def test_a_bearer_that_is_not_exactly_right_is_refused(service, provider, tenant):
    good = {"tenant": tenant.name, "roles": ["reader"]}
    claims = jwt.decode(provider.token(**good), options={"verify_signature": False})
    wrong = [
        {"aud": CLIENT},
        {"iss": "http://127.0.0.1:1"},
        {"exp": int(time.time()) - 120},
        {"exp": None},
        {"nbf": int(time.time()) + 600},
        {"sub": None},
        {"sub": " "},
        {"tenant": None},
        {"tenant": "nobody"},
        {"tenant": [tenant.name, "default"]},
    ]
    tokens = [
        *(provider.token(**good | each) for each in wrong),
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, "k" * 32, "HS256", {"kid": provider.key_id}),
        jwt.encode(claims, rsa.generate_private_key(65537, 2048), "RS256", {"kid": provider.key_id}),
    ]

    assert {service.http(token).get(f"{tenant.api}/head").status_code for token in tokens} == {401}
    assert service.http(provider.token(**good)).get(f"{tenant.api}/head").is_success
    tenant.store.forget("olga", reason="She left")
    assert service.http(provider.token(**good)).get(f"{tenant.api}/head").status_code == 401


def test_claims_are_found_by_path_and_mapped_to_roles(provider):
    mapped = {"roles_claim": "realm.groups", "roles": {"dpo": ("officer",), "robots": ("reader", "agent")}}
    reader = oidc.Provider(Oidc(provider.url, AUDIENCE, name_claim="email", tenant="north", **mapped))

    def read(*groups, verified=True):
        return reader.bearer(
            provider.token(email="Olga@example.org", email_verified=verified, realm={"groups": groups})
        )

    assert read("dpo", "admin")[:4] == ("north", "olga@example.org", "person", ("officer",))
    assert read("robots")[2:4] == ("agent", ("reader",))
    with pytest.raises(oidc.AuthenticationError, match="not verified"):
        read("dpo", verified=False)


def test_new_keys_are_fetched_sparingly_and_an_outage_is_no_refusal(monkeypatch):
    with Provider() as provider:
        reader, claims = oidc.Provider(Oidc(provider.url, AUDIENCE)), {"tenant": "north", "roles": "reader"}
        monkeypatch.setattr(oidc, "_RETRY_SECONDS", 1000)
        reader.bearer(old := provider.token(**claims))
        provider.rotate()
        with pytest.raises(oidc.AuthenticationError):
            reader.bearer(provider.token(**claims))
        assert provider.asked == 2

        monkeypatch.setattr(oidc, "_RETRY_SECONDS", 0)
        assert reader.bearer(provider.token(**claims)).name == "olga"
        provider.up = False
        assert reader.bearer(provider.token(**claims)).name == "olga"
        with pytest.raises(oidc.UnavailableError):
            reader.bearer(old)


def test_an_issuer_that_is_spelt_otherwise_stops_the_start(provider, local_site):
    local_site.create().close()
    configure(local_site.home, f"[service.oidc]\nissuer = '{provider.url}/'\naudience = 'x'")

    with pytest.raises(InputError, match="issuer is"):
        Server(local_site.home, "127.0.0.1", 0)


def come_back(browser):
    """Go to the provider, and return the query with which it sends the browser back."""
    back = browser.get(browser.get("/console/oidc/start").headers["location"]).headers["location"]
    return dict(parse_qsl(urlsplit(back).query))


def test_a_login_gives_a_session_that_every_replica_honours_and_ends(service, replicas, provider, tenant):
    provider.user = {"tenant": tenant.name, "roles": ["officer"], "sub": "olga@example.org"}
    browser, other, page = service.http(), replicas[1].url, f"/console/{tenant.name}/requests"

    done = browser.get("/console/oidc/callback", params=come_back(browser))

    assert done.headers["location"] == f"/console/{tenant.name}/"
    assert {"HttpOnly", "SameSite=lax"} <= set(done.headers.get_list("set-cookie")[0].split("; "))
    cookie, shown = browser.cookies[sessions.COOKIE], browser.get(other + page).text
    assert "olga@example.org" in shown
    claims = jwt.decode(cookie.partition(".")[2], options={"verify_signature": False})
    assert ("olga" in str(claims), claims["exp"] <= time.time() + 1800) == (False, True)
    copy = {"Cookie": f"{sessions.COOKIE}={cookie}"}
    assert service.http().get(f"{tenant.api}/head", headers=copy).status_code == 401

    browser.post(f"{other}/console/{tenant.name}/sign-out", data={"csrf": csrf(shown)})

    assert service.http().get(page, headers=copy).headers["location"] == "/console/sign-in"


@pytest.mark.parametrize("fault", ["state", "browser", "nonce", "verifier", "audience", "replay", "secret"])
def test_a_login_that_is_not_this_browsers_own_fails(service, provider, fault, monkeypatch):
    changed = {"nonce": {"nonce": "other"}, "audience": {"aud": AUDIENCE}}.get(fault, {})
    provider.user = {"tenant": "default", "roles": ["officer"]} | changed
    browser = service.http()
    query, attempt = come_back(browser), browser.cookies["cenotaph_login"]
    if fault == "replay":
        browser.get("/console/oidc/callback", params=query)
    if fault == "secret":
        monkeypatch.setenv("CENOTAPH_OIDC_SECRET", "wrong")
    kept = {"browser": "", "verifier": f"{attempt}x"}.get(fault, attempt)
    query |= {"state": "other"} if fault == "state" else {}

    done = service.http().get("/console/oidc/callback", params=query, headers={"Cookie": f"cenotaph_login={kept}"})

    assert (done.headers["location"], sessions.COOKIE in done.cookies) == ("/console/sign-in?failed=1", False)


def csrf(page):
    return re.search(r'name="csrf" value="(\w+)"', page)[1]


def test_a_session_from_a_token_needs_its_own_forms_and_ends_with_the_token(service, replicas, tenant):
    issued = tenant.store.governance.tokens.issue("olga", ["officer"], actor="ines")
    browser, second = service.http(), service.http()
    page, out = (f"/console/{tenant.name}/{each}" for each in ("requests", "sign-out"))
    elsewhere = ({"Sec-Fetch-Site": "same-site"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"})
    for headers in elsewhere:
        assert browser.post("/console/sign-in", data={"token": issued.secret}, headers=headers).status_code == 403
    for each in browser, second:
        each.post("/console/sign-in", data={"token": issued.secret}, headers={"Origin": service.url})
    own, theirs = (csrf(each.get(page).text) for each in (browser, second))

    assert [browser.post(out, data={"csrf": each}).status_code for each in ("", theirs, "é")] == [403] * 3
    assert {browser.post(out, data={"csrf": own}, headers=headers).status_code for headers in elsewhere} == {403}
    moved = {"Cookie": f"{sessions.COOKIE}=default.{browser.cookies[sessions.COOKIE].partition('.')[2]}"}
    assert service.http().get("/console/default/requests", headers=moved).status_code == 303
    assert browser.get(replicas[1].url + page).status_code == 200

    tenant.store.governance.tokens.revoke(issued.id, actor="ines")

    assert [browser.get(each.url + page).status_code for each in replicas] == [303, 303]
