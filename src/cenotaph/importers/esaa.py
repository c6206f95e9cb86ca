"""Activity logs of ESAA, the Event Sourcing Agent Architecture."""

from hashlib import sha256
from typing import Any

from cenotaph.errors import InputError
from cenotaph.importers.formats import Format, Subject
from cenotaph.log import payload
from cenotaph.log.drafts import Append
from cenotaph.log.events import NewEvent

_VERSIONS = {"0.3.0": 1, "0.4.0": 2, "0.4.1": 3}


class Esaa(Format):
    """The action is the type and the payload the data, as they were written. The rest is metadata."""

    name = "esaa"
    _sequence: int | None = None

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return {"event_seq", "action", "payload"} <= record.keys()

    def convert(self, record: dict[str, Any], subject: Subject) -> Append:
        rest = dict(record)
        if missing := [
            name for name in ("schema_version", "event_seq", "actor", "action", "payload") if name not in rest
        ]:
            raise InputError(f"an ESAA event needs {', '.join(missing)}")
        version = _VERSIONS.get(str(rest["schema_version"]))
        if version is None:
            raise InputError(f"the schema_version must be one of {', '.join(_VERSIONS)}")
        sequence = rest["event_seq"]
        if type(sequence) is not int:
            raise InputError("event_seq must be a whole number, without quotes or a point")
        if self._sequence not in (None, sequence - 1):
            raise InputError(f"event_seq should be {(self._sequence or 0) + 1}: events are missing or out of order")
        self._sequence = sequence
        # Every ESAA log counts its ids from 1, so a log is known by its first event.
        stream = self._stream = self._stream or f"esaa-{sha256(payload.canonical(record)).hexdigest()[:8]}"
        event = NewEvent(
            rest.pop("action"),
            rest.pop("payload"),
            subject=subject,
            purpose=self._purpose,
            actor=rest.pop("actor"),
            source="esaa",
            metadata=rest,
            schema_version=version,
        )
        draft = self._draft(event)
        self._fingerprint(stream, draft, record)
        return self._append(stream, [draft])
