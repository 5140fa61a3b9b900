"""Lets a Job of a pool start engines only in its turn, and gives up its place when they are gone.

The place is written before the engine starts, and only this Job's passes take it away, which never overlap.
A run has its date before it asks for a place, so waiting changes nothing about it.
"""

from dataclasses import replace
from datetime import timedelta

from headrace.api.job import Job, Turn
from headrace.api.pool import Place, Pool
from headrace.api.resource import Metadata
from headrace.reconcile.conditions import Waiting
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.job.steps import Decision
from headrace.reconcile.outcome import Change, Create, Replace, StartEngine
from headrace.reconcile.pool import has_engines

WAITING_FOR_POOL = "WaitingForPool"
_HOLDERS_NAMED = 5
_AFTER_REFUSAL = timedelta(seconds=30)
_UNTIL_LISTED = timedelta(seconds=2)
# Far back in the queue a Job looks at its place by the clock: the further back, the more seldom.
_REFRESH_FOR_EACH_AHEAD = timedelta(seconds=10)


def take_turn(observed: ObservedJob, decision: Decision) -> tuple[Decision, Turn | None]:
    """The decision as the pool allows it, and what the Job's status is to say of the pool."""
    job, now = observed.job, observed.now
    if job.spec.pool is None:
        return decision, None
    name = job.spec.pool.name
    pool = observed.view.peek(Pool, name)
    turn = job.status.pool if job.status.pool and job.status.pool.name == name else Turn(name=name)
    holds = pool is not None and any(each.job == job.name for each in pool.spec.holders)
    is_at_work = has_engines(job.name, observed.view)
    admitted = Turn(name=name, admitted_at=turn.admitted_at or now)

    if not any(isinstance(change, StartEngine) for change in decision.changes):
        if is_at_work:
            return decision, admitted
        release = [_with_place(pool, job, None)] if pool and holds else []
        return replace(decision, changes=[*decision.changes, *release]), None

    if not is_at_work and (refusal := _step_aside(observed, decision, pool if holds else None, turn)):
        return refusal
    turn = Turn(name=name, waiting_since=turn.waiting_since or now)
    if pool and (holds or is_at_work or _is_next(job, pool, turn)):
        # Written even if it is there already, which proves that it still is.
        claim = _with_place(pool, job, Place(job=job.name, since=now))
        return replace(decision, changes=[claim, *decision.changes]), admitted
    return _wait(observed, decision, pool, turn), turn


def _with_place(pool: Pool, job: Job, place: Place | None) -> Replace:
    others = [each for each in pool.spec.holders if each.job != job.name]
    return Replace(pool.but(spec=pool.spec.but(holders=[*others, place] if place else others)))


def _step_aside(
    observed: ObservedJob, decision: Decision, held: Pool | None, turn: Turn
) -> tuple[Decision, Turn] | None:
    """A Job whose pod the cluster refuses would otherwise keep its place through all its tries."""
    ready = observed.job.status.condition("Ready")
    if ready is None or ready.reason != "ChangeRefused":
        return None
    back_at = observed.now + _AFTER_REFUSAL if held else turn.waiting_since
    if back_at is None or back_at <= observed.now:
        return None
    changes = [_with_place(held, observed.job, None)] if held else []
    aside = replace(decision, verdict=Waiting(ready.reason, ready.message), changes=changes, wake_at=back_at)
    return aside, Turn(name=turn.name, waiting_since=back_at)


def _limit(job: Job, pool: Pool | None) -> int:
    assert job.spec.pool
    return min(job.spec.pool.limit, (pool and pool.status.limit) or job.spec.pool.limit)


def _ahead(job: Job, pool: Pool, turn: Turn) -> int | None:
    """How many wait before the Job, or None if the queue does not list it yet."""
    places = ((each.job, each.since) for each in pool.waiting)
    return next((n for n, place in enumerate(places) if place == (job.name, turn.waiting_since)), None)


def _is_next(job: Job, pool: Pool, turn: Turn) -> bool:
    ahead = _ahead(job, pool, turn)
    return ahead is not None and len(pool.occupants) + ahead < _limit(job, pool)


def _wait(observed: ObservedJob, decision: Decision, pool: Pool | None, turn: Turn) -> Decision:
    assert observed.checkpoints.terms
    job, run = observed.job, observed.checkpoints.terms.run
    # This is what wakes the Job once it is near the front.
    is_informed = bool(observed.view.referring(Pool, Job, job.name))
    ahead = _ahead(job, pool, turn) if pool else None
    refresh = _UNTIL_LISTED if ahead is None else _REFRESH_FOR_EACH_AHEAD * (ahead + 1)
    message = f"run {run.id} for {run.date} is waiting for the pool '{turn.name}' (limit {_limit(job, pool)})"
    if pool and pool.occupants:
        rest = len(pool.occupants) - _HOLDERS_NAMED
        message += f", held by {', '.join(sorted(pool.occupants)[:_HOLDERS_NAMED])}"
        message += f" and {rest} more" if rest > 0 else ""
    if ahead is not None:
        message += f": it is number {ahead + 1} in the queue"
    metadata = Metadata(name=turn.name, namespace=job.metadata.namespace)
    changes: list[Change] = [] if pool else [Create(Pool(metadata=metadata))]
    return replace(
        decision,
        verdict=observed.obstacle or Waiting(WAITING_FOR_POOL, message),
        changes=changes,
        wake_at=None if is_informed and ahead is not None else observed.now + refresh,
    )
