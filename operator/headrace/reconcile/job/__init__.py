"""Runs a Job: observe a `Situation`, take the first step that applies, report.

Checkpoints are the truth about runs and consumed tokens, because a status can be lost. A pass may
die after any one of its changes, so no step relies on an earlier pass having finished.
"""

from datetime import datetime

from headrace.api.job import Job
from headrace.reconcile.job.events import job_events
from headrace.reconcile.job.observe import observe
from headrace.reconcile.job.probation import probation_end
from headrace.reconcile.job.status import job_status
from headrace.reconcile.job.steps import decide, surplus_engines
from headrace.reconcile.outcome import Outcome, RemoveEngine
from headrace.reconcile.view import View


def reconcile_job(job: Job, view: View, now: datetime) -> Outcome:
    observed = observe(job, view, now)
    decision = decide(observed)
    status = job_status(observed, decision)
    next_tick = observed.schedule.next_tick if observed.schedule else None
    end = probation_end(job, status.rollout)
    alarms = (decision.wake_at, next_tick, end if end and end > now else None)
    return Outcome(
        status=status,
        changes=[*decision.changes, *map(RemoveEngine, surplus_engines(observed))],
        events=job_events(job.status, status, decision),
        wake_at=min(filter(None, alarms), default=None),
    )
