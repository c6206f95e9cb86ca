"""What one process of the service keeps between requests. All of it is a cache, but for the tenants' allowances."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from starlette.requests import HTTPConnection

from cenotaph.errors import NotFoundError, RestoredError, VerificationError
from cenotaph.governance.credentials import Tokens
from cenotaph.home import Home
from cenotaph.keys.base import KeyStore
from cenotaph.keys.local import LocalKeys
from cenotaph.service import settings
from cenotaph.service.limits import Allowance
from cenotaph.service.oidc import Provider
from cenotaph.service.settings import Limits
from cenotaph.storage import schema
from cenotaph.storage.database import Database
from cenotaph.storage.spent import Spent
from cenotaph.store import Store

_IDLE_CONNECTIONS = 16


class Served(NamedTuple):
    store: Store
    limits: Limits
    allowance: Allowance
    tokens: Tokens
    spent: Spent


class _Shared(Home):
    """All of a store's tenants use one pool of connections and one key store."""

    def __init__(self, home: Home, resources: ExitStack) -> None:
        super().__init__(home.path, home.settings, home.passphrase)
        self.pool, self.keys = resources.enter_context(home.connected())
        self.pool.idle_connections = _IDLE_CONNECTIONS

    @contextmanager
    def connected(self, *, read_only: bool = False) -> Iterator[tuple[Database, KeyStore]]:
        yield self.pool, self.keys


class Replica:
    def __init__(self, home: Home) -> None:
        self.settings = settings.load(home)
        self.provider = Provider(self.settings.oidc) if self.settings.oidc else None
        self.stopping = threading.Event()
        self._served: dict[str, Served] = {}
        self._opening: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        placed = {tenant: home.of(tenant) for tenant in home.settings.placement}
        with ExitStack() as stack:
            stores = {each.store: each for each in (*placed.values(), home)}
            shared = {store: _Shared(each, stack) for store, each in stores.items()}
            self.home, self._placed = shared[home.store], {name: shared[each.store] for name, each in placed.items()}
            self._resources = stack.pop_all()

    @staticmethod
    def of(request: HTTPConnection) -> "Replica":
        replica: Replica = request.app.state.replica
        return replica

    def check(self) -> None:
        """Raise unless the home's own database and key store answer."""
        if schema.identify(self.home.pool) != self.home.store:
            raise VerificationError("the database holds another store than the settings name", 1)
        if isinstance(keys := self.home.keys, LocalKeys):
            keys.unlock()
        keys.anchor("default")

    def tenants(self) -> list[str]:
        return sorted({*schema.tenants(self.home.pool), *self._placed})

    def served(self, tenant: str) -> Served:
        """Raises: NotFoundError: There is no such tenant."""
        if (found := self._served.get(tenant)) and not found.store.wiring().log.refusal:
            return found
        if not found and tenant not in self._placed and tenant not in self.tenants():
            raise NotFoundError("there is no such tenant")
        with self._opening[tenant]:
            # A store that was restored under this process serves again once it has been reconciled.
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
        return Served(store, limits, Allowance(limits), wiring.tokens, Spent(wiring.log.records))

    def went_back(self, tenant: str, error: RestoredError) -> None:
        if found := self._served.get(tenant):
            found.store.wiring().log.refusal = error

    def close(self) -> None:
        with self._resources as stack:
            for each in self._served.values():
                stack.callback(each.store.close)
