"""Who is calling: from an API token, an identity provider's token, or a console session."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from anyio.to_thread import run_sync

from cenotaph.errors import AuthenticationError, CenotaphError, NotFoundError, RestoredError
from cenotaph.governance import credentials
from cenotaph.governance.credentials import Holder
from cenotaph.service import sessions
from cenotaph.service.oidc import Claims
from cenotaph.service.replica import Replica, Served
from cenotaph.service.turns import AUTHENTICATION

_REGULAR_SECONDS = 1


class _Shown(NamedTuple):
    holder: Holder
    session: str = ""


class Admission:
    """A credential that was found good, and the means to check it again. Both `__init__` and `check` block."""

    def __init__(self, replica: Replica, tenant: str, find: Callable[[Served], _Shown]) -> None:
        self.stopping, self.turns, self.tenant, self._find = replica.stopping, replica.turns(tenant), tenant, find
        with _refusing():
            self.served = replica.served(tenant)
        self.check()

    @classmethod
    async def of_token(cls, replica: Replica, token: str) -> "Admission":
        if token.startswith(credentials.PREFIX):
            return await cls._of(replica, credentials.tenant_of(token), partial(_holding, credentials.digest_of(token)))
        if (provider := replica.provider) is None:
            raise AuthenticationError(credentials.UNKNOWN)
        return await cls.of_claims(replica, await run_sync(provider.bearer, token, limiter=replica.provider_threads))

    @classmethod
    async def of_claims(cls, replica: Replica, claims: Claims) -> "Admission":
        return await cls._of(replica, claims.tenant, partial(_admitted, claims))

    @classmethod
    async def of_cookie(cls, replica: Replica, cookie: str) -> "Admission":
        return await cls._of(replica, sessions.tenant_of(cookie), partial(_in_session, cookie))

    @classmethod
    async def _of(cls, replica: Replica, tenant: str, find: Callable[[Served], _Shown]) -> "Admission":
        return await replica.turns(tenant).run(tenant, AUTHENTICATION, partial(cls, replica, tenant, find))

    def check(self) -> Holder:
        """Ask the database. `checked` is when that last went well."""
        try:
            self.shown = shown = self._find(self.served)
        except CenotaphError:
            self.checked = -math.inf
            with _refusing(), self.served.watched():
                raise
        self.checked = time.monotonic()
        return shown.holder


@contextmanager
def _refusing() -> Iterator[None]:
    """Whoever is not let in learns no more than that."""
    try:
        yield
    except NotFoundError:
        raise AuthenticationError(credentials.UNKNOWN) from None
    except RestoredError:
        raise RestoredError("the tenant's store was restored, and serves nothing until it is reconciled") from None


class Regulars:
    """The tokens in steady use. Only the event loop uses it.

    Their requests need not wait for a check before the body is read, nor queue behind unknown tokens. That lets
    nobody act: `Caller.run` checks every request against the database.
    """

    def __init__(self) -> None:
        self._known: dict[bytes, Admission] = {}

    def get(self, token: str) -> Admission | None:
        found = self._known.get(credentials.digest_of(token))
        return found if found and self._current(found) else None

    def add(self, token: str, admission: Admission) -> None:
        self._known[digest := credentials.digest_of(token)] = admission
        self._review(digest, admission)

    def _current(self, admission: Admission) -> bool:
        return time.monotonic() < admission.checked + _REGULAR_SECONDS and not admission.served.log.refusal

    def _review(self, digest: bytes, admission: Admission) -> None:
        """An entry has its holder's name, so it goes as soon as it is of no use."""
        if self._known.get(digest) is not admission:
            return
        if self._current(admission):
            asyncio.get_running_loop().call_later(_REGULAR_SECONDS, self._review, digest, admission)
        else:
            del self._known[digest]


def _holding(digest: bytes, served: Served) -> _Shown:
    return _Shown(served.tokens.holder(digest))


def _admitted(claims: Claims, served: Served) -> _Shown:
    if time.time() > claims.expires:
        raise AuthenticationError("the token has expired")
    return _Shown(served.tokens.admit(claims.name, claims.kind, claims.roles))


def _in_session(cookie: str, served: Served) -> _Shown:
    session = sessions.resume(served.log, cookie)
    if served.spent.has(session.id.encode()):
        raise AuthenticationError(sessions.OVER)
    return _Shown(served.tokens.holder(session.digest, session.subject), session.id)
