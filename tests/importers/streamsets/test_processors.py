"""Each processor is imported and run, and gives what it gives in StreamSets."""

import hashlib

import pytest

from tests.importers.streamsets.exports import (
    evaluator,
    export,
    files,
    imported,
    raw,
    remover,
    stage,
    through,
)


def renamer(names, **options):
    mapping = [{"fromFieldExpression": old, "toFieldExpression": new} for old, new in names.items()]
    return "FieldRenamerDProcessor", {"renameMapping": mapping, **options}


def test_an_evaluator_sets_fields_in_order_and_a_header_outlasts_them_unwritten(tmp_path):
    out, bad = through(
        tmp_path,
        [{"Qty": 3, "to": {"city": "Oslo"}, "code": "4"}, {"Qty": 1, "to": {"city": "Bern"}, "code": "x"}],
        evaluator(
            {"was": "${record:value('/Qty')}"},
            total="${record:value('/Qty') * PRICE}",
            is_big="${record:value('/code') > 3}",
            to__label="${PREFIX}-${str:toUpper(record:value('/to/city'))}",
            geo="${emptyMap()}",
            geo__n="${record:value('/Qty') + 1}",
        ),
        remover("KEEP", "/total", "/is_big", "/to", "/geo"),
        renamer({"/(.*)": '/${str:toUpper("$1")}'}),
        evaluator(one="${record:attribute('was') == 3}"),
        constants={"PRICE": "2.5", "PREFIX": "it's"},
    )
    to = {"city": "Oslo", "label": "it's-OSLO"}
    assert out == [{"TOTAL": 7.5, "IS_BIG": True, "TO": to, "GEO": {"n": 4}, "one": True}]
    assert [each["code"] for each in bad] == ["x"]


def test_the_converter_cuts_off_as_java_does(tmp_path):
    def to(type_, *fields, **options):
        return {
            "fields": [f"/{each}" for each in fields],
            "targetType": type_,
            "dataLocale": "en,US",
            **options,
        }

    conversions = [
        to("INTEGER", "a", "b"),
        to("DOUBLE", "c"),
        to("DECIMAL", "d", scale=1, decimalScaleRoundingStrategy="ROUND_HALF_UP"),
        to("BOOLEAN", "e", "f"),
        to("DATETIME", "g", "h", dateFormat="DD_MM_YYYY"),
        to("LONG", "g"),
        to("STRING", "h", "i", dateFormat="OTHER", otherDateFormat="yyyy/MM/dd"),
    ]
    record = {"a": "2.7", "b": -2.7, "c": "1,234.5", "d": "0.25", "e": "TRUE", "f": "yes"}
    record |= {"g": "02-Jan-1970", "h": 86400000, "i": 5}
    converter = "FieldTypeConverterDProcessor", {"fieldTypeConverterConfigs": conversions}
    out, bad = through(tmp_path, [record, record | {"a": "three"}], converter)
    numbers = {"a": 2, "b": -2, "c": 1234.5, "d": 0.3}
    assert out == [numbers | {"e": True, "f": False, "g": 86400000, "h": "1970/01/02", "i": "5"}]
    assert [each["a"] for each in bad] == ["three"]


def test_masks_and_hashes(tmp_path):
    masks = [
        {"fields": ["/a", "/short"], "maskType": "CUSTOM", "mask": "xx-##*"},
        {
            "fields": ["/b", "/odd"],
            "maskType": "REGEX",
            "regex": r"(\d(\d))-(\d+)-(.*)",
            "groupsToShow": "1,4",
        },
        {"fields": ["/c", "/none", "/absent"], "maskType": "FIXED_LENGTH"},
        {"fields": ["/d/e"], "maskType": "VARIABLE_LENGTH"},
    ]
    hashes = {
        "hasherConfig.inPlaceFieldHasherConfigs": [{"sourceFieldsToHash": ["/h"], "hashType": "SHA256"}],
        "hasherConfig.targetFieldHasherConfigs": [
            {"sourceFieldsToHash": ["/i"], "hashType": "MD5", "targetField": "/j"}
        ],
        "hasherConfig.useSeparator": True,
    }
    record = {"a": "12345678", "short": "1234", "b": "12-345-67", "odd": "none", "c": "abc", "none": None}
    out, _ = through(
        tmp_path,
        [record | {"d": {"e": "åäö"}, "h": "é", "i": "k"}],
        ("FieldMaskDProcessor", {"fieldMaskConfigs": masks}),
        ("FieldHasherDProcessor", hashes),
    )
    masked = {
        "a": "xx-45*",
        "short": "xx-4",
        "b": "12xxxxx67",
        "c": "xxxxxxxxxx",
        "d": {"e": "xxx"},
        "i": "k",
    }
    hashed = {"h": hashlib.sha256("é\0".encode()).hexdigest(), "j": hashlib.md5(b"k\0").hexdigest()}
    assert out == [record | masked | hashed]


SPLIT = {"fieldPath": "/a", "separator": "[,;]", "fieldPathsForSplits": ["/x", "/y"]}
LINES = [{"id": 1, "lines": [{"sku": "a"}, {"sku": "b"}]}, {"id": 2, "lines": []}]
LOG = '10.0.0.1 - ann [14/Jun/2026:10:30:13 -0400] "GET /cart HTTP/1.1" 200 52'
CASES = {
    "pivot": (
        LINES,
        [("ListPivotDProcessor", {"listPath": "/lines", "copyFields": True})],
        [{"id": 1, "lines": {"sku": "a"}}, {"id": 1, "lines": {"sku": "b"}}],
    ),
    "pivot without the other fields": (
        LINES,
        [("ListPivotDProcessor", {"listPath": "/lines", "copyFields": False})],
        [{"sku": "a"}, {"sku": "b"}],
    ),
    "split to the last field": (
        [{"a": "1,2;3"}, {"a": "4,"}, {"a": "5"}],
        [("SplitterDProcessor", SPLIT | {"originalFieldAction": "REMOVE"})],
        [{"x": "1", "y": "2;3"}, {"x": "4", "y": ""}],
    ),
    "split to a list": (
        [{"a": "1,2;3,4,"}],
        [("SplitterDProcessor", SPLIT | {"tooManySplitsAction": "TO_LIST", "remainingSplitsPath": "/z"})],
        [{"x": "1", "y": "2", "z": ["3", "4"]}],
    ),
    "rename in order": (
        [{"a": 1, "b c": 2, "d": {"e": 3, "f": 4}, "g": 5}],
        [
            renamer(
                {"/a": "/t", "/'b c'": "/a", "/t": "/g", "/d/e": "/e"},
                **{
                    "errorHandler.existingToFieldHandling": "REPLACE",
                    "nonExistingFromFieldHandling": "TO_ERROR",
                },
            )
        ],
        [{"a": 2, "d": {"f": 4}, "g": 1, "e": 3}],
    ),
    "rename by groups, and remove by wildcard": (
        [{"src_id": 1, "tmp1": 2, "n": 3}],
        [renamer({"/src_(.*)": "/$1_in"}), remover("REMOVE", "/tmp*")],
        [{"id_in": 1, "n": 3}],
    ),
    "map names and values": (
        [{"Unit Price": "1.5", "SKU": "a"}],
        [
            (
                "FieldMapperDProcessor",
                {"operateOn": "FIELD_NAMES", "mappingExpression": "${str:replace(f:name(), ' ', '')}"},
            ),
            (
                "FieldMapperDProcessor",
                {
                    "operateOn": "FIELD_VALUES",
                    "conditionalExpression": "${str:matches(f:value(), '[0-9.]+')}",
                    "mappingExpression": "${2 * f:value()}",
                },
            ),
        ],
        [{"UnitPrice": 3.0, "SKU": "a"}],
    ),
    "zip and merge": (
        [{"a": [1, 2], "b": ["x"], "c": {"d": 3}}],
        [
            (
                "FieldZipDProcessor",
                {"fieldZipConfigs": [{"firstField": "/a", "secondField": "/b", "zippedFieldPath": "/a"}]},
            ),
            ("FieldMergerDProcessor", {"mergeMapping": [{"fromField": "/c", "toField": "/"}]}),
        ],
        [{"a": [{"a": 1, "b": "x"}], "b": ["x"], "d": 3}],
    ),
    "flatten": (
        [{"a": {"b": {"c": 1}}, "d": 2}],
        [("FieldFlattenerDProcessor", {"config.flattenType": "ENTIRE_RECORD", "config.nameSeparator": "."})],
        [{"a.b.c": 1, "d": 2}],
    ),
    "replace": (
        [{"a": -1, "b": "x", "c": None, "d": "s"}, {"a": 4, "b": "y", "c": 2, "d": "s"}],
        [
            (
                "FieldReplacerDProcessor",
                {"conf.rules": [{"fields": "/a[${f:value() < 0}]", "replacement": "${0}"}]},
            ),
            (
                "FieldValueReplacerDProcessor",
                {
                    "nullReplacerConditionalConfigs": [
                        {"fieldsToNull": ["/b", "/d"], "condition": "${record:value('/b') == 'x'}"}
                    ],
                    "fieldsToReplaceIfNull": [{"fields": ["/c"], "newValue": "9"}],
                },
            ),
        ],
        [{"a": 0, "b": None, "c": 9, "d": None}, {"a": 4, "b": "y", "c": 2, "d": "s"}],
    ),
    "parse and generate JSON": (
        [{"text": '{"k": "v", "l": [7]}'}, {"text": "{"}],
        [
            ("JsonParserDProcessor", {"fieldPathToParse": "/text", "parsedFieldPath": "/doc"}),
            evaluator(both="${record:value('/doc/k')}${record:value('/doc/l[0]')}"),
            ("JsonGeneratorDProcessor", {"fieldPathToSerialize": "/doc/l", "outputFieldPath": "/text"}),
            ("FieldOrderDProcessor", {"config.fields": ["/both", "/text"], "config.outputType": "LIST_MAP"}),
        ],
        [{"both": "v7", "text": "[7]"}],
    ),
    "parse a log": (
        [{"line": LOG}],
        [
            ("LogParserDProcessor", {"fieldPathToParse": "/line", "parsedFieldPath": "/"}),
            remover("KEEP", "/auth", "/request", "/response"),
        ],
        [{"auth": "ann", "request": "/cart", "response": "200"}],
    ),
    "look up, in and out of base64": (
        [{"k": "a"}, {"k": "b"}],
        [
            (
                "LocalLookupDProcessor",
                {
                    "conf.values": [{"key": "a", "value": "aGk="}],
                    "conf.lookups": [{"keyExpr": "${record:value('/k')}", "outputFieldPath": "/k"}],
                },
            ),
            ("Base64DecodingDProcessor", {"originFieldPath": "/k", "resultFieldPath": "/k"}),
            ("Base64EncodingDProcessor", {"originFieldPath": "/k", "resultFieldPath": "/k", "urlSafe": True}),
            evaluator(k="${record:value('/k')}!"),
        ],
        [{"k": "aGk!"}, {"k": "!"}],
    ),
}


@pytest.mark.parametrize(("records", "processors", "expected"), CASES.values(), ids=CASES)
def test_reshaping(tmp_path, records, processors, expected):
    assert through(tmp_path, records, *processors)[0] == expected


@pytest.mark.parametrize(
    ("type_", "expected"),
    [
        ("TYPE_1", [(1, "Ann", "Rome", 1), (2, "Bo", "Bern", 3), (3, "Cy", "Kyiv", None)]),
        (
            "TYPE_2",
            [(1, "Ann", "Oslo", 1), (1, "Ann", "Rome", 2), (2, "Bo", "Bern", 3), (3, "Cy", "Kyiv", 1)],
        ),
    ],
)
def test_a_slowly_changing_dimension(tmp_path, type_, expected):
    def rows(*values):
        return [dict(zip(("id", "name", "city", "v"), each, strict=False)) for each in values]

    version = {"managedColumnType": "VERSION_INCREMENT", "managedColumnName": "v"}
    options = {
        "scdType": type_,
        "naturalKeyColumns": ["id"],
        "managedColumnConfigs": [version] * (type_ == "TYPE_2"),
    }
    options |= {"outputFullMasterData": True, "copyNullsFromOriginal": True}
    order = {"configs": [{"col": "id", "order": "ASC"}, {"col": "v", "order": "ASC"}]}
    document = export(
        raw(rows((1, "Ann", "Oslo", 1), (2, "Bo", "Bern", 3)), "master"),
        raw(rows((1, None, "Rome"), (2, "Bo", "Bern"), (3, "Cy", "Kyiv")), "news"),
        stage("merged", "SCDDProcessor", ["master", "news"], options),
        stage("sorted", "SortDTransform", ["merged"], order),
        files("out", "sorted"),
    )
    assert imported(tmp_path, document).rig().run().lines("out") == rows(*expected)


def test_the_first_splitter_takes_a_character_and_no_pattern(tmp_path):
    options = {"fieldPath": "/a", "separator": "|", "fieldPathsForSplits": ["/b", "/c"]}
    old = stage("split", "SplitterDProcessor", ["in"], options, stageVersion="1")
    rig = imported(tmp_path, export(raw([{"a": "one|two"}]), old, files("out", "split"))).rig().run()
    assert rig.lines("out") == [{"b": "one", "c": "two"}]
