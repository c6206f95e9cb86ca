"""What lists many things asks the database about them together."""

from datetime import date

from cenotaph import Intent, NewEvent
from cenotaph.storage.database import Database

COUNT = 60
WHY = {"reason": "asked", "actor": "olga"}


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
        "decisions": (lambda it: range(it.governance.replay().decisions)[:COUNT], COUNT),
        "a forget's plan": (lambda it: range(it.forget("w1", dry_run=True, **WHY).events), 1),
    }
    statements, read = [], Database.read
    monkeypatch.setattr(Database, "read", lambda *given, **values: statements.append(1) or read(*given, **values))

    costs = {}
    for name, (listing, size) in listings.items():
        cold = local_site.open()
        cold.version("other")
        statements.clear()
        assert len(listing(cold)) == size, name
        costs[name] = len(statements)

    assert {name: cost for name, cost in costs.items() if cost >= COUNT} == {}
