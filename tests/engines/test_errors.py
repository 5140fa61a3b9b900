import json

import pyarrow as pa
import pytest

from headrace.api.job import Records
from tests.support.engine import Rig, captured, transform

TO_NUMBER = "{type: compute, config: {fields: [{name: s, expr: upper(s)}, {name: v, expr: CAST(s AS INT)}]}}"
MASK = "{type: mask, config: {fields: [{name: contact, method: Hash}]}}"


def test_an_error_record_holds_what_entered_the_stage(tmp_path):
    before = "{type: compute, config: {fields: [{name: added, expr: '1'}]}}"
    result = transform(tmp_path, [{"s": "1"}, {"s": "x"}], before, TO_NUMBER)
    (error,) = result.errors
    assert list(error) == ["job", "version", "stage", "code", "message", "time", "metadata", "record"]
    assert (error["job"], error["version"], error["stage"], error["code"]) == (
        "job",
        1,
        "s1",
        "ExpressionFailed",
    )
    assert error["record"] == {"s": "x", "added": 1}
    assert result.rig.totals == Records.of(read=2, written=1, errors=1)


def test_required_fields_and_preconditions(tmp_path):
    stage = "{type: filter, config: {where: 'true'}, requiredFields: [id], preconditions: [v > 0]}"
    records = [{"id": 1, "v": 1}, {"id": None, "v": 1}, {"id": 3, "v": 0}, {"id": 4, "v": None}]
    result = transform(tmp_path, records, stage)
    assert result.out == records[:1]
    assert [error["code"] for error in result.errors] == ["RequiredFieldMissing", *["PreconditionFailed"] * 2]


def test_a_failing_cast_in_a_condition_does_not_take_the_other_branch(tmp_path):
    expr = "CASE WHEN CAST(s AS INT) > 0 THEN 'x' ELSE email END"
    stage = {"type": "compute", "config": {"fields": [{"name": "shown", "expr": expr}]}}
    result = transform(tmp_path, [{"s": "oops", "email": "a@b"}], stage)
    assert (result.out, len(result.errors)) == ([], 1)


def test_a_failure_counts_even_if_its_field_is_dropped_later(tmp_path):
    result = transform(tmp_path, [{"s": "x"}], TO_NUMBER, "{type: select, config: {drop: [v]}}")
    assert (result.out, len(result.errors)) == ([], 1)


def test_a_dropped_record_cannot_fail_later(tmp_path):
    result = transform(
        tmp_path, [{"s": "x"}, {"s": "1"}], """{type: filter, config: {where: "s <> 'x'"}}""", TO_NUMBER
    )
    assert (result.out, result.errors) == ([{"s": "1", "v": 1}], [])


def test_volatile_expressions_fail_by_the_record_too(tmp_path):
    expr = "CASE WHEN a = 2 THEN error('no') ELSE uuid()::VARCHAR END"
    result = transform(
        tmp_path,
        [{"a": a} for a in range(5)],
        {"type": "compute", "config": {"fields": [{"name": "id", "expr": expr}]}},
    )
    assert len({record["id"] for record in result.out}) == 4
    assert [error["record"] for error in result.errors] == [{"a": 2}]


@pytest.mark.parametrize(
    ("name", "listed"), [("email", ["s", "email"]), ("ana@example.com", ["s"]), ("4670123", ["s"])]
)
def test_an_error_record_before_a_keep_lists_no_name_that_may_be_a_value(tmp_path, name, listed):
    keep = "{type: select, config: {keep: [s]}}"
    (error,) = transform(tmp_path, [{"s": "x", name: 1}, {"s": "1"}], TO_NUMBER, keep).errors
    assert (error["record"], error["metadata"]["redacted"]) == ({}, listed)


def test_an_error_record_omits_what_a_later_mask_covers_under_another_name(tmp_path):
    renamed = "{type: select, config: {rename: [{from: email, to: contact}]}}"
    records = [{"s": "x", "EMAIL": "ana@example.com"}]
    (error,) = transform(tmp_path, records, TO_NUMBER, renamed, MASK).errors
    assert "example.com" not in json.dumps(error, default=str)
    assert (error["record"], error["metadata"]["redacted"]) == ({"s": "x"}, ["EMAIL"])
    (error,) = transform(tmp_path, records, TO_NUMBER, renamed, MASK, errorRecords="Full").errors
    assert error["record"] == records[0]


@pytest.mark.parametrize(
    ("on_error", "outcome", "errors"), [("", "Failed", 0), ("onError: Discard,", "Succeeded", 1)]
)
def test_nothing_vanishes_unasked(tmp_path, on_error, outcome, errors):
    rig = Rig(
        tmp_path,
        f"""
        stages:
          - {{name: in, type: inline, config: {{records: [{{a: 1}}, {{b: canary}}]}}}}
          - {{name: out, type: discard, inputs: [in], {on_error} requiredFields: [a]}}
        """,
    )
    report = rig.engine()
    assert (report.outcome, rig.totals.errors) == (outcome, errors)
    assert "canary" not in report.message


def test_an_absent_field_is_null_and_one_that_never_comes_fails_the_run(tmp_path):
    fields = [{"name": "since", "expr": "year(day)"}, {"name": "typo", "expr": "upper(statsu)"}]
    batches = [pa.table({"status": ["a"]}), pa.table({"status": ["b"], "day": pa.array([0], pa.date32())})]
    result = transform(tmp_path, batches, {"type": "compute", "config": {"fields": fields[:1]}})
    assert [record["since"] for record in result.out] == [None, 1970]
    report = transform(tmp_path, batches, {"type": "compute", "config": {"fields": fields}}).report
    assert "'statsu'" in report.message and "did you mean 'status'" in report.message


def test_a_type_mistake_names_the_stage_and_the_types(tmp_path):
    report = transform(
        tmp_path, [{"q": "2"}], "{type: compute, config: {fields: [{name: t, expr: q * 2}]}}"
    ).report
    assert (report.reason, report.stage, report.retryable) == ("InvalidExpression", "s0", False)
    assert "q is VARCHAR" in report.message


def test_parameters_are_values_and_never_sql(tmp_path):
    text = "x' OR '1'='1"
    result = transform(
        tmp_path,
        [{"s": "a"}, {"s": text}],
        {"type": "filter", "config": {"where": "s = ${wanted} AND ${run.date} = '2026-12-01'"}},
        parameters=[{"name": "wanted"}],
        job={"parameters": {"wanted": text}},
    )
    assert result.out == [{"s": text}]


def test_odd_field_names_stay_names(tmp_path):
    record = {'a"b': 1, "x y": 2, "value": 3, "batch": 4, "select": 5}
    expr = '"a""b" + "x y" + value + batch + "select"'
    result = transform(
        tmp_path, [record], {"type": "compute", "config": {"fields": [{"name": '"; --', "expr": expr}]}}
    )
    assert result.out == [{**record, '"; --': 15}]


def test_each_reader_of_a_lane_gets_every_record(tmp_path):
    result = transform(tmp_path, [{"a": 1}, {"a": 2}], reads={"out": ["in"], "copy": ["in"]})
    assert result.out == captured("copy") == [{"a": 1}, {"a": 2}]
    assert result.rig.totals == Records.of(read=2, written=4)


def test_a_record_of_nothing_but_masked_fields_is_still_an_error_record(tmp_path):
    stage = "{type: mask, requiredFields: [id], config: {fields: [{name: email, method: Hash}]}}"
    assert [error["record"] for error in transform(tmp_path, [{"email": "a@b"}], stage).errors] == [{}]
