"""Rows for PostgreSQL as one binary array a column, so that one prepared statement takes any number of them.

psycopg's own array dumper goes item by item in Python, and COPY takes three round trips for each table.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, repeat
from operator import length_hint
from typing import Any

import psycopg
from psycopg.adapt import Dumper
from psycopg.pq import Format
from sqlalchemy import Table
from sqlalchemy.dialects.postgresql.psycopg import dialect

Rows = Sequence[tuple[Any, ...]]

_LARGEST = 32 * 2**20
"""For the bytes of one statement's rows. The server's limit is 1 GB, and it copies them several times."""

_HEADER = struct.Struct(">iiIii").pack
_SIZE = struct.Struct(">i").pack
_NULL = _SIZE(-1)
_NUMBERS = {"integer": (struct.Struct(">ii").pack, 4), "bigint": (struct.Struct(">iq").pack, 8)}


class _Array(bytes):
    """In the wire format of `array_send`."""


class _ArrayDumper(Dumper):
    """It names no type, so the statement's cast does."""

    format = Format.BINARY

    def dump(self, obj: bytes) -> bytes:
        return obj


def register(driver: psycopg.Connection[Any]) -> None:
    driver.adapters.register_dumper(_Array, _ArrayDumper)


@cache
def types(table: Table) -> list[str]:
    return [column.type.compile(dialect()).lower() for column in table.columns]  # type: ignore[no-untyped-call]


def unnest(table: Table, start: int) -> str:
    """The rows that `columns` stands for, from the parameter with this number on."""
    # In a select list the arrays are read in step. After FROM, each would first be copied.
    return "SELECT " + ", ".join(f"unnest(${n}::{kind}[])" for n, kind in enumerate(types(table), start))


def fit(rows: Rows) -> bool:
    """Whether one statement can take them."""
    return len(rows) == 1 or sum(map(length_hint, chain.from_iterable(rows))) <= _LARGEST


def portions(rows: Rows) -> Iterator[Rows]:
    if fit(rows):
        yield rows
    else:
        yield from chain(portions(rows[: len(rows) // 2]), portions(rows[len(rows) // 2 :]))


def columns(table: Table, rows: Rows) -> list[bytes]:
    return list(map(_array, types(table), zip(*rows, strict=True)))


def _array(kind: str, values: Sequence[Any]) -> bytes:
    if kind in _NUMBERS:
        pack, size = _NUMBERS[kind]
        items = list(map(pack, repeat(size), values))
    else:
        raw = map(str.encode, values) if kind == "text" else values
        items = [_NULL if value is None else _SIZE(len(value)) + value for value in raw]
    # One dimension, which may hold NULL, and is counted from 1.
    return _Array(_HEADER(1, 1, _oid(kind), len(items), 1) + b"".join(items))


@cache
def _oid(kind: str) -> int:
    return psycopg.adapters.types[kind].oid
