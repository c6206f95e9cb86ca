"""What agents need of a store. `Store` and the service's client both have it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self, Unpack
from uuid import UUID

from cenotaph.log.events import Appended, Event, NewEvent
from cenotaph.log.selection import Filters

if TYPE_CHECKING:
    from cenotaph.governance.evidence import Proposal
    from cenotaph.governance.intents import Intent


class Redeemed(Protocol):
    result: Any

    def __enter__(self) -> Self: ...

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any, /) -> None: ...

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, kind: Any, error: BaseException | None, trace: Any, /) -> None: ...


class Governing(Protocol):
    def position(self) -> int: ...

    def propose(self, intent: "Intent") -> "Proposal": ...

    def explain(self, intent: UUID | str | int) -> "Proposal": ...

    def wait(self, intent: UUID | str | int, timeout: float | None = None) -> "Proposal": ...

    async def wait_async(self, intent: UUID | str | int, timeout: float | None = None) -> "Proposal": ...

    def approvals(self) -> "list[Proposal]": ...

    def contract(self, intent: UUID | str | int) -> str: ...

    def redeem(
        self, token: str, action: str, *, resources: Sequence[str] = (), arguments: Mapping[str, Any] | None = None
    ) -> Redeemed: ...

    @property
    def gate(self) -> Callable[..., Any]: ...


class Backend(Protocol):
    def append(
        self,
        stream: str,
        events: Iterable[NewEvent],
        *,
        expected_version: int | None = None,
        derived_at: int | None = None,
    ) -> Appended: ...

    def append_many(
        self, events: Mapping[str, Iterable[NewEvent]], *, expected_versions: Mapping[str, int] | None = None
    ) -> dict[str, Appended]: ...

    def read(self, stream: str, after: int = 0, **filters: Unpack[Filters]) -> Iterator[Event]: ...

    def read_all(self, after: int = 0, **filters: Unpack[Filters]) -> Iterator[Event]: ...

    def event(self, reference: UUID | str | int) -> Event: ...

    def version(self, stream: str) -> int: ...

    @property
    def subscribe(self) -> Callable[..., Any]: ...

    @property
    def governance(self) -> Governing: ...
