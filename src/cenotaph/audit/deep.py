"""The checks that need the key store: everything decrypts, names match their entries, erased keys are gone."""

from collections.abc import Sequence
from typing import cast

from cenotaph.audit.walk import Walked
from cenotaph.errors import VerificationError
from cenotaph.keys.base import Absent
from cenotaph.log import names, reader
from cenotaph.log.events import Erased
from cenotaph.log.log import Log
from cenotaph.log.view import View
from cenotaph.proofs.control import Body, Completion, KeyAdded, Named, Removal
from cenotaph.proofs.record import Record, Row
from cenotaph.storage import tables


def check(log: Log, rows: Sequence[Row], walked: Walked) -> None:
    view = log.view()
    reader.to_events(view, [row[:-1] for row in rows])
    first, last = rows[0][0], rows[-1][0]
    tags = dict(log.records.between(tables.names, "position", first - 1, last, "position", "tag"))
    _check_ids(log, rows)
    for position, body in walked.bodies.items():
        if position > last:
            break
        record = Record._make(rows[position - first])
        text = next(iter(view.open(record)), None)
        cause = None
        if text == Erased():
            cause = "the key was destroyed, and no signed removal covers it"
        elif isinstance(body, KeyAdded) and body.subject and record.shape.parts != ((body.key,),):
            raise VerificationError("the key does not seal its owner's name", position)
        elif isinstance(text, bytes) and not _listed(view, position, body, names.from_bytes(text), tags):
            cause = "the sealed name is not the one in the directory"
        # An erasure may have overtaken the view, so the log is asked afresh.
        if cause and not log.state().removal_of(record, 0):
            raise VerificationError(cause, position)
        if isinstance(body, Completion):
            [removal] = view.state.load([body.removal])
            found = log.keys.fetch(log.tenant, view.state.body(removal, Removal).keys)
            if not all(isinstance(secret, Absent) for secret in found.values()):
                raise VerificationError("a key that this removal destroyed is back: run `reconcile`", body.removal)


def _listed(view: View, position: int, body: Body, name: str, tags: dict[int, bytes]) -> bool:
    if isinstance(body, KeyAdded) and body.subject != position:
        entry = view.entry("subject", name)
        return entry is not None and entry.position == body.subject
    kind = cast("names.Kind", body.of) if isinstance(body, Named) else "subject"
    return position not in tags or tags[position] == view.tag(kind, name)


def _check_ids(log: Log, rows: Sequence[Row]) -> None:
    """A part is bound to its record's id, so a copy of a record would decrypt as well as the record does."""
    seen = set()
    found = log.records.among(tables.events, "id", {row[4] for row in rows}, "position", "id")
    for position, record in sorted(found):
        if record in seen and position <= rows[-1][0]:
            raise VerificationError("an earlier record has the same id", position)
        seen.add(record)
