"""Checking a bundle, a proof or a certificate with nothing but the log's public key."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Literal
from uuid import UUID

from cenotaph.audit import bundle, certificate
from cenotaph.audit.certificate import Certificate, Statement
from cenotaph.audit.demands import Demands, as_key, tidy
from cenotaph.errors import FormatError, InputError, VerificationError
from cenotaph.proofs import tlog_proof
from cenotaph.proofs.notes import Checkpoint, VerifierKey
from cenotaph.proofs.record import Record, split_frames
from cenotaph.proofs.tlog_proof import TlogProof
from cenotaph.proofs.trust import Trust, open_leaf

_FORMAT = re.compile(rb'"format"\s*:\s*"(cenotaph-(?:bundle|certificate)/[0-9]+)"')


@dataclass(frozen=True, slots=True)
class Checked:
    """What a piece of evidence was found to prove."""

    kind: Literal["bundle", "proof", "certificate"]
    log: str
    covered: int
    """The size of the checkpoint that vouches for it."""
    witnesses: tuple[str, ...]
    timestamp: datetime | None
    position: int | None = None
    """For a proof: which record, with its id and type."""
    id: str | None = None
    type: str | None = None
    statement: Statement | None = None


def check_evidence(
    file: str | Path,
    key: VerifierKey | str,
    *,
    checkpoint: Checkpoint | str | None = None,
    witnesses: Sequence[VerifierKey | str] = (),
    timestamp_roots: bytes | None = None,
) -> Checked:
    """Verify an audit bundle, an inclusion proof or an erasure certificate.

    Raises:
        VerificationError: The evidence does not hold, or is not from the log that `key` names.
    """
    demands = Demands.of(checkpoint, None, witnesses, timestamp_roots)
    key = as_key(key)
    kind: Literal["bundle", "proof", "certificate"]
    stamp = statement = record = None
    with Path(file).open("rb") as source:
        first = source.readline().removeprefix(codecs.BOM_UTF8)
        if _format(first) == bundle.FORMAT:
            walk, signed, stamp = bundle.read(chain([first], source), demands.checkpoint)
            kind, trust = "bundle", walk.trust
        else:
            if demands.checkpoint:
                raise InputError("only a bundle can be compared with a checkpoint of your own")
            raw = first + source.read()
            if raw.lstrip().startswith(tlog_proof.HEADER.encode()):
                kind, (trust, signed, record) = "proof", _proof(raw)
            elif _format(raw) == certificate.FORMAT:
                parsed = Certificate.parse(raw)
                kind, (trust, signed), statement = "certificate", parsed.check(), parsed.statement
            elif _format(raw):
                raise FormatError("the file is in a format that this release does not read: upgrade Cenotaph")
            else:
                raise VerificationError("the file is not a bundle, a proof or a JSON certificate in UTF-8")
    trust.check_key(key)
    found = Checked(kind, trust.name, signed.size, *demands.endorsements(signed, stamp), statement=statement)
    if record:
        return replace(found, position=record.position, id=str(UUID(bytes=record.id)), type=record.type)
    return found


def _format(raw: bytes) -> str | None:
    match = _FORMAT.search(raw)
    return match[1].decode() if match else None


def _proof(raw: bytes) -> tuple[Trust, Checkpoint, Record]:
    proof = TlogProof.parse(tidy(raw.decode("utf-8", "surrogateescape")))
    try:
        *leaves, own = split_frames(proof.extra or b"")
    except ValueError:
        raise VerificationError("the proof does not carry its record") from None
    trust, (_, record) = Trust.from_leaves(leaves), open_leaf(own)
    trust.check_checkpoint(proof.checkpoint)
    proof.verify_leaf(record.hash)
    return trust, proof.checkpoint, record
