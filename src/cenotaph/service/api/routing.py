"""From an operation to its route. Unless it has a handler of its own, it calls the library's method of its name."""

import inspect
import json
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from operator import attrgetter
from typing import IO, Annotated, Any, NamedTuple, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from cenotaph.client import wire
from cenotaph.client.events import Strict
from cenotaph.client.operations import JSON, RESULT_HEADER, TEXT, Operation, misnamed
from cenotaph.errors import InputError
from cenotaph.governance.evidence import Proposal
from cenotaph.service import visibility
from cenotaph.service.access import Caller, Needs
from cenotaph.service.limits import check_depth

F = TypeVar("F", bound=Callable[..., Any])

PREFIX = "/v1/tenants/{tenant}"

_NUMBER = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_INTENT = Annotated[str, msgspec.Meta(pattern="^[0-9A-Fa-f-]{1,36}$", description="The intent's id, or its position.")]

_QUOTING = re.compile(r"(Object contains unknown field|Invalid (?:enum )?value) (.*?)( - at `\$[\w.\[\]]*`)?", re.S)

_handlers: dict[Operation, Callable[..., Any]] = {}


class Download(NamedTuple):
    file: IO[bytes]
    result: Any


def serves(operation: Operation) -> Callable[[F], F]:
    """A handler takes the caller, the body if there is one, and the path's parameters. It may be a coroutine."""

    def register(handler: F) -> F:
        _handlers[operation] = handler
        return handler

    return register


def parameter_type(name: str) -> Any:
    return _INTENT if name == "intent" else _NUMBER


def _call_library(operation: Operation, caller: Caller, asked: msgspec.Struct | None = None, **path: Any) -> Any:
    given = msgspec.structs.asdict(asked) if asked else {}
    acting = {operation.actor: caller.actor} if operation.actor else {}
    return attrgetter(operation.name)(caller.store)(**given, **path, **acting, **operation.fixed)


def parse(request: Request, caller: Caller, body: bytes, kind: Any) -> Any:
    """The body, or the query of a GET."""
    try:
        if request.method != "POST":
            query = request.query_params
            given = {name: values if len(values := query.getlist(name)) > 1 else values[0] for name in query}
            return msgspec.convert(given, kind, strict=False)
        if request.scope["query_string"]:
            raise InputError("this takes its arguments as JSON in the body, and none in the URL")
        check_depth(body, caller.limits.depth)
        return wire.loads(body or b"{}", kind)
    except msgspec.ValidationError as error:
        raise InputError(f"the request is not as described: {_unquoted(str(error))}") from None
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(f"the request is not JSON, at line {error.lineno}, column {error.colno}") from None
    except (ValueError, RecursionError):
        raise InputError("the request is not one JSON value in UTF-8, or is beyond the limits") from None


def _unquoted(message: str) -> str:
    """An error repeats nothing that was sent, but for what can only be a slip in a member's name."""
    if match := _QUOTING.fullmatch(message):
        what, quoted, where = match.groups("")
        return message if re.fullmatch("`[a-z][a-zA-Z_]{0,31}`", quoted) else what + where
    return message


def _path(request: Request, operation: Operation) -> dict[str, Any]:
    found = {}
    for name in operation.parameters:
        try:
            found[name] = msgspec.convert(request.path_params[name], parameter_type(name), strict=False)
        except msgspec.ValidationError:
            raise misnamed(name) from None
    return found


def _respond(request: Request, operation: Operation, caller: Caller, result: Any) -> Response:
    if isinstance(result, Download):
        headers = {RESULT_HEADER: operation.summarise(result.result), "Content-Length": str(result.file.seek(0, 2))}
        return StreamingResponse(_chunks(result.file), headers=headers, media_type=operation.file)
    if operation.gives is None:
        return Response(status_code=204)
    if operation.shows:
        _record_read(caller, operation.shows, result, _path(request, operation))
    return Response(operation.encode(result), media_type=TEXT if operation.textual else JSON)


def _record_read(caller: Caller, what: str, result: Any, path: dict[str, Any]) -> None:
    """It is at the positions of the things shown, or if they have none, at any that the path gives."""
    listed = result if isinstance(result, list) else [result]
    if shown := [each for each in listed if not isinstance(each, Proposal) or visibility.is_personal(caller, each)]:
        positions = [at for each in shown if (at := getattr(each, "number", 0) or getattr(each, "position", 0))]
        caller.record_read(what, positions or path.values())


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with closing(file):
        file.seek(0)
        while chunk := file.read(2**20):
            yield chunk


class Endpoint:
    """An operation as an ASGI application. The edge answers what it raises."""

    def __init__(self, operation: Operation) -> None:
        self.needs, self.operation = Needs(tuple(operation.needs.split())), operation
        self._handler = _handlers.get(operation) or partial(_call_library, operation)
        self._waits = inspect.iscoroutinefunction(self._handler)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        caller = await self.needs(request)
        body = await request.body() if scope["method"] == "POST" else b""
        response = await self.answer(request, caller, body)
        await response(scope, receive, send)

    async def answer(self, request: Request, caller: Caller, body: bytes) -> Response:
        it = self.operation

        def start() -> Any:
            asked = parse(request, caller, body, it.takes or Strict)
            return self._handler(caller, *([asked] if it.takes else []), **_path(request, it))

        if self._waits:
            # Here `start` only makes the coroutine, which then waits without a thread.
            return await caller.run(_respond, request, it, caller, await (await caller.run(start)))
        return await caller.run(lambda: _respond(request, it, caller, start()), slow=it if it.slow else None)
