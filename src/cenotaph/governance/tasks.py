"""A redeemed contract while its work runs, and the decorator that takes a function through the whole protocol."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from contextvars import ContextVar
from copy import deepcopy
from datetime import datetime
from functools import wraps
from typing import Any, ParamSpec, Protocol, Self, TypeVar, cast
from uuid import UUID

from cenotaph.errors import CenotaphError, InputError
from cenotaph.governance.gate import Gate
from cenotaph.governance.intents import Case
from cenotaph.log import payload

logger = logging.getLogger("cenotaph")

P = ParamSpec("P")
R = TypeVar("R")

_current: ContextVar["Task"] = ContextVar("cenotaph_task")


class Identity(Protocol):
    """Issues a credential for one task."""

    def issue(self, intent: UUID, expires: datetime) -> tuple[str, Callable[[], None]]:
        """Return a credential that dies by `expires`, and the function that revokes it."""
        ...


class Task:
    """Use it in a `with` block: leaving that revokes the credential and records the outcome."""

    def __init__(self, gate: Gate, case: Case, expires: datetime, identity: Identity | None) -> None:
        self._gate, self._position = gate, case.position
        self.intent, self.expires = case.id, expires
        self.result: Any = None
        """Set it to have it recorded, sealed as the intent is."""
        self.credential: str | None = None
        self._revoke: Callable[[], None] = lambda: None
        if identity:
            try:
                self.credential, self._revoke = identity.issue(self.intent, expires)
            except Exception as error:
                self.finish(error)
                raise

    def finish(self, error: BaseException | None = None) -> None:
        """The work is done whatever happens here, so a failure is logged, and the intent stays `running`."""
        failure = type(error).__name__ if error else None
        try:
            payload.encode([self.result])
        except InputError:
            self.result = None
        for step in (self._revoke, lambda: self._conclude(failure)):
            try:
                step()
            except CenotaphError as problem:
                logger.error("the intent %s could not be wound up: %s", self.intent, problem)

    def _conclude(self, failure: str | None) -> None:
        self._gate.run(lambda each: each.conclude(Case.at(each.journal, self._position), failure, self.result))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.finish(error)


def current_task() -> Task:
    """Inside a gated function: its task, with the credential if it has one."""
    try:
        return _current.get()
    except LookupError:
        raise InputError("no gated function is running") from None


def gated(
    function: Callable[P, R], begin: Callable[[dict[str, Any]], Task], begin_async: Callable[[dict[str, Any]], Any]
) -> Callable[P, R]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError("a generator would do its work after its contract had ended, so it cannot be gated")
    signature = inspect.signature(function)

    def arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return {name: value for name, value in bound.arguments.items() if name not in ("self", "cls")}

    def detached(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """The function gets copies, so that nothing changed during a wait escapes what was approved."""
        copy = [deepcopy(each) if isinstance(each, dict | list | tuple) else each for each in (*args, *kwargs.values())]
        return tuple(copy[: len(args)]), dict(zip(kwargs, copy[len(args) :], strict=True))

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = detached(args, kwargs)
        with begin(arguments(args, kwargs)) as task:
            reset = _current.set(task)
            try:
                task.result = result = function(*args, **kwargs)
            finally:
                _current.reset(reset)
        return result

    @wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = detached(args, kwargs)
        task: Task = await begin_async(arguments(args, kwargs))
        reset, failure = _current.set(task), None
        try:
            task.result = result = await cast(Any, function)(*args, **kwargs)
        except BaseException as error:
            failure = error
            raise
        finally:
            _current.reset(reset)
            await asyncio.shield(asyncio.to_thread(task.finish, failure))
        return result

    return cast(Callable[P, R], call_async if inspect.iscoroutinefunction(function) else call)
