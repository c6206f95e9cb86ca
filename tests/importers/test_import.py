"""An import as a whole: all or nothing on bad input, and safe to run again."""

import io
import json
import signal

import pytest

from cenotaph import InputError, NewEvent, import_file
from cenotaph.importers import run, spool
from tests.importers.samples import conversation, event, lines

pytestmark = pytest.mark.sampled


@pytest.fixture(autouse=True)
def _small_transactions(monkeypatch):
    monkeypatch.setattr(run, "_CHUNK_EVENTS", 4)


def test_bad_input_imports_nothing_and_names_the_line_but_not_its_content(local_site):
    store = local_site.create()
    before = store.status()

    for good, bad in [
        (event(), b'{"type": "secret'),
        (event(), b'{"type": "Said", "subject": "ada", "data": "secret \xe9"}'),
        (event(), event({"secret": float("nan")})),
        (event(), event(type="secret words")),
        (event(), event(stream="#secret")),
        (event(), event(stream=["secret"])),
        (event(), event(id={"secret": 1})),
        (event(), event(actor=["secret"])),
        (event(id=1), event("secret", id=1)),
        (event(), {"subject": "secret"}),
        (conversation(), conversation(messages="secret")),
        (conversation(), conversation(messages=[{"content": "secret"}])),
        (conversation(), conversation(conversation_id={"secret": 1})),
    ]:
        last = bad if isinstance(bad, bytes) else json.dumps(bad).encode()
        with pytest.raises(InputError, match=r"^line 10: ") as caught:
            import_file(store, io.BytesIO(lines(*[good] * 9).read() + last))
        assert "secret" not in str(caught.value)
    assert store.status() == before


def test_a_bad_record_in_a_one_line_array_is_named_by_its_number(local_site):
    array = json.dumps([event(), event(), event(subject=""), event()])

    with pytest.raises(InputError, match=r"^line 1, record 3: "):
        import_file(local_site.create(), io.BytesIO(array.encode()))


def test_an_id_that_the_log_holds_with_other_content_names_its_line_and_imports_nothing(store):
    import_file(store, lines(event("first", id="e-1")))
    before = store.status()

    with pytest.raises(InputError, match=r"^line 10: .*same id and other content"):
        import_file(store, lines(*(event(n, id=f"new-{n}") for n in range(9)), event("other", id="e-1")))
    assert store.status() == before


@pytest.mark.parametrize(
    "records",
    [
        [conversation(), conversation(), conversation("bram"), conversation(conversation_id="c")],
        [event(), event(), event(subject=None), event(id="x"), event(subject=["ada", "bram"], stream="s")],
    ],
    ids=["chat", "events"],
)
def test_repeats_within_a_file_are_kept_and_importing_it_again_in_any_layout_adds_nothing(site, store, records):
    count = sum(len(record.get("messages", [record])) for record in records)
    assert import_file(store, lines(*records)).events == count
    before = store.status().records

    saved_again = json.dumps(records, indent=2, sort_keys=True).replace("\n", "\r\n").encode("utf-8-sig")
    again = import_file(site.open(), io.BytesIO(saved_again))

    assert (again.events, again.already_present, store.status().records) == (0, count, before)


def test_a_file_that_has_grown_adds_what_is_new(store):
    import_file(store, lines(conversation(conversation_id="c")))

    done = import_file(store, lines(conversation(conversation_id="c", turns=3), conversation("bram")))

    assert (done.events, done.already_present) == (3, 2)
    _, second, third = store.read("c")
    assert third.causation_id == second.id


def test_a_killed_import_continues_where_it_stopped(site, store):
    file = site.folder / "chats.jsonl"
    file.write_bytes(lines(*(conversation(f"user-{n % 3}", conversation_id=n + 1) for n in range(10))).read())
    code = """
import os, signal
from cenotaph.importers import run
run._CHUNK_EVENTS = 6
run.import_file(Store.open(home), sys.argv[1], progress=lambda *_: os.kill(os.getpid(), signal.SIGKILL))
"""
    assert site.spawn(code, file).wait() == -signal.SIGKILL

    done = import_file(store, file)

    assert (done.already_present, done.events) == (6, 14)
    assert [(e.stream, e.version) for e in store.read_all()] == [(str(n + 1), v) for n in range(10) for v in (1, 2)]
    assert store.verify(deep=True).complete


def test_two_imports_of_one_file_that_overlap_add_each_event_once(site, store):
    records, others = [conversation(f"user-{n}") for n in range(6)], []

    def overtake(*_):
        others.append(import_file(site.open(), lines(*records)).events)

    done = import_file(store, lines(*records), progress=overtake)

    assert 0 < done.events == 12 - sum(others) < 12
    assert store.verify().events == 12


def test_records_about_or_by_forgotten_people_are_skipped_and_counted(store):
    store.append("a", [NewEvent("Said", 1, subject="ada")])
    store.forget("ada", reason="asked")
    records = [event(1), event(2, "bram"), event(3, ["bram", "ada"], id="x"), event(4, "bram", actor="ada")]

    done = import_file(store, lines(*records))

    assert (done.records, done.events, done.skipped_forgotten, done.subjects) == (4, 1, 3, 1)
    assert [each.data for each in store.read("imported")] == [2]


def test_someone_forgotten_during_an_import_is_skipped_from_then_on(site, store):
    records = [event(n, ["ada", "bram"][n % 2]) for n in range(12)]

    done = import_file(store, lines(*records), progress=lambda *_: site.open().forget("ada", reason="asked"))

    assert (done.events, done.skipped_forgotten) == (8, 4)
    assert [each.data for each in store.read_all() if not each.erased] == [1, 3, 5, 7, 9, 11]


def test_what_an_import_spills_to_disk_is_encrypted(local_site, monkeypatch):
    spilled = local_site.folder / "spilled"
    monkeypatch.setattr(spool.tempfile, "SpooledTemporaryFile", lambda _: spilled.open("w+b"))

    import_file(local_site.create(), lines(event("I live in Ghent", "ada@example.org")))

    assert spilled.stat().st_size
    assert b"Ghent" not in spilled.read_bytes()
    assert b"example.org" not in spilled.read_bytes()


def test_a_file_of_no_known_format_is_refused_and_the_format_can_be_forced(local_site):
    store = local_site.create()

    with pytest.raises(InputError, match="neither a conversation"):
        import_file(store, lines({"user": "ada", "text": "hi"}))
    with pytest.raises(InputError, match="chat, esaa, events"):
        import_file(store, lines(), format="csv")
    assert import_file(store, lines(conversation(type="Archived")), format="events").events == 1
