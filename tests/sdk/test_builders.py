"""Pipelines are built, changed and written as manifests, and do what they were built to."""

import json
from decimal import Decimal

import pytest

from headrace.analysis.diff import pipeline_digest, published
from headrace.sdk import (
    ConnectionBuilder,
    DataSlaBuilder,
    JobBuilder,
    Pipeline,
    PipelineBuilder,
    SdkError,
    TopologyBuilder,
    read_manifests,
    to_yaml,
    write_manifests,
)
from tests.support import ROOT
from tests.support.command import headrace
from tests.support.output import json_lines

LARGE, SMALL = "${record:value('/cost') >= 100}", "cost < 10"


@pytest.fixture
def builder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return PipelineBuilder()


@pytest.fixture
def origin(builder):
    return builder.add_stage("inline", records=[{"cost": cost} for cost in (1, 50, 100, 100)])


def wiring(builder):
    return {name: list(map(str, stage.inputs)) for name, stage in builder.stages.items() if stage.inputs}


def costs_written(builder, folder):
    write_manifests(folder, builder.build("costs"))
    headrace("run", folder)
    return {
        file.parent.name: [record["cost"] for record in json_lines(file)]
        for file in folder.glob("*/[!.]*.jsonl")
    }


def into(builder, path):
    return builder.add_stage("files.write", path, path=path)


def test_stages_are_added_connected_and_run(builder, origin, tmp_path):
    least = builder.add_parameter("least", type="integer", default=50)
    kept = builder.add_stage("filter", where=f"{least} <= cost", on_error="Discard")
    origin >> kept >> [into(builder, "a"), into(builder, "b")]
    assert builder.build("p").spec.stages[1].on_error == "Discard"
    assert costs_written(builder, tmp_path) == {"a": [50, 100, 100], "b": [50, 100, 100]}


def test_lanes_are_connected_by_index(builder, origin, tmp_path):
    once = builder.add_stage("dedupe")
    once.connect_inputs([origin])
    assert once.output_lanes == ("dedupe", "dedupe.duplicates")
    once.connect_outputs(stages=[into(builder, "first")], output_lane_index=0)
    into(builder, "again").connect_inputs(stages=[once], target_stage_output_lane_index=1)
    assert costs_written(builder, tmp_path) == {"first": [1, 50, 100], "again": [100]}


def test_events_and_errors_are_connected(builder, origin):
    first, second, third, errors = (builder.add_stage("discard") for _ in range(4))
    assert (origin >= first) is first
    origin.connect_outputs([second], event_lane=True)
    third.connect_inputs([origin], event_lane=True)
    origin >> third
    builder.errors >> errors
    assert [stage.inputs for stage in builder.build("p").spec.stages[1:]] == [
        ["inline.events"],
        ["inline.events"],
        ["inline.events", "inline"],
        ["*.errors"],
    ]


def test_stages_are_disconnected_and_removed(builder, origin):
    a, b, c = origin >> [into(builder, name) for name in "abc"]
    origin.disconnect_output_lanes(stages=[a])
    b.disconnect_input_lanes(stages=[origin])
    assert wiring(builder) == {"c": ["inline"]}
    builder.remove_stage(origin)
    assert (wiring(builder), list(builder.stages)) == ({}, ["a", "b", "c"])
    with pytest.raises(SdkError, match="was removed"):
        origin >> c


def test_a_selector_routes_by_sql_or_streamsets_expressions(builder, origin, tmp_path):
    selector = origin >> builder.add_selector()
    selector.predicates = [LARGE, SMALL, "default"]
    for name in ("large", "small", "rest"):
        selector >> into(builder, name)
    assert costs_written(builder, tmp_path) == {"large": [100, 100], "small": [1], "rest": [50]}


def test_predicates_are_added_in_front_and_removed_with_their_lanes(builder, origin):
    selector = origin >> builder.add_stage("route")
    selector.predicates = [{"predicate": LARGE, "outputLane": "large"}]
    selector >> into(builder, "a")
    selector.add_predicates([SMALL, "cost = 50"])
    assert [each["predicate"] for each in selector.predicates] == ["cost = 50", SMALL, LARGE, "default"]
    selector.connect_outputs([into(builder, "b")], output_lane_index=1)
    selector.lane("default") >> into(builder, "c")
    assert wiring(builder) == {
        "route": ["inline"],
        "a": ["route.large"],
        "b": ["route.lane1"],
        "c": ["route.default"],
    }
    selector.remove_predicate(selector.predicates[1])
    assert list(wiring(builder)) == ["route", "a", "c"]
    selector.predicates = []
    assert (selector.output_lanes, list(wiring(builder))) == (("route.default",), ["route", "c"])


def test_a_new_predicate_never_inherits_a_removed_ones_reader(builder, origin):
    selector = origin >> builder.add_selector(LARGE)
    selector >> into(builder, "a")
    selector.predicates = [SMALL]
    assert "a" not in wiring(builder)


def test_an_imported_pipeline_builds_to_the_same_version_and_can_be_changed(builder, tmp_path):
    shop = read_manifests(ROOT / "examples/shop")
    for pipeline in (each for each in shop if isinstance(each, Pipeline)):
        before = to_yaml(pipeline)
        rebuilt = builder.import_pipeline(pipeline).build()
        assert pipeline_digest(published(rebuilt.spec)) == pipeline_digest(published(pipeline.spec))
        next(iter(builder.stages.values())) >> builder.add_stage("log")
        assert len(builder.build("copy").spec.stages) == len(pipeline.spec.stages) + 1
        assert to_yaml(pipeline) == before
    write_manifests(tmp_path, *shop)
    headrace("validate", tmp_path, "--complete")


def test_texts_that_yaml_could_misread_survive(builder, tmp_path):
    values = ["y", "no", "010", "1e3", "2026-12-01", "null", "a: b\n  c ", "é", "", 2**63 - 1, 1e-7]
    builder.add_stage("inline", records=[{"on": each} for each in values]) >> builder.add_stage("discard")
    (path,) = write_manifests(tmp_path / "one.yaml", builder.build("p"))
    assert [each["on"] for each in read_manifests(path)[0].spec.stages[0].config["records"]] == values


def test_jobs_topologies_slas_and_connections(builder, origin, tmp_path):
    origin >> builder.add_stage(
        "files.write",
        connection=(lake := ConnectionBuilder("volume", claim_name="lake").build("lake")),
        path="out",
    )
    pipeline = builder.build("costs")
    first = JobBuilder(pipeline, schedule={"cron": "0 * * * *"}).build("first", labels={"team": "a"})
    second = JobBuilder(pipeline, after=[first]).build("second")
    drawn = TopologyBuilder().add_job(first).add_job(second).add_system("crm").add_edge("crm", first)
    hook = ConnectionBuilder("http").add_secret("url", "hook", "url").build("hook")
    sla = DataSlaBuilder(job=first, metric="ThroughputRate", min=1000, for_="1m").notify(hook).build("fast")
    write_manifests(tmp_path, lake, hook, pipeline, first, second, sla, drawn.build("all"))
    headrace("validate", tmp_path, "--complete")
    edges = json.loads(headrace("graph", tmp_path, "-t", "all", "-o", "json").stdout)["edges"]
    assert {("crm", "job/first"), ("job/second", "volume://lake/out")} <= {
        (x["from"], x["to"]) for x in edges
    }
    spec = drawn.delete_node(first).delete_node("crm").build("all").spec
    assert (spec.jobs, spec.systems, spec.edges, sla.spec.for_) == (["second"], [], [], "1m")


def test_a_snowflake_pipeline_takes_its_settings_from_a_connection(builder, tmp_path):
    settings = {"account": "acme-main", "user": "loader", "warehouse": "wh", "database": "db"}
    connection = (
        ConnectionBuilder("snowflake", **settings).add_secret("password", "dw", "password").build("dw")
    )
    builder.add_stage(
        "snowflake.read", connection=connection, tables=[{"name": "one", "query": "SELECT 1"}]
    ) >> builder.add_stage("discard")
    pipeline = builder.build("query")
    write_manifests(tmp_path, connection, pipeline, JobBuilder(pipeline).build("query"))
    headrace("validate", tmp_path, "--complete")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, o: b.add_stage("fliter"), "did you mean 'filter'"),
        (lambda b, o: b.add_stage("log", "inline"), "a stage 'inline' already"),
        (lambda b, o: o.lane(1), "has no lane 1"),
        (lambda b, o: b.add_stage("log") >> o, "has no lane 0"),
        (lambda b, o: o >> PipelineBuilder().add_stage("log"), "is not a stage of the pipeline"),
        (lambda b, o: b.add_selector("${record:vlaue('/a')}"), "record:vlaue"),
        (lambda b, o: b.add_selector(SMALL).remove_predicate("default"), "that can be removed"),
        (lambda b, o: b.build("p"), "no stage reads 'inline'"),
        (lambda b, o: b.build(), "needs a name"),
        (lambda b, o: (o >> b.add_stage("log", limt=1), b.build("p")), "did you mean 'limit'"),
        (lambda b, o: (o >> b.add_stage("log"), b.build("My pipeline")), "name"),
        (lambda b, o: (o >> b.add_stage("filter", where=Decimal(1)) >> [], b.build("p")), "holds a Decimal"),
        (lambda b, o: JobBuilder("p", instanses=2).build("j"), "did you mean 'instances'"),
        (lambda b, o: DataSlaBuilder(job="j", metric="Lag").build("s"), "give min or max"),
        (lambda b, o: TopologyBuilder().add_job("a").delete_node("a"), "as job/NAME"),
        (lambda b, o: read_manifests(ROOT / "absent"), "absent"),
    ],
)
def test_mistakes_are_named(builder, origin, mistake, message):
    with pytest.raises(SdkError, match=message):
        mistake(builder, origin)


def test_a_job_with_a_task_is_built_checked_and_read_back(tmp_path):
    lake = ConnectionBuilder("volume", claim_name="lake").build("lake")
    task = {"image": "tool:1", "reads": [{"connection": lake, "schema": "s", "table": "t", "usedBy": ["m"]}]}
    job = JobBuilder(task=task, timeout="1h").build("report")
    write_manifests(tmp_path, job)
    assert read_manifests(tmp_path) == [job] and job.spec.task.reads[0].connection == "lake"
    with pytest.raises(SdkError, match="instances is at most 1"):
        JobBuilder().import_job(job).set(instances=2).build()
