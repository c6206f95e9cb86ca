"""What every request passes through: a limit on its size, a last catch for errors, a metric and a line in the log."""

import logging
import secrets
import time
from http import HTTPMethod

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cenotaph.errors import RestoredError
from cenotaph.service import limits, otlp, telemetry
from cenotaph.service.limits import Allowance
from cenotaph.service.problems import Problem
from cenotaph.service.telemetry import Metrics, logger

_HEADERS = {b"cache-control": b"no-store", b"x-content-type-options": b"nosniff"}
_PUBLIC_BYTES = 16_384
"""Enough to sign in."""
_METHODS = frozenset(HTTPMethod)
_PROBES = ("/healthz", "/readyz", "/metrics")


class _Body:
    """A request's body as it arrives, held to the limits of the caller's tenant."""

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self._scope, self._receive = scope, receive
        self._allowance: Allowance | None = None
        self._size = 0

    async def __call__(self) -> Message:
        scope = self._scope
        # A route finds its caller before it reads the body.
        caller = scope.get("caller")
        limit = caller.limits.body_bytes if caller else _PUBLIC_BYTES
        if not self._size:
            limits.check_size(int(Headers(scope=scope).get("content-length", 0)), limit)
        message = await self._receive()
        size = len(message.get("body", b""))
        limits.check_size(self._size + size, limit)
        if caller:
            self._allowance = self._allowance or caller.served.allowance
            self._allowance.hold(size)
        self._size += size
        return message

    def release(self) -> None:
        if self._allowance:
            self._allowance.release(self._size)


class Edge:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, request, status, seconds = time.perf_counter(), secrets.token_hex(8), 0, 0.0

        async def answer(message: Message) -> None:
            nonlocal status, seconds
            if message["type"] == "http.response.start":
                status, seconds, own = message["status"], time.perf_counter() - start, message.get("headers", [])
                given = {name for name, _ in own}
                usual = [header for header in _HEADERS.items() if header[0] not in given]
                message["headers"] = [*own, *usual, (b"x-request-id", request.encode())]
            await send(message)

        body = _Body(scope, receive)
        self._metrics.open += 1
        try:
            await self._app(scope, body, answer)
        except Exception as error:  # noqa: BLE001 (The server would log its text.)
            scope["error"] = error
            if not status:
                problem = Problem.of(error)
                refusal = otlp.refusal(Request(scope), problem) if scope["path"] in otlp.PATHS else problem.response()
                await refusal(scope, receive, answer)
        finally:
            body.release()
            self._metrics.open -= 1
            failure = scope["error"].error if isinstance(scope.get("error"), Problem) else scope.get("error")
            if isinstance(failure, RestoredError) and (caller := scope.get("caller")):
                caller.served.log.refusal = failure
            self._record(scope, request, status, seconds, failure)

    def _record(self, scope: Scope, request: str, status: int, seconds: float, error: Exception | None) -> None:
        route = getattr(scope.get("route"), "path", "unknown")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self._metrics.answered(method, route, status, seconds)
        level = logging.ERROR if status >= 500 else logging.DEBUG if route in _PROBES else logging.INFO
        if logger.isEnabledFor(level):
            fields = {"id": request, "method": method, "route": route, "status": status, "ms": round(seconds * 1000, 1)}
            if caller := scope.get("caller"):
                fields |= {"tenant": caller.tenant, "actor": caller.holder.credential.subject}
            if error:
                fields |= {"error": type(error).__name__} if 400 <= status < 500 else telemetry.about(error)
            telemetry.log(level, "request", fields)
