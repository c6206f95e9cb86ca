"""Fixtures for the servers. Each pytest process starts its own."""

import gc
import os
import shutil
import tempfile
import zlib
from pathlib import Path

import pytest

from tests.inputs import SOAK
from tests.servers import AMBIENT, NotInstalledError, Postgres, Vault

pytest_plugins = ["tests.stores"]

_MEMORY = Path("/dev/shm")
# Waiting for the disk is much of a quick run. The soak uses the real one.
if not (SOAK or os.environ.get("TMPDIR")) and _MEMORY.is_dir() and shutil.disk_usage(_MEMORY).free > 8 * 2**30:
    tempfile.tempdir = os.environ["TMPDIR"] = str(_MEMORY)


def pytest_collection_modifyitems(config, items):
    """A quick run takes every test on SQLite, and of those marked `sampled` one in six on PostgreSQL too."""
    twins = [item for item in items if item.get_closest_marker("sampled") and "postgres" in item.name]
    left_out = [] if SOAK else [item for item in twins if zlib.crc32(item.name.encode()) % 6]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    """The frameworks that tests import are millions of objects, which need not be searched for cycles."""
    gc.freeze()
    gc.set_threshold(20_000)


def _installed(server, **options):
    try:
        return server(**options)
    except NotInstalledError as error:
        reason = f"{error}; .ci/run installs it"
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def installed():
    """Make a server, or skip the test where it is missing."""
    return _installed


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
