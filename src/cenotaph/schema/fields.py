"""Saying whose data a field is. Unless a field says otherwise, it is sealed under its event's subject."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, RootModel
from pydantic_core import core_schema

from cenotaph.errors import SchemaError
from cenotaph.log import names
from cenotaph.log.events import Unreadable
from cenotaph.schema.hints import annotations, arms, inside, is_model, is_union

T = TypeVar("T")


@dataclass(frozen=True)
class About:
    """Seals a field under the person whom a sibling field identifies, under its own purpose, or both."""

    subject: str | None = None
    purpose: str | None = None

    def __post_init__(self) -> None:
        if self.purpose is not None:
            names.code(self.purpose, "purpose")


@dataclass(frozen=True)
class _Mark:
    kind: Literal["personal", "not personal", "subject"]

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        # A type checker must see that the value can be erased. What is written never is.
        return handler(_readable(source))  # type: ignore[no-any-return]


Personal: TypeAlias = Annotated[T | Unreadable, _Mark("personal")]
"""A sealed field, typed as what it can be on reading."""

NotPersonal: TypeAlias = Annotated[T, _Mark("not personal")]
"""A field that survives every erasure."""

SubjectId: TypeAlias = Annotated[T | Unreadable, _Mark("subject")]
"""A field that identifies the person whom its whole model is about. In a list, each item identifies its own."""


@dataclass(frozen=True)
class Spec:
    """What an annotation says about sealing."""

    public: bool | None = None
    identifies: bool = False
    subject: str | None = None
    purpose: str | None = None
    item: "Spec | None" = None
    """For a list with marks inside it."""
    models: tuple[type[BaseModel], ...] = ()
    """The models that the value may be, if they have marks inside them."""
    whole: bool = True
    """Whether the value may be something without marks inside it, which is sealed or kept in one piece."""


def _readable(annotation: Any) -> Any:
    if not is_union(annotation):
        return annotation
    return Union[tuple(each for each in get_args(annotation) if each is not Unreadable)]  # noqa: UP007


def _marks(notes: tuple[Any, ...]) -> tuple[_Mark | About, ...]:
    if any(note is About or get_origin(note) is Annotated for note in notes):
        raise SchemaError("write SubjectId[str], Personal[str], NotPersonal[str] or Annotated[str, About(...)]")
    return tuple(note for note in notes if isinstance(note, _Mark | About))


def _holds_marks(kind: Any, seen: list[Any]) -> bool:
    if kind in seen:
        return False
    seen.append(kind)
    return any(_marks(notes) or _holds_marks(each, seen) for inner in inside(kind) for each, notes in arms(inner))


def _is_list(kind: Any) -> bool:
    origin = get_origin(kind) or kind
    return isinstance(origin, type) and issubclass(origin, list | tuple)


def spec_of(annotation: Any, where: str, within: tuple[Any, ...] = ()) -> Spec:
    every = [(kind, _marks(notes)) for kind, notes in arms(annotation) if kind is not Unreadable]
    valued = [arm for arm in every if arm[0] is not type(None)] or every
    if len({marks for _, marks in valued}) > 1:
        raise SchemaError(f"the types of {where} are marked differently: mark the union as a whole")
    kinds, marks = [kind for kind, _ in valued], valued[0][1]
    said = {mark.kind for mark in marks if isinstance(mark, _Mark)}
    abouts = [mark for mark in reversed(marks) if isinstance(mark, About)]
    if "not personal" in said and (abouts or len(said) > 1):
        raise SchemaError(f"{where} is marked both as personal and as not personal")
    item, models = None, []
    marked = [kind for kind in kinds if _holds_marks(kind, [])]
    for kind in marked:
        if is_model(kind) and not issubclass(kind, RootModel):
            models.append(kind)
        elif get_origin(kind) is list or (get_origin(kind) is tuple and ... in get_args(kind)):
            if kind in within or sum(map(_is_list, kinds)) > 1:
                raise SchemaError(f"{where} has marks in a list that holds itself or has a rival: use a model")
            item = spec_of(get_args(kind)[0], f"an item of {where}", (*within, kind))
            if item.subject:
                raise SchemaError(f"an item of {where} has no sibling to take its subject from: use SubjectId")
        else:
            # A dict's keys would stay in the skeleton, and can be personal themselves.
            raise SchemaError(f"{where} has marks inside it, so it must be a model or a list")
    public = "not personal" in said if marks else None
    subject = next((about.subject for about in abouts if about.subject), None)
    purpose = next((about.purpose for about in abouts if about.purpose), None)
    return Spec(public, "subject" in said, subject, purpose, item, tuple(models), len(marked) < len(kinds))


@cache
def specs(model: type[BaseModel]) -> dict[str, Spec]:
    """Raises: SchemaError: The model's marks cannot be honoured."""
    if model.model_config.get("extra") == "allow":
        raise SchemaError(f"{model.__name__} must not allow extra fields: nothing says whose data they are")
    found = {name: spec_of(each, f"{model.__name__}.{name}") for name, each in annotations(model).items()}
    for name, spec in found.items():
        if spec.subject is not None and spec.subject not in found:
            raise SchemaError(f"{model.__name__}.{name} takes its subject from {spec.subject}, which is not a field")
        # An identifier that is sealed under someone else would outlive the person whom it names.
        if spec.subject is not None and not (
            found[spec.subject].identifies or found[spec.subject].subject == spec.subject
        ):
            if found[spec.subject].public or found[spec.subject].subject:
                raise SchemaError(
                    f"{model.__name__}.{spec.subject} identifies a person, so it must be sealed under them"
                )
            found[spec.subject] = replace(found[spec.subject], public=False, subject=spec.subject)
    return found
