from contextlib import ExitStack

import pytest

from cenotaph import Store
from cenotaph.client import Client
from tests.service.conftest import service, tenant  # noqa: F401


@pytest.fixture
def connect(service, tenant):  # noqa: F811
    """A client with these roles, whose name is `bot` unless it says otherwise."""
    with ExitStack() as stack:

        def connect(*roles, name="bot", **options):
            token = tenant.token(*roles or ("writer", "reader"), name=name)
            return stack.enter_context(Client(service.url, token, **options))

        yield connect


@pytest.fixture(params=["store", "client"])
def opened(request, service, tenant, connect):  # noqa: F811
    """Opens the tenant's log, directly or over the service. Either way, `tenant.store` is another way in."""
    with ExitStack() as stack:

        def opened(*roles, name="bot", registry=None):
            if request.param == "client":
                return connect(*roles, name=name, registry=registry)
            return stack.enter_context(Store.open(service.home, tenant=tenant.name, registry=registry))

        yield opened


@pytest.fixture
def backend(opened):
    return opened()
