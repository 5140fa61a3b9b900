"""Draws up a Pool's queue and limit, so that none of its Jobs has to read all the others.

A Job takes and gives up its place itself, in `job/turns.py`. This frees it only for a Job that cannot.
"""

from datetime import datetime, timedelta

from headrace.api.job import Job
from headrace.api.pool import Place, Pool
from headrace.reconcile.conditions import Ready, conclude
from headrace.reconcile.outcome import Delete, Outcome, Replace
from headrace.reconcile.view import View

# A Job that was deleted just as it took its place may have an engine on the way that is not seen yet.
_START_TAKES = timedelta(seconds=30)
# The passes of such a Job fail, so it would not take its turn.
_BROKEN = ("ChangeRefused", "InternalError")


def reconcile_pool(pool: Pool, view: View, now: datetime) -> Outcome:
    members = view.referring(Job, Pool, pool.name)
    if not members and not pool.spec.holders:
        return Outcome(pool.status, [Delete(pool)])
    able = {job.name: job for job in members if _reason(job) not in _BROKEN}
    abandoned = [
        each for each in pool.spec.holders if each.job not in able and _is_gone(each.job, pool, view)
    ]
    holders = [each for each in pool.spec.holders if each not in abandoned or now < each.since + _START_TAKES]
    held = {each.job for each in holders}
    running = [job.name for job in members if job.name not in held and has_engines(job.name, view)]
    queue = [
        Place(job=name, since=turn.waiting_since)
        for name, job in able.items()
        if (turn := job.status.pool) and turn.name == pool.name and turn.waiting_since and name not in held
    ]
    status = pool.status.but(
        limit=min((job.spec.pool.limit for job in members if job.spec.pool), default=None),
        running=running,
        queue=sorted(queue, key=lambda each: (each.since, each.job)),
    )
    verdict = Ready("InUse", f"{len(held) + len(running)} running, {len(queue)} waiting")
    return Outcome(
        conclude(pool, status, verdict, now),
        [Replace(pool.but(spec=pool.spec.but(holders=holders)))] if holders != pool.spec.holders else [],
        wake_at=min((each.since + _START_TAKES for each in abandoned if each in holders), default=None),
    )


def has_engines(job: str, view: View) -> bool:
    """One that drains, or whose node is silent, may still be using what the pool protects."""
    return any(engine.state != "Ended" for engine in view.engines(job))


def _is_gone(name: str, pool: Pool, view: View) -> bool:
    """A Job that has left the pool no longer counts, even with engines, since those may never end."""
    job = view.get(Job, name)
    has_left = job is not None and (job.spec.pool is None or job.spec.pool.name != pool.name)
    return has_left or not has_engines(name, view)


def _reason(job: Job) -> str | None:
    ready = job.status.condition("Ready")
    return ready.reason if ready else None
