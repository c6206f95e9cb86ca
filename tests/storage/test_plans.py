"""A look-up costs what it finds, even in a new database whose planner has no statistics."""

from contextlib import closing

import pytest

from cenotaph import NewEvent
from cenotaph.log.selection import stream_number
from cenotaph.storage import postgres, sqlite
from cenotaph.storage.records import END
from tests.stores import Site

EVENTS = 12_000


def cost_on_sqlite(monkeypatch, cost):
    """Count hundreds of virtual machine steps, which is about ten rows each."""
    execute = sqlite._Connection.execute

    def counting(self, sql, values=()):
        self._driver.set_progress_handler(lambda: cost.append(10), 100)
        return execute(self, sql, values)

    monkeypatch.setattr(sqlite._Connection, "execute", counting)


def cost_on_postgres(monkeypatch, cost):
    """Count the rows and index entries that a statement visits."""
    execute = postgres._Connection.execute
    visited = (
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 'public'::regnamespace"
    )

    def counting(self, sql, values=()):
        if not values:
            return execute(self, sql, values)
        with self._driver.transaction():
            [(before,)] = execute(self, visited)
            rows = execute(self, sql, values)
            cost.append(execute(self, visited)[0][0] - before)
        return rows

    monkeypatch.setattr(postgres._Connection, "execute", counting)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_look_ups_do_not_walk_the_log(database, request, tmp_path, monkeypatch):
    server = request.getfixturevalue("postgres") if database == "postgres" else None

    def look_up(n):
        for filters in ({"subject": f"u{n}"}, {"correlation_id": f"c{n}"}, {"type": f"T{n}"}, {"type": [f"T{n}", "X"]}):
            for backwards in (False, True):
                assert len(list(store.read_all(**filters, backwards=backwards))) == 40
        since = next(store.read(f"s{n}")).time
        assert next(store.read_all(since=since, limit=1)).time == since
        assert len(list(store.read(f"s{n}", since=since))) == 40
        records = store.wiring().log.records
        number = stream_number(store.wiring().log.view(), f"s{n}")
        assert len(records.positions("stream", number, 0, END, False)) == records.versions([number])[number] == 40
        assert len(list(store.read(f"s{n}"))) == store.forget(f"u{n}", reason="asked").events == 40

    def add(numbers):
        store.append_many(
            {f"s{n}": [NewEvent(f"T{n}", n, subject=f"u{n}", correlation_id=f"c{n}")] * 40 for n in numbers}
        )
        store.checkpoint()

    with closing(Site(tmp_path, server)) as site:
        store, cost = site.create(), []
        # Plans are made while the log is small, and kept.
        add([0])
        look_up(0)
        add(range(1, EVENTS // 40))
        (cost_on_postgres if server else cost_on_sqlite)(monkeypatch, cost)
        look_up(EVENTS // 80)

    assert 0 < sum(cost) < EVENTS
