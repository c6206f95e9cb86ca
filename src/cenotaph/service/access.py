"""The dependency by which each route declares who may use it."""

import hmac
from typing import Any
from urllib.parse import urlsplit

from fastapi import Depends, Request

from cenotaph.errors import AuthenticationError, ForbiddenError
from cenotaph.governance.declarations import PERMISSIONS
from cenotaph.log import names
from cenotaph.service import sessions
from cenotaph.service.admission import Admission, Regulars
from cenotaph.service.callers import Caller
from cenotaph.service.replica import Replica

__all__ = ["API", "CONSOLE", "PUBLIC", "Caller", "Needs", "identify", "needs", "require_same_site"]

API, CONSOLE = "/v1/", "/console"
_SAFE = ("GET", "HEAD")


async def identify(request: Request) -> Caller:
    """Authenticate, once for each request, and count it against the tenant's rate."""
    if (caller := request.scope.get("caller")) is None:
        replica, path = Replica.of(request), request.scope["path"]
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (token := token.strip()):
            regulars: Regulars = request.app.state.regulars
            # Every route under this path acts through `Caller.run`.
            if path.startswith(API) and (known := regulars.get(token)):
                caller = Caller(known, regular=True)
            else:
                regulars.add(token, admission := await Admission.of_token(replica, token))
                caller = Caller(admission)
        elif path.startswith(CONSOLE) and (cookie := request.cookies.get(sessions.COOKIE)):
            caller = Caller(await Admission.of_cookie(replica, cookie))
        else:
            raise AuthenticationError("send a token, as `Authorization: Bearer <token>`")
        request.scope["caller"] = caller
        caller.served.allowance.take()
    assert isinstance(caller, Caller)
    return caller


def require_same_site(request: Request) -> None:
    """Browsers say where a request comes from. What is no browser has no cookie that another site could ride on."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    own = (request.headers.get("host"), urlsplit(Replica.of(request).settings.url or "").netloc)
    foreign = origin and origin.partition("://")[2] not in filter(None, own)
    if site not in (None, "same-origin", "none") or (site is None and foreign):
        raise ForbiddenError("the request came from another site")


class Needs:
    def __init__(self, permissions: tuple[str, ...]) -> None:
        assert set(permissions) <= set(PERMISSIONS), permissions
        self.permissions = permissions

    async def __call__(self, request: Request) -> Caller:
        caller = await identify(request)
        if request.path_params.get("tenant", caller.tenant) != caller.tenant:
            raise ForbiddenError("the token is for another tenant")
        caller.permissions = self.permissions
        if not caller.regular:
            caller.require(*self.permissions)
        if caller.csrf and request.method not in _SAFE:
            require_same_site(request)
            given = request.headers.get("x-csrf-token") or (await request.form()).get("csrf")
            if not (isinstance(given, str) and hmac.compare_digest(names.to_bytes(given), caller.csrf.encode())):
                raise ForbiddenError("the form is not from this session: open the page again")
        return caller


def needs(*permissions: str) -> Any:
    """Any one of these permissions. With none, anyone who is signed in."""
    return Depends(Needs(permissions))


async def _public() -> None:
    """It marks a route as meant to need no token."""


PUBLIC = Depends(_public)
