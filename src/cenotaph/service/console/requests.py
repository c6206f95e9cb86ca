"""The officer's queue of requests."""

from typing import Any, Literal

from fastapi import Response

from cenotaph.errors import InputError
from cenotaph.service.console.pages import PAGE_SIZE, Number, Officer, Start, paged, routes
from cenotaph.service.console.subjects import number_of

router = routes("/{tenant}/requests")


@router.get("")
def queue(page: Officer, show: Literal["open", "all"] = "open", start: Start = 0) -> Response:
    register = page.caller.store.privacy.requests
    deadlines = register.deadlines()
    if show == "open":
        listed = [register.get(each.number) for each in deadlines[start : start + PAGE_SIZE + 1]]
        found = paged(listed, start, lambda _: start + PAGE_SIZE)
    else:
        found = paged(register.latest(start, PAGE_SIZE + 1), start, lambda each: each.number)
    page.read("requests", [each.number for each in found.items])
    return page.show("requests", found=found, show=show, dues=[each.due for each in deadlines])


@router.get("/new")
def new(page: Officer) -> Response:
    return page.show("request_new")


@router.post("/new")
def record(page: Officer) -> Response:
    def work() -> Response:
        terms: dict[str, Any] = {name: page.field(name) for name in ("right", "subject", "regime")}
        opened = page.caller.store.privacy.requests.open(
            **terms, received=page.day("received"), note=page.field("note") or None, actor=page.caller.actor
        )
        return page.go("requests", opened.number, done="opened")

    return page.act(work, lambda: new(page))


@router.get("/{number}")
def one(page: Officer, number: Number) -> Response:
    store = page.caller.store
    request = store.privacy.requests.get(number)
    name = request.subject if isinstance(request.subject, str) else None
    nothing_held = name and not request.closed and not any(store.read_all(subject=name, limit=1, raw=True))
    page.read("requests", [number])
    return page.show("request", it=request, subject=name and number_of(store, name), nothing_held=nothing_held)


@router.post("/{number}")
def answer(page: Officer, number: Number) -> Response:
    def work() -> Response:
        register, reason, actor = page.caller.store.privacy.requests, page.field("reason"), page.caller.actor
        match page.field("answer"):
            case "complete":
                register.complete(number, note=reason or None, actor=actor)
            case "extend":
                register.extend(number, reason=reason, actor=actor)
            case "refuse":
                register.refuse(number, grounds=page.field("grounds"), reason=reason, actor=actor)
            case _:
                raise InputError("choose whether to complete, extend or refuse it")
        return page.go("requests", number, done="answered")

    return page.act(work, lambda: one(page, number))
