import itertools

import pytest

from cenotaph import Store

_numbers = itertools.count()


@pytest.fixture(scope="session")
def agents_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("agents") / "home"
    Store.create(home).close()
    return home


@pytest.fixture
def log(agents_home):
    """A tenant of its own on SQLite, for what does not depend on the database."""
    with Store.open(agents_home, tenant=f"t{next(_numbers)}") as store:
        store.add_tenant()
        yield store


@pytest.fixture
def outbox(tmp_path, monkeypatch):
    """The example's e-mails."""
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "outbox.txt").touch()
    return lambda: file.read_text().splitlines()
