"""Legal holds."""

from typing import Any

from fastapi import Response

from cenotaph.errors import InputError, NotFoundError
from cenotaph.service.console.pages import PAGE_SIZE, Number, Officer, Start, paged, routes, slow
from cenotaph.service.console.subjects import identifier_of

router = routes("/{tenant}/holds")


@router.get("")
def listing(page: Officer, start: Start = 0) -> Response:
    holds = page.caller.store.governance.holds(after=start, limit=PAGE_SIZE + 1)
    found = paged(holds, start, lambda each: each.position)
    page.read("holds", [each.position for each in found.items])
    return page.show("holds", found=found)


@router.get("/new")
def new(page: Officer, subject: Start = 0) -> Response:
    name = identifier_of(page.caller.store, subject) if subject else ""
    page.read("subjects", [subject] if subject else [])
    return page.show("hold_new", name=name)


@router.post("/new")
def place(page: Officer) -> Response:
    def work() -> Response:
        on, purpose = page.field("on"), page.field("purpose") or None
        if on not in ("subject", "stream", "purpose", "resource") or (purpose and on != "subject"):
            raise InputError("a hold is on a person, a stream, a purpose or a resource, or on one purpose of a person")
        terms: dict[str, Any] = {"purpose": purpose, on: page.field("name"), "review": page.day("review")}
        hold = page.caller.store.governance.place_hold(**terms, reason=page.field("reason"), actor=page.caller.actor)
        return page.go("holds", hold, done="placed")

    return page.act(work, lambda: new(page))


@router.get("/{number}")
def one(page: Officer, number: Number) -> Response:
    for hold in page.caller.store.governance.holds(after=number - 1, limit=1):
        if hold.position == number:
            page.read("holds", [number])
            return page.show("hold", it=hold)
    raise NotFoundError("there is no such hold, or it was released")


@router.post("/{number}")
@slow
def release(page: Officer, number: Number) -> Response:
    def work() -> Response:
        page.caller.store.governance.release_hold(number, reason=page.field("reason"), actor=page.caller.actor)
        return page.go("holds", done="released")

    return page.act(work, lambda: one(page, number))
