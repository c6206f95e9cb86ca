"""The officer's, the approver's and the operator's interfaces, with a marked text in each field."""

import io
import re

import pytest

from cenotaph import ApprovalPendingError, Intent, NewEvent, Rule
from tests.faults.doors import ADA, AGENT, ALIAS, OFFICER, marked, office

WAITING = {"action": "send_email", "actor": AGENT, "subject": ADA}


def _someone(world, door):
    """Another person, for a door to forget. Ada's event mentions them."""
    name, mention = marked(f"{door}@example.org"), marked(f"{door}-mention")
    world.store.append(marked(f"{door}-chat"), [NewEvent("Said", mention, subject=each) for each in (ADA, name)])
    world.people.append(name)
    return name, mention


def _said(world, door):
    data = {"text": marked(f"{door}-wrong"), "more": marked(f"{door}-unwanted")}
    return world.store.append(marked(f"{door}-said"), [NewEvent("Said", data, subject=ADA)]).position


def _waiting(world, door):
    return world.store.governance.propose(Intent(**WAITING, arguments={"to": marked(door)})).position


def desk_over_the_api(world):
    """The service hands each field to the library's method of the same name, so this covers both."""
    officer, desk, governance = world.officer, world.officer.privacy, world.officer.governance
    why, noted = {"reason": marked("api-reason"), "actor": None}, {"note": marked("api-note"), "actor": None}
    official = {"reason": office("api-reason"), "actor": None}
    refused, answered = (desk.requests.open("access", ADA, **noted).number for _ in range(2))
    desk.requests.extend(refused, **why)
    desk.requests.refuse(refused, grounds="excessive", **why)
    desk.requests.complete(answered, **noted)
    for change in (desk.subjects.link, desk.subjects.unlink, desk.subjects.link):
        change(ADA, ALIAS, **why)
    desk.subjects.show(ADA, actor=None)
    desk.subjects.restrict(ADA, **why)
    desk.subjects.unrestrict(ADA, **why)
    desk.export(ADA, io.BytesIO(), **why)
    desk.correct(_said(world, "api"), {"text": marked("api-right")}, **why)
    assert desk.find(marked("api-unwanted"), within=ADA, **official)
    assert desk.redact(marked("api-unwanted"), within=ADA, **why).events
    desk.retention.set([Rule(keep_days=400)], **official)
    desk.retention.apply(actor=None)
    governance.release_hold(governance.place_hold(ADA, **why), **why)
    for held in ({"resource": marked("api-resource")}, {"stream": marked("api-stream")}):
        governance.release_hold(governance.place_hold(**held, **official), **official)
    governance.grant(_waiting(world, "api-granted"), **why)
    governance.deny(_waiting(world, "api-denied"), **why)
    (one, mention), (other, _) = _someone(world, "api"), _someone(world, "api-listed")
    erasure = officer.forget(one, mentions=[mention], **why).position
    officer.certificate_page(erasure, addressee=marked("api-addressee"))
    officer.readmit(one, **why)
    desk.forget_all([other], **why)
    world.admin.governance.register(AGENT, "agent", actor=None)
    world.admin.governance.tokens.issue(ALIAS, ["reader"], actor=None)


def command_line(world):
    def run(*words, **options):
        return world.cli(*words, "--json", **options).stdout

    def number(name, *words):
        return re.search(rf'"{name}":"?([\w-]+)', run(*words))[1]

    def m(field):
        return marked(f"cli-{field}")

    by = "--by", OFFICER
    why, official, noted = ("--reason", m("reason"), *by), ("--reason", office("cli"), *by), ("--note", m("note"), *by)
    ids = "--id", m("id"), "--correlation-id", m("work"), "--causation-id", marked("library-id")
    run("append", m("stream"), "Said", "--subject", ADA, "--actor", AGENT, *ids, input=f'"{m("data")}"')
    record = f'{{"type": "Said", "data": "{m("imported")}", "{m("field")}": "{ADA}"}}'
    run("import", "-", "--stream", m("import"), "--subject", ADA, input=record)
    run("import", "-", "--stream", m("import-2"), "--subject-field", m("field"), input=record)
    assert run("read", m("stream"), "--subject", ADA, "--correlation-id", m("work"))

    refused, answered = (number("number", "requests", "open", right, ADA, *noted) for right in ("access", "erasure"))
    run("requests", "extend", refused, *why)
    run("requests", "refuse", refused, "--grounds", "excessive", *why)
    run("requests", "complete", answered, *noted)
    for change in (("link", ADA, m("alias")), ("unlink", ADA, m("alias")), ("restrict", ADA), ("unrestrict", ADA)):
        run("subject", *change, *why)
    world.people.append(m("alias"))
    run("subject", "show", ADA, *by)
    # What is exported is the officer's to keep safe, so it goes where the test does not look.
    run("export", ADA, "--out", world.outside / "ada.zip", *why)
    run("correct", _said(world, "cli"), "--set", f"text={m('right')}", "--set-json", f'more=["{m("json")}"]', *why)
    assert run("find", m("json"), "--within", ADA, *official)
    run("redact", m("unwanted"), "--within", ADA, "--yes", *why)
    run("hold", "release", number("hold", "hold", "place", ADA, *why), *why)
    for held in (("--resource", marked("library-resource")), ("--stream", m("stream"))):
        world.store.governance.release_hold(
            int(number("hold", "hold", "place", *held, *official)), reason=office("cli"), actor=OFFICER
        )
    for decision in (("approvals", "grant", "--yes"), ("approvals", "deny"), ("governance", "revoke")):
        run(*decision, _waiting(world, f"cli-{decision[1]}"), *why)

    run("recipients", "add", "crm", "--url", f"{world.service.url}/{office('url')}", "--purpose", "billing", *by)
    run("recipients", "add", "printers", *by)
    person, mention = _someone(world, "cli")
    erasure = number("position", "forget", person, "--mentions", mention, "--yes", *why)
    run("certificate", erasure, "--out", world.outside / "certificate.html", "--for", m("addressee"))
    run("recipients", "acknowledge", erasure, "printers", *by)
    run("recipients", "remove", "crm", *by)
    run("readmit", person, *why)
    (listed := world.outside / "list.csv").write_text(f"{m('header')}\n{_someone(world, 'cli-listed')[0]}\n")
    run("forget", "--list", listed, "--column", m("header"), "--yes", *why)

    (rules := world.outside / "rules.toml").write_text("rule = []")
    run("retention", "set", rules, *official)
    run("retention", "apply", "--yes", *by)
    run("policy", "activate", "embedded", *official)
    run("governance", "register", AGENT, "--kind", "agent", *by)
    run("token", "revoke", number("id", "token", "create", ALIAS, "--role", "reader", *by), *by)
    for command in ("rotate-keys", "rotate-signers", "reconcile"):
        run(command, *by)


def console(world):
    visitor, reason = world.visitor, marked("console-reason")

    def send(path, **fields):
        visitor.open(path)
        page = visitor.send(**fields)
        assert getattr(page, "response", page).status_code == 200, page.text
        return page

    request = send("requests/new", right="access", subject=ADA, regime="gdpr", note=marked("console-note")).path
    send(request, answer="complete", reason=reason)
    send(send("holds/new", on="subject", name=ADA, reason=reason).path, reason=reason)
    visitor.look_up(marked("console-stranger"))
    ada = visitor.look_up(ADA).path
    send(f"{ada}/link", alias=marked("console-alias"), reason=reason)
    send(f"{ada}/export", reason=reason)
    send(f"approvals/{world.store.governance.explain(_waiting(world, 'console')).id}", decision="deny", reason=reason)
    world.store.governance.activate("four-eyes", actor=OFFICER)
    asked = world.officer.forget(ADA, reason=reason, actor=None).intent
    send(f"erasures/operations/{asked}", reason=reason)
    with pytest.raises(ApprovalPendingError) as pending:
        world.store.governance.activate("embedded", actor=OFFICER)
    world.store.governance.grant(pending.value.intent, actor="sam", reason="Back")
    send("runs", name=marked("run"))
    send("verification")

    person, mention = _someone(world, "console")
    visitor.preview(person, reason=office("console-reason"), mentions=mention)
    visitor.send(understood="yes")
    visitor.post(f"{visitor.page.path}/certificate", visitor.form(addressee=marked("console-addressee"))[1])
    _said(world, "console")
    send("erasures/redact", mentions=marked("console-unwanted"), reason=office("console-reason"))
    assert re.search(r"/erasures/\d+$", visitor.send(understood="yes").path)


def identity_provider(world):
    """Of a token's claims, one names the caller. None of the others may be kept at all."""
    names = "name given_name family_name nickname preferred_username email phone_number picture sid jti client_id"
    claims = {name: marked(f"claim-{name}") for name in names.split()}
    claims |= {"address": {"locality": marked("claim-address")}, "groups": [marked("claim-groups")]}
    claims |= {"sub": OFFICER, "tenant": "north", "roles": ["officer", "reader", marked("claim-role")]}
    provider = world.provider
    read = {"stream": marked("library-stream")}
    assert world.service.http(provider.token(**claims)).post(f"{world.tenant.api}/events/read", json=read).is_success
    for wrong in ({"tenant": marked("claim-tenant")}, {"roles": marked("claim-role")}, {"aud": marked("claim-aud")}):
        refusal = world.service.http(provider.token(**claims | wrong)).get(f"{world.tenant.api}/head")
        assert refusal.is_client_error
        world.errors.append(refusal.text)
    provider.user, browser = claims, world.service.http()
    browser.follow_redirects = True
    browser.get("/console/oidc/start")
    assert browser.get("/console/north/requests").url.path == "/console/north/requests"
    world.errors.append(str(dict(browser.cookies)))


DOORS = [desk_over_the_api, console, identity_provider, command_line]
