"""Signing in and out, each role's first page, and the static files."""

from typing import Annotated

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from cenotaph.errors import AuthenticationError, NotFoundError
from cenotaph.service import signin
from cenotaph.service.access import PUBLIC, identify
from cenotaph.service.console.pages import Page, routes, visitor
from cenotaph.service.console.rendering import ASSETS, asset, render

Anyone = Annotated[Page, visitor()]

router = routes()


@router.get("/static/{name}", dependencies=[PUBLIC])
async def static(name: str) -> Response:
    if name not in ASSETS:
        raise NotFoundError("there is no such file")
    return Response(asset(name), media_type=ASSETS[name], headers={"Cache-Control": "max-age=31536000, immutable"})


@router.get("", dependencies=[PUBLIC])
@router.get("/", dependencies=[PUBLIC])
async def door(request: Request) -> Response:
    """Whoever is not signed in goes to do so, as from every page."""
    return RedirectResponse(f"/console/{(await identify(request)).tenant}/", 303)


def _sign_in_page(request: Request, status: int, error: str | None) -> Response:
    ended = "ended" in request.query_params
    return render("sign_in", status, oidc=signin.offers_oidc(request), error=error, ended=ended)


@router.get("/sign-in", dependencies=[PUBLIC])
async def sign_in_page(request: Request) -> Response:
    failed = "failed" in request.query_params
    return _sign_in_page(request, 200, "your identity provider did not sign you in" if failed else None)


@router.post("/sign-in", dependencies=[PUBLIC])
async def sign_in(request: Request) -> Response:
    form = await request.form(max_files=0)
    try:
        return await signin.with_token(request, str(form.get("token", "")).strip())
    except AuthenticationError as error:
        return _sign_in_page(request, 401, str(error))


@router.post("/{tenant}/sign-out")
async def sign_out(request: Request, _: Anyone) -> Response:
    return await signin.out(request)


@router.get("/{tenant}/")
def landing(page: Anyone) -> Response:
    for section in page.sections():
        return page.go(section.path)
    return page.show("no_pages")


@router.get("/{tenant}/{_rest:path}")
async def missing(_: Anyone) -> Response:
    raise NotFoundError("there is no such page")
