import csv
from datetime import UTC, date, datetime, timedelta

import pytest

from cenotaph import ConflictError, Erased
from cenotaph.privacy.requests import due_date
from tests.privacy.desk import DAY, WHY, say

pytestmark = pytest.mark.sampled


def ago(days):
    return datetime.now(UTC).date() - timedelta(days)


@pytest.mark.parametrize(
    ("regime", "received", "due", "extended"),
    [
        ("gdpr", "2027-01-31", "2027-02-28", "2027-04-30"),
        ("gdpr", "2028-01-30", "2028-02-29", "2028-04-30"),
        ("gdpr", "2027-12-15", "2028-01-15", "2028-03-15"),
        ("ccpa", "2027-01-01", "2027-02-15", "2027-04-01"),
    ],
)
def test_due_dates(regime, received, due, extended):
    found = [due_date(regime, date.fromisoformat(received), extended=each).isoformat() for each in (False, True)]
    assert found == [due, extended]


def test_a_request_goes_from_receipt_to_its_answer_with_overdue_ones_first(site, store):
    def opened(right, subject, days, *options):
        return site.json("requests", "open", right, subject, "--received", ago(days), *options)[0]["number"]

    fresh, late = opened("access", "ines", 1), opened("portability", "tomas", 40)
    slow, refused = opened("correction", "zoe", 40, "--regime", "CCPA"), opened("restriction", "bo", 3)
    site.cli("requests", "extend", slow, "--reason", "three systems")
    site.cli("requests", "refuse", refused, "--grounds", "identity-not-shown", "--reason", "Bo did not reply")

    assert [(each["number"], each["status"], each["overdue"]) for each in site.json("requests", "list")] == [
        (late, "open", True),
        (fresh, "open", False),
        (slow, "extended", False),
        (refused, "refused", False),
    ]
    assert "OVERDUE" in site.cli("requests", "list").stdout.splitlines()[1]
    assert "Bo did not reply" in site.cli("requests", "show", refused).stdout
    assert "can no longer be extended" in site.cli("requests", "extend", late, "--reason", "oops", code=1).stderr
    site.cli("requests", "extend", slow, "--reason", "again", code=1)
    assert site.json("requests", "complete", late)[0]["closed"] == ago(0).isoformat()
    site.cli("requests", "open", "access", "ines", "--received", ago(-5), code=2)
    site.cli("requests", "open", "access", "ines", "--received", "01/02/2027", code=2)
    site.cli("requests", "show", 1, code=5)
    assert not site.holds("did not reply")


def test_an_erasure_completes_its_request_and_leaves_it_without_a_name(site, store):
    say(store, "marta@example.org")
    requests = store.privacy.requests
    number = requests.open("erasure", " Marta@Example.org", note="Marta Velde phoned", actor="olga").number
    hold = store.governance.place_hold("marta@example.org", **WHY)
    store.forget("marta@example.org", **WHY)
    assert requests.get(number).status == "open"

    store.governance.release_hold(hold, **WHY)

    done = requests.get(number)
    assert (done.status, done.closed, type(done.subject), [*map(type, done.notes)]) == (
        "completed",
        ago(0),
        Erased,
        [Erased],
    )
    assert "arta" not in site.cli("requests", "list", "--json").stdout
    with pytest.raises(ConflictError, match="completed already"):
        requests.refuse(number, grounds="late", **WHY)
    again = requests.open("access", "marta@example.org", note="Marta again", actor="olga")
    assert (type(again.subject), again.notes, requests.complete(again.number, actor="olga").status) == (
        Erased,
        (),
        "completed",
    )


def test_the_report_covers_a_period_and_keeps_text_as_text(site, store, later, tmp_path):
    officer = '=HYPERLINK("x")<script>'
    say(store, "marta")
    say(store, "tomas")
    store.privacy.requests.open("access", "tomas", received=ago(40), actor="olga")
    store.privacy.requests.open("erasure", "marta", received=ago(10), actor="olga")
    store.governance.place_hold("tomas", review=ago(-1), **WHY)
    store.privacy.export("marta", tmp_path / "marta.zip", actor=officer)
    store.privacy.find("hello", **WHY)
    store.forget("marta", **WHY)
    later(3 * DAY)

    site.cli("report", "--since", ago(1), "--out", tmp_path / "r.html", "--out", tmp_path / "r.csv")

    rows = list(csv.DictReader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["section"], row["what"], row["days"], row["late"]) for row in rows] == [
        ("requests", "Access (GDPR)", "", "yes"),
        ("requests", "Erasure (GDPR)", "10", ""),
        ("holds", "On a subject", "", "yes"),
        ("removals", "Forget", "", ""),
        ("reads", "Exported a person's data", "", ""),
        ("reads", "Searched all content", "", ""),
    ]
    page = (tmp_path / "r.html").read_text()
    assert (rows[4]["by"], "<script>" in page, "marta" in page, "tomas" in page) == (f"'{officer}", False, False, False)
    assert "in 10 days at the median" in page
    assert store.privacy.report(ago(-2)).reads == store.privacy.report(ago(30), ago(1)).reads == ()
