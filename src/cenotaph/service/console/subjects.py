"""Looking a person up, and what the officer does short of erasing them. In an address, a person is their number."""

from io import BytesIO
from typing import Literal

from fastapi import Response

from cenotaph.errors import NotFoundError
from cenotaph.log import names
from cenotaph.privacy import people
from cenotaph.service.console.pages import Number, Officer, routes, slow
from cenotaph.service.console.rendering import download
from cenotaph.store import Store

Change = Literal["export", "link", "restrict", "unrestrict"]

router = routes("/{tenant}/subjects")


def number_of(store: Store, identifier: str) -> int | None:
    entry = (person := people.find(store.wiring().log.view(), identifier)) and person.entries.get(identifier)
    return entry.position if entry else None


def identifier_of(store: Store, number: int) -> str:
    view = store.wiring().log.view()
    name = view.name_of(number) if view.state.keys_of([number])[number] else None
    if not isinstance(name, str):
        raise NotFoundError("there is no such subject, or they have been forgotten")
    return name


@router.get("")
def search(page: Officer) -> Response:
    return page.show("subjects", absent=None)


@router.post("")
def look_up(page: Officer) -> Response:
    def work() -> Response:
        store, identifier = page.caller.store, names.subject(page.field("subject"))
        if number := number_of(store, identifier):
            return page.go("subjects", number)
        forgotten = store.wiring().log.view().forgotten([identifier])
        return page.show("subjects", absent="forgotten" if forgotten else "unknown")

    return page.attempt(work, lambda: search(page))


@router.get("/{number}")
def dossier(page: Officer, number: Number) -> Response:
    store = page.caller.store
    name = identifier_of(store, number)
    return page.show("subject", number=number, name=name, it=store.privacy.subjects.show(name, actor=page.caller.actor))


@router.get("/{number}/{change}")
def form(page: Officer, number: Number, change: Change) -> Response:
    name = identifier_of(page.caller.store, number)
    page.read("subjects", [number])
    return page.show("subject_change", number=number, name=name, change=change)


@router.post("/{number}/{change}")
@slow
def carry_out(page: Officer, number: Number, change: Change) -> Response:
    def work() -> Response:
        store, reason, actor = page.caller.store, page.field("reason"), page.caller.actor
        desk, name = store.privacy, identifier_of(store, number)
        match change:
            case "export":
                archive = BytesIO()
                desk.export(name, archive, reason=reason, actor=actor, include_shared="shared" in page.form)
                return download(f"export-{number}.zip", archive.getvalue())
            case "link":
                desk.subjects.link(name, page.field("alias"), reason=reason, actor=actor)
            case "restrict":
                desk.subjects.restrict(name, reason=reason, actor=actor)
            case "unrestrict":
                desk.subjects.unrestrict(name, reason=reason, actor=actor)
        return page.go("subjects", number, done=change)

    return page.act(work, lambda: form(page, number, change))
