"""Following the log: by long polling, and as server-sent events."""

from collections.abc import AsyncIterator
from time import monotonic
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from cenotaph.client import log
from cenotaph.client.events import Number
from cenotaph.client.log import Changes, Listen, Topics
from cenotaph.client.operations import Operation
from cenotaph.errors import CenotaphError, InputError
from cenotaph.service.access import Caller
from cenotaph.service.api.reading import feed, gather
from cenotaph.service.api.routing import Endpoint, parse, serves
from cenotaph.service.api.watching import Watch
from cenotaph.service.problems import Problem

EVENT_STREAM = "text/event-stream"
HEARTBEAT_SECONDS = 15


_ABOUT = (
    "Each message's `data` is an event, and tombstones come whatever the filters. Send the last `id` as "
    "`Last-Event-ID` to resume. When the token is revoked or the service stops, a `problem` message ends the stream."
)
LISTEN = Operation(
    "listen",
    "GET /events/live",
    "read",
    f"Follow the log as server-sent events. {_ABOUT}",
    Listen,
    str,
    file=EVENT_STREAM,
)
LISTEN_TO = Operation(
    "listen_to",
    "POST /events/live",
    "read",
    f"Follow a stream, a person or a correlation id as server-sent events. `after` is a position. {_ABOUT}",
    Topics,
    str,
    safe=True,
    file=EVENT_STREAM,
)


def _changes(caller: Caller, topics: Topics, after: int) -> tuple[Changes, list[int]]:
    """What follows a position, and each event's own. Time may have passed, so the caller is checked again."""
    source, query = feed(caller, raw=topics.raw), topics.query()
    end = source.log.records.size()
    # In this order, a revocation is either seen now or lies past the end, where it wakes the listener.
    caller.confirm()
    generation = source.log.last_view.generation
    if after > end:
        raise InputError(f"the log has no position {after} to start after")
    batch = gather(caller, source.with_tombstones(query, after, end) if end > after else ())
    position = batch.last.position if batch.last else end
    return Changes(batch.events, position, position < end, generation), batch.positions


@serves(log.FOLLOW)
async def follow(caller: Caller, asked: log.Follow) -> Changes:
    deadline, after = monotonic() + asked.wait, asked.after
    while True:
        changes, _ = await caller.run(_changes, caller, asked, after)
        if changes.events or (left := deadline - monotonic()) <= 0:
            return changes
        await Watch.of(caller).past(after := changes.position, left)


class Stream(Endpoint):
    async def answer(self, request: Request, caller: Caller, body: bytes) -> Response:
        def begin() -> AsyncIterator[bytes]:
            """Whatever is wrong from the start gets a status of its own."""
            topics = msgspec.convert(parse(request, caller, body, self.operation.takes), Topics, from_attributes=True)
            if resumed := request.headers.get("last-event-id"):
                try:
                    topics.after = msgspec.convert(resumed, Number, strict=False)
                except msgspec.ValidationError:
                    raise InputError("Last-Event-ID must be the id of a message, which is a position") from None
            return _messages(caller, topics, *_changes(caller, topics, topics.after))

        messages = await caller.run(begin)
        return StreamingResponse(
            () if request.method == "HEAD" else messages, headers={"X-Accel-Buffering": "no"}, media_type=EVENT_STREAM
        )


async def _messages(caller: Caller, topics: Topics, changes: Changes, positions: list[int]) -> AsyncIterator[bytes]:
    due = 0.0
    try:
        while True:
            if positions or monotonic() >= due:
                yield _framed(changes.events, positions, changes.position)
                due = monotonic() + HEARTBEAT_SECONDS
            after, more = changes.position, changes.more
            del changes  # An idle listener keeps no plaintext.
            if not more:
                await Watch.of(caller).past(after, due - monotonic())
            changes, positions = await caller.run(_changes, caller, topics, after)
    except CenotaphError as error:
        yield b"event: problem\ndata: %b\n\n" % bytes(Problem.of(error).response().body)


def _framed(events: list[Any], positions: list[int], reached: int) -> bytes:
    """Only the last piece of a split event has its position as id, so whoever resumes between two gets both."""
    ids = (at - (at == following) for at, following in zip(positions, [*positions[1:], None], strict=False))
    messages = [b"id: %d\ndata: %b\n\n" % pair for pair in zip(ids, events, strict=True)]
    # A message without data moves the listener on past what it did not ask for, and keeps the connection open.
    return b"".join(messages) + (b"" if positions[-1:] == [reached] else b"id: %d\n\n" % reached)
