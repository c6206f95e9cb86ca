"""The OpenAPI document. What all routes have in common is added here, so that none has to repeat it."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from cenotaph.client.operations import OPERATIONS
from cenotaph.service import problems
from cenotaph.service.api.describing import Description
from cenotaph.service.api.routing import PREFIX

_TENANT = {"name": "tenant", "in": "path", "required": True, "schema": {"type": "string"}}
_PROBLEM = {
    "description": "An RFC 9457 problem.",
    "content": {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
_BEARER = {"type": "http", "scheme": "bearer", "description": "An API token, or a JWT from the identity provider."}


def describe(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    components = document.setdefault("components", {})
    components["securitySchemes"] = {"token": _BEARER}
    schemas = components.setdefault("schemas", {})
    description = Description(OPERATIONS)
    schemas |= description.schemas
    paths: dict[str, Any] = {}
    for it in OPERATIONS:
        paths.setdefault(PREFIX + it.path, {})[it.method.lower()] = description.operation(it)
    document["paths"] = paths | document["paths"]
    schemas["Problem"] = problems.Document.model_json_schema() | {"title": "Problem"}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["responses"] = {"4XX": _PROBLEM, "5XX": _PROBLEM} | operation["responses"]
            operation["security"] = [{"token": []}] if path.startswith("/v1/") else []
            if "{tenant}" in path:
                operation["parameters"] = [_TENANT, *operation["parameters"]]
    return document
