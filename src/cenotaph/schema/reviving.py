"""Stored data back into its model. What could be read before an erasure can be read after it."""

from collections.abc import Container, Iterable
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    WrapValidator,
)

from cenotaph.errors import SchemaError
from cenotaph.log.events import Unreadable
from cenotaph.schema.hints import annotations, arms, is_model
from cenotaph.schema.models import validate
from cenotaph.schema.steps import SCALARS, Path, first_gap

_VALIDATORS = {"before": BeforeValidator, "after": AfterValidator, "plain": PlainValidator, "wrap": WrapValidator}
_annotations = cache(annotations)


def revive(model: type[BaseModel], plain: Any) -> BaseModel:
    """A model with a gap in it is validated field by field, without its model validators."""
    if not first_gap(plain):
        return validate(model, plain)
    if not _fits(model, plain):
        raise SchemaError(f"the fields are not those of {model.__name__}")
    return model.model_construct(
        **{name: _field(model, name, plain[name]) for name in model.__pydantic_fields__ if name in plain}
    )


def _fits(model: type[BaseModel], plain: Any) -> bool:
    fields = model.__pydantic_fields__
    return (
        isinstance(plain, dict)
        and all(name in plain for name, field in fields.items() if field.is_required())
        and (model.model_config.get("extra") != "forbid" or plain.keys() <= fields.keys())
    )


def _field(model: type[BaseModel], name: str, plain: Any) -> Any:
    if isinstance(plain, Unreadable):
        return plain
    if not first_gap(plain):
        # A field's validators may undo its serializer. They may also want a sibling, and fail without it.
        with suppress(Exception):
            return _validated(_field_adapter(model, name), plain)
    return _value(model, _annotations(model)[name], plain)


@cache
def _field_adapter(model: type[BaseModel], name: str) -> TypeAdapter[Any]:
    annotation = _annotations(model)[name]
    for each in model.__pydantic_decorators__.field_validators.values():
        if name in each.info.fields or "*" in each.info.fields:
            annotation = Annotated[annotation, _VALIDATORS[each.info.mode](each.func)]
    return _adapter(model, annotation)


def _value(owner: type[BaseModel], annotation: Any, plain: Any) -> Any:
    if isinstance(plain, Unreadable):
        return plain
    if not (gap := first_gap(plain)):
        return _validated(_adapter(owner, annotation), plain)
    kinds = [kind for kind, _ in arms(annotation)]
    if isinstance(plain, dict):
        # Of several models, pydantic takes the first of those that use the most fields.
        kinds.sort(key=lambda kind: -len(plain.keys() & kind.model_fields.keys()) if is_model(kind) else 0)
    for kind in kinds:
        origin = get_origin(kind) or kind
        with suppress(ValidationError, SchemaError):
            if is_model(kind):
                return revive(kind, plain)
            if isinstance(plain, list) and (origin is list or (origin is tuple and ... in get_args(kind))):
                return origin(_value(owner, (*get_args(kind), Any)[0], item) for item in plain)
            if kind is Any or (origin is dict and isinstance(plain, dict)):
                return plain
    # Today's type has no place for a gap inside it.
    return gap


def _validated(adapter: TypeAdapter[Any], plain: Any) -> Any:
    return adapter.validate_python([plain], strict=False, by_alias=False, by_name=True)[0]


def _adapter(owner: type[BaseModel], annotation: Any) -> TypeAdapter[Any]:
    # Only in a tuple may a model take another's config.
    try:
        return _new_adapter(tuple[annotation], owner)
    except TypeError:  # Some annotations cannot be hashed.
        return _new_adapter.__wrapped__(tuple[annotation], owner)


@cache
def _new_adapter(annotation: Any, owner: type[BaseModel]) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=owner.model_config)


def defaulted(value: Any, path: Path = ()) -> list[Path]:
    """The fields that a model's own defaults filled in."""
    found: list[Path] = []
    given: Container[str] | None = None
    items: Iterable[tuple[Any, Any]]
    if isinstance(value, list | tuple):
        items = enumerate(value)
    elif isinstance(value, dict):
        items = value.items()
    elif isinstance(value, BaseModel):
        items, given = value if value.__pydantic_extra__ else value.__dict__.items(), value.__pydantic_fields_set__
    else:
        return found
    for at, item in items:
        if given is not None and at not in given:
            found += [(*path, at)] if at in type(value).model_fields else ()
        elif type(item) not in SCALARS:
            found += defaulted(item, (*path, at))
    return found
