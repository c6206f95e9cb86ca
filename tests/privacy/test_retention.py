import pytest

from cenotaph import Erased, InputError, NewEvent, Registry, Rule, check_evidence, check_notice
from tests.anchors import Reply, Server
from tests.privacy.desk import DAY, PAID, WHY, Paid, say, texts

pytestmark = pytest.mark.sampled


RULES = """
[[rule]]
keep_days = 30

[[rule]]
purpose = "billing"
minimum_days = 365
keep_days = 400

[[rule]]
purpose = "default"
type = "Consent"
keep_days = 1000
"""


def secrets(store):
    """The purposes of the keys that the key store still has."""
    log = store.wiring().log
    keys = {key.id: key.purpose for own in log.state().keys_of(range(1, log.records.size())).values() for key in own}
    destroyed = [event for event in store.read_all(type="$removal", control=True) for _ in event.data.get("keys", ())]
    return sorted(purpose for purpose in keys.values() if not purpose.startswith("$")), len(destroyed)


def test_expiry_follows_the_most_precise_rule_and_destroys_keys_that_protect_nothing(site, store, later, tmp_path):
    say(store, "marta", "old chat", stream="m")
    say(store, "marta", "invoice", stream="b", purpose="billing")
    say(store, "tomas", "old chat", stream="t")
    say(store, "tomas", "yes", stream="t", kind="Consent")
    say(store, None, "heartbeat", stream="system")
    (tmp_path / "rules.toml").write_text(RULES, encoding="utf-8-sig", newline="\r\n")
    site.cli("retention", "set", tmp_path / "rules.toml", "--reason", "policy")
    assert (site.json("retention", "plan"), len(site.json("retention", "show"))) == ([], 3)
    later(31 * DAY)
    say(store, "ines", "new chat", stream="i")

    plan = [(each["purpose"], each["type"], each["records"]) for each in site.json("retention", "plan")]
    assert (sorted(plan, key=str), texts(store)[0]) == ([("default", "Said", 2), (None, "Said", 1)], "old chat")
    [done] = site.json("retention", "apply", "--yes")

    assert (done["events"], texts(store)) == (3, ["Erased", "invoice", "Erased", "yes", "Erased", "new chat"])
    assert secrets(store) == (["billing", "default", "default"], 1)
    assert "nothing to purge" in site.cli("retention", "apply").stdout
    say(store, "marta", "back", stream="m")
    assert (texts(store, subject="marta"), store.verify(deep=True).pending_erasures) == (["invoice", "back"], 0)


def test_a_minimum_period_outlasts_a_forget_which_then_finishes(store, later):
    say(store, "marta", "chat")
    say(store, "marta", "invoice", purpose="billing")
    store.privacy.retention.set([Rule(purpose="billing", minimum_days=365)], **WHY)

    assert (store.forget("marta", **WHY).status, texts(store)) == ("partial", ["Erased", "Restricted"])
    later(364 * DAY)
    store.privacy.retention.apply(actor="cron")
    assert texts(store) == ["Erased", "Restricted"]
    later(2 * DAY)
    store.privacy.retention.apply(actor="cron")
    assert (texts(store), store.forget("marta", **WHY).status) == (["Erased"] * 2, "already_erased")


def test_expiry_reaches_typed_events_and_corrected_values_and_stops_at_a_hold(site, later):
    store = site.create(registry=Registry(Paid))
    store.append("ledger", [NewEvent.of(PAID, subject="clerk")])
    corrected = say(store, "ines", "wrong")
    store.privacy.retention.set([Rule(keep_days=10)], **WHY)
    hold = store.governance.place_hold("tomas", **WHY)
    store.privacy.correct(corrected, {"text": "right"}, purge=True, **WHY)
    later(11 * DAY)

    assert store.privacy.retention.apply(actor="cron").kept == 1
    paid, said = store.read_all()
    assert (type(said.data), type(paid.data.parties[0].iban), paid.data.parties[1]) == (Erased, Erased, PAID.parties[1])
    assert store.privacy.find("right", **WHY) == []

    store.governance.release_hold(hold, **WHY)
    store.privacy.retention.apply(actor="cron")
    assert (texts(store), store.verify(deep=True).pending_erasures) == (["Erased"] * 2, 0)


@pytest.mark.parametrize(
    "rules",
    [
        [Rule()],
        [Rule(keep_days=0)],
        [Rule(keep_days=5, minimum_days=9)],
        [Rule(keep_days=1)] * 2,
        [Rule(purpose="a b", keep_days=1)],
    ],
)
def test_rules_that_make_no_sense_are_refused(local_site, rules):
    with pytest.raises(InputError):
        local_site.create().privacy.retention.set(rules, **WHY)


def test_recipients_are_told_who_was_erased_and_their_acknowledgements_are_on_the_certificate(site, store, tmp_path):
    notices, up = [], []

    def answer(_path, _headers, body):
        notices.append(check_notice(body, key))
        return Reply(204 if up else 503, b"")

    key = store.verifier_key()
    say(store, "marta@example.org")
    with Server(answer) as crm:
        site.cli("recipients", "add", "crm", "--url", crm.url)
        site.cli("recipients", "add", "printers", "--purpose", "default")
        site.cli("recipients", "add", "bank", "--purpose", "billing")
        site.cli("recipients", "add", "sloppy", "--url", "http://crm.example.org/", code=2)
        assert store.privacy.subjects.show("marta@example.org", actor="olga").recipients == ("crm", "printers")

        erasure = store.forget("marta@example.org", **WHY)
        assert (erasure.status, len(notices)) == ("completed", 3)
        assert [(each["name"], each["unacknowledged"]) for each in site.json("recipients", "list")] == [
            ("bank", []),
            ("crm", [erasure.position]),
            ("printers", [erasure.position]),
        ]
        up.append(True)
        assert "printers has not acknowledged" in site.cli("recipients", "notify", code=3).stdout

    assert (notices[-1]["identifiers"], notices[-1]["purposes"], len(notices)) == (
        ["marta@example.org"],
        ["default"],
        4,
    )
    site.cli("certificate", erasure.position, "--out", tmp_path / "c.json")
    told = check_evidence(tmp_path / "c.json", key).statement.recipients
    assert [(each.name, bool(each.acknowledged_at)) for each in told] == [("crm", True), ("printers", False)]
    site.cli("recipients", "acknowledge", erasure.position, "printers")
    site.cli("recipients", "notify")
    assert store.certificate_page(erasure.position).count("acknowledged on") == 2
    [notice] = store.read_all(type="$notice", control=True)
    assert [type(each) for each in notice.subjects] == [Erased]
    assert (len(store.erasures()), store.verify(deep=True).pending_erasures, site.holds("marta@")) == (1, 0, False)


def test_rotating_keys_rewrites_no_record_and_everything_still_reads(site, store):
    say(store, None, "before")
    say(store, "marta", "hers")
    rows, other = site.sql("SELECT * FROM events ORDER BY position"), site.open()
    say(other, None, "before too")

    site.cli("rotate-keys")

    say(other, None, "after")
    assert site.sql("SELECT * FROM events ORDER BY position")[: len(rows)] == rows
    assert texts(site.open()) == ["before", "hers", "before too", "after"]
    first, _, second, last = (
        layout for (layout,) in site.sql("SELECT layout FROM events WHERE type = 'Said' ORDER BY position")
    )
    assert first == second != last
    assert store.verify(deep=True).complete


def test_a_rule_that_all_but_names_a_purpose_or_a_type_purges_nothing(local_site, later):
    store = local_site.create()
    misspelt = [Rule(keep_days=1), Rule(purpose="Billing", minimum_days=30)]
    store.privacy.retention.set(misspelt, **WHY)
    say(store, "marta", "invoice", purpose="billing")
    later(2 * DAY)

    for refused in (
        lambda: store.privacy.retention.apply(actor="olga"),
        lambda: store.forget("marta", **WHY),
        lambda: store.privacy.retention.set(misspelt, **WHY),
        lambda: store.privacy.retention.set([Rule(type="said.", keep_days=1)], **WHY),
    ):
        with pytest.raises(InputError, match="correct the rule"):
            refused()

    assert texts(store) == ["invoice"]
    store.privacy.retention.set([*misspelt, Rule(purpose="billing", keep_days=1)], **WHY)
    assert store.privacy.retention.apply(actor="olga").events == 1


def test_an_empty_file_lifts_no_rule(local_site):
    store, file = local_site.create(), local_site.folder / "retention.toml"
    store.privacy.retention.set([Rule(minimum_days=30)], **WHY)

    file.write_text("")
    assert "rule = []" in local_site.cli("retention", "set", file, "--reason", "new", code=2).stderr
    assert store.privacy.retention.rules() == [Rule(minimum_days=30)]

    file.write_text("rule = []")
    local_site.cli("retention", "set", file, "--reason", "new")
    assert store.privacy.retention.rules() == []
