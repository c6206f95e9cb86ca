"""What all pages share: who is looking, their form, acting once, paging, and errors as pages."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial, wraps
from inspect import iscoroutinefunction
from typing import Annotated, Any, Generic, NamedTuple, TypeVar
from uuid import UUID, uuid4

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute

from cenotaph import errors
from cenotaph.service.access import Caller, needs
from cenotaph.service.console.rendering import HEADERS, render
from cenotaph.service.problems import Problem

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Response])

PAGE_SIZE = 25
Number = Annotated[int, Path(ge=1, le=2**62)]
Start = Annotated[int, Query(ge=0, le=2**62)]
"""Where a page of a list begins. Zero is the first page."""


class Section(NamedTuple):
    group: str
    path: str
    permission: str


# A person lands on the first that they may see.
SECTIONS = (
    *(Section("Privacy", path, "privacy") for path in ("requests", "subjects", "erasures", "holds")),
    Section("Oversight", "approvals", "approve"),
    Section("Oversight", "runs", "read"),
    *(Section("Audit", path, "audit") for path in ("verification", "evidence")),
)
_DONE = {
    "opened": "The request is recorded.",
    "answered": "The answer is recorded.",
    "link": "The identifiers are linked.",
    "restrict": "Processing is restricted.",
    "unrestrict": "The restriction is lifted.",
    "placed": "The hold is in force.",
    "released": "The hold is released.",
    "withdrawn": "It is withdrawn.",
    "decided": "Your decision is recorded.",
}
_TITLES = {
    403: "You cannot do this",
    404: "Not found",
    409: "Nothing was changed",
    413: "That is too large",
    422: "That could not be read",
    429: "Too many requests",
    503: "Temporarily unavailable",
}
_CORRECTABLE = (
    errors.InputError,
    errors.NotFoundError,
    errors.ConflictError,
    errors.DeniedError,
    errors.SubjectErasedError,
)

_slow: set[Callable[..., Response]] = set()


@dataclass(slots=True)
class Page:
    caller: Caller
    form: dict[str, str]
    section: str = ""
    done: str | None = None
    """What the action that led here did."""
    error: str | None = None

    def sections(self) -> list[Section]:
        return [each for each in SECTIONS if self.caller.may(each.permission)]

    def url(self, *path: object) -> str:
        return "/".join(("/console", self.caller.tenant, *map(str, path)))

    def show(self, template: str, /, **values: Any) -> Response:
        return render(template, page=self, **values)

    def go(self, *path: object, done: str | None = None) -> Response:
        return RedirectResponse(self.url(*path) + (f"?done={done}" if done else ""), 303)

    def read(self, what: str, positions: Sequence[int]) -> None:
        """Put on the record that the person is about to see what these records hold."""
        if positions:
            self.caller.record_read(what, positions)

    def guards(self) -> dict[str, object]:
        """The hidden fields of every form."""
        return {"csrf": self.caller.csrf, "once": uuid4()}

    def field(self, name: str) -> str:
        return self.form.get(name, "").strip()

    def day(self, name: str) -> date | None:
        try:
            return date.fromisoformat(self.field(name)) if self.field(name) else None
        except ValueError:
            raise errors.InputError("write the date as 2027-01-31") from None

    def attempt(self, work: Callable[[], Response], form: Callable[[], Response]) -> Response:
        """If the person can put a failure right, they get their form back as they filled it in."""
        try:
            return work()
        except errors.ApprovalPendingError as pending:
            return self.go("erasures/operations", pending.intent)
        except _CORRECTABLE as error:
            self.error = error.why if isinstance(error, errors.DeniedError) else str(error)
            response = form()
            response.status_code = Problem.of(error).status_code
            return response

    def act(self, work: Callable[[], Response], form: Callable[[], Response]) -> Response:
        """`attempt`, unless this very form was sent before, to any replica."""
        try:
            once = UUID(self.field("once"))
        except ValueError:
            raise errors.InputError("the form is incomplete: load it again") from None
        if not self.caller.once(once):
            detail = "It was not carried out a second time. Look at the result before you fill it in again"
            return render("problem", 409, page=self, tone="info", title="This form was sent already", detail=detail)
        return self.attempt(work, form)


def visitor(*permissions: str) -> Any:
    """The dependency that gives a route its `Page`."""

    async def page(request: Request, caller: Caller = needs(*permissions)) -> Page:  # noqa: B008
        sent = await request.form(max_files=0) if request.method == "POST" else {}
        # Browsers send every line break as CRLF.
        form = {name: str(value).replace("\r\n", "\n") for name, value in sent.items()}
        section = request.url.path.partition(f"/console/{caller.tenant}/")[2].partition("/")[0]
        made = request.state.page = Page(caller, form, done=_DONE.get(request.query_params.get("done", "")))
        made.section = next((each.path for each in SECTIONS if each.path == section), "")
        return made

    return Depends(page)


Officer = Annotated[Page, visitor("privacy")]


class Slice(NamedTuple, Generic[T]):
    items: Sequence[T]
    start: int
    next: int | None


def paged(found: Iterable[T], start: int, cursor: Callable[[T], int]) -> Slice[T]:
    """`found` has one item more than a page, if there is a next one."""
    items = list(found)
    return Slice(items[:PAGE_SIZE], start, cursor(items[PAGE_SIZE - 1]) if len(items) > PAGE_SIZE else None)


def _problem(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = errors.NotFoundError("there is no such page")
    problem = Problem.of(error)
    request.scope["error"] = error
    if problem.status_code == 401:
        return RedirectResponse("/console/sign-in" + "?ended=1" * (request.method == "POST"), 303)
    status, caller = problem.status_code, request.scope.get("caller")
    page = getattr(request.state, "page", caller and Page(caller, {}))
    title, tone = _TITLES.get(status, "Something went wrong"), "bad" if status >= 500 else "warn"
    response = render("problem", status, page=page, tone=tone, title=title, detail=problem.detail)
    response.headers.update(problem.headers or {})
    return response


def slow(handler: F) -> F:
    """Mark a page that can take longer as the log grows."""
    _slow.add(handler)
    return handler


def _in_turn(handler: Callable[..., Response]) -> Callable[..., Any]:
    @wraps(handler)
    async def waiting(page: Page, **given: Any) -> Response:
        return await page.caller.run(partial(handler, page, **given), slow=handler if handler in _slow else None)

    return waiting


class _Route(APIRoute):
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint if iscoroutinefunction(endpoint) else _in_turn(endpoint), **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                response = await handle(request)
            except Exception as error:  # noqa: BLE001 - a person gets a page, and the log gets the fault
                response = _problem(request, error)
            for name, value in HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return answer


def routes(path: str = "") -> APIRouter:
    return APIRouter(prefix=f"/console{path}", route_class=_Route, include_in_schema=False)
