"""OTLP's JSON messages, under the attribute names that the protobuf classes have, so that one reader serves both.

Protobuf's own JSON parser takes the hex ids for base64, and refuses half a surrogate pair, which a truncated
attribute can end in.
"""

import json
from typing import Annotated, Any

import msgspec

from cenotaph.errors import InputError

Unsigned = Annotated[int, msgspec.Meta(ge=0)]


class _Message(msgspec.Struct, rename="camel"):
    pass


class AnyValue(_Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    bytes_value: str | None = None
    array_value: "ArrayValue | None" = None
    kvlist_value: "KeyValueList | None" = None

    def WhichOneof(self, _: str) -> str | None:  # noqa: N802
        return next((name for name in self.__struct_fields__ if getattr(self, name) is not None), None)


class KeyValue(_Message):
    key: str = ""
    value: AnyValue = msgspec.field(default_factory=AnyValue)


class ArrayValue(_Message):
    values: tuple[AnyValue, ...] = ()


class KeyValueList(_Message):
    values: tuple[KeyValue, ...] = ()


class Attributed(_Message):
    attributes: tuple[KeyValue, ...] = ()
    dropped_attributes_count: Unsigned = 0


class Scope(Attributed):
    name: str = ""
    version: str = ""


class SpanEvent(Attributed):
    time_unix_nano: Unsigned = 0
    name: str = ""


class _InTrace(Attributed):
    trace_id: str = ""
    span_id: str = ""
    flags: Unsigned = 0


class Link(_InTrace):
    trace_state: str = ""


class Status(_Message):
    message: str = ""
    code: int = 0


class Span(Link):
    parent_span_id: str = ""
    name: str = ""
    kind: int = 0
    start_time_unix_nano: Unsigned = 0
    end_time_unix_nano: Unsigned = 0
    events: tuple[SpanEvent, ...] = ()
    dropped_events_count: Unsigned = 0
    links: tuple[Link, ...] = ()
    dropped_links_count: Unsigned = 0
    status: Status = msgspec.field(default_factory=Status)


class LogRecord(_InTrace):
    time_unix_nano: Unsigned = 0
    observed_time_unix_nano: Unsigned = 0
    severity_number: int = 0
    severity_text: str = ""
    event_name: str = ""
    body: AnyValue = msgspec.field(default_factory=AnyValue)


class _Scoped(_Message):
    scope: Scope = msgspec.field(default_factory=Scope)
    schema_url: str = ""


class ScopeSpans(_Scoped):
    spans: tuple[Span, ...] = ()


class ScopeLogs(_Scoped):
    log_records: tuple[LogRecord, ...] = ()


class _OfResource(_Message):
    resource: Attributed = msgspec.field(default_factory=Attributed)


class ResourceSpans(_OfResource):
    scope_spans: tuple[ScopeSpans, ...] = ()


class ResourceLogs(_OfResource):
    scope_logs: tuple[ScopeLogs, ...] = ()


class Export(_Message):
    resource_spans: tuple[ResourceSpans, ...] = ()
    resource_logs: tuple[ResourceLogs, ...] = ()


def parse(raw: bytes) -> Export:
    try:
        # Integers may come as strings, and null stands for the default.
        members = json.loads(raw.decode("utf-8-sig", "surrogatepass"), object_hook=_without_nulls)
        return msgspec.convert(members, Export, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"the body is not an OTLP request: {error}") from None
    except json.JSONDecodeError as error:
        raise InputError(f"the body is not JSON, at line {error.lineno}, column {error.colno}") from None
    except (ValueError, RecursionError):
        raise InputError("the body is not JSON in UTF-8") from None


def _without_nulls(members: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None}
