"""Upcasters. A step says which fields it reads and writes, so it needs no guard against erased ones."""

import copy
import inspect
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path as File
from typing import Any

import msgspec

from cenotaph.errors import InputError, SchemaError
from cenotaph.log import names
from cenotaph.log.events import Unreadable

Path = tuple[str | int, ...]
Version = tuple[str, int]
"""A type's name and a schema version."""

SCALARS = frozenset({str, int, float, bool, type(None)})
"""Most values are of these, and a walk over data has no need to step into them."""


class Shaped(msgspec.Struct, frozen=True):
    """An event's data on its way up."""

    data: Any
    filled: frozenset[Path] = frozenset()
    """The fields that were made up on the way, and never recorded."""


@dataclass(frozen=True)
class Step:
    """Turns one version of a type into the next, or into another type. Several from one version split it.

    A field is named by a path such as `address.city` or `parties.*.name`. The changes apply in the order of
    the attributes below.
    """

    type: str
    version: int
    _: KW_ONLY
    to: str | None = None
    to_version: int | None = None
    """By default the next version, or 1 with `to`."""
    each: str | None = None
    """A list field: give one event for each item, with the item in the list's place. No items, no events."""
    rename: Mapping[str, str] = field(default_factory=dict)
    """A path, and its field's new name."""
    compute: Mapping[Any, Callable[..., Any]] = field(default_factory=dict)
    """A path or a tuple of paths, and a function whose parameters name the sibling fields that it needs.

    If any of those is erased, so is the result, and the function is not called.
    """
    default: Mapping[str, Any] = field(default_factory=dict)
    drop: Sequence[str] = ()
    keep: Sequence[str] | None = None
    """The only top-level fields to pass on."""

    def __post_init__(self) -> None:
        for name, version in (self.source, self.target):
            names.code(name, "type")
            if type(version) is not int or version < 1:
                raise SchemaError(f"a step from {self.type} has a version that is not a positive integer")
        if isinstance(self.drop, str) or isinstance(self.keep, str):
            raise SchemaError(f"drop and keep are lists of fields, in the step from {self.type} {self.version}")
        if any("." in new for new in self.rename.values()):
            raise SchemaError(
                f"rename gives a field a new name, not a path, in the step from {self.type} {self.version}"
            )

    @property
    def source(self) -> Version:
        return self.type, self.version

    @property
    def target(self) -> Version:
        following = self.version + 1 if self.to in (None, self.type) else 1
        return self.to or self.type, following if self.to_version is None else self.to_version

    def apply(self, old: Shaped) -> Iterator[Shaped]:
        """`old` is left as it is."""
        if isinstance(old.data, Unreadable):
            yield old
            return
        items = old.data.get(self.each) if self.each else None
        if self.each is None or isinstance(items, Unreadable):
            yield self._change(_copy(old.data), set(old.filled))
            return
        filled: defaultdict[object, set[Path]] = defaultdict(set)
        for path in old.filled:
            if path[0] == self.each and len(path) > 1 and isinstance(path[1], int):
                filled[path[1]].add((self.each, *path[2:]))
            else:
                filled[None].add(path)
        for at, item in enumerate(items if isinstance(items, list) else [] if items is None else [items]):
            yield self._change(_copy({**old.data, self.each: item}), filled[None] | filled[at])

    def _change(self, data: Any, filled: set[Path]) -> Shaped:
        if self.rename:
            filled = self._rename(data, filled)
        for targets, function, parameters in self._computations:
            _compute(data, filled, targets, function, parameters)
        for path, value in self.default.items():
            for holder, at, name in _places(data, path):
                if name not in holder:
                    holder[name] = value if type(value) in SCALARS else copy.deepcopy(value)
                    filled.add((*at, name))
        if self.drop or self.keep is not None:
            filled = self._drop(data, filled)
        return Shaped(data, frozenset(filled))

    def _rename(self, data: Any, filled: set[Path]) -> set[Path]:
        moves = [
            (holder, at, name, new, holder.pop(name))
            for path, new in self.rename.items()
            for holder, at, name in _places(data, path)
            if name in holder
        ]
        for holder, _, _, new, value in moves:
            holder[new] = value
        if not filled:
            return filled
        moved = {(*at, name): new for _, at, name, new, _ in moves}
        return {tuple(moved.get(outer, outer[-1]) for outer in _prefixes(path)) for path in filled}

    def _drop(self, data: Any, filled: set[Path]) -> set[Path]:
        places = [place for path in self.drop for place in _places(data, path)]
        places += [] if self.keep is None else [(data, (), name) for name in data if name not in self.keep]
        for holder, _, name in places:
            holder.pop(name, None)
        dropped = {(*at, name) for _, at, name in places} if filled else set()
        return {path for path in filled if dropped.isdisjoint(_prefixes(path))}

    @cached_property
    def _computations(self) -> list[tuple[tuple[str, ...], Callable[..., Any], list[str]]]:
        return [
            ((key,) if isinstance(key, str) else tuple(key), function, list(inspect.signature(function).parameters))
            for key, function in self.compute.items()
        ]


def _compute(
    data: Any, filled: set[Path], targets: tuple[str, ...], function: Callable[..., Any], parameters: list[str]
) -> None:
    touched = {outer for path in filled for outer in _prefixes(path)}
    results = [target.rpartition(".")[2] for target in targets]
    for holder, at, _ in _places(data, targets[0]):
        given = {name: holder[name] for name in parameters if name in holder}
        holder.update(zip(results, _computed(function, given, len(results)), strict=True))
        if touched or not given:
            invented = not given or any((*at, name) in touched for name in given)
            (filled.update if invented else filled.difference_update)([(*at, name) for name in results])


def _computed(function: Callable[..., Any], given: dict[str, Any], count: int) -> Any:
    if gap := first_gap(given):
        return [gap] * count
    return [function(**given)] if count == 1 else function(**given)


def first_gap(value: Any) -> Unreadable | None:
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if type(item) not in SCALARS and (gap := first_gap(item)):
            return gap
    return value if isinstance(value, Unreadable) else None


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if type(item) in SCALARS else _copy(item) for key, item in value.items()}
    return [item if type(item) in SCALARS else _copy(item) for item in value] if isinstance(value, list) else value


def _prefixes(path: Path) -> list[Path]:
    return [path[:length] for length in range(1, len(path) + 1)]


def _places(data: Any, path: str) -> list[tuple[dict[str, Any], Path, str]]:
    """Each object in which the path ends, its own path, and the field's name. Absent or erased ones are passed."""
    if "." not in path:
        return [(data, (), path)] if isinstance(data, dict) else []
    *steps, name = path.split(".")
    found: list[tuple[Any, Path]] = [(data, ())]
    for step in steps:
        if step == "*":
            found = [(item, (*at, n)) for each, at in found if isinstance(each, list) for n, item in enumerate(each)]
        else:
            found = [(each[step], (*at, step)) for each, at in found if isinstance(each, dict) and step in each]
    return [(holder, at, name) for holder, at in found if isinstance(holder, dict)]


class _Declared(msgspec.Struct, forbid_unknown_fields=True):
    type: str
    version: int
    to: str | None = None
    to_version: int | None = None
    each: str | None = None
    rename: dict[str, str] = {}
    default: dict[str, Any] = {}
    default_null: list[str] = []
    drop: list[str] = []
    keep: list[str] | None = None


class _StepFile(msgspec.Struct, forbid_unknown_fields=True):
    step: list[_Declared] = []


def load_steps(file: str | File) -> list[Step]:
    """Read steps from a TOML file of `[[step]]` tables, whose keys are those of `Step` but for `compute`."""
    try:
        declared = msgspec.convert(tomllib.loads(File(file).read_text("utf-8-sig")), _StepFile).step
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{file} cannot be used: {error}") from None
    steps = []
    for number, each in enumerate(declared, 1):
        options = msgspec.structs.asdict(each)
        # TOML has dates and no null. JSON has the reverse.
        options["default"] = msgspec.to_builtins(each.default) | dict.fromkeys(options.pop("default_null"))
        try:
            steps.append(Step(**options))
        except (InputError, SchemaError) as error:
            raise InputError(f"{file}, step {number}: {error}") from None
    return steps
