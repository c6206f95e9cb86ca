"""The HTTP API. `cenotaph.client` describes each operation, and its route and schema are made from that."""

from fastapi import APIRouter
from starlette.responses import Response

from cenotaph.client.operations import OPERATIONS
from cenotaph.service.api import appending, intents, live, others, reading  # noqa: F401 - they register handlers
from cenotaph.service.api.describing import Description
from cenotaph.service.api.routing import PREFIX, endpoint

router = APIRouter(prefix=PREFIX, default_response_class=Response)

_description = Description(OPERATIONS)
SCHEMAS = _description.schemas
"""What the routes' descriptions refer to."""

for _operation in OPERATIONS:
    router.add_api_route(
        _operation.path,
        live.listen if _operation.file == live.EVENT_STREAM else endpoint(_operation),
        methods=[_operation.method],
        **_description.route(_operation),
    )
