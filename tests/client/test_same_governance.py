"""Intents, and the officer's and the auditor's work, are the same through a `Store` and through a `Client`."""

import asyncio
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from cenotaph import (
    ApprovalPendingError,
    Checkpoint,
    ContractError,
    DeniedError,
    Erased,
    InputError,
    Intent,
    NewEvent,
    NotFoundError,
    Rule,
    VerificationError,
    check_evidence,
    current_task,
)
from cenotaph.errors import StaleSourceError


def intent(action="create", **arguments):
    return Intent(action, actor="bot", subject="ada", resources=["vm-1"], arguments=arguments, reason="Asked for")


def test_an_intent_that_derives_from_before_a_tombstone_is_refused(backend, tenant):
    read = tenant.store.append("chat", [NewEvent("Said", 1, subject="bob")]).position
    tenant.store.forget("bob", reason="Asked")

    with pytest.raises(StaleSourceError):
        backend.governance.propose(Intent("inspect", actor="bot", subject="ada", derived_at=read))


def test_an_intent_goes_from_proposal_to_outcome(backend, tenant):
    governance, arguments = backend.governance, {"size": 2**70, "note": "half \ud83d"}
    proposal = governance.propose(intent(**arguments))
    token = governance.contract(proposal.id)

    with pytest.raises(ContractError, match="other arguments") as refused:
        governance.redeem(token, "create", resources=["vm-1"], arguments={})
    with governance.redeem(token, "create", resources=["vm-1"], arguments=arguments) as task:
        task.result = {"made": True}
    with pytest.raises(ContractError, match="used already"):
        governance.redeem(token, "create", resources=["vm-1"], arguments=arguments)

    done = governance.explain(proposal.position)
    assert (refused.value.intent, task.intent, task.expires) == (proposal.id, proposal.id, proposal.expires)
    assert (done.status, done.arguments, done.story[-1].details) == ("succeeded", arguments, {"made": True})
    assert done == tenant.store.governance.explain(proposal.id)
    tenant.store.forget("ada", reason="Asked")
    erased = governance.explain(proposal.id)
    assert isinstance(erased.arguments, Erased)
    assert erased == tenant.store.governance.explain(proposal.id)


def test_bad_intents_are_refused_alike(backend):
    governance = backend.governance
    for kind, call in (
        (InputError, lambda: governance.propose(intent(x=float("nan")))),
        (InputError, lambda: governance.propose(intent("cenotaph.forget"))),
        (InputError, lambda: governance.explain("ada@example.org")),
        (NotFoundError, lambda: governance.explain(1)),
        (ContractError, lambda: governance.redeem("not.a.token", "create")),
    ):
        with pytest.raises(kind):
            call()
    assert [each.status for each in governance.propose_all([intent("inspect"), intent("wire")])] == [
        "allowed",
        "awaiting_approval",
    ]


def test_a_wait_ends_when_an_approver_decides(backend, opened):
    approver, governance = opened("approver", name="olga").governance, backend.governance
    granted, refused = governance.propose(intent("wire", amount=1)), governance.propose(intent("wire", amount=2))
    assert governance.wait(granted.id, 0).status == "awaiting_approval"
    assert approver.approvals() == governance.approvals() == [granted, refused]
    assert approver.approvals(granted.position, 1) == [refused]

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(governance.wait, granted.id)
        approver.grant(granted.id, actor="olga", reason="Checked")
        assert waiting.result().status == "allowed"
    approver.deny(refused.id, actor="olga", reason="Too much")

    assert asyncio.run(governance.wait_async(refused.id)).status == "denied"
    assert governance.revoke(granted.id, actor="bot", reason="Not needed").status == "revoked"


def test_a_gated_function_runs_only_under_a_contract(backend, tenant):
    ran = []

    @backend.governance.gate("wire", actor="bot", subject="ada")
    def wire(amount):
        ran.append(current_task().intent)
        return amount

    @backend.governance.gate("create", actor="bot", subject="ada")
    async def create():
        ran.append(current_task().intent)
        raise TimeoutError

    with pytest.raises(ApprovalPendingError) as pending:
        wire(5)
    tenant.store.governance.grant(pending.value.intent, actor="olga", reason="Checked")
    assert wire(5) == 5
    with pytest.raises(TimeoutError):
        asyncio.run(create())
    tenant.store.governance.place_hold("ada", reason="Claim", actor="olga")
    with pytest.raises(DeniedError, match="under a hold"):
        asyncio.run(create())

    endings = [tenant.store.governance.explain(each).story[-1] for each in ran]
    assert ran[0] == pending.value.intent
    assert [(each.summary, each.details) for each in endings] == [
        ("Succeeded.", 5),
        ("Failed with TimeoutError.", None),
    ]


def test_an_officer_takes_a_request_from_receipt_to_certificate(opened, tenant, tmp_path):
    store, officer, by = tenant.store, opened("officer", name="olga"), {"actor": "olga"}
    store.append("chat", [NewEvent("Said", {"text": f"I met Noah, says {who}"}, subject=who) for who in ("ada", "bob")])
    privacy, governance, today = officer.privacy, officer.governance, datetime.now(UTC).date()

    request = privacy.requests.open("erasure", "ada", received=today, note="By post", **by)
    assert privacy.requests.extend(request.number, reason="Busy", **by).status == "extended"
    privacy.subjects.link("ada", "customer-1", reason="Same account", **by)
    assert privacy.export("customer-1", tmp_path / "ada.zip", **by).events == 1
    assert "says ada" in zipfile.ZipFile(tmp_path / "ada.zip").read("data.json").decode()
    assert privacy.subjects.show("ada", **by) == store.privacy.subjects.show("ada", **by)
    assert [each.count for each in privacy.find("Noah", reason="Request", **by)] == [1, 1]
    assert privacy.redact(["Noah"], reason="Request", within="bob", **by).events == 1
    with pytest.raises(InputError, match="NaN"):
        privacy.correct(next(store.read("chat")).position, {"text": float("nan")}, reason="Typo", **by)

    hold = governance.place_hold("ada", reason="Claim", review=today + timedelta(9), **by)
    assert governance.holds() == store.governance.holds()
    assert officer.forget("ada", reason="Asked", dry_run=True, **by).kept == 1
    governance.release_hold(hold, reason="Settled", **by)
    erasure = officer.forget("ada", reason="Asked", **by)

    assert (erasure.status, erasure.events, officer.erasures()) == ("completed", 1, store.erasures())
    [closed] = privacy.requests.list()
    assert (closed, closed.status) == (store.privacy.requests.get(request.number), "completed")
    assert all(isinstance(each, Erased) for each in (closed.subject, *closed.notes))
    assert officer.certificate(erasure.position).statement == store.certificate(erasure.position).statement
    assert "Ada &lt;L&gt;" in officer.certificate_page(erasure.position, addressee="Ada <L>")
    assert store.privacy.report(today).to_csv() == privacy.report(today).to_csv()
    outcomes = privacy.forget_all(iter(["ada", "nobody"]), reason="List", **by)
    assert [each.status for each in outcomes] == ["already_erased", "unknown_subject"]
    officer.readmit("ada", reason="Came back", **by)
    privacy.retention.set([Rule(purpose="default", keep_days=30)], reason="Policy", **by)
    assert (privacy.retention.rules(), privacy.retention.plan()) == ([Rule(purpose="default", keep_days=30)], [])


def test_an_auditor_gets_evidence_that_holds_offline(opened, tenant, tmp_path):
    auditor = opened("auditor", name="ines")
    position = tenant.store.append("chat", [NewEvent("Said", "hello", subject="ada")]).position
    before, key = auditor.checkpoint(), auditor.verifier_key()
    erasure = tenant.store.forget("ada", reason="Asked")

    (tmp_path / "proof").write_text(str(auditor.prove(position)))
    (tmp_path / "certificate").write_text(auditor.certificate(erasure.position).to_json())
    covering = auditor.export_audit(tmp_path / "bundle")

    assert [check_evidence(tmp_path / each, key).kind for each in ("proof", "certificate", "bundle")] == [
        "proof",
        "certificate",
        "bundle",
    ]
    assert (covering, key) == (tenant.store.checkpoint(), tenant.store.verifier_key())
    assert auditor.verify(before, key, deep=True) == tenant.store.verify(before, key, deep=True)
    origin, size, *rest = str(before).split("\n")
    with pytest.raises(VerificationError, match="history was rewritten") as failure:
        auditor.verify(Checkpoint.parse("\n".join([origin, str(int(size) - 1), *rest])))
    assert 0 < failure.value.position < int(size)
