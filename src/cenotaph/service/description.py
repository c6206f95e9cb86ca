"""The OpenAPI document. What all routes have in common is added here, so that none has to repeat it."""

from collections.abc import Iterator
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from cenotaph.service import api, problems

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
    schemas |= api.SCHEMAS
    schemas["Problem"] = problems.Document.model_json_schema() | {"title": "Problem"}
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"] = {"4XX": _PROBLEM, "5XX": _PROBLEM} | operation["responses"]
            operation["security"] = [{"token": []}] if path.startswith("/v1/") else []
            if "{tenant}" in path:
                others = [each for each in operation.get("parameters", []) if each["name"] != "tenant"]
                operation["parameters"] = [_TENANT, *others]
    return document


def field_names(document: dict[str, Any]) -> frozenset[str]:
    """The names of all properties and parameters."""

    def walk(node: Any) -> Iterator[str]:
        if isinstance(node, dict):
            yield from node.get("properties", ())
            yield from (each["name"] for each in node.get("parameters", ()) if isinstance(each, dict))
        for branch in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            yield from walk(branch)

    return frozenset(walk(document))
