"""The events of a run.

Structure is `NotPersonal`, so a run keeps its shape after an erasure. Whatever a caller wrote goes with the subject.
A `ref` is a random UUID that the events of one step, model call or tool call share.
"""

from functools import cache
from typing import Any, Literal, get_args
from uuid import UUID

from pydantic import BaseModel

from cenotaph.schema.fields import NotPersonal
from cenotaph.schema.models import EventModel

Role = Literal["system", "developer", "user", "assistant", "tool"]
Kind = Literal["working", "episodic", "semantic"]

CHAT_TYPES = {role: f"{role.capitalize()}Message" for role in (*get_args(Role), "function")}
"""An imported conversation holds each message as it was given, and has the role in its type."""


class RunEvent(EventModel):
    within: NotPersonal[UUID | None] = None
    """The `ref` of the step that it happened in."""

    def model_dump(self, **options: Any) -> dict[str, Any]:
        """Callers' JSON is passed on as it is. Pydantic would refuse a key that holds half a surrogate pair."""
        given = _untyped(type(self))
        if options.keys() & {"include", "exclude"}:
            return super().model_dump(**options)
        return super().model_dump(exclude=given, **options) | {name: getattr(self, name) for name in given}


@cache
def _untyped(kind: type[RunEvent]) -> set[str]:
    return {name for name, each in kind.model_fields.items() if each.annotation is Any}


class Referring(RunEvent):
    ref: NotPersonal[UUID]


class RunStarted(RunEvent, name="agent.RunStarted"):
    """A fork names its parent's first event, and its cause is the last event that the two share."""

    input: Any = None
    program: str | None = None
    """A label. It is never imported."""
    purpose: NotPersonal[str | None] = None
    """An event about nobody does not show its own."""
    parent: NotPersonal[UUID | None] = None
    from_step: NotPersonal[UUID | None] = None


class RunPaused(RunEvent, name="agent.RunPaused"):
    status: NotPersonal[Literal["waiting", "in_doubt"]]
    intent: NotPersonal[UUID | None] = None


class RunCompleted(RunEvent, name="agent.RunCompleted"):
    result: Any = None


class RunFailed(RunEvent, name="agent.RunFailed"):
    error: Any = None


class StepStarted(Referring, name="agent.StepStarted"):
    name: str
    input: Any = None
    needs: NotPersonal[list[UUID] | None] = None
    """The steps that it depends on. None: all that came before it."""


class StepCompleted(Referring, name="agent.StepCompleted"):
    result: Any = None


class StepFailed(Referring, name="agent.StepFailed"):
    error: Any = None


class StepReused(Referring, name="agent.StepReused"):
    """All the events of this step of the parent are part of the fork from here on."""


class Message(RunEvent, name="agent.Message"):
    role: NotPersonal[Role]
    message: Any
    """In OpenAI's form, without its role."""
    agent: str | None = None
    """The only agent that sees it."""


class Withdrawn(RunEvent, name="agent.Withdrawn"):
    """The messages from position `first` to `last` are in no later context. They stay in the log."""

    first: NotPersonal[int]
    last: NotPersonal[int]


class Citation(BaseModel, frozen=True):
    """What a context was made of, as positions. Its size does not depend on the conversation's."""

    first: int | None = None
    last: int | None = None
    opening: int | None = None
    """The user's message, where the budget cut into its turn."""
    results: int | None = None
    """How many of the latest tool results were not masked."""
    summary: int | None = None
    memories: list[int] = []


class ModelCalled(Referring, name="agent.ModelCalled"):
    agent: str | None = None
    context: NotPersonal[Citation | None] = None
    setup: Any = None
    """The rest of the request: `form`, `instructions`, `prompt` and `options`."""
    setup_at: NotPersonal[int | None] = None
    """The position of an earlier call that holds the same setup."""
    seen: NotPersonal[int] = 0
    """The position of the latest tombstone when its sources were read."""


class ModelAnswered(Referring, name="agent.ModelAnswered"):
    message: Any
    agent: str | None = None
    usage: Any = None


class ModelFailed(Referring, name="agent.ModelFailed"):
    error: Any = None


class Summarized(Referring, name="agent.Summarized"):
    text: Any
    through: NotPersonal[int]
    """The position of the last message that it stands for."""
    agent: str | None = None
    usage: Any = None
    seen: NotPersonal[int] = 0


class SummarySkipped(RunEvent, name="agent.SummarySkipped"):
    """There was nothing new to summarise. A replay has to know that too."""

    agent: str | None = None


class ToolCalled(Referring, name="agent.ToolCalled"):
    name: Any
    arguments: Any = None
    agent: str | None = None
    call_id: Any = None
    """The model's own id for the call, if a model asked for it."""


class ApprovalRequested(Referring, name="agent.ApprovalRequested"):
    intent: NotPersonal[UUID]


class ToolStarted(Referring, name="agent.ToolStarted"):
    """The effect may have happened from here on."""

    intent: NotPersonal[UUID | None] = None


class ToolVoided(Referring, name="agent.ToolVoided"):
    """Someone established that a call in doubt had no effect, so it may be made again."""


class ToolReturned(Referring, name="agent.ToolReturned"):
    status: NotPersonal[Literal["done", "failed", "denied"]]
    result: Any = None
    """What the tool gave, or why it failed or was denied."""
    intent: NotPersonal[UUID | None] = None
    replayed: NotPersonal[bool] = False
    """The tool was not called: this is the outcome of the `earlier` call, in another run."""
    earlier: NotPersonal[UUID | None] = None
    same_arguments: NotPersonal[bool] = True


class Remembered(RunEvent, name="agent.Remembered"):
    content: Any
    kind: NotPersonal[Kind] = "working"
    key: str | None = None
    importance: NotPersonal[float] = 0.5
    sources: NotPersonal[list[int]] = []  # noqa: RUF012 - pydantic copies it
    seen: NotPersonal[int] = 0


class Recalled(RunEvent, name="agent.Recalled"):
    query: Any = None
    options: Any = None
    memories: NotPersonal[list[int]] = []  # noqa: RUF012
