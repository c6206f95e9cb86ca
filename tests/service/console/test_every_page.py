"""What must hold on every page, checked by following each role's links through the demo's data."""

import re
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from itertools import product
from types import SimpleNamespace
from uuid import uuid4

import pytest

from cenotaph import Intent, NewEvent
from cenotaph.agents import Transcript
from cenotaph.agents import vocabulary as v
from cenotaph.errors import KeyServiceUnavailableError
from cenotaph.privacy.requests import Register
from cenotaph.service.console import pages, sample
from cenotaph.storage.database import Database
from tests.inputs import SOAK
from tests.service.console.visiting import Seen, Visitor
from tests.service.running import http

CUSTOMERS = "example\\.org|support-41|Verhoeven|Okafor|Russo|Malhotra|Sandberg|Haddad|Noah|Whitfield|Marchand"
KIND = re.compile(r"[0-9a-f-]{36}|\d+")
SECTIONS = {
    "officer": ["requests", "subjects", "erasures", "holds", "runs", "verification", "evidence"],
    "approver": ["approvals"],
    "auditor": ["verification", "evidence"],
    "reader": ["runs"],
}


def crawl(visitor, store, each_kind=2):
    """Yield pages, a few of each kind, with whether opening it put a read on the record."""
    waiting, kinds, seen = [visitor.page.path], [], set()
    while waiting:
        address = waiting.pop(0)
        kind = KIND.sub("N", address)
        if address not in seen and kinds.count(kind) < each_kind:
            seen.add(address)
            kinds.append(kind)
            before, page = store.governance.position(), visitor.open(address)
            yield page, store.governance.position() > before
            waiting += [page.path + link if link[0] == "?" else link for link in page.links if link[0] != "#"]


@pytest.fixture(scope="module")
def seen(bank, service):
    return {role: list(crawl(Visitor(service, bank.tokens[role]), bank.store)) for role in SECTIONS}


@pytest.fixture(scope="module")
def everything(seen):
    return [page for each in seen.values() for page, _ in each]


@pytest.mark.parametrize("role", SECTIONS)
def test_each_role_lands_on_its_own_page_and_has_only_links_that_open(seen, role):
    (landing, _), *_ = seen[role]

    assert landing.path.endswith(SECTIONS[role][0])
    assert [link.split("/")[3] for link in landing.links[1 : 1 + len(SECTIONS[role])]] == SECTIONS[role]
    assert {page.path.split("/")[3] for page, _ in seen[role]} == set(SECTIONS[role])
    assert {page.status for page, _ in seen[role]} == {200}


def test_no_page_is_stored_or_has_anything_inline_or_from_elsewhere(everything):
    for page in everything:
        assert page.response.headers["cache-control"] == "no-store"
        assert re.fullmatch(
            r"default-src 'none'(; [a-z-]+ '(self|none)')+", page.response.headers["content-security-policy"]
        )
        for tag, given in page.tags:
            assert tag != "style"
            assert tag != "script" or "src" in given
            assert not [name for name in given if name == "style" or name.startswith("on")]
            assert all(given.get(name, "#").startswith(("/console", "?", "#")) for name in ("href", "src", "action"))


def test_no_address_or_title_names_anybody(everything):
    for page in everything:
        titles = re.findall("<title>.*</title>", page.response.text)
        disposition = page.response.headers.get("content-disposition", "")
        assert not re.search(CUSTOMERS, " ".join([*page.links, *page.forms, *titles, disposition]), re.I)


def test_every_page_that_shows_a_customer_records_the_read(seen):
    personal = [
        (page.path, recorded) for each in seen.values() for page, recorded in each if re.search(CUSTOMERS, page.text)
    ]

    assert len(personal) > 15
    assert [path for path, recorded in personal if not recorded] == []


def test_an_auditor_sees_no_name_and_no_content(seen):
    # Whole words: three letters turn up by chance in the base64 of a proof.
    hidden = rf"{CUSTOMERS}|{sample.OFFICER}|{sample.APPROVER}|{sample.AGENT}|identity confirmed|\bEUR\b"

    assert [page.path for page, _ in seen["auditor"] if re.search(hidden, page.response.text)] == []


def test_no_form_works_without_its_token_or_from_another_site(bank, service, seen):
    forms = {action for role in ("officer", "approver") for page, _ in seen[role] for action in page.forms}
    visitor, before = Visitor(service, bank.tokens["officer approver auditor reader"]), bank.store.governance.position()
    _, fields = visitor.form()

    assert len(forms) > 12
    for action in forms:
        assert visitor.http.post(action, data=fields | {"csrf": ""}).status_code == 403
        assert visitor.http.post(action, data=fields, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert bank.store.governance.position() <= before + 1


@pytest.mark.skipif(not SOAK, reason="it posts every form many times")
def test_no_form_or_address_meets_a_server_error_over_odd_values(service):
    store = service.tenant().store
    visitor = Visitor(service, sample.fill(store)["toni.moreau"])
    found = [page for page, _ in crawl(visitor, store, 1)] + [visitor.preview("noah.brown@example.org")]
    for page in found:
        for number in (2**31, 2**62):
            address = re.sub(r"(?<=/)\d+(?=/|$)", str(number), page.path)
            assert visitor.http.get(address, params={"start": number, "subject": number}).status_code < 500, address
        typed = [given for tag, given in page.tags if tag in ("input", "textarea", "select", "button")]
        usual = {given["name"]: given.get("value") or "asked" for given in typed if "name" in given}
        usual |= {"received": "", "review": "", "purpose": "", "on": "stream", "right": "access", "regime": "gdpr"}
        for action, odd in product(page.forms, ("a\0b", "%_\\'", "é" * 5000, "#99999999999999999999", "9999-12-31")):
            for name in usual.keys() - {"csrf", "once"} if "sign-out" not in action else ():
                answer = visitor.http.post(action, data=usual | {"once": str(uuid4()), name: odd})
                assert answer.status_code < 500, (action, name, odd[:20])

    assert store.verify(deep=True).complete


def test_markup_in_users_text_stays_text(tenant, visit):
    evil, store = "\"'></textarea><blink a='{{7*7}}'>", tenant.store
    visitor, run = visit("officer", "approver", name=f"olga{evil}"), Transcript(subject=evil)
    run.add(v.RunStarted(program=evil, input={evil: evil}))
    run.add(v.Message(role="user", message={"content": evil}))
    store.append(evil, run.events)
    store.privacy.requests.open("access", evil, note=evil, actor=evil)
    store.governance.propose(
        Intent("pay", actor=evil, subject=evil, resources=[evil], arguments={evil: evil}, reason=evil)
    )
    store.governance.place_hold(evil, reason=evil, actor=evil)

    found = [page for page, _ in crawl(visitor, store, 1)] + [visitor.preview(evil, reason=evil, mentions=evil)]
    found.append(visitor.send())

    assert sum(page.text.count(evil) > 1 for page in found) > 10
    assert not [page.path for page in found if any(tag == "blink" for tag, _ in page.tags)]


def test_every_list_comes_in_pages_that_miss_nothing(tenant, visit):
    store, count = tenant.store, pages.PAGE_SIZE + 1
    for name in map(str, range(count)):
        store.append(name, [NewEvent.of(v.RunStarted(), subject=f"gone-{name}")])
        store.forget(f"gone-{name}", reason="Asked")
        store.privacy.requests.open("access", name, actor="olga")
        store.governance.propose(Intent("pay", actor="bot", subject=None, arguments={"n": name}))
        store.governance.place_hold(name, reason="Claim", actor="olga")
    visitor = visit("officer", "approver")

    lists = ("requests", "requests?show=all", "erasures", "holds", "approvals", "runs")
    for path in (*lists, "evidence?show=escalated", "evidence?show=removals"):
        first = visitor.open(path)
        second = visitor.open(first.next_page())
        rows = [{link for link in page.links if re.search(r"/[0-9a-f-]+$", link)} for page in (first, second)]
        assert (len(rows[0]), len(rows[1] - rows[0]), len(rows[1]), second.next_page()) == (count - 1, 1, 1, None), path


def test_no_page_reads_the_log_through(bank, service, everything, monkeypatch):
    bank.store.append("filler", [NewEvent("Filled", n, subject=None) for n in range(5000)])
    bank.store.checkpoint()
    visitor, rows, read = Visitor(service, bank.tokens["officer approver auditor reader"]), [], Database.read

    def counting(*arguments, **values):
        rows.append(len(found := read(*arguments, **values)))
        return found

    monkeypatch.setattr(Database, "read", counting)
    for address in {KIND.sub("N", str(page.response.url)): page.response.url for page in everything}.values():
        rows.clear()
        assert visitor.http.get(address).status_code == 200
        assert 0 < sum(rows) < 1500, address


@pytest.mark.parametrize(
    "path",
    ["nowhere", "requests/1", "requests/x", f"holds/{10**30}", "subjects/1", "erasures/2", "runs/1", "runs?start=-1"],
)
def test_a_wrong_address_gives_a_page_that_says_so(bank, service, path):
    page = Visitor(service, bank.tokens["officer"]).open(path)

    assert (page.status, "Not found" in page.text, "Sign out" in page.text) == (404, True, True)


def test_an_outage_is_not_shown_as_an_empty_list(visit, monkeypatch):
    def sealed(_):
        raise KeyServiceUnavailableError("vault.internal is sealed")

    monkeypatch.setattr(Register, "deadlines", sealed)
    page = visit("officer").page

    assert page.status == 503
    assert "key store is unavailable" in page.text
    assert "vault.internal" not in page.text


def test_signing_in_and_out(service, visit):
    assert Seen(service.http().get("/console", follow_redirects=True)).path == "/console/sign-in"
    assert (Visitor(service, "cnt_wrong").page.status, Visitor(service, "").page.path) == (401, "/console/sign-in")
    assert "no pages here" in visit("writer").page.text
    approver = visit("approver")
    assert "You cannot do this" in approver.open("requests").text
    assert approver.open("/console").path.endswith("/approvals")

    form = approver.form()
    approver.post(*form)

    assert approver.open("approvals").path == "/console/sign-in"
    assert "was not carried out" in approver.post(*form).text


def test_the_demo_serves_the_console_behind_its_tokens_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "cenotaph", "demo", "--serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo, ExitStack() as stack:
        stack.callback(demo.send_signal, signal.SIGINT)
        url = re.search("http://[^/]+", demo.stdout.readline())[0]
        token = next(line.strip() for line in demo.stdout if line.startswith("cnt_"))
        served = SimpleNamespace(http=lambda: stack.enter_context(closing(http(url))))

        assert served.http().get(f"/console/{sample.TENANT}/requests").status_code == 303
        assert "Overdue" in Visitor(served, token).page.text

    assert (demo.returncode, list(tmp_path.iterdir())) == (0, [])
