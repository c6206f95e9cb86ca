"""What a model looks like from outside: its JSON Schema, and whose data each field is."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from cenotaph.schema.fields import Spec, specs


class Field(NamedTuple):
    path: str
    personal: bool
    subject: str | None
    """The path of the field that identifies its subject. None: the event's."""
    purpose: str | None
    """None: the event's."""


class _Steady(GenerateJsonSchema):
    def encode_default(self, dft: Any) -> Any:
        # The order of a set differs from one process to the next.
        encoded = super().encode_default(dft)
        return sorted(encoded, key=repr) if isinstance(dft, set | frozenset) else encoded

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        """A type with a validator of its own may take anything."""
        return {}


def json_schema(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema(by_alias=False, schema_generator=_Steady)


def data_map(model: type[BaseModel]) -> list[Field]:
    return list(_model(model, Field("", True, None, None), ()))


def _model(model: type[BaseModel], outer: Field, within: tuple[type[BaseModel], ...]) -> Iterator[Field]:
    fields, prefix = specs(model), f"{outer.path}." if outer.path else ""
    if identifying := [prefix + name for name, spec in fields.items() if spec.identifies]:
        outer = outer._replace(personal=True, subject=" and ".join(identifying))
    for name, spec in fields.items():
        subject = prefix + spec.subject if spec.subject else outer.subject
        yield from _value(spec, outer._replace(path=prefix + name, subject=subject), (*within, model))


def _value(spec: Spec, field: Field, within: tuple[type[BaseModel], ...]) -> Iterator[Field]:
    field = field._replace(
        personal=field.personal if spec.public is None else not spec.public,
        subject=field.path if spec.identifies else field.subject,
        purpose=spec.purpose or field.purpose,
    )
    if spec.item:
        yield from _value(spec.item, field._replace(path=f"{field.path}.*"), within)
    for model in spec.models:
        if model not in within:
            yield from _model(model, field, within)
    # Where a model holds itself, one line stands for all that is below.
    if spec.whole or not set(spec.models).isdisjoint(within):
        personal = field.personal or not spec.whole
        yield field._replace(personal=True) if personal else Field(field.path, False, None, None)
