import pytest

from headrace.api.job import Job
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.job.runs import terms_for_import
from tests.reconcile.world import CONTINUOUS


def wait_in_seconds(world):
    return (world.status().failures[0].retry_at - world.now).total_seconds()


def test_the_source_goes_away_and_returns(world):
    world.start(CONTINUOUS, retry={"maxBackoff": "20s"})
    waits = []
    for _ in range(7):
        world.fail(stage="numbers", message="connection refused")
        waits.append(wait_in_seconds(world))
        assert (world.live(), world.ready()) == ([], ("Reconciling", "BackOff"))
        world.advance(seconds=waits[-1])
    assert waits == [1, 2, 4, 8, 16, 20, 20]
    assert world.told("BackOff")[-1] == "instance 0 failed (7 in a row): stage 'numbers': connection refused"
    world.commit(world.live()[0])
    world.settle()
    assert (world.ready(), world.status().failures) == (("Ready", "Running"), [])


def test_a_finite_job_fails_after_three_retries_and_stays_failed(world):
    world.start()
    for _ in range(4):
        world.end(world.live()[0], reason="OutOfMemory", message="it used more than its limit")
        world.settle()
        world.advance(minutes=10)
    world.pods.clear()
    world.settle()
    assert (world.status().phase, world.ready(), len(world.launches)) == (
        "Failed",
        ("Stalled", "OutOfMemory"),
        4,
    )
    assert (world.status().runs[0].phase, world.status().runs[0].message) == (
        "Failed",
        "it used more than its limit",
    )


def test_an_engine_that_is_killed_between_commits_always_returns_within_a_second(world):
    world.start()
    for _ in range(10):
        (engine,) = world.live()
        world.commit(engine)
        world.end(engine, reason="Killed")
        world.settle()
        world.advance(seconds=1)
    assert len(world.launches) == 11


def test_an_idle_engine_that_lasts_is_no_longer_failing(world):
    world.start(CONTINUOUS)
    world.fail()
    world.advance(minutes=6)
    assert world.status().failures == []


def test_what_cannot_be_retried_fails_at_once_and_stops_the_other_instances(world):
    world.start(instances=2)
    world.fail(retryable=False, stage="keep")
    world.drain()
    assert (world.status().phase, world.message(), len(world.launches)) == (
        "Failed",
        "stage 'keep': it broke",
        2,
    )


@pytest.mark.parametrize("retryable", [True, False])
@pytest.mark.parametrize(
    "correct",
    [
        lambda world: world.pipeline(where="id > 5"),
        lambda world: world.edit(podTemplate={"spec": {"nodeSelector": {"memory": "large"}}}),
        lambda world: world.edit(retry={"limit": 9, "backoff": "1h"}),
    ],
)
def test_a_correction_applies_at_once_and_resumes_the_run(world, retryable, correct):
    world.start(retry={"backoff": "1h"})
    world.fail(retryable=retryable)
    correct(world)
    world.settle()
    assert (len(world.live()), len(world.runs()), world.status().failures) == (1, 1, [])
    assert world.status().runs[0].finished_at is None


def test_a_run_counts_how_often_it_was_resumed_after_it_failed(world):
    world.start()
    assert world.status().runs[0].resumes is None
    for resumes in (1, 2):
        world.fail(retryable=False)
        world.advance(minutes=1)
        world.pipeline(where=f"id > {5 + resumes}")
        world.settle()
        (run,) = world.status().runs
        assert (run.resumes, run.resumed_at) == (resumes, world.now.replace(microsecond=0))
    world.finish()
    assert [(run.phase, run.resumes) for run in world.status().runs] == [("Succeeded", 2)]


def test_a_run_token_replaces_a_failed_run(world):
    world.start()
    world.fail(retryable=False)
    world.edit(runToken="again")
    world.settle()
    world.finish()
    assert [run.phase for run in world.status().runs] == ["Succeeded", "Failed"]


def test_imported_offsets_resume_a_failed_job(world):
    _, second = world.start(instances=2)
    world.end(second, "Failed", retryable=False)
    world.settle()
    world.drain()
    checkpoints = JobCheckpoints.read(world, "j")
    terms = terms_for_import(world.get(Job, "j"), checkpoints, world.now)
    world.write(world.checkpoint(0), epoch=checkpoints.next_epoch, reset=terms.reset)
    world.settle()
    assert (len(world.live()), len(world.runs()), world.checkpoint(1).spec.reset) == (2, 1, terms.reset)


def test_an_evicted_engine_returns_at_once_and_is_no_failure(world):
    (engine,) = world.start(retry={"limit": 0})
    world.end(engine, reason="Evicted")
    world.settle()
    assert (len(world.live()), world.status().failures) == (1, [])


def test_an_absurd_back_off_is_no_crash(world):
    world.start(retry={"backoff": "9" * 30 + "d", "maxBackoff": "9" * 30 + "d"})
    world.fail()
    assert wait_in_seconds(world) == 365 * 86400
