"""What is known of inline code without running it."""

import subprocess
import sys

import pytest
import yaml

from headrace.analysis.validate import validate_pipeline
from headrace.api.pipeline import PipelineSpec
from tests.analysis.impact.builders import LAKE, chain, columns, compute, findings, job, read, where, write
from tests.support.command import headrace
from tests.support.stages import PASS_ON, python


def problems(stage, **reading):
    spec = PipelineSpec.model_validate(chain(read("in", **reading), stage, write("out")))
    return "\n".join(each.message for each in validate_pipeline(spec) if each.severity == "Error")


@pytest.mark.parametrize(
    ("code", "options", "problem"),
    [
        ("x = 1\ndef transform(:", {}, "line 2: invalid syntax"),
        ("return 1", {}, "line 1: 'return' outside function"),
        ("x = " + "-" * 100_000 + "1", {}, "nested too deeply"),
        ("def transfrom(record, emit): pass", {}, "define exactly one of transform(record, emit)"),
        ("def transform(record): pass", {}, "line 1: transform must take the arguments (record, emit)"),
        ("async " + PASS_ON, {}, "cannot be async"),
        ("class A(Transform): pass", {}, "must define transform"),
        ("class A(Transform): pass\nclass B(Joiner): pass", {}, "several classes for the stage: A, B"),
        (PASS_ON + "\ndef snapshot(): pass", {}, "both snapshot and restore"),
        ("def join_keys(i, r): pass\ndef merge(k, r, e): pass", {}, "two inputs or more"),
        (PASS_ON, {"lanes": ["errors"]}, "is built in"),
        (PASS_ON, {"lookups": {"a": {"keys": ["k"]}}}, "exactly one of file, table and records"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_validate_names_the_mistake(code, options, problem):
    assert problem in problems(python(code, **options))


def test_a_joiners_inputs_are_checked():
    code = "def join_keys(i, r): pass\ndef merge(k, r, e): pass"
    assert "'other' is not one of its inputs" in problems(python(code, required=["s0"], optional=["other"]))


def test_code_is_no_place_for_parameters_and_may_have_helpers():
    assert problems(python("def result(x): return '${x}'\n" + PASS_ON)) == ""


def test_code_that_waits_for_the_end_is_refused_on_a_stream():
    holding = PASS_ON + "\ndef finish(emit): pass"
    assert "no snapshot()" in problems(python(holding), follow=True)
    assert problems(python(holding + "\ndef snapshot(): pass\ndef restore(s): pass"), follow=True) == ""


def test_only_an_engine_runs_the_code(tmp_path):
    witness = tmp_path / "ran"
    stage = python(f"open({str(witness)!r}, 'w').close()\nprint('noise')\n" + PASS_ON)
    for name, stages in (("old", [where("true")]), ("new", [stage])):
        origin = {"type": "inline", "config": {"records": [{"id": 1}]}}
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.yaml").write_text(
            yaml.safe_dump_all([LAKE, *job("a", origin, *stages, write("out"))])
        )
    headrace("validate", tmp_path / "new")
    headrace("graph", tmp_path / "new")
    headrace("plan", tmp_path / "new", "--base", tmp_path / "old")
    assert not witness.exists()
    assert "noise" not in headrace("preview", tmp_path / "new").stdout
    assert witness.exists()


def test_the_operator_needs_no_arrow_for_a_plugins_options():
    code = (
        "from headrace.plugin import CodeConfig, Emitter, Transform, OriginConfig, Destination, sql_function"
    )
    subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; assert 'pyarrow' not in sys.modules"], check=True
    )


def verdict(before, after):
    return {(each.severity, each.code) for each in findings(before, after)}


@pytest.mark.parametrize("options", [{}, {"reads": ["a"]}])
def test_plan_says_that_undeclared_columns_cannot_be_known(options):
    reader = job("reader", read("mid"), where("total > 1"), write("end"))
    before = job("writer", read("in"), compute(total="1"), write("mid"))
    after = job("writer", read("in"), python(PASS_ON, **options), write("mid"))
    assert verdict([before, reader], [after, reader]) == {("Unknown", "UnknownColumns")}


def test_plan_trusts_declared_columns():
    reader = job("reader", read("mid"), where("total > 1"), write("end"))
    before, after = (
        job("writer", read("in"), python(PASS_ON, columns=columns(**{name: "BIGINT"})), write("mid"))
        for name in ("total", "sum")
    )
    assert {severity for severity, _ in verdict([before, reader], [after, reader])} == {"Breaking"}


@pytest.mark.parametrize(
    ("options", "severities"),
    [
        ({"columns": columns(x="BIGINT")}, {"Unknown"}),
        ({"reads": ["a"]}, {"Breaking"}),
        ({"reads": ["b"]}, set()),
    ],
)
def test_plan_knows_what_code_uses_only_from_reads(options, severities):
    reader = job("reader", read("mid"), python(PASS_ON, **options), write("end"))
    before = job("writer", read("in", columns=columns(a="BIGINT", b="BIGINT")), write("mid"))
    after = job("writer", read("in", columns=columns(b="BIGINT")), write("mid"))
    assert {severity for severity, _ in verdict([before, reader], [after, reader])} == severities
