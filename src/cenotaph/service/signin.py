"""Signing in to the console, and out. The console has the pages."""

import secrets
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from anyio.to_thread import run_sync
from fastapi import APIRouter, Request
from starlette.responses import RedirectResponse, Response

from cenotaph.errors import AuthenticationError, CenotaphError, NotFoundError
from cenotaph.governance.credentials import PREFIX, UNKNOWN
from cenotaph.service import access, sessions
from cenotaph.service.access import CONSOLE, Caller
from cenotaph.service.admission import Admission
from cenotaph.service.oidc import Provider
from cenotaph.service.replica import Replica
from cenotaph.service.settings import LOOPBACK

router = APIRouter(prefix=f"{CONSOLE}/oidc", dependencies=[access.PUBLIC], include_in_schema=False)

_PAGE = f"{CONSOLE}/sign-in"
_ATTEMPT = "cenotaph_login"
_ATTEMPT_SECONDS = 600


class _Attempt(NamedTuple):
    """The browser keeps these in a cookie, so that any replica can finish a login."""

    state: str
    nonce: str
    verifier: str


def _base(request: Request) -> str:
    return (Replica.of(request).settings.url or str(request.base_url)).rstrip("/")


def _keep(request: Request, response: Response, name: str, value: str, seconds: int) -> Response:
    secure = _base(request).startswith("https:") or request.url.hostname not in LOOPBACK
    response.set_cookie(name, value, seconds, path=CONSOLE, secure=secure, httponly=True, samesite="lax")
    return response


def _enter(request: Request, caller: Caller, seconds: int) -> Response:
    cookie = sessions.begin(caller.served.log, caller.holder.credential, seconds)
    response = RedirectResponse(f"{CONSOLE}/{caller.tenant}/", 303)
    return _keep(request, response, sessions.COOKIE, cookie, seconds)


async def with_token(request: Request, token: str) -> Response:
    """The session ends with the token, if that is sooner."""
    access.require_same_site(request)
    if not token.startswith(PREFIX):
        raise AuthenticationError(UNKNOWN)
    caller = Caller(await Admission.of_token(Replica.of(request), token))
    caller.served.allowance.take()
    return await caller.run(_enter, request, caller, sessions.SECONDS)


async def out(request: Request) -> Response:
    """End the session on every replica, and so also for anyone who copied the cookie."""
    access.require_same_site(request)
    with suppress(AuthenticationError):
        caller = await access.identify(request)
        await caller.run(caller.served.spent.spend, caller.csrf.encode(), sessions.SECONDS)
    return _keep(request, RedirectResponse(_PAGE, 303), sessions.COOKIE, "", 0)


def offers_oidc(request: Request) -> bool:
    oidc = Replica.of(request).settings.oidc
    return bool(oidc and oidc.client_id)


def _provider(request: Request) -> tuple[Provider, str]:
    """With the address that it sends people back to."""
    provider = Replica.of(request).provider
    if provider is None or not offers_oidc(request):
        raise NotFoundError("this service has no identity provider for its console")
    return provider, f"{_base(request)}{router.prefix}/callback"


def _failed(request: Request, error: CenotaphError) -> Response:
    request.scope["error"] = error
    return RedirectResponse(f"{_PAGE}?failed=1", 303)


@router.get("/start")
def start(request: Request) -> Response:
    provider, back = _provider(request)
    attempt = _Attempt(*(secrets.token_urlsafe(32) for _ in _Attempt._fields))
    try:
        response = RedirectResponse(provider.login_url(back, *attempt), 303)
    except CenotaphError as error:
        return _failed(request, error)
    return _keep(request, response, _ATTEMPT, ".".join(attempt), _ATTEMPT_SECONDS)


@router.get("/callback")
async def callback(request: Request, code: str = "", state: str = "") -> Response:
    replica, (provider, back) = Replica.of(request), _provider(request)
    kept = request.cookies.get(_ATTEMPT, "").split(".")
    try:
        if not (code and state and len(kept) == len(_Attempt._fields) and (attempt := _Attempt(*kept)).state == state):
            raise AuthenticationError("this browser did not start the login, or the provider refused it")
        login = partial(provider.login, code, back, attempt.nonce, attempt.verifier)
        caller = Caller(await Admission.of_claims(replica, await run_sync(login, limiter=replica.provider_threads)))
        response = await caller.run(_enter, request, caller, provider.settings.session_seconds)
    except CenotaphError as error:
        response = _failed(request, error)
    return _keep(request, response, _ATTEMPT, "", 0)
