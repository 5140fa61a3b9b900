"""`parse`, `flatten` and `explode`."""

from decimal import Decimal

import pyarrow as pa
import pytest
from pydantic import ValidationError

from headrace.stages.processors.fields import Parse
from tests.support.engine import transform

ID_AND_NAME = [{"name": "id", "type": "INTEGER"}, {"name": "name"}]
NOTHING = {"id": None, "name": None}


def parse(folder, texts, **config):
    result = transform(
        folder, [{"raw": text} for text in texts], {"type": "parse", "config": {"field": "raw", **config}}
    )
    assert result.report.outcome == "Succeeded", result.report
    return result.out, {error["record"]["raw"]: error["code"] for error in result.errors}


@pytest.mark.parametrize(
    ("config", "good", "misfit", "malformed"),
    [
        ({"format": "json"}, '{"name": "a,\\"b\\"", "id": 7}', '{"id": 2.7}', '{"id": '),
        ({"format": "csv"}, '7,"a,""b"""\r\n', "2.7,a", "7,a,extra"),
        ({"format": "csv", "delimiter": "\t"}, '7\ta,"b"', "x\t", '7\t"open'),
        ({"format": "regex", "pattern": r"^#(\S+) (.*)"}, '#7 a,"b"', "#x a", "7 a"),
        ({"format": "xml"}, '<r xmlns="urn:x"><id>7</id><name>a,"b"</name></r>', "<r><id>x</id></r>", "<r>"),
    ],
)
def test_parse_gives_typed_columns_or_an_error_record(tmp_path, config, good, misfit, malformed):
    out, errors = parse(tmp_path, [good, None, misfit, malformed], columns=ID_AND_NAME, **config)
    assert out == [{"id": 7, "name": 'a,"b"'}, NOTHING]
    assert errors == {misfit: "ConversionFailed", malformed: "ParseFailed"}


def test_paths_into_json_keep_every_digit(tmp_path):
    columns = [
        {"name": "exact", "type": "DECIMAL(38,2)", "path": "a/0"},
        {"name": "rest", "path": "a"},
        {"name": "word", "type": "JSON", "path": "b"},
    ]
    text = '{"a": [123456789012345678901234.50], "b": "x"}'
    (record,), _ = parse(tmp_path, [text], format="json", columns=columns, keep=True)
    digits = "123456789012345678901234.50"
    assert record == {"raw": text, "exact": Decimal(digits), "rest": f"[{digits}]", "word": "x"}


def test_converting_json_keeps_every_digit(tmp_path):
    number = "12345678901234567890.123456789"
    texts = [number, f'{{"n": [-{number}]}}', f'"{number}"', "[1, 2.5]"]
    fields = [{"name": "raw", "type": "VARCHAR"}]
    records = pa.table({"raw": pa.array(texts, pa.json_())})
    result = transform(tmp_path, records, {"type": "convert", "config": {"fields": fields}})
    assert [each["raw"] for each in result.out] == [*texts[:2], number, "[1,2.5]"]


def test_a_lone_xml_element_is_the_first_of_a_list(tmp_path):
    columns = [{"name": "first", "path": "x/0"}, {"name": "all", "path": "x", "type": "INTEGER[]"}]
    out, _ = parse(tmp_path, ["<r><x>1</x></r>", "<r><x>2</x><x>3</x></r>"], format="xml", columns=columns)
    assert out == [{"first": "1", "all": [1]}, {"first": "2", "all": [2, 3]}]


def test_xml_becomes_json_and_its_entities_are_refused(tmp_path):
    bomb = '<!DOCTYPE r [<!ENTITY a "aaaa">]><r>&a;</r>'
    out, errors = parse(tmp_path, ['<r id="1"><x>a</x><x k="v">b</x></r>', bomb], format="xml")
    assert (out, errors) == (
        [{"raw": {"@id": "1", "x": ["a", {"@k": "v", "#text": "b"}]}}],
        {bomb: "ParseFailed"},
    )


@pytest.mark.parametrize("pattern", ["(only one)", "(a)(b"])
def test_a_pattern_is_checked_before_it_runs(pattern):
    with pytest.raises(ValidationError, match="2 groups"):
        Parse.model_validate({"field": "raw", "format": "regex", "pattern": pattern, "columns": ID_AND_NAME})


def test_the_text_behind_a_masked_column_stays_out_of_error_records(tmp_path):
    stage = {"type": "parse", "config": {"field": "raw", "format": "csv", "columns": ID_AND_NAME}}
    result = transform(
        tmp_path, [{"raw": "x,Ana"}], stage, "{type: mask, config: {fields: [{name: name, method: Hash}]}}"
    )
    assert [error["record"] for error in result.errors] == [{}]


def test_the_struct_behind_a_masked_member_stays_out_of_error_records(tmp_path):
    mask = "{type: mask, config: {fields: [{name: who_name, method: Hash}]}}"
    for config in ({}, {"fields": ["who"]}):
        stage = {"type": "flatten", "config": config, "preconditions": ["id > 1"]}
        (error,) = transform(tmp_path, [{"id": 1, "who": {"name": "Ana"}}], stage, mask).errors
        assert "Ana" not in str(error)


NESTED = [{"who": {"name": "a", "at": {"city": "b"}}, "tags": [1], "z": {"k": 2}}]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, {"who_name": "a", "who_at_city": "b", "tags": [1], "z_k": 2}),
        (
            {"fields": ["who"], "depth": 1, "separator": "."},
            {"who.name": "a", "who.at": {"city": "b"}, "tags": [1], "z": {"k": 2}},
        ),
    ],
)
def test_flatten(tmp_path, config, expected):
    (record,) = transform(tmp_path, NESTED, {"type": "flatten", "config": config}).out
    assert list(record.items()) == list(expected.items())


def test_flatten_never_overwrites_a_field(tmp_path):
    assert transform(tmp_path, [{"a": {"b": 1}, "a_b": 2}], "{type: flatten}").report.reason == "FieldExists"


@pytest.mark.parametrize(
    "lists", [pa.array([[1, 2], [], None, [3]]), pa.array(["[1,2]", "[]", None, "[3]"], pa.json_())]
)
@pytest.mark.parametrize("keep", [True, False])
def test_explode(tmp_path, lists, keep):
    stage = {"type": "explode", "config": {"field": "v", "index": "at", "keepEmpty": keep}}
    out = transform(tmp_path, pa.table({"v": lists, "id": range(4)}), stage, batch={"size": 3}).out
    empty = [(None, 1, None), (None, 2, None)] if keep else []
    assert [tuple(record.values()) for record in out] == [(1, 0, 0), (2, 0, 1), *empty, (3, 3, 0)]


def test_explode_routes_json_that_is_no_array_and_takes_an_absent_field(tmp_path):
    stage = "{type: explode, config: {field: v}}"
    result = transform(
        tmp_path, [pa.table({"id": [0]}), pa.table({"v": pa.array(['{"a":1}'], pa.json_())})], stage
    )
    assert (result.out, [error["code"] for error in result.errors]) == ([{"id": 0, "v": None}], ["NotAList"])
