"""Background work. Every replica offers to do it, and for each tenant and period one of them does."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import product
from typing import NamedTuple

from cenotaph.errors import AccessDeniedError, ConflictError, DeniedError, RestoredError, UnavailableError
from cenotaph.governance.notices import LONGEST_DELIVERY
from cenotaph.home import Home
from cenotaph.proofs.control import Notice
from cenotaph.service import telemetry
from cenotaph.service.replica import Replica, Served
from cenotaph.service.telemetry import Metrics, logger
from cenotaph.storage.spent import Spent
from cenotaph.store import Store

_LONGEST_PAUSE_SECONDS = 15
_LONGEST_STOP_SECONDS = 5


class Job(NamedTuple):
    name: str
    seconds: float
    work: Callable[[Store], object]


def _finish_erasures(store: Store) -> None:
    """And whatever else was approved, and interrupted before it was carried out."""
    governance = store.governance
    store.finish_erasures()
    for case, status in store.wiring().offices.gate.unfinished():
        if status == "approved":
            # It no longer fits the log, as when a person's identifiers changed. The others must not wait for it.
            with suppress(ConflictError):
                governance.wait(case.position, 0)


def _send_notices(store: Store) -> None:
    """Whoever records an erasure makes the first try, which may still be under way."""
    last = store.wiring().log.records.last(type=Notice.kind)
    if last and time.time_ns() // 1000 > last.time + LONGEST_DELIVERY:
        store.privacy.recipients.notify()


def _apply_retention(store: Store) -> None:
    if store.privacy.retention.rules() and (done := store.privacy.retention.apply(actor=None)).status == "denied":
        raise DeniedError("the policies do not let the service apply the retention rules", done.intent)


def _expire(store: Store) -> None:
    store.wiring().offices.gate.expire()
    Spent(store.wiring().log.records).sweep()


class Chores:
    def __init__(self, replica: Replica, metrics: Metrics) -> None:
        self._replica, self._metrics = replica, metrics
        often = replica.home.settings.checkpoint_seconds
        # Each lane has a thread for each store, so that a long scan, a dead webhook or a hung store holds up no other.
        self.lanes = {
            "checkpoints": [Job("checkpoint", often, Store.checkpoint)],
            "removals": [
                Job("erasures", often, _finish_erasures),
                Job("expiry", 5 * often, _expire),
            ],
            "retention": [Job("retention", replica.settings.retention_seconds, _apply_retention)],
            "deliveries": [
                Job("webhook", often, lambda store: store.wiring().offices.gate.remind()),
                Job("notices", 5 * often, _send_notices),
            ],
        }
        self._threads = [
            threading.Thread(target=self._keep, args=each, daemon=True) for each in product(self.lanes, replica.stores)
        ]
        self._open_erasures: dict[str, int] = {}
        metrics.open_erasures.set_function(lambda: sum(self._open_erasures.copy().values()))

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Every job can be cut off at any point, and is then done again by whoever comes next."""
        self._replica.stopping.set()
        deadline = time.monotonic() + _LONGEST_STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _keep(self, lane: str, home: Home) -> None:
        pause = min(_LONGEST_PAUSE_SECONDS, *(job.seconds for job in self.lanes[lane]))
        while not self._replica.stopping.wait(pause):
            self.round(lane, time.time(), home)

    def round(self, lane: str, now: float, home: Home | None = None) -> None:
        """For the tenants of one store, by default the home's own."""
        tenants = []
        with self._logging("round", None):
            tenants = self._replica.tenants(home or self._replica.home)
        for tenant in tenants:
            if self._replica.stopping.is_set():
                return
            with self._logging("round", tenant):
                served = self._replica.served(tenant)
                self._take_turn(served, lane, now)
                if lane == "removals":
                    self._open_erasures[tenant] = len(served.log.state().pending_removals())

    def _take_turn(self, served: Served, lane: str, now: float) -> None:
        """The lock dies with its holder, and a period is marked only once its job has ended."""
        periods = {job: f"{job.name} {now // job.seconds:.0f}".encode() for job in self.lanes[lane]}
        if all(map(served.spent.has, periods.values())):
            return
        records = served.log.records
        with closing(records.database.watch(records.tenant)) as watch:
            for job, period in periods.items() if watch.claim(f"${lane}") else ():
                if not (served.spent.has(period) or self._replica.stopping.is_set()):
                    with self._logging(job.name, served.store.tenant), served.watched():
                        self._do(job, served, period)

    def _do(self, job: Job, served: Served, period: bytes) -> None:
        """After an outage it is tried again in the next round, and after any other failure in the next period."""
        try:
            job.work(served.store)
        except (UnavailableError, AccessDeniedError, RestoredError):
            raise
        except Exception:
            served.spent.spend(period, 2 * job.seconds)
            raise
        served.spent.spend(period, 2 * job.seconds)
        self._metrics.chores.labels(job.name, "done").inc()

    @contextmanager
    def _logging(self, job: str, tenant: str | None) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (One tenant's fault must not end the work for all.)
            self._metrics.chores.labels(job, "failed").inc()
            logger.error("a job failed", extra={"fields": {"job": job, "tenant": tenant, **telemetry.about(error)}})
