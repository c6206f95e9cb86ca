"""Why a run cannot go on. Like all of Cenotaph's errors, these hold positions and never a caller's text."""

from typing import Any

from cenotaph.errors import CenotaphError, ConflictError
from cenotaph.log.events import Unreadable


class ChangedError(ConflictError):
    """The program does not do what the run recorded. Resume from the step that changed, or start a new run."""


class RunTakenError(ConflictError):
    """Another process is continuing this run. Leave it to that one."""


class InDoubtError(CenotaphError):
    """An effect started, and has no recorded end. Find out what became of it, and `settle` it."""

    def __init__(self, position: int) -> None:
        super().__init__(position)
        self.position = position

    def __str__(self) -> str:
        return (
            f"the tool call at position {self.position} is in doubt: it started, and has no recorded end. "
            "If no process is still at work on it, find out whether it happened, and settle it"
        )


class UnreadableError(CenotaphError):
    """The work needs data that cannot be read. `gap` is an `Erased`, a `Restricted` or a `Lost`."""

    def __init__(self, position: int, gap: Unreadable) -> None:
        super().__init__(position, gap)
        self.position, self.gap = position, gap

    def __str__(self) -> str:
        return f"this needs the event at position {self.position}, which is {type(self.gap).__name__.lower()}"


class ToolError(CenotaphError):
    """A tool failed, now or when the run recorded it. `detail` is what it said."""

    def __init__(self, position: int, detail: Any = None) -> None:
        super().__init__(position)
        self.position, self.detail = position, detail

    def __str__(self) -> str:
        return f"the tool call failed: see the event at position {self.position}"
