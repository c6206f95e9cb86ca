"""A zymi log's rows, read without changing the file and believed only once its own hashes hold."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from typing import Any

from cenotaph.errors import InputError

STEP = ":step:"
"""What parts a step's stream from its run's."""

_CHAIN = """SELECT id, stream_id, sequence, CAST(event_id AS BLOB), CAST(data AS BLOB),
    CAST(prev_hash AS BLOB), CAST(hash AS BLOB) FROM events ORDER BY id"""
_NAMED_ROWS = 10


def is_database(file: Path) -> bool:
    with file.open("rb") as opened:
        return os.pread(opened.fileno(), 16, 0) == b"SQLite format 3\0"


def runs(file: Path) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Each run's stream, with its events and those of its steps in the order of the log."""
    # SQLite would otherwise make files beside a closed log, or fail where it cannot.
    in_use = any(Path(f"{file.resolve()}-{suffix}").exists() for suffix in ("wal", "journal"))
    address = f"{file.resolve().as_uri()}?mode=ro&immutable={int(not in_use)}"
    try:
        with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as database:
            database.text_factory = lambda raw: raw.decode(errors="replace")
            database.execute("BEGIN")
            for run, rows in _check(database).items():
                yield run, [_event(database, row) for row in rows]
    except sqlite3.Error as error:
        raise InputError(f"the file cannot be read as a zymi log: {error}") from None


def _check(database: sqlite3.Connection) -> dict[str, list[int]]:
    """Follow every stream's chain, and return each run's rows."""
    heads: dict[str, tuple[int, bytes]] = {}
    rows: defaultdict[str, list[int]] = defaultdict(list)
    # zymi's own check passes over these, so a forged row needs no hash at all.
    if bare := [row for (row,) in database.execute("SELECT id FROM events WHERE coalesce(hash, '') = '' ORDER BY id")]:
        listed = ", ".join(map(str, bare[:_NAMED_ROWS])) + (", …" if len(bare) > _NAMED_ROWS else "")
        raise InputError(f"{len(bare):,} of the rows have no hash, so nothing shows that zymi wrote them: {listed}")
    for row, stream, sequence, event_id, data, previous, recorded in database.execute(_CHAIN):
        count, last = heads.get(stream, (0, b""))
        if (sequence, previous) != (count + 1, last):
            raise InputError(f"row {row}: it does not follow the one before it in its stream: rows are missing")
        if recorded != _hash(recorded, event_id or b"", count + 1, data or b"", last):
            raise InputError(f"row {row}: its hash is wrong, so it was changed after zymi wrote it")
        heads[stream] = count + 1, recorded
        rows[str(stream).partition(STEP)[0]].append(row)
    # The oldest logs have no heads.
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'stream_heads'").fetchone():
        for row, stream, *head in database.execute(
            "SELECT rowid, stream_id, last_sequence, CAST(last_hash AS BLOB) FROM stream_heads"
        ):
            if heads.get(stream) != tuple(head):
                raise InputError(f"row {row} of stream_heads: the stream does not end there, so it was cut or added to")
    return rows


def _hash(like: bytes, event_id: bytes, sequence: int, data: bytes, previous: bytes) -> bytes:
    if like.startswith(b"v2:"):
        return b"v2:" + sha256(b"v2" + event_id + sequence.to_bytes(8, "little") + data + previous).hexdigest().encode()
    return sha256(event_id + data + previous).hexdigest().encode()


def _event(database: sqlite3.Connection, row: int) -> dict[str, Any]:
    """No hash covers the other columns, so everything is taken from `data`."""
    query = "SELECT stream_id, CAST(data AS BLOB), hash FROM events WHERE id = ?"
    stream, data, recorded = database.execute(query, [row]).fetchone()
    try:
        event = json.loads(data)
    except (ValueError, RecursionError):
        event = None
    match event:
        case {"id": str(), "stream_id": str(own), "timestamp": str(), "kind": {"type": str()}} if own == stream:
            return {**event, "hash": recorded}
    raise InputError(f"row {row}: its data is not a zymi event of the stream that the row names")
