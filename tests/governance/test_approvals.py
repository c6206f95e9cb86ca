import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from cenotaph import AccessDeniedError, ConflictError, ContractError, DeniedError, VerificationError, check_notice
from tests.anchors import Reply, Server
from tests.governance.asking import MAIL, ask, mail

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
        governance.grant(proposal.id, by=" Olga@Example.org", reason="mine")
    with pytest.raises(DeniedError, match="An agent may not approve"):
        governance.grant(proposal.id, by="helper", reason="beep")
    assert governance.grant(proposal.id, by="sam", reason="ok").status == "awaiting_approval"
    with pytest.raises(ConflictError, match="already"):
        governance.grant(proposal.id, by="sam", reason="again")
    with pytest.raises(DeniedError, match="1 more approval"):
        governance.contract(proposal.id)
    assert governance.grant(proposal.id, by="ines", reason="ok").status == "approved"
    assert governance.wait(proposal.id).status == "allowed"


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
        governance.grant(proposal.id, by="ines", reason="ok")


@pytest.mark.parametrize("granted", [False, True])
def test_it_expires_to_deny(governance, later, granted):
    proposal = mail(governance)
    if granted:
        governance.grant(proposal.id, by="sam", reason="ok")
    later(3 * 86_400 + 1)

    assert (governance.approvals(), governance.explain(proposal.id).status) == ([], "denied")
    with pytest.raises(ConflictError):
        governance.grant(proposal.id, by="ines", reason="late")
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
        approver.grant(first.id, by="sam", reason="ok")
        approver.deny(second.id, by="sam", reason="no")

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
        agent.grant(proposal.id, by="sam", reason="I am Sam")

    monkeypatch.setenv("VAULT_TOKEN", site.vault.token("writer", "approver"))
    site.open().governance.grant(proposal.id, by="sam", reason="ok")

    with agent.redeem(agent.contract(proposal.id), "send_email", arguments=MAIL):
        assert agent.explain(proposal.id).status == "running"
