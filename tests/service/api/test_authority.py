"""Who may see and do what, where a permission alone does not say."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cenotaph import Intent, NewEvent
from cenotaph.client.operations import OPERATIONS

SECRETS = ("ada@", "Ghent", "vm-of", "support-bot", "olga", "Because", "Checked")
CALL = {"action": "wire", "resources": ["vm-of-ada"], "arguments": {"city": "Ghent"}}


@pytest.fixture
def bot(tenant):
    return tenant.http("writer", name="support-bot")


def allowed(tenant, bot):
    """An intent of the bot's, approved, with its URL and its contract."""
    made = bot.post(f"{tenant.api}/intents", json=CALL | {"subject": "ada@example.org", "reason": "Because"}).json()
    tenant.store.governance.grant(made["id"], actor="olga", reason="Checked")
    url = f"{tenant.api}/intents/{made['id']}"
    return url, bot.post(f"{url}/contract").json()["contract"]


def test_nothing_that_an_auditor_can_ask_for_has_plaintext_or_a_name(tenant, bot):
    store, auditor = tenant.store, tenant.http("auditor")
    store.append(
        "chat-ada@", [NewEvent("Said", "Ghent", subject=who, actor="olga") for who in ("ada@example.org", "x")]
    )
    url, _ = allowed(tenant, bot)
    bot.post(f"{url}/redeem")
    bot.post(f"{url}/outcome", json={"result": "Ghent"})
    store.governance.propose(Intent(actor="support-bot", subject="ada@example.org", **CALL))
    store.governance.place_hold("ada@example.org", reason="Because", actor="olga")
    erasure = store.forget("x", reason="Because", actor="olga")
    places = {"erasure": erasure.position, "position": erasure.position, "number": 1, "hold": 1}

    answered = set()
    for each in OPERATIONS:
        for intent in (url.rpartition("/")[2], erasure.intent):
            response = auditor.request(each.method, tenant.api + each.path.format(intent=intent, **places))
            assert response.status_code in (200, 403), (each.name, response.text)
            assert not [secret for secret in SECRETS if secret.encode() in response.content], each.name
            answered |= {each.name} if response.is_success else set()

    evidence = {"verify", "checkpoint", "verifier_key", "prove", "export_audit", "certificate", "erasures"}
    assert answered == evidence | {"caller", "head", "governance.explain", "governance.approvals"}
    outline = auditor.get(url).json()
    assert (outline["status"], outline["action"], outline["arguments"]) == ("succeeded", "wire", None)
    assert {"path": ["arguments"], "state": "withheld"} in outline["unreadable"]
    assert {"path": ["subjects", 0], "state": "erased"}.items() <= next(
        gap for gap in auditor.get(f"{tenant.api}/intents/{erasure.intent}").json()["unreadable"] if gap["path"][1:]
    ).items()


def test_a_writer_cannot_touch_another_s_intent_without_its_contract(tenant, bot):
    url, contract = allowed(tenant, bot)
    other = tenant.http("writer", name="other-bot")
    own = other.post(f"{tenant.api}/intents", json={"action": "inspect", "subject": None}).json()
    others_own = other.post(f"{tenant.api}/intents/{own['id']}/contract").json()["contract"]
    bot.post(f"{tenant.api}/intents", json={"action": "wire", "subject": None})

    assert other.get(f"{tenant.api}/approvals").json() == []
    assert other.get(url).status_code == 403
    for step, body in (("contract", {}), ("redeem", {}), ("wait", {}), ("outcome", {}), ("revoke", {"reason": "No"})):
        assert other.post(f"{url}/{step}", json=body).status_code == 403, step
    assert other.post(f"{url}/outcome", json={"contract": contract}).status_code == 403

    assert other.post(f"{tenant.api}/contracts/redeem", json=CALL | {"contract": contract}).status_code == 200
    for given in (None, others_own, contract[:-4] + "AAAA"):
        assert other.post(f"{url}/outcome", json={"contract": given}).status_code == 403
    assert bot.get(url).json()["status"] == "running"
    assert other.post(f"{url}/outcome", json={"contract": contract, "error": "Timeout"}).status_code == 204
    assert bot.post(f"{url}/outcome").status_code == 409
    assert bot.get(url).json()["status"] == "failed"


def test_no_request_has_a_place_for_another_name(tenant, bot):
    officer = tenant.http("officer", "approver", name="olga")
    event = {"type": "Said", "subject": "ada", "data": 1}
    for http, path, body in (
        (bot, "events", {"stream": "s", "events": [event | {"actor": "omar"}]}),
        (bot, "intents", {"action": "inspect", "subject": None, "actor": "omar"}),
        (officer, "erasures", {"subject": "ada", "reason": "Asked", "actor": "omar"}),
        (officer, "intents/1/grant", {"reason": "Checked", "actor": "omar"}),
    ):
        refusal = http.post(f"{tenant.api}/{path}", json=body)
        assert (refusal.status_code, "unknown field" in refusal.text) == (422, True)


def test_an_officer_cannot_redeem_their_own_operation_in_place_of_its_being_carried_out(service):
    tenant = service.tenant("four-eyes")
    tenant.store.append("s", [NewEvent("Said", 1, subject="ada")])
    olga, omar = tenant.http("officer", "writer", "approver", name="olga"), tenant.http("approver", name="omar")
    asked = olga.post(f"{tenant.api}/erasures", json={"subject": "ada", "reason": "Asked"}).json()
    url = f"{tenant.api}/intents/{asked['intent']}"

    assert olga.post(f"{url}/redeem").status_code == olga.post(f"{url}/grant", json={"reason": "Me"}).status_code == 403
    assert omar.get(f"{url}/effects").json() == {"effects": ["This erases 1 event. It cannot be undone."]}
    assert omar.post(f"{url}/grant", json={"reason": "Checked"}).json()["status"] == "succeeded"
    assert next(tenant.store.read("s")).erased


def test_an_officer_withdraws_the_desk_s_operations_and_a_reader_sees_no_name_in_them(service):
    tenant = service.tenant("four-eyes")
    officer, reader = tenant.http("officer", name="olga"), tenant.http("reader")
    theirs = tenant.store.governance.propose(Intent(actor="support-bot", subject="ada@example.org", **CALL)).id
    asked = officer.post(f"{tenant.api}/erasures", json={"subject": "ada@example.org", "reason": "Because"}).json()

    answers = [
        officer.post(f"{tenant.api}/intents/{it}/revoke", json={"reason": "No"}) for it in (theirs, asked["intent"])
    ]

    assert (answers[0].status_code, answers[1].json()["status"]) == (403, "revoked")
    for http, named in (reader, []), (officer, ["ada@", "support-bot", "olga"]):
        shown = http.get(f"{tenant.api}/events?control=true").raise_for_status().text
        assert [secret for secret in SECRETS if secret in shown] == named


def test_slow_work_takes_turns_and_holds_up_no_erasure(service, tenant, monkeypatch):
    tenant.store.append("s", [NewEvent("Said", 1, subject="ada")])
    auditor, officer = tenant.http("auditor"), tenant.http("officer")
    begun, release = threading.Semaphore(0), threading.Event()
    report = tenant.store.verify()

    def verify(**_):
        begun.release()
        release.wait()
        return report

    monkeypatch.setattr(service.app.state.replica.served(tenant.name).store, "verify", verify)
    with ThreadPoolExecutor(3) as pool:
        try:
            asked = [pool.submit(auditor.post, f"{tenant.api}/verification") for _ in range(3)]
            begun.acquire()
            begun.acquire()
            erasure = officer.post(f"{tenant.api}/erasures", json={"subject": "ada", "reason": "Asked"})
            assert (erasure.json()["status"], begun.acquire(blocking=False)) == ("completed", False)
            [token] = (each for each in tenant.store.governance.tokens.list() if each.holder == "auditor")
            tenant.store.governance.tokens.revoke(token.id, actor="olga")
        finally:
            release.set()

    assert sorted(each.result().status_code for each in asked) == [200, 200, 401]


def test_an_admin_cannot_read_off_the_record_through_an_agent_s_token(service, tenant):
    position = tenant.store.append("s", [NewEvent("Said", 1, subject="ada")]).position
    issued = tenant.http("admin").post(f"{tenant.api}/tokens", json={"name": "bot", "roles": ["writer", "reader"]})

    assert service.http(issued.json()["secret"]).get(f"{tenant.api}/events").is_success

    [read] = tenant.store.read_all(type="$access", control=True)
    assert (read.actor, read.data["positions"]) == ("bot", [position])


def test_a_person_s_reads_are_on_the_record_and_an_agent_s_are_not(tenant, bot):
    position = tenant.store.append("s", [NewEvent("Said", 1, subject="ada")]).position
    url, _ = allowed(tenant, bot)
    person, agent, auditor = (
        tenant.http("officer", name="olga"),
        tenant.http("writer", "reader"),
        tenant.http("auditor"),
    )
    intent, start = bot.get(url).json()["position"], tenant.store.governance.position()

    for http in (person, agent, auditor):
        http.get(f"{tenant.api}/events")
        http.post(f"{tenant.api}/events/changes")
        http.post(f"{tenant.api}/events/find", json={"reference": position})
        http.post(f"{tenant.api}/events/read", json={"stream": "empty"})
        http.get(url)

    recorded = [(each.actor, *each.data.values()) for each in tenant.store.read_all(start, control=True)]
    assert recorded == [("olga", "events", [position])] * 3 + [("olga", "intents", [intent])]

    erasure = tenant.store.forget("ada", reason="Asked", actor="olga").position
    person.post(f"{tenant.api}/erasures/{erasure}/certificate/page")
    for _ in range(2):
        reads = person.get(f"{tenant.api}/report?since=2020-01-01").json()["reads"]
    assert [(each["by"], each["what"]) for each in reads[-2:]] == [
        ("olga", "Read certificates (1)"),
        ("olga", "Read report"),
    ]
