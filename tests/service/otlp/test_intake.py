"""The protocol, as the OpenTelemetry SDK and its specification have it."""

import gzip
import json
import logging
from contextlib import contextmanager

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from cenotaph import KeyServiceUnavailableError, agents
from cenotaph.keys.local import LocalKeys
from cenotaph.service.otlp import signals
from tests.inputs import real_input

ADA = "ada@example.org"
OFFICER = {"reason": "asked", "actor": "olga"}
PROTOBUF, JSON = ({"Content-Type": f"application/{kind}"} for kind in ("x-protobuf", "json"))
TRACE = "5b8efff798038103d269b633813fc60c"


@pytest.fixture
def writer(tenant):
    return tenant.http("writer")


@pytest.fixture
def pointed(service, tenant, monkeypatch):
    """All that a team does."""
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", service.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer%20{tenant.token('writer')}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for signal in ("TRACES", "LOGS"):
        monkeypatch.delenv(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT", raising=False)


@contextmanager
def instrumented(*processors):
    resource = Resource({"service.name": "support-bot"})
    tracing, logs = TracerProvider(resource=resource), LoggerProvider(resource=resource)
    logs.add_log_record_processor(SimpleLogRecordProcessor(OTLPLogExporter()))
    for processor in processors:
        tracing.add_span_processor(processor)
    yield tracing.get_tracer("agent"), logs.get_logger("agent")
    tracing.shutdown()
    logs.shutdown()


def converse(tracer, logger, user):
    with tracer.start_as_current_span("answer Ada Velde", attributes={"user.id": user} if user else {}):
        with tracer.start_as_current_span("plan"), tracer.start_as_current_span("chat") as chat:
            chat.set_attribute("gen_ai.input.messages", "I live in Ghent")
            chat.add_event("retry", {"attempt": 2})
            logger.emit(body="asked about Ghent", severity_text="INFO")
        with tracer.start_as_current_span("send_email"):
            pass


def attribute(key, **value):
    return {"key": key, "value": value}


def spans(*given, resource=()):
    listed = [{"traceId": TRACE, "spanId": f"{n:016x}"} | each for n, each in enumerate(given, 1)]
    return {"resourceSpans": [{"resource": {"attributes": resource}, "scopeSpans": [{"spans": listed}]}]}


@pytest.mark.usefixtures("pointed")
def test_pointing_the_sdk_at_the_service_is_enough_to_trace_and_to_forget(service, tenant):
    store, kept = tenant.store, InMemorySpanExporter()
    with instrumented(SimpleSpanProcessor(OTLPSpanExporter()), SimpleSpanProcessor(kept)) as both:
        converse(*both, " Ada@Example.org")
        converse(*both, None)

    said, chat, _, _, root = store.read_all(subject=ADA)
    assert (chat.data["attributes"], chat.data["service"]) == (
        {"gen_ai.input.messages": "I live in Ghent"},
        "support-bot",
    )
    assert (chat.data["events"][0]["attributes"], chat.actor, chat.purposes) == (
        {"attempt": 2},
        "writer",
        ("telemetry",),
    )
    assert (root.type, root.stream) == ("otel.RootSpan", f"trace-{kept.get_finished_spans()[0].context.trace_id:032x}")
    trunk = [link.entry.event.data for link in agents.trace(store, said.id)]
    assert [each.get("name") or each["body"] for each in trunk] == [
        "answer Ada Velde",
        "plan",
        "chat",
        "asked about Ghent",
    ]
    assert [(run.name, run.status, run.events) for run in agents.runs(store, subject=ADA)] == [
        (root.stream, "completed", 5)
    ]
    raw = b"".join(path.read_bytes() for path in service.home.rglob("*") if path.is_file())
    trace = bytes.fromhex(root.data["trace_id"])
    assert not any(text in raw for text in (b"Velde", b"Ghent", b"support-bot", b"gen_ai", trace, trace.hex().encode()))

    size = store.status().records
    again = OTLPSpanExporter(compression=Compression.Gzip)
    assert again.export(kept.get_finished_spans()[::-1]) is SpanExportResult.SUCCESS
    again.shutdown()
    assert store.status().records == size

    assert store.forget(ADA, **OFFICER).events == 5
    assert [event.erased for event in store.read_all()] == [True] * 5 + [False] * 5


@pytest.mark.usefixtures("pointed")
def test_the_sdk_sends_again_after_an_outage_and_nothing_is_lost(tenant, monkeypatch, caplog):
    create = LocalKeys.create

    def down_once(*_):
        monkeypatch.setattr(LocalKeys, "create", create)
        raise KeyServiceUnavailableError("sealed")

    caplog.set_level(logging.WARNING)
    with (
        instrumented(BatchSpanProcessor(OTLPSpanExporter(timeout=60))) as (tracer, _),
        tracer.start_as_current_span("root", attributes={"enduser.id": 17}),
        tracer.start_as_current_span("call"),
    ):
        monkeypatch.setattr(LocalKeys, "create", down_once)

    assert "Service Unavailable" in caplog.text
    assert [(event.data["name"], event.subjects) for event in tenant.store.read_all()] == [
        ("call", ("17",)),
        ("root", ("17",)),
    ]


def test_the_published_examples(tenant, writer):
    for name, path in (("trace", "traces"), ("logs", "logs"), ("events", "logs")) * 2:
        answer = writer.post(f"/v1/{path}", content=real_input(f"vectors/otlp/{name}.json").read_bytes(), headers=JSON)
        assert (answer.status_code, answer.json()) == (200, {})

    span, line, event = tenant.store.read_all()
    assert (span.data["trace_id"], span.data["parent_span_id"], span.data["kind"]) == (
        TRACE,
        "eee19b7ec3c1b173",
        "server",
    )
    assert (span.metadata, span.data["scope"]["name"]) == ({"time": "2018-12-13T14:51:00+00:00"}, "my.library")
    assert (line.causation_id, line.correlation_id) == (span.id, span.correlation_id)
    assert list(line.data["attributes"].values()) == [
        *("some string", True, 10, 637.704),
        *(["many", "values"], {"some.map.key": "some value"}),
    ]
    assert (event.stream, event.subjects, event.data["event_name"]) == ("otel-logs", (), "browser.page_view")


def test_json_and_protobuf_give_the_same_event(service, tenant, writer):
    values = [
        ({"int_value": -(2**63)}, {"intValue": str(-(2**63))}, -(2**63)),
        ({"double_value": float("nan")}, {"doubleValue": "NaN"}, "NaN"),
        ({"double_value": float("-inf")}, {"doubleValue": "-Infinity"}, "-Infinity"),
        ({"bytes_value": b"\0\xff"}, {"bytesValue": "AP8="}, "AP8="),
        ({"string_value": "\0🙂"}, {"stringValue": "\0🙂"}, "\0🙂"),
        ({"bool_value": False}, {"boolValue": False}, False),
        ({}, {"stringValue": None, "somethingNew": 1}, None),
    ]
    binary, text = ([attribute(str(n), **each[form]) for n, each in enumerate(values)] for form in (0, 1))
    span = {"trace_id": bytes.fromhex(TRACE), "span_id": (1).to_bytes(8), "attributes": binary, "status": {"code": 2}}
    request = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": [span]}]}])
    other = service.tenant()

    answer = writer.post("/v1/traces", content=request.SerializeToString(), headers=PROTOBUF)
    other.http("writer").post("/v1/traces", json=spans({"attributes": text, "status": {"code": 2}, "parentSpanId": ""}))

    assert (answer.status_code, answer.content, answer.headers["content-type"]) == (200, b"", "application/x-protobuf")
    [first], [second] = tenant.store.read_all(), other.store.read_all()
    assert first.data == second.data
    assert (list(first.data["attributes"].values()), first.data["status"]) == ([each[2] for each in values], "error")


def test_half_an_emoji_is_kept_and_a_resource_can_name_the_user(tenant, writer):
    body = json.dumps(spans({"name": "cut \ud83d"}, resource=[attribute("user.id", stringValue=ADA)]))

    assert writer.post("/v1/traces", content=body, headers=JSON).json() == {}
    assert [event.data["name"] for event in tenant.store.read_all(subject=ADA)] == ["cut \ud83d"]


def test_bad_spans_and_forgotten_people_are_a_partial_success(tenant, writer):
    hers = {"attributes": [attribute("user.id", stringValue=ADA)]}
    writer.post("/v1/traces", json=spans(hers))
    tenant.store.forget(ADA, **OFFICER)
    bad = [
        {"traceId": "W47/95gDgQPSabYzgT/GDA=="},
        {"spanId": "0" * 16},
        {"attributes": [attribute("user.id", boolValue=True)]},
    ]

    answer = writer.post("/v1/traces", json=spans({"traceId": "1" * 32, "name": "fine"}, hers, *bad))
    line = writer.post("/v1/logs", json={"resourceLogs": [{"scopeLogs": [{"logRecords": [hers, {"traceId": "x"}]}]}]})
    late = {"trace_id": bytes.fromhex(TRACE), "span_id": b"late one"}
    request = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": [late]}]}])
    binary = writer.post("/v1/traces", content=request.SerializeToString(), headers=PROTOBUF)

    partial = answer.json()["partialSuccess"]
    assert (answer.status_code, partial["rejectedSpans"], ADA in answer.text) == (200, "4", False)
    assert all(cause in partial["errorMessage"] for cause in ("forgotten", "32 hex digits", "span id", "user.id"))
    assert line.json()["partialSuccess"]["rejectedLogRecords"] == "1"
    assert ExportTraceServiceResponse.FromString(binary.content).partial_success.rejected_spans == 1
    assert [event.type for event in tenant.store.read_all() if event.readable] == ["otel.RootSpan", "otel.Log"]


def test_a_request_that_cannot_be_taken_gets_a_status_in_its_own_type_and_writes_nothing(
    service, tenant, writer, monkeypatch
):
    zipped, size = {"Content-Encoding": "gzip"}, tenant.store.status().records
    monkeypatch.setattr(signals, "MAX_PIECES", 200)
    swollen = spans(*[{}] * 200, resource=[attribute("big", stringValue="x" * 2**20)])

    for body, headers, status, cause in (
        (b"\xff\xff", PROTOBUF, 400, "not an ExportTraceServiceRequest"),
        (b"{", JSON, 400, "not JSON"),
        ("{}".encode("utf-16"), JSON, 400, "not JSON in UTF-8"),
        (json.dumps(spans({}, {"kind": ADA})), JSON, 400, "spans[1].kind"),
        (json.dumps(spans({"startTimeUnixNano": "\ud83d"})), JSON, 400, "not"),
        (b"plain", PROTOBUF | zipped, 400, "not gzip"),
        (gzip.compress(b"{}")[:-9], JSON | zipped, 400, "cut short"),
        (gzip.compress(b"[" * 5000), JSON | zipped, 400, "nested deeper"),
        (gzip.compress(bytes(21 * 2**20), 1), PROTOBUF | zipped, 413, "limit"),
        (json.dumps(spans(*[{}] * 201)), JSON, 413, "smaller batches"),
        (json.dumps(swollen), JSON, 413, "smaller batches"),
        (b"", PROTOBUF | {"Content-Encoding": "br"}, 415, "gzip"),
        (b"", PROTOBUF | {"Authorization": ""}, 401, "send a token"),
    ):
        answer = writer.post("/v1/traces", content=body, headers=headers)
        assert (answer.status_code, answer.headers["content-type"]) == (status, headers["Content-Type"])
        message = (
            answer.json()["message"] if "json" in headers["Content-Type"] else Status.FromString(answer.content).message
        )
        assert cause in message
        assert ADA not in message
    assert [writer.post("/v1/logs", content=b"", headers=each).status_code for each in (PROTOBUF, JSON)] == [200, 200]
    monkeypatch.setattr(signals, "unpack", lambda *_: 1 / 0)
    for status, answer in {
        404: writer.post("/v1/metrics", headers=PROTOBUF),
        405: writer.get("/v1/logs"),
        415: writer.post("/v1/traces", content=b"x", headers={"Content-Type": "text/plain"}),
        500: writer.post("/v1/traces", headers=PROTOBUF),
    }.items():
        assert (answer.status_code, bool(Status.FromString(answer.content).message)) == (status, True)
    assert tenant.store.status().records == size
    assert tenant.http("reader").post("/v1/traces", json={}).status_code == 403
