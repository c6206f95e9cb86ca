"""Limits on connections. uvicorn has none on their number, nor on how long or how large a request's head may be."""

import asyncio
import os
from time import monotonic
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

IDLE_SECONDS = 75
"""Longer than load balancers keep an idle connection, so that they are the ones to close it."""

_HEAD_BYTES = 65_536
_MOST = 10_000
_OTHER_FILES = 256


class Connections:
    """One replica's. Only those on which a known caller is being served are sure to stay open."""

    def __init__(self) -> None:
        files = os.sysconf("SC_OPEN_MAX")
        self.most = min(_MOST, max(files // 2, files - _OTHER_FILES))
        self._open: dict[Connection, float] = {}
        """When each was opened, or last answered. The earliest comes first."""

    def admit(self, connection: "Connection") -> None:
        """Strangers make room for a newcomer, so that holding connections open keeps nobody out."""
        self.touch(connection)
        if len(self._open) > self.most:
            self.drop(next(each for each in self._open if not each.serving))

    def touch(self, connection: "Connection") -> None:
        self._open.pop(connection, None)
        self._open[connection] = monotonic()

    def drop(self, connection: "Connection") -> None:
        self.forget(connection)
        connection.transport.abort()

    def sweep(self) -> None:
        limit = monotonic() - IDLE_SECONDS
        for connection in [each for each, since in self._open.items() if since < limit and not each.serving]:
            self.drop(connection)

    def forget(self, connection: "Connection") -> None:
        self._open.pop(connection, None)


class Connection(HttpToolsProtocol):
    def __init__(self, among: Connections, **given: Any) -> None:
        super().__init__(**given)
        self._among = among
        self._unparsed = 0
        """How much has come of a head, or of trailers, that the parser holds until they are complete."""

    @property
    def serving(self) -> bool:
        return bool(self.cycle) and "caller" in self.cycle.scope and not self.cycle.response_complete

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._among.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._among.forget(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._unparsed > _HEAD_BYTES:
            self.send_400_response("The request's head is too large.")
        else:
            self._unparsed += len(data)
            super().data_received(data)

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        if not self.transport.is_closing():
            self._among.touch(self)
        super().on_response_complete()
