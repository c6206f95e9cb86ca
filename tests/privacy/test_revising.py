import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import Field

from cenotaph import Erased, EventModel, InputError, Intent, NewEvent, Registry, Store
from cenotaph.log import payload
from cenotaph.privacy.masking import MASK, Masker
from tests.inputs import real_input
from tests.privacy.desk import PAID, WHY, Paid, say, texts
from tests.projections.shop import Notes, Texts, rows

pytestmark = pytest.mark.sampled


@pytest.mark.parametrize(
    ("text", "before", "after"),
    [
        ("Ann", "ANN and Anna's annual, ann_2", "[redacted] and Anna's annual, [redacted]_2"),
        ("Noah Brown", "noah\n Brown; Noah Browne", "[redacted]; Noah Browne"),
        ("José", "Jose\u0301, JOSÉ, Jose", "[redacted], [redacted], Jose"),
        ("José", json.dumps({"note": "for\nJosé"}), '{"note": "for\\n[redacted]"}'),
        ("Ann Li", {"a": "Ann", "b": "Li", "c": "Ann", "d": "Wu"}, {"a": MASK, "b": MASK, "c": "Ann", "d": "Wu"}),
        ("Ann Li", '{"first": "Ann", "last": "Li"}', '{"first": "[redacted]", "last": "[redacted]"}'),
        ("王芳", "请联系王芳女士", "请联系[redacted]女士"),
        ("4711", [4711, 47112, "no. 4711", True], ["[redacted]", 47112, "no. [redacted]", True]),
        ("a.b+c", {"a.b+c": 1, "A.B+C": 2, "axb+c": 3}, {"[redacted]": 1, "[redacted]_": 2, "axb+c": 3}),
    ],
)
def test_what_a_mask_covers(text, before, after):
    assert Masker(text).mask(before) == after


def test_a_mention_is_found_masked_everywhere_and_the_log_still_verifies(site, store):
    say(store, "marta", "Book for Noah Brown too", kind="Noted", stream="trip with Noah", metadata={"by": "Noah"})
    say(store, "tomas", "nothing here", kind="Noted")
    intent = store.governance.propose(Intent("update", actor="bot", subject="marta", arguments={"passenger": "Noah"}))
    fold, table, before, agent = (
        store.projections.get(Texts()),
        store.projections.get(Notes()),
        store.checkpoint(),
        site.open(),
    )
    assert fold.state() == rows(table) == texts(agent)

    found = site.json("find", "noah", "--reason", "Noah asked")
    assert [(each["type"], each["count"]) for each in found] == [("$name", 1), ("Noted", 2), ("$intent", 1)]
    assert store.privacy.redact(["Noah", "Noah Brown"], dry_run=True, **WHY).events == 1
    done = store.privacy.redact(["Noah", "Noah Brown"], reason="Noah asked", actor="olga")

    assert (done.status, done.events) == ("completed", 1)
    assert not site.holds("Noah")
    assert fold.state() == rows(table) == texts(agent) == ["Book for [redacted] too", "nothing here"]
    first = next(agent.read_all())
    assert (first.metadata, first.stream[0], first.revised, first.erased) == ({"by": "[redacted]"}, "#", True, False)
    assert isinstance(store.governance.explain(intent.id).arguments, Erased)
    assert isinstance(store.governance.explain(done.intent).arguments, Erased)
    assert site.json("find", "Noah", "--reason", "check") == []
    assert store.verify(before, deep=True).complete

    site.cli("redact", "book", "--reason", "again", input="y\n", code=3)
    assert texts(store)[0] == "[redacted] for [redacted] too"
    assert rows(table)[0] == "[redacted] for [redacted] too"
    assert (store.forget("marta", **WHY).events, texts(store)) == (1, ["Erased", "nothing here"])
    assert store.verify(deep=True).pending_erasures == 0


def test_dropping_takes_only_the_parts_that_hold_the_text(site):
    store = site.create(registry=Registry(Paid))
    store.append("ledger", [NewEvent.of(PAID, subject="clerk")])

    site.cli("redact", "NL91", "--drop", "--reason", "asked", "--yes")
    site.cli("redact", "rent", "--reason", "asked", "--yes")

    [event] = store.read("ledger")
    assert (event.data.note, event.data.parties[0], type(event.data.parties[1].iban)) == (
        "[redacted]",
        PAID.parties[0],
        Erased,
    )


def test_a_mask_that_a_model_refuses_reads_as_erased_and_stops_no_reader(local_site):
    class Called(EventModel):
        phone: str = Field(pattern=r"^\d+$")

    store = local_site.create(registry=Registry(Called))
    store.append(
        "calls", [NewEvent.of(Called(phone=it), subject="marta", metadata={"to": it}) for it in ("4711", "99")]
    )
    store.privacy.redact("4711", **WHY)

    assert [type(event.data) for event in store.read("calls")] == [Erased, Called]
    assert [event.metadata for event in store.read("calls")] == [{"to": "[redacted]"}, {"to": "99"}]


def test_forgetting_with_mentions_does_both(site, store):
    say(store, "noah@example.org", "I am Noah")
    say(store, "marta", "Noah is my brother")

    [done] = site.json("forget", "noah@example.org", "--mentions", "Noah", "--reason", "asked", "--yes")

    assert (done["status"], texts(store)) == ("completed", ["Erased", "[redacted] is my brother"])
    assert site.json("find", "Noah", "--reason", "check") == []


def test_a_restore_does_not_bring_a_redacted_text_back(site, store, tmp_path):
    say(store, "marta", "Noah came")
    store.backup(log=tmp_path / "log.db")
    store.privacy.redact("Noah", **WHY)
    site.close()

    Store.restore(site.home, log=tmp_path / "log.db")
    store = site.open()
    store.reconcile()

    assert texts(store) == ["Erased"]


def test_a_companion_goes_from_real_conversations_and_the_customers_stay_readable(site, store):
    site.cli("import", real_input("chat/tau_airline_gpt4o.jsonl"))
    before = {event.position: json.dumps(event.data) for event in store.read_all()}
    fields = r"\"first_name\": \"{}\", \"last_name\": \"{}\""
    hers, masked = fields.format("Harper", "Li"), fields.format(MASK, MASK)

    [done] = site.json("forget", "--mentions", "Harper Li", "--reason", "She asked", "--yes")

    after = {event.position: json.dumps(event.data) for event in store.read_all()}
    expected = {position: text.replace(hers, masked).replace("Harper Li", MASK) for position, text in before.items()}
    assert after == expected
    assert done["events"] == sum(before[position] != after[position] for position in before) > 0
    assert any("Harper" in text for text in after.values()), "others of that first name stay"
    assert store.verify().complete


def test_a_correction_is_what_reads_give_and_purging_takes_the_wrong_value(site, store):
    data = {"address": {"city": "Gent", "floor": 1}, "text": "moved"}
    position = store.append("profile", [NewEvent("Noted", data, subject="marta")]).position
    table = store.projections.get(Notes())
    table.catch_up()

    store.privacy.correct(position, {"address.city": "Ghent", "text": "moved house"}, **WHY)
    assert (store.verify().purged_parts, rows(table)) == (0, ["moved house"])
    site.cli("correct", position, "--set-json", "address.floor=2", "--purge", "--reason", "asked", code=3)

    [event] = site.open().read("profile")
    assert (event.position, event.revised, event.data) == (
        position,
        True,
        {"address": {"city": "Ghent", "floor": 2}, "text": "moved house"},
    )
    assert (rows(table), store.verify(deep=True).purged_parts) == (["moved house"], 3)
    assert (
        "no field address.town"
        in site.cli("correct", position, "--set", "address.town=x", "--reason", "r", code=2).stderr
    )
    site.cli("correct", 1, "--set", "a=b", "--reason", "r", code=5)


def test_a_typed_event_is_corrected_in_its_owners_part_and_must_stay_readable(site):
    store = site.create(registry=Registry(Paid))
    position = store.append("ledger", [NewEvent.of(PAID, subject="clerk")]).position

    store.privacy.correct(position, {"parties.0.iban": "BE99", "parties.1.role": "agent"}, purge=True, **WHY)

    [event] = store.read("ledger")
    assert [(party.iban, party.role) for party in event.data.parties] == [("BE99", "payer"), ("NL91", "agent")]
    for changes, cause in [
        ({"note": 5}, "could not be read"),
        ({"parties": []}, "one by one"),
        ({"note": "rent"}, "already"),
    ]:
        with pytest.raises(InputError, match=cause):
            store.privacy.correct(position, changes, **WHY)
    store.forget("marta", **WHY)
    assert store.privacy.find("BE99", **WHY) == []
    assert next(store.read("ledger")).data.parties[1].role == "agent"


@pytest.mark.parametrize("drop", [False, True])
def test_a_redaction_reaches_values_that_corrections_left_in_the_log(store, drop):
    position = say(store, "marta", "Noah came")
    store.privacy.correct(position, {"text": "Noah left"}, **WHY)
    store.privacy.correct(position, {"text": "Liam left"}, **WHY)

    assert store.privacy.find("Noah", **WHY)[0].excerpts == ("Noah came", "Noah left")
    assert store.privacy.redact("Noah", drop=drop, **WHY).events == 1

    assert (texts(store), store.privacy.find("Noah", **WHY)) == (["Liam left"], [])
    assert store.verify(deep=True).complete


def test_a_wrong_value_that_a_hold_kept_can_be_purged_after_its_release(store):
    position = say(store, "marta", "Gent")
    hold = store.governance.place_hold("marta", **WHY)
    assert store.privacy.correct(position, {"text": "Ghent"}, purge=True, **WHY).status == "partial"
    assert store.privacy.redact("Gent", **WHY).status == "held"
    store.governance.release_hold(hold, **WHY)

    assert store.privacy.correct(position, {"text": "Ghent"}, purge=True, **WHY).status == "completed"

    assert (texts(store), store.privacy.find("Gent", **WHY)) == (["Ghent"], [])
    assert store.verify(deep=True).complete
    with pytest.raises(InputError, match="already"):
        store.privacy.correct(position, {"text": "Ghent"}, purge=True, **WHY)


def test_a_redaction_leaves_a_held_stream_and_a_held_resource_their_names(store):
    say(store, "marta", "hello", stream="trip with Noah")
    store.governance.declare("noah.pdf", subject="marta")
    holds = [
        store.governance.place_hold(stream="trip with Noah", **WHY),
        store.governance.place_hold(resource="noah.pdf", **WHY),
    ]

    assert store.privacy.redact("Noah", **WHY).status == "held"

    assert [hold.name for hold in store.governance.holds()] == ["trip with Noah", "noah.pdf"]
    assert len(list(store.read("trip with Noah"))) == 1
    for hold in holds:
        store.governance.release_hold(hold, **WHY)
    assert store.privacy.redact("Noah", **WHY).status == "completed"
    assert store.privacy.find("Noah", **WHY) == []


def test_forgetting_a_purpose_with_mentions_does_not_keep_the_text(store):
    say(store, "n@example.org", "offer", purpose="marketing")
    say(store, "marta", "Noah is my brother")

    done = store.forget("n@example.org", purposes=["marketing"], mentions=["Noah"], reason="Noah asked", actor="olga")

    assert (done.status, store.privacy.find("Noah", **WHY)) == ("completed", [])
    assert store.certificate_page(done.position)
    assert store.verify(deep=True).complete


def test_a_forget_says_that_a_kept_mention_does_not_go_by_itself(site, store):
    say(store, "n@example.org", "hello")
    say(store, "marta", "Noah is my brother")
    store.governance.place_hold("marta", **WHY)
    store.privacy.requests.open("erasure", "n@example.org", actor="olga")
    forget = "forget", "n@example.org", "--mentions", "Noah", "--reason", "asked"

    assert "also redact the mentions" in site.cli(*forget, "--dry-run").stdout
    assert "redact it again" in site.cli(*forget, "--yes", code=3).stdout
    assert [each["status"] for each in site.json("requests", "list")] == ["open"]


def test_bad_changes_and_urls_are_refused_plainly(site, store):
    position = say(store, "marta")

    for change in (("--set", "=x"), ("--set-json", "text"), ("--set-json", "text=" + "[" * 100_000)):
        site.cli("correct", position, *change, "--purge", "--reason", "r", code=2)
    for url in ("https://[", "https://", "https://crm.example.org:port"):
        assert "not valid" in site.cli("recipients", "add", "crm", "--url", url, code=2).stderr

    assert (texts(store), store.privacy.recipients.list()) == (["hello"], [])


def test_a_redaction_leaves_others_that_await_approval(site, store):
    say(store, "marta", "Noah and Liam")
    store.governance.activate("four-eyes", actor="olga")
    first, second = (store.privacy.redact(name, **WHY).intent for name in ("Noah", "Liam"))

    store.governance.grant(first, actor="sam", reason="Noah asked")

    assert isinstance(store.governance.explain(first).arguments, Erased)
    assert "Noah" not in site.cli("explain", first).stdout
    assert store.verify(deep=True).complete
    assert store.governance.grant(second, actor="sam", reason="checked").status == "succeeded"
    assert texts(store) == ["[redacted] and [redacted]"]
    assert isinstance(store.governance.explain(second).arguments, Erased)
    assert store.verify(deep=True).complete


def test_a_name_that_a_uuid_or_a_hash_spells_by_chance_is_left_alone(local_site):
    store, uuid = local_site.create(), "ada2d5ec-7b47-9000-3ada-8c5cf8cd17b7"
    ids = f"{uuid} of commit 9000f1ada7{'0' * 30}"
    say(store, "marta", f"Ada, ada1815 and 9000: see {ids}")
    say(store, "tomas", uuid)

    assert store.privacy.redact(["Ada", "9000"], **WHY).events == 1
    assert texts(store) == [f"[redacted], [redacted]1815 and [redacted]: see {ids}", uuid]
    assert store.privacy.redact(uuid, **WHY).events == 2


@given(st.text('aAsSkKiI9 é"\\\n\u0130\u0131\u017f\u212a李', min_size=2, max_size=5), st.data())
def test_the_quick_look_at_a_payload_passes_over_no_mention(text, data):
    assume(len(text.strip()) > 1)
    respelt = [str.upper, str.lower, str.casefold, json.dumps, lambda it: it.replace("k", "\u212a"), str.split]
    value, masker = data.draw(st.sampled_from(respelt))(text), Masker(text)

    assert masker.may_be_in(payload.encode([value])) or not any(masker.excerpts(value))
    assert not Masker("Marta Velde").may_be_in(payload.encode(["Tomas Velde, Genève"]))
