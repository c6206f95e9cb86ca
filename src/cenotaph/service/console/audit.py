"""The auditor's pages. They rest on envelopes and clear control records, so no payload or name can reach them."""

from typing import Annotated
from uuid import UUID

from fastapi import Response

from cenotaph.audit import chains
from cenotaph.audit.demands import Demands
from cenotaph.audit.verify import Report
from cenotaph.errors import InputError, VerificationError
from cenotaph.service.console.pages import PAGE_SIZE, Number, Page, Start, paged, routes, slow, visitor
from cenotaph.service.console.rendering import download

Auditor = Annotated[Page, visitor("audit")]

router = routes("/{tenant}")


def _verification(
    page: Page, report: Report | None = None, own: Demands | None = None, failure: VerificationError | None = None
) -> Response:
    latest = key = None
    try:
        auditor = page.caller.store.auditor()
        latest, key = auditor.checkpoint(), auditor.verifier_key()
    except VerificationError:
        pass  # A damaged log is when the auditor most needs this page, which says that there is no checkpoint.
    return page.show("verification", report=report, own=own, failure=failure, latest=latest, key=key)


@router.get("/verification")
def verification(page: Auditor) -> Response:
    return _verification(page)


@router.post("/verification")
@slow
def verify(page: Auditor) -> Response:
    def work() -> Response:
        own = Demands.of(page.field("checkpoint") or None, page.field("key") or None)
        if "since" in page.form and not own.checkpoint:
            raise InputError("checking only what is newer than your checkpoint needs that checkpoint")
        try:
            report = page.caller.store.verify(own.checkpoint, own.key, since="since" in page.form)
        except VerificationError as failure:
            return _verification(page, failure=failure)
        return _verification(page, report, own)

    return page.attempt(work, lambda: _verification(page))


@router.get("/verification/checkpoint.note")
def checkpoint(page: Auditor) -> Response:
    latest = page.caller.store.checkpoint()
    return download(f"checkpoint-{latest.size}.note", str(latest))


@router.get("/evidence")
def listing(page: Auditor, show: chains.Selection = "all", start: Start = 0) -> Response:
    latest = chains.chains(page.caller.store.wiring().log.state(), show, start, PAGE_SIZE + 1)
    return page.show("chains", show=show, found=paged(latest, start, lambda each: each.listed_at))


@router.get("/evidence/{intent}")
def one(page: Auditor, intent: UUID) -> Response:
    return page.show("chain", it=chains.chain(page.caller.store.wiring().log.state(), intent))


@router.get("/evidence/proofs/{position}")
def proof(page: Auditor, position: Number) -> Response:
    return download(f"record-{position}.tlog-proof", str(page.caller.store.prove(position)))


@router.get("/evidence/certificates/{erasure}")
def certificate(page: Auditor, erasure: Number) -> Response:
    return download(f"certificate-{erasure}.json", page.caller.store.certificate(erasure).to_json())
