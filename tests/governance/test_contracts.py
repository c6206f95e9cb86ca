import json

import hvac
import jwt
import pytest

from cenotaph import (
    ConflictError,
    ContractError,
    CorruptError,
    DeniedError,
    VaultIdentity,
    check_contract,
)
from cenotaph.proofs.control import Contract, Decision
from tests.governance.asking import ask, mail, redeem

pytestmark = pytest.mark.sampled


def test_a_gateway_checks_a_contract_with_the_public_key_and_it_names_nobody(store, governance):
    allowed = ask(governance, "update", "account-marta", subject="marta", plan="gold", seats=2)
    token, key = governance.contract(allowed.id), str(store.verifier_key())
    call = {"resources": ["account-marta"], "arguments": {"seats": 2, "plan": "gold"}}

    assert check_contract(token, key, "update", **call) == allowed.id
    assert not {"marta", "gold", "bot"} & set(
        json.dumps(jwt.decode(token, options={"verify_signature": False})).split('"')
    )
    for action, change in [
        ("delete", {}),
        ("update", {"resources": ["other"]}),
        ("update", {"arguments": {"seats": 3, "plan": "gold"}}),
    ]:
        with pytest.raises(ContractError, match="another action"):
            governance.redeem(token, action, **call | change)
    with governance.redeem(token, "update", **call) as task:
        task.result = {"invoice": 7}

    story = governance.explain(allowed.id).story
    assert [each.kind for each in story] == ["intent", "decision", "contract", "decision", "redemption", "outcome"]
    records = {event.id: event for event in store.read_all(control=True)}
    assert [records[each.id].causation_id for each in story[1:]] == [each.id for each in story[:-1]]
    assert story[-1].details == {"invoice": 7}


def test_a_replayed_expired_revoked_or_altered_contract_is_refused(site, governance, later):
    used, revoked, altered, expired = (ask(governance, "update", f"r{n}") for n in range(4))
    tokens = {each.id: governance.contract(each.id) for each in (used, revoked, altered, expired)}
    gateway = site.open().governance
    redeem(governance, used)
    governance.revoke(revoked.id, actor="sam", reason="no longer")
    header, _, signature = tokens[altered.id].split(".")
    tokens[altered.id] = ".".join([header, tokens[expired.id].split(".")[1], signature])

    for proposal, cause in [(used, "used already"), (revoked, "revoked"), (altered, "altered"), (expired, "expired")]:
        later(301 if proposal is expired else 0)
        with pytest.raises(ContractError, match=cause):
            gateway.redeem(tokens[proposal.id], "update", resources=proposal.resources)
    with pytest.raises(ConflictError, match="nothing left to revoke"):
        governance.revoke(expired.id, actor="sam", reason="too late")


def test_a_task_that_outlives_its_contract_keeps_its_resource_until_a_person_decides(governance, later):
    governance.register("bot", "agent", actor="admin")
    slow, dead = (redeem(governance, ask(governance, "update", name)) for name in ("web", "db"))
    with pytest.raises(ConflictError, match="is running"):
        governance.revoke(dead.intent, actor="sam", reason="impatient")
    later(301)

    waiting = ask(governance, "update", "web", actor="other")
    assert (waiting.status, "may still be running" in waiting.why) == ("awaiting_approval", True)
    governance.grant(waiting.id, actor="sam", reason="it is stuck")
    assert [governance.wait(each).status for each in (waiting.id, slow.intent)] == ["allowed", "revoked"]
    slow.finish()
    assert governance.explain(slow.intent).status == "succeeded"

    with pytest.raises(DeniedError, match="An agent may not"):
        governance.revoke(dead.intent, actor="bot", reason="mine")
    governance.revoke(dead.intent, actor="sam", reason="its host is gone")
    assert (ask(governance, "update", "db").status, governance.replay().differences) == ("allowed", [])


def test_an_agent_revokes_its_own_contract_and_nobody_elses(governance):
    governance.register("bot", "agent", actor="admin")
    own, other = ask(governance, "update", "a"), ask(governance, "update", "b", actor="olga")

    with pytest.raises(DeniedError, match="An agent may not"):
        governance.revoke(other.id, actor="bot", reason="in my way")
    assert governance.revoke(own.id, actor="bot", reason="changed my mind").status == "revoked"


def test_a_read_that_a_new_policy_set_calls_a_write_does_not_share_its_resource(governance, policies):
    reader, _ = ask(governance, "inspect", "web", seen=1), ask(governance, "update", "web", actor="other")
    token = governance.contract(reader.id)
    governance.activate(policies("", "[actions.inspect]\ngroups = []"), actor="admin")

    with pytest.raises(DeniedError, match="Another intent"):
        governance.redeem(token, "inspect", resources=["web"])


def test_the_outcome_is_recorded_once_although_the_credential_cannot_be_revoked(governance, caplog):
    class Identity:
        def issue(self, intent, expires):
            return "secret", lambda: {}["Marta"]

    with redeem(governance, ask(governance, "update"), identity=Identity()) as task:
        task.finish(type("No account for Marta", (LookupError,), {})())

    assert governance.explain(task.intent).story[-1].summary == "Failed with LookupError."
    assert [("KeyError" in each, "Marta" in each) for each in caplog.messages] == [(True, False)]


def test_another_tenants_contract_is_refused(site, governance):
    north = site.open(tenant="north")
    north.add_tenant()
    token = north.governance.contract(ask(north.governance, "update").id)

    with pytest.raises(ContractError, match="not signed with this log"):
        governance.redeem(token, "update")


def test_a_hold_placed_after_the_approval_still_stops_it(governance):
    proposal = mail(governance)
    governance.grant(proposal.id, actor="sam", reason="fine")
    token = governance.contract(proposal.id)
    governance.place_hold("marta@example.org", reason="claim", actor="counsel")

    with pytest.raises(DeniedError, match="under a hold"):
        governance.redeem(token, "send_email", arguments=proposal.arguments)
    assert governance.explain(proposal.id).status == "denied"


def test_a_forged_decision_gets_no_token_and_shows_in_a_replay(store, governance):
    denied = ask(governance, "terminate", *"abcdefg")

    def forge(batch):
        batch.chain.control(Decision(denied.position, "proposal", "allow", "policy", bytes.fromhex(denied.policy_set)))
        batch.chain.control(Contract(denied.position, "terminate", batch.chain.time + 10**8, (7, 0)))

    store.wiring().writer.commit(forge)

    with pytest.raises(CorruptError, match="does not bear"):
        governance.contract(denied.id)
    assert [(each.recorded, each.now) for each in governance.replay().differences] == [("allow", "deny")]


RIVAL = """
from cenotaph import DeniedError, Intent
governance = Store.open(home).governance
for n in range(25):
    seen = governance.position()
    proposal = governance.propose(Intent("update", actor=sys.argv[1], subject=None, resources=["web"], seen=seen))
    try:
        with governance.redeem(governance.contract(proposal.id), "update", resources=["web"]):
            pass
    except DeniedError:
        pass
"""


def test_two_contracts_on_one_resource_are_never_live_together_across_processes(site, store, governance):
    rivals = [site.spawn(RIVAL, f"agent-{n}") for n in range(3)]
    assert [rival.wait() for rival in rivals] == [0] * 3

    live, issued = set(), 0
    for event in store.read_all(control=True):
        if event.type == "$contract":
            assert not live
            live, issued = {event.data["intent"]}, issued + 1
        elif event.type in ("$revocation", "$outcome") or event.data.get("verdict") == "deny":
            live.discard(event.data["intent"])
    assert issued >= 10
    assert governance.replay().differences == []


def test_a_task_gets_a_real_vault_token_for_the_contracts_lifetime_only(local_site, vault):
    vault.client.sys.create_or_update_policy("task", 'path "sys/policies/acl/task" { capabilities = ["read"] }')
    vault.client.auth.token.create_or_update_role("task", allowed_policies=["task"])
    paths = ("auth/token/create/task", "auth/token/revoke-accessor")
    rights = "".join(f'path "{path}" {{ capabilities = ["update"] }}\n' for path in paths)
    vault.client.sys.create_or_update_policy("cenotaph-gateway", rights)
    identity = VaultIdentity("task", environ=vault.environ("gateway"))
    governance = local_site.create().governance

    with redeem(governance, ask(governance, "update", "web"), identity=identity) as task:
        client = hvac.Client(vault.address, task.credential)
        own = client.auth.token.lookup_self()["data"]
        assert 0 < own["explicit_max_ttl"] <= 300
        assert (own["renewable"], own["meta"], "task" in own["policies"]) == (False, {"intent": str(task.intent)}, True)
        assert client.read("sys/policies/acl/task")

    assert not client.is_authenticated()
    assert not local_site.holds(task.credential)
    identity.close()
