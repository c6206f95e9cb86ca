"""OTLP over HTTP: traces and logs, in protobuf or JSON."""

import gzip
import io
import zlib
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Request
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from starlette.responses import Response

from cenotaph.errors import ConflictError, InputError
from cenotaph.privacy import traces
from cenotaph.service import limits
from cenotaph.service.access import Caller, needs
from cenotaph.service.otlp import signals, wire
from cenotaph.service.otlp.signals import Signal
from cenotaph.service.problems import Problem

PATHS = ("/v1/traces", "/v1/logs", "/v1/metrics")
"""Where exporters send by default. Metrics are not taken, and the exporter is to hear so in its own terms."""

_PROTOBUF, _JSON = _TYPES = "application/x-protobuf", "application/json"
_GROWTH = 8
"""How many times the limit on a body its events may take, each with a copy of its resource."""
_FORGOTTEN = "the person that it is about was forgotten"
_CAUSES_SHOWN = 5


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _answer(kind: str, message: Message, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    body = message.SerializeToString() if kind == _PROTOBUF else json_format.MessageToJson(message, indent=None)
    return Response(body, status, headers, kind)


def refusal(request: Request, problem: Problem) -> Response:
    """An exporter expects every failure as a `Status`, bad data as 400, and 503 for what another try can mend."""
    kind = _JSON if _media_type(request) == _JSON else _PROTOBUF
    status = 503 if type(problem.error) is ConflictError else {422: 400}.get(problem.status_code, problem.status_code)
    return _answer(kind, Status(message=problem.detail), status, problem.headers)


def _decode(signal: Signal, caller: Caller, kind: str, raw: bytes, *, compressed: bool) -> Any:
    if compressed:
        try:
            raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(caller.limits.body_bytes + 1)
        except (OSError, EOFError, zlib.error):
            raise InputError("the body is not gzip, or is cut short") from None
        limits.check_size(len(raw), caller.limits.body_bytes)
    if kind == _JSON:
        limits.check_depth(raw, caller.limits.depth)
        return wire.parse(raw or b"{}")
    try:
        return signal.request.FromString(raw)
    except DecodeError:
        raise InputError(f"the body is not an {signal.request.__name__} in protobuf") from None


def _take(signal: Signal, caller: Caller, kind: str, raw: bytes, compressed: bool) -> Response:
    request = _decode(signal, caller, kind, raw, compressed=compressed)
    delivery = signals.unpack(signal, request, _GROWTH * caller.limits.body_bytes)
    rejected = delivery.rejected
    if refused := traces.record(caller.store.wiring().offices.tombstones, delivery.pieces, caller.actor):
        rejected[_FORGOTTEN] = refused
    causes = "; ".join(f"{count:,} rejected: {cause}" for cause, count in rejected.most_common(_CAUSES_SHOWN))
    partial = {f"rejected_{signal.nesting[-1]}": rejected.total(), "error_message": causes}
    return _answer(kind, signal.response(partial_success=partial if rejected else None))


async def _export(signal: Signal, request: Request, caller: Caller) -> Response:
    kind, coding = _media_type(request), request.headers.get("content-encoding", "identity").lower()
    if kind not in _TYPES or coding not in ("identity", "gzip"):
        raise Problem(InputError(f"send {_PROTOBUF} or {_JSON}, either as it is or with gzip"), 415)
    return await caller.run(_take, signal, caller, kind, await request.body(), coding == "gzip")


_CONTENT = {"content": {_JSON: {"schema": {"type": "object"}}, _PROTOBUF: {}}}
_DESCRIBED = {"requestBody": _CONTENT | {"required": True}}

router = APIRouter(
    prefix="/v1",
    tags=["OpenTelemetry"],
    responses={200: _CONTENT} | dict.fromkeys(("4XX", "5XX"), _CONTENT | {"description": "A `google.rpc.Status`."}),
)


@router.post("/traces", openapi_extra=_DESCRIBED)
async def export_traces(request: Request, caller: Annotated[Caller, needs("append")]) -> Response:
    """Record an `ExportTraceServiceRequest` in the token's tenant."""
    return await _export(signals.TRACES, request, caller)


@router.post("/logs", openapi_extra=_DESCRIBED)
async def export_logs(request: Request, caller: Annotated[Caller, needs("append")]) -> Response:
    """Record an `ExportLogsServiceRequest` in the token's tenant."""
    return await _export(signals.LOGS, request, caller)
