"""Who is calling: from an API token, an identity provider's token, or a console session."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeVar
from uuid import UUID

from anyio.to_thread import run_sync

from cenotaph.errors import AuthenticationError, ForbiddenError, NotFoundError, RestoredError, UnavailableError
from cenotaph.governance import credentials, deciding
from cenotaph.governance.credentials import Holder
from cenotaph.service import sessions
from cenotaph.service.oidc import Claims
from cenotaph.service.replica import Replica, Served
from cenotaph.service.turns import AUTHENTICATION, ORDINARY, SLOW

T = TypeVar("T")

_TRUSTED_SECONDS = 0.5
"""A request that waited longer, for its body or its turn, is checked again before it acts."""


class _Shown(NamedTuple):
    holder: Holder
    session: str = ""


class Caller:
    """Its methods block, but for the coroutines, `may` and `require`."""

    def __init__(self, replica: Replica, tenant: str, find: Callable[[Served], _Shown]) -> None:
        try:
            self.served = replica.served(tenant)
            with self.served.watched():
                self.holder, self.csrf = find(self.served)
        except NotFoundError:
            raise AuthenticationError(credentials.UNKNOWN) from None
        except RestoredError:
            raise RestoredError("the tenant's store was restored, and serves nothing until it is reconciled") from None
        self.stopping, self.turns = replica.stopping, replica.turns(tenant)
        self._find, self._checked = find, time.monotonic()
        self.tenant, self.store, self.limits = tenant, self.served.store, self.served.limits
        actor = self.holder.actor
        self.actor, self.kind, self.roles = actor.name, actor.kind, actor.roles
        self.permissions: tuple[str, ...] = ()
        """What the route needs: any one of them."""

    @classmethod
    async def with_token(cls, replica: Replica, token: str) -> "Caller":
        if token.startswith(credentials.PREFIX):
            return await cls._found(
                replica, credentials.tenant_of(token), partial(_holding, credentials.digest_of(token))
            )
        if (provider := replica.provider) is None:
            raise AuthenticationError(credentials.UNKNOWN)
        return await cls.with_claims(replica, await run_sync(provider.bearer, token, limiter=replica.provider_threads))

    @classmethod
    async def with_claims(cls, replica: Replica, claims: Claims) -> "Caller":
        return await cls._found(replica, claims.tenant, partial(_admitted, claims))

    @classmethod
    async def with_cookie(cls, replica: Replica, cookie: str) -> "Caller":
        return await cls._found(replica, sessions.tenant_of(cookie), partial(_in_session, cookie))

    @classmethod
    async def _found(cls, replica: Replica, tenant: str, find: Callable[[Served], _Shown]) -> "Caller":
        return await replica.turns(tenant).run(tenant, AUTHENTICATION, partial(cls, replica, tenant, find))

    async def run(self, work: Callable[..., T], *given: object, slow: object = None) -> T:
        """Do work that blocks, in the tenant's turn. `slow` stands for its operation, if that can take long."""

        def checked() -> T:
            if slow or time.monotonic() > self._checked + _TRUSTED_SECONDS:
                self._refresh()
            return work(*given)

        return await self.turns.run(self.tenant, SLOW if slow else ORDINARY, checked, slow)

    def may(self, permission: str) -> bool:
        return self.holder.answer(permission).verdict == "allow"

    def require(self, *permissions: str) -> None:
        """Raises: ForbiddenError: The policies allow none of these."""
        policies = self.holder.policies
        policies.require_service()
        if permissions and not any(map(self.may, permissions)):
            answer = max(map(self.holder.answer, permissions), key=lambda each: len(each.policies))
            wanted = " or ".join(permissions)
            raise ForbiddenError(
                f"this needs the permission {wanted}, and the token's roles are: {', '.join(self.roles)}. "
                + deciding.in_words(policies, answer.cause, answer.policies)
            )

    def confirm(self) -> None:
        """For a long response: raise unless the caller would still be let in, and the replica goes on."""
        if self.stopping.is_set():
            raise UnavailableError("this replica is stopping: try again")
        self._refresh()

    def _refresh(self) -> None:
        self._checked, self.holder = time.monotonic(), self._find(self.served).holder
        self.require(*self.permissions)

    def record_read(self, what: str, positions: Iterable[int] = ()) -> None:
        """Call it before showing personal data. Agents read all the time, and only people's reads are recorded."""
        if self.holder.credential.actor_kind == "person":
            self.served.tokens.record_read(self.actor, what, positions)

    def once(self, form: UUID) -> bool:
        """True only the first time that any replica is asked about this id."""
        return self.served.spent.spend(f"form {form}".encode(), sessions.SECONDS)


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
