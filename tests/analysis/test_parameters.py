import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import sql
from headrace.analysis.issues import InvalidError
from headrace.analysis.parameters import read_argument
from headrace.analysis.placeholders import Expansion
from headrace.analysis.validate import validate_pipeline
from tests.analysis.builders import pipeline, plan, planned, sink, source, stage, where

X = [{"name": "x"}]


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("${x}", 5, 5),
        ("${x}", False, False),
        ("${x}", ["a", {"b": 1}], ["a", {"b": 1}]),
        ("a/${x}/${x}", 5, "a/5/5"),
        ("${x}s", 2.0, "2s"),
        ("is ${x}", True, "is true"),
        ("$${x} costs $5 or $$", 1, "${x} costs $5 or $$"),
        ("${x}", "${x} $${", "${x} $${"),
        ("a ${x}", r"${run.id} \1", r"a ${run.id} \1"),
        ("${run.id} ${run.date} ${run.scheduledTime}", 1, "run-1 2026-03-01 2026-03-01T04:30:00Z"),
    ],
)
def test_a_value_is_put_in_once(text, value, expected):
    spec = pipeline(stage("in", "inline", config={"records": [{"v": text}]}), sink("in"), parameters=X)
    actual = planned(spec, parameters={"x": value})["in"].config["records"][0]["v"]
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${x}", "getvariable('x')"),
        ("a>${x} AND${x}", "a>getvariable('x') AND getvariable('x')"),
        ("day >= ${run.date}", "day >= getvariable('run.date')"),
        ("a > now() - INTERVAL ${x} DAY", "a > now() - INTERVAL (getvariable('x')) DAY"),
        ("a = 'it''s' || ${x}", "a = 'it''s' || getvariable('x')"),
        (r"a = e'\'' || ${x}", r"a = e'\'' || getvariable('x')"),
        ('"it\'s" = ${x}', "\"it's\" = getvariable('x')"),
        ("a -- it's ${nothing}\n> ${x}", "a -- it's ${nothing}\n> getvariable('x')"),
        ("a /* ' /* ${y} */ ${z} */ > ${x}", "a /* ' /* ${y} */ ${z} */ > getvariable('x')"),
        ("a = '--' || ${x}", "a = '--' || getvariable('x')"),
        ("a = '$${x}'", "a = '${x}'"),
        ('a = $${"it\'s": 1}$$ || ${x}', "a = $${\"it's\": 1}$$ || getvariable('x')"),
    ],
)
def test_in_sql_a_parameter_is_bound(text, expected):
    spec = pipeline(source(), where("a", "in", text, preconditions=[text]), sink("a"), parameters=X)
    found = planned(spec, parameters={"x": "' OR true --"})["a"]
    assert found.config["where"] == found.preconditions[0] == expected


@pytest.mark.parametrize("text", ["a = '${x}'", "a LIKE '%${x}%'", '"${x}" > 1', "a = $q$ ${x} $q$"])
def test_a_parameter_in_sql_quotes_is_an_error_with_a_hint(text):
    (found,) = validate_pipeline(pipeline(source(), where("a", "in", text), sink("a"), parameters=X))
    assert found.code == "QuotedParameter"
    assert "Leave the quotes out" in found.message


@settings(max_examples=25)
@given(st.text(st.sampled_from("'\\${}-é\n") | st.characters(codec="utf-8", exclude_characters="\0")))
def test_any_text_reaches_sql_as_itself(value):
    literal = sql.literal(value).replace("$", "' || chr(36) || '")
    bound = Expansion({"x": value}).sql(f"({literal}) = ${{x}} /* ' */")
    assert sql.connect({"x": value}).execute(f"SELECT {bound}").fetchall() == [(True,)]


@given(st.text("${}x'\"-/*\\e\n "))
def test_sql_without_placeholders_is_left_as_it_is(text):
    result = Expansion({}).sql(text)
    assert result == text or "$${" in text


def test_the_plan_has_defaults_the_jobs_values_and_the_runs():
    declared = [{"name": "a", "default": 1}, {"name": "b", "default": 2}, {"name": "c", "default": False}]
    assert plan(pipeline(source(), sink("in"), parameters=declared), parameters={"b": 0}).parameters == {
        "a": 1,
        "b": 0,
        "c": False,
        "run.id": "run-1",
        "run.date": "2026-03-01",
        "run.scheduledTime": "2026-03-01T04:30:00Z",
    }


def test_a_job_hears_of_every_missing_unknown_and_mistyped_parameter():
    declared = [{"name": "country"}, {"name": "limit", "type": "integer"}]
    with pytest.raises(InvalidError) as raised:
        plan(pipeline(source(), sink("in"), parameters=declared), parameters={"contry": "DE", "limit": True})
    assert [each.message for each in raised.value.issues] == [
        "the pipeline has no parameter 'contry'; did you mean 'country'?",
        "the parameter 'limit' must be a whole number, but it is true",
        "the parameter 'country' has no default, so it needs a value",
    ]


@pytest.mark.parametrize("option", ["follow", "rateLimit", "format", "columns", "connection", "encoding"])
def test_a_value_that_only_a_job_gives_is_judged_only_then(option):
    spec = pipeline(source(**{option: "${x}"}), sink("in"), parameters=X)
    assert validate_pipeline(spec) == []
    with pytest.raises(InvalidError, match="the value comes from the parameter 'x'"):
        plan(spec, parameters={"x": "No such thing"})


def test_a_list_cannot_be_part_of_a_text():
    with pytest.raises(InvalidError, match="cannot be part of a text"):
        plan(pipeline(source(path="in/${x}"), sink("in"), parameters=X), parameters={"x": [1]})


@pytest.mark.parametrize(
    ("declared", "text", "expected"),
    [
        ({"type": "string"}, "5", "5"),
        ({"default": "a"}, "true", "true"),
        ({"default": 1}, "1.50", 1.5),
        ({"type": "array"}, '["a"]', ["a"]),
        ({}, "5", 5),
        ({}, "1.10", "1.10"),
        ({}, "007", "007"),
        ({}, "NaN", "NaN"),
        ({}, "/data", "/data"),
    ],
)
def test_a_command_line_value_gets_the_parameters_type(declared, text, expected):
    assert read_argument(pipeline(source(), parameters=[{"name": "x", **declared}]), "x", text) == expected
