"""What one request's caller may do, and doing it in their turn."""

from collections.abc import Callable, Iterable
from typing import TypeVar
from uuid import UUID

from cenotaph.errors import ForbiddenError, UnavailableError
from cenotaph.governance import deciding
from cenotaph.service import sessions
from cenotaph.service.admission import Admission
from cenotaph.service.turns import ORDINARY, SLOW

T = TypeVar("T")


class Caller:
    """One request's. Its methods block, but for `run`, `may` and `require`."""

    def __init__(self, admission: Admission, *, regular: bool = False) -> None:
        self._admission, self.regular = admission, regular
        self.holder, self.csrf = admission.shown
        self.stopping, self.turns, self.served = admission.stopping, admission.turns, admission.served
        self.tenant, self.store, self.limits = admission.tenant, self.served.store, self.served.limits
        self.permissions: tuple[str, ...] = ()
        """What the route needs: any one of them."""

    @property
    def actor(self) -> str:
        return self.holder.actor.name

    @property
    def roles(self) -> tuple[str, ...]:
        return self.holder.actor.roles

    async def run(self, work: Callable[..., T], *given: object, slow: object = None) -> T:
        """Do work that blocks, in the tenant's turn, if the caller is still let in by then.

        `slow` stands for its operation, if that can take long.
        """

        def checked() -> T:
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
        self.holder = self._admission.check()
        self.require(*self.permissions)

    def record_read(self, what: str, positions: Iterable[int] = ()) -> None:
        """Call it before showing personal data.

        Agents read all the time, so their reads are not recorded, unless an admin has seen the token: whoever had
        the service issue it could be the one reading.
        """
        if self.holder.credential.actor_kind == "person" or self.holder.credential.sponsors:
            self.served.tokens.record_read(self.actor, what, positions)

    def once(self, form: UUID) -> bool:
        """True only the first time that any replica is asked about this id."""
        return self.served.spent.spend(f"form {form}".encode(), sessions.SECONDS)
