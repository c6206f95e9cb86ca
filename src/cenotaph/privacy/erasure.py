"""The answer to every kind of removal."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from uuid import UUID

Status = Literal[
    "completed",
    "partial",
    "held",
    "pending",
    "planned",
    "awaiting_approval",
    "denied",
    "unknown_subject",
    "already_erased",
]


@dataclass(frozen=True, slots=True)
class Erasure:
    """What a forget, redaction, correction or expiry did, or would do. It names nobody."""

    status: Status
    events: int = 0
    kept: int = 0
    """How many events a hold or a minimum retention period kept."""
    keys: int = 0
    streams: int | None = None
    purposes: tuple[str, ...] = ()
    cause: str = "forget"
    position: int | None = None
    """The tombstone's. It identifies the erasure, as for its certificate."""
    intent: UUID | None = None
    """The id to `explain`, or to approve."""
    time: datetime | None = None
    waiting_for: tuple[str, ...] = ()
    """The read models that have yet to apply a pending erasure."""
    why: str | None = None
    """Why it is not simply completed."""
    mentions: int = 0
    """In the plan of a forget: how many of other people's events would be redacted."""
