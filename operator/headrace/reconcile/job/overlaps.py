"""Runs of different Jobs that must not overlap.

A Job and its backfill take turns. A follower never holds up the Jobs before it, or one that hangs would stop
the loading too. So its run is given up when they go on to a later night.
"""

import json

from headrace.analysis.graph import parse_lane
from headrace.api.checkpoint import Run
from headrace.api.job import Job
from headrace.api.resource import BACKFILL_LABEL
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.job.lost_dates import is_dated
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.job.upstream import WITHIN_A_NIGHT, Upstream
from headrace.reconcile.revisions import find_revision, pipeline_revisions
from headrace.reconcile.stops import is_at_work
from headrace.reconcile.view import View

INPUT_REPLACED = "InputReplaced"
WAITING_FOR_BACKFILL = "WaitingForBackfill"
_ABOUT_TO_START = ("NewRun", "Starting", WAITING_FOR_BACKFILL)


def may_collide(job: Job, date: str | None, other_date: str) -> bool:
    """Nothing is known of what a task writes for which date."""
    return job.spec.task is not None or date == other_date


def rival_ahead(observed: ObservedJob) -> Job | None:
    """A backfill of this Job, or the Job of this backfill, that is at work or whose run began first."""
    assert observed.checkpoints.terms
    job, view, run = observed.job, observed.view, observed.checkpoints.terms.run
    parent = job.metadata.labels.get(BACKFILL_LABEL)
    rivals = [view.get(Job, parent)] if parent else view.labelled(Job, BACKFILL_LABEL, job.name)
    for rival in filter(None, rivals):
        checkpoints, ready = JobCheckpoints.read(view, rival.name), rival.status.condition("Ready")
        if checkpoints.terms is None or not may_collide(job, run.date, checkpoints.terms.run.date):
            continue
        is_first = (checkpoints.terms.run.started_at, rival.name) < (run.started_at, job.name)
        is_about_to_start = checkpoints.unfinished and (ready is None or ready.reason in _ABOUT_TO_START)
        if is_at_work(rival, view) or (is_first and is_about_to_start):
            return rival
    return None


def replaced_input(observed: ObservedJob) -> str | None:
    """Why the follower's unfinished run would publish a later night's input under its own date."""
    terms, target = observed.checkpoints.terms, observed.target
    if terms is None or target is None or target.plan.continuous or not observed.checkpoints.unfinished:
        return None
    run = terms.run
    # Someone who asks for a run takes the input as it is.
    upstreams = observed.triggers.following.upstreams if run.trigger in ("After", "Schedule") else []
    for each in upstreams:
        date = _later_night(each, run, observed.view)
        if date and each.job and is_dated(observed) and not _keeps_dates_apart(each.job, observed.view):
            return (
                f"run {run.id} for {run.date} is given up, because {each.name} has gone on to {date}. "
                "If its input is still right for that date, rerun or backfill it"
            )
    return None


def _later_night(upstream: Upstream, run: Run, view: View) -> str | None:
    """The date of a later night of which the Job may have published something."""
    goes_by_schedule = any(root.tick for root in run.roots or ())
    if upstream.followed is None or (goes_by_schedule and not any(root.schedule for root in upstream.roots)):
        return None
    later = [upstream.success.roots[0]] if upstream.success and upstream.is_new else []
    moments = [(each.scheduled_time, each.date) for each in later]
    if upstream.job and upstream.unfinished and _may_have_published(upstream.job, upstream.unfinished, view):
        moments.append((upstream.unfinished.scheduled_time, upstream.unfinished.date))
    return next((date for time, date in moments if time - run.scheduled_time >= WITHIN_A_NIGHT), None)


def _may_have_published(job: Job, run: Run, view: View) -> bool:
    # Only an exactly-once engine is known to leave nothing behind if it ends without a checkpoint.
    is_clean = job.spec.task is None and job.status.guarantee == "ExactlyOnce"
    engines = (each for each in view.engines(job.name) if each.run_id == run.id)
    return any(each.state != "Ended" or not is_clean for each in engines) or any(
        spec.state.run_id == run.id for spec in JobCheckpoints.read(view, job.name).specs
    )


def _keeps_dates_apart(job: Job, view: View) -> bool:
    """Whether each destination has the date in its options, as in a path or a scope."""
    if job.spec.task:
        return False
    revision = find_revision(pipeline_revisions(view, job.spec.pipeline_name), job.status.version or 0)
    if revision is None or revision.spec.pipeline is None:
        return False
    stages = revision.spec.pipeline.stages
    feeding = {parse_lane(lane).stage for stage in stages for lane in stage.inputs}
    ends = (json.dumps(stage.config) for stage in stages if stage.name not in feeding)
    return all("${run.date}" in text or "${run.scheduledTime}" in text for text in ends)
