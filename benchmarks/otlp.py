"""OpenTelemetry intake through a running service, and what a person's many traces cost afterwards."""

import os
import tempfile
import time
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.service import serving
from cenotaph import Store
from tests.service.running import http

SPANS_A_TRACE, SPANS_A_REQUEST = 8, 512


def _attributes(values):
    return [{"key": key, "value": {"string_value": value}} for key, value in values.items()]


def _trace(user):
    """Its root comes last."""
    ids, root = {"trace_id": os.urandom(16)}, os.urandom(8)
    call = ids | {
        "name": "chat",
        "parent_span_id": root,
        "attributes": _attributes({"gen_ai.input.messages": "x" * 500}),
    }
    calls = [call | {"span_id": os.urandom(8)} for _ in range(SPANS_A_TRACE - 1)]
    return [*calls, ids | {"name": "answer", "span_id": root, "attributes": _attributes({"user.id": user})}]


def _requests(spans):
    resource = {"attributes": _attributes({"service.name": "support-bot"})}
    batches = (spans[at : at + SPANS_A_REQUEST] for at in range(0, len(spans), SPANS_A_REQUEST))
    sources = ({"resource": resource, "scope_spans": [{"spans": batch}]} for batch in batches)
    return [ExportTraceServiceRequest(resource_spans=[source]).SerializeToString() for source in sources]


def _seconds(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def _send(client, requests):
    for body in requests:
        answer = client.post("/v1/traces", content=body, headers={"Content-Type": "application/x-protobuf"})
        assert (answer.status_code, answer.content) == (200, b"")


def measure(new_database, traces):
    whole = _requests([span for n in range(traces) for span in _trace(f"user-{n % 100}")])
    hers, step = [_trace("ada") for _ in range(traces)], SPANS_A_REQUEST // SPANS_A_TRACE
    late = [
        body
        for group in (hers[at : at + step] for at in range(0, traces, step))
        for spans in ([span for each in group for span in each[:-1]], [each[-1] for each in group])
        for body in _requests(spans)
    ]
    with (
        tempfile.TemporaryDirectory() as folder,
        Store.create(home := Path(folder, "home"), db=new_database()) as store,
    ):
        token = store.governance.tokens.issue("benchmark", ["writer"], actor="operator").secret
        with serving(home) as url, http(url, token) as client:
            rates = [traces * SPANS_A_TRACE / _seconds(_send, client, each) for each in (whole, late, late)]
        shown = _seconds(store.privacy.subjects.show, "ada", actor="olga")
        return rates, [shown, _seconds(store.forget, "ada", reason="asked")]


def report(databases, traces=2000):
    print(
        "| OTLP, local keys | Spans/s, whole traces | Spans/s, root later | Spans/s, resent "
        f"| Show {traces:,} traces, s | Forget them, s |\n|---|--:|--:|--:|--:|--:|"
    )
    for database, new_database in databases.items():
        rates, times = measure(new_database, traces)
        print("|", " | ".join([database, *(f"{n:,.0f}" for n in rates), *(f"{n:.2f}" for n in times)]), "|", flush=True)
