import json
import sys
from functools import partial

import pytest

from cenotaph import (
    ApprovalPendingError,
    ConflictError,
    DeniedError,
    Erased,
    Intent,
    NewEvent,
    NotFoundError,
    StaleSourceError,
    SubjectErasedError,
)
from cenotaph.governance.protocol import Protocol
from tests.governance.asking import ask, mail, redeem

pytestmark = pytest.mark.sampled


def said(subject, **options):
    return [NewEvent("Said", {"text": "I live in Ghent"}, subject=subject, **options)]


@pytest.fixture
def shared(site):
    store = site.create(policies="four-eyes")
    store.append("chat", said("marta"))
    return store


def test_the_one_operator_forgets_at_once_and_on_the_record(site, store):
    store.append("chat", said("marta"))

    erasure = store.forget("marta", reason="Marta Velde asked", actor="olga")

    told = store.governance.explain(erasure.intent)
    assert (erasure.status, told.status, told.actor, told.policies) == ("completed", "succeeded", "olga", ("operator",))
    assert {type(told.reason), *map(type, told.subjects)} == {Erased}
    assert "[erased]" in site.cli("explain", erasure.intent).stdout
    assert site.json("explain", erasure.intent)[0]["reason"]["erased"]
    assert store.certificate(erasure.position).statement.request == erasure.intent


def test_four_eyes_needs_a_second_person_to_erase(site, shared, tmp_path):
    forget = ("forget", "marta", "--reason", "asked", "--yes", "--by", "olga")
    [asked], [again] = site.json(*forget, code=3), site.json(*forget, code=3)

    assert (asked["status"], again["intent"]) == ("awaiting_approval", asked["intent"])
    assert not next(shared.read("chat")).erased
    assert shared.forget("marta", reason="nobody asked").status == "denied"
    grant = ("approvals", "grant", asked["intent"], "--reason", "identity checked", "--yes", "--by")
    site.cli(*grant, "olga", code=1)
    assert "carried out" in site.cli(*grant, "sam").stdout

    [erasure] = shared.erasures()
    assert (erasure.status, next(shared.read("chat")).erased) == ("completed", True)
    page = shared.certificate_page(erasure.position)
    assert page.index("olga") < page.index("Approved by") < page.index("sam")
    assert shared.verify(deep=True).erasures == 1


def test_four_eyes_covers_readmission_policy_changes_registration_and_releases(shared):
    governance = shared.governance

    def agreed(operation):
        with pytest.raises(ApprovalPendingError) as pending:
            operation()
        return lambda: governance.grant(pending.value.intent, actor="sam", reason="ok").status == "succeeded"

    hold = governance.place_hold("marta", reason="claim", actor="olga")
    release = agreed(lambda: governance.release_hold(hold, reason="settled", actor="olga"))
    assert [each.position for each in governance.holds()] == [hold]
    assert release()
    assert governance.holds() == []

    governance.grant(shared.forget("marta", reason="asked", actor="olga").intent, actor="sam", reason="ok")
    readmit = agreed(lambda: shared.readmit("marta", reason="back", actor="olga"))
    with pytest.raises(SubjectErasedError):
        shared.append("chat", said("marta"))
    assert readmit()
    shared.append("chat", said("marta"))

    assert agreed(lambda: governance.register("bot", "agent", actor="olga"))()
    relax = agreed(lambda: governance.activate("embedded", actor="olga"))
    assert shared.forget("marta", reason="asked", actor="olga").status == "awaiting_approval"
    assert relax()
    assert shared.forget("marta", reason="asked", actor="bot").status == "denied"
    assert shared.forget("marta", reason="asked", actor="olga").status == "completed"
    assert (governance.replay().differences, shared.verify(deep=True).erasures) == ([], 2)


def test_a_readmission_that_was_refused_leaves_nothing(shared):
    governance = shared.governance
    governance.grant(shared.forget("marta", reason="asked", actor="olga").intent, actor="sam", reason="ok")
    with pytest.raises(ApprovalPendingError) as pending:
        shared.readmit("marta", reason="back", actor="olga")
    governance.deny(pending.value.intent, actor="sam", reason="no")

    assert shared.forget("marta", reason="tidy up", actor="olga").status == "already_erased"

    assert [type(name) for name in governance.explain(pending.value.intent).subjects] == [Erased]


def test_a_hold_stops_a_forget_whatever_the_policies_say(site, store, policies):
    store.governance.activate(policies('@id("all") permit (principal, action, resource);', extends=None), actor="admin")
    store.append("chat", said(["marta", "tomas"]))
    [placed] = site.json("hold", "place", "tomas", "--reason", "claim 14")

    assert store.forget("tomas", reason="asked", dry_run=True).kept == 1
    assert [store.forget(name, reason="asked").status for name in ("tomas", "marta")] == ["held"] * 2
    site.cli("forget", "tomas", "--reason", "asked", "--yes", code=3)
    assert sum(each.events for each in store.erasures()) == 0
    assert [(each["name"], each["reason"]) for each in site.json("hold", "list")] == [("tomas", "claim 14")]
    site.cli("hold", "place", "thomas", "--reason", "misspelt", code=5)

    site.cli("hold", "release", placed["hold"], "--reason", "settled")
    assert next(store.read("chat")).erased


def test_a_hold_placed_while_a_forget_awaits_approval_stops_it(shared):
    asked = shared.forget("marta", reason="asked", actor="olga")
    shared.governance.place_hold("marta", reason="claim", actor="counsel")

    shared.governance.grant(asked.intent, actor="sam", reason="ok")

    assert [(each.status, each.events, each.kept) for each in shared.erasures()] == [("held", 0, 1)]


def test_an_erasure_takes_intents_facts_and_telling_names_and_a_replay_says_which(site, store, governance):
    governance.declare("account-marta@example.org", subject=None)
    governance.declare("profile", subject="marta@example.org", facts={"load": 1})
    hers, waiting = (
        ask(governance, "update", "account-marta@example.org", subject="marta@example.org"),
        mail(governance),
    )
    on_her_facts, unrelated = ask(governance, "scale", "profile", capacity=1), ask(governance, "update", "web")

    erasure = store.forget("marta@example.org", reason="asked")

    found = governance.replay()
    assert (found.differences, set(found.erased)) == ([], {hers.id, waiting.id, on_her_facts.id, erasure.intent})
    assert governance.approvals() == []
    for each in (hers, waiting, on_her_facts, unrelated):
        assert "marta" not in json.dumps(site.json("explain", each.id))
    with pytest.raises(DeniedError):
        governance.contract(hers.id)
    with pytest.raises(NotFoundError):
        governance.place_hold(resource="account-marta@example.org", reason="gone", actor="sam")
    assert "erased" in ask(governance, "scale", "profile", capacity=1).why
    assert ask(governance, "inspect", "profile").status == "allowed"


@pytest.mark.parametrize("held", [None, {"subject": "tomas"}], ids=["resource", "asker"])
def test_a_resource_named_after_someone_goes_from_every_intent_unless_it_is_held(site, store, governance, held):
    account = "Account-marta@example.org"
    governance.declare("api", subject=None, depends_on=[account])
    governance.declare(account, subject="marta@example.org")
    theirs, unrelated = ask(governance, "inspect", account, subject="tomas"), ask(governance, "inspect", "api")

    hold = governance.place_hold(**(held or {"resource": account}), reason="claim", actor="counsel")
    assert store.forget("marta@example.org", reason="asked").status == "held"
    assert governance.explain(theirs.id).resources == (account,) or not held
    assert ask(governance, "update", account).status == "denied" or held
    governance.release_hold(hold, reason="settled", actor="counsel")
    assert store.forget("marta@example.org", reason="asked").status == "already_erased"

    for intent in store.read_all(type="$intent", control=True):
        assert "marta" not in json.dumps(site.json("explain", intent.id))
    found = governance.replay()
    assert (theirs.id in found.erased, unrelated.id in found.erased, found.differences) == (True, False, [])
    assert store.verify(deep=True).erasures == 2


def test_a_lost_key_is_not_reported_as_erased(local_site):
    store = local_site.create()
    store.backup(keys=local_site.folder / "keys.zip")
    store.governance.declare("web", subject="marta", facts={"load": 1})
    waiting = mail(store.governance)
    local_site.close()
    store.restore(local_site.home, keys=local_site.folder / "keys.zip")
    store = local_site.open()
    store.reconcile(accept_lost_keys=True)
    governance = store.governance

    assert "was lost" in ask(governance, "scale", "web", actor="other", capacity=1).why
    with pytest.raises(ConflictError, match="was lost"):
        governance.grant(waiting.id, actor="sam", reason="ok")
    found = governance.replay()
    assert (found.lost, found.erased, found.differences) == ([waiting.id], [], [])
    assert "a key was lost" in local_site.cli("governance", "replay").stdout


def pending(operation):
    with pytest.raises(ApprovalPendingError) as raised:
        operation()
    return raised.value.intent


def approve_and_die(store, intent):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Protocol, "perform", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            store.governance.grant(intent, actor="sam", reason="ok")


def test_an_operation_that_was_approved_and_interrupted_is_listed_and_can_be_finished(site, shared):
    governance = shared.governance
    hold = governance.place_hold("marta", reason="claim", actor="olga")

    for ask_for in (
        lambda: pending(lambda: governance.release_hold(hold, reason="settled", actor="olga")),
        lambda: shared.forget("marta", reason="asked", actor="olga").intent,
        lambda: pending(lambda: shared.readmit("marta", reason="back", actor="olga")),
        lambda: pending(lambda: governance.activate("embedded", actor="olga")),
    ):
        approve_and_die(shared, intent := ask_for())
        assert "interrupted" in site.cli("approvals", "list").stdout
        assert "carried out" in site.cli("approvals", "grant", intent, "--by", "sam", "--reason", "ok", "-y").stdout
    assert (governance.approvals(), shared.verify(deep=True).erasures) == ([], 1)


def test_finishing_erasures_begins_one_that_was_approved(shared):
    for actor in "olga", "ines":
        approve_and_die(shared, shared.forget("marta", reason="asked", actor=actor).intent)

    assert shared.finish_erasures() == [each.position for each in shared.erasures()] != []
    assert (next(shared.read("chat")).erased, shared.governance.approvals()) == (True, [])


def test_what_two_people_asked_for_is_done_once(shared):
    governance = shared.governance

    def twice(operation):
        asked = [pending(partial(operation, reason="asked", actor=actor)) for actor in ("olga", "ines")]
        return [governance.grant(each, actor="sam", reason="ok").status for each in asked]

    first, second = (governance.place_hold("marta", reason="claim", actor="olga") for _ in range(2))
    assert twice(partial(governance.release_hold, first)) == ["succeeded"] * 2
    assert [each.position for each in governance.holds()] == [second]
    twice(partial(governance.release_hold, second))
    governance.grant(shared.forget("marta", reason="asked", actor="olga").intent, actor="sam", reason="ok")

    assert twice(partial(shared.readmit, "marta")) == ["succeeded"] * 2
    assert len(list(shared.read_all(type="$readmit", control=True))) == 1


def test_a_readmission_that_is_only_asked_for_lets_nobody_in(shared):
    shared.governance.grant(shared.forget("marta", reason="asked", actor="olga").intent, actor="sam", reason="ok")
    for _ in range(2):
        pending(partial(shared.readmit, "marta", reason="back", actor="marta"))

    with pytest.raises(SubjectErasedError):
        shared.append("chat", [NewEvent("Said", 1, subject=None, actor="marta")])


def test_an_approver_is_shown_what_an_operation_would_do(site, shared):
    governance = shared.governance
    relax = pending(lambda: governance.activate("embedded", actor="olga"))
    forget = shared.forget("marta", reason="asked", actor="olga").intent
    assert '\n-@id("four-eyes")\n' in site.cli("approvals", "show", relax).stdout
    assert "This erases 1 event." in site.cli("approvals", "show", forget).stdout

    governance.declare("web", subject=None)
    hold = governance.place_hold(resource="web", reason="claim 14", actor="olga")
    release = pending(lambda: governance.release_hold(hold, reason="settled", actor="olga"))
    assert all(text in site.cli("approvals", "show", release).stdout for text in ("web", "claim 14"))


def test_a_streams_number_is_judged_by_the_name_that_it_has_now(local_site, policies):
    cedar = """@id("a") permit (principal, action == Action::"cenotaph.append", resource)
               unless { context.args.stream == "ledger" && principal != Actor::"clerk" };"""
    store = local_site.create(policies=policies(cedar))
    store.append("chat", said(None, actor="clerk"))
    number = f"#{store.governance.position() + 1}"
    with pytest.raises(NotFoundError):
        store.append(number, said(None))
    store.append("ledger", said(None, actor="clerk"))

    with pytest.raises(DeniedError):
        store.append(number, said(None))


BOUNDARY = """
@id("writers") @reason("Writers write drafts.")
permit (principal, action == Action::"cenotaph.append", resource)
when { principal.roles.contains("writer") && context.args.type == "Draft" && context.args.stream like "doc-*" };
"""


def test_a_boundary_says_who_may_append_what_where_and_a_rejection_is_recorded(site, store, governance, policies):
    def draft(stream, kind="Draft", actor="quill"):
        return other.append(stream, [NewEvent(kind, {"text": "secret plan"}, subject="marta", actor=actor)])

    other = site.open()
    draft("ledger", "Payment")
    governance.register("quill", "agent", roles=["writer"], actor="admin")
    governance.activate(policies(BOUNDARY), actor="admin")
    [ledger] = store.streams()

    assert draft("doc-1").added == 1
    for crossing in [
        ("ledger", "Payment"),
        ("ledger",),
        (f"#{ledger.number}",),
        ("doc-1", "Approved"),
        ("doc-1", "Draft", None),
    ]:
        with pytest.raises(DeniedError, match="No policy permits") as denied:
            draft(*crossing)
    with pytest.raises(DeniedError):
        other.append_many({"doc-2": [NewEvent("Draft", 1, subject=None, actor="quill")], "ledger": said(None)})
    site.cli("import", "-", "--no-subject", input='{"type": "Payment"}', code=1)

    assert governance.explain(denied.value.intent).arguments == {"type": "Draft", "stream": "doc-1"}
    assert len(list(store.read_all())) == 2
    assert governance.replay().differences == []


def test_what_was_derived_before_a_redaction_is_not_recorded_after_it(store, governance):
    task = redeem(governance, ask(governance, "update", subject="marta", note="Noah called"))
    before = governance.position()
    store.privacy.redact("Noah", reason="asked", actor="olga")
    size = governance.position()

    with pytest.raises(StaleSourceError):
        governance.propose(Intent("update", actor="bot", subject="marta", arguments={"a": "Noah"}, derived_at=before))
    assert governance.position() == size
    assert governance.propose(Intent("update", actor="bot", subject="marta", derived_at=size)).status == "allowed"
    task.result = "Told Noah"
    task.finish()
    outcome = governance.explain(task.intent).story[-1]
    assert (outcome.summary, outcome.details) == ("Succeeded.", None)
