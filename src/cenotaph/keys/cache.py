"""One tenant's secrets, held for a while so that key store calls scale with keys and not with events."""

import threading
from collections.abc import Collection, Iterable

from cachetools import TTLCache

from cenotaph.keys.base import Absent, KeyStore
from cenotaph.proofs.keyid import Scope

LIFETIME_SECONDS = 300
_CAPACITY = 200_000


class Secrets:
    """Says nothing about whether a key may still be used: the log's tombstones decide that."""

    def __init__(self, store: KeyStore, tenant: str) -> None:
        self._store, self._tenant = store, tenant
        self._cache: TTLCache[bytes, bytes] = TTLCache(_CAPACITY, LIFETIME_SECONDS)
        self._lock = threading.Lock()

    def get(self, ids: Collection[bytes]) -> dict[bytes, bytes | Absent]:
        found: dict[bytes, bytes | Absent] = {}
        wanted = []
        with self._lock:
            for key in ids:
                try:
                    found[key] = self._cache[key]
                except KeyError:
                    wanted.append(key)
        if wanted:
            fetched = self._store.fetch(self._tenant, wanted)
            self._keep({key: secret for key, secret in fetched.items() if isinstance(secret, bytes)})
            found |= fetched
        return found

    def create(self, scope: Scope, count: int) -> list[bytes]:
        created = self._store.create(self._tenant, scope, count)
        self._keep(created)
        return list(created)

    def evict(self, ids: Iterable[bytes]) -> None:
        with self._lock:
            for key in ids:
                self._cache.pop(key, None)

    def _keep(self, secrets: dict[bytes, bytes]) -> None:
        with self._lock:
            self._cache.update(secrets)
