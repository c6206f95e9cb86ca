"""`Run`: `AsyncRun`, for programs that block."""

from collections.abc import Callable, Coroutine
from copy import copy
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from cenotaph.agents.backend import Backend
from cenotaph.agents.drivers import Blocking, complete
from cenotaph.agents.run import AsyncRun
from cenotaph.agents.session import Opening

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(method: Callable[Concatenate[AsyncRun, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate["Run", P], T]:
    @wraps(method)
    def call(run: "Run", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return complete(method(run._run, *args, **kwargs))

    return call


class Run:
    """`with Run(store, name, subject=...) as run`. Opening a name again replays its record, and goes on.

    `wait` is the seconds that a call waits for an approval before the run pauses, or None for no limit.
    """

    def __init__(self, backend: Backend, name: str, *, wait: float | None = 0, **opening: Unpack[Opening]) -> None:
        self._run = AsyncRun(backend, name, wait=wait, **opening)
        self._run._front = self._around
        self.name = name
        self.input: Any = None
        self.result: Any = None
        """Set it to have it recorded when the run completes."""

    def _around(self, inside: AsyncRun) -> "Run":
        front = copy(self)
        front._run = inside
        return front

    def __enter__(self) -> Self:
        self.input = complete(self._run._open(Blocking())).input
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._run.result = self.result
        complete(self._run.__aexit__(kind, error, trace))

    step = _blocking(AsyncRun.step)
    say = _blocking(AsyncRun.say)
    ask = _blocking(AsyncRun.ask)
    act = _blocking(AsyncRun.act)
    call = _blocking(AsyncRun.call)
    summarize = _blocking(AsyncRun.summarize)
    remember = _blocking(AsyncRun.remember)
    recall = _blocking(AsyncRun.recall)
