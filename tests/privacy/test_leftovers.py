"""Requests that never go ahead, and reasons that outlive their use, keep no name."""

from functools import partial

import pytest

from cenotaph import ApprovalPendingError, ConflictError, DeniedError, Erased, InputError, Rule, SubjectErasedError
from cenotaph.governance.gate import Gate
from cenotaph.privacy.survey import Survey
from tests.privacy.desk import DAY, WHY, say, texts

pytestmark = pytest.mark.sampled


@pytest.fixture
def store(local_site):
    made = local_site.create()
    say(made, "marta", "Noah and Liam")
    made.governance.register("bot", "agent", actor="olga")
    return made


def gone(store, intent):
    return isinstance(store.governance.explain(intent).arguments, Erased)


def test_a_name_in_a_holds_reason_is_kept_until_the_release_and_then_redacted(store):
    hold = store.governance.place_hold(purpose="default", reason="Claim by Emil Roos", actor="olga")

    assert store.privacy.redact("Emil", **WHY).kept == 1
    assert [each.reason for each in store.governance.holds()] == ["Claim by Emil Roos"]

    store.governance.release_hold(hold, **WHY)
    assert [each.position for each in store.privacy.find("Emil", **WHY)] == [hold]
    assert store.privacy.redact("Emil", **WHY).status == "completed"
    assert store.privacy.find("Emil", **WHY) == []
    assert store.verify(deep=True).complete


def test_a_hold_on_a_persons_resource_does_not_keep_its_name_beyond_them(store):
    store.governance.declare("scans/velde-passport.pdf", subject="marta")
    hold = store.governance.place_hold(resource="scans/velde-passport.pdf", reason="Claim 14", actor="olga")
    store.governance.release_hold(hold, reason="Settled", actor="olga")

    assert store.forget("marta", **WHY).status == "completed"

    assert store.privacy.find("velde", **WHY) == []
    assert [each.position for each in store.privacy.find("Claim 14", **WHY)] == [hold]
    assert store.verify(deep=True).complete
    assert store.governance.replay().differences == []


def test_the_text_of_a_redaction_that_the_policy_denies_goes_at_once(store):
    done = store.privacy.redact("Noah", reason="asked", actor="bot")

    assert (done.status, gone(store, done.intent), store.erasures()) == ("denied", True, [])
    assert store.privacy.redact("Liam", **WHY).status == "completed"
    assert texts(store) == ["Noah and [redacted]"]


def test_the_text_of_a_redaction_goes_when_it_is_refused_or_its_wait_runs_out(store, later):
    store.governance.activate("four-eyes", actor="olga")
    refused, ignored = (store.privacy.redact(name, **WHY).intent for name in ("Noah", "Liam"))

    store.governance.deny(refused, actor="sam", reason="Noah did not ask")
    store.finish_erasures()
    assert (gone(store, refused), gone(store, ignored)) == (True, False)
    size = store.status().records
    store.finish_erasures()
    assert store.status().records == size

    later(400 * DAY)
    store.privacy.retention.apply(actor="olga")
    assert (gone(store, ignored), texts(store)) == (True, ["Noah and Liam"])
    assert store.verify(deep=True).complete


def test_a_redaction_that_matches_nothing_leaves_only_its_search_on_the_record(local_site, store):
    size = store.status().records

    said = local_site.cli("redact", "Emil", "--reason", "asked", "--by", "olga").stdout

    assert "nothing to redact" in said
    new = list(store.read_all(size, control=True))
    assert [each.data["action"] for each in new if each.type == "$intent"] == ["cenotaph.find"]
    assert (store.privacy.redact("Emil", **WHY).position, store.erasures()) == (None, [])


def test_an_approved_redaction_whose_text_has_gone_meanwhile_is_no_erasure(store):
    store.governance.activate("four-eyes", actor="olga")
    first, second = (store.privacy.redact(text, **WHY).intent for text in ("Noah", "noah"))

    for intent in (first, second):
        store.governance.grant(intent, actor="sam", reason="asked")

    assert ([each.intent for each in store.erasures()], gone(store, second)) == ([first], True)


def test_a_recipient_is_told_although_its_purpose_was_typed_in_another_case(store):
    store.privacy.recipients.add("crm", purposes=["Default"], actor="olga")
    store.forget("marta", **WHY)
    assert [each.recipient for each in store.privacy.recipients.outstanding()] == ["crm"]


def test_a_readmission_that_is_denied_or_refused_does_not_bring_the_identifier_back(store):
    store.forget("marta", **WHY)
    readmit = partial(store.readmit, "marta", reason="back")
    with pytest.raises(DeniedError) as denied:
        readmit(actor="bot")
    assert gone(store, denied.value.intent)

    store.governance.activate("four-eyes", actor="olga")
    with pytest.raises(ApprovalPendingError) as pending:
        readmit(actor="olga")
    store.finish_erasures()
    assert store.governance.explain(pending.value.intent).subjects == ("marta",)
    store.governance.deny(pending.value.intent, actor="sam", reason="no")
    store.finish_erasures()

    assert gone(store, pending.value.intent)
    assert store.forget("marta", **WHY).status == "already_erased"
    with pytest.raises(SubjectErasedError):
        say(store, "marta")
    assert all(store.certificate(each.position) for each in store.erasures())
    assert store.verify(deep=True).complete


def test_the_plan_of_a_forget_counts_the_mentions_in_other_peoples_events(store):
    say(store, "n@example.org", "I am Noah")

    plan = store.forget("n@example.org", mentions=["Noah"], dry_run=True, **WHY)

    assert (plan.events, plan.mentions) == (1, 1)
    assert store.forget("n@example.org", mentions=["Noah"], **WHY).events == 2


def test_one_identifier_is_not_taken_for_a_list_of_its_letters(store):
    say(store, "m", "someone else")
    with pytest.raises(InputError, match="list of subjects"):
        store.privacy.forget_all("marta", **WHY)


def test_erasures_come_a_page_at_a_time(store):
    positions = [store.privacy.redact(name, **WHY).position for name in ("Noah", "Liam", "and")]
    store.privacy.subjects.restrict("marta", **WHY)
    tombstones = store.wiring().offices.tombstones

    assert [each.position for each in tombstones.latest(None, 2)] == positions[:0:-1]
    assert tombstones.latest(positions[1], 2) == [tombstones.get(positions[0])]


def test_finishing_again_surveys_nobody_and_takes_no_lock_until_something_can_change(store, later, monkeypatch):
    store.privacy.retention.set([Rule(minimum_days=2)], **WHY)
    assert store.forget("marta", **WHY).status == "held"
    store.finish_erasures()

    with monkeypatch.context() as patch:
        patch.delattr(Survey, "update")
        patch.delattr(Gate, "run")
        later(DAY)
        assert store.finish_erasures() == []

    later(DAY)
    assert (len(store.finish_erasures()), texts(store)) == (1, ["Erased"])


def test_an_approved_forget_that_a_link_overtook_holds_up_no_other_erasure(store, later):
    say(store, "tomas", "invoice", purpose="billing")
    store.privacy.retention.set([Rule(purpose="billing", minimum_days=1)], **WHY)
    assert store.forget("tomas", **WHY).status == "held"
    later(DAY - 60)
    store.governance.activate("four-eyes", actor="olga")
    overtaken = store.forget("marta", **WHY).intent
    with pytest.raises(ApprovalPendingError) as link:
        store.privacy.subjects.link("marta", "customer-7", **WHY)
    store.governance.grant(link.value.intent, actor="sam", reason="same")
    with pytest.raises(ConflictError, match="ask again"):
        store.governance.grant(overtaken, actor="sam", reason="asked")

    later(120)
    store.finish_erasures()

    assert texts(store) == ["Noah and Liam", "Erased"]
