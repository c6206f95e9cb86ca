"""What was erased, its certificates, and the desk's operations that wait for a second person."""

from typing import Literal
from uuid import UUID

from fastapi import Response

from cenotaph.errors import NotFoundError
from cenotaph.governance.declarations import OWN
from cenotaph.service.console.approvals import show_intent
from cenotaph.service.console.pages import PAGE_SIZE, Number, Officer, Start, paged, routes
from cenotaph.service.console.rendering import download

# An officer sees these intents, and not those of agents or administrators.
_DESK = {OWN + name for name in ("forget", "redact", "correct", "expire", "readmit", "link", "hold", "release")}
_DESK |= {OWN + name for name in ("restrict", "unrestrict", "export", "find", "show", "request", "answer")}

router = routes("/{tenant}/erasures")


@router.get("")
def listing(page: Officer, show: Literal["done", "waiting"] = "done", start: Start = 0) -> Response:
    store = page.caller.store
    if show == "done":
        latest = store.wiring().tombstones.latest(start or None, PAGE_SIZE + 1)
        return page.show("erasures", show=show, found=paged(latest, start, lambda each: each.position or 0))
    waiting = [each for each in store.governance.approvals(after=start) if each.action in _DESK]
    found = paged(waiting, start, lambda each: each.position)
    page.read("intents", [each.position for each in found.items])
    return page.show("erasures", show=show, found=found)


@router.get("/operations/{intent}")
def operation(page: Officer, intent: UUID) -> Response:
    proposal = page.caller.store.governance.explain(intent)
    if proposal.action not in _DESK:
        raise NotFoundError("there is no such operation")
    return show_intent(page, proposal, deciding=False)


@router.get("/{number}")
def one(page: Officer, number: Number) -> Response:
    store = page.caller.store
    erasure = store.wiring().tombstones.get(number)
    statement = None if erasure.status == "pending" else store.certificate(number).statement
    return page.show("erasure", it=erasure, statement=statement)


@router.get("/{number}/certificate.json")
def evidence(page: Officer, number: Number) -> Response:
    return download(f"certificate-{number}.json", page.caller.store.certificate(number).to_json())


@router.post("/{number}/certificate")
def printable(page: Officer, number: Number) -> Response:
    made = page.caller.store.certificate_page(number, addressee=page.field("addressee") or None)
    page.read("certificates", [number])
    return download(f"certificate-{number}.html", made)
