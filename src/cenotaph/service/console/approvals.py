"""The approver's inbox."""

from typing import Annotated
from uuid import UUID

from fastapi import Response

from cenotaph.errors import InputError
from cenotaph.governance.evidence import Proposal
from cenotaph.service.console import text
from cenotaph.service.console.pages import PAGE_SIZE, Page, Start, paged, routes, slow, visitor

Approver = Annotated[Page, visitor("approve")]

router = routes("/{tenant}/approvals")


def show_intent(page: Page, proposal: Proposal, *, deciding: bool, search: bool = False) -> Response:
    store, last = page.caller.store, proposal.story[-1].position
    # An operation's tombstone is the record before its outcome.
    latest = store.wiring().offices.tombstones.latest(last, 1) if proposal.status == "succeeded" else []
    erasure = next((each for each in latest if each.intent == proposal.id), None)
    asked = text.exact([proposal.actor, proposal.subjects, proposal.resources]) + text.data(proposal.arguments)
    effects = store.privacy.effects(proposal, search=search)
    page.read("intents", [proposal.position])
    return page.show(
        "intent",
        it=proposal,
        effects=effects,
        erasure=erasure,
        hidden="<mark" in asked,
        deciding=deciding,
        search=search,
    )


@router.get("")
def inbox(page: Approver, start: Start = 0) -> Response:
    waiting = page.caller.store.governance.approvals(after=start, limit=PAGE_SIZE + 1)
    found = paged(waiting, start, lambda each: each.position)
    page.read("intents", [each.position for each in found.items])
    return page.show("approvals", found=found)


@router.get("/{intent}")
@slow
def one(page: Approver, intent: UUID, search: bool = False) -> Response:
    return show_intent(page, page.caller.store.governance.explain(intent), deciding=True, search=search)


@router.post("/{intent}")
@slow
def decide(page: Approver, intent: UUID) -> Response:
    def work() -> Response:
        governance = page.caller.store.governance
        vote = {"grant": governance.grant, "deny": governance.deny}.get(page.field("decision"))
        if vote is None:
            raise InputError("choose whether to approve or refuse it")
        vote(intent, actor=page.caller.actor, reason=page.field("reason"))
        return page.go("approvals", intent, done="decided")

    return page.act(work, lambda: one(page, intent))
