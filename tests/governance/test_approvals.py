import asyncio
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from cenotaph import (
    AccessDeniedError,
    ConflictError,
    ContractError,
    DeniedError,
    Intent,
    VerificationError,
    check_notice,
)
from cenotaph.proofs.control import Decision
from tests.anchors import Reply, Server
from tests.audit.restores import by_command
from tests.governance.asking import MAIL, ask, mail, redeem

PAIR = '@id("pair") @escalate("2") forbid (principal, action == Action::"update", resource);'


def test_the_approver_sees_the_exact_arguments_and_the_contract_is_bound_to_them(site, store, governance):
    arguments = MAIL | {"body": "Pay 9007199254740993 \x1b[2K now", "cc": [None, 1.5]}
    proposal = mail(governance, **arguments)
    store.close()

    [listed] = site.json("approvals", "list")
    asked = site.cli("approvals", "grant", listed["position"], "--by", "sam", "--reason", "checked", input="y\n")

    assert listed["arguments"] == arguments
    assert '"body":"Pay 9007199254740993 \\u001b[2K now","cc":[null,1.5]' in asked.stderr
    governance = site.open().governance
    token = governance.contract(proposal.id)
    with pytest.raises(ContractError):
        governance.redeem(token, "send_email", arguments=arguments | {"to": "eve@example.org"})
    with governance.redeem(token, "send_email", arguments=arguments):
        pass
    story = site.cli("explain", proposal.id).stdout
    assert all(line in story for line in ("approval by sam: Granted.", "checked", "outcome: Succeeded."))
    assert site.json("approvals", "list") == []
    assert not any(site.holds(text) for text in ("marta@", "9007199254740993", "checked"))


def test_a_quorum_takes_different_people_and_never_the_proposer_or_an_agent(governance, policies):
    governance.register("helper", "agent", actor="admin")
    governance.activate(policies(PAIR), actor="admin")
    proposal = ask(governance, "update", actor="olga@example.org")

    with pytest.raises(DeniedError, match="own intent"):
        governance.grant(proposal.id, actor=" Olga@Example.org", reason="mine")
    with pytest.raises(DeniedError, match="An agent may not approve"):
        governance.grant(proposal.id, actor="helper", reason="beep")
    assert governance.grant(proposal.id, actor="sam", reason="ok").status == "awaiting_approval"
    with pytest.raises(ConflictError, match="already"):
        governance.grant(proposal.id, actor="sam", reason="again")
    with pytest.raises(DeniedError, match="1 more approval"):
        governance.contract(proposal.id)
    assert governance.grant(proposal.id, actor="ines", reason="ok").status == "approved"
    assert governance.wait(proposal.id).status == "allowed"


def test_a_change_of_case_does_not_make_a_second_person(governance, policies):
    governance.activate(policies(PAIR), actor="admin")
    proposal = ask(governance, "update", actor="olga")
    governance.grant(proposal.id, actor="sam", reason="ok")

    with pytest.raises(DeniedError, match="own intent"):
        governance.grant(proposal.id, actor="Olga", reason="mine")
    with pytest.raises(ConflictError, match="already"):
        governance.grant(proposal.id, actor="SAM", reason="again")


@pytest.mark.parametrize("subject", [None, "marta"])
def test_an_approval_is_for_one_actor_subject_purpose_and_set_of_resources(governance, subject):
    call = {"actor": "bot", "subject": subject, "purpose": "support", "resources": ["a"]}
    approved = governance.grant(governance.propose(Intent("share", **call)).id, actor="sam", reason="ok")

    for change in {"actor": "other"}, {"subject": "tomas"}, {"purpose": "marketing"}, {"resources": ["A"]}:
        assert governance.propose(Intent("share", **call | change)).status == "awaiting_approval"
    assert governance.explain(approved.id).status == "approved"


def test_an_approval_does_not_cover_grounds_that_the_approver_never_saw(governance, policies):
    first, second = (ask(governance, "migrate", "db", actor=actor) for actor in "ab")
    third = mail(governance)
    for each in first, second, third:
        governance.grant(each.id, actor="sam", reason="ok")

    assert [governance.wait(each.id, 0).status for each in (first, second)] == ["allowed", "awaiting_approval"]
    assert f"ends the intent at position {first.position}" in governance.explain(second.id).story[-1].summary
    governance.grant(second.id, actor="sam", reason="b goes first")
    assert [governance.wait(each.id, 0).status for each in (second, first)] == ["allowed", "revoked"]

    governance.activate(
        policies(
            '@id("new") @escalate("1") forbid (principal, action, resource) '
            'when { context.now.action == "send_email" };'
        ),
        actor="admin",
    )
    again = governance.wait(third.id, 0)
    assert (again.status, again.approvals, again.policies) == ("awaiting_approval", 0, ("new", "undeclared-action"))
    assert governance.replay().differences == []


def test_a_restore_does_not_bring_a_used_approval_or_contract_back(site, governance):
    approved, waiting, allowed = mail(governance), mail(governance, body="later"), ask(governance, "update")
    governance.grant(approved.id, actor="sam", reason="ok")
    token, put_back = governance.contract(allowed.id), by_command(site, "monday")
    redeem(governance, approved).finish()
    governance.redeem(token, "update").finish()
    put_back()
    site.cli("reconcile")
    governance = site.open().governance

    for replayed in lambda: governance.contract(approved.id), lambda: governance.redeem(token, "update"):
        with pytest.raises(DeniedError, match="restored"):
            replayed()
    governance.grant(waiting.id, actor="sam", reason="ok")
    assert (governance.wait(waiting.id).status, governance.replay().differences) == ("allowed", [])


def test_an_unsigned_record_cannot_lend_one_calls_approval_to_another(store, governance):
    allowed, wanted = ask(governance, "update"), mail(governance)
    journal, _ = store.wiring().offices.gate.journal()
    record, escalation = journal.get(wanted.position + 1, Decision)
    forged = msgspec.structs.replace(escalation, intent=allowed.position)
    store.wiring().writer.commit(lambda batch: batch.chain.control(forged, actor=record.shape.actor))

    assert mail(governance).action == "send_email"


def test_the_approver_is_shown_the_purpose_and_characters_that_have_no_width(site, governance):
    asked = Intent("share", actor="bot", subject=None, purpose="marketing", arguments={"to": "a\u200b\U000e0041é"})

    shown = site.cli("approvals", "show", governance.propose(asked).id).stdout

    assert "marketing" in shown
    assert '{"to":"a\\u200b\\udb40\\udc41é"}' in shown


def test_an_intent_that_names_no_actor_cannot_be_approved(governance):
    assert "names no first person" in mail(governance, actor=None).why


def test_one_refusal_ends_it(site, governance):
    proposal = mail(governance)
    site.cli("approvals", "deny", proposal.id, "--by", "sam", "--reason", "wrong recipient")

    assert (governance.wait(proposal.id).status, governance.explain(proposal.id).why) == (
        "denied",
        "An approver refused it.",
    )
    with pytest.raises(ConflictError, match="it is denied"):
        governance.grant(proposal.id, actor="ines", reason="ok")


@pytest.mark.parametrize("granted", [False, True])
def test_it_expires_to_deny(governance, later, granted):
    proposal = mail(governance)
    if granted:
        governance.grant(proposal.id, actor="sam", reason="ok")
    later(3 * 86_400 + 1)

    assert (governance.approvals(), governance.explain(proposal.id).status) == ([], "denied")
    with pytest.raises(ConflictError):
        governance.grant(proposal.id, actor="ines", reason="late")
    assert (
        governance.wait(proposal.id).story[-1].summary
        == "Denied after the wait. It was not approved and taken up in time."
    )
    assert mail(governance).id != proposal.id
    assert governance.replay().differences == []


def test_sync_and_async_code_wait_for_another_process(site, governance):
    first, second = mail(governance), mail(governance, body="other")
    assert (mail(governance).id, governance.wait(first.id, 0.01).status) == (first.id, "awaiting_approval")

    with ThreadPoolExecutor() as pool:
        waits = [
            pool.submit(governance.wait, first.id, 60),
            pool.submit(asyncio.run, governance.wait_async(second.id, 60)),
        ]
        approver = site.open().governance
        approver.grant(first.id, actor="sam", reason="ok")
        approver.deny(second.id, actor="sam", reason="no")

        assert [each.result().status for each in waits] == ["allowed", "denied"]


def test_a_webhook_is_told_with_a_signature_and_nothing_personal(site, store):
    bodies = []

    def answer(_path, _headers, body):
        bodies.append(body)
        return Reply(503 if len(bodies) == 1 else 204, b"")

    with Server(answer) as hook:
        settings = site.home / "cenotaph.toml"
        settings.write_text(f'approval_webhook = "{hook.url}"\n' + settings.read_text())
        with site.open() as proposer:
            proposal = mail(proposer.governance)

    claims = check_notice(bodies[1], store.verifier_key())
    assert (claims["jti"], claims["action"], claims["quorum"]) == (str(proposal.id), "send_email", 1)
    assert claims.keys() == {"iss", "aud", "jti", "exp", "action", "quorum", "tenant"}
    with pytest.raises(VerificationError):
        check_notice(bodies[1][:-6] + b"AAAAAA", store.verifier_key())
    with pytest.raises(ContractError):
        store.governance.redeem(bodies[1].decode(), "send_email", arguments=MAIL)


@pytest.mark.parametrize("site", ["postgres"], indirect=True)
def test_a_writers_vault_token_proposes_and_redeems_and_cannot_approve(site, store, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", site.vault.token("writer"))
    agent = site.open().governance
    proposal = mail(agent)
    with pytest.raises(AccessDeniedError):
        agent.grant(proposal.id, actor="sam", reason="I am Sam")

    monkeypatch.setenv("VAULT_TOKEN", site.vault.token("writer", "approver"))
    site.open().governance.grant(proposal.id, actor="sam", reason="ok")

    with agent.redeem(agent.contract(proposal.id), "send_email", arguments=MAIL):
        assert agent.explain(proposal.id).status == "running"
