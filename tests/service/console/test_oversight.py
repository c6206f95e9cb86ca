"""The pages of approvers, readers of runs and auditors."""

import html
import json
import re
from uuid import uuid4

import pytest

from cenotaph import Intent, NewEvent, check_evidence
from cenotaph.agents import Transcript
from cenotaph.agents import vocabulary as v
from cenotaph.service.console import text
from tests.service.console.visiting import Visitor
from tests.service.running import running


def propose(tenant, **arguments):
    return tenant.store.governance.propose(Intent("pay", actor="bot", subject="ada", arguments=arguments)).id


def test_an_approver_sees_every_character_and_the_type_of_every_value(tenant, visit):
    intent = propose(tenant, to="A\u202eB\u200b\u00a0\ufe01\u3164\U000e0041\ud83d", note="1\n2", n=1, s="1", big=2**70)

    page = visit("approver").open(f"approvals/{intent}")

    assert '"to": "AU+202EBU+200BU+00A0U+FE01U+3164U+E0041U+D83D"' in page.text
    assert f'"note": "1\\n2", "n": 1, "s": "1", "big": {2**70}' in page.text
    assert "characters that do not show" in page.text
    assert "\u202e" not in page.response.text


@pytest.mark.parametrize("value", [{'a":': ['\\"', "<&>", None, {"é": "שלום"}]}, "x" * 50_000, [], 1.5], ids=range(4))
def test_json_is_shown_whole(value):
    assert json.loads(html.unescape(re.sub("<[^>]+>", "", text.data(value)))) == value


@pytest.mark.parametrize(("decision", "status"), [("grant", "approved"), ("deny", "denied")])
def test_a_decision_is_recorded_under_the_approvers_name(tenant, visit, decision, status):
    intent, approver = propose(tenant, amount=5), visit("approver", name="sam")
    assert "do not show" not in approver.open(f"approvals/{intent}").text

    assert "By sam: “Checked”" in approver.send(decision=decision, reason="Checked").text

    assert tenant.store.governance.explain(intent).status == status
    assert "Nothing awaits approval" in approver.open("approvals").text


def test_an_officer_cannot_open_an_agents_intent(tenant, visit):
    assert visit("officer").open(f"erasures/operations/{propose(tenant, amount=5)}").status == 404


def test_a_run_has_a_timeline_and_a_causal_tree_that_outlast_an_erasure(tenant, visit):
    run, step, call = Transcript(subject="ada"), uuid4(), uuid4()
    run.add(v.RunStarted())
    asked = run.add(v.Message(role="user", message={"content": "Where is my parcel?"}))
    run.add(v.StepStarted(ref=step, name="find"))
    run.add(v.ToolCalled(ref=call, within=step, name="track"))
    run.add(v.ToolReturned(ref=call, within=step, status="failed", result="No such parcel"))
    run.add(v.Remembered(content="An aside"), causation_id=asked.id)
    last, reader = tenant.store.append("run-1", run.events).position, visit("reader")

    timeline = reader.open(f"runs/{last}")
    assert "Tool call track Failed No such parcel" in timeline.text
    assert ("li", {"class": "depth-1"}) in timeline.tags
    tree = reader.open(f"runs/events/{last - 1}").text
    assert re.search("my parcel.*An aside.*Step started.*Tool called.*Tool returned Failed This event", tree)

    tenant.store.forget("ada", reason="Asked")

    for path in (f"runs/{last}", f"runs/events/{last - 1}"):
        assert re.search("Tool call.*erased", reader.open(path).text)
        assert not re.search("parcel|track|run-1", reader.page.text)


def test_a_stream_is_found_by_its_name_and_runs_by_their_subject(tenant, visit):
    for name in ("ada", "bob"):
        tenant.store.append(f"run of {name}", [NewEvent.of(v.RunStarted(), subject=f"{name}@example.org")])
    tenant.store.append("chat/1?", [NewEvent("UserMessage", {"content": "Hello"}, subject=None)])
    reader = visit("reader")
    reader.open("runs")

    assert reader.send(name="nobody").status == 404
    assert re.findall(r"run of \w+", reader.send(name="Ada@example.org").text) == ["run of ada"]
    assert re.search("chat/1. Started.*User message Hello", reader.send(name="chat/1?").text)


def test_a_trace_nests_its_spans_in_the_order_in_which_they_began(tenant, visit):
    def span(number, name, parent, began, ended, **more):
        times = {
            "startTimeUnixNano": (1_800_000_000 + began) * 10**9,
            "endTimeUnixNano": (1_800_000_000 + ended) * 10**9,
        }
        ids = {"traceId": "5b" * 16, "spanId": f"{number:016x}", "parentSpanId": f"{parent:016x}"}
        return {"name": name, **ids, **times, **more}

    spans = [span(4, "send", 1, 5, 9, status={"code": 2}), span(3, "chat", 2, 2, 4), span(2, "plan", 1, 1, 4)]
    sent = {"resourceSpans": [{"scopeSpans": [{"spans": [*spans, span(1, "answer", 0, 0, 10)]}]}]}
    tenant.http("writer").post("/v1/traces", json=sent).raise_for_status()
    reader = visit("reader")
    assert "10.0 s" in reader.page.text

    page = reader.open(reader.page.links[-1])

    assert "Root span answer 10.0 s Span plan 3.0 s Span chat 2.0 s Span send Failed 4.0 s" in page.text
    assert [given["class"][-1] for tag, given in page.tags if tag == "li"] == list("0121")


def test_a_long_run_comes_in_pages_and_no_call_is_said_to_run_that_ends_on_the_next(tenant, visit):
    run, step = Transcript(subject=None), uuid4()
    notes = (v.Remembered(content=f"note {n}.", within=step) for n in range(250))
    for event in (v.RunStarted(), v.StepStarted(ref=step, name="long"), *notes, v.StepCompleted(ref=step)):
        run.add(event)
    last, reader = tenant.store.append("run-1", run.events).position, visit("reader")

    first = reader.open(f"runs/{last}")
    second = reader.open(first.next_page())

    assert "Step long Continues" in first.text
    assert re.findall(r"note (\d+)\.", first.text + second.text) == list(map(str, range(250)))
    assert second.next_page() is None
    assert "Only the nearest causes" in reader.open(f"runs/events/{last}").text


def test_verification_is_green_only_with_the_auditors_own_checkpoint_and_key(tenant, visit, service):
    auditor, key = visit("auditor"), str(tenant.store.verifier_key())
    note = str(tenant.store.checkpoint()).replace("\n", "\r\n")
    auditor.open("verification")

    assert "The log is consistent, but only on the operator" in auditor.send(key=key).text
    assert "needs that checkpoint" in auditor.send(since="yes").text
    assert "its key was not checked" in auditor.send(checkpoint=note).text
    assert "extends your checkpoint Nothing is missing" in auditor.send(checkpoint=note, key=key).text
    assert "Only records after position" in auditor.send(checkpoint=note, key=key, since="yes").text
    assert "Verification failed" in auditor.send(checkpoint=str(service.tenant().store.checkpoint()), key=key).text
    assert "not a checkpoint" in auditor.send(checkpoint="Dear auditor", key=key).text
    assert auditor.send(checkpoint=note, key="a key").status == 422


def test_verification_names_the_position_of_an_edit(local_site):
    store = local_site.create()
    token = store.governance.tokens.issue("anna", ["auditor"], actor="olga").secret
    position = store.append("chat", [NewEvent("Said", n, subject=None) for n in range(3)]).position - 1
    with running(local_site.home) as service:
        auditor = Visitor(service, token)
        local_site.drop_guards()
        local_site.sql("UPDATE events SET type = 'Denied' WHERE position = ?", position)

        assert f"Verification failed at position {position}" in auditor.send().text


def test_a_chain_runs_from_the_intent_to_the_completion_and_its_files_check_offline(bank, service, tmp_path):
    auditor = Visitor(service, bank.tokens["auditor"])
    page = auditor.open(f"evidence/{bank.store.erasures()[0].intent}")

    steps = "Intent.*Escalated.*Approval Granted Signed.*Allowed.*Contract.*Redemption.*Removal.*Succeeded.*Completion"
    assert re.search(steps, page.text)
    for link in page.links[-4:]:
        if "/proofs/" in link or "/certificates/" in link:
            (file := tmp_path / link.rpartition("/")[2]).write_bytes(auditor.http.get(link).content)
            check_evidence(file, bank.store.verifier_key())
    assert len(list(tmp_path.iterdir())) == 3


def test_a_causal_tree_names_the_approver_to_an_officer_on_the_record_and_not_to_a_reader(service, tenant):
    store = tenant.store
    intent = store.governance.propose(Intent("wire", actor="bot", subject="ada"))
    store.governance.grant(intent.id, actor="Pia", reason="Checked")
    at = store.append("run", [NewEvent("agent.Paid", {"intent": str(intent.id)}, subject="ada")]).position

    reader, officer = (Visitor(service, tenant.token(it)).open(f"runs/events/{at}") for it in ("reader", "officer"))

    assert ("Granted" in reader.text, "Pia" in reader.text, "Pia: Granted" in officer.text) == (True, False, True)
    reads = store.read_all(type="$access", control=True)
    assert [each.actor for each in reads if each.data["what"] == "intents"] == ["officer"]
