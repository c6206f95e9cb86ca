"""What a decision reads, counted in statements and rows."""

import pytest

from cenotaph import NewEvent
from cenotaph.governance import marks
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


def test_a_new_process_reads_no_more_as_history_grows(local_site, cost):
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

    assert live(17 * 3) == live(17 * 3)
    assert governance.replay().differences == []


@pytest.mark.parametrize("limit", ["_CAPACITY", "_LONGEST_CATCH_UP"])
def test_decisions_are_the_same_when_the_memory_of_marks_starts_afresh(site, governance, monkeypatch, limit):
    monkeypatch.setattr(marks, limit, 1)
    handles = [governance, site.open().governance]

    statuses = [ask(handles[n % 2], "terminate", f"r{n % 4}", actor=f"a{n // 4}").status for n in range(8)]

    assert statuses == ["allowed"] * 4 + ["awaiting_approval"] * 4
    assert governance.replay().differences == []
