"""What passes tell a Job's history, on virtual time."""

import random
from collections import Counter

import pytest

from headrace.api.commit import COMMIT_ANNOTATION, Commit, commit_note
from headrace.api.job import Job
from headrace.api.pipeline import PipelineSpec
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.job import reconcile_job
from headrace.reconcile.job.history import merged
from tests.reconcile.world import CONTINUOUS, World, pipeline_spec


class Recording(World):
    def __init__(self):
        super().__init__()
        self.history, self.told_runs = {}, 0

    def reconcile(self, kind, name, die_after=None):
        if kind == "Job" and (news := reconcile_job(self.get(Job, name), self, self.now).history):
            self.told_runs += 1
            for record in news.records:
                self.history[record.id] = merged(self.history.get(record.id), record)
        super().reconcile(kind, name, die_after)


@pytest.fixture
def world():
    return Recording()


def test_a_run_keeps_each_version_with_its_commit_and_parameters_and_rest_tells_nothing(world):
    spec = pipeline_spec(where="id >= ${least}", parameters=[{"name": "least", "default": 1}])
    spec["parameters"].append({"name": "password", "default": "hunter2"})
    commit = Commit(id="a" * 40, author="Ann", message="Add it")
    world.apply(
        "Pipeline", "p", spec, {COMMIT_ANNOTATION: commit_note(commit, PipelineSpec.model_validate(spec))}
    )
    world.job()
    world.settle()
    world.edit(parameters={"least": 2})
    world.settle()
    world.drain()
    world.finish()

    (run,) = world.history.values()
    assert (run.phase, run.trigger, run.date, run.records.in_, run.engines) == (
        "Succeeded",
        "Created",
        "2026-06-01",
        11,
        2,
    )
    assert [(each.version, each.commit, each.parameters) for each in run.versions] == [
        (1, commit, {"least": least, "password": "***"}) for least in (1, 2)
    ]
    told = world.told_runs
    world.advance(hours=1)
    world.settle()
    assert world.told_runs == told


def test_failed_and_replaced_runs_are_kept_and_a_failed_run_that_is_resumed_is_one_run(world):
    world.start(CONTINUOUS)
    world.edit(runToken="2")
    world.settle()
    world.drain()
    world.commit(world.live()[0], 5)
    world.fail(retryable=False)

    first, second = world.history.values()
    assert (first.phase, first.message, first.records.in_) == ("Stopped", f"replaced by run {second.id}", 1)
    assert (second.phase, second.records.in_) == ("Failed", 5) and "it broke" in second.message

    world.pipeline(CONTINUOUS, where="id >= 1")
    world.settle()
    world.finish()
    _, second = world.history.values()
    assert (second.phase, second.records.in_, [each.version for each in second.versions]) == (
        "Succeeded",
        15,
        [1, 2],
    )


def test_a_hidden_parameter_is_taken_out_of_a_failure_also_once_it_has_changed(world):
    world.pipeline(parameters=[{"name": "token"}])
    world.job(parameters={"token": "hunter2"})
    world.settle()
    world.fail(retryable=False, message="hunter2 was refused")
    world.edit(parameters={"token": "other"}, runToken="2")
    world.settle()
    world.finish()

    assert next(iter(world.history.values())).message.startswith("*** was refused")
    assert "hunter2" not in str(world.history)


def test_a_task_has_runs_too(world):
    world.apply("Job", "j", {"task": {"image": "dbt:1", "env": [{"name": "A", "value": "private"}]}})
    world.settle()
    world.end(world.live()[0], "Succeeded")
    world.settle()

    (run,) = world.history.values()
    assert (run.phase, run.version, run.versions[0].image) == ("Succeeded", None, "dbt:1")
    assert "private" not in run.model_dump_json()


@pytest.mark.parametrize("seed", range(15))
def test_no_run_is_missed_or_miscounted_when_passes_die_and_the_next_run_begins_at_once(world, seed):
    chance, committed, succeeded = random.Random(seed), Counter(), set()

    def work(engine, outcome):
        if world.commit(
            engine, records := chance.randint(1, 9), "Done" if outcome == "Succeeded" else "Reading"
        ):
            committed[engine.run_id] += records
        if outcome:
            world.end(engine, outcome)
        if (checkpoints := JobCheckpoints.read(world, "j")).run_succeeded:
            succeeded.add(checkpoints.terms.run.id)

    accidents = [
        lambda: world.edit(runToken=str(chance.random())),
        lambda: world.edit(resetToken=str(chance.random())),
        lambda: world.edit(instances=chance.randint(1, 3)),
        world.lose_status,
    ]
    world.start(instances=2)
    for _ in range(150):
        move = chance.random()
        if move < 0.1:
            chance.choice(accidents)()
        elif move < 0.45 and (live := world.live()):
            work(chance.choice(live), chance.choice([None, "Drained", "Succeeded", "Succeeded"]))
        else:
            world.reconcile("Job", "j", die_after=chance.choice([None, 0, 1, 2, 9]))
    while world.settle() or world.live():
        work(world.live()[0], "Succeeded")

    runs = world.history
    assert len(committed) > 1 and runs.keys() >= {run.id for run in world.runs()}
    assert {id_: run.records.in_ for id_, run in runs.items() if run.records.in_} == committed
    assert all(run.finished_at for run in runs.values())
    assert {run.id for run in runs.values() if run.phase == "Succeeded"} == succeeded
