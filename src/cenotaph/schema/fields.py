"""Saying whose data a field is. Unless a field says otherwise, it is sealed under its event's subject."""

from dataclasses import dataclass, replace
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, RootModel
from pydantic_core import core_schema

from cenotaph.errors import SchemaError
from cenotaph.log import names
from cenotaph.log.events import Unreadable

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

    def is_marked(self) -> bool:
        return self != Spec()


def _readable(annotation: Any) -> Any:
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    return Union[tuple(each for each in get_args(annotation) if each is not Unreadable)]  # noqa: UP007


def flatten(annotation: Any) -> tuple[list[Any], list[Any]]:
    """The types that a value may have, and the marks on any of them."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if hasattr(annotation, "__value__"):  # The `type` statement.
        return flatten(annotation.__value__)
    if origin is Annotated:
        kinds, marks = flatten(arguments[0])
        return kinds, [*marks, *arguments[1:]]
    if origin in (Union, UnionType):
        each = [flatten(argument) for argument in arguments]
        return [kind for kinds, _ in each for kind in kinds], [mark for _, marks in each for mark in marks]
    return [annotation], []


def is_model(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def _has_marks(annotation: Any, seen: set[Any]) -> bool:
    kinds, marks = flatten(annotation)
    if any(isinstance(mark, _Mark | About) for mark in marks):
        return True
    for kind in kinds:
        inner = list(get_args(kind))
        if isinstance(kind, type) and kind not in seen:
            seen.add(kind)
            if is_model(kind):
                inner += annotations(kind).values()
            elif hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__total__") or hasattr(kind, "_fields"):
                inner += kind.__annotations__.values()
        if any(_has_marks(each, seen) for each in inner if not isinstance(each, list)):
            return True
    return False


def annotations(model: type[BaseModel]) -> dict[str, Any]:
    return {name: field.rebuild_annotation() for name, field in model.model_fields.items()}


def spec_of(annotation: Any, where: str) -> Spec:
    kinds, marks = flatten(annotation)
    said = {mark.kind for mark in marks if isinstance(mark, _Mark)}
    about = next((mark for mark in reversed(marks) if isinstance(mark, About)), None)
    if "not personal" in said and (about or len(said) > 1):
        raise SchemaError(f"{where} is marked both as personal and as not personal")
    item, models = None, []
    for kind in (kind for kind in kinds if _has_marks(kind, set())):
        if is_model(kind) and not issubclass(kind, RootModel):
            models.append(kind)
        elif item is None and (get_origin(kind) is list or (get_origin(kind) is tuple and ... in get_args(kind))):
            item = spec_of(get_args(kind)[0], f"an item of {where}")
            if item.subject:
                raise SchemaError(f"an item of {where} has no sibling to take its subject from: use SubjectId")
        else:
            # A dict's keys would stay in the skeleton, and can be personal themselves.
            raise SchemaError(f"{where} has marks inside it, so it must be a model or a list")
    public = "not personal" in said if said or about else None
    subject, purpose = (about.subject, about.purpose) if about else (None, None)
    return Spec(public, "subject" in said, subject, purpose, item, tuple(models))


@cache
def specs(model: type[BaseModel]) -> dict[str, Spec]:
    """Raises: SchemaError: The model's marks cannot be honoured."""
    if model.model_config.get("extra") == "allow":
        raise SchemaError(f"{model.__name__} must not allow extra fields: nothing says whose data they are")
    model.model_rebuild()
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
