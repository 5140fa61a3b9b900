"""A replica behind a condition on the clock, and a lookup behind a log."""

import pytest

from headrace.analysis.validate import validate_pipeline
from headrace.api.pipeline import PipelineSpec
from tests.analysis.impact.builders import compute, stage

LOGGED, INCREMENTAL = {"method": "LogBased"}, {"replicationKey": "n"}
DUE = stage("filter", where="due <= now()")


def issues(read, *between, lane="", **write):
    stages = [{"name": "in", **stage("postgres.read", connection="a", tables=[{"name": "t"}], **read)}]
    for index, each in enumerate([*between, stage("postgres.write", connection="b", **write)]):
        stages.append({"name": f"s{index}", "inputs": [stages[-1]["name"]], **each})
    stages[-1]["inputs"][0] += lane
    return validate_pipeline(PipelineSpec.model_validate({"stages": stages}))


def is_refused(*arguments, **options):
    return "OnlyNewRecords" in [each.code for each in issues(*arguments, **options)]


@pytest.mark.parametrize("read", [LOGGED, INCREMENTAL])
@pytest.mark.parametrize(
    "between",
    [
        [DUE],
        [stage("filter", where="due <= current_date")],
        [stage("sql", query='SELECT * FROM "in" WHERE due <= today()')],
        [compute(seen="now()", late="due < seen"), stage("filter", where="late")],
    ],
)
def test_a_replica_is_chosen_by_the_clock_only_if_that_is_stated(read, between):
    assert is_refused(read, *between)
    assert issues(read, *between, mode="Upsert") == issues({}, *between) == []


def test_the_clock_may_be_written_into_a_column():
    assert issues(LOGGED, compute(loaded_at="now()"), stage("filter", where="state = 'today'")) == []


@pytest.mark.parametrize(
    ("match", "lane", "expected"),
    [("All", ".due", True), ("All", ".eu", False), ("First", ".eu", True), ("All", ".default", True)],
)
def test_only_the_lanes_that_the_clock_decides_count(match, lane, expected):
    lanes = [{"name": "due", "where": "due <= now()"}, {"name": "eu", "where": "land = 'eu'"}]
    assert is_refused(LOGGED, stage("route", lanes=lanes, match=match), lane=lane) == expected


def test_a_lookup_behind_a_log_names_the_method_that_works():
    lookup = stage("lookup", records=[{"land": "eu", "name": "Europe"}], keys=[{"field": "land"}])
    (issue,) = issues(LOGGED, lookup)
    assert "FullTable" in issue.message
    assert issues({"method": "FullTable"}, lookup) == []
