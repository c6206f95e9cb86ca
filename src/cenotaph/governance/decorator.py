"""Taking a function through the whole protocol, so that it runs with exactly the arguments that were decided on."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from cenotaph.errors import ApprovalPendingError, InputError
from cenotaph.governance.tasks import Task, running
from cenotaph.log import payload

P = ParamSpec("P")
R = TypeVar("R")

Arguments = dict[str, Any]
Begin = Callable[[int | None], Task]
"""Proposes a gated call, with this as its `derived_at`."""

deriving: ContextVar[Callable[[Begin], Task]] = ContextVar("cenotaph_deriving", default=lambda begin: begin(None))
"""Set by a caller whose arguments derive from the log. It gives `derived_at`, and may try again after a tombstone."""

_JSON = (str, int, float, dict, list, tuple, type(None))
_DEFERRED = "a generator, or a coroutine from a function that is not async, would work after its contract had ended"


def gated(
    function: Callable[P, R], begin: Callable[[Arguments], Task], begin_async: Callable[[Arguments], Awaitable[Task]]
) -> Callable[P, R]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(_DEFERRED)
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound, arguments = _bind(signature, args, kwargs)
        with _before(call):
            task = begin(arguments)
        with task, running(task):
            task.result = result = _done(function(*bound.args, **bound.kwargs))
        return result

    @wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        bound, arguments = _bind(signature, args, kwargs)
        with _before(call_async):
            task = await begin_async(arguments)
        async with task:
            with running(task):
                task.result = result = _done(await cast(Any, function)(*bound.args, **bound.kwargs))
        return result

    return cast(Callable[P, R], call_async if inspect.iscoroutinefunction(function) else call)


@contextmanager
def _before(function: object) -> Iterator[None]:
    try:
        yield
    except ApprovalPendingError as error:
        error.before = id(function)
        raise


def held_back(error: ApprovalPendingError, function: object) -> bool:
    """Whether the error is from this gated function's own gate, so that none of the function has run."""
    return error.before == id(getattr(function, "__func__", function))


def _bind(
    signature: inspect.Signature, args: tuple[Any, ...], kwargs: Arguments
) -> tuple[inspect.BoundArguments, Arguments]:
    """The call, and its arguments by name. Each has its own copies, so nothing changes them during a wait."""
    bound, arguments = signature.bind(*args, **kwargs), dict[str, Any]()
    bound.apply_defaults()
    for index, (name, value) in enumerate(bound.arguments.items()):
        if index == 0 and name in ("self", "cls") and not isinstance(value, _JSON):
            continue
        bound.arguments[name] = value = _copy(value)
        spread = value if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD else {name: value}
        if not arguments.keys().isdisjoint(spread):
            raise InputError("a keyword argument has the name of another argument, so a policy could see only one")
        arguments |= deepcopy(spread)
    return bound, arguments


def _copy(value: Any) -> Any:
    try:
        payload.encode([value])
    except InputError as error:
        raise InputError(f"the arguments of a gated function must be JSON values: {error}") from None
    return deepcopy(value)


def _done(result: R) -> R:
    if inspect.iscoroutine(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        if inspect.iscoroutine(result):
            result.close()
        raise InputError(_DEFERRED)
    return result


async def start_in_thread(start: Callable[[], Task]) -> Task:
    """A thread cannot be stopped. If the caller is cancelled, the task that it starts is recorded as failed."""
    lock, started, cancelled = threading.Lock(), list[Task](), list[BaseException]()

    def run() -> Task:
        task = start()
        with lock:
            started.append(task)
            abandoned = list(cancelled)
        for error in abandoned:
            task.finish(error)
        return task

    try:
        return await asyncio.to_thread(run)
    except asyncio.CancelledError as error:
        with lock:
            cancelled.append(error)
            orphans = list(started)
        for task in orphans:
            await task.__aexit__(None, error, None)
        raise
