"""A digest of what a piece of code does, by which derived data is known to be out of date."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from hashlib import sha256
from types import CodeType, FunctionType
from typing import Any


def digest(*values: Any) -> bytes:
    """Covers functions' code, and the functions and constants of their own module that they name.

    Moving code or changing a comment leaves it the same. A new Python version does not.
    """
    return sha256(ascii(_describe(values, set())).encode()).digest()


def _describe(value: Any, seen: set[int]) -> Any:
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_describe(each, seen) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(ascii(_describe(each, seen)) for each in value)
    if isinstance(value, Mapping):
        return _describe(list(value.items()), seen)
    if isinstance(value, partial):
        return _describe((value.func, value.args, value.keywords), seen)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_varnames, _describe(value.co_consts, seen)]
    if isinstance(value, FunctionType) and id(value) not in seen:
        seen.add(id(value))
        named = [value.__globals__.get(name) for name in _names(value.__code__)]
        named += [cell.cell_contents for cell in value.__closure__ or ()]
        own = [each for each in named if _is_constant(each) or getattr(each, "__globals__", None) is value.__globals__]
        return _describe((value.__code__, value.__defaults__, own), seen)
    if is_dataclass(value) and not isinstance(value, type):
        return _describe([getattr(value, field.name) for field in fields(value)], seen)
    return type(value).__name__


def _is_constant(value: Any) -> bool:
    return isinstance(value, str | bytes | int | float | tuple | frozenset | dict)


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))]
