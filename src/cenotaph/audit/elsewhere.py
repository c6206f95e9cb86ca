"""A call in another process, on another core.

`multiprocessing` would either fork open database connections or run the user's main module again.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")

_CHILD = (
    "import gc, pickle, sys; gc.disable(); sys.path[:] = pickle.load(sys.stdin.buffer); "
    "pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)"
)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Elsewhere(Generic[T]):
    """Only for work that the caller can do itself: a failure of any kind is a result of None."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        with suppress(OSError):
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", _CHILD],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            assert self._child.stdin
            self._child.stdin.write(pickle.dumps(sys.path) + pickle.dumps(work))
            self._child.stdin.flush()

    def result(self) -> T | None:
        if self._child and self._child.stdout:
            with suppress(EOFError, pickle.UnpicklingError):
                found: T = pickle.load(self._child.stdout)
                return found
        return None

    def close(self) -> None:
        if self._child:
            with suppress(OSError), self._child:
                self._child.kill()
