import gzip
import json
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.stages.connectors.files.read import text_file
from headrace.stages.formats.json import records as json_records
from headrace.stages.formats.json import values as json_values
from tests.stages.files.harness import lines


@pytest.mark.parametrize(
    ("written", "type_", "values"),
    [
        (["1", "null", "-2"], pa.int64(), [1, None, -2]),
        (["1", "2.5"], pa.float64(), [1.0, 2.5]),
        (["1.50", '"three"', "true"], pa.string(), ["1.50", "three", "true"]),
        (['"2026-12-01T08:00:00Z"', '"00123"'], pa.string(), ["2026-12-01T08:00:00Z", "00123"]),
        (["9007199254740993"], pa.int64(), [2**53 + 1]),
        (["18446744073709551617", "1"], pa.decimal128(38, 0), [2**64 + 1, 1]),
        (["0.30000000000000004", "0.10000000000000001"], pa.float64(), [0.1 + 0.2, 0.1]),
        (["9007199254740993", "0.5"], pa.decimal128(38, 6), [2**53 + 1, Decimal("0.5")]),
        (["1.00000000000000000001"], pa.decimal128(38, 24), [Decimal("1.00000000000000000001")]),
        (["1e999", "1e-999"], pa.string(), ["1e999", "1e-999"]),
        (["-Infinity", "1"], pa.float64(), [float("-inf"), 1.0]),
        (["null"], pa.null(), [None]),
        (["[1]", "[]", "[2.5]"], pa.list_(pa.float64()), [[1.0], [], [2.5]]),
        (['{"a":1}', "2"], pa.json_(), ['{"a":1}', "2"]),
        (['{"17":1.10}', "{}"], pa.json_(), ['{"17":1.10}', "{}"]),
        (['{"a":1,"A":2}'], pa.json_(), ['{"a":1,"A":2}']),
    ],
)
def test_a_field_gets_the_type_that_loses_nothing(lake, written, type_, values):
    lake.put("a.jsonl", lines(*written) * 200)
    read = lake.read("a.jsonl")
    assert (read.batches[0]["n"].type, read.column("n"), read.unparsed) == (type_, values * 200, [])


def test_fields_are_appended_as_they_appear_and_remembered(lake):
    lake.put("1.jsonl", '{"z": 1, "who": {"id": 1}}\n')
    first = lake.read(".")
    lake.put("2.jsonl", '{"a": "x", "who": {"name": "b"}}\n')
    assert [list(row.items()) for row in lake.read(".", first).rows] == [
        [("z", None), ("who", {"id": None, "name": "b"}), ("a", "x")]
    ]


def test_whole_numbers_widen_when_a_fraction_comes_later(lake, small_blocks):
    lake.put("a.jsonl", lines(*range(20), 19.99))
    read = lake.read("a.jsonl")
    assert read.column("n") == [*range(20), 19.99]
    assert [read.batches[index]["n"].type for index in (0, -1)] == [pa.int64(), pa.float64()]


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("1", '"secret"'),
        ("1.5", "9007199254740993"),
        ("1.5", "1e-999"),
        ("1.5", "0.12345678901234567891"),
        ("[1]", '{"a":7}'),
        ("[1.5]", "[0.123451234512345123451]"),
    ],
)
def test_a_later_value_that_does_not_fit_is_an_error_that_names_the_way_out(lake, first, later):
    lake.put("1.jsonl", lines(first))
    lake.put("2.jsonl", lines(first, later, first))
    read = lake.read(".")
    assert (len(read.rows), read.places) == (3, ["2.jsonl:2"])
    message = read.unparsed[0].message
    assert "'n'" in message and "columnTypes" in message and later.strip('"') not in message
    settled = lake.read(".", columnTypes=[{"name": "n", "type": "VARCHAR"}])
    assert settled.column("n") == [first, first, later.strip('"'), first]


@pytest.mark.parametrize(
    "bad",
    [
        b'{"n": 1',
        b"null",
        b"[1]",
        b'{"n": 1,}',
        b'{"n": 1} {"n": 2}',
        b'{"n": 1, "n": 2}',
        b'{"s": "\xff"}',
        b'{"s": "\\ud800"}',
        b"\0\0\0",
        pytest.param(b'{"s":' + b"[" * 5000 + b"]" * 5000 + b"}", id="deep"),
    ],
)
def test_a_malformed_line_is_one_error_and_the_rest_goes_on(lake, bad):
    lake.put("1.jsonl", '{"n": 0, "s": "x"}\n')
    lake.put("2.jsonl", lines(1, 2).encode() + bad + b"\n" + lines(3).encode())
    read = lake.read(".")
    assert (read.column("n"), read.places) == ([0, 1, 2, 3], ["2.jsonl:3"])


def test_only_the_odd_lines_of_a_block_are_parsed_one_by_one(lake, monkeypatch):
    parsed, parse = [], json_values.parse
    monkeypatch.setattr(json_values, "parse", lambda line: parsed.append(line) or parse(line))
    good = '{"n": 1.25, "who": {"é": ["å\\n"]}, "mixed": 1}\n{"mixed": "x", "a/b": {"1": [{}]}}\n'
    lake.put("a.jsonl", (good * 50 + '{"n": \n') * 100)
    read = lake.read("a.jsonl")
    assert (read.column("mixed"), len(read.unparsed)) == (["1", "x"] * 5000, 100)
    assert read.column("a/b") == [None, '{"1":[{}]}'] * 5000
    assert len(parsed) < 400


TEXT = '{"n": "é"}\n{"n": "b"}\n'


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "\n \n\n"),
        TEXT.rstrip(),
        gzip.compress(TEXT[:5].encode()) + gzip.compress(TEXT[5:].encode()),
    ],
    ids=["bom", "utf-16", "utf-16-unmarked", "crlf", "cr", "blank-lines", "no-last-newline", "gzip"],
)
@pytest.mark.parametrize("name", ["a.jsonl", "A.JSON"])
def test_however_it_was_saved(lake, name, content):
    lake.put(name, content)
    read = lake.read(name)
    assert (read.column("n"), read.unparsed) == (["é", "b"], [])


def test_another_encoding_is_refused_until_it_is_named(lake):
    lake.put("a.jsonl", TEXT.encode("cp1252"))
    assert "set encoding" in lake.read("a.jsonl").unparsed[0].message
    assert lake.read("a.jsonl", encoding="windows-1252").column("n") == ["é", "b"]


RECORDS = [{"n": number, "s": "],{é"} for number in range(9)]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (json.dumps(RECORDS), {}),
        (json.dumps(RECORDS, indent=2, ensure_ascii=False), {}),
        ("".join(json.dumps(record, indent=1) for record in RECORDS), {}),
        (json.dumps({"page": {"data": 1}, "data": RECORDS, "next": 2}), {"recordsField": "data"}),
    ],
    ids=["array", "indented", "one-after-another", "wrapped"],
)
def test_a_json_document_is_read_in_pieces(lake, small_blocks, content, options):
    lake.put("a.json", content)
    read = lake.read("a.json", **options)
    assert (read.rows, read.unparsed) == (RECORDS, [])


@pytest.mark.parametrize("content", ["", "\n", "[]", "[\n]\n", "\ufeff"])
def test_an_empty_document_has_no_records_and_no_errors(lake, content):
    lake.put("a.json", content)
    read = lake.read("a.json")
    assert (read.rows, read.unparsed) == ([], [])


@pytest.mark.parametrize(
    ("name", "whole"),
    [
        ("a.json", json.dumps([{"n": n} for n in range(900)], indent=1).encode()),
        ("a.jsonl", lines(*range(900)).encode()),
        ("a.jsonl.gz", gzip.compress(lines(*range(900)).encode())),
    ],
    ids=["json", "jsonl", "gzip"],
)
def test_a_half_written_file_is_reported_once_and_continued_when_complete(lake, name, whole):
    lake.put(name, whole[: len(whole) // 2 + 3])
    first = lake.read(name)
    again = lake.read(name, first)
    lake.put(name, whole)
    rest = lake.read(name, again)
    assert [len(each.unparsed) for each in (first, again, rest)] == [1, 0, 0]
    assert first.rows and first.column("n") + rest.column("n") == list(range(900))


def test_a_line_past_the_limit_is_one_error(lake, small_blocks, monkeypatch):
    monkeypatch.setattr(text_file, "LONGEST_RECORD", 256)
    lake.put("a.jsonl", lines(1, f'"{"x" * 1000}"', 2, "oops"))
    read = lake.read("a.jsonl")
    assert (read.column("n"), read.places) == ([1, 2], ["a.jsonl:2", "a.jsonl:4"])


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_short_records_with_many_different_keys_come_in_small_blocks(lake, monkeypatch, name):
    monkeypatch.setattr(json_records, "_MOST_CELLS", 500)
    records = [{f"k{number % 50}": number} for number in range(200)]
    lake.put(name, json.dumps(records) if name == "a.json" else "\n".join(map(json.dumps, records)))
    read = lake.read(name)
    assert [{key: value for key, value in row.items() if value is not None} for row in read.rows] == records
    assert all(batch.num_rows * (batch.num_columns - 1) <= 500 for batch in read.batches)
    assert not read.unparsed


def test_records_without_fields_still_count(lake):
    lake.put("a.jsonl", "{}\n{}\n")
    assert lake.read("a.jsonl").batches[0].num_rows == 2


def test_keys_that_differ_only_in_case_both_arrive(lake):
    lake.put("a.jsonl", '{"id": 1, "ID": 2}\n')
    assert lake.read("a.jsonl").rows == [{"id": 1, "ID_2": 2}]


def test_a_key_that_a_later_file_spells_in_another_case_is_the_same_field(lake):
    lake.put("in/a.jsonl", '{"id": 1, "note": "x"}\n')
    lake.put("in/b.jsonl", '{"ID": 2, "NOTE": "y"}\n')
    lake.put("in/c.jsonl", '{"id": 3, "Note": null}\n')
    assert lake.read("in").rows == [{"id": 1, "note": "x"}, {"id": 2, "note": "y"}, {"id": 3, "note": None}]


def test_a_comment_is_named_as_the_cause(lake):
    lake.put("a.json", '// orders\n[{"n": 1}]')
    assert "no comments" in lake.read("a.json").unparsed[0].message
