"""The officer's pages."""

import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from io import BytesIO

import pytest

from cenotaph import Erased, NewEvent, Restricted, check_evidence
from cenotaph.service.console.wording import today

ADA = "ada@example.org"
WHY = {"reason": "Claim 14", "actor": "olga"}


@pytest.fixture
def officer(tenant, visit):
    tenant.store.append("chat-1", [NewEvent("Said", "I live in Ghent", subject=ADA, purpose="support")])
    tenant.store.append("bills", [NewEvent("Billed", 12, subject=ADA, purpose="billing")])
    tenant.store.append("chat-2", [NewEvent("Said", "Ada Lovelace is my landlady", subject="bob")])
    return visit("officer")


def data(tenant, stream):
    return next(tenant.store.read(stream)).data


def test_the_queue_puts_what_is_overdue_first_and_drops_what_is_answered(tenant, officer):
    register = tenant.store.privacy.requests
    assert "No open requests" in officer.open("requests").text
    opened = {
        name: register.open("access", name, regime="ccpa", received=today() - timedelta(age), actor="olga").number
        for name, age in (("calm", 1), ("tardy", 48), ("urgent", 43))
    }

    text = officer.open("requests").text
    assert "Open 3 Overdue 1 Due within 7 days 1" in text
    assert text.index("tardy") < text.index("3 days late") < text.index("2 days left") < text.index("calm")

    register.complete(opened["tardy"], actor="olga")
    assert "tardy" not in officer.open("requests").text
    assert "Answered late" in officer.open("requests?show=all").text


def test_a_request_is_opened_extended_once_and_refused_on_grounds(tenant, officer):
    officer.open("requests/new")
    assert "No event is held" in officer.send(subject="adda", right="access", regime="gdpr", note="By letter").text

    assert "Extend the deadline" not in officer.send(answer="extend", reason="Three systems").text
    refused = officer.send(answer="refuse", reason="No reply", grounds="no code")
    assert (refused.status, refused.value("grounds")) == (422, "no code")
    assert "must be a short identifier" in refused.text
    assert "Closed on" in officer.send(answer="refuse", reason="No reply", grounds="identity-not-shown").text

    [request] = tenant.store.privacy.requests.list()
    assert (request.status, request.notes) == ("refused", ("By letter", "Three systems", "No reply"))


@pytest.mark.parametrize(("received", "cause"), [("31/01/2027", "Write the date as"), ("2999-01-01", "in the future")])
def test_bad_input_comes_back_with_its_cause_and_what_was_typed(tenant, officer, received, cause):
    officer.open("requests/new")
    page = officer.send(subject=ADA, right="access", regime="gdpr", received=received, note="A long note")

    assert (page.status, page.value("subject")) == (422, ADA)
    assert cause in page.text
    assert "A long note" in page.text
    assert tenant.store.privacy.requests.list() == []


def test_a_form_that_is_sent_several_times_at_once_acts_once(tenant, officer):
    officer.open("holds/new")
    form = officer.form(on="subject", name=ADA, reason="Claim 14")

    with ThreadPoolExecutor(4) as pool:
        pages = list(pool.map(lambda _: officer.http.post(form[0], data=form[1]), range(4)))

    assert sorted(page.status_code for page in pages) == [200, 409, 409, 409]
    assert "sent already" in officer.post(*form).text
    assert len(tenant.store.governance.holds()) == 1


def test_a_look_up_tells_the_unknown_from_the_forgotten(officer):
    assert "billing Billed 1" in officer.look_up(" ADA@example.org").text
    address = officer.page.path
    assert "Nothing is held" in officer.look_up("ada@example.com").text

    officer.forget(ADA)

    assert "has been forgotten" in officer.look_up(ADA).text
    assert officer.open(address).status == 404


def test_a_preview_changes_nothing_and_shows_only_other_peoples_mentions(tenant, officer):
    page = officer.preview(ADA, mentions="Ada Lovelace\r\n\r\nGhent\r\n")

    assert "Events to erase 2" in page.text
    assert "In 1 record" in page.text
    assert "my landlady" in page.text
    assert officer.send().status == 422
    assert data(tenant, "chat-1") == "I live in Ghent"


def test_a_forget_redacts_mentions_and_ends_in_a_certificate(tenant, officer, tmp_path):
    request = tenant.store.privacy.requests.open("erasure", ADA, actor="olga").number
    page = officer.forget(ADA, mentions="Ada Lovelace")

    assert page.path in officer.open(f"requests/{request}").links
    officer.open(page.path)
    assert "Completed" in page.text
    assert isinstance(data(tenant, "chat-1"), Erased)
    assert data(tenant, "chat-2") == "[redacted] is my landlady"
    assert "&lt;b&gt;Ada" in officer.send(addressee="<b>Ada").text
    (tmp_path / "certificate").write_bytes(officer.http.get(f"{page.path}/certificate.json").content)
    assert check_evidence(tmp_path / "certificate", tenant.store.verifier_key()).statement.keys_destroyed >= 2


def test_a_text_is_redacted_on_its_own(tenant, officer):
    officer.open("erasures/redact")
    assert officer.send(mentions="A", reason="Request 9").status == 422
    assert "my landlady" in officer.send(mentions="Ada Lovelace", reason="Request 9").text

    assert "Events reached 1" in officer.send(understood="yes").text
    assert data(tenant, "chat-2") == "[redacted] is my landlady"


def test_one_purpose_is_forgotten_alone(tenant, officer):
    officer.forget(ADA, purpose="support")

    assert isinstance(data(tenant, "chat-1"), Erased)
    assert data(tenant, "bills") == 12


def test_a_link_after_the_preview_does_not_widen_the_erasure(tenant, officer):
    officer.preview(ADA)
    tenant.store.privacy.subjects.link(ADA, "bob", **WHY)

    assert "changed since the preview" in officer.send(understood="yes").text
    assert tenant.store.erasures() == []


def test_a_hold_makes_an_erasure_partial_until_it_is_released(tenant, officer):
    officer.open("holds/new")
    hold = officer.send(on="subject", name=ADA, purpose="billing", reason="Claim 14").path

    assert "keeps some of it" in officer.preview(ADA).text
    assert "Partial" in officer.send(understood="yes").text
    assert isinstance(data(tenant, "bills"), Restricted)
    assert "nothing was erased" in officer.forget(ADA).text

    officer.open(hold)
    assert "No hold is in force" in officer.send(reason="Settled").text
    assert isinstance(data(tenant, "bills"), Erased)


def test_a_forget_that_is_wholly_held_says_so(tenant, officer):
    tenant.store.governance.place_hold(ADA, **WHY)

    assert "kept all of it" in officer.forget(ADA).text


def test_under_four_eyes_the_officer_waits_and_cannot_approve_their_own(tenant, officer, visit):
    both, approver = visit("officer", "approver"), visit("approver")
    tenant.store.governance.activate("four-eyes", actor="olga")

    assert "Nothing has been done yet" in both.forget(ADA, mentions="Ada Lovelace").text
    intent = f"approvals/{both.page.path.rpartition('/')[2]}"
    assert "Forget a person" in officer.open("erasures?show=waiting").text
    assert "someone else has to approve" in both.open(intent).text
    assert both.send(decision="grant", reason="Mine").status == 403
    assert data(tenant, "bills") == 12

    assert "This erases 2 events, and redacts the mentions in other" in approver.open(intent).text
    assert "mentions in 1 of other" in approver.open(f"{intent}?search=true").text
    assert "Succeeded" in approver.send(decision="grant", reason="Checked").text
    assert isinstance(data(tenant, "bills"), Erased)


def test_an_operation_that_waits_can_be_withdrawn(tenant, officer):
    hold = tenant.store.governance.place_hold(ADA, **WHY)
    tenant.store.governance.activate("four-eyes", actor="olga")
    officer.open(f"holds/{hold}")
    assert "The hold was placed because: Claim 14" in officer.send(reason="Settled").text

    assert "Revoked" in officer.send(reason="The wrong hold").text

    assert (tenant.store.governance.approvals(), len(tenant.store.governance.holds())) == ([], 1)


def test_a_restricted_person_can_be_exported_and_linked(tenant, officer):
    subject = officer.look_up(ADA).path
    for change, fields in (("link", {"alias": "customer-7"}), ("restrict", {})):
        officer.open(f"{subject}/{change}")
        assert officer.send(reason="Request 9", **fields).path == subject
    assert isinstance(data(tenant, "bills"), Restricted)

    officer.open(f"{subject}/export")
    copy = json.loads(zipfile.ZipFile(BytesIO(officer.send(reason="Request 9").content)).read("data.json"))
    assert copy["identifiers"] == [ADA, "customer-7"]
    assert [event["data"] for event in copy["events"]] == ["I live in Ghent", 12]

    officer.open(f"{subject}/unrestrict")
    officer.send(reason="Settled")
    assert data(tenant, "bills") == 12
