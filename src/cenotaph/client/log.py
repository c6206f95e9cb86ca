"""The operations on the log itself."""

from typing import Annotated

from msgspec import Meta, Struct

from cenotaph.client.events import Code, NewEvent, Number, Receipt, Strict
from cenotaph.client.operations import Operation
from cenotaph.client.recorded import Recorded
from cenotaph.client.wire import Time
from cenotaph.log.events import StreamInfo, type_names
from cenotaph.log.selection import Query

PAGE_EVENTS = 512
LONGEST_WAIT_SECONDS = 30
BOUNDS = ("before", "since", "until", "backwards", "control")
"""What a `Read` adds to its topics, and shares with the log's own query."""

Seconds = Annotated[float, Meta(ge=0, le=LONGEST_WAIT_SECONDS)]
Stream = Annotated[str, Meta(description="A name, or `#12` for the stream with that number.", examples=["chat-1"])]


class Append(Strict):
    """`expected_version` is the number of events that the stream must hold. No tombstone may follow `derived_at`."""

    stream: Stream
    events: list[NewEvent]
    expected_version: int | None = None
    derived_at: int | None = None


class Appends(Strict):
    appends: list[Append]


class Topics(Strict, kw_only=True):
    """With `raw`, events come as they are stored, and the service's upcasters are not applied."""

    stream: Stream | None = None
    subject: str | None = None
    type: str | list[str] | None = None
    correlation_id: str | None = None
    after: Number = 0
    raw: bool = False

    def query(self) -> Query:
        return Query(self.stream, self.after, None, self.subject, type_names(self.type), self.correlation_id)


class Read(Topics, kw_only=True):
    """`after` and `before` are versions if there is a stream, and otherwise positions. Neither is included.

    `control` includes control records, such as tombstones. `positions` asks for just those records.
    """

    before: Number | None = None
    since: Time | None = None
    until: Time | None = None
    backwards: bool = False
    limit: Number | None = None
    control: bool = False
    positions: Annotated[list[Number], Meta(max_length=PAGE_EVENTS)] | None = None


class Listen(Strict, kw_only=True):
    """The filters that name nobody, and so may go in a URL."""

    type: list[Code] | Code | None = None
    after: Number = 0
    raw: bool = False


class Browse(Listen, kw_only=True):
    before: Number | None = None
    backwards: bool = False
    limit: Number | None = None
    control: bool = False


class Follow(Topics, kw_only=True):
    """`after` is a position, even with a stream. If there is nothing new, the answer waits for up to `wait` seconds."""

    wait: Seconds = 0


class Page(Struct):
    """`next` is the request for the rest, or null at the end. A page can be short or empty and still have one.

    While the head's `generation` equals this one, nothing in the page has been erased, restricted or corrected.
    """

    events: list[Recorded]
    next: Read | None
    generation: int
    stream_number: int | None


class Changes(Struct):
    """All up to `position` has been given, so that is the next `after`. `more` is whether the log goes further."""

    events: list[Recorded]
    position: int
    more: bool
    generation: int


class Head(Struct):
    """`position` is the end of the log. `generation` grows with every record that could change what is read."""

    position: int
    generation: int


class Find(Strict):
    """`reference` is an event's id, or its position."""

    reference: str | int
    raw: bool = False


class Named(Strict):
    stream: Stream


class After(Strict):
    after: Number = 0


APPEND = Operation(
    "append",
    "POST /events",
    "append",
    "Add events to a stream, all or none. They are durable when this answers. Give each event a new UUID as its `id`, "
    "and the request can be repeated safely: what is already recorded with the same content is not added again.",
    Append,
    Receipt,
    safe=True,  # The client gives every event an id.
)
APPEND_MANY = Operation(
    "append_many",
    "POST /events/batch",
    "append",
    "Add events to several streams in one transaction.",
    Appends,
    list[Receipt],
    safe=True,
)
READ = Operation(
    "read",
    "POST /events/read",
    "read",
    "Read a page of one stream, or of the whole log. Post the answer's `next` until it is null.",
    Read,
    Page,
    safe=True,
)
BROWSE = Operation(
    "browse",
    "GET /events",
    "read",
    "Read a page of the whole log. For the rest, post the answer's `next` to `/events/read`.",
    Browse,
    Page,
)
FOLLOW = Operation(
    "follow",
    "POST /events/changes",
    "read",
    "Follow the log by long polling. Tombstones come whatever the filters.",
    Follow,
    Changes,
    safe=True,
)
FIND = Operation("event", "POST /events/find", "read", "Get one event.", Find, Recorded, safe=True)
CHANGED = Operation(
    "changed_by",
    "GET /events/{position}/changed",
    "read",
    "List the positions of the events that a tombstone took something from, or changed.",
    None,
    list[int],
    member="positions",
    slow=True,
)
HEAD = Operation("head", "GET /head", "", "Show where the log ends.", None, Head)
STREAMS = Operation(
    "streams",
    "GET /streams",
    "read",
    f"List the streams. A page has {PAGE_EVENTS}, in the order of their numbers. The last one's is the next `after`.",
    After,
    list[StreamInfo],
    shows="streams",
)
VERSION = Operation(
    "version",
    "POST /streams/version",
    "append read",
    "Count a stream's events.",
    Named,
    int,
    member="version",
    safe=True,
)
