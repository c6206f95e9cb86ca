import os
import shutil
from types import SimpleNamespace

import pytest

from cenotaph.service.console import sample
from tests.service.console.visiting import Visitor

QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)


@pytest.fixture
def visit(service, tenant):
    """Sign in to the test's own tenant with these roles."""
    return lambda *roles, **holder: Visitor(service, tenant.token(*roles, **holder))


@pytest.fixture(scope="module")
def bank(service):
    """The demo's data, and a token for each of its roles."""
    tenant = service.tenant()
    tokens = {" ".join(sample.STAFF[name]): token for name, token in sample.fill(tenant.store).items()}
    return SimpleNamespace(store=tenant.store, name=tenant.name, tokens=tokens)


@pytest.fixture(scope="module")
def chromium():
    """One browser. Playwright keeps an event loop running in this thread, so it must not outlast its module."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        reason = "Chromium is not installed; .ci/run installs it"
        if os.environ.get("CI", "").lower() in ("true", "1"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=program, args=QUIET))
        browser.close()
