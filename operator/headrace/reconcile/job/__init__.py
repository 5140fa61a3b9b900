"""Runs a Job: observe, take the first step that applies, report.

1. `observe` gathers what the pass knows: the version to run (`target`, which asks `breaking`), what may start
   a run (`triggers`), and how often each instance has failed (`failures`).
2. `steps` decides, with `runs` for when a run begins. If no step applies, `launch` keeps the engines running.
   In a pool, `turns` holds a start back until the Job has a place.
3. `status` reports, with `rollout` for how a new version is doing. `history` tells of runs that begin or end.
4. `request_status` says what has become of `requests` for repairs, and has `backfill` go on.

Checkpoints are the truth about runs and consumed tokens, because a status can be lost. A pass may
die after any one of its changes, so no step relies on an earlier pass having finished.
"""

from dataclasses import replace
from datetime import datetime

from headrace.api.job import Job
from headrace.reconcile.job.failures import next_look_at_secrets
from headrace.reconcile.job.history import run_news
from headrace.reconcile.job.launch import keep_engines_running
from headrace.reconcile.job.observe import ObservedJob, observe
from headrace.reconcile.job.request_status import answer_requests
from headrace.reconcile.job.rollout import probation_end
from headrace.reconcile.job.status import job_events, job_status
from headrace.reconcile.job.steps import Decision, first_brake, first_step, surplus_engines
from headrace.reconcile.job.timeouts import next_timeout
from headrace.reconcile.job.turns import take_turn
from headrace.reconcile.outcome import Outcome, RemoveEngine
from headrace.reconcile.view import View


def reconcile_job(job: Job, view: View, now: datetime) -> Outcome:
    observed = observe(job, view, now)
    decision, turn = take_turn(observed, _decide(observed))
    answers = answer_requests(observed)
    status = job_status(observed, decision).but(requests=answers.statuses, pool=turn)
    next_tick = observed.schedule.next_tick if observed.schedule else None
    end = probation_end(job, status.rollout)
    secrets = next_look_at_secrets(observed.current_failures, now)
    timeout = next_timeout(job, observed.engines, now)
    alarms = (decision.wake_at, next_tick, timeout, secrets, end if end and end > now else None)
    return Outcome(
        status=status,
        changes=[*decision.changes, *map(RemoveEngine, surplus_engines(observed)), *answers.changes],
        events=[*answers.events, *job_events(job.status, status, decision)],
        wake_at=min(filter(None, alarms), default=None),
        history=run_news(observed, decision.changes, status),
    )


def _decide(observed: ObservedJob) -> Decision:
    if decision := first_brake(observed):
        return decision
    decision = first_step(observed) or keep_engines_running(observed)
    # The Job may be well on its last good version, but it is not as its spec asks.
    return replace(decision, verdict=observed.obstacle) if observed.obstacle else decision
