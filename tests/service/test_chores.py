"""Background work is done once, however many replicas offer to."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from cenotaph import NewEvent, Rule, check_notice
from cenotaph.errors import KeyServiceUnavailableError
from cenotaph.governance import notices
from cenotaph.home import Home
from cenotaph.privacy.removing import Remover
from cenotaph.service.chores import Chores
from cenotaph.service.replica import Replica
from cenotaph.service.telemetry import Metrics
from tests.anchors import Reply, Server
from tests.audit.logs import configure
from tests.governance.asking import mail
from tests.inputs import SOAK

DAY = 86_400


class Crew:
    """Two replicas, which do their rounds at the same moment."""

    def __init__(self, home):
        self.metrics, self.replicas = Metrics(), [Replica(Home.open(home)) for _ in range(2)]
        self.chores = [Chores(each, self.metrics) for each in self.replicas]

    def work(self, now):
        with ThreadPoolExecutor(2) as pool:
            for lane in self.chores[0].lanes:
                list(pool.map(lambda each, lane=lane: each.round(lane, now), self.chores))

    def count(self, job, outcome="done"):
        return self.metrics.registry.get_sample_value("cenotaph_chores_total", {"job": job, "outcome": outcome}) or 0

    def close(self):
        for each in self.replicas:
            each.close()


def out_of_order(*_):
    raise KeyServiceUnavailableError("down")


@pytest.mark.parametrize("site", ["sqlite", "postgres"] if SOAK else ["postgres"], indirect=True)
def test_each_job_is_done_once_in_a_period(site, later, monkeypatch):
    monkeypatch.setattr(notices, "_RETRY_SECONDS", (0,))
    status = [503]
    with Server(lambda *_: Reply(status[0])) as webhook, Server(lambda *_: Reply(status[0])) as crm:
        site.create().close()
        configure(site, f"approval_webhook = '{webhook.url}'")
        store = site.open()
        store.append("chat", [NewEvent("Said", {}, subject=name) for name in ("ada", "bob", "eve")])
        store.privacy.recipients.add("crm", url=crm.url, actor="olga")
        store.privacy.retention.set([Rule(type="Said", keep_days=1)], reason="Policy", actor="olga")
        lapsed = mail(store.governance)
        later(2 * DAY)
        waiting = mail(store.governance, body="Another")
        with monkeypatch.context() as patch:
            patch.setattr(Remover, "finish_all", out_of_order)
            with pytest.raises(KeyServiceUnavailableError):
                store.forget("ada", reason="asked")
            store.close()
        later(2 * DAY)
        status[0], webhook.requests[:], crm.requests[:] = 204, [], []

        with closing(Crew(site.home)) as crew:
            crew.work(now := time.time())
            crew.work(now)
            jobs = [job.name for lane in crew.chores[0].lanes.values() for job in lane]
            assert {job: (crew.count(job), crew.count(job, "failed")) for job in jobs} == dict.fromkeys(jobs, (1, 0))
            crew.work(now + DAY)
            assert {crew.count(job) for job in jobs} == {2}

    store = site.open()
    assert [(each.cause, each.status, each.events) for each in store.erasures()] == [
        ("forget", "completed", 1),
        ("expiry", "completed", 2),
    ]
    assert [check_notice(each, store.verifier_key())["jti"] for each in webhook.requests] == [str(waiting.id)]
    assert (len(crm.requests), store.privacy.recipients.outstanding()) == (1, [])
    assert [each.kind for each in store.governance.explain(lapsed.id).story] == ["intent", "decision", "decision"]
    assert store.verify().complete


def test_a_job_that_an_outage_cut_off_is_taken_over_and_holds_no_other_tenant_up(local_site, monkeypatch):
    local_site.create()
    south = local_site.open(tenant="south")
    south.append("chat", [NewEvent("Said", {}, subject="ada")])
    with closing(Crew(local_site.home)) as crew:
        with monkeypatch.context() as patch:
            patch.setattr(crew.replicas[0].served("default").store.wiring().notary, "checkpoint", out_of_order)
            crew.chores[0].round("checkpoints", 0)
        assert (crew.count("checkpoint", "failed"), crew.count("checkpoint")) == (1, 1)
        assert south.status().checkpoint == south.status().records

        crew.chores[1].round("checkpoints", 0)

        assert crew.count("checkpoint") == 2
