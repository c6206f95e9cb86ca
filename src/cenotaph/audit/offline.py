"""Checking a bundle, a proof or a certificate with nothing but the log's public key."""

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
from cenotaph.audit.demands import Demands, as_key
from cenotaph.audit.saved import open_text, tidy
from cenotaph.errors import FormatError, InputError, VerificationError
from cenotaph.proofs import tlog_proof
from cenotaph.proofs.notes import Checkpoint, VerifierKey
from cenotaph.proofs.record import Record, split_frames
from cenotaph.proofs.tlog_proof import TlogProof
from cenotaph.proofs.trust import Trust, open_leaf

_FORMAT = re.compile(r'"format"\s*:\s*"(cenotaph-(?:bundle|certificate)/[0-9]+)"')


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
    restores: tuple[int, ...] = ()
    """The positions of the restores that the evidence shows. Only a bundle must show them all."""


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
    with open_text(file) as source:
        first = source.readline()
        if _format(first) == bundle.FORMAT:
            walk, signed, stamp = bundle.read(map(str.encode, chain([first], source)), demands.checkpoint)
            kind, trust = "bundle", walk.trust
        else:
            if demands.checkpoint:
                raise InputError("only a bundle can be compared with a checkpoint of your own")
            raw = first + source.read()
            if raw.lstrip("> \t\n").startswith(tlog_proof.HEADER):
                kind, (trust, signed, record) = "proof", _proof(raw)
            elif _format(raw) == certificate.FORMAT:
                parsed = Certificate.parse(raw.encode())
                kind, (trust, signed), statement = "certificate", parsed.check(), parsed.statement
            elif _format(raw):
                raise FormatError("the file is in a format that this release does not read: upgrade Cenotaph")
            elif raw.lstrip().lower().startswith("<!doctype html"):
                raise InputError("a page is for reading: check the same certificate as JSON, from `--out FILE.json`")
            elif tidy(raw).startswith("cenotaph/"):
                raise InputError("a checkpoint is checked against a log or a bundle: give it with `--checkpoint`")
            else:
                raise VerificationError("the file is not a bundle, a proof or a JSON certificate")
    trust.check_key(key, signed.size)
    restores = tuple(position for position, _ in trust.restores)
    endorsements = demands.endorsements(signed, stamp)
    found = Checked(kind, trust.name, signed.size, *endorsements, statement=statement, restores=restores)
    if record:
        return replace(found, position=record.position, id=str(UUID(bytes=record.id)), type=record.type)
    return found


def _format(raw: str) -> str | None:
    match = _FORMAT.search(raw)
    return match[1] if match else None


def _proof(raw: str) -> tuple[Trust, Checkpoint, Record]:
    proof = TlogProof.parse(tidy(raw))
    try:
        *leaves, own = split_frames(proof.extra or b"")
    except ValueError:
        raise VerificationError("the proof does not carry its record") from None
    trust, (_, record) = Trust.from_leaves(leaves), open_leaf(own)
    trust.check_checkpoint(proof.checkpoint)
    proof.verify_leaf(record.hash)
    return trust, proof.checkpoint, record
