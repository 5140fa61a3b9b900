"""A stage type that gives only a relational plan: what is derived from it must be what the engine does."""

import json
import re
import subprocess
import sys
from typing import ClassVar

import pyarrow as pa
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from headrace.analysis.graph import build_graph
from headrace.api.pipeline import PipelineSpec
from headrace.plugin import (
    Assign,
    ColumnFlow,
    Failure,
    FieldName,
    ProcessorConfig,
    StepsConfig,
    identifier,
    relational,
)
from headrace.plugin.tables import TableInfo, with_table
from headrace.sql.flow import passes, sources_of
from headrace.stages import registry
from tests.support.engine import transform

NAMES = ("a", "b", "c")
RECORD = {name: f"<{name}>" for name in NAMES}


class Planned(ProcessorConfig):
    operations: ClassVar[list] = []

    def relational_plan(self):
        return self.operations


class Trim(StepsConfig):
    """The example in the manual of 0.1.0."""

    field: FieldName

    def column_flow(self):
        return ColumnFlow.in_place([self.field])

    def steps(self, fields, context):
        sql = f"trim({identifier(self.field)})"
        return [Assign(self.field, sql, Failure.of_expression(sql))]


@pytest.fixture(autouse=True, scope="module")
def _types():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(registry.STAGE_TYPES, "planned", f"{__name__}:Planned")
        monkeypatch.setitem(registry.STAGE_TYPES, "trim", f"{__name__}:Trim")
        yield


def run(folder, plan, records=(RECORD,), *after):
    Planned.operations = plan
    return transform(folder, list(records), {"type": "planned"}, *after)


@st.composite
def plans(draw):
    """Each operation names only fields that are there."""
    fields, plan = list(NAMES), []
    for _ in range(draw(st.integers(1, 5))):
        one, other = draw(st.sampled_from(fields)), draw(st.sampled_from(fields))
        target = draw(st.sampled_from([*NAMES, "d", "e"]))
        choices = [
            (relational.Compute(target, f"concat({one}, {other})"), [*fields, target]),
            (relational.Compute(target, "'constant'"), [*fields, target]),
            (relational.Cast(one, "VARCHAR"), fields),
            (relational.Filter(f"{one} IS NOT NULL"), fields),
            (relational.Mask(one, "Hash"), fields),
            (relational.Mask(one, "Hidden", when=f"{other} = 'never'"), fields),
            (relational.Project([(target, one)]), [target]),
        ]
        others = [each for each in fields if each != one]
        choices += [(relational.Drop(one), others)] if others else []
        choices += [(relational.Rename([(target, one)]), [*others, target])] if target not in fields else []
        operation, after = draw(st.sampled_from(choices))
        fields, plan = list(dict.fromkeys(after)), [*plan, operation]
    return plan


@settings(max_examples=60)
@given(plans())
@example([relational.Compute("d", "a"), relational.Mask("a", "Hash"), relational.Compute("a", "d")])
@example([relational.Mask("a", "Hash"), relational.Drop("a"), relational.Rename([("a", "b")])])
def test_the_flow_has_the_fields_that_come_out_and_every_way_that_a_value_takes(tmp_path_factory, plan):
    result = run(tmp_path_factory.mktemp("plan"), plan)
    assume(result.report.reason != "MaskedFieldRenamed")
    (row,), flow = result.out, Planned().column_flow()
    assert set(row) == {*flow.assigned, *(name for name in NAMES if passes(flow, name))}
    for name, value in row.items():
        shown = {each for each in NAMES if RECORD[each] in value}
        assert shown <= sources_of(flow, name)
        assert not (shown and name in flow.masked - flow.partly_masked)
        assert name not in flow.copied or {value} == {RECORD[each] for each in flow.assigned[name]}


@pytest.mark.parametrize(
    "hiding",
    [
        [relational.Mask("a", "Hash")],
        [relational.Drop("a")],
        [relational.Project([("b", "b")])],
        [relational.Rename([("d", "a")]), relational.Mask("d", "Hidden")],
        [relational.Compute("d", "upper(a)"), relational.Mask("d", "Hash"), relational.Drop("a")],
        [relational.RenameAll("upper(name)"), relational.Mask("A", "Hash")],
    ],
)
def test_error_records_leave_out_what_a_plan_hides(tmp_path, hiding):
    result = run(tmp_path, [relational.Check("b = 'fine'", "b is not fine"), *hiding])
    assert [(each["code"], each["message"]) for each in result.errors] == [("CheckFailed", "b is not fine")]
    assert RECORD["a"] not in json.dumps(result.errors, default=str)


def test_a_later_mask_reaches_back_through_a_plan(tmp_path):
    plan = [relational.Compute("d", "a || '!'"), relational.Cast("c", "INTEGER")]
    result = run(tmp_path, plan, [RECORD], "{type: mask, config: {fields: [{name: d, method: Hash}]}}")
    assert [each["record"] for each in result.errors] == [{"b": "<b>", "c": "<c>"}]


ADDRESS = "ada@example.com"
FLATTEN = relational.Flatten(["user"])


@pytest.mark.parametrize(
    ("plan", "record"),
    [
        ([FLATTEN, relational.Mask("user_email", "Hash")], lambda key: {"user": {key: ADDRESS, "n": 1}}),
        ([FLATTEN, relational.Drop("user_email")], lambda key: {"user": {key: ADDRESS, "n": 1}}),
        (
            [relational.RenameAll("'c_' || name"), relational.Mask("c_email", "Hash")],
            lambda key: {key: ADDRESS},
        ),
        (
            [relational.Compute("eu", "true"), relational.Mask("email", "Hash", when="eu")],
            lambda key: {"eu": False, key: ADDRESS},
        ),
        (
            [
                relational.Parse("text", "json", [relational.ParsedColumn("user", "JSON")]),
                relational.Mask("user", "Hash", paths=["email"]),
            ],
            lambda key: {"text": json.dumps({"user": {key: ADDRESS}})},
        ),
    ],
)
def test_a_rename_is_noticed_whatever_comes_before_the_mask(tmp_path_factory, plan, record):
    before, after = (pa.Table.from_pylist([{"id": 1, **record(key)}]) for key in ("email", "contact"))
    (row,) = run(tmp_path_factory.mktemp("before"), plan, [before]).out
    assert ADDRESS not in json.dumps(row)
    result = run(
        tmp_path_factory.mktemp("after"),
        plan,
        [before, pa.concat_tables([before[:0], after], promote_options="permissive")],
    )
    assert result.report.reason == "MaskMatchesNothing"
    assert ADDRESS not in json.dumps(result.out + result.errors, default=str)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([relational.Mask("a", "Hash")], []),
        ([relational.Mask("a", "Hash")], [relational.Mask("a", "Hash", when="b = 'x'")]),
        ([relational.Drop("a")], [relational.Compute("d", "1")]),
        ([relational.Project([("b", "b")])], [relational.Project([("b", "a")])]),
    ],
)
def test_a_release_of_a_type_that_hides_less_needs_consent(tmp_path, before, after):
    rig = run(tmp_path, before).rig

    def rerun(plan):
        Planned.operations = plan
        rig.arrange(new_run=True)
        return rig.engine()

    assert not rerun([*before, relational.Compute("e", "1")]).reason
    refused = rerun(after)
    assert refused.reason == "MaskChanged"
    rig.job["discardOffsets"] = re.findall(r"s0:unmask-\w+", refused.message)
    assert not rerun(after).reason


def changes(*ops):
    records = pa.table({"_hr_op": ops, "id": [1] * len(ops)})
    return [with_table(records, TableInfo(name="public.users", keys=("id",), changelog=True))]


def test_a_delete_keeps_a_key_that_is_renamed_and_then_changed(tmp_path):
    plan = [relational.Rename([("key", "id")]), relational.Compute("key", "key + 100")]
    assert [each["key"] for each in run(tmp_path, plan, changes("insert", "delete")).out] == [101, 101]


def test_a_renamed_key_takes_no_mask_that_would_merge_rows(tmp_path):
    plan = [relational.Rename([("key", "id")]), relational.Mask("key", "Hidden")]
    assert run(tmp_path, plan, changes("insert")).report.reason == "MaskDoesNotFit"


def test_an_operation_knows_the_type_that_an_earlier_one_gave(tmp_path):
    plan = [relational.Compute("half", "n / 2"), relational.Cast("half", "INTEGER")]
    result = run(tmp_path, plan, [{"n": 4}, {"n": 5}])
    assert (result.out, [each["code"] for each in result.errors]) == (
        [{"n": 4, "half": 2}],
        ["ConversionFailed"],
    )


def test_an_operation_on_many_records_brings_its_lanes_and_its_state(tmp_path):
    result = run(tmp_path, [relational.Distinct(["a"])], [RECORD, RECORD | {"b": "other"}])
    assert result.out == [RECORD]
    assert (Planned().lanes(), Planned().state_layout()) == (("", "duplicates"), "dedupe on a")


@pytest.mark.parametrize(
    ("plan", "problem"),
    [
        ([relational.Compute("d", "no_such(a)")], "no_such"),
        ([relational.Filter("true"), relational.Distinct()], "Distinct works on many records"),
        ([relational.Route([("x", "true")]), relational.Drop("a")], "Route must be the plan's last"),
        (["trim(a)"], "a str is no operation"),
        (None, "relational_plan returns nothing"),
        (iter([]), "a plan is a list of operations"),
        ([relational.Distinct("id")], "'keys' of Distinct must be a list of str"),
        ([relational.Project(["id", "qty"])], "must be a list of (str, str)"),
        ([relational.Rename({"to": "a"})], "must be a list of (str, str)"),
        ([relational.Aggregate([], [relational.Compute("n", 1)])], "'expr' of Compute must be str"),
        ([relational.Parse("a", "yaml")], "one of json, csv, regex"),
        ([relational.Parse("a", "regex", [relational.ParsedColumn("d")])], "pattern goes with"),
        ([relational.Cast("a", "INTT")], "INTT"),
        ([relational.Project([])], "is empty"),
        ([relational.Project([("d", "a"), ("d", "b")])], "'d' is named twice"),
        ([relational.Route([("errors", "true")])], "the lane 'errors' is built in"),
        ([relational.Compute("_hr_op", "'delete'")], "'_hr_op' is record metadata"),
        ([relational.Compute("_HR_ROW", "1")], "'_HR_ROW' is record metadata"),
        ([relational.Rename([("_hr_position", "a")])], "'_hr_position' is record metadata"),
        ([relational.Mask("_hr_op", "SetNull")], "'_hr_op' is record metadata"),
        ([relational.Parse("a", "json", [relational.ParsedColumn("_hr_op")])], "is record metadata"),
        ([relational.Distinct(count=0)], "at least 1"),
        ([relational.Distinct(within="soon")], "soon"),
    ],
)
def test_validation_names_what_is_wrong_with_a_plan(plan, problem):
    Planned.operations = plan
    graph = build_graph(PipelineSpec(stages=[{"name": "it", "type": "planned"}]), {})
    (issue,) = graph.nodes["it"].own_issues()
    assert issue.code == "InvalidPlan"
    assert problem in issue.message


def test_a_type_that_writes_its_own_steps_and_flow_still_runs(tmp_path):
    assert transform(tmp_path, [{"a": " x "}], "{type: trim, config: {field: a}}").out == [{"a": "x"}]


def test_the_names_that_the_manual_has_shown_import_without_arrow():
    code = """
import sys
from headrace.plugin import BatchProcessor, Fields, LookupSource, ProcessorConfig, StepsConfig, relational
from headrace.plugin.select_flows import select_flows
from headrace.stages.python.lookups import LookupSource as same
assert same is LookupSource and 'pyarrow' not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
