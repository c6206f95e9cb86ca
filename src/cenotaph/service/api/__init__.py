"""The HTTP API. `cenotaph.client` describes each operation, and its route and schema are made from that."""

from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from cenotaph.client.operations import OPERATIONS
from cenotaph.service.api import appending, intents, live, others, reading  # noqa: F401 - they register handlers
from cenotaph.service.api.routing import PREFIX, Endpoint

ROUTES = [
    Route(PREFIX + it.path, (live.Stream if it.file == live.EVENT_STREAM else Endpoint)(it), methods=[it.method])
    for it in OPERATIONS
]


class Api:
    """It takes its requests before FastAPI's router does, whose dependencies and validation it has no use for."""

    def __init__(self, app: ASGIApp) -> None:
        # Behind a proxy that ends TLS, a redirect would lead to http://.
        self._own = Router(ROUTES, redirect_slashes=False)
        self._others, self._prefix = app, PREFIX.partition("{")[0]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._own if scope.get("path", "").startswith(self._prefix) else self._others)(scope, receive, send)
