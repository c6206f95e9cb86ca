"""The service as an ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import cache
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from cenotaph.home import Home
from cenotaph.service import access, api, console, description, otlp, probes, signin
from cenotaph.service.admission import Regulars
from cenotaph.service.chores import Chores
from cenotaph.service.edge import Edge
from cenotaph.service.replica import Replica
from cenotaph.service.telemetry import Metrics


async def _pass_on(_: Request, error: Exception) -> Response:
    """The edge answers every error, FastAPI's own too."""
    raise error


def create_app(home: str | Path | Home = ".cenotaph") -> FastAPI:
    """Raises: InputError: The settings are wrong."""
    replica, metrics = Replica(home if isinstance(home, Home) else Home.open(home)), Metrics()
    chores = Chores(replica, metrics)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(replica):
            chores.start()
            yield
            chores.stop()

    app = FastAPI(
        title="Cenotaph",
        version=version("cenotaph"),
        lifespan=lifespan,
        # These pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        # It would hand paths and exceptions' text to any OpenTelemetry provider in the process.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.replica, app.state.metrics, app.state.chores = replica, metrics, chores
    app.state.regulars = Regulars()
    for module in (otlp, probes, signin, console):
        app.include_router(module.router)
    app.add_route("/", lambda _: RedirectResponse(access.CONSOLE), ["GET"], include_in_schema=False)
    app.openapi = cache(lambda: description.describe(app))  # type: ignore[method-assign]
    app.add_exception_handler(HTTPException, _pass_on)
    app.add_middleware(api.Api)
    app.add_middleware(Edge, metrics=metrics)
    return app
