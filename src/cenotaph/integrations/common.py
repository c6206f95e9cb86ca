"""What the integrations share."""

from collections.abc import Sequence

from cenotaph.agents import Entry
from cenotaph.errors import CenotaphError
from cenotaph.log.events import Event, Unreadable

Subject = str | Sequence[str] | None


class UnreadableError(CenotaphError):
    """A framework asked for state that cannot be given. `gap` is an `Erased`, a `Restricted` or a `Lost`."""

    def __init__(self, what: str, gap: Unreadable) -> None:
        super().__init__(what, gap)
        self.what, self.gap = what, gap

    def __str__(self) -> str:
        return f"{self.what} needs data that is {type(self.gap).__name__.lower()}"


def gap_in(event: Event) -> Unreadable | None:
    return None if event.readable else Entry(event).gap
