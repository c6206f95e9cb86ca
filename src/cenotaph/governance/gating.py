"""Waiting and gating, which are the same for a store and for a client of the service."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ParamSpec, TypeAlias, TypeVar
from uuid import UUID

from cenotaph.errors import ApprovalPendingError, InputError
from cenotaph.governance.declarations import OWN
from cenotaph.governance.decorator import Arguments, deriving, gated, start_in_thread
from cenotaph.governance.evidence import Proposal
from cenotaph.governance.gate import refusal
from cenotaph.governance.intents import Call, Intent, Request
from cenotaph.governance.tasks import Identity, Task
from cenotaph.log.events import DEFAULT_PURPOSE

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

Ref = UUID | str | int
"""An intent's id, or its position."""

FromArguments: TypeAlias = T | Callable[[dict[str, Any]], T]

POLL_SECONDS = 0.2


class Gating(ABC):
    @abstractmethod
    def wait(self, intent: Ref, timeout: float | None = None) -> Proposal: ...

    @abstractmethod
    def _begin(self, request: Request, identity: Identity | None) -> Task: ...

    @abstractmethod
    def _redeem(self, position: int, identity: Identity | None) -> Task: ...

    async def wait_async(self, intent: Ref, timeout: float | None = None) -> Proposal:
        """`wait`, holding no thread or connection in between."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            proposal = await asyncio.to_thread(self.wait, intent, 0)
            if proposal.status != "awaiting_approval" or (left := deadline - time.monotonic()) <= 0:
                return proposal
            await asyncio.sleep(min(left, POLL_SECONDS))

    def gate(
        self,
        action: str,
        *,
        actor: FromArguments[str | None],
        subject: FromArguments[str | Sequence[str] | None],
        resources: FromArguments[Sequence[str]] = (),
        purpose: str = DEFAULT_PURPOSE,
        seen: FromArguments[int | None] = None,
        wait: float | None = 0,
        identity: Identity | None = None,
    ) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Decorate a function, sync or async, so that it runs only under a contract for its exact arguments.

        A call raises `DeniedError`, or `ApprovalPendingError` after `wait` seconds. The same call, made again once
        it is approved, goes ahead.
        """

        def first(arguments: Arguments) -> Task:
            given = {"actor": actor, "subject": subject, "resources": resources, "seen": seen}
            call = Call.of(action, (), arguments)
            values: dict[str, Any] = {name: each(arguments) if callable(each) else each for name, each in given.items()}
            intent = partial(Intent, action, arguments=call.arguments, purpose=purpose, **values)
            return deriving.get()(lambda at: self._begin(checked(intent(derived_at=at)), identity))

        def then(proposal: Proposal) -> Task:
            if proposal.status != "allowed":
                raise refusal(proposal)
            return self._redeem(proposal.position, identity)

        def begin(arguments: Arguments) -> Task:
            try:
                return first(arguments)
            except ApprovalPendingError as pending:
                intent = str(pending.intent)
            return then(self.wait(intent, wait))

        async def begin_async(arguments: Arguments) -> Task:
            try:
                return await start_in_thread(partial(first, arguments))
            except ApprovalPendingError as pending:
                intent = str(pending.intent)
            return await start_in_thread(partial(then, await self.wait_async(intent, wait)))

        return lambda function: gated(function, begin, begin_async)


def checked(intent: Intent) -> Request:
    request = Request.of(intent)
    if request.call.action.startswith(OWN):
        raise InputError(f"actions that start with {OWN} are proposed by the operations that they stand for")
    return request
