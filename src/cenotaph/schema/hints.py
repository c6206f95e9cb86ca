"""Reading annotations to the bottom. One that cannot be read is refused, because it could hide a mark."""

import sys
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, ForwardRef, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from cenotaph.errors import SchemaError

Arm = tuple[Any, tuple[Any, ...]]
"""One of the types that a value may have, and what `Annotated` says of it."""


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType)


def is_model(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def arms(annotation: Any) -> list[Arm]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return [(kind, (*notes, *arguments[1:])) for kind, notes in arms(arguments[0])]
    if is_union(annotation):
        return [arm for argument in arguments for arm in arms(argument)]
    if hasattr(origin or annotation, "__value__"):
        return arms(_aliased(origin or annotation, arguments))
    if hasattr(annotation, "__supertype__"):
        return arms(annotation.__supertype__)
    if isinstance(annotation, str | ForwardRef):
        raise SchemaError(f"the annotation {annotation!r} cannot be resolved: define it at the top of its module")
    return [(annotation, ())]


def _aliased(alias: Any, arguments: tuple[Any, ...]) -> Any:
    """What a `type` statement stands for."""
    scope = getattr(sys.modules.get(alias.__module__), "__dict__", {}) | {alias.__name__: alias}
    value = _hints(SimpleNamespace(__annotations__={"": alias.__value__}), scope)[""]
    given = dict(zip(alias.__type_params__, arguments, strict=False))
    if isinstance(value, TypeVar):
        return given.get(value, value)
    parameters = getattr(value, "__parameters__", ())
    return value[tuple(given.get(each, each) for each in parameters)] if given and parameters else value


def _hints(holder: Any, scope: dict[str, Any] | None = None) -> dict[str, Any]:
    try:
        return get_type_hints(holder, scope, include_extras=True)
    except NameError as error:
        raise SchemaError(f"an annotation cannot be resolved, as {error}: define it at the top of its module") from None


def annotations(model: type[BaseModel]) -> dict[str, Any]:
    # A model that names a later one is not completed by being used in a third.
    model.model_rebuild(raise_errors=False)
    return {name: field.rebuild_annotation() for name, field in model.model_fields.items()}


def inside(kind: Any) -> list[Any]:
    """The annotations of whatever a value of this type holds."""
    if is_model(kind):
        return list(annotations(kind).values())
    if isinstance(kind, TypeVar):
        return [kind.__bound__, *kind.__constraints__]
    origin = get_origin(kind) or kind
    is_record = any(hasattr(origin, sign) for sign in ("__dataclass_fields__", "__total__", "_fields"))
    return [] if origin is Literal else [*get_args(kind), *(_hints(origin).values() if is_record else ())]
