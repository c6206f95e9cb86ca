"""A digest of what users' code does, by which derived data is known to be out of date.

It must be equal in every process that runs the same code, so it holds no address, path or order of a set.
"""

import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cached_property, partial, partialmethod, singledispatchmethod
from hashlib import sha256
from operator import attrgetter, itemgetter
from types import CodeType, FunctionType, MethodType, ModuleType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin
from uuid import UUID
from zoneinfo import ZoneInfo

_PLAIN = (type(None), str, bytes, int, float, Decimal, Fraction, UUID, date, time, timedelta, ZoneInfo, range)
_PARTS: dict[type, Any] = {
    Enum: attrgetter("name", "value"),
    re.Pattern: attrgetter("pattern", "flags"),
    CodeType: attrgetter("co_code", "co_names", "co_varnames", "co_consts", "co_exceptiontable"),
    MethodType: attrgetter("__func__", "__self__"),
    partial: attrgetter("func", "args", "keywords"),
    partialmethod: attrgetter("func", "args", "keywords"),
    property: attrgetter("fget"),
    cached_property: attrgetter("func"),
    staticmethod: attrgetter("__func__"),
    classmethod: attrgetter("__func__"),
    singledispatchmethod: attrgetter("dispatcher"),
    itemgetter: repr,
    attrgetter: repr,
}


class _Described(NamedTuple):
    text: str
    code: tuple[Any, ...] = ()
    """The application's functions and classes that it holds, which are described apart."""


def _joined(label: str, parts: Iterable[_Described]) -> _Described:
    listed = list(parts)
    text = f"{label}({','.join(part.text for part in listed)})"
    return _Described(text, tuple(code for part in listed for code in part.code))


class Digester:
    """Follows functions and classes through the application, with the globals that they name.

    Data counts as it was when first seen, so one that is filled at run time, such as a cache, changes nothing.
    Moving code or changing a comment leaves a digest the same. A new Python version does not.
    """

    def __init__(self, roots: Iterable[Any], earlier: "Digester | None" = None) -> None:
        """The packages of `roots` are the application's, even where they are installed like libraries."""
        self._modules = {str(getattr(root, "__module__", "")) for root in roots}
        self._packages = {module.partition(".")[0] for module in self._modules}
        self._first: dict[tuple[int, str], tuple[object, _Described]] = dict(earlier._first) if earlier else {}

    def __call__(self, *values: Any) -> bytes:
        queue, numbers, result = [self._value(values)], dict[int, int](), sha256()
        for described in queue:
            for code in described.code:
                if id(code) not in numbers:
                    numbers[id(code)] = len(numbers)
                    queue.append(self._class(code) if isinstance(code, type) else self._function(code))
            result.update(ascii((described.text, [numbers[id(code)] for code in described.code])).encode())
        return result.digest()

    def _is_own(self, module: object) -> bool:
        package = str(module).partition(".")[0]
        if package in sys.stdlib_module_names:
            return False
        if package == "cenotaph":
            return module in self._modules
        file = getattr(sys.modules.get(str(module)), "__file__", None) or ""
        return package in self._packages or not re.search(r"\b(site|dist)-packages\b", file)

    def _once(self, holder: object, name: str, value: Any) -> _Described:
        # The holder is kept, so that its id is not used again.
        if (id(holder), name) not in self._first:
            self._first[id(holder), name] = holder, self._value(value)
        return self._first[id(holder), name][1]

    def _class(self, kind: type) -> _Described:
        members = {
            name: each
            for name, each in vars(kind).items()
            if isinstance(each, FunctionType) or not (name.startswith(("_abc_", "_sa_")) or name[0] == name[-1] == "_")
        }
        declared = {
            name: (field.annotation, field.metadata, field.default, field.default_factory)
            for name, field in vars(kind).get("__pydantic_fields__", {}).items()
        }
        return self._once(kind, "", (kind.__bases__, members, declared))

    def _function(self, function: FunctionType) -> _Described:
        parts = [self._once(function, "", (function.__code__, function.__defaults__, function.__kwdefaults__))]
        for cell in function.__closure__ or ():
            try:
                parts.append(self._once(cell, "", cell.cell_contents))
            except ValueError:  # Not assigned yet.
                continue
        names = [name for name in _names(function.__code__) if not name.startswith("__")]
        scopes = [function.__globals__]
        for scope in scopes:
            for name in filter(scope.__contains__, names):
                if not isinstance(module := scope[name], ModuleType):
                    parts.append(self._once(scope, name, scope[name]))
                elif self._is_own(module.__name__) and all(vars(module) is not each for each in scopes):
                    scopes.append(vars(module))
        return _joined("", parts)

    def _value(self, value: Any, within: frozenset[int] = frozenset()) -> _Described:
        kind = type(value)
        if id(value) in within:
            return _Described("...")

        def each(values: Iterable[Any]) -> list[_Described]:
            inner = within | {id(value)}
            return [self._value(one, inner) for one in values]

        if parts := next((_PARTS[base] for base in kind.__mro__ if base in _PARTS), None):
            return _joined(kind.__name__, each([parts(value)]))
        if issubclass(kind, _PLAIN):
            return _Described(ascii(value))
        if issubclass(kind, list | tuple):
            return _joined("", each(value))
        if issubclass(kind, set | frozenset | Mapping):
            items = value.items() if isinstance(value, Mapping) else value
            return _joined("unordered", sorted(each(items), key=attrgetter("text")))
        if issubclass(kind, type) or kind is FunctionType:
            # A decorator's wrapper takes the name of another module than its own.
            if self._is_own(value.__globals__.get("__name__") if kind is FunctionType else value.__module__):
                return _Described(value.__name__, (value,))
        elif origin := get_origin(value):
            # `typing` caches by equality, so the order of a union depends on what was imported first.
            if origin in (Union, UnionType, Literal):
                return _joined("any of", sorted(each(get_args(value)), key=attrgetter("text")))
            return _joined("generic", each([origin, *get_args(value)]))
        elif is_dataclass(kind):
            return _joined("", each([kind, *(getattr(value, field.name, None) for field in fields(kind))]))
        elif self._is_own(kind.__module__):
            return _joined("", each([kind, getattr(value, "__dict__", None)]))
        if not callable(value) and kind.__name__ != "TypeAliasType":
            return _Described(kind.__name__)
        # A library's function counts by its name, and by what of the application's it wraps.
        dispatched = ["registry"] if kind is FunctionType else []
        held = ["__qualname__", "__wrapped__", "__value__", *dispatched]
        return _joined(kind.__name__, each(_attribute(value, name) for name in held))


def _attribute(value: object, name: str) -> Any:
    try:
        return getattr(value, name)
    except Exception:  # noqa: BLE001 - a proxy can raise anything
        return None


def _names(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return list(dict.fromkeys([*code.co_names, *inner]))
