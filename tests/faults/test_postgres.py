"""PostgreSQL goes away in the middle of work."""

import random
import signal
import threading
from contextlib import closing, suppress

import pytest

from cenotaph import DatabaseUnavailableError
from cenotaph.keys.local import LocalKeys
from tests.faults import workload
from tests.faults.cutter import Cutter
from tests.faults.scale import times
from tests.servers import Postgres, wait_until
from tests.stores import Site

pytestmark = pytest.mark.timeout(times(120, 3600))


@pytest.fixture
def line(tmp_path, postgres):
    """A store whose connections go through a cutter."""
    with Cutter(postgres.port) as cutter, closing(Site(tmp_path, postgres)) as site:
        site.url = site.url.replace(f":{postgres.port}/", f":{cutter.port}/")
        yield site.create(), cutter


@pytest.mark.parametrize("answer", [False, True], ids=["before the commit", "after the commit"])
def test_a_connection_lost_at_any_commit_does_the_step_once(line, answer):
    """The events have no ids, so only the store itself can tell whether a commit went through."""
    store, cutter = line
    # An append commits in its INSERT, which holds the type, and whose answer ends with the server being idle.
    words = [b"COMMIT\0", *((b"INSERT 0 %d\0Z\0\0\0\x05I" % n for n in range(1, 9)) if answer else [b"Step"])]
    step = cuts = 0
    for nth in range(1, times(3, 9)):
        for _ in workload.KINDS:
            cutter.cut(nth, words, answer=answer)
            try:
                workload.take(store, step, ids=False)
            except DatabaseUnavailableError as error:
                assert "ask again to finish" in str(error)  # noqa: PT017
                workload.take(store, step)
            cuts, cutter.left, step = cuts + (not cutter.left), 0, step + 1
            workload.check(store, step)

    assert cuts >= 5
    workload.finish(store, step)


def test_a_connection_lost_at_any_message_is_survived_or_reported_as_unavailable(line):
    store, cutter = line
    dice, step = random.Random(2), 0
    for _ in range(times(4, 300)):
        cutter.cut(dice.randint(1, 150), [b""], answer=dice.random() < 0.5)
        try:
            while cutter.left:
                workload.take(store, step)
                step += 1
        except DatabaseUnavailableError:
            assert not cutter.left
        workload.check(store, step)

    workload.finish(store, step)


def test_a_server_that_crashes_under_load_loses_nothing_and_the_same_store_goes_on(tmp_path, postgres):
    dice, step = random.Random(3), 0
    with Postgres() as own, closing(Site(tmp_path, own)) as site:
        store = site.create()
        for _ in range(times(1, 20)):
            # SIGQUIT is the immediate shutdown: no checkpoint, and recovery from the WAL at the next start.
            crash = threading.Timer(dice.random() * 0.3, own._process.send_signal, [signal.SIGQUIT])
            crash.start()
            with pytest.raises(DatabaseUnavailableError):  # noqa: PT012
                while True:
                    workload.take(store, step)
                    step += 1
            crash.join()
            own.stop()
            own.start()
            workload.check(store, step)

        workload.finish(store, step)


def test_a_server_that_ends_idle_transactions_is_not_taken_for_a_damaged_one(tmp_path, postgres, monkeypatch):
    """Hosted servers set such a limit, and a slow key store is enough to reach it."""
    with closing(Site(tmp_path, postgres)) as site:
        site.create().close()
        site.sql(f"ALTER DATABASE {site.url.rpartition('/')[2]} SET idle_in_transaction_session_timeout = '200ms'")
        store, create = site.open(), LocalKeys.create
        idle = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'"

        def slowly(*arguments):
            wait_until(lambda: not site.sql(idle))
            return create(*arguments)

        monkeypatch.setattr(LocalKeys, "create", slowly)
        with suppress(DatabaseUnavailableError):
            workload.take(store, 0)
        monkeypatch.undo()

        site.sql(f"ALTER DATABASE {site.url.rpartition('/')[2]} RESET ALL")
        workload.finish(site.open(), 0)
