"""Decides whether a new run is due, and draws up its terms.

A run exists once its terms are in the Checkpoints. The terms also record the triggers that it consumed, so no
crash can start a run without consuming its trigger, or the other way round.
"""

from dataclasses import replace
from datetime import datetime

from headrace.api.checkpoint import Reset, Run, spend
from headrace.api.cron import local_date
from headrace.api.job import Job
from headrace.api.model import digest
from headrace.reconcile.checkpoints import JobCheckpoints, Terms
from headrace.reconcile.job.lost_dates import lost_before
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.job.overlaps import replaced_input
from headrace.reconcile.job.requests import open_requests

# How the id of a backfill's request begins, when it has the Job's unfinished run stand for a date.
RESUME_PREFIX = "resume-"


def due_trigger(observed: ObservedJob) -> str | None:
    """What starts a run now, if anything does."""
    # While the Job is held to its last good version, a request is kept for the version that it meant.
    requested = None if observed.obstacle else _requested(observed)
    return requested or _recurring(observed)


def _requested(observed: ObservedJob) -> str | None:
    terms, spec = observed.checkpoints.terms, observed.job.spec
    is_first = terms is None or (
        terms.job_uid != observed.job.metadata.uid and observed.checkpoints.run_succeeded
    )
    if observed.triggers.reset:
        return "ResetToken"
    # A run that will end by itself is allowed to.
    may_not_end = bool(observed.failures) or (observed.target is not None and observed.target.plan.continuous)
    if observed.triggers.token and (_is_between_runs(observed) or may_not_end):
        return "RunToken"
    return "Created" if is_first and not spec.schedule and not spec.after else None


def _recurring(observed: ObservedJob) -> str | None:
    schedule = observed.job.spec.schedule
    if not observed.triggers.following.is_ready:
        return None
    if schedule is None:
        may_follow = observed.job.spec.after and (_is_between_runs(observed) or _is_overtaken(observed))
        return "After" if may_follow else None
    may_start = _is_between_runs(observed) or (
        schedule.concurrency_policy == "Replace" and _has_had_its_turn(observed)
    )
    return "Schedule" if observed.triggers.tick and may_start else None


def _is_overtaken(observed: ObservedJob) -> bool:
    """A run that would resume on a later date's input would publish that under its own date."""
    terms, roots = observed.checkpoints.terms, observed.triggers.following.roots
    if terms is None or not terms.run.roots or observed.live or observed.job.status.pool:
        return False
    return terms.run.trigger == "After" and terms.run.date != roots[0].run.date


def _has_had_its_turn(observed: ObservedJob) -> bool:
    """A tick that came while the run waited for its pool does not replace it, or it might never run."""
    turn, tick = observed.job.status.pool, observed.triggers.tick
    return turn is None or bool(tick and turn.admitted_at and turn.admitted_at < tick)


def _is_between_runs(observed: ObservedJob) -> bool:
    return not observed.checkpoints.unfinished or bool(observed.fatal_failure or replaced_input(observed))


def terms_of_new_run(observed: ObservedJob, trigger: str) -> Terms:
    spec, epoch = observed.job.spec, observed.checkpoints.next_epoch
    before = observed.checkpoints.terms or _blank_terms(observed.job, epoch, observed.now)
    tick = observed.triggers.tick if trigger == "Schedule" else None
    # A run by hand leaves the tick, and the successes that the tick needs, to the scheduled run.
    followed = observed.triggers.following.successes if tick or spec.schedule is None else {}
    after = before.run.after | followed
    token = spec.run_token if observed.triggers.token and not observed.obstacle else before.run.token
    run = _run(observed.job, trigger, epoch, observed.now, tick).but(
        token=token,
        spent_tokens=spend(before.run.token if token != before.run.token else None, before.run.spent_tokens),
        after={name: consumed for name, consumed in after.items() if name in spec.after},
        tick=tick or before.run.tick,
        previous_success=observed.checkpoints.latest_success,
        last_success=observed.success,
    )
    run = _with_inherited_date(observed, run)
    run = run.but(lost=lost_before(observed, run))
    reset = before.reset
    if trigger == "ResetToken":
        spent = spend(reset.token if reset.token != spec.reset_token else None, reset.spent_tokens)
        reset = Reset(token=spec.reset_token, spent_tokens=spent, epoch=epoch)
    return Terms(before.id, observed.job.metadata.uid, spec.instances, run, reset)


def _with_inherited_date(observed: ObservedJob, run: Run) -> Run:
    spec, following, terms = observed.job.spec, observed.triggers.following, observed.checkpoints.terms
    asking = open_requests(observed.job, "Rerun").keys() - (terms.run.requests if terms else ())
    resumes = run.trigger == "RunToken" and any(id_.startswith(RESUME_PREFIX) for id_ in asking)
    if spec.backfill or run.trigger == "Schedule" or not (spec.schedule or spec.after or resumes):
        return run
    is_finite = observed.target is not None and not observed.target.plan.continuous
    keeps_date = resumes or spec.schedule or not following.is_ready
    if terms and observed.checkpoints.unfinished and is_finite and keeps_date:
        # It makes up for the run that failed, on whatever day someone gets round to it.
        failed = terms.run
        return run.but(
            scheduled_time=failed.scheduled_time,
            date=failed.date,
            roots=failed.roots or [],
            after=failed.after,
        )
    if spec.schedule or not following.roots:
        return run
    roots = [root.run for root in following.roots]
    return run.but(scheduled_time=roots[0].scheduled_time, date=roots[0].date, roots=roots)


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
        trigger="Backfill" if past else "Replay" if job.parent else trigger,
        first_epoch=epoch,
        started_at=now,
        scheduled_time=past.scheduled_time if past else tick or now,
        date=past.date if past else local_date(job.spec.schedule, tick or now),
        roots=[],
    )
