"""Pools on virtual time. `tests/backends/test_pools.py` has them with processes and an API server."""

import copy
import random
from datetime import timedelta

import pytest

from headrace.api.job import Job
from headrace.api.pool import Pool
from headrace.api.resource import BACKFILL_LABEL, HOLD_ANNOTATION
from headrace.reconcile.conditions import Waiting, conclude
from headrace.reconcile.job.copies import one_off
from headrace.reconcile.kinds import RECONCILERS
from headrace.reconcile.outcome import Create, Replace
from tests.oracles.deployment import seeds


def members(world, names, limit=1, **spec):
    world.pipeline()
    for name in names:
        world.job(name, pool={"name": "db", "limit": limit}, **spec)
        world.settle()
        world.now += timedelta(milliseconds=1)


def at_work(world):
    return sorted({engine.job for engine in world.pods.values() if engine.state != "Ended"})


def test_turns_come_in_the_order_of_arrival_and_a_waiting_job_says_where_it_stands(world):
    members(world, "dcba", limit=2)
    assert (at_work(world), world.ready("a")) == (["c", "d"], ("Reconciling", "WaitingForPool"))
    assert world.message("a").endswith(
        "for 2026-06-01 is waiting for the pool 'db' (limit 2), held by c, d: it is number 2 in the queue"
    )
    world.edit("d", runToken="again at once")
    world.finish("d")
    assert at_work(world) == ["b", "c"]
    world.finish("c")
    assert at_work(world) == ["a", "b"]
    assert len(world.told("WaitingForPool")) == 5


@pytest.mark.parametrize("retryable", [True, False])
def test_a_job_that_failed_holds_no_place(world, retryable):
    members(world, "ab")
    world.fail("a", retryable=retryable)
    world.advance(minutes=1)
    assert at_work(world) == ["b"]
    world.finish("b")
    assert at_work(world) == ["a"] * retryable


@pytest.mark.parametrize("edit", [{"state": "Stopped"}, {"annotations": {HOLD_ANNOTATION: "true"}}, None])
def test_a_place_is_free_only_when_the_engines_are_gone(world, edit):
    members(world, "ab")
    world.edit("a", **edit) if edit else world.delete("Job", "a")
    world.settle()
    world.advance(minutes=1)
    assert at_work(world) == ["a"]
    world.end(world.live("a")[0], "Drained")
    world.settle()
    assert "b" in at_work(world)


def test_a_job_that_leaves_the_pool_no_longer_counts(world):
    members(world, "ab")
    world.edit("a", pool=None)
    world.settle()
    world.advance(minutes=1)
    assert at_work(world) == ["a", "b"]


def test_a_stopped_job_leaves_the_queue(world):
    members(world, "abc")
    world.edit("b", state="Stopped")
    world.finish("a")
    assert at_work(world) == ["c"]


def test_the_least_limit_counts_and_the_pool_goes_with_its_last_job(world):
    members(world, "a", limit=1)
    members(world, "bc", limit=5)
    world.finish("a")
    assert at_work(world) == ["b"]
    world.delete("Job", "a")
    world.settle()
    assert at_work(world) == ["b", "c"]
    for name in "bc":
        world.finish(name)
        world.delete("Job", name)
    world.settle()
    assert not world.all(Pool)


def test_a_job_that_joins_during_its_run_counts_and_so_do_all_if_the_pool_is_deleted(world):
    world.start()
    world.edit(pool={"name": "db", "limit": 2})
    members(world, "ab", limit=2)
    assert at_work(world) == ["a", "j"]
    world.delete("Pool", "db")
    world.settle()
    assert at_work(world) == ["a", "j"]


@pytest.mark.parametrize("policy", ["Forbid", "Replace"])
def test_a_waiting_run_keeps_its_date(world, policy):
    members(world, "a")
    members(world, "b", schedule={"cron": "0 23 * * *", "concurrencyPolicy": policy})
    world.advance(days=2)
    world.finish("a")
    assert ([run.date for run in world.runs("b")], world.live("b")[0].stopping_since) == (
        ["2026-06-01"],
        None,
    )
    world.advance(days=1)
    assert bool(world.live("b")[0].stopping_since) == (policy == "Replace")


def test_the_copies_of_a_job_count(world):
    members(world, "a")
    world.apply("Job", "copy", one_off(world.get(Job, "a"), "-copy", BACKFILL_LABEL).spec.dump())
    world.settle()
    assert (at_work(world), world.ready("copy")[1]) == (["a"], "WaitingForPool")


def test_a_job_whose_pod_is_refused_lets_the_next_one_go(world):
    members(world, "ab")
    world.pods.clear()
    job = world.get(Job, "a")
    world._store(job.but(status=conclude(job, job.status, Waiting("ChangeRefused", "no quota"), world.now)))
    world.settle()
    assert (at_work(world), world.message("a")) == (["b"], "no quota")
    world.advance(minutes=1)
    world.finish("b")
    assert at_work(world) == ["a"]


def _pass(world, view, key, rng):
    """Decides on `view`, which may be old, and writes as a store would let it. It may die at any write."""
    if key not in view.resources:
        return
    outcome = RECONCILERS[key[0]](view.resources[key], view, world.now)
    for change in outcome.changes:
        if isinstance(change, Create | Replace):
            stored = world.resources.get((change.resource.kind, change.resource.name))
            if (stored and stored.metadata.resource_version) != change.resource.metadata.resource_version:
                return
        if rng.random() < 0.05:
            return
        world._make(change)
    if outcome.status != world.resources[key].status:
        world._store(world.resources[key].but(status=outcome.status))


@pytest.mark.parametrize("seed", seeds(0.02))
def test_forty_at_one_tick_keep_the_limit_through_stale_views_and_crashes(world, seed):
    rng = random.Random(seed)
    limit, names = rng.randint(2, 6), [f"tenant-{number}" for number in range(40)]
    world.pipeline()
    for name in names:
        world.job(name, pool={"name": "db", "limit": limit}, schedule={"cron": "0 13 1 6 *"})
    world.settle()
    world.now += timedelta(hours=1)
    done, most = set(), 0
    for _ in range(600):
        # All passes of a batch decide on the same facts, as workers do whose writes are still on their way.
        view = copy.copy(world)
        view.resources, view.pods = dict(world.resources), dict(world.pods)
        pool = world.get(Pool, "db")
        near = [*pool.occupants, *(name for _, name in pool.references())] if pool else []
        batch = [("Pool", "db"), *(("Job", name) for name in sorted({*near, *rng.sample(names, 4)}))]
        for key in rng.sample(batch, len(batch)):
            _pass(world, view, key, rng)
            most = max(most, len(at_work(world)))
        chance = 0.6 if most >= limit else 0
        for engine in [each for name in at_work(world) for each in world.live(name) if rng.random() < chance]:
            if rng.random() < 0.15:
                world.end(engine, "Failed", reason="StageFailed", retryable=True)
            elif world.commit(engine, progress="Done"):
                world.end(engine, "Succeeded")
                done.add(engine.job)
        world.now += timedelta(seconds=1)
        if len(done) == len(names):
            break
    assert (most, len(done)) == (limit, len(names))
