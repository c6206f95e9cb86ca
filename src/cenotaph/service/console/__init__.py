"""The web console: pages for officers, approvers, auditors and those who watch agents. It only translates."""

from fastapi import APIRouter

from cenotaph.service.console import approvals, audit, entrance, erasures, forgetting, holds, requests, runs, subjects

router = APIRouter()
# The first route that fits an address answers it, so the order counts.
for _pages in (requests, forgetting, subjects, erasures, holds, approvals, runs, audit, entrance):
    router.include_router(_pages.router)
