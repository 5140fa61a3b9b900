import subprocess
import sys

import pytest

from headrace.analysis.compile import connection_names, restart_hash
from headrace.analysis.issues import InvalidError
from headrace.api.connection import ConnectionSpec
from tests.analysis.builders import (
    aggregate,
    compute,
    job,
    mask,
    pipeline,
    plan,
    planned,
    sink,
    source,
    stage,
    volume,
    where,
)
from tests.support import ROOT


def refusal(spec, **arguments):
    with pytest.raises(InvalidError) as raised:
        plan(spec, **arguments)
    return raised.value


def inputs(planned_stage):
    return sorted(map(str, planned_stage.inputs))


def rename(name, input_, old, new):
    return stage(name, "select", input_, config={"rename": [{"from": old, "to": new}]})


def test_each_stage_comes_after_all_that_it_reads():
    spec = pipeline(sink("*.errors", name="rejects"), sink("b"), where("b", "a"), where("a", "in"), source())
    assert list(planned(spec)) == ["in", "a", "b", "out", "rejects"]


def test_all_errors_leaves_out_lanes_read_by_name_and_the_stages_that_handle_errors():
    stages = planned(
        pipeline(
            source(),
            where("a", "in"),
            sink("a"),
            sink("a.errors", name="named"),
            where("triage", "*.errors"),
            sink("triage", name="rejects"),
            sink("*.errors", name="copy"),
        )
    )
    assert inputs(stages["triage"]) == inputs(stages["copy"]) == ["in.errors", "named.errors", "out.errors"]
    assert [name for name, each in stages.items() if each.on_error == "Fail"] == ["triage", "copy", "rejects"]


def test_errors_fail_the_run_unless_something_else_is_asked_for():
    stages = planned(pipeline(source(), where("a", "in", onError="Discard"), sink("a")))
    assert [each.on_error for each in stages.values()] == ["Fail", "Discard", "Fail"]


def test_the_guarantee_is_that_of_the_weakest_stage():
    assert plan(pipeline(source(), sink("in"))).guarantee == "ExactlyOnce"
    assert plan(pipeline(source(), sink("in"), stage("log", "log", "in"))).guarantee == "AtLeastOnce"


def test_one_following_origin_makes_the_plan_continuous():
    assert not plan(pipeline(source(), sink("in"))).continuous
    assert plan(pipeline(source(), source("more", follow=True), sink("in", "more"))).continuous


def test_the_plan_has_only_the_connections_that_are_used():
    spec = pipeline(source(connection="${where}"), sink("in"), parameters=[{"name": "where"}])
    fields = {"parameters": {"where": "a"}, "stateStore": {"connection": "b"}}
    connections = {name: volume(name) for name in "abc"}
    assert set(plan(spec, connections, **fields).connections) == {"a", "b"}
    assert connection_names(job(**fields), spec) == {"a", "b"}


@pytest.mark.parametrize(
    ("connections", "code"),
    [
        ({}, "ConnectionNotFound"),
        ({"lake": ConnectionSpec(type="generic")}, "ConnectionType"),
        ({"lake": ConnectionSpec(type="volume")}, "ConnectionInvalid"),
    ],
)
def test_a_connection_must_exist_be_valid_and_have_the_right_type(connections, code):
    spec = pipeline(source(connection="lake"), sink("in"))
    issues = refusal(spec, connections=connections, stateStore={"connection": "lake"}).issues
    assert [(each.code, each.path) for each in issues] == [
        (code, "spec.stages[0].config.connection"),
        (code, "spec.stateStore.connection"),
    ]


def test_a_source_is_the_same_in_every_run():
    spec = pipeline(source(connection="lake", path="day=${run.date}/*.csv"), sink("in"))
    first, second = (planned(spec, connections={"lake": volume("pvc")}, day=day)["in"] for day in (1, 2))
    assert (first.config["path"], second.config["path"]) == ("day=2026-03-01/*.csv", "day=2026-03-02/*.csv")
    assert first.source == second.source == "volume://pvc/day=${run.date}"


def test_an_origin_that_reads_all_has_no_source():
    assert planned(pipeline(source(read="All"), sink("in")))["in"].source is None


def redacted(*stages, **fields):
    return {name: each.redact for name, each in planned(pipeline(*stages, **fields)).items()}


def test_a_mask_is_traced_back_through_renames_and_computed_fields():
    found = redacted(
        source(),
        compute("joined", "in", Contact="lower(Mail) || phone"),
        rename("renamed", "joined", "contact", "who"),
        mask("private", "renamed", "WHO"),
        sink("private"),
        sink("in", name="raw"),
    )
    assert set(found["in"]) == {"who", "contact", "mail", "phone"}
    assert (found["out"], found["raw"]) == ([], found["in"])


def test_copies_of_a_masked_value_are_redacted_up_to_the_mask():
    found = redacted(
        source(),
        compute("copied", "in", contact="email", spare="upper(email)", total="price * 2"),
        mask("private", "copied", "contact"),
        stage("narrow", "select", "private", config={"drop": ["email", "spare"]}),
        sink("narrow"),
    )
    assert found["private"] == ["contact", "email", "spare"]


@pytest.mark.parametrize(("keys", "hidden"), [(["e164"], ["phone", "spare"]), (["e164", "phone"], ["spare"])])
def test_behind_a_mask_its_sources_and_copies_are_redacted_unless_they_are_written(keys, hidden):
    found = redacted(
        source(),
        compute("made", "in", e164="trim(phone)", spare="upper(phone)"),
        mask("private", "made", "e164"),
        where("later", "private"),
        aggregate("sum", "later", keys=keys),
        sink("sum"),
    )
    assert (found["later"], found["sum"], found["out"]) == (hidden, hidden, [])


def test_a_mask_behind_an_error_lane_counts():
    found = redacted(
        source(),
        where("a", "in"),
        sink("a"),
        mask("private", "a.errors", "message"),
        sink("private", name="e"),
    )
    assert found["in"] == found["a"] == ["message"]


def test_full_error_records_leave_nothing_out():
    found = redacted(source(), mask("private", "in", "email"), sink("private"), errorRecords="Full")
    assert not any(found.values())


def keyed(*between, keys=("shop", "day"), partitioned=("Shop",)):
    last = between[-1]["name"] if between else "in"
    return pipeline(
        source(partitionedBy=list(partitioned)), *between, aggregate("sum", last, keys=keys), sink("sum")
    )


@pytest.mark.parametrize(
    "spec",
    [
        pipeline(source(), where("a", "in"), sink("a")),
        keyed(),
        keyed(compute("a", "in", day="today()")),
        keyed(stage("a", "select", "in", config={"keep": ["shop", "day"]})),
        keyed(rename("a", "in", "shop", "store"), keys=["store"]),
    ],
)
def test_instances_are_allowed_where_each_key_meets_in_one(spec):
    assert plan(spec, instances=4).stages


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (keyed(partitioned=[]), "say so with partitionedBy on 'in'"),
        (keyed(keys=[]), "must see all records in one place"),
        (keyed(keys=["day"]), "'in' is partitioned by 'Shop'"),
        (keyed(compute("a", "in", shop="left(shop, 1)")), "'Shop' may change on the way"),
        (pipeline(source(), sink("in", mode="Replace")), "'out' takes only one writer"),
        (
            pipeline(
                *(source(name, partitionedBy=["shop"]) for name in "ab"),
                aggregate("sum", "a", "b", keys=["shop"]),
                sink("sum"),
            ),
            "'a' and 'b' are not split alike",
        ),
    ],
)
def test_instances_are_refused_with_the_reason(spec, reason):
    assert plan(spec, instances=1).stages
    error = refusal(spec, instances=2)
    assert [each.code for each in error.issues] == ["CannotScale"]
    assert reason in str(error)


STAGES = [source(connection="lake"), where("a", "in", "total > ${least}"), sink("a")]
PARAMETERS = [{"name": "least", "default": 5}]


def hashed(stages=STAGES, fields=None, connections=None, **job_spec):
    spec = pipeline(*stages, **{"parameters": PARAMETERS, **(fields or {})})
    return restart_hash(job(**job_spec), spec, connections or {"lake": volume("lake")})


@pytest.mark.parametrize(
    "change",
    [
        {"stages": STAGES[::-1]},
        {"stages": [STAGES[0] | {"description": "text", "renamedFrom": "old"}, *STAGES[1:]]},
        {"fields": {"description": "text", "owner": "me", "draft": True, "historyLimit": 3}},
        {"fields": {"parameters": [{"name": "least", "default": 9}]}, "parameters": {"least": 5.0}},
        {"connections": {"lake": volume("lake", aliases=["other"]), "unused": volume("unused")}},
        {
            "instances": 3,
            "discardOffsets": ["x"],
            "runToken": "2",
            "pipeline": {"name": "pipe", "version": 7},
        },
        {"checkpointInterval": "5000ms", "retry": {"limit": 1}, "schedule": {"cron": "@daily"}},
    ],
)
def test_what_the_engine_does_not_run_restarts_nothing(change):
    assert hashed(**change) == hashed()


@pytest.mark.parametrize(
    "change",
    [
        {"stages": [STAGES[0], where("a", "in", "total >= ${least}"), STAGES[2]]},
        {"stages": [STAGES[0] | {"onError": "Discard"}, *STAGES[1:]]},
        {"parameters": {"least": 6}},
        {"connections": {"lake": volume("other")}},
        {"fields": {"batch": {"size": 10}}},
        {"fields": {"errorRecords": "Full"}},
        {"checkpointInterval": "6s"},
        {"stateStore": {"connection": "lake"}},
        {"podTemplate": {"spec": {"nodeName": "a"}}},
    ],
)
def test_what_the_engine_runs_restarts_it(change):
    assert hashed(**change) != hashed()


def test_the_operator_can_analyse_every_stage_type_without_arrow():
    script = (
        "import sys; from headrace.analysis import folder, manifests; from headrace.stages import registry;"
        "[registry.stage_type(name) for name in registry.STAGE_TYPES];"
        f"folder.check_manifests(manifests.load_manifests([{str(ROOT / 'examples/shop')!r}]));"
        "sys.exit('pyarrow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
