"""What conversations and plain events become, and whom they are found to be about."""

import uuid

import pytest

from cenotaph import InputError, import_file
from tests.importers.samples import conversation, event, lines


@pytest.fixture
def local(local_site):
    return local_site.create()


def test_each_message_is_an_event_caused_by_the_one_before(store):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Where is it?"}]},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "call_1"}]},
        {"role": "tool", "tool_call_id": "call_1", "content": "half \ud83d"},
        {"role": "Ada Lovelace", "content": "A role that is free text stays sealed."},
    ]

    done = import_file(store, lines(conversation(messages=messages, trial=3), conversation("bram")), purpose="support")

    assert (done.format, done.subject_field, done.records, done.events, done.subjects) == ("chat", "user_id", 2, 7, 2)
    hers, his = (list(store.read(stream.name)) for stream in store.streams())
    assert [each.data for each in hers] == messages
    assert [each.type for each in hers] == [
        "SystemMessage",
        "UserMessage",
        "AssistantMessage",
        "ToolMessage",
        "Message",
    ]
    assert [each.causation_id for each in hers] == [None, *(each.id for each in hers[:-1])]
    assert [each.metadata for each in hers] == [{"user_id": "ada", "trial": 3}, None, None, None, None]
    assert {(each.subjects, each.purposes, each.source) for each in hers} == {(("ada",), ("support",), "import")}
    assert list(store.read_all(correlation_id=his[0].correlation_id)) == his
    assert his[0].causation_id is None


def test_a_conversation_is_named_by_its_id_or_by_the_option(local):
    ids = [{"conversation_id": "c"}, {"thread_id": 0}, {"session_id": "s", "thread_id": None}]
    import_file(local, lines(*(conversation(**each) for each in ids)))
    import_file(local, lines(conversation(conversation_id="c"), conversation("bram")), stream="all")

    assert [(stream.name, stream.version) for stream in local.streams()] == [("c", 2), ("0", 2), ("s", 2), ("all", 4)]


def test_a_blank_stream_option_is_refused_and_not_ignored(local):
    with pytest.raises(InputError, match="blank"):
        import_file(local, lines(conversation()), stream="")


def test_a_plain_event_keeps_its_envelope(local):
    own = uuid.uuid4()
    envelope = {"stream": "s", "actor": "agent", "source": "web", "schema_version": 2, "correlation_id": "work"}
    first = event({"n": 1}, id=str(own), purpose="billing", metadata={"ip": "192.0.2.1"}, **envelope)

    import_file(local, lines(first, event(causation_id=str(own))))

    one, two = local.read_all()
    assert {name: getattr(one, name) for name in envelope} == envelope
    assert (one.id, one.data, one.metadata, one.purposes) == (own, {"n": 1}, {"ip": "192.0.2.1"}, ("billing",))
    assert (two.stream, two.causation_id, two.source, two.metadata) == ("imported", own, "import", None)


def test_a_whole_schema_version_is_read_however_it_is_written(local):
    import_file(local, lines(*(event(schema_version=version) for version in (2, 2.0, "2"))))

    assert [(each.schema_version, each.metadata) for each in local.read_all()] == [(2, None)] * 3


def test_no_field_of_an_event_is_dropped(local):
    flat = {"type": "Paid", "subject": "ada", "amount": 5, "schema_version": "0.4", "source": "the front desk"}

    import_file(local, lines(flat, event(time="2026-01-01", stream="own")), stream="all")

    one, two = local.read("all")
    assert one.data == {name: value for name, value in flat.items() if name != "type"}
    assert two.metadata == {"time": "2026-01-01", "stream": "own"}


def test_an_identifier_does_not_reach_a_field_that_is_stored_in_clear(local_site, local):
    for field in ("type", "purpose"):
        with pytest.raises(InputError, match="names nobody"):
            import_file(local, lines(event(subject="mia_li_3668", **{field: "about.mia_li_3668"})))

    import_file(local, lines(event(subject="mia_li_3668", source="phone/mia_li_3668")))
    import_file(local, lines(event(subject=None, actor="mia_li_3668", source="phone/mia_li_3668")))

    assert not local_site.holds("mia_li_3668")
    assert [each.metadata for each in local.read_all()] == [{"source": "phone/mia_li_3668"}] * 2


@pytest.mark.parametrize(
    ("fields", "options", "taken", "subjects"),
    [
        ({"user_id": 17}, {}, "user_id", {"17"}),
        ({"user": "ada"}, {}, "user", {"ada"}),
        ({"email": " Ada@Example.org"}, {}, "email", {"ada@example.org"}),
        ({"subject": ["ada", "bram"]}, {}, "subject", {"ada", "bram"}),
        ({"subject": None}, {}, "subject", set()),
        ({"user": {"id": "ada"}, "email": "x"}, {"subject_field": "user.id"}, "user.id", {"ada"}),
        ({"user.id": "ada"}, {"subject_field": "user.id"}, "user.id", {"ada"}),
        ({"user": "ada"}, {"subject": "bram"}, None, {"bram"}),
        ({"user": "ada"}, {"no_subject": True}, None, set()),
    ],
)
def test_the_subject_is_found_or_given(local, fields, options, taken, subjects):
    done = import_file(local, lines({"type": "Said", **fields}), **options)

    [imported] = local.read_all()
    assert (done.subject_field, set(imported.subjects)) == (taken, subjects)


def test_an_unclear_subject_stops_the_import_and_names_the_way_out(local):
    for people, options, message in [
        ([{}], {}, "line 1: .*--subject-field PATH, --subject ID or --no-subject"),
        ([{"user": "a", "email": "b"}], {}, "line 1: .*user or email.*--subject-field"),
        ([{"user": "a"}, {"user": "a", "email": "b"}], {}, "line 2: .*--subject-field"),
        ([{"user": "a"}, {"email": "b"}], {}, "line 2: the record has no user"),
        ([{"user": {"id": "a"}}], {}, "--subject-field user.id"),
        *(([{"user_id": value}], {}, "user_id must hold") for value in (None, "", True, 1.5, [None])),
        ([{"user_id": []}], {}, "user_id must hold"),
        ([{}], {"subject": "a", "no_subject": True}, "only one of"),
    ]:
        with pytest.raises(InputError, match=message):
            import_file(local, lines(*({"type": "Said", **each} for each in people)), **options)
    assert local.status().events == 0
