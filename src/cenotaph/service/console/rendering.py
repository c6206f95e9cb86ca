"""Templates, static files, and the headers that every answer of the console has."""

from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

from fastapi.responses import HTMLResponse, Response
from jinja2 import Environment, PackageLoader, StrictUndefined

from cenotaph.service.console import text, wording

ASSETS = {"console.css": "text/css", "console.js": "text/javascript", "mark.svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@cache
def asset(name: str) -> bytes:
    return (files(__package__) / "static" / name).read_bytes()


@cache
def _address(name: str) -> str:
    """It changes with the content, so that browsers can keep the file for good."""
    return f"/console/static/{name}?v={sha256(asset(name)).hexdigest()[:12]}"


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (
        *(text.text, text.exact, text.data, wording.day, wording.when, wording.days_left, wording.duration),
        *(wording.number, wording.counted, wording.words, wording.kind, wording.sentence, wording.tone),
        *(wording.action, wording.cause, wording.headline, wording.step, wording.terms),
    )
    templates.filters |= {each.__name__: each for each in filters}
    templates.globals |= {"asset": _address, "today": wording.today}
    templates.globals["ui"] = templates.get_template("parts.html").module
    return templates


def render(template: str, status: int = 200, /, **values: Any) -> Response:
    page = _templates().get_template(f"{template}.html").render(values)
    return HTMLResponse(page.encode("utf-8", "backslashreplace"), status)


def download(name: str, content: bytes | str) -> Response:
    """A file to save. Its name is made of numbers, since it stays in the browser's list of downloads."""
    raw = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(raw, headers=headers, media_type="application/octet-stream")
