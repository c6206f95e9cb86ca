"""Audit bundles: every envelope and checkpoint as JSON Lines, with no payload and no name."""

from collections.abc import Iterable
from typing import BinaryIO

import msgspec

from cenotaph.audit.verify import Progress, history
from cenotaph.audit.walk import Walk, Walked
from cenotaph.errors import VerificationError
from cenotaph.log.state import State
from cenotaph.proofs.notes import Checkpoint, encode_base64, parse_base64
from cenotaph.proofs.record import Record, Row, leaf
from cenotaph.proofs.trust import open_leaf
from cenotaph.storage.records import PAGE

FORMAT = "cenotaph-bundle/1"


class _Header(msgspec.Struct, forbid_unknown_fields=True):
    format: str
    records: int


class _Line(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    record: str | None = None
    checkpoint: str | None = None
    timestamp: str | None = None


_encode_lines = msgspec.json.Encoder().encode_lines
_decode_line = msgspec.json.Decoder(_Line).decode


def write(state: State, size: int, out: BinaryIO, progress: Progress | None = None) -> None:
    """Write the log up to its stored checkpoint at `size`. Each checkpoint follows the last record it covers."""
    records, previous = state.records, state.first_link
    out.write(_encode_lines([_Header(FORMAT, size)]))
    for rows in records.pages(0, size + 1, payloads=False):
        notes = {each.size: (each, stamp) for each, stamp in history(records, rows[0][0] - 1, rows[-1][0])}
        lines = []
        for row in rows:
            lines.append(_Line(record=encode_base64(leaf(previous, *row[:9]))))
            previous = row[10]
            if row[0] in notes:
                checkpoint, stamp = notes[row[0]]
                lines.append(_Line(checkpoint=str(checkpoint), timestamp=encode_base64(stamp) if stamp else None))
        out.write(_encode_lines(lines))
        if progress:
            progress(rows[-1][0], size)


def read(lines: Iterable[bytes], own: Checkpoint | None) -> tuple[Walk, Checkpoint, bytes | None]:
    """Check a bundle, and that it extends `own`. Return the finished walk, its last checkpoint and timestamp."""
    remaining = (line for line in lines if line.strip())
    walk: Walk | None = None
    last: tuple[Checkpoint, bytes | None] | None = None
    rows: list[Row] = []
    previous, count = b"", 0
    try:
        header = msgspec.json.decode(next(remaining), type=_Header)
        for raw in remaining:
            line = _decode_line(raw)
            record: Record | None = None
            if line.record is not None:
                claimed, record = open_leaf(parse_base64(line.record, "a record"))
                walk = walk or Walk(claimed)
                count += 1
                if previous and claimed != previous:
                    walk.feed(rows, Walked())
                    raise VerificationError(
                        "the record does not follow the one before it: one of them was changed", count
                    )
                rows.append(record)
                previous = record.hash
            if walk is None:
                break
            reached = own is not None and record is not None and own.size == count
            if line.checkpoint is not None or reached or len(rows) == PAGE:
                walk.feed(rows, Walked())
                rows = []
            if own and reached:
                walk.confirm(own)
            if line.checkpoint is not None:
                stamp = parse_base64(line.timestamp, "a timestamp") if line.timestamp else None
                last = Checkpoint.parse(line.checkpoint), stamp
                walk.confirm(last[0])
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise VerificationError("the bundle is damaged", count + 1) from None
    except VerificationError as error:
        raise VerificationError(error.cause, error.position or count + 1) from None
    if walk is None or last is None or not last[0].size == count == header.records:
        raise VerificationError("the bundle is cut short: its last checkpoint does not cover it", count + 1)
    if own and own.size > count:
        walk.confirm(own)
    return walk, *last
