"""What is read equals what was written, or the write is refused."""

import datetime
import decimal
import functools
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cenotaph import CorruptError, InputError, NewEvent, VerificationError
from cenotaph.log import payload

AWKWARD = [
    9007199254740993,
    2**70,
    -(2**70) - 1,
    1.0,
    -0.0,
    1e308,
    "nul \x00 here",
    "whole \U0001f600",
    "half \ud83d",
    {"\udc00": ["\ud83d", 2**70, 1.0]},
    {"zeta": 1, "a": {"y": 2, "x": 1.0}},
    None,
    "",
    [],
    False,
]

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(st.characters()), inner),
    max_leaves=8,
)


def test_awkward_values_come_back_exactly(site, store):
    store.append("a", [NewEvent("ToolResult", value, subject="ada", metadata=value) for value in AWKWARD])

    events = list(site.open().read("a"))

    # Unlike equality, repr tells 1 from 1.0 and shows the order of keys.
    assert repr([event.data for event in events]) == repr([event.metadata for event in events]) == repr(AWKWARD)
    assert not any(event.erased for event in events)
    assert store.verify(deep=True).events == len(AWKWARD)


@given(JSON)
def test_any_json_value_survives_encoding(value):
    assert repr(payload.decode(payload.encode([value]))) == repr([value])


def test_names_may_hold_any_character(site, store):
    odd = "a\x00\ud83d\U0001f600'%s"
    store.append(odd, [NewEvent("Said", 1, subject=odd, actor=odd, correlation_id=odd, id=odd)])

    [event] = site.open().read(odd, subject=odd, correlation_id=odd)

    assert (event.stream, event.subjects, event.actor, event.correlation_id) == (odd, (odd,), odd, odd)


def test_what_json_cannot_keep_is_refused_by_name(local_site):
    store, loop = local_site.create(), []
    loop.append(loop)

    for value, named in [
        (float("nan"), "NaN"),
        (float("-inf"), "-Infinity"),
        (b"bytes", "bytes"),
        ({1, 2}, "set"),
        (datetime.date(2027, 1, 1), "date"),
        (decimal.Decimal(1), "Decimal"),
        ({1: "one"}, "not a string"),
        (10**5000, "digits"),
        (loop, "contains itself"),
        ("x" * payload.MAX_BYTES, "limit"),
    ]:
        with pytest.raises(InputError, match=named):
            store.append("a", [NewEvent("Said", {"value": [value]}, subject="ada")])
    assert store.status().events == 0


def test_only_depth_is_limited_and_not_the_number_of_brackets(monkeypatch):
    def nested(depth):
        return functools.reduce(lambda inner, _: {'"]}': inner}, range(depth), "[{\\")

    assert payload.decode(payload.encode([nested(payload.MAX_DEPTH)])) == [nested(payload.MAX_DEPTH)]
    with pytest.raises(InputError, match="nested"):
        payload.encode([nested(payload.MAX_DEPTH + 1)])
    # A wide document does not need the walk that names what is wrong.
    monkeypatch.setattr(payload, "_check", None)
    assert payload.decode(payload.encode([nested(3)] * 500)) == [nested(3)] * 500


def test_payloads_too_large_for_one_page_are_read_whole(store):
    values = ["small", "a" * 40_000, "b" * 9 * 2**20, "c" * 9 * 2**20, "between", "d" * 40_000, "last"]
    store.append("a", [NewEvent("Said", value, subject="ada") for value in values])

    assert [event.data for event in store.read("a")] == values
    assert [event.data for event in store.read_all(subject="ada", backwards=True)] == values[::-1]


def test_a_dump_and_reload_of_the_database_verifies(site, store):
    store.append("a", [NewEvent("Said", value, subject="ada") for value in AWKWARD])
    checkpoint = store.checkpoint()
    site.close()

    if site.url:
        dump = subprocess.check_output([site.postgres.bin("pg_dump"), "--format=custom", site.url])
        subprocess.run([site.postgres.bin("pg_restore"), "--clean", "-d", site.url], input=dump, check=True)
    else:
        site.sql("VACUUM INTO ?", str(site.folder / "copy.db"))
        (site.folder / "copy.db").replace(site.db)

    reloaded = site.open()
    assert reloaded.verify(checkpoint, deep=True).complete
    assert repr([event.data for event in reloaded.read("a")]) == repr(AWKWARD)


def test_swapped_ciphertexts_fail_a_read_and_verify_names_the_position(site, store):
    store.append("a", [NewEvent("Said", text, subject="ada") for text in ("one", "yes", "nah")])
    _, first, second = (event.position for event in store.read("a"))
    parts = dict(site.sql("SELECT position, parts FROM events"))
    site.drop_guards()
    for position, other in ((first, second), (second, first)):
        site.sql("UPDATE events SET parts = ? WHERE position = ?", parts[other], position)

    for reader in (store, site.open()):
        with pytest.raises(CorruptError) as caught:
            list(reader.read("a"))
        assert caught.value.position == first
    with pytest.raises(VerificationError) as caught:
        store.verify()
    assert caught.value.position == first


def test_a_payload_deleted_without_a_tombstone_is_corrupt_and_not_erased(site, store):
    position = store.append("a", [NewEvent("Said", "hi", subject="ada")]).position
    site.sql("UPDATE events SET parts = ? WHERE position = ?", b"", position)

    with pytest.raises(CorruptError) as caught:
        list(store.read("a"))
    assert caught.value.position == position


def test_an_event_shows_nothing_personal_in_its_repr(local_site):
    store, new = local_site.create(), NewEvent("Said", "Ghent", subject="ada")
    store.append("chat-ada", [new])

    shown = repr([new, *store.read_all()])

    assert "Ghent" not in shown
    assert "ada" not in shown
