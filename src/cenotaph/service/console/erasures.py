"""What was erased, its certificates, and the desk's operations that wait for a second person."""

from itertools import islice
from typing import Literal
from uuid import UUID

from fastapi import Response

from cenotaph.errors import NotFoundError
from cenotaph.governance.evidence import Proposal
from cenotaph.service.console.approvals import show_intent
from cenotaph.service.console.pages import PAGE_SIZE, Number, Officer, Page, Start, paged, routes
from cenotaph.service.console.rendering import download
from cenotaph.service.visibility import DESK

router = routes("/{tenant}/erasures")


@router.get("")
def listing(page: Officer, show: Literal["done", "waiting"] = "done", start: Start = 0) -> Response:
    store = page.caller.store
    if show == "done":
        latest = store.wiring().offices.tombstones.latest(start or None, PAGE_SIZE + 1)
        return page.show("erasures", show=show, found=paged(latest, start, lambda each: each.position or 0))
    cases = (
        case for case, _ in store.wiring().offices.gate.unfinished(start) if case.body.action in DESK and case.readable
    )
    waiting = (store.governance.explain(case.position) for case in islice(cases, PAGE_SIZE + 1))
    found = paged(waiting, start, lambda each: each.position)
    page.read("intents", [each.position for each in found.items])
    return page.show("erasures", show=show, found=found)


def _operation(page: Page, intent: UUID) -> Proposal:
    proposal = page.caller.store.governance.explain(intent)
    if proposal.action not in DESK:
        raise NotFoundError("there is no such operation")
    return proposal


@router.get("/operations/{intent}")
def operation(page: Officer, intent: UUID) -> Response:
    return show_intent(page, _operation(page, intent), deciding=False)


@router.post("/operations/{intent}")
def withdraw(page: Officer, intent: UUID) -> Response:
    def work() -> Response:
        page.caller.store.governance.revoke(
            _operation(page, intent).id, actor=page.caller.actor, reason=page.field("reason")
        )
        return page.go("erasures/operations", intent, done="withdrawn")

    return page.act(work, lambda: operation(page, intent))


@router.get("/{number}")
def one(page: Officer, number: Number) -> Response:
    store = page.caller.store
    erasure = store.wiring().offices.tombstones.get(number)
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
