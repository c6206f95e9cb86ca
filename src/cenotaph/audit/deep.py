"""The checks that need the key store: everything decrypts, names match their entries, erased keys are gone."""

from collections.abc import Sequence

from cenotaph.audit.walk import Walked
from cenotaph.errors import VerificationError
from cenotaph.keys.base import Absent
from cenotaph.log import names, reader
from cenotaph.log.events import Erased
from cenotaph.log.log import Log
from cenotaph.proofs.control import Completion, KeyAdded, Named, Removal
from cenotaph.proofs.record import Record, Row
from cenotaph.storage import tables


def check(log: Log, rows: Sequence[Row], walked: Walked) -> None:
    view = log.view()
    reader.to_events(view, [row[:-1] for row in rows])
    first, last = rows[0][0], rows[-1][0]
    tags = dict(log.records.between(tables.names, "position", first - 1, last, "position", "tag"))
    for position, body in walked.bodies.items():
        if position > last:
            break
        record = Record._make(rows[position - first])
        text = next(iter(view.open(record)), None)
        if isinstance(body, KeyAdded | Named) and isinstance(text, bytes):
            kind: names.Kind = "subject" if isinstance(body, KeyAdded) else "id" if body.of == "id" else "stream"
            name = names.from_bytes(text)
            if isinstance(body, KeyAdded) and body.subject != position:
                entry = view.entry("subject", name)
                matches = entry is not None and entry.position == body.subject
            else:
                matches = position not in tags or tags[position] == view.tag(kind, name)
            if not matches:
                raise VerificationError("the sealed name is not the one in the directory", position)
        if text == Erased() and not log.state().removal_of(record, 0):
            raise VerificationError("the key was destroyed, and no signed removal covers it", position)
        if isinstance(body, Completion):
            [removal] = view.state.load([body.removal])
            found = log.keys.fetch(log.tenant, view.state.body(removal, Removal).keys)
            if not all(isinstance(secret, Absent) for secret in found.values()):
                raise VerificationError("a key that this removal destroyed is back: run `reconcile`", body.removal)
