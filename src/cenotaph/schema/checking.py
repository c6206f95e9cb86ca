"""Catching, in a user's CI, the changes that would make stored events unreadable."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from cenotaph.errors import InputError
from cenotaph.schema.describe import data_map, json_schema
from cenotaph.schema.registry import Registry

FORMAT = "cenotaph-schemas/1"


class Described(msgspec.Struct):
    version: int
    schema: dict[str, Any] | None
    """None for a type that has steps and no model."""
    fields: list[dict[str, Any]]


class Export(msgspec.Struct):
    format: str
    types: dict[str, Described]


def export(registry: Registry) -> Export:
    types = {}
    for name, version in sorted(registry.current.items()):
        model = registry.models.get(name)
        fields = [field._asdict() for field in data_map(model)] if model else []
        types[name] = Described(version, json_schema(model) if model else None, fields)
    return Export(FORMAT, types)


def load(file: Path) -> Export:
    try:
        found = msgspec.json.decode(file.read_text("utf-8-sig"), type=Export)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{file} is not what `schema export` writes: {error}") from None
    if found.format != FORMAT:
        raise InputError(f"{file} is not in the format {FORMAT}")
    return found


def problems(registry: Registry, earlier: Export | None, stored: Iterable[tuple[str, int]]) -> Iterator[str]:
    """Compare today's registry with an earlier export, and with the versions that a log holds."""
    today = export(registry).types
    for name, old in earlier.types.items() if earlier else ():
        new = today.get(name)
        if name not in registry.known:
            yield f"{name} is gone from the registry: keep it, or add a step that renames it"
        elif not registry.reads(name, old.version):
            yield f"{name} was at version {old.version}, which today's registry cannot read"
        elif new and new.version == old.version and old.schema and _shape(new.schema) != _shape(old.schema):
            yield f"{name} changed and is still version {old.version}: raise its version, and add a step"
        elif new and new.version == old.version and old.schema and _sorted(new.fields) != _sorted(old.fields):
            yield f"{name} seals its fields differently and is still version {old.version}: raise its version"
    for name, version in stored:
        if not registry.reads(name, version):
            yield f"the log holds {name} version {version}, which has no path to today's"


def unrecorded(registry: Registry, earlier: Export) -> list[str]:
    """The types whose present version the export lacks, so that a change to it would go unnoticed."""
    recorded = {name: each.version for name, each in earlier.types.items()}
    return sorted(name for name, version in registry.current.items() if recorded.get(name) != version)


def _sorted(fields: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(fields, key=lambda field: field["path"])


def _shape(node: Any, definitions: dict[str, Any] | None = None, within: tuple[str, ...] = ()) -> Any:
    """A schema without its prose, its class names or the order of its fields, none of which the log stores."""
    if isinstance(node, list):
        return [_shape(each, definitions, within) for each in node]
    if not isinstance(node, dict):
        return node
    definitions = node.get("$defs", definitions) or {}
    shape: dict[str, Any] = {}
    for key, value in node.items():
        if key == "$ref":
            name = value.rpartition("/")[2]
            shape[key] = (
                within.index(name) if name in within else _shape(definitions[name], definitions, (*within, name))
            )
        elif key == "properties":
            shape[key] = {name: _shape(each, definitions, within) for name, each in value.items()}
        elif key == "required":
            shape[key] = sorted(value)
        elif key in ("default", "const", "enum"):
            shape[key] = value
        elif key not in ("$defs", "title", "description", "examples", "discriminator"):
            shape[key] = _shape(value, definitions, within)
    return shape
