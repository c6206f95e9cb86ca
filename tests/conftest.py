"""Fixtures for the servers. Each pytest process starts its own."""

import os

import pytest

from tests.servers import AMBIENT, NotInstalledError, Postgres, Vault

pytest_plugins = ["tests.stores"]


def _installed(server, **options):
    try:
        return server(**options)
    except NotInstalledError as error:
        reason = f"{error}; .ci/run installs it"
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def _no_ambient_servers():
    """No test may reach a server that it did not start. Session scope puts this before other fixtures."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(AMBIENT)]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def postgres():
    with _installed(Postgres) as server:
        yield server


@pytest.fixture(scope="session")
def vault():
    """A shared dev server with the mounts and policies. Do not seal or reconfigure it."""
    with _installed(Vault) as server:
        yield server


@pytest.fixture
def raft_vault():
    """A test's own Vault, which it may seal and restore."""
    with _installed(Vault, raft=True) as server:
        yield server


@pytest.fixture(scope="session")
def new_vault():
    """Return a function like `Vault` that skips the test where the binary is missing."""
    return lambda **options: _installed(Vault, **options)
