import os
import shutil
from types import SimpleNamespace

import pytest

from cenotaph import Store
from cenotaph.service.console import sample
from tests.inputs import SOAK
from tests.service.console.visiting import Visitor
from tests.service.running import running

QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)


@pytest.fixture(scope="module", params=["sqlite", "postgres"] if SOAK else ["sqlite"])
def service(request, service, tmp_path_factory):
    """The shared service, and in the soak also one over PostgreSQL, with no more of Vault than it needs."""
    if request.param == "sqlite":
        yield service
        return
    home = tmp_path_factory.mktemp("console") / "home"
    postgres, vault = map(request.getfixturevalue, ("postgres", "vault"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (operator := vault.environ("writer", "eraser", "admin")).items():
            patch.setenv(name, value)
        Store.create(home, db=postgres.new_database(), keys="vault").close()
        patch.setenv("VAULT_TOKEN", vault.token("writer", "eraser"))
        with running(home) as made:
            patch.setenv("VAULT_TOKEN", operator["VAULT_TOKEN"])
            yield made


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
