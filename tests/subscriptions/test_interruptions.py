"""A subscription loses nothing, and does not hang, when things stop."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from cenotaph import ConflictError, DatabaseUnavailableError, InputError, NewEvent
from tests.servers import Postgres, wait_until
from tests.stores import Site


def said(data, kind="Said"):
    return [NewEvent(kind, data, subject="ada")]


@pytest.fixture
def restartable(tmp_path, postgres):
    with Postgres() as server, closing(Site(tmp_path, server)) as site:
        yield site


def test_it_waits_out_a_restart_of_the_server_and_keeps_its_name(restartable, caplog):
    store, server = restartable.create(), restartable.postgres
    store.append("s", said(1))
    with ThreadPoolExecutor() as pool, store.subscribe("mailer") as events:
        assert next(events).data == 1
        server.stop()
        following = pool.submit(next, events)
        wait_until(lambda: "waiting to go on" in caplog.text)
        server.start()
        restartable.open().append("s", said(2))

        assert following.result(60).data == 2
        with pytest.raises(ConflictError, match="active consumer"):
            store.subscribe("mailer")


def test_it_stops_if_another_took_its_name_during_the_restart(restartable):
    store = restartable.create()
    with store.subscribe("mailer", after=store.append("s", said(1)).position) as events:
        restartable.postgres.stop()
        restartable.postgres.start()

        with restartable.open().subscribe("mailer"), pytest.raises(ConflictError, match="taken over"):
            next(events)


def test_an_outage_between_attempts_does_not_count_the_event_as_handled(restartable):
    store, server, seen = restartable.create(), restartable.postgres, []
    store.append("s", said(1))

    def fail(event):
        server.stop()
        raise OSError

    with store.subscribe("mailer", follow=False) as subscription:
        with pytest.raises(DatabaseUnavailableError):
            subscription.run(fail, delay=0)
        server.start()
        subscription.run(seen.append)

    assert [event.data for event in seen] == [1]


def test_a_coroutine_that_would_never_be_awaited_handles_nothing(store):
    store.append("s", said(1))

    async def handle(event):
        pass

    with store.subscribe("mailer", follow=False) as subscription:
        with pytest.raises(InputError, match="run_async"):
            subscription.run(handle)
        assert [event.data for event in subscription] == [1]


def test_the_cursor_is_saved_while_the_log_is_busy_with_other_types(store):
    first = store.append("s", said(1, "Other")).position

    def saved():
        store.append("s", said(1, "Other"))
        return store.subscriptions()[0].position >= first

    with ThreadPoolExecutor() as pool, store.subscribe("mailer", type="Said") as events:
        waiting = pool.submit(list, events)
        wait_until(saved, 20)

    assert waiting.result() == []


def test_a_program_exits_with_a_subscription_left_open(local_site):
    local_site.create()
    code = """
import asyncio, contextlib
async def main():
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(anext(aiter(Store.open(home).subscribe())), 0.1)
asyncio.run(main())
"""
    program = local_site.spawn(code)
    try:
        assert program.wait(30) == 0
    finally:
        program.kill()
