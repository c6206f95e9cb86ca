"""One running service for all tests. Each test takes a tenant of its own."""

import pytest

from cenotaph import Store
from tests.service.running import running


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    home = tmp_path_factory.mktemp("service") / "home"
    Store.create(home).close()
    with running(home) as made:
        yield made


@pytest.fixture
def tenant(service):
    return service.tenant()
