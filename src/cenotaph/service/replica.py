"""What one process of the service keeps between requests. All of it is a cache, but for the tenants' allowances."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from starlette.requests import HTTPConnection

from cenotaph.application import Application
from cenotaph.errors import CenotaphError, InputError, NotFoundError, RestoredError, UnavailableError
from cenotaph.governance.credentials import Tokens
from cenotaph.home import Home
from cenotaph.keys.base import KeyStore
from cenotaph.keys.local import LocalKeys
from cenotaph.log.log import Log
from cenotaph.service import settings
from cenotaph.service.limits import Allowance
from cenotaph.service.oidc import Provider
from cenotaph.service.settings import Limits
from cenotaph.service.telemetry import logger
from cenotaph.service.turns import Turns
from cenotaph.storage import schema
from cenotaph.storage.database import Database
from cenotaph.storage.spent import Spent
from cenotaph.store import Store

_IDLE_CONNECTIONS = 16
_PROVIDER_THREADS = 16


class Served(NamedTuple):
    store: Store
    limits: Limits
    allowance: Allowance
    log: Log
    tokens: Tokens
    spent: Spent

    @contextmanager
    def watched(self) -> Iterator[None]:
        """A store that was restored under this process is opened anew, and so serves again once it is reconciled."""
        try:
            yield
        except RestoredError as error:
            self.log.refusal = error
            raise


class _Shared(Home):
    """All of a store's tenants use one pool of connections and one key store."""

    def __init__(self, home: Home, resources: ExitStack) -> None:
        super().__init__(home.path, home.settings, home.passphrase)
        self.pool, self.keys = resources.enter_context(home.connected())
        self.pool.idle_connections = _IDLE_CONNECTIONS
        self.turns = Turns()
        self._asking: asyncio.Task[bool] | None = None

    @contextmanager
    def connected(self, *, read_only: bool = False) -> Iterator[tuple[Database, KeyStore]]:
        yield self.pool, self.keys

    def check(self) -> None:
        if schema.identify(self.pool) != self.store:
            raise InputError(f"the database holds another store than the settings in {self.path} name")
        if isinstance(self.keys, LocalKeys):
            self.keys.unlock()
        self.keys.anchor("default")

    def answers(self) -> asyncio.Task[bool]:
        """Probes need no token, so all that come during one check share it."""

        async def ask() -> bool:
            with suppress(CenotaphError):
                await run_sync(self.check)
                return True
            return False

        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(ask())
        return self._asking


@contextmanager
def _allowing_outage(what: str) -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        logger.warning("%s did not answer: %s", what, error)


class Replica:
    def __init__(self, home: Home) -> None:
        self.settings = settings.load(home)
        self.provider = Provider(self.settings.oidc) if self.settings.oidc else None
        self.provider_threads = CapacityLimiter(_PROVIDER_THREADS)
        self.stopping = threading.Event()
        self._served: dict[str, Served] = {}
        self._opening: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        placed = {tenant: home.of(tenant) for tenant in home.settings.placement}
        with ExitStack() as stack:
            stores = {each.store: each for each in (*placed.values(), home)}
            shared = {store: _Shared(each, stack) for store, each in stores.items()}
            self.home, self._placed = shared[home.store], {name: shared[each.store] for name, each in placed.items()}
            self.stores = list(dict.fromkeys((self.home, *self._placed.values())))
            self._resources = stack.pop_all()

    @staticmethod
    def of(request: HTTPConnection) -> "Replica":
        replica: Replica = request.app.state.replica
        return replica

    def prepare(self) -> None:
        """Raise what is wrong with the settings. Only the home's own store has to be up for the service to start."""
        self.home.check()
        schema.upgrade(self.home.pool)
        for home in self.stores:
            application = Application(home, None, None)
            _ = application.registry, application.projections
        for tenant, home in self._placed.items():
            if tenant in schema.tenants(self.home.pool):
                raise InputError(f"the tenant {tenant} is placed in another store, and has a log in this one too")
            with _allowing_outage(f"the store of the tenant {tenant}"):
                home.check()
                if tenant not in schema.tenants(home.pool):
                    raise InputError(f"the tenant {tenant} is placed in {home.path}, which has no such tenant")
        if self.provider:
            with _allowing_outage("the identity provider"):
                self.provider.check()

    async def ready(self) -> bool:
        """While any store answers, its tenants need this replica, however long another takes."""
        for asking in asyncio.as_completed([asyncio.shield(home.answers()) for home in self.stores]):
            if await asking:
                return True
        return False

    def turns(self, tenant: str) -> Turns:
        return self._placed.get(tenant, self.home).turns

    def tenants(self, home: Home) -> list[str]:
        """Those that are served from one of the stores."""
        if home is self.home:
            return sorted(schema.tenants(self.home.pool))
        return [tenant for tenant, place in self._placed.items() if place is home]

    def served(self, tenant: str) -> Served:
        """Raises: NotFoundError: There is no such tenant."""
        if (found := self._served.get(tenant)) and not found.log.refusal:
            return found
        if not found and tenant not in self._placed and tenant not in self.tenants(self.home):
            raise NotFoundError("there is no such tenant")
        with self._opening[tenant]:
            if (old := self._served.get(tenant)) is found:
                self._served[tenant] = self._open(tenant)
                if old:
                    old.store.close()
            return self._served[tenant]

    def _open(self, tenant: str) -> Served:
        limits = self.settings.limits_of(tenant)
        with ExitStack() as undo:
            store = undo.enter_context(Store(self._placed.get(tenant, self.home), tenant))
            wiring = store.wiring()
            wiring.shared_upkeep = True
            undo.pop_all()
        return Served(store, limits, Allowance(limits), wiring.log, wiring.offices.tokens, Spent(wiring.log.records))

    def close(self) -> None:
        with self._resources as stack:
            for each in self._served.values():
                stack.callback(each.store.close)
