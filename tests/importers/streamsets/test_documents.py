"""JSON and XML, whose names only the data tells."""

import hashlib

import pytest

from tests.importers.imported import land
from tests.importers.streamsets.exports import (
    directory,
    evaluator,
    export,
    files,
    finisher,
    imported,
    remover,
    stage,
    through,
)

ORDERS = '<all><order id="1"><sku>a</sku><sku>b</sku></order><note/><order id="2"><sku>c</sku></order></all>'
SHAPED = [
    {"attr|id": "1", "sku": [{"value": "a"}, {"value": "b"}]},
    {"attr|id": "2", "sku": [{"value": "c"}]},
]
TEXT = [{"text": '{"a": {"b": 1, "l": [7, {"m": "x"}]}, "c": "y"}'}]


def json_parser(target):
    return "JsonParserDProcessor", {"fieldPathToParse": "/text", "parsedFieldPath": target}


def xml_parser(target, **options):
    options = {"fieldPathToParse": "/text", "parsedFieldPath": target, **options}
    return "XmlParserDProcessor", {f"configs.{name}": value for name, value in options.items()}


def flattener(*fields, **options):
    kind = "SPECIFIC_FIELDS" if fields else "ENTIRE_RECORD"
    options = {"flattenType": kind, "fields": list(fields), "nameSeparator": "_", **options}
    return "FieldFlattenerDProcessor", {f"config.{name}": value for name, value in options.items()}


IF_Y = {"fieldNames": ["/text/b"], "operator": "EQUALS", "comparisonValue": "y", "replacementValue": "z"}
INTO_TOP = {"flattenInPlace": False, "flattenTargetField": "/", "removeFlattenedField": True}
CASES = {
    "JSON becomes the record": (
        TEXT,
        [json_parser("/"), evaluator(a__n="${record:value('/a/b') + 1}"), remover("KEEP", "/a/n", "/c")],
        [{"a": {"n": 2}, "c": "y"}],
    ),
    "a null in JSON is null": (
        [{"text": '{"a": null}'}],
        [
            json_parser("/text"),
            evaluator(
                lacks="${record:value('/text/a') == null}", b="${record:valueOrDefault('/text/a', 'x')}"
            ),
        ],
        [{"text": {"a": None}, "lacks": True, "b": "x"}],
    ),
    "JSON inside a struct stays JSON": (
        [{"text": '{"a": "x"}', "to": {"b": 1}}],
        [json_parser("/to/doc"), remover("KEEP", "/to")],
        [{"to": {"b": 1, "doc": {"a": "x"}}}],
    ),
    "a string in JSON is hashed and replaced without its quotes": (
        [{"text": '{"a": "x", "b": "y"}'}],
        [
            json_parser("/text"),
            ("FieldHasherDProcessor", {"fieldHasherConfigs": [{"fieldsToHash": ["/text/a"]}]}),
            ("FieldValueReplacerDProcessor", {"fieldsToConditionallyReplace": [IF_Y]}),
        ],
        [{"text": {"a": hashlib.md5(b"x").hexdigest(), "b": "z"}}],
    ),
    "parsed JSON is flattened, with its lists": (
        TEXT,
        [json_parser("/text"), flattener()],
        [{"text_a_b": 1, "text_a_l_0": 7, "text_a_l_1_m": "x", "text_c": "y"}],
    ),
    "a member is flattened into the top": (
        TEXT,
        [json_parser("/text"), flattener("/text/a", **INTO_TOP)],
        [{"text": {"c": "y"}, "b": 1, "l_0": 7, "l_1_m": "x"}],
    ),
    "a struct is flattened in place": (
        [{"a": {"b": {"c": 1}}, "d": {"e": 2}}, {"d": {"e": 3}}],
        [flattener("/a")],
        [{"a": {"b_c": 1}, "d": {"e": 2}}, {"a": None, "d": {"e": 3}}],
    ),
    "members of a struct are kept": (
        [{"a": {"b": {"c": 1, "d": 2}, "e": 3, "f": 4}, "g": 5}],
        [remover("KEEP", "/a/b/c", "/a/e")],
        [{"a": {"b": {"c": 1}, "e": 3}}],
    ),
    "a list in JSON is pivoted into records": (
        [{"text": '{"l": [{"a": 1}, {"a": 2}]}'}],
        [json_parser("/doc"), ("ListPivotDProcessor", {"listPath": "/doc/l", "copyFields": False})],
        [{"a": 1}, {"a": 2}],
    ),
    "XML is split into records": (
        [{"text": ORDERS}, {"text": "<cut"}],
        [xml_parser("/", xmlRecordElement="order", multipleValuesBehavior="SPLIT_INTO_MULTIPLE_RECORDS")],
        SHAPED,
    ),
    "XML is read by StreamSets' paths": (
        [{"text": '<a xmlns="urn:a" xmlns:p="urn:p"><b p:k="v">one</b></a>'}],
        [
            xml_parser("/doc"),
            evaluator(b="${record:value('/doc/ns1:b[0]/value')}-${record:value('/doc/ns1:b[0]/attr|p:k')}"),
            remover("KEEP", "/b"),
        ],
        [{"b": "one-v"}],
    ),
}


@pytest.mark.parametrize(("records", "processors", "expected"), CASES.values(), ids=CASES)
def test_documents(tmp_path, records, processors, expected):
    assert through(tmp_path, records, *processors)[0] == expected


def test_files_and_written_data_of_xml_have_one_shape(tmp_path):
    options = {"dataFormat": "XML", "xmlRecordElement": "order"}
    written = [stage("in", "RawDataDSource", [], {"rawData": ORDERS, **options})]
    for name, origin in {"written": written, "files": [directory("*.xml", **options), finisher()]}.items():
        (folder := tmp_path / name).mkdir()
        land(folder, "a.xml", ORDERS)
        assert imported(folder, export(*origin, files("out", "in"))).rig().run().lines("out") == SHAPED
