"""Records into appends, for each format that `import` reads."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from typing import Any, ClassVar

from cenotaph.agents.vocabulary import CHAT_TYPES
from cenotaph.errors import InputError
from cenotaph.importers.subjects import Subjects
from cenotaph.log import drafts, names, payload
from cenotaph.log.drafts import Append, Cause, Draft, Fingerprint, Owner
from cenotaph.log.events import NewEvent

Subject = str | tuple[str, ...] | None

_WHOLE = re.compile(r"([1-9][0-9]{0,8})(\.0)?")


class Format(ABC):
    name: ClassVar[str]

    def __init__(self, stream: str | None, purpose: str, draft: Callable[[NewEvent], Draft]) -> None:
        self._stream = None if stream is None else names.text(stream, "stream's name")
        self._purpose, self._draft = purpose, draft
        self._latest: dict[tuple[str, tuple[Owner, ...]], bytes] = {}

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return False

    @abstractmethod
    def convert(self, record: dict[str, Any], subject: Subject) -> Append: ...

    def read(self, record: dict[str, Any], subjects: Subjects) -> Append:
        return self.convert(record, subjects.of(record))

    def _append(self, stream: str, events: list[Draft]) -> Append:
        if isinstance(stream, str) and stream.startswith("#"):
            raise InputError("a stream's name must not start with #, which is for stream numbers")
        return drafts.append(stream, events, None)

    def _fingerprint(self, stream: str, draft: Draft, content: Any) -> None:
        """Identify an event by its content and that of the same people's events before it in its stream.

        A second import then adds nothing, a file that has grown adds what is new, and an event that really
        happened twice is kept twice.
        """
        thread = names.text(stream, "stream's name"), draft.form.owners
        before = self._latest.get(thread) or sha256(payload.canonical(thread)).digest()
        digest = self._latest[thread] = sha256(before + payload.canonical(content)).digest()
        draft.id, draft.chosen = Fingerprint(digest), True


def _impersonal(code: str, people: tuple[str, ...]) -> bool:
    return names.is_code(code) and not any(
        len(name) > 3 and names.contains(code, name) for name in map(str.strip, people)
    )


def _name(value: Any) -> Any:
    """Whole numbers serve as names too."""
    return str(value) if type(value) is int else value


def _take_version(fields: dict[str, Any]) -> int | None:
    """A whole number, however it is written. Any other version, such as 0.4.1, stays among the fields."""
    if "schema_version" in fields and (whole := _WHOLE.fullmatch(str(fields["schema_version"]))):
        del fields["schema_version"]
        return int(whole[1])
    return None


class Chat(Format):
    """OpenAI-style conversations. What a record holds beside its messages is the first event's metadata."""

    name = "chat"
    _IDS = ("conversation_id", "thread_id", "session_id")

    def __init__(self, stream: str | None, purpose: str, draft: Callable[[NewEvent], Draft]) -> None:
        super().__init__(stream, purpose, draft)
        self._seen: Counter[str] = Counter()

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return "messages" in record

    def convert(self, record: dict[str, Any], subject: Subject) -> Append:
        messages = record.get("messages")
        if not isinstance(messages, list):
            raise InputError("a conversation needs a list of messages")
        stream = self._stream or next((name for key in self._IDS if (name := _name(record.get(key)))), None)
        if stream is None:
            stream = f"chat-{sha256(payload.canonical([record, subject])).hexdigest()[:16]}"
            self._seen[stream] += 1
            stream += f"-{self._seen[stream]}" if self._seen[stream] > 1 else ""
        rest = {key: value for key, value in record.items() if key != "messages"} or None
        conversation = Fingerprint(sha256(payload.canonical(stream)).digest())
        events: list[Draft] = []
        for number, message in enumerate(messages, 1):
            if not isinstance(message, dict) or not isinstance(role := message.get("role"), str):
                raise InputError(f"message {number} must be an object with a role")
            kind = CHAT_TYPES.get(role.strip().lower(), "Message")
            metadata = None if events else rest
            event = NewEvent(kind, message, subject=subject, purpose=self._purpose, source="import", metadata=metadata)
            draft = self._draft(event)
            self._fingerprint(stream, draft, message)
            draft.correlation, draft.causation = conversation, Cause.PREVIOUS
            events.append(draft)
        return self._append(stream, events)


class Events(Format):
    """One event to a record. Without `data`, the fields that are not the envelope's are the data."""

    name = "events"

    def __init__(self, stream: str | None, purpose: str, draft: Callable[[NewEvent], Draft]) -> None:
        super().__init__(stream, purpose, draft)
        self._judge = lru_cache(maxsize=4096)(_impersonal)

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return "type" in record

    def convert(self, record: dict[str, Any], subject: Subject) -> Append:
        rest = dict(record)
        if "type" not in rest:
            raise InputError("an event needs a type")
        own = _name(rest.pop("stream", None))
        stream = self._stream or ("imported" if own is None else own)
        if self._stream and own is not None:
            rest["stream"] = own
        people = (subject,) if isinstance(subject, str) else subject or ()
        actor = _name(rest.pop("actor", None)) or None
        kind, purpose = rest.pop("type"), rest.pop("purpose", None) or self._purpose
        if not (self._impersonal(kind, people) and self._impersonal(purpose, people)):
            raise InputError(
                "type and purpose are stored in clear, so each must be a short identifier that names nobody: "
                "a letter, then letters, digits or _ . : / -"
            )
        # Actors are often roles, which types name (`user` and `user.joined`). A source can be kept sealed instead.
        named = (*people, actor) if isinstance(actor, str) else people
        event = NewEvent(
            kind,
            None,
            subject=subject,
            purpose=purpose,
            id=_name(rest.pop("id", None)),
            correlation_id=_name(rest.pop("correlation_id", None)) or None,
            causation_id=_name(rest.pop("causation_id", None)) or None,
            actor=actor,
            source=rest.pop("source") if self._impersonal(rest.get("source"), named) else "import",
            schema_version=_take_version(rest),
        )
        if "data" in rest:
            event.data = rest.pop("data")
            if rest.get("subject") in (subject, list(people)):
                rest.pop("subject", None)
            event.metadata = rest["metadata"] if rest.keys() == {"metadata"} else rest or None
        else:
            event.data = rest
        draft = self._draft(event)
        if event.id is None:
            self._fingerprint(stream, draft, record)
        return self._append(stream, [draft])

    def _impersonal(self, value: Any, people: tuple[str, ...]) -> bool:
        return isinstance(value, str) and self._judge(value, people)
