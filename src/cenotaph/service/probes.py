"""What an orchestrator and a scraper ask. They need no token, and name no tenant."""

from fastapi import APIRouter, Request
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import PlainTextResponse, Response

from cenotaph.errors import UnavailableError
from cenotaph.service import access
from cenotaph.service.replica import Replica

router = APIRouter(tags=["operations"], dependencies=[access.PUBLIC], default_response_class=PlainTextResponse)


@router.get("/healthz")
async def health() -> str:
    """The process answers. An outage behind it is no reason to restart it."""
    return "ok"


@router.get("/readyz")
async def readiness(request: Request) -> str:
    """The database and the key store answer, and the replica is not stopping."""
    replica = Replica.of(request)
    if replica.stopping.is_set():
        raise UnavailableError("this replica is stopping")
    if not await replica.ready():
        raise UnavailableError("this replica cannot use its database or its key store")
    return "ready"


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
