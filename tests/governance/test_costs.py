"""What a decision reads, counted in statements and rows."""

from functools import partial

import pytest

from cenotaph import NewEvent
from cenotaph.governance import administration, deciding, journal, marks
from cenotaph.storage.database import Connection
from tests.governance.asking import ask, do, intent

pytestmark = pytest.mark.sampled


@pytest.fixture
def cost(monkeypatch):
    run, results = Connection.run_with, []

    def counting(self, statement, values):
        results.append(rows := run(self, statement, values))
        return rows

    def measure(work):
        with monkeypatch.context() as patch:
            patch.setattr(Connection, "run_with", counting)
            results.clear()
            work()
        return len(results), sum(map(len, results))

    return measure


def test_a_proposal_or_a_batch_takes_a_handful_of_statements(store, governance, cost):
    for _ in range(2):
        do(governance, "update", "web", subject="marta")
    store.append("chat", [NewEvent("Said", 1, subject="marta")])

    assert cost(lambda: ask(governance, "update", "web", subject="marta"))[0] <= 3
    assert cost(lambda: governance.propose_all(intent("update", f"r{n}", subject="marta") for n in range(100)))[0] <= 3
    assert 0 < cost(governance.replay)[0] < 20


def test_a_cold_batch_takes_no_more_statements_for_more_resources(site, governance, cost):
    def batch(handle, numbers, actor):
        return handle.propose_all(intent("update", f"r{n}", subject=f"s{n}", actor=actor) for n in numbers)

    governance.register("first", "person", actor="sam")
    batch(governance, range(40), "first")
    batch(governance, [40], "second")
    few, many = (partial(batch, site.open().governance, each, "second") for each in (range(4), range(4, 40)))

    assert 0 < cost(many)[0] <= cost(few)[0]
    assert {each.why for each in many()} == {deciding.WORDS["outranked"]}
    assert governance.replay().differences == []


def test_a_new_process_reads_no_more_as_history_grows(local_site, cost, monkeypatch):
    monkeypatch.setattr(administration, "_SPARE_RECORDS", 4)
    monkeypatch.setattr(journal, "_CHUNK", 8)
    governance = local_site.create().governance
    governance.declare("api", subject=None, depends_on=["db"])

    def live(rounds):
        for n in range(rounds):
            for needs in ["db"], []:
                governance.declare(f"job-{n}", subject=None, depends_on=needs)
            governance.release_hold(
                governance.place_hold(resource="db", reason="a", actor="sam"), reason="b", actor="sam"
            )
            do(governance, "update", "db")
        fresh = local_site.open().governance
        spent = cost(lambda: ask(fresh, "delete", "db"))
        assert ask(fresh, "inspect", "db").story[1].details["context"]["dependants"] == 1
        return spent

    assert live(3 * 3) == live(3 * 3)
    assert governance.replay().differences == []


@pytest.mark.parametrize("limit", ["_CAPACITY", "_LONGEST_CATCH_UP"])
def test_decisions_are_the_same_when_the_memory_of_marks_starts_afresh(site, governance, monkeypatch, limit):
    monkeypatch.setattr(marks, limit, 1)
    handles = [governance, site.open().governance]

    statuses = [ask(handles[n % 2], "terminate", f"r{n % 4}", actor=f"a{n // 4}").status for n in range(8)]

    assert statuses == ["allowed"] * 4 + ["awaiting_approval"] * 4
    assert governance.replay().differences == []
