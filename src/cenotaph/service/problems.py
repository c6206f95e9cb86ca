"""Errors as RFC 9457 problem documents. None repeats anything that the caller sent."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from uuid import UUID

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from cenotaph import errors
from cenotaph.errors import CenotaphError

MEDIA_TYPE = "application/problem+json"

_STATUS: dict[type, int] = {
    errors.AuthenticationError: 401,
    errors.ForbiddenError: 403,
    errors.DeniedError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.VerificationError: 409,
    errors.SubjectErasedError: 410,
    errors.TooLargeError: 413,
    errors.InputError: 422,
    errors.SchemaError: 422,
    errors.RateLimitedError: 429,
    errors.CorruptError: 500,
    errors.UnavailableError: 503,
    errors.RestoredError: 503,
    CenotaphError: 500,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}

# The library's own messages name hosts and mounts, which are the operator's business.
_OUTAGES: dict[type, str] = {
    errors.DatabaseUnavailableError: "the service's database is unavailable: try again",
    errors.KeyServiceUnavailableError: "the service's key store is unavailable: try again",
}
_REFUSED = "the database or the key store refuses the service's own credentials: tell its operator"


class Document(BaseModel):
    """An RFC 9457 problem."""

    type: str
    title: str
    status: int
    detail: str
    error: str = Field(description="The name of the class in `cenotaph.errors`.")
    expected: int | None = None
    actual: int | None = None
    why: str | None = None
    intent: UUID | None = None
    cause: str | None = None
    position: int | None = None


class Problem(HTTPException):
    """An error, with the status and headers of its answer."""

    def __init__(self, error: CenotaphError, status: int | None = None, headers: Mapping[str, str] = {}) -> None:
        status = status or next(_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS)
        super().__init__(status, _OUTAGES.get(type(error), str(error)), _HEADERS.get(status, {}) | dict(headers))
        self.error, self.title = error, HTTPStatus(status).phrase

    @classmethod
    def of(cls, error: Exception) -> "Problem":
        match error:
            case Problem():
                return error
            case HTTPException():
                kind = errors.NotFoundError if error.status_code == 404 else errors.InputError
                return cls(kind(HTTPStatus(error.status_code).description), error.status_code, error.headers or {})
            case ClientDisconnect():
                return cls(errors.InputError("the request was cut off"), 400)
            case CenotaphError() if type(error) is errors.AccessDeniedError:
                return cls(errors.UnavailableError(_REFUSED))
            case CenotaphError():
                return cls(error)
        return cls(CenotaphError("the service met a fault of its own, which is in its log"))

    def response(self) -> Response:
        name = next(kind.__name__ for kind in type(self.error).__mro__ if kind.__module__ == errors.__name__)
        document = {
            "type": f"urn:cenotaph:error:{name}",
            "title": self.title,
            "status": self.status_code,
            "detail": self.detail,
            "error": name,
            **{
                key: value
                for key, value in vars(self.error).items()
                if key in Document.model_fields and value is not None
            },
        }
        return Response(json.dumps(document, default=str), self.status_code, self.headers, MEDIA_TYPE)
