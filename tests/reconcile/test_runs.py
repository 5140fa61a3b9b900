"""What starts a run, and what does not."""

from headrace.api.job import Records
from headrace.api.resource import HOLD_ANNOTATION
from tests.reconcile.world import CONTINUOUS


def triggers(world, job="j"):
    return [run.trigger for run in world.runs(job)]


def test_a_finite_job_is_ready_only_when_every_instance_has_committed(world):
    first, _ = world.start(instances=2)
    world.commit(first, 4, "Done")
    world.end(first, "Succeeded")
    world.settle()
    world.advance(minutes=1)
    assert (world.status().phase, world.ready()) == ("Running", ("Reconciling", "Running"))
    world.finish(records=6)
    status = world.status()
    assert (status.phase, world.ready(), status.records) == (
        "Succeeded",
        ("Ready", "Succeeded"),
        Records.of(10, 10),
    )
    assert (status.version, status.instances, len(world.launches)) == (1, 0, 2)
    assert status.guarantee == world.launches[0].plan.guarantee
    assert world.told("Succeeded") == [f"run {status.runs[0].id} succeeded: 10 in, 10 out, 0 errors"]


def test_a_continuous_job_is_ready_once_its_engine_has_lasted(world):
    world.start(CONTINUOUS)
    assert world.ready() == ("Reconciling", "Starting")
    world.advance(seconds=5)
    assert world.ready() == ("Ready", "Running")


def test_a_run_token_runs_once_even_if_the_status_is_lost(world):
    world.start(runToken="a")
    world.finish(records=10)
    world.edit(runToken="b")
    world.settle()
    world.finish(records=3)
    assert [run.records.in_ for run in world.status().runs] == [3, 10]
    world.lose_status()
    for token in ("b", None, "b"):
        world.edit(runToken=token)
        world.settle()
    assert triggers(world) == ["Created", "RunToken"]
    assert (world.status().records.in_, world.status().version) == (13, 1)


def test_a_run_token_lets_a_finite_run_end_and_drains_a_continuous_one(world):
    world.pipeline(CONTINUOUS, name="endless")
    world.job("endless", pipeline={"name": "endless"})
    engines = world.start()
    world.edit(runToken="again")
    world.edit("endless", runToken="again")
    world.settle()
    assert world.live() == engines
    world.finish()
    world.drain("endless")
    assert triggers(world) == triggers(world, "endless") == ["Created", "RunToken"]
    assert world.status("endless").runs[1].message.startswith("replaced by run")


def test_a_run_token_applied_with_an_edit_runs_the_edit(world):
    world.start()
    world.finish()
    world.pipeline(where="id > 5")
    world.edit(runToken="with the edit")
    for _ in range(3):
        world.reconcile("Job", "j")
    world.settle()
    assert [launch.plan.version for launch in world.launches] == [1, 2]


def test_a_reset_fences_every_checkpoint_above_all_stored_offsets(world):
    world.start(CONTINUOUS, instances=2)
    world.edit(instances=1)
    world.settle()
    world.drain()
    world.edit(resetToken="over")
    world.settle()
    world.drain()
    for spec in (world.checkpoint(0).spec, world.checkpoint(1).spec):
        assert spec.reset.token == "over"
        assert spec.state.epoch < spec.reset.epoch <= world.live()[0].epoch
    assert triggers(world) == ["Created", "ResetToken"]


def test_a_new_version_or_scale_does_not_rerun_a_finished_job(world):
    world.start()
    world.finish()
    world.pipeline(where="id > 5")
    world.edit(instances=3)
    world.settle()
    assert (len(world.launches), world.status().version, world.ready()) == (1, 1, ("Ready", "Succeeded"))
    world.edit(runToken="now")
    world.settle()
    assert [engine.version for engine in world.live()] == [2, 2, 2]


def test_a_job_created_again_runs_again_without_resetting_again(world):
    world.start()
    world.finish()
    world.edit(resetToken="once")
    world.settle()
    world.finish()
    before = world.checkpoint().spec
    world.delete("Job", "j")
    world.start(resetToken="once")
    after = world.checkpoint().spec
    assert triggers(world) == ["Created", "ResetToken", "Created"]
    assert (after.id, after.reset, after.state) == (before.id, before.reset, before.state)


def test_after_needs_a_success_of_each_job_and_then_follows_each_new_one(world):
    world.job("a")
    world.job("b")
    world.start(after=["a", "b"], runToken="in git from the start")
    world.finish("a")
    assert (world.launches[2:], world.message()) == ([], "waiting for a success of b")
    world.finish("b")
    world.finish()
    for count, name in ((2, "a"), (3, "b")):
        world.edit(name, runToken="again")
        world.settle()
        world.finish(name)
        world.finish()
        assert triggers(world) == ["After"] * count


def test_after_sees_a_success_that_the_next_run_followed_at_once(world):
    world.job("up")
    world.start(after=["up"], state="Stopped")
    world.edit("up", runToken="queued")
    world.finish("up")
    assert world.live("up")
    world.edit(state="Running")
    world.settle()
    assert world.runs()[0].after == {"up": world.runs("up")[0].id}


def test_a_token_waits_while_the_job_is_held(world):
    world.start()
    world.finish()
    world.edit(annotations={HOLD_ANNOTATION: "true"}, runToken="later")
    world.settle()
    assert triggers(world) == ["Created"]
    world.edit(annotations={HOLD_ANNOTATION: "false"})
    world.settle()
    assert triggers(world) == ["Created", "RunToken"]


def test_only_the_latest_runs_and_ended_engines_are_kept(world):
    world.start()
    for token in range(14):
        world.finish()
        world.edit(runToken=str(token))
        world.settle()
    world.finish()
    assert [run.id for run in world.status().runs] == [run.id for run in world.runs()[:-11:-1]]
    assert [engine.epoch for engine in world.engines("j")] == [each.epoch for each in world.launches[-2:]]


def test_an_engine_s_warning_is_told_once(world):
    (engine,) = world.start(CONTINUOUS)
    for _ in range(2):
        world.commit(engine, warnings=["a file shrank"])
        world.settle()
    assert world.told("EngineWarning") == world.status().warnings == ["a file shrank"]


def test_a_job_that_skips_some_input_runs_on_and_is_not_ready_meanwhile(world):
    (engine,) = world.start(CONTINUOUS)
    world.commit(engine, skipped=["public.u has no key"])
    world.settle()
    ready = world.status().condition("Ready")
    assert (world.status().phase, ready.status, ready.reason) == ("Running", "False", "InputSkipped")
    assert "public.u" in ready.message
    world.commit(engine, skipped=[])
    world.settle()
    assert world.status().is_true("Ready")
