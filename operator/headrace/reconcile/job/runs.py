"""Decides whether a new run is due, and draws up its terms."""

from dataclasses import replace
from datetime import datetime

from headrace.api.checkpoint import Reset, Run, spend
from headrace.api.cron import local_date
from headrace.api.job import Job
from headrace.api.model import digest
from headrace.reconcile.checkpoints import JobCheckpoints, Terms
from headrace.reconcile.job.observe import ObservedJob


def due_trigger(s: ObservedJob) -> str | None:
    """What starts a run now, if anything does."""
    # While the Job is held to its last good version, a request is kept for the version that it meant.
    requested = None if s.obstacle else _requested(s)
    return requested or _recurring(s)


def _requested(s: ObservedJob) -> str | None:
    terms, spec = s.checkpoints.terms, s.job.spec
    is_first = terms is None or (terms.job_uid != s.job.metadata.uid and s.checkpoints.run_succeeded)
    if s.triggers.reset:
        return "ResetToken"
    # A run that will end by itself is allowed to.
    may_not_end = bool(s.failures) or (s.target is not None and s.target.plan.continuous)
    if s.triggers.token and (_is_between_runs(s) or may_not_end):
        return "RunToken"
    return "Created" if is_first and not spec.schedule and not spec.after else None


def _recurring(s: ObservedJob) -> str | None:
    schedule = s.job.spec.schedule
    if s.triggers.awaited:
        return None
    if schedule is None:
        return "After" if s.job.spec.after and _is_between_runs(s) else None
    may_start = _is_between_runs(s) or schedule.concurrency_policy == "Replace"
    return "Schedule" if s.triggers.tick and may_start else None


def _is_between_runs(s: ObservedJob) -> bool:
    return not s.checkpoints.unfinished or s.fatal_failure is not None


def terms_of_new_run(s: ObservedJob, trigger: str) -> Terms:
    spec, epoch = s.job.spec, s.checkpoints.next_epoch
    before = s.checkpoints.terms or _blank_terms(s.job, epoch, s.now)
    tick = s.triggers.tick if trigger == "Schedule" else None
    # A run by hand leaves the tick, and the successes that the tick needs, to the scheduled run.
    after = before.run.after | (s.triggers.successes if tick or spec.schedule is None else {})
    token = spec.run_token if s.triggers.token and not s.obstacle else before.run.token
    run = _run(s.job, trigger, epoch, s.now, tick).but(
        token=token,
        spent_tokens=spend(before.run.token if token != before.run.token else None, before.run.spent_tokens),
        after={name: consumed for name, consumed in after.items() if name in spec.after},
        tick=tick or before.run.tick,
        previous_success=s.checkpoints.latest_success,
    )
    reset = before.reset
    if trigger == "ResetToken":
        spent = spend(reset.token if reset.token != spec.reset_token else None, reset.spent_tokens)
        reset = Reset(token=spec.reset_token, spent_tokens=spent, epoch=epoch)
    return Terms(before.id, s.job.metadata.uid, spec.instances, run, reset)


def terms_for_import(job: Job, checkpoints: JobCheckpoints, now: datetime) -> Terms:
    """Under these, no offset that is stored so far counts."""
    terms = checkpoints.terms or _blank_terms(job, checkpoints.next_epoch, now)
    return replace(terms, reset=terms.reset.but(epoch=checkpoints.next_epoch))


def _blank_terms(job: Job, epoch: int, now: datetime) -> Terms:
    return Terms(
        # With the time in it, Checkpoints that someone deleted are not confused with their successors.
        id=digest([job.metadata.uid, now.isoformat()])[-16:],
        job_uid=job.metadata.uid,
        instances=max(job.spec.instances, 1),
        run=_run(job, "Created", epoch, now).but(token=job.spec.run_token),
        reset=Reset(token=job.spec.reset_token),
    )


def _run(job: Job, trigger: str, epoch: int, now: datetime, tick: datetime | None = None) -> Run:
    past, now = job.spec.backfill, now.replace(microsecond=0)
    return Run(
        id=Run.new_id(now, epoch),
        trigger=trigger,
        first_epoch=epoch,
        started_at=now,
        scheduled_time=past.scheduled_time if past else tick or now,
        date=past.date if past else local_date(job.spec.schedule, tick or now),
    )
