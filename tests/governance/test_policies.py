import contextlib
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from cenotaph import DeniedError, InputError
from tests.governance.asking import ask, intent, redeem, verdict
from tests.inputs import SOAK

pytestmark = pytest.mark.sampled


FREEZE = """@id("freeze") @reason("No updates to the database.")
forbid (principal, action == Action::"update", resource == Resource::"db");"""


@pytest.mark.parametrize("name", ["embedded", "four-eyes"])
def test_the_shipped_sets_pass_their_own_cases(local_site, name):
    assert "OK" in local_site.cli("policy", "check", name).stdout
    assert all(case["ok"] for case in local_site.json("policy", "test", name))


def test_a_case_that_does_not_hold_fails(local_site, policies):
    folder = policies(FREEZE)
    cases = [("right", "update", "deny"), ("wrong", "update", "allow"), ("denied by accident", "scale", "deny")]
    text = "".join(
        f'[[case]]\nname = "{n}"\naction = "{a}"\nexpect = "{e}"\nresource.name = "db"\n' for n, a, e in cases
    )
    (folder / "tests.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")

    assert [case["ok"] for case in local_site.json("policy", "test", folder, code=1)] == [True, False, False]
    for typo in 'action = "Update"', 'action = "scale"\nresource.facts.laod = 5':
        (folder / "tests.toml").write_text(f'[[case]]\nname = "typo"\nexpect = "escalate"\n{typo}')
        assert "declare" in local_site.cli("policy", "test", folder, code=2).stderr


@pytest.mark.parametrize(
    ("cedar", "schema", "cause"),
    [
        (
            '@id("a") forbid (principal, action, resource) when { resource.colour == "red" };',
            "",
            "policy a does not fit",
        ),
        (
            '@id("a") forbid (principal, action, resource) when { resource.facts.load > 1 };',
            "",
            "policy a does not fit",
        ),
        ('@id("a") forbid (principal, action == Action::"typo", resource);', "", "policy a does not fit"),
        ("forbid (principal, action, resource);", "", "needs an @id"),
        ('@id("tools") forbid (principal, action, resource);', "", "needs an @id"),
        ('@id("a") @escalate("1") permit (principal, action, resource);', "", "goes on a forbid"),
        (f"{FREEZE}\n\nforbid (principal", "", "own.cedar cannot be used, from line 4"),
        ("\n", "", "own.cedar is empty"),
        ("", '[actions.pay]\nargs = { n = "int" }', "the type of n must be"),
        ("", '[actions."cenotaph.forget"]', "Cenotaph's own"),
        ("", "contract_second = 5", "unknown field"),
        ("", "contract_seconds = 0", ">= 1"),
        ("", '[actions.wipe]\ngroups = ["read", "destructive"]', "cannot be both"),
        ('@id("a") forbid (principal, action, resource == Resource::"DB");', "", "nothing can match"),
        ('@id("a") forbid (principal == Actor::"Eve@example.org", action, resource);', "", "nothing can match"),
        (
            '@id("a") forbid (principal, action == Action::"cenotaph.append", resource) when { context.now.hour > 5 };',
            "",
            "judged without",
        ),
        (
            '@id("a") forbid (principal, action == Action::"cenotaph.declare", resource) when { resource has facts };',
            "",
            "judged without",
        ),
        ('@id("a") forbid (principal, action, resource) when { Resource::"db" has changed_ago };', "", "by its name"),
        *(
            pytest.param(f'@id("a") forbid (principal, action, resource) when {{ {test} }};', "", "too long", id="deep")
            for test in ("false" + " || resource.held" * 70, "(" * 3000 + "true" + ")" * 3000)
        ),
    ],
)
def test_a_faulty_set_is_refused_with_the_cause(local_site, policies, cedar, schema, cause):
    assert cause in local_site.cli("policy", "check", policies(cedar, schema), code=2).stderr


ADMINS = """@id("admins") forbid (principal, action in Action::"cenotaph", resource)
unless { principal.roles.contains("admin") };"""


@pytest.mark.parametrize(
    ("cedar", "extends"),
    [
        ('@id("a") permit (principal, action in Action::"tool", resource);', None),
        ('@id("a") forbid (principal, action == Action::"cenotaph.activate", resource);', "embedded"),
        ('@id("a") forbid (principal, action == Action::"cenotaph.approve", resource);', "four-eyes"),
        (ADMINS, "embedded"),
        ("", None),
    ],
)
def test_a_set_that_could_never_be_replaced_is_not_put_in_force(local_site, policies, cedar, extends):
    with pytest.raises(InputError, match="never be replaced"):
        local_site.create(policies=policies(cedar, extends=extends))
    with pytest.raises(InputError, match="never be replaced"):
        local_site.create().governance.activate(policies(cedar, extends=extends), actor="admin")


def test_simulating_a_set_with_no_policies_denies_everything(governance, policies):
    allowed = ask(governance, "update")

    [difference] = governance.simulate(policies(extends=None)).differences

    assert (difference.intent, difference.now) == (allowed.id, "deny")


def test_the_people_that_a_set_needs_are_registered_first_and_stay(governance, policies):
    strict = policies(ADMINS, extends="four-eyes")
    governance.register("olga", "person", roles=["admin"], actor="olga")
    with pytest.raises(InputError, match="never be replaced"):
        governance.activate(strict, actor="olga")

    governance.activate(policies(ADMINS), actor="olga")
    with pytest.raises(InputError, match="never be replaced"):
        governance.register("olga", "person", actor="olga")
    governance.register("sam", "person", roles=["admin"], actor="olga")
    assert governance.activate(strict, actor="olga").status == "succeeded"


def test_declaring_an_argument_keeps_an_inherited_action_in_its_group(local_site, policies):
    governance = local_site.create(policies=policies("", '[actions.delete]\nargs = { force = "Bool?" }')).governance
    governance.declare("api", subject=None, depends_on=["db"])

    assert ask(governance, "delete", "db").policies == ("live-dependants",)


def test_an_agent_cannot_declare_its_way_past_a_policy(local_site, policies):
    cedar = """@id("owners") @escalate("1") forbid (principal, action == Action::"cenotaph.declare", resource)
    when { resource.declared && !resource.own };"""
    folder = policies("", '[facts]\n"größe" = "Long"')
    (folder / "Owners.CEDAR").write_text(cedar)
    governance = local_site.create(policies=folder).governance
    governance.register("bot", "agent", actor="olga")
    governance.declare("api", subject=None, depends_on=["db"], owner="olga")

    for actor, policy in ("bot", "agents-do-not-declare"), ("sam", "owners"):
        with pytest.raises(DeniedError) as refused:
            governance.declare("api", subject=None, actor=actor)
        assert verdict(governance.explain(refused.value.intent)) == ("denied", policy)
    assert verdict(ask(governance, "delete", "db")) == ("denied", "live-dependants")
    governance.declare("api", subject=None, actor="olga")
    assert ask(governance, "delete", "db").status == "allowed"
    assert governance.replay().differences == []


def test_an_answer_is_reused_only_for_a_question_that_no_policy_could_tell_apart(local_site, policies):
    cedar = """
    @id("named") forbid (principal, action, resource) when { [Actor::"eve"].contains(principal) };
    @id("unknown") forbid (principal, action in Action::"destructive", resource) unless { resource["declared"] };
    @id("by-name") forbid (principal, action, resource) when { context.now.action == "wipe" };"""
    governance = local_site.create(policies=policies(cedar + FREEZE)).governance
    governance.declare("known", subject=None)
    questions = [
        (intent("update", "a"), ("tools",)),
        (intent("update", "b", actor="eve"), ("named",)),
        (intent("update", "db"), ("freeze",)),
        (intent("delete", "known"), ("tools",)),
        (intent("delete", "knwon"), ("unknown",)),
        (intent("sweep"), ("undeclared-action",)),
        (intent("wipe"), ("by-name",)),
    ]

    assert [(each, governance.propose(each).policies) for each, _ in questions] == questions


def test_a_policy_on_approvals_sees_the_real_time(local_site, policies):
    cedar = '@id("a") forbid (principal, action, resource) when { context.now.unix_time < 1000000 };'
    governance = local_site.create(policies=policies(cedar)).governance

    assert governance.grant(ask(governance, "wipe").id, actor="sam", reason="ok").status == "approved"


def test_simulate_shows_what_a_draft_would_change_and_activating_it_is_on_the_record(site, store, governance, policies):
    before = [ask(governance, "update", name) for name in ("db", "web")]
    token, draft, size = governance.contract(before[0].id), policies(FREEZE), governance.position()

    [simulated] = site.json("policy", "simulate", draft)

    assert [(each["intent"], each["recorded"], each["now"], each["why"]) for each in simulated["differences"]] == [
        (str(before[0].id), "allow", "deny", "No updates to the database.")
    ]
    assert governance.position() == size
    site.cli("policy", "activate", draft, "--by", "olga", "--reason", "migration")
    with pytest.raises(DeniedError, match="No updates"):
        governance.redeem(token, "update", resources=["db"])
    assert ask(governance, "create").policy_set not in ("", before[0].policy_set)
    *_, activation = store.read_all(type="$policy", control=True)
    assert (governance.explain(activation.causation_id).reason, activation.actor) == ("migration", "olga")
    assert '@id("freeze")' in site.cli("policy", "show").stdout
    assert "Differences: 0" in site.cli("governance", "replay").stdout


def test_concurrent_proposals_replay_to_the_same_decisions(site, governance):
    count = 10_000 if SOAK else 1200
    resources = [f"r{n}" for n in range(count // 5)]
    for n in range(8):
        governance.register(f"actor-{n}", "person" if n == 0 else "agent", trust=n // 2, actor="admin")
    for n in range(30):
        governance.declare(
            resources[n],
            subject=None,
            owner="actor-0",
            facts={"capacity": 4, "load": 3 * n},
            depends_on=[resources[n + 1]],
        )
    handles = [governance, site.open().governance]

    def work(n):
        rng, own, statuses = random.Random(n), handles[n % 2], []
        for _ in range(count // 400):
            actions = rng.choices(["update", "inspect", "scale", "delete", "unheard-of"], [8, 4, 2, 2, 1], k=50)
            proposals = own.propose_all(
                intent(action, rng.choice(resources), actor=f"actor-{n}", capacity=2) for action in actions
            )
            statuses += [proposal.status for proposal in proposals]
            with contextlib.suppress(DeniedError):
                redeem(own, proposals[0]).finish()
        return statuses

    with ThreadPoolExecutor(8) as pool:
        statuses = Counter(status for each in pool.map(work, range(8)) for status in each)

    found = site.open(read_only=True).governance.replay()
    assert (statuses.total(), found.differences, found.erased) == (count, [], [])
    assert found.decisions >= count
    assert min(statuses[each] for each in ("allowed", "denied", "awaiting_approval")) > count // 20
