"""Splitting text into records, wherever the read buffer happens to end."""

import io
import json

import pytest

from cenotaph import InputError
from cenotaph.importers import source

RECORDS = [{"text": 'a "quote", ] and }\n', "n": -12.5e3}, {"nested": [{"a": None}, True], "é": "\U0001f600\ud83d"}, {}]


def read(text):
    return list(source.records(io.StringIO(text)))


@pytest.fixture(params=[1, 7, None], ids=lambda size: f"buffer-{size}")
def _any_buffer(request, monkeypatch):
    monkeypatch.setattr(source, "_CHUNK", request.param or source._CHUNK)


@pytest.mark.usefixtures("_any_buffer")
def test_each_layout_gives_the_same_records_with_their_lines():
    one_each = [json.dumps(record) for record in RECORDS]

    for text, lines in [
        ("\n".join(one_each), [1, 2, 3]),
        ("\n" + "\n\n".join(one_each) + "\n \n", [2, 4, 6]),
        ("".join(f"\ufeff{line}\n" for line in one_each), [1, 2, 3]),
        (json.dumps(RECORDS), [1, 1, 1]),
        (json.dumps(RECORDS, indent=2), [2, 6, 15]),
    ]:
        assert read(text) == list(zip(lines, RECORDS, strict=True))
    assert read("") == read(" \n") == read("[ ]") == []


@pytest.mark.usefixtures("_any_buffer")
def test_malformed_text_is_refused_with_its_place():
    for text, message in [
        ('{}\n{"a": }\n{}', "line 2: the record is not valid JSON"),
        ('{}\n{"a": 1\n{}\n', "line 2: .* on line 3"),
        ('{}\n{"a": "cut sho', "line 2: .*unterminated string"),
        ("{}\n\n17", "line 3: a record must be a JSON object"),
        ("[{},\n{}", "line 2: the array needs"),
        ("[{},\n", "line 2: the file ends"),
        ("[{},\n]", "line 2: .*comma after the last"),
        ("[{}]\n[{}]", "line 2: there is more"),
        ('[{}, {}, {"a": oops}, {}]', "line 1, record 3: "),
        ('{}\n{"a": ' + "[" * 100_000, "line 2: .*nested too deep"),
    ]:
        with pytest.raises(InputError, match=f"^{message}"):
            read(text)


def test_a_one_line_array_larger_than_the_buffer_is_streamed():
    records = [{"n": n, "text": "x" * 1000} for n in range(4 * source._CHUNK // 1000)]
    text = io.StringIO(json.dumps(records))
    reading = source.records(text)

    assert next(reading) == (1, records[0])
    assert text.tell() <= source._CHUNK
    assert [record for _, record in reading] == records[1:]


def test_a_record_that_never_ends_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(source, "_CHUNK", 100)
    monkeypatch.setattr(source, "MAX_RECORD", 1000)

    with pytest.raises(InputError, match="line 2: the record is longer than 1,000"):
        read('{}\n{"a": "' + "x" * 10_000)


@pytest.mark.parametrize(
    ("text", "cause"),
    [('```json\n{"a": 1}\n```', "line 1: .* code fence"), ('{"a": 1}\n{"a": [1, ]}\n', "line 2: .* a comma before")],
)
def test_what_people_add_to_json_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        list(source.records(io.StringIO(text)))
