"""An intent, and how far it has got."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal, NamedTuple, TypeGuard, TypeVar
from uuid import UUID

from cenotaph.errors import CorruptError, InputError, NotFoundError
from cenotaph.governance.declarations import OWN
from cenotaph.governance.journal import Entry, Journal, chunks
from cenotaph.governance.questions import folded
from cenotaph.log import drafts, names, payload
from cenotaph.log.events import DEFAULT_PURPOSE, Unreadable
from cenotaph.proofs import control
from cenotaph.proofs.control import Approval, Body, Contract, Decision, Outcome, Redemption, Revocation
from cenotaph.proofs.fold import Topic

MAX_RESOURCES = 1000
MAX_REASON = 10_000

B = TypeVar("B", bound=Body)

Status = Literal[
    "denied", "awaiting_approval", "approved", "allowed", "expired", "revoked", "running", "succeeded", "failed"
]


@dataclass(frozen=True, slots=True)
class Intent:
    """What an actor would like to do. `subject` is whom the arguments are about, as for an event."""

    action: str
    _: KW_ONLY
    actor: str | None
    subject: str | Sequence[str] | None
    resources: Sequence[str] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)
    purpose: str = DEFAULT_PURPOSE
    seen: int | None = None
    """The position of the log that the actor had seen. If a resource changed after it, the intent is stale."""
    reason: str | None = None
    derived_at: int | None = None
    """As for an append: where the log ended when the arguments' sources were read. It is not recorded."""

    def __repr__(self) -> str:
        return f"Intent({self.action!r}, ...)"


class Call(NamedTuple):
    """What a contract is bound to, in the form in which it is recorded."""

    action: str
    resources: tuple[str, ...]
    arguments: dict[str, Any]

    @classmethod
    def of(cls, action: str, resources: Sequence[str], arguments: Mapping[str, Any]) -> "Call":
        if not isinstance(arguments, Mapping):
            raise InputError("the arguments must be a mapping of names to JSON values")
        return cls(
            names.code(action, "action"),
            resource_names(resources),
            payload.decode(payload.encode([dict(arguments)]))[0],
        )

    def encode(self) -> bytes:
        return payload.canonical(self)

    def guarded(self) -> list[str]:
        """The resources as the directory and the policies know them. The contract is bound to the exact spelling."""
        return list(map(folded, self.resources))


class Request(NamedTuple):
    """An intent, checked before any lock is taken."""

    call: Call
    actor: str | None
    subjects: tuple[str, ...]
    purpose: str
    seen: int | None = None
    reason: str | None = None
    derived_at: int | None = None

    @classmethod
    def of(cls, intent: Intent) -> "Request":
        for name, at in ("seen", intent.seen), ("derived_at", intent.derived_at):
            if at is not None and (type(at) is not int or at < 0):
                raise InputError(f"`{name}` must be a position in the log")
        call = Call.of(intent.action, intent.resources, intent.arguments)
        reason = None if intent.reason is None else reason_text(intent.reason)
        actor = None if intent.actor is None else names.subject(intent.actor, "actor")
        return cls(call, actor, *drafts.owner(intent.subject, intent.purpose), intent.seen, reason, intent.derived_at)

    @classmethod
    def own(
        cls,
        name: str,
        arguments: dict[str, Any],
        actor: str | None,
        subjects: Sequence[str] = (),
        reason: str | None = None,
        resources: Sequence[str] = (),
    ) -> "Request":
        """One of Cenotaph's own operations. What it says goes when its subjects do."""
        by = None if actor is None else names.subject(actor, "actor")
        why = None if reason is None else reason_text(reason)
        call = Call.of(OWN + name, resources, arguments)
        return cls(call, by, tuple(sorted(set(subjects))), drafts.GOVERNANCE, None, why)


def resource_names(resources: Sequence[str]) -> tuple[str, ...]:
    several = [resources] if isinstance(resources, str) else list(resources)
    if len(several) > MAX_RESOURCES:
        raise InputError(f"name at most {MAX_RESOURCES:,} resources")
    return tuple(sorted({names.text(name, "resource's name") for name in several}))


def reason_text(reason: object) -> str:
    if not isinstance(reason, str) or not reason.strip() or len(reason) > MAX_REASON:
        raise InputError(f"give a reason, of at most {MAX_REASON:,} characters")
    return reason


class Case:
    """A recorded intent, with the records that followed from it."""

    def __init__(self, journal: Journal, intent: Entry[control.Intent], steps: Iterable[Entry[Any]] = ()) -> None:
        self.journal, (self.record, self.body), shape = journal, intent, intent.record.shape
        self.position, self.actor, self.keys = self.record.position, shape.actor, shape.parts[0] if shape.parts else ()
        self.steps: list[Entry[Any]] = []
        self._latest: dict[type[Body], Entry[Any]] = {}
        for step in steps:
            self.add(step)

    def add(self, step: Entry[Any]) -> None:
        self.steps.append(step)
        self._latest[type(step.body)] = step

    @classmethod
    def at(cls, journal: Journal, position: int) -> "Case":
        return cls(journal, journal.get(position, control.Intent), journal.all(Topic.STEP_OF.of(position), position))

    @classmethod
    def each_at(cls, journal: Journal, positions: Iterable[int]) -> Iterator["Case"]:
        for chunk in chunks(positions):
            journal.fetch(Topic.STEP_OF.of, chunk)
            yield from [cls.at(journal, position) for position in chunk]

    @classmethod
    def find(cls, journal: Journal, intent: UUID | str) -> "Case":
        """By its id, or by its position."""
        text, records = str(intent).strip(), journal.view.records
        try:
            found = (
                records.at([int(text)]) if text.isdecimal() and len(text) < 19 else records.with_ids([UUID(text).bytes])
            )
        except ValueError:
            raise InputError("an intent is named by its id, a UUID, or by its position") from None
        for record in found.values():
            if record.type == control.Intent.kind and record.position <= journal.at:
                return cls.at(journal, record.position)
        raise NotFoundError("there is no such intent")

    @property
    def id(self) -> UUID:
        return UUID(bytes=self.record.id)

    def each(self, kind: type[B]) -> list[Entry[B]]:
        return [step for step in self.steps if isinstance(step.body, kind)]

    def last(self, kind: type[B]) -> Entry[B] | None:
        return self._latest.get(kind)

    @cached_property
    def content(self) -> dict[str, Any] | Unreadable:
        content = self.journal.content(self.record)
        if not isinstance(content, dict | Unreadable):
            raise CorruptError("the intent does not hold its call", self.position)
        return content

    @property
    def readable(self) -> bool:
        return isinstance(self.content, dict)

    def given(self, name: Literal["arguments", "reason"]) -> Any:
        """For carrying out an intent, which is never allowed unless it can be read."""
        assert isinstance(self.content, dict)
        return self.content[name]

    def call(self) -> Call | Unreadable:
        if isinstance(content := self.content, Unreadable):
            return content
        return Call(self.body.action, tuple(content["resources"]), content["arguments"])

    def request(self) -> Request | None:
        """The intent as it was proposed. None: some of it can no longer be read."""
        call, content, actor = self.call(), self.content, self.journal.name(self.actor)
        if isinstance(call, Unreadable) or isinstance(content, Unreadable) or isinstance(actor, Unreadable):
            return None
        subjects = tuple(sorted(map(str, self.journal.owners(self.keys))))
        return Request(call, actor, subjects, self.body.purpose, self.body.seen, content["reason"])

    def approvers(self) -> tuple[int, ...]:
        """An approval answers one escalation. If the intent is put to people again, it no longer counts."""
        if Approval not in self._latest:
            return ()
        since = takewhile(lambda step: not _escalates(step.body), reversed(self.steps))
        found = {record.shape.actor for record, body in since if isinstance(body, Approval) and body.granted}
        return tuple(sorted(found - {self.actor}))

    def escalation(self) -> Decision | None:
        for _, body in reversed(self.steps):
            if _escalates(body):
                return body
        return None

    def status(self, time: int) -> Status:
        latest = self._latest
        decision, contract = latest.get(Decision), latest.get(Contract)
        if Outcome in latest:
            return "succeeded" if latest[Outcome].body.succeeded else "failed"
        if Revocation in latest:
            return "revoked"
        if Redemption in latest:
            return "running"
        if decision is None or decision.body.verdict == "deny":
            return "denied"
        if contract:
            return "allowed" if time < contract.body.expires else "expired"
        if time >= decision.body.expires:
            return "denied"
        return "approved" if len(self.approvers()) >= decision.body.quorum else "awaiting_approval"

    def overdue(self, time: int) -> bool:
        """Whether its task has outlived its contract. It may have died, or may still be at work."""
        contract = self.last(Contract)
        return contract is not None and time >= contract.body.expires and self.status(time) == "running"


def _escalates(body: Body) -> TypeGuard[Decision]:
    return isinstance(body, Decision) and body.verdict == "escalate"
