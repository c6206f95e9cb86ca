import csv

import pytest

from cenotaph import ApprovalPendingError, Intent, NewEvent, NotFoundError, Registry, Restricted, SubjectErasedError
from tests.privacy.desk import PAID, WHY, Paid, say, texts, unzipped
from tests.projections.shop import Notes, Texts, rows

pytestmark = pytest.mark.sampled


def test_aliases_joined_after_the_fact_are_one_person_to_every_operation(site, store, tmp_path):
    for subject in ("marta@example.org", "c-1815", "+32 470 12 34 56", "tomas"):
        say(
            store, subject, subject, stream=f"log of {subject}", purpose="billing" if subject == "c-1815" else "default"
        )
    site.cli("subject", "link", "marta@example.org", "c-1815", "--reason", "same account")
    site.cli("subject", "link", "+32 470 12 34 56", "c-1815", "--reason", "her phone")
    site.cli("subject", "link", "c-1815", "never-used", "--reason", "old number")
    site.cli("export", "c-1815", "--out", tmp_path / "m.zip", "--by", "olga")

    [shown] = site.json("subject", "show", "Marta@example.org")

    assert shown["identifiers"] == ["+32 470 12 34 56", "c-1815", "marta@example.org", "never-used"]
    assert [(each["purpose"], each["type"], each["events"]) for each in shown["holdings"]] == [
        ("billing", "Said", 1),
        ("default", "Said", 2),
    ]
    assert [each["actor"] for each in shown["exports"]] == ["olga"]
    assert "billing" in site.cli("subject", "show", "c-1815").stdout
    assert len(texts(store, subject="never-used")) == len(unzipped(tmp_path / "m.zip")[0]["events"]) == 3

    erasure = store.forget("+32 470 12 34 56", **WHY)

    assert (erasure.events, texts(store)) == (3, ["Erased"] * 3 + ["tomas"])
    assert store.certificate(erasure.position).statement.exports == 1
    for subject in shown["identifiers"]:
        assert (store.forget(subject, **WHY).status, store.version(f"log of {subject}")) == ("already_erased", 0)
        with pytest.raises(SubjectErasedError):
            say(store, subject)
    site.cli("subject", "show", "c-1815", code=5)


def test_a_link_made_in_error_can_be_taken_back(site, store):
    say(store, "marta")
    say(store, "tomas")
    store.privacy.subjects.link("marta", "tomas", **WHY)
    site.cli("subject", "unlink", "tomas", "marta", "--reason", "mistake")

    assert (store.forget("marta", **WHY).events, texts(store)) == (1, ["Erased", "hello"])
    with pytest.raises(NotFoundError):
        store.privacy.subjects.link("martha", "tomas", **WHY)


def test_forgetting_by_purpose_leaves_the_rest_and_the_person(site, store):
    say(store, "marta", "chat")
    say(store, "marta", "invoice", purpose="billing")

    [done] = site.json("forget", "marta", "--purpose", "default", "--reason", "consent withdrawn", "--yes")

    assert (done["status"], done["purposes"], texts(store)) == ("completed", ["default"], ["Erased", "invoice"])
    say(store, "marta", "new chat")
    assert texts(store, subject="marta") == ["invoice", "new chat"]
    site.cli("forget", "marta", "--purpose", "marketting", "--reason", "typo", "--yes", code=5)
    assert store.privacy.subjects.show("marta", actor="olga").identifiers == ("marta",)
    assert (store.forget("marta", **WHY).events, store.verify(deep=True).erasures) == (2, 2)


def test_a_list_is_previewed_and_gives_one_outcome_for_each_row(site, store, tmp_path):
    for subject in ("marta@example.org", "tomas@example.org", "ines@example.org"):
        say(store, subject)
    store.governance.place_hold("tomas@example.org", **WHY)
    sheet = "Erasure requests, week 2;\n\nName;E-mail\nMarta; Marta@Example.org\n;\n"
    sheet += "Tomas;tomas@example.org\nZoe;zoe@example.org\nBo;\nMarta;marta@example.org\n"
    (tmp_path / "list.csv").write_text(sheet, encoding="utf-8-sig", newline="\r\n")
    command = ("forget", "--list", tmp_path / "list.csv", "--reason", "asked")

    declined = site.cli(*command, input="n\n", code=3)
    assert ("zoe@example.org" in declined.stderr, texts(store)) == (True, ["hello"] * 3)

    outcomes = [(row["row"], row["status"]) for row in site.json(*command, "--yes", code=3)]
    assert outcomes == [(4, "completed"), (6, "held"), (7, "unknown_subject"), (8, "invalid"), (9, "already_erased")]
    assert texts(store) == ["Erased", "Restricted", "hello"]


def test_a_restriction_reaches_readers_and_projections_and_can_be_lifted(site, store, tmp_path):
    say(store, "marta", "Ghent", kind="Noted")
    say(store, "tomas", "Turin", kind="Noted")
    fold, table, agent = store.projections.get(Texts()), store.projections.get(Notes()), site.open()
    assert fold.state() == rows(table) == texts(agent) == ["Ghent", "Turin"]

    assert "catch up: notes" in site.cli("subject", "restrict", "marta", "--reason", "asked", code=3).stdout
    table.catch_up()
    say(store, "marta", "invoice", purpose="billing")

    assert texts(agent) == ["Restricted", "Turin", "Restricted"]
    assert not site.holds("Ghent")
    assert fold.state() == fold.state() == [Restricted(), "Turin"]
    assert [(line["restricted"], line["erased"], line["data"]) for line in site.json("read", "--limit", 1)] == [
        (True, False, None)
    ]
    site.cli("export", "marta", "--out", tmp_path / "m.zip")
    assert [each["data"]["text"] for each in unzipped(tmp_path / "m.zip")[0]["events"]] == ["Ghent", "invoice"]

    site.cli("subject", "unrestrict", "marta", "--reason", "asked", code=3)
    table.catch_up()

    assert fold.state() == rows(table) == texts(agent, type="Noted") == ["Ghent", "Turin"]
    assert store.erasures() == []


def test_an_export_holds_all_of_hers_and_nothing_of_anothers(site, tmp_path):
    store = site.create(registry=Registry(Paid))
    awkward = '=1+1, "<script>alert(1)</script>"\n\x00 \ud83d 😀'
    say(store, "marta", awkward, metadata={"n": 2**70})
    say(store, "tomas", "his secret", stream="diary of tomas")
    say(store, ["marta", "tomas"], "about both", stream="diary of tomas")
    store.append("ledger", [NewEvent.of(PAID, subject=None)])
    store.governance.propose(Intent("update", actor="bot", subject="marta", arguments={"plan": "gold"}))

    [counts] = site.json("export", "marta", "--out", tmp_path / "m.zip")

    data, files = unzipped(tmp_path / "m.zip")
    own, shared, paid, intent = data["events"]
    assert counts == {"events": 4, "withheld": 2, "shared": 1}
    assert (own["data"], own["metadata"], shared["data"]) == ({"text": awkward}, {"n": 2**70}, "[withheld]")
    assert [party["iban"] for party in paid["data"]["parties"]] == ["BE71", "[withheld]"]
    assert (intent["type"], intent["data"]["arguments"]) == ("Intent: update", {"plan": "gold"})
    assert not any(text in content for content in files.values() for text in ("tomas", "NL91", "secret", "about both"))
    cells = [row["value"] for row in csv.DictReader(files["data.csv"].removeprefix("\ufeff").splitlines(keepends=True))]
    assert (cells[0][:6], cells[1]) == ("'=1+1,", str(2**70))
    assert ("<script>" in files["index.html"], "&lt;script&gt;" in files["index.html"]) == (False, True)
    assert (tmp_path / "m.zip").stat().st_mode & 0o077 == 0


def test_under_four_eyes_what_widens_or_erases_waits_and_the_rest_does_not(site, tmp_path):
    store = site.create(policies="four-eyes")
    position, desk = say(store, "marta", "Noah came too"), store.privacy

    def granted(intent):
        return site.open().governance.grant(intent, actor="sam", reason="ok").status

    desk.requests.open("access", "marta", actor="olga")
    desk.export("marta", tmp_path / "m.zip", actor="olga")
    desk.subjects.restrict("marta", **WHY)
    for operation in (
        lambda: desk.subjects.unrestrict("marta", **WHY),
        lambda: desk.subjects.link("marta", "c-1", **WHY),
    ):
        with pytest.raises(ApprovalPendingError) as pending:
            operation()
        assert granted(pending.value.intent) == "succeeded"
    redaction = desk.redact("Noah", **WHY)
    assert (redaction.status, store.governance.explain(redaction.intent).arguments["texts"]) == (
        "awaiting_approval",
        ["Noah"],
    )
    assert (granted(redaction.intent), texts(store)) == ("succeeded", ["[redacted] came too"])
    assert (granted(desk.correct(position, {"text": "alone"}, **WHY).intent), texts(store)) == ("succeeded", ["alone"])
    assert (granted(store.forget("c-1", purposes=["default"], **WHY).intent), texts(store)) == ("succeeded", ["Erased"])
    assert store.governance.replay().differences == []
