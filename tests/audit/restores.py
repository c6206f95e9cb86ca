"""Steps that the tests of restores share."""

import pytest

from cenotaph import RestoredError, SubjectErasedError
from tests.audit.logs import ADA, EVE, erased, say


def by_command(site, name):
    """Back up the log, and return a function that stops every store and restores it."""
    site.cli("backup", "--log", site.folder / name)

    def put_back():
        site.close()
        site.cli("restore", "--log", site.folder / name, "--yes")

    return put_back


def refuses(site):
    with site.open() as store:
        for action in lambda: list(store.read_all()), lambda: say(store, EVE), store.checkpoint:
            with pytest.raises(RestoredError, match="reconcile"):
                action()
    site.cli("verify", code=1)


def assert_forgotten(site):
    """Ada cannot be read, found or written, and the log is sound. Return the open store."""
    store = site.open()
    assert set(erased(store, "chat-a")) == {True}
    assert list(store.read_all(subject=ADA)) == []
    with pytest.raises(SubjectErasedError):
        say(store, ADA)
    report = store.verify(deep=True)
    assert (report.newer, report.pending_erasures) == (0, 0)
    return store
