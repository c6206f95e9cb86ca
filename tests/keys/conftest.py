import secrets
from contextlib import ExitStack, closing

import pytest

from cenotaph.keys.settings import VaultSettings
from cenotaph.keys.vault import VaultKeys


@pytest.fixture
def store_id():
    return secrets.token_hex(16)


@pytest.fixture
def connect(store_id):
    """Return a function that opens this test's keys in the Vault that its variables name."""
    with ExitStack() as stack:

        def open_keys(environ, **settings):
            return stack.enter_context(closing(VaultKeys(store_id, VaultSettings(**settings), environ)))

        yield open_keys
