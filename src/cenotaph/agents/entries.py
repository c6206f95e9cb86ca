"""An event as a run's readers see it: the same with or without a registry, and whether or not it was erased."""

import json
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from cenotaph.agents import vocabulary as v
from cenotaph.agents.errors import UnreadableError
from cenotaph.agents.links import checked
from cenotaph.log.events import Event, Unreadable, moment
from cenotaph.privacy.masking import MASK
from cenotaph.schema.models import EventModel
from cenotaph.schema.steps import first_gap

_CHAT = {kind: role for role, kind in v.CHAT_TYPES.items()} | {"FunctionMessage": "tool", "Message": "user"}
_ROLES = _CHAT | {v.ModelAnswered.event_name: "assistant", v.ToolReturned.event_name: "tool"}
_GIST = ("name", "message", "content", "text", "query", "result", "error", "program", "body")
_KNOWN_BY = {
    v.StepStarted.event_name: ("step", "name"),
    v.ToolCalled.event_name: ("tool", "name"),
    v.ModelCalled.event_name: ("model", "agent"),
    v.SummarySkipped.event_name: ("model", "agent"),
    v.Message.event_name: ("message", "agent"),
    v.Remembered.event_name: ("memory", "key"),
    v.Recalled.event_name: ("recall", ""),
}


class CallKey(NamedTuple):
    """What a program's call is known by when it runs again. Among calls that are alike in this, their inputs decide."""

    within: str | None
    kind: str
    name: str | None
    """None where it cannot be read."""

    @classmethod
    def of(cls, within: str | None, call: v.RunEvent) -> "CallKey":
        kind, field = _KNOWN_BY[call.event_name]
        return cls(within, kind, repr(getattr(call, field, None)))


class Entry:
    """`entry["name"]` is one of the event's fields, or an `Unreadable`, or None where it has no such field."""

    __slots__ = ("_fields", "event", "gap", "position", "ref", "role", "type", "within")

    def __init__(self, event: Event) -> None:
        self.event, self.position, self.type = event, event.position, event.type
        data = event.to_dict()["data"] if isinstance(event.data, EventModel) and event.readable else event.data
        if isinstance(data, EventModel):
            data = {name: value if isinstance(value, Unreadable) else _plain(data, name) for name, value in data}
        if self.type in _CHAT and not isinstance(data, Unreadable):
            data = {"message": data if isinstance(data, dict) else {"content": data}}
        elif not (self.type.startswith(("agent.", "otel.")) or isinstance(data, Unreadable)):
            data = {"content": data}
        elif isinstance(data, dict):
            data = checked(data)
        self._fields: dict[str, Any] | Unreadable = data if isinstance(data, dict | Unreadable) else {}
        self.ref: str | None = self.known("ref")
        self.within: str | None = self.known("within")
        self.gap: Unreadable | None = None if event.readable and not event.revised else first_gap(self._fields)
        """Why it cannot be read, if it cannot."""
        self.role: str | None = (self.known("role") or "user") if self.is_a(v.Message) else _ROLES.get(self.type)
        """Who speaks, if it is part of the conversation."""

    def __getitem__(self, name: str) -> Any:
        return self._fields if isinstance(self._fields, Unreadable) else self._fields.get(name)

    def known(self, name: str) -> Any:
        """The field, or None if it cannot be read."""
        return None if isinstance(value := self[name], Unreadable) else value

    def is_a(self, kind: type[EventModel], *others: type[EventModel]) -> bool:
        return self.type == kind.event_name or (bool(others) and self.is_a(*others))

    def require(self) -> "Entry":
        """Raises: UnreadableError: Some of it is erased, restricted or lost."""
        if gap := self.gap:
            raise UnreadableError(self.position, gap)
        return self

    @property
    def key(self) -> CallKey | None:
        """If it begins a call of the program's."""
        if self.type not in _KNOWN_BY:
            return None
        kind, field = _KNOWN_BY[self.type]
        obscured = isinstance(name := self[field], Unreadable) or (self.event.revised and MASK in str(name))
        return CallKey(self.within, kind, None if obscured else repr(name))

    @property
    def people(self) -> set[str]:
        return {name for name in self.event.subjects if isinstance(name, str)}

    @property
    def time(self) -> datetime:
        """When it happened, which for an imported run is not when it was recorded."""
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            return datetime.fromisoformat(self.event.metadata["time"]).astimezone(self.event.time.tzinfo)
        return self.event.time

    @property
    def ended(self) -> datetime:
        """When a span ended. Any other event takes no time."""
        with suppress(TypeError, OverflowError):
            return max(self.time, moment(self["end_time_unix_nano"] // 1000))
        return self.time

    @property
    def title(self) -> str:
        """What happened, without any caller's text."""
        words = [f"{self.role.capitalize()}Message" if self.role and self.is_a(v.Message) else self.type]
        words += [self.known("status") or self.known("kind"), "replayed" if self.known("replayed") else ""]
        return " ".join(filter(None, words)).removeprefix("agent.")

    @property
    def text(self) -> str:
        """The gist of its content. It is callers' text, of any length."""
        if gap := self.gap:
            return shown(gap)
        gist = next((self[name] for name in _GIST if self[name] is not None), "")
        if self.role and isinstance(gist, dict) and not self.is_a(v.ToolReturned):
            asked = (f"[calls {call['function'].get('name')}]" for call in tool_calls(gist))
            gist = " ".join(filter(None, (shown(gist.get("content", gist.get("text")) or ""), *asked)))
        arguments = "" if self["arguments"] is None else f" {shown(self['arguments'])}"
        return " ".join(filter(None, (self["agent"] and f"{self['agent']}:", shown(gist) + arguments)))

    def to_dict(self) -> dict[str, Any]:
        return self.event.to_dict() | {"title": self.title, "text": self.text}

    def __repr__(self) -> str:
        return f"Entry(position={self.position}, type={self.type!r})"


def _plain(model: EventModel, name: str) -> Any:
    return model.model_dump(mode="json", include={name})[name]


def tool_calls(message: dict[str, Any]) -> list[dict[str, Any]]:
    calls = message.get("tool_calls")
    listed = calls if isinstance(calls, list) else ()
    return [call for call in listed if isinstance(call, dict) and isinstance(call.get("function"), dict)]


def shown(value: Any) -> str:
    """A value as text. What cannot be read says why: `[erased]`, `[restricted]` or `[lost]`."""
    if isinstance(value, Unreadable):
        return f"[{type(value).__name__.lower()}]"
    return value if isinstance(value, str) else _dumps(value)


_dumps = json.JSONEncoder(ensure_ascii=False, default=shown).encode
