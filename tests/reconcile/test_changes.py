"""Upgrades, rescaling, stop and hold."""

import re

import pytest

from headrace.api.resource import HOLD_ANNOTATION
from tests.reconcile.world import CONTINUOUS


def test_an_upgrade_drains_all_instances_and_resumes_the_same_run(world):
    first, _ = world.start(CONTINUOUS, instances=2)
    world.pipeline(CONTINUOUS, where="id > 5")
    world.settle()
    world.end(first, "Drained")
    world.settle()
    assert (world.ready(), world.status().version, len(world.launches)) == (
        ("Reconciling", "Upgrading"),
        1,
        2,
    )
    world.drain()
    assert ([engine.version for engine in world.live()], len(world.runs())) == ([2, 2], 1)


def test_an_engine_that_returns_just_after_an_edit_does_not_start_on_the_old_version(world):
    world.start(CONTINUOUS)
    world.pipeline(CONTINUOUS, where="id > 5")
    world.pods.clear()
    world.settle()
    assert [launch.plan.version for launch in world.launches] == [1, 2]


def test_a_change_to_nothing_that_runs_restarts_nothing(world):
    engines = world.start(CONTINUOUS)
    world.pipeline(CONTINUOUS, description="Now with words")
    world.edit(retry={"limit": 7})
    world.settle()
    assert (world.live(), world.status().version) == (engines, 2)


@pytest.mark.parametrize("edit", [{"parameters": {"unknown": 1}}, {"pipeline": {"name": "p", "version": 9}}])
def test_an_invalid_change_stalls_and_leaves_the_engine_alone(world, edit):
    engines = world.start(CONTINUOUS)
    world.edit(**edit)
    world.settle()
    assert (world.ready()[0], world.status().phase, world.live()) == ("Stalled", "Running", engines)
    world.edit(state="Stopped")
    world.settle()
    world.drain()
    assert world.ready() == ("Ready", "Stopped")


@pytest.fixture
def orphaning(world):
    world.commit(*world.start(CONTINUOUS))
    world.pipeline(CONTINUOUS, origin_name="digits")
    world.settle()
    assert world.ready() == ("Stalled", "OrphanedOffsets")
    assert [(engine.version, engine.stopping_since) for engine in world.live()] == [(1, None)]
    return world


@pytest.mark.parametrize(
    "way_out",
    [
        lambda world: world.pipeline(CONTINUOUS, origin_name="digits", renamed_from="numbers"),
        lambda world: world.edit(discardOffsets=[re.search(r"numbers:\w{8}", world.message())[0]]),
        lambda world: world.edit(resetToken="over"),
    ],
)
def test_each_way_out_of_orphaned_offsets_works(orphaning, way_out):
    way_out(orphaning)
    orphaning.settle()
    orphaning.drain()
    assert orphaning.launches[-1].plan.stages[0].name == "digits"
    assert orphaning.ready() == ("Reconciling", "Starting")


def test_a_stalled_job_s_engine_returns_on_the_last_good_version(orphaning):
    orphaning.edit(runToken="meant for the new version")
    orphaning.pods.clear()
    orphaning.settle()
    assert ([engine.version for engine in orphaning.live()], len(orphaning.runs())) == ([1], 1)
    assert len(orphaning.told("OrphanedOffsets")) == 1


def test_offsets_that_are_first_stored_while_draining_still_stall_the_upgrade(world):
    world.start(CONTINUOUS)
    world.pipeline(CONTINUOUS, origin_name="digits")
    world.settle()
    world.drain()
    assert (world.ready(), [each.version for each in world.live()]) == (("Stalled", "OrphanedOffsets"), [1])


def test_rescaling_keeps_retired_checkpoints_and_their_totals(world):
    world.start(CONTINUOUS)
    for instances in (3, 2):
        world.edit(instances=instances)
        world.settle()
        assert world.ready() == ("Reconciling", "Rescaling")
        world.drain()
        assert sorted(engine.instance for engine in world.live()) == list(range(instances))
    assert (world.checkpoint(2).spec.instances, world.status().records.in_, len(world.runs())) == (2, 4, 1)


def test_rescaling_restarts_an_instance_that_had_finished_its_old_share(world):
    first, _ = world.start(instances=2)
    world.commit(first, 5, "Done")
    world.end(first, "Succeeded")
    world.edit(instances=1)
    world.settle()
    world.drain()
    assert ([engine.instance for engine in world.live()], world.status().phase) == ([0], "Running")


@pytest.mark.parametrize("stop", [{"state": "Stopped"}, {"instances": 0}])
def test_a_stop_drains_and_a_start_resumes(world, stop):
    world.start(CONTINUOUS)
    world.edit(**stop)
    world.settle()
    assert world.ready() == ("Reconciling", "Stopping")
    world.drain()
    world.pods.clear()
    world.settle()
    assert (world.status().phase, world.status().drained) == ("Stopped", True)
    world.edit(state="Running", instances=1)
    world.settle()
    assert (len(world.live()), len(world.runs()), world.status().drained) == (1, 1, None)


def test_a_hold_takes_the_grant_at_once_even_from_an_engine_that_is_draining(world):
    (engine,) = world.start(CONTINUOUS)
    world.edit(state="Stopped")
    world.settle()
    world.edit(annotations={HOLD_ANNOTATION: "wrong prices"})
    world.reconcile("Job", "j")
    assert not world.commit(engine)
    world.drain()
    assert (world.ready(), world.message(), world.status().drained) == (
        ("Ready", "Held"),
        "held: wrong prices",
        False,
    )


def test_checkpoints_of_a_newer_release_are_left_alone(world):
    world.start()
    world.finish()
    world.write(world.checkpoint(), format_version=99)
    world.edit(runToken="again")
    world.settle()
    assert (world.ready(), len(world.launches)) == (("Stalled", "NewerCheckpoint"), 1)
