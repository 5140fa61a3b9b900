import pytest

from headrace.analysis.issues import MAX_ERRORS
from headrace.analysis.validate import validate_connection, validate_job, validate_pipeline
from headrace.api.connection import ConnectionSpec
from tests.analysis.builders import aggregate, compute, job, mask, pipeline, sink, source, stage, where

COLUMNS = [{"name": "Total", "type": "INT"}, {"name": "email", "type": "TEXT"}]
ROUTE = stage("r", "route", "in", config={"lanes": [{"name": "big", "where": "total > 5"}]})


def filtered(condition, **config):
    return [source(**config), where("a", "in", condition), sink("a")]


# Each pipeline has one mistake, and gets one issue: its code, its path below spec.stages, and some words.
ERRORS = [
    ([source(), stage("out", "files.wrte", "in")], "UnknownType", "[1].type", "did you mean 'files.write'?"),
    ([source(fromat="csv"), sink("in")], "UnknownOption", "[0].config.fromat", "did you mean 'format'?"),
    ([source(rate_limit=5), sink("in")], "UnknownOption", "[0].config.rate_limit", "'rateLimit'?"),
    ([source(format="parqet"), sink("in")], "InvalidValue", "[0].config.format", "did you mean 'parquet'?"),
    ([source(rateLimit="5"), sink("in")], "InvalidValue", "[0].config.rateLimit", "a number, but it is text"),
    ([source(pollInterval=5), sink("in")], "InvalidValue", "[0].config.pollInterval", "must be a duration"),
    ([source(path=""), sink("in")], "InvalidValue", "[0].config.path", "must not be empty"),
    ([source(path=None), sink("in")], "Required", "[0].config", "config.path is required"),
    ([source(encoding="x"), sink("in")], "InvalidValue", "[0].config.encoding", "is not an encoding"),
    ([source(), sink("in", mode="ReplacePartitions")], "InvalidValue", "[1].config", "needs partitionBy"),
    ([source(), source(), sink("in")], "DuplicateStage", "[1].name", "an earlier stage has the same name"),
    ([source("orders"), sink("order")], "UnknownInput", "[1].inputs[0]", "did you mean 'orders'?"),
    (
        [source(), ROUTE, sink("r")],
        "UnknownInput",
        "[2].inputs[0]",
        "has 'r.big', 'r.default' and 'r.errors'",
    ),
    ([source(), sink("in"), sink("out", name="b")], "UnknownInput", "[2].inputs[0]", "is a destination"),
    ([source(), sink("in", "*.error")], "UnknownInput", "[1].inputs[1]", "the only wildcard"),
    ([source(), sink("in.")], "UnknownInput", "[1].inputs[0]", "there is no lane 'in.'"),
    ([source(), sink("in", "in")], "DuplicateInput", "[1].inputs[1]", "listed twice"),
    ([source(), sink()], "MissingInput", "[1]", "needs inputs"),
    (
        [source(), source("b") | {"inputs": ["in"]}, sink("b")],
        "OriginWithInput",
        "[1].inputs",
        "is an origin",
    ),
    ([source(), where("a", "in")], "UnreadLane", "[1]", "its records would vanish"),
    ([source(), ROUTE, sink("r.default")], "UnreadLane", "[1]", "no stage reads 'r.big'"),
    ([source(), ROUTE, sink("r.big")], "UnreadLane", "[1]", "match no lane are dropped"),
    ([source() | {"onError": "Route"}, sink("in")], "UnreadErrors", "[0].onError", "reads 'in.errors'"),
    ([where("a", "c"), where("b", "a"), where("c", "b")], "Cycle", "[0].inputs", "a -> b -> c -> a"),
    ([source(), sink("in", "out.errors")], "Cycle", "[1].inputs", "out -> out"),
    (filtered("total >"), "InvalidSql", "[1].config.where", "syntax error"),
    (filtered("true) OR (true"), "InvalidSql", "[1].config.where", "syntax error"),
    (filtered("a IN (SELECT 1)"), "InvalidSql", "[1].config.where", "a subquery is not allowed"),
    (filtered("-- nothing"), "InvalidSql", "[1].config.where", "there is no expression here"),
    (filtered("+".join("a" * 2000)), "InvalidSql", "[1].config.where", "nested too deeply"),
    (filtered("uper(a) = 'A'"), "UnknownFunction", "[1].config.where", "did you mean 'upper'?"),
    (filtered("upper(a, b) = 'A'"), "WrongArguments", "[1].config.where", "upper() takes 1 argument, not 2"),
    (filtered("round(a, 1, 2) > 1"), "WrongArguments", "[1].config.where", "takes 1 or 2 arguments, not 3"),
    (
        [source(read="All"), aggregate("a", "in", keys=["K"], expr="sum(total) / k / rate"), sink("a")],
        *("UngroupedField", "[1].config.fields[0].expr", "'rate' is neither grouped nor aggregated"),
    ),
    (filtered("a::INTEGR > 1"), "InvalidType", "[1].config.where", "did you mean 'INTEGER'?"),
    (filtered("count(*) > 1"), "MisplacedAggregate", "[1].config.where", "count() combines many records"),
    (filtered("a > ${x}"), "UnknownParameter", "[1].config.where", "declare it in spec.parameters"),
    (filtered("a > ${run.day}"), "UnknownParameter", "[1].config.where", "did you mean 'run.date'?"),
    (filtered("true", path="${x"), "InvalidPlaceholder", "[0].config.path", "no closing"),
    (filtered("true", connection="a-${run.date}"), "InvalidValue", "[0].config.connection", "on the run"),
    (filtered("totl > 1", columns=COLUMNS), "UnknownField", "[1].config.where", "did you mean 'Total'?"),
    (
        [source(columns=[{"name": "a", "type": "STRNG"}]), sink("in")],
        *("InvalidType", "[0].config.columns[0].type", "is not a DuckDB type"),
    ),
    (
        [source(), where("a", "in", preconditions=["true", "a b"]), sink("a")],
        *("InvalidSql", "[1].preconditions[1]", "exactly one expression"),
    ),
    (
        [source(), aggregate("a", "in", expr="total"), sink("a")],
        *("MissingAggregate", "[1].config.fields[0].expr", "needs an aggregate function"),
    ),
    (
        [source(), aggregate("a", "in", expr="max(sum(total))"), sink("a")],
        *("MisplacedAggregate", "[1].config.fields[0].expr", "inside another"),
    ),
    (
        [source(columns=COLUMNS), mask("a", "in", "mail"), sink("a")],
        *("UnknownField", "[1].config.fields[0].name", "did you mean 'email'?"),
    ),
    (
        [source(read="All"), aggregate("a", "in"), sink("a") | {"requiredFields": ["total"]}],
        *("UnknownField", "[2].requiredFields[0]", "there are 'result'"),
    ),
    (
        [source(), sink("in"), where("a", "*.errors", "email <> ''"), sink("a", name="b")],
        *("UnknownField", "[2].config.where", "'record'"),
    ),
    ([source(follow=True), aggregate("a", "in"), sink("a")], "NeverEnds", "[1]", "'in' is continuous"),
    ([source(follow=True), sink("in", mode="Replace")], "NeverEnds", "[1]", "'in' is continuous"),
    ([source() | {"renamedFrom": "in"}, sink("in")], "InvalidRename", "[0].renamedFrom", "had before"),
    ([source() | {"renamedFrom": "out"}, sink("in")], "InvalidRename", "[0].renamedFrom", "still exists"),
    (
        [*(source(name) | {"renamedFrom": "old"} for name in "ab"), sink("a", "b")],
        *("InvalidRename", "[1].renamedFrom", "'a' is also renamed"),
    ),
]
WARNINGS = [
    ([source(), aggregate("a", "in"), sink("a", mode="Replace")], "OnlyNewRecords", "[1]", "set read: All"),
    ([source(), sink("in", mode="Replace")], "OnlyNewRecords", "[1]", "replace its output"),
    (
        [source() | {"onError": "Fail"}, sink("in", "in.errors")],
        "EmptyInput",
        "[1].inputs[1]",
        "onError: Fail",
    ),
    ([source(), sink("in", "in.errors", "*.errors")], "EmptyInput", "[1].inputs[2]", "read by name"),
]


@pytest.mark.parametrize(
    ("severity", "stages", "code", "path", "words"),
    [*(("Error", *each) for each in ERRORS), *(("Warning", *each) for each in WARNINGS)],
)
def test_one_mistake_is_one_issue_at_its_field(severity, stages, code, path, words):
    (found,) = validate_pipeline(pipeline(*stages))
    assert (found.severity, found.code, found.path) == (severity, code, f"spec.stages{path}")
    assert words in found.message


@pytest.mark.parametrize(
    "stages",
    [
        filtered(
            "TOTAL > 1 AND _hr_source LIKE '%.csv' AND current_date > DATE '2020-01-01'", columns=COLUMNS
        ),
        filtered("len([x FOR x IN [total] IF x > 1]) > 0 AND email.upper() <> ''", columns=COLUMNS),
        filtered("anything > 1", connection=None),
        [source(columns=COLUMNS), compute("a", "in", net="total - 1", twice="net * 2"), sink("a")],
        [source(columns=COLUMNS), mask("a", "in", "phone", optional=True), sink("a")],
        [
            source(columns=COLUMNS),
            source("b"),
            where("a", "in", "other") | {"inputs": ["in", "b"]},
            sink("a"),
        ],
        [source(read="All"), aggregate("a", "in", expr="geomean(total) + 1"), sink("a")],
    ],
)
def test_a_sound_pipeline_has_no_issue(stages):
    assert validate_pipeline(pipeline(*stages)) == []


def test_every_problem_is_reported_at_once():
    spec = pipeline(
        source(fromat="csv"),
        where("a", "nowhere", "total >"),
        stage("b", "fliter", "c"),
        where("c", "b", "${y}"),
        where("d", "d"),
        parameters=[{"name": "x", "type": "integer", "default": 1.5}, {"name": "X"}],
    )
    assert sorted(each.code for each in validate_pipeline(spec)) == [
        *("Cycle", "Cycle", "DuplicateParameter", "InvalidSql", "ParameterType"),
        *("UnknownInput", "UnknownOption", "UnknownParameter", "UnknownType"),
    ]


def test_an_absurd_pipeline_gets_a_bounded_answer():
    issues = validate_pipeline(pipeline(source(), sink("x" * 100_000, *map(str, range(100_000)))))
    assert (len(issues), issues[-1].code) == (MAX_ERRORS + 1, "TooManyErrors")
    assert len(issues[0].message) < 1100


def test_the_longest_pipeline_is_sound():
    chain = [compute(f"s{index + 1}", f"s{index}", total="total + 1") for index in range(498)]
    assert validate_pipeline(pipeline(source("s0", columns=COLUMNS), *chain, sink("s498"))) == []


@pytest.mark.parametrize(
    ("spec", "code", "path"),
    [
        ({"type": "volum"}, "UnknownType", "spec.type"),
        ({"type": "volume", "config": {"claimname": "a"}}, "UnknownOption", "spec.config.claimname"),
        (
            {"type": "s3", "config": {"bucket": "lake"}, "secrets": {"password": {"name": "a", "key": "b"}}},
            *("UnknownOption", "spec.secrets.password"),
        ),
        (
            {"type": "s3", "config": {"bucket": "lake", "secretAccessKey": "canary"}},
            *("PlainSecret", "spec.config.secretAccessKey"),
        ),
        (
            {"type": "s3", "config": {"bucket": "lake", "secret_access_key": "canary"}},
            *("PlainSecret", "spec.config.secret_access_key"),
        ),
        (
            {"type": "generic", "config": {"key": "canary"}, "secrets": {"key": {"name": "a", "key": "b"}}},
            *("PlainSecret", "spec.config.key"),
        ),
    ],
)
def test_a_connections_mistake_is_named_without_its_value(spec, code, path):
    (found,) = validate_connection(ConnectionSpec.model_validate(spec))
    assert (found.code, found.path) == (code, path)
    assert "canary" not in found.message


def test_a_generic_connection_takes_any_option_as_it_is():
    assert validate_connection(ConnectionSpec(type="generic", config={"template": "${x}"})) == []


@pytest.mark.parametrize(
    ("spec", "path", "words"),
    [
        ({"schedule": {"cron": "* * *"}}, "schedule.cron", "five fields"),
        ({"schedule": {"cron": "61 * * * *"}}, "schedule.cron", "bad minute"),
        (
            {"schedule": {"cron": "@daily", "timeZone": "Europe/Berln"}},
            "schedule.timeZone",
            "'Europe/Berlin'?",
        ),
        ({"checkpointInterval": "500ms"}, "checkpointInterval", "at least 1s"),
        ({"after": ["other", "job"]}, "after[1]", "waits for itself"),
        ({"pipeline": {"name": "pipe", "version": "latest"}}, "pipeline.version", "leave it out"),
    ],
)
def test_a_jobs_own_mistakes(spec, path, words):
    (found,) = validate_job(job(**spec))
    assert found.path == f"spec.{path}"
    assert words in found.message


@pytest.mark.parametrize(
    "expr",
    [
        "max(a.round(2)) + hash(k, k, k)",
        "count() + length(trim(both 'x' from k))",
        "percentile_cont(0.5) WITHIN GROUP (ORDER BY a)",
        "string_agg(a, ',' ORDER BY b) FILTER (WHERE c > 1)",
        "list_transform(list(a), lambda x: x + k.member)",
        "current_date - max(a)",
    ],
)
def test_unusual_calls_are_not_taken_for_mistakes(expr):
    stages = [source(read="All"), aggregate("a", "in", keys=["k"], expr=expr), sink("a")]
    assert validate_pipeline(pipeline(*stages)) == []
