"""Running the service under uvicorn."""

import gc
import signal
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from cenotaph.errors import InputError
from cenotaph.extras import extra
from cenotaph.home import Home

with extra("service"):
    import uvicorn

    from cenotaph.service import telemetry
    from cenotaph.service.app import create_app
    from cenotaph.service.connections import IDLE_SECONDS, Connection, Connections

_GRACE_SECONDS = 20
_TICKS_A_SWEEP = 50


class Server(uvicorn.Server):
    """It listens from the moment that it is made. Port 0 takes any that is free."""

    def __init__(self, home: str | Path | Home, host: str, port: int) -> None:
        self.app = create_app(home)
        try:
            self.app.state.replica.prepare()
            self._socket = _listen(host, port)
        except BaseException:
            self.app.state.replica.close()
            raise
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        self.connections = Connections()
        protocol: Any = partial(Connection, self.connections)
        config = uvicorn.Config(
            self.app,
            http=protocol,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        super().__init__(config)

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        super().run([self._socket])

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_A_SWEEP == 0:
            self.connections.sweep()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Live streams are told first, since uvicorn waits for every open response."""
        self.app.state.replica.stopping.set()
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn would raise the signal again at the end, and an orderly stop would look like a failure."""
        self.force_exit, self.should_exit = self.should_exit and sig == signal.SIGINT, True


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {str(error.strerror).partition(' (')[0]}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    home: str | Path | Home, host: str = "127.0.0.1", port: int = 8400, ready: Callable[[str], object] | None = None
) -> None:
    """Serve until SIGTERM or SIGINT. `ready` gets the URL once connections are accepted."""
    telemetry.log_to_standard_error()
    server = Server(home, host, port)
    # What is loaded by now stays, and a batch's thousands of objects are freed without a search for cycles.
    gc.freeze()
    gc.set_threshold(20_000)
    telemetry.logger.info("listening", extra={"fields": {"url": server.url}})
    if ready:
        ready(server.url)
    server.run()
    telemetry.logger.info("stopped")
