from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.support.engine import captured, transform

REFUSED = object()


def test_filter_drops_false_and_null(tmp_path):
    result = transform(tmp_path, [{"a": 1}, {"a": 5}, {"a": None}], "{type: filter, config: {where: a > 2}}")
    assert (result.out, result.errors) == ([{"a": 5}], [])


def test_compute_sees_earlier_fields_and_replaces_in_place(tmp_path):
    stage = "{type: compute, config: {fields: [{name: A, expr: a + 1}, {name: c, expr: a * 10 -- tens}]}}"
    (record,) = transform(tmp_path, [{"a": 1, "b": 2}], stage).out
    assert list(record.items()) == [("a", 2), ("b", 2), ("c", 20)]


@pytest.mark.parametrize(
    ("match", "expected"),
    [("All", {"small": [1, 2], "even": [2, 4]}), ("First", {"small": [1, 2], "even": [4]})],
)
def test_route(tmp_path, match, expected):
    lanes = [{"name": "small", "where": "a < 3"}, {"name": "even", "where": "a % 2 = 0"}]
    transform(
        tmp_path,
        [{"a": a} for a in (1, 2, 3, 4, None)],
        {"type": "route", "config": {"lanes": lanes, "match": match}},
        reads={lane: [f"s0.{lane}"] for lane in ("small", "even", "default")},
    )
    found = {lane: [record["a"] for record in captured(lane)] for lane in ("small", "even", "default")}
    assert found == {**expected, "default": [3, None]}


def test_first_match_does_not_evaluate_later_conditions(tmp_path):
    lanes = [{"name": "word", "where": "s = 'x'"}, {"name": "big", "where": "CAST(s AS INT) > 1"}]
    stage = {"type": "route", "config": {"lanes": lanes, "match": "First"}}
    result = transform(
        tmp_path, [{"s": "x"}, {"s": "2"}], stage, reads={"out": ["s0.word", "s0.big", "s0.default"]}
    )
    assert (result.out, result.errors) == ([{"s": "x"}, {"s": "2"}], [])


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("{keep: [c, a, z]}", [("c", 3), ("a", 1), ("z", None)]),
        ("{drop: [B]}", [("a", 1), ("c", 3)]),
        ("{rename: [{from: a, to: b}, {from: b, to: a}]}", [("b", 1), ("a", 2), ("c", 3)]),
        ("{drop: [b], rename: [{from: c, to: b}]}", [("a", 1), ("b", 3)]),
    ],
)
def test_select(tmp_path, config, expected):
    (record,) = transform(tmp_path, [{"a": 1, "b": 2, "c": 3}], f"{{type: select, config: {config}}}").out
    assert list(record.items()) == expected


def test_a_rename_never_overwrites_a_field(tmp_path):
    result = transform(tmp_path, [{"a": 1, "b": 2}], "{type: select, config: {rename: [{from: a, to: b}]}}")
    assert (result.report.reason, result.report.stage, result.out) == ("FieldExists", "s0", [])


NOON = datetime(2026, 12, 1, 12, tzinfo=UTC)
PLAIN_NOON = NOON.replace(tzinfo=None)


@pytest.mark.parametrize(
    ("options", "cases"),
    [
        ({"type": "INTEGER"}, {"3": 3, " -4 ": -4, "3.0": 3, "1e3": 1000, None: None}),
        (
            {"type": "INTEGER"},
            dict.fromkeys(["2.7", "three", "", "1_000", "0x10", "3000000000", "1e-1"], REFUSED),
        ),
        ({"type": "INTEGER"}, {2.0: 2, 2.7: REFUSED, float("inf"): REFUSED}),
        ({"type": "INTEGER", "lossy": True}, {"2.7": 3, "x": REFUSED}),
        (
            {"type": "DECIMAL(10,2)"},
            {19.99: Decimal("19.99"), 0.1: Decimal("0.10"), 0.125: REFUSED, 1e9: REFUSED},
        ),
        (
            {"type": "DECIMAL(10,2)"},
            {"1.500": Decimal("1.50"), ".5": Decimal("0.50"), "1.005": REFUSED, ".": REFUSED},
        ),
        ({"type": "DECIMAL(38,20)"}, {123.456: Decimal("123.456"), 1e-7: Decimal("0.0000001")}),
        ({"type": "DOUBLE"}, {2**53: float(2**53), 2**53 + 1: REFUSED}),
        ({"type": "DOUBLE"}, {"1.5": 1.5, "1,5": REFUSED, "1e999": REFUSED}),
        ({"type": "BOOLEAN"}, {0: False, 1: True, 2: REFUSED}),
        (
            {"type": "DATE"},
            {"2026-12-01": NOON.date(), "2026-12-01T00:00:00Z": NOON.date(), "03/04/05": REFUSED},
        ),
        (
            {"type": "DATE"},
            {"2026-12-01 10:00:00": REFUSED, "2026-02-30": REFUSED, "2026-12-01 junk": REFUSED},
        ),
        ({"type": "DATE", "format": "%d/%m/%Y"}, {"03/04/2026": date(2026, 4, 3), "2026-04-03": REFUSED}),
        (
            {"type": "TIMESTAMPTZ"},
            {"2026-12-01T13:00:00+01:00": NOON, "2026-12-01 12:00:00.0000001": REFUSED},
        ),
        (
            {"type": "TIMESTAMP"},
            {"2026-12-01T13:00:00+01:00": PLAIN_NOON, "2026-12-01T12:00:00Z": PLAIN_NOON},
        ),
        ({"type": "DOUBLE"}, {str(2**53 + 1): REFUSED, str(2**63): 2.0**63, "1e-400": REFUSED, "0e5": 0}),
        ({"type": "DOUBLE"}, {"123456789012345680000": 1.2345678901234568e20}),
        ({"type": "FLOAT"}, {0.5: 0.5, 0.0: 0, 1e-60: REFUSED}),
        ({"type": "TIME"}, {"12:00": NOON.time(), "12:00:00+02": REFUSED, "2026-12-01 12:00:00": REFUSED}),
        (
            {"type": "DATE", "format": "%d/%m/%Y %H"},
            {"01/12/2026 00": NOON.date(), "01/12/2026 12": REFUSED, "01/12/26 00": REFUSED},
        ),
        ({"type": "DATE", "format": "%d/%m/%Y %H", "lossy": True}, {"01/12/2026 12": NOON.date()}),
        ({"type": "INTEGER[]"}, {"[1, 2]": [1, 2], '[1, "x"]': REFUSED, "[2.7]": REFUSED, "7": REFUSED}),
        ({"type": "INTEGER[]"}, {(1.0, None): [1, None], (): [], (1.0, 2.7): REFUSED, None: None}),
        ({"type": "INTEGER[][]"}, {"[[1, null], null, []]": [[1, None], None, []], "[[0.5]]": REFUSED}),
        ({"type": "INTEGER[]", "lossy": True}, {"[2.7]": [3]}),
        (
            {"type": 'STRUCT("a b" INTEGER, d DATE[])'},
            {
                '{"a b": 2}': {"a b": 2, "d": None},
                '{"a b": 2, "other": 1}': REFUSED,
                '{"d": ["2026-12-01"]}': {"a b": None, "d": [NOON.date()]},
                '{"a b": 2.7}': REFUSED,
                '{"d": ["03/04/05"]}': REFUSED,
                "[1]": REFUSED,
            },
        ),
        ({"type": "MAP(VARCHAR, INTEGER)"}, {'{"a": 1}': [("a", 1)], '{"a": 2.7}': REFUSED, "{}": []}),
    ],
)
def test_convert_is_exact_or_refuses(tmp_path, options, cases):
    table = pa.table({"n": range(len(cases)), "v": list(cases)})
    result = transform(tmp_path, table, {"type": "convert", "config": {"fields": [{"name": "v", **options}]}})
    found = {record["n"]: record["v"] for record in result.out} | {
        error["record"]["n"]: REFUSED for error in result.errors
    }
    assert {value: found[index] for index, value in enumerate(cases)} == cases


def test_convert_loses_no_member_of_a_struct(tmp_path):
    records = [{"v": {"a": 1.0, "b": None}}, {"v": {"a": 1.5, "b": None}}, {"v": {"a": 1.0, "b": 2}}]
    result = transform(
        tmp_path, records, "{type: convert, config: {fields: [{name: v, type: STRUCT(A INT)}]}}"
    )
    assert (result.out, len(result.errors)) == ([{"v": {"A": 1}}], 2)


AGGREGATE = """
type: aggregate
config:
  groupBy: [k]
  fields:
    - {name: count, expr: count(*)}
    - {name: total, expr: sum(CAST(v AS INT))}
    - {name: late, expr: max(extra)}
"""


def test_aggregate_routes_bad_records_and_takes_fields_that_come_late(tmp_path):
    first = pa.table({"k": ["b", "a", "b"], "v": ["1", "2", "x"]})
    second = pa.table({"k": ["b", None], "v": ["4", "8"], "extra": ["e", None]})
    result = transform(tmp_path, [first, second], AGGREGATE)
    assert result.out == [
        {"k": "a", "count": 1, "total": 2, "late": None},
        {"k": "b", "count": 2, "total": 5, "late": "e"},
        {"k": None, "count": 1, "total": 8, "late": None},
    ]
    assert [error["record"] for error in result.errors] == [{"k": "b", "v": "x"}]


def test_an_aggregate_of_nothing_is_what_sql_says(tmp_path):
    nothing = "{type: filter, config: {where: 'false'}}"
    everything = "{type: aggregate, config: {fields: [{name: count, expr: count(*)}]}}"
    assert transform(tmp_path, [{"k": 1}], nothing, everything).out == [{"count": 0}]
    assert transform(tmp_path, [{"k": 1}], nothing, AGGREGATE).out == []
