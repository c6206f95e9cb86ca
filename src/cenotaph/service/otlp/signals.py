"""Spans and log records as the events that stand for them."""

import base64
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from cenotaph.errors import InputError, TooLargeError
from cenotaph.log import names, payload
from cenotaph.log.events import moment
from cenotaph.privacy.traces import Piece

MAX_PIECES = 20_000

_USER = ("user.id", "enduser.id")
_KINDS = dict(enumerate(("unspecified", "internal", "server", "client", "producer", "consumer")))
_STATUSES = dict(enumerate(("unset", "ok", "error")))
_HEX = re.compile("[0-9a-f]*")
_TRACE_DIGITS, _SPAN_DIGITS = 32, 16

Data = dict[str, Any]


def _value(value: Any) -> Any:
    held = getattr(value, kind) if (kind := value.WhichOneof("value")) else None
    if kind == "array_value":
        return [_value(each) for each in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    if isinstance(held, bytes):
        return base64.b64encode(held).decode()
    return json.dumps(held) if isinstance(held, float) and not math.isfinite(held) else held


def _attributes(pairs: Iterable[Any]) -> Data:
    return {pair.key: _value(pair.value) for pair in pairs}


def _id(value: bytes | str, digits: int, what: str) -> str:
    """In lower-case hex. An id of zeros means none."""
    spelt = value.hex() if isinstance(value, bytes) else value.lower()
    if not spelt.strip("0"):
        return ""
    if len(spelt) != digits or not _HEX.fullmatch(spelt):
        raise InputError(f"a {what} id must be {digits // 2} bytes, which in JSON is {digits} hex digits")
    return spelt


def _given(message: Any, *fields: str) -> Data:
    """Its attributes, and those of its other fields that are set."""
    others = {name: value for name in (*fields, "dropped_attributes_count") if (value := getattr(message, name))}
    return others | {"attributes": _attributes(message.attributes)}


def _ids(message: Any) -> Data:
    return {
        "trace_id": _id(message.trace_id, _TRACE_DIGITS, "trace"),
        "span_id": _id(message.span_id, _SPAN_DIGITS, "span"),
    }


def _span(span: Any) -> tuple[Data, str, str, int]:
    """Its data, its own id, its parent's, and its time."""
    ids, parent = _ids(span), _id(span.parent_span_id, _SPAN_DIGITS, "parent span")
    if not all(ids.values()):
        raise InputError("a span must have a trace id and a span id")
    data = {
        "name": span.name,
        "kind": _KINDS.get(span.kind, span.kind),
        "status": _STATUSES.get(span.status.code, span.status.code),
        "status_message": span.status.message,
        **ids,
        "parent_span_id": parent,
        "start_time_unix_nano": span.start_time_unix_nano,
        "end_time_unix_nano": span.end_time_unix_nano,
        **_given(span, "trace_state", "flags", "dropped_events_count", "dropped_links_count"),
        "events": [_given(each, "name", "time_unix_nano") for each in span.events],
        "links": [_ids(each) | _given(each, "trace_state", "flags") for each in span.links],
    }
    return data, ids["span_id"], parent, span.start_time_unix_nano


def _log(record: Any) -> tuple[Data, str, str, int]:
    try:
        ids = _ids(record)
    except InputError:
        ids = {"trace_id": "", "span_id": ""}  # The protocol takes such a record to be of no trace.
    data = {
        "body": _value(record.body),
        "severity": record.severity_text,
        "severity_number": record.severity_number,
        **ids,
        **_given(record, "event_name", "time_unix_nano", "observed_time_unix_nano", "flags"),
    }
    return data, "", ids["span_id"], record.time_unix_nano or record.observed_time_unix_nano


def _user(*attributes: Data) -> str | None:
    for found in (each.get(name) for each in attributes for name in _USER):
        if found is not None and str(found).strip():
            return names.subject(str(found) if type(found) is int else found, "user.id or enduser.id")
    return None


class Signal(NamedTuple):
    request: Any
    response: Any
    nesting: tuple[str, str, str]
    """The fields that lead from a request to its records. The last also names the count of those rejected."""
    read: Callable[[Any], tuple[Data, str, str, int]]

    def records(self, request: Any) -> Iterator[tuple[Data, Any]]:
        """Each record, with what it shares with others."""
        for source in getattr(request, self.nesting[0]):
            resource = _attributes(source.resource.attributes)
            for group in getattr(source, self.nesting[1]):
                scope = _given(group.scope, "name", "version") | {"schema_url": group.schema_url}
                shared = {"service": resource.get("service.name"), "resource": resource, "scope": scope}
                yield from ((shared, record) for record in getattr(group, self.nesting[2]))


TRACES = Signal(
    traces.ExportTraceServiceRequest,
    traces.ExportTraceServiceResponse,
    ("resource_spans", "scope_spans", "spans"),
    _span,
)
LOGS = Signal(
    logs.ExportLogsServiceRequest, logs.ExportLogsServiceResponse, ("resource_logs", "scope_logs", "log_records"), _log
)


@dataclass(slots=True)
class Delivery:
    pieces: list[Piece] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)
    """How many records, for each cause."""


def unpack(signal: Signal, request: Any, room: int) -> Delivery:
    """Each event repeats its resource and scope, and `room` is how many bytes they may all come to."""
    delivery = Delivery()
    for count, (shared, record) in enumerate(signal.records(request), 1):
        try:
            data, own, parent, nanoseconds = signal.read(record)
            user = _user(data["attributes"], shared["scope"]["attributes"], shared["resource"])
            metadata = {"time": moment(nanoseconds // 1000).isoformat()} if 0 < nanoseconds < 2**64 else {}
            plaintext = payload.encode([data | shared, metadata])
        except InputError as error:
            delivery.rejected[str(error)] += 1
        else:
            delivery.pieces.append(Piece(data["trace_id"], own, parent, user, plaintext))
            room -= len(plaintext)
        if count > MAX_PIECES or room < 0:
            raise TooLargeError(f"send smaller batches: at most {MAX_PIECES:,} records, whose resources are not huge")
    return delivery
