"""What each of the shipped Vault policies lets a `Store` do."""

from contextlib import closing

import pytest

from cenotaph import AccessDeniedError, KeyServiceUnavailableError, NewEvent
from tests.stores import Site


def said(subject):
    return [NewEvent("Said", "hello", subject=subject)]


@pytest.fixture
def opened_as(tmp_path, postgres, vault, monkeypatch):
    """Return a function that opens a store, which has one event about Marta, with only the given roles."""

    def log_in(*roles):
        for name, value in vault.environ(*roles).items():
            monkeypatch.setenv(name, value)

    def opened_as(*roles):
        log_in(*roles)
        return site.open()

    with closing(Site(tmp_path, postgres, vault)) as site:
        log_in("writer", "eraser", "admin")
        with site.create() as store:
            store.append("chat", said("marta"))
        yield opened_as


def test_a_reader_reads_and_can_neither_enrol_nor_forget_anyone(opened_as):
    reader = opened_as("reader")
    before = reader.status()

    assert [event.data for event in reader.read_all(subject="marta")] == ["hello"]
    with pytest.raises(AccessDeniedError):
        reader.append("chat", said("tomas"))
    with pytest.raises(AccessDeniedError):
        reader.forget("marta", reason="asked")
    assert reader.status() == before


def test_a_database_account_that_may_only_select_reads_and_cannot_write(tmp_path, postgres):
    with closing(Site(tmp_path, postgres)) as site:
        site.create().append("chat", said("marta"))
        site.sql("CREATE ROLE selecting LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO selecting")
        settings = site.home / "cenotaph.toml"
        settings.write_text(settings.read_text().replace("postgres@", "selecting@"))
        reader = site.open()

        with pytest.raises(AccessDeniedError):
            reader.append("chat", said("marta"))
        assert [event.data for event in reader.read("chat")] == ["hello"]


def test_a_writer_cannot_forget_and_leaves_nothing_half_done(opened_as):
    writer = opened_as("writer")
    writer.append("chat", said("tomas"))

    with pytest.raises(AccessDeniedError):
        writer.forget("marta", reason="asked", actor="officer")

    assert writer.erasures() == []
    writer.append("chat", said("marta"))
    assert [event.data for event in opened_as("reader").read("chat")] == ["hello"] * 3
    writer.checkpoint()
    assert writer.verify(deep=True).newer == 0


def test_a_writer_cannot_readmit(opened_as):
    opened_as("writer", "eraser").forget("marta", reason="asked")

    with pytest.raises(AccessDeniedError):
        opened_as("writer").readmit("marta", reason="back")
    assert opened_as("writer", "eraser").forget("marta", reason="asked").status == "already_erased"


def test_only_an_eraser_finishes_an_open_erasure_and_it_reads_nothing(opened_as, monkeypatch):
    def sealed(*_):
        raise KeyServiceUnavailableError("Vault is sealed")

    with opened_as("writer", "eraser") as officer:
        officer.append("other", said("tomas"))
        monkeypatch.setattr(officer.wiring().log.keys, "destroy", sealed)
        with pytest.raises(KeyServiceUnavailableError):
            officer.forget("marta", reason="asked")
    with pytest.raises(AccessDeniedError):
        opened_as("writer").finish_erasures()

    eraser = opened_as("eraser")
    [position] = eraser.finish_erasures()

    assert [(each.position, each.status) for each in eraser.erasures()] == [(position, "completed")]
    with pytest.raises(AccessDeniedError):
        list(eraser.read("other"))


def test_an_auditor_verifies_and_reads_nothing(opened_as):
    opened_as("writer", "eraser").forget("marta", reason="asked")
    opened_as("writer").append("other", said("tomas"))
    auditor = opened_as("auditor")

    report = auditor.verify()

    assert (report.complete, report.events, report.erasures) == (True, 2, 1)
    with pytest.raises(AccessDeniedError):
        list(auditor.read_all())
