"""Tasks and timeouts, on virtual time."""

import pytest

from headrace.api.connection import SecretKeyRef
from headrace.api.resource import HOLD_ANNOTATION
from tests.reconcile.world import CONTINUOUS

TASK = {"image": "tool:1", "command": ["work"]}


def start(world, name="j", task=None, **spec):
    world.apply("Job", name, {"task": TASK | (task or {}), **spec})
    world.settle()
    return world.live(name)


def succeed(world, name="j"):
    world.end(world.live(name)[0], "Succeeded")
    world.settle()


def test_exit_code_0_is_recorded_as_a_success_that_outlives_the_pod_and_the_status(world):
    start(world)
    assert world.told("Started") == ["started the task on instance 0"]
    world.advance(minutes=3)
    succeed(world)
    (run,) = world.status().runs
    assert world.told("Succeeded") == [f"run {run.id} succeeded"]
    assert (run.finished_at, world.checkpoint().spec.state.delivered_at) == (world.now, world.now)
    assert (world.status().guarantee, world.status().version) == ("AtLeastOnce", None)

    world.pods.clear()
    world.lose_status()
    world.settle()
    assert (world.ready(), len(world.launches)) == (("Ready", "Succeeded"), 1)


@pytest.mark.parametrize("die_after", [0, 1])
def test_a_success_is_recorded_once_wherever_the_operator_dies(world, die_after):
    (task,) = start(world)
    start(world, "next", after=["j"])
    world.end(task, "Succeeded")
    world.reconcile("Job", "j", die_after=die_after)
    world.settle()
    succeed(world, "next")
    assert world.checkpoint().spec.state.sequence == 1
    assert [each.plan.job for each in world.launches] == ["j", "next"]


def test_a_pod_that_vanishes_before_its_success_is_recorded_runs_again_in_the_same_run(world):
    (task,) = start(world)
    world.end(task, "Succeeded")
    world.pods.clear()
    world.settle()
    assert (len(world.launches), len(world.runs()), world.status().phase) == (2, 1, "Running")


def test_a_task_on_a_lost_node_is_replaced_and_its_late_success_does_not_count(world):
    (lost,) = start(world)
    world.change(lost, state="Lost")
    world.settle()
    world.pods[lost.name] = lost
    world.end(lost, "Succeeded")
    world.settle()
    assert (len(world.live()), world.status().phase) == (1, "Running")


@pytest.mark.parametrize(
    ("stop", "resume"),
    [
        ({"state": "Stopped"}, {"state": "Running"}),
        ({"annotations": {HOLD_ANNOTATION: "true"}}, {"annotations": {}}),
        ({"task": TASK | {"image": "tool:2"}}, {}),
    ],
)
def test_exit_code_0_after_a_request_to_stop_is_no_success(world, stop, resume):
    start(world)
    world.edit(**stop)
    world.settle()
    assert world.live()[0].stopping_since
    succeed(world)
    assert not world.checkpoint().spec.run_is_done and world.status().failures == []
    world.edit(**resume)
    world.settle()
    succeed(world)
    assert (world.status().phase, len(world.launches), len(world.runs())) == ("Succeeded", 2, 1)


def test_a_success_just_before_a_hold_counts(world):
    (task,) = start(world)
    world.end(task, "Succeeded")
    world.edit(annotations={HOLD_ANNOTATION: "true"})
    world.settle()
    assert world.status().runs[0].phase == "Succeeded"


def test_a_failure_is_retried_and_told_and_an_edit_resumes_the_run(world):
    start(world, retry={"limit": 1})
    for _ in range(2):
        world.fail(reason="TaskFailed", message="no such table")
        world.advance(minutes=1)
    assert world.told("BackOff") == ["instance 0 failed (1 in a row): no such table"]
    assert (world.ready(), world.message()) == (
        ("Stalled", "TaskFailed"),
        "no such table (failed 2 times in a row)",
    )
    world.edit(task=TASK | {"command": ["mended"]})
    world.settle()
    assert (world.launches[-1].plan.task.command, len(world.runs())) == (["mended"], 1)


def test_each_tick_and_each_token_runs_it_with_that_runs_values(world):
    env = [{"name": "DAY", "value": "${run.date} ${HOME} $(HOME)"}]
    assert start(world, task={"env": env}, schedule={"cron": "0 2 * * *"}) == []
    for _ in range(2):
        world.advance(days=1)
        succeed(world)
    world.edit(runToken="again")
    world.settle()
    told = [each.plan.task.env for each in world.launches]
    assert [each["DAY"] for each in told[:2]] == [f"2026-06-0{day} ${{HOME}} $(HOME)" for day in (2, 3)]
    assert [each["HEADRACE_RUN_DATE"] for each in told[:2]] == ["2026-06-02", "2026-06-03"]
    assert [each["HEADRACE_RUN_ID"] for each in told] == [run.id for run in world.runs()]
    assert len(world.runs()) == 3


def test_it_waits_for_its_connections_and_restarts_only_for_what_it_can_see(world):
    read = {"connection": "db", "table": "orders"}
    start(world, task={"reads": [read]})
    assert world.ready() == ("Reconciling", "ConnectionNotFound")
    world.secrets["db"] = frozenset(["password"])
    config = {"host": "db.example.com", "database": "shop", "user": "app"}
    db = {"type": "postgres", "config": config, "secrets": {"password": {"name": "db", "key": "password"}}}
    world.apply("Connection", "db", db)
    world.apply("Connection", "other", db)
    world.settle()
    assert world.launches[0].plan.task.secrets == {"DB_PASSWORD": SecretKeyRef(name="db", key="password")}

    world.edit(task=TASK | {"reads": [read | {"columns": ["id"]}]})
    world.settle()
    assert world.live()[0].stopping_since is None
    world.apply("Connection", "db", db | {"config": config | {"port": 6432}})
    world.settle()
    assert world.live()[0].stopping_since


def test_it_does_not_take_over_the_offsets_of_a_pipeline(world):
    (engine,) = world.start()
    world.commit(engine, progress="Done", packed="eJw=")
    world.end(engine, "Succeeded")
    world.edit(pipeline=None, task=TASK, runToken="1")
    world.settle()
    assert (world.ready(), len(world.launches)) == (("Stalled", "NameTaken"), 1)


def test_two_instances_are_refused(world):
    assert start(world, instances=2) == []
    assert world.message() == "spec.instances: a task is one process, so instances is at most 1"


def test_a_task_that_hangs_times_out_for_good_even_if_it_then_exits_with_0(world):
    start(world, timeout="10m")
    start(world, "next", after=["j"])
    world.advance(minutes=9, seconds=59)
    assert world.live()[0].stopping_since is None
    world.advance(seconds=1)
    assert world.live()[0].stopping_since
    succeed(world)
    world.advance(days=1)
    assert (world.ready(), world.status().phase, len(world.launches)) == (
        ("Stalled", "TimedOut"),
        "Failed",
        1,
    )
    assert world.told("TimedOut") == ["it did not end within its timeout of 10m"]

    world.edit(timeout="1h")
    world.settle()
    world.advance(minutes=30)
    succeed(world)
    assert (world.status().phase, len(world.live("next"))) == ("Succeeded", 1)


def test_a_timeout_outlasts_an_operator_that_dies_before_it_writes_the_status(world):
    start(world, timeout="10m")
    world.alarms.clear()
    world.advance(minutes=11)
    world.reconcile("Job", "j", die_after=1)
    world.settle()
    assert world.ready() == ("Stalled", "TimedOut")


def test_each_attempt_has_the_whole_timeout_and_waiting_does_not_count(world):
    start(world, timeout="10m", retry={"backoff": "1h", "maxBackoff": "1h"})
    world.advance(minutes=9)
    world.fail()
    world.advance(minutes=69)
    succeed(world)
    assert (world.status().phase, len(world.launches)) == ("Succeeded", 2)


def test_an_image_that_never_comes_times_out_and_is_named(world):
    (task,) = start(world, timeout="10m")
    world.change(task, state="Starting", reason="ImagePull", message="tool:1 is not found")
    world.advance(minutes=10)
    assert world.message() == "it did not end within its timeout of 10m: tool:1 is not found"


def test_a_pipeline_times_out_though_it_commits_and_its_next_tick_runs(world):
    world.start(timeout="10m", schedule={"cron": "0 * * * *"})
    world.advance(hours=1)
    world.commit(world.live()[0])
    world.advance(minutes=10)
    world.drain()
    assert (world.ready(), world.live()) == (("Stalled", "TimedOut"), [])
    world.advance(minutes=55)
    world.finish()
    assert [run.phase for run in world.status().runs] == ["Succeeded", "Failed"]


def test_a_continuous_pipeline_takes_no_timeout(world):
    assert world.start(CONTINUOUS, timeout="1h") == []
    assert "spec.timeout: the pipeline is continuous" in world.message()


def test_freshness_goes_by_successes_and_a_rate_passes_a_task_over(estate):
    start(estate)
    estate.topology(jobs=["j"])
    estate.sla(job="j", metric="Freshness", max=3600)
    succeed(estate)
    assert estate.verdict.state == "Met"
    estate.edit(runToken="again")
    estate.settle()
    estate.fail(retryable=False, message="no such table")
    estate.advance(minutes=61)
    assert (estate.verdict.state, estate.verdict.cause) == ("Breached", "job/j")
    estate.edit(runToken="mended")
    estate.settle()
    succeed(estate)
    assert estate.verdict.state == "Met"

    estate.sla(topology="t", metric="ThroughputRate", min=1)
    estate.advance(hours=1)
    assert estate.verdict.state == "NoData"
    estate.sla(job="j", metric="ThroughputRate", min=1)
    assert estate.ready("s", "DataSLA") == ("Stalled", "NotForTask")


def test_a_topology_that_is_stopped_stops_its_task(estate):
    start(estate)
    estate.topology(jobs=["j"], state="Stopped")
    succeed(estate)
    assert (estate.ready(), estate.checkpoint().spec.run_is_done) == (("Ready", "Stopped"), False)


def test_the_wait_in_a_pool_does_not_count_and_a_timeout_frees_the_place(world):
    pool = {"name": "db", "limit": 1}
    start(world, "first", timeout="1h", pool=pool)
    assert start(world, timeout="10m", pool=pool) == []
    world.advance(hours=1)
    assert world.live() == []
    succeed(world, "first")
    world.advance(minutes=9)
    succeed(world)
    assert (world.ready("first"), world.ready()) == (("Stalled", "TimedOut"), ("Ready", "Succeeded"))
