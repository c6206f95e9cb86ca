"""A redeemed contract, while its work runs."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Protocol, Self
from uuid import UUID

from cenotaph.errors import CenotaphError, InputError
from cenotaph.governance.gate import Gate
from cenotaph.governance.intents import Case
from cenotaph.log import names, payload

logger = logging.getLogger("cenotaph")

_current: ContextVar["Task"] = ContextVar("cenotaph_task")


class Identity(Protocol):
    """Issues a credential for one task."""

    def issue(self, intent: UUID, expires: datetime) -> tuple[str, Callable[[], None]]:
        """Return a credential that dies by `expires`, and the function that revokes it."""
        ...


class Task:
    """Use it in a `with` or `async with` block: leaving that revokes the credential and records the outcome."""

    def __init__(
        self, intent: UUID, expires: datetime, record: Callable[[str | None, Any], None], identity: Identity | None
    ) -> None:
        """`record` is given the name of the error, if there was one, and the result."""
        self.intent, self.expires, self._record = intent, expires, record
        self._finished = False
        self.result: Any = None
        """Set it to have it recorded, sealed as the intent is."""
        self.credential: str | None = None
        self._revoke: Callable[[], None] = lambda: None
        if identity:
            try:
                self.credential, self._revoke = identity.issue(self.intent, self.expires)
            except BaseException as error:
                self.finish(error)
                raise

    def finish(self, error: BaseException | None = None) -> None:
        """The work is done whatever happens here, so a failure is logged, and the intent stays `running`."""
        if self._finished:
            return
        self._finished = True
        # The class's name stays in clear, and one that was made at run time could hold anything.
        failure = None if error is None else next(k.__name__ for k in type(error).__mro__ if names.is_code(k.__name__))
        try:
            payload.encode([self.result])
        except InputError:
            self.result = None
        for step in (self._revoke, lambda: self._record(failure, self.result)):
            try:
                step()
            except Exception as problem:  # noqa: BLE001 - an identity provider may raise anything
                cause = problem if isinstance(problem, CenotaphError) else type(problem).__name__
                logger.error("the intent %s could not be wound up: %s", self.intent, cause)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.finish(error)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, self.finish, error))


def conclude(gate: Gate, intent: int, failure: str | None, result: Any) -> None:
    gate.run(lambda each: each.conclude(Case.at(each.journal, intent), failure, result))


def current_task() -> Task:
    """Inside a gated function: its task, with the credential if it has one."""
    try:
        return _current.get()
    except LookupError:
        raise InputError("no gated function is running") from None


@contextmanager
def running(task: Task) -> Iterator[None]:
    reset = _current.set(task)
    try:
        yield
    finally:
        _current.reset(reset)
