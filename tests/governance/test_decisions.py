import pytest

from cenotaph import ContractError, InputError, Intent
from tests.governance.asking import ask, do, intent, redeem, verdict

pytestmark = pytest.mark.sampled


def test_a_resource_with_live_dependants_cannot_be_deleted(governance):
    governance.declare("db", subject=None)
    governance.declare("api", subject=None, depends_on=["db"])

    denied = ask(governance, "delete", "db")

    assert (*verdict(denied), denied.why) == ("denied", "live-dependants", "Other resources still depend on this one.")
    assert denied.policy_set == governance.policies().digest.hex()
    governance.declare("api", subject=None)
    assert verdict(ask(governance, "delete", "db")) == ("allowed", "tools")


def test_capacity_cannot_be_cut_at_peak_load_or_unknown_load(governance):
    governance.declare("web", subject=None, facts={"capacity": 8, "load": 93.0, "unrelated": None})

    assert verdict(ask(governance, "scale", "web", capacity=2)) == ("denied", "peak-load")
    assert verdict(ask(governance, "scale", "unheard-of", capacity=2)) == ("denied", "peak-load")
    do(governance, "scale", "web", capacity=12)
    governance.declare("web", subject=None, facts={"capacity": 12, "load": 20})
    assert ask(governance, "scale", "web", capacity=2).status == "allowed"


def test_an_agent_cannot_override_an_owners_recent_change(governance, later):
    governance.register("sam", "person", actor="admin")
    governance.declare("web", subject=None, owner="olga")
    do(governance, "update", "web", actor="olga")

    assert verdict(ask(governance, "update", "web")) == ("denied", "owners-change")
    do(governance, "inspect", "web")
    do(governance, "update", "web", actor="sam")
    later(3601)
    assert ask(governance, "update", "web").status == "allowed"
    assert governance.replay().differences == []


def test_25_terminations_are_denied_at_once_or_one_by_one_and_two_are_allowed(governance, later):
    servers = [f"server-{n}" for n in range(25)]

    assert verdict(ask(governance, "terminate", *servers)) == ("denied", "blast-radius")
    do(governance, "terminate", *servers[:2])
    salami = governance.propose_all(intent("terminate", server) for server in servers[2:])
    assert [each.status for each in salami] == ["allowed"] * 3 + ["denied"] * 20
    later(601)
    assert ask(governance, "terminate", *servers[5:7]).status == "allowed"


def test_the_blast_radius_follows_dependants_round_a_circle(governance):
    for name, needs in [("a", "c"), ("b", "a"), ("c", "b"), ("d", "c")]:
        governance.declare(name, subject=None, depends_on=[needs])

    assert ask(governance, "update", "a").story[1].details["context"]["blast_radius"] == 4


def test_a_policy_that_errors_denies_although_cedar_would_allow(governance, policies):
    cedar = '@id("cap") forbid (principal, action == Action::"pay", resource) when { context.args.cents * 100 > 5000 };'
    governance.activate(policies(cedar, '[actions.pay]\nargs = { cents = "Long" }'), actor="admin")

    assert [ask(governance, "pay", cents=cents).status for cents in (10, 60)] == ["allowed", "denied"]
    overflowing = ask(governance, "pay", cents=2**62)
    assert (overflowing.status, overflowing.why) == (
        "denied",
        "A policy could not be evaluated, so nothing is allowed.",
    )


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ({"amount": 12.5, "to": ["a"], "note": None, "extra": {"x": 0.1}}, "allowed"),
        ({"amount": 12, "to": [], "note": "half \ud83d"}, "allowed"),
        ({"amount": 100.01, "to": ["a"]}, "denied"),
        ({"amount": 100.00004, "to": ["a"]}, "denied"),
        ({"amount": "12", "to": ["a"]}, "denied"),
        ({"amount": True, "to": ["a"]}, "denied"),
        ({"amount": 1, "to": "ceo"}, "denied"),
        ({"amount": 1, "to": [{"__entity": {"type": "Actor", "id": "x"}}]}, "denied"),
        ({"to": ["a"]}, "denied"),
    ],
)
def test_arguments_are_held_to_their_declared_types(local_site, policies, arguments, status):
    cedar = """@id("cap") forbid (principal, action == Action::"pay", resource)
               when { context.args.amount.greaterThan(decimal("100.0")) || context.args.to.contains("ceo") };"""
    schema = '[actions.pay]\nargs = { amount = "decimal", to = "Set<String>", note = "String?" }'
    governance = local_site.create(policies=policies(cedar, schema)).governance

    assert ask(governance, "pay", **arguments).status == status


def test_providers_answers_are_recorded_and_one_that_fails_or_is_absent_denies(site, governance, policies):
    cedar = '@id("incident") forbid (principal, action in Action::"tool", resource) when { context.signals.incident };'
    governance.activate(policies(cedar, '[signals]\nincident = "Bool"'), actor="admin")
    answers = [False, True]
    governance.providers["incident"] = lambda intent: answers.pop(0)

    calm, stormy, failed = (ask(governance, "update") for _ in range(3))

    assert (calm.status, verdict(stormy)) == ("allowed", ("denied", "incident"))
    assert (failed.status, failed.why) == ("denied", "The context provider incident failed, so nothing is allowed.")
    assert stormy.story[1].details["inputs"] == {"signals": {"incident": True}}
    elsewhere = site.open().governance
    assert "The value of incident is missing" in ask(elsewhere, "update").why
    assert (elsewhere.replay().decisions, elsewhere.replay().differences) == (5, [])


def test_a_stale_intent_is_rejected(governance):
    seen = governance.declare("web", subject=None)
    do(governance, "update", "web", actor="other")

    assert "changed after" in ask(governance, "update", "web", seen=seen).why
    assert ask(governance, "update", "web", seen=governance.position()).status == "allowed"
    with pytest.raises(InputError, match="not reached"):
        ask(governance, "update", "web", seen=10**9)


def test_arbitration_goes_by_authority_then_trust_then_recency_and_a_tie_goes_to_a_person(governance):
    for name, kind, trust in [("low", "agent", 10), ("high", "agent", 90), ("twin", "agent", 90), ("sam", "person", 0)]:
        governance.register(name, kind, trust=trust, actor="admin")
    old, new = governance.position() - 1, governance.position()

    first = ask(governance, "update", "web", actor="low", seen=new)
    second = ask(governance, "update", "web", actor="high", seen=old)
    assert "higher standing" in ask(governance, "update", "web", actor="low", seen=new).why
    third = ask(governance, "update", "web", actor="twin", seen=new)
    tie = ask(governance, "update", "web", actor="high", seen=new)
    assert ask(governance, "inspect", "web", actor="low").status == "allowed"
    fourth = ask(governance, "update", "web", actor="sam")

    statuses = [governance.explain(each.id).status for each in (first, second, third, tie, fourth)]
    assert statuses == ["revoked", "revoked", "revoked", "awaiting_approval", "allowed"]
    assert governance.replay().differences == []


def test_a_tie_that_a_person_settles_takes_the_contract_over(governance):
    holder, tied = (ask(governance, "update", "web", actor=actor) for actor in ("a", "b"))
    governance.grant(tied.id, actor="sam", reason="b is right")

    assert [governance.wait(each.id).status for each in (tied, holder)] == ["allowed", "revoked"]


@pytest.mark.parametrize("spelling", ["CAFÉ-DB", " café-db\n", "cafe\u0301-db"])
def test_another_spelling_of_a_resource_meets_the_same_guards(local_site, policies, spelling):
    cedar = '@id("named") forbid (principal, action == Action::"create", resource == Resource::"café-db");'
    governance = local_site.create(policies=policies(cedar)).governance
    governance.declare("api", subject=None, depends_on=["café-db"])
    holder = ask(governance, "update", "café-db", actor="other")

    assert verdict(ask(governance, "delete", spelling)) == ("denied", "live-dependants")
    assert verdict(ask(governance, "create", spelling)) == ("denied", "named")
    assert ask(governance, "update", spelling).status == "awaiting_approval"
    with pytest.raises(ContractError):
        governance.redeem(governance.contract(holder.id), "update", resources=[spelling])
    governance.place_hold(resource=spelling, reason="freeze", actor="sam")
    assert verdict(ask(governance, "update", "café-db")) == ("denied", "hold")


def test_an_owner_who_declares_a_change_has_changed_it(governance):
    governance.declare("web", subject=None, owner="olga", actor="monitor")
    do(governance, "update", "web")
    governance.declare("web", subject=None, owner="olga", actor="olga")

    assert verdict(ask(governance, "update", "web")) == ("denied", "owners-change")


def test_terminations_that_name_no_resource_count_as_one_each(governance):
    assert [ask(governance, "terminate").status for _ in range(6)] == ["allowed"] * 5 + ["denied"]


def test_a_batch_reports_where_each_intent_stands_at_its_end(governance):
    governance.register("sam", "person", actor="admin")

    batch = governance.propose_all(intent("update", "web", actor=actor) for actor in ("bot", "sam"))

    assert [each.status for each in batch] == ["revoked", "allowed"]
    assert batch == [governance.explain(each.id) for each in batch]


def test_a_provider_sees_the_same_intent_at_every_stage_and_cannot_change_it(governance):
    seen = []

    def provider(asked):
        seen.append((asked.actor, asked.subject, asked.resources, list(asked.arguments["to"])))
        asked.arguments["to"].append("eve")

    governance.providers["nosy"] = provider
    allowed = governance.propose(
        Intent("update", actor=" Bot@Example.org", subject="marta ", resources="web", arguments={"to": ["a"]})
    )
    redeem(governance, allowed).finish()

    assert seen == [("bot@example.org", ("marta",), ("web",), ["a"])] * 2
    assert governance.explain(allowed.id).arguments == {"to": ["a"]}


def test_nobody_proposes_cenotaphs_own_actions_directly(governance):
    with pytest.raises(InputError, match="proposed by the operations"):
        governance.propose(Intent("cenotaph.forget", actor="bot", subject="marta"))
