"""Events on their way to the service."""

from typing import Annotated, Any, Self

from msgspec import Meta, Raw, Struct

from cenotaph.client import ids
from cenotaph.log import events as log
from cenotaph.log import payload
from cenotaph.log.drafts import Draft, Owner
from cenotaph.log.events import DEFAULT_PURPOSE, Appended, Divisible
from cenotaph.proofs.record import NO_ID

SLOTS = ("data", "metadata")
"""How a path into an event starts, by the place that each has in a sealed document."""

Subject = Annotated[
    str | list[str] | None, Meta(description="Whom it is about: one person, several, or null for nobody.")
]
Number = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Code = Annotated[str, Meta(description="A short identifier. It is stored in clear, so it must name nobody.")]
Id = Annotated[str | None, Meta(description="A UUID, which is stored in clear, or any text, which is sealed.")]

_SURROGATE = 0xED
"""How half a pair begins in a plaintext, where JSON needs an escape."""


class Strict(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What a caller sends. A misspelt member is refused, so that no filter or condition is silently dropped."""


class Part(Strict):
    """Fields that are sealed, and erased, with their own people. A path is a list such as `["data", "payer", 0]`."""

    subject: str | list[str]
    paths: list[list[str | int]]
    purpose: Code = DEFAULT_PURPOSE


class NewEvent(Strict):
    """An event to append. Its actor is the caller.

    With `parts`, `subject` must be null: the fields that they list are personal, and the rest is about nobody.
    """

    type: Code
    data: Any
    subject: Subject
    purpose: Code = DEFAULT_PURPOSE
    id: Id = None
    correlation_id: Id = None
    causation_id: Id = None
    source: Code | None = None
    metadata: Any = None
    schema_version: int | None = None
    parts: list[Part] | None = None

    @classmethod
    def of(cls, draft: Draft, *, versioned: bool) -> Self:
        """Unless it is `versioned`, the service's registry says which version it is."""
        form = draft.form
        made = cls(form.type, None, _subject(form.owners[0]), form.owners[0].purpose, source=form.source or None)
        made.data, made.metadata = payload.assemble(draft.plaintexts)
        for slots in payload.decode(draft.plaintexts[0])[2:]:
            made.parts = list(map(_part, form.owners[1:], slots))
        made.id, made.correlation_id, made.causation_id = map(
            _reference, (draft.id, draft.correlation, draft.causation)
        )
        made.schema_version = form.schema_version if versioned else None
        return made


def to_send(events: list[log.NewEvent], drafts: list[Draft], *, typed: bool) -> list[NewEvent]:
    """`NewEvent.of` for the drafts of these events. Data that is alone goes as it is encoded already."""
    made, form, subject = [], None, None
    spelt = ids.spell([it.id if type(it.id) is bytes else NO_ID for it in drafts])
    for event, draft, own in zip(events, drafts, spelt, strict=True):
        plaintext = draft.plaintexts[0]
        if typed or event.metadata is not None or isinstance(event.data, Divisible) or _SURROGATE in plaintext:
            made.append(NewEvent.of(draft, versioned=typed or event.schema_version is not None))
            continue
        if draft.form is not form:
            form, subject = draft.form, _subject(draft.form.owners[0])
        made.append(
            NewEvent(
                draft.form.type,
                Raw(plaintext[1:-1]),
                subject,
                draft.form.owners[0].purpose,
                draft.id if type(draft.id) is str else own,
                _reference(draft.correlation) if draft.correlation else None,
                _reference(draft.causation) if draft.causation else None,
                draft.form.source or None,
                None,
                event.schema_version,
            )
        )
    return made


def _subject(owner: Owner) -> str | list[str] | None:
    return owner.subjects[0] if len(owner.subjects) == 1 else list(owner.subjects) or None


def _part(owner: Owner, paths: list[list[Any]]) -> Part:
    return Part(list(owner.subjects), [[SLOTS[slot], *rest] for slot, *rest in paths], owner.purpose)


def _reference(value: object) -> str | None:
    return ids.spell_one(value) if isinstance(value, bytes) else value if isinstance(value, str) else None


class Receipt(Struct):
    """`version` and `position` are the last event's. `added` counts the new ones, so it is 0 for a retry."""

    version: int
    position: int | None
    added: int
    ids: list[str]

    @classmethod
    def of(cls, done: Appended) -> Self:
        return cls(done.version, done.position, done.added, ids.spell(done._ids))

    def appended(self, at_least: int) -> Appended:
        return Appended(self.version, self.position, max(self.added, at_least), ids.parse(self.ids))
