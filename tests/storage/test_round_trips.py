"""What lists many things asks the database about them together."""

from datetime import date

import pytest

from cenotaph import Intent, NewEvent, Rule
from cenotaph.log.feed import Feed
from cenotaph.storage.database import Database

COUNT = 60
WHY = {"reason": "asked", "actor": "olga"}


def dear(site, monkeypatch, listings):
    """Those of the listings that take a new store as many statements as there are items. Each comes with its size."""
    statements, read = [], Database.read
    monkeypatch.setattr(
        Database, "read", lambda *given, **values: statements.append(given[1]) or read(*given, **values)
    )
    costs = {}
    for name, (listing, size) in listings.items():
        cold = site.open()
        cold.version("other")
        statements.clear()
        assert len(listing(cold)) == size, name
        costs[name] = len(statements)
    return {name: cost for name, cost in costs.items() if cost >= COUNT}


def test_no_listing_takes_a_statement_for_each_item(local_site, monkeypatch):
    store = local_site.create()
    governance, desk = store.governance, store.privacy
    desk.recipients.add("billing", actor="olga")
    store.append_many({f"s{n}": [NewEvent("Said", n, subject=[f"u{n}", f"v{n}"])] for n in range(COUNT)})
    store.append("other", [NewEvent("Said", n, subject=f"w{n}") for n in range(COUNT)])
    for n in range(COUNT):
        governance.place_hold(f"u{n}", **WHY)
        governance.tokens.issue(f"t{n}", ["reader"], actor="olga")
        governance.propose(Intent("send_email", actor="bot", subject="w0", arguments={"n": n}))
        desk.requests.open("access", f"u{n}", actor="olga", note="by post")
        desk.subjects.link(f"u{n}", f"v{n}", **WHY)
    desk.subjects.restrict("v1", **WHY)
    listings = {
        "streams": (lambda it: list(it.streams()), COUNT + 1),
        "events": (lambda it: [event for event in it.read_all() if event.readable], 2 * COUNT - 1),
        "holds": (lambda it: it.governance.holds(), COUNT),
        "tokens": (lambda it: it.governance.tokens.list(), COUNT),
        "approvals": (lambda it: it.governance.approvals(), COUNT),
        "requests": (lambda it: it.privacy.requests.list(), COUNT),
        "deadlines": (lambda it: it.privacy.requests.deadlines(), COUNT),
        "report": (lambda it: it.privacy.report(date(2020, 1, 1)).holds, COUNT),
        "a forget's plan": (lambda it: range(it.forget("w1", dry_run=True, **WHY).events), 1),
    }

    assert dear(local_site, monkeypatch, listings) == {}


def test_a_correction_or_an_expiry_does_not_cost_other_events_a_statement_each(local_site, monkeypatch, later):
    store = local_site.create()
    store.append("old", [NewEvent("Said", {"n": n}, subject="ada") for n in range(COUNT)])
    store.privacy.retention.set([Rule(keep_days=1)], **WHY)
    later(2 * 86_400)
    last = store.append("new", [NewEvent("Said", {"n": n}, subject="ada") for n in range(COUNT)]).position
    assert store.privacy.retention.apply(actor="olga").events == COUNT
    store.privacy.correct(last, {"n": -1}, **WHY)
    listings = {
        "expired": (lambda it: [event for event in it.read("old") if event.data.position], COUNT),
        "corrected": (lambda it: [event for event in it.read("new") if event.data["n"] >= 0], COUNT - 1),
        "search": (lambda it: it.privacy.find("nobody", **WHY), 0),
    }

    assert dear(local_site, monkeypatch, listings) == {}


@pytest.mark.parametrize("topic", [{"stream": "rare"}, {"subject": "ada"}, {"type": "Rare"}], ids=str)
def test_a_subscription_does_not_look_for_events_between_every_two_tombstones(local_site, monkeypatch, topic):
    store, wanted = local_site.create(), []
    for n in range(12):
        if n in (0, 5, 6, 11):
            wanted.append(store.append("rare", [NewEvent("Rare", n, subject="ada")]).position)
        store.append("other", [NewEvent("Said", n, subject=f"u{n}")])
        wanted.append(store.forget(f"u{n}", **WHY).position)
    looks, between = [], Feed.between
    monkeypatch.setattr(Feed, "between", lambda *given: looks.append(1) or between(*given))

    with store.subscribe(follow=False, **topic) as events:
        assert [event.position for event in events] == wanted
    assert len(looks) == 5


def test_a_link_that_is_made_between_two_tombstones_brings_the_alias_into_a_subscription(local_site):
    store, wanted = local_site.create(), []
    store.append("a", [NewEvent("Said", 0, subject="ada")])
    for n in range(3):
        wanted.append(store.append("b", [NewEvent("Said", n, subject="alias")]).position)
        store.append("other", [NewEvent("Said", n, subject=f"u{n}")])
        wanted.append(store.forget(f"u{n}", **WHY).position)

    with store.subscribe(subject="ada", follow=False) as events:
        assert [next(events).type, next(events).type] == ["Said", "$removal"]
        store.privacy.subjects.link("ada", "alias", **WHY)
        assert [event.position for event in events] == wanted[2:]
