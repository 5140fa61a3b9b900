"""Notices the dates that a Job will never run for by itself, and warns of them until they are backfilled.

A date is lost when a run for a later one begins. Until then a rerun can still stand for it. The loss is
noted in the new run, in the same write that causes it, so no crash can hide it.
"""

import json
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from headrace.analysis.graph import parse_lane
from headrace.api.checkpoint import LostDates, Run
from headrace.api.cron import latest_tick, local_date, next_tick
from headrace.api.job import Backfill, Job, Schedule
from headrace.api.pipeline import PipelineSpec
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.job.copies import backfill_suffix, copy_name
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.job.pairing import partner
from headrace.reconcile.job.upstream import latest_success
from headrace.reconcile.revisions import find_revision, pipeline_revisions

LOST = "it has no successful run for "
_WARNED_FOR = timedelta(days=30)
_RANGES_KEPT = 10
_SECOND = timedelta(seconds=1)
# Bounds the search for a tick with a partner, after a long stop under a frequent schedule.
_TICKS_SEARCHED = 2000


def lost_before(observed: ObservedJob, run: Run) -> list[LostDates]:
    """What is still lost once this run has begun."""
    known = list(_open(observed))
    if not (observed.job.spec.schedule or observed.job.spec.after) or not is_dated(observed):
        return known
    moments = sorted(_passed_over(observed, run), key=lambda moment: moment.scheduled_time)
    if moments:
        known.append(LostDates(first=moments[0], last=moments[-1], noticed_at=run.started_at))
    return known[-_RANGES_KEPT:]


def lost_date_warnings(observed: ObservedJob) -> list[str]:
    warnings = []
    for lost in _open(observed):
        first, last = lost.first.date, lost.last.date
        dates = first if first == last else f"{first} to {last}"
        some = "some ticks of " if _goes_by_tick(observed) else ""
        command = f"headrace backfill {observed.job.name} --from {first} --to {last}"
        warnings.append(f"{LOST}{some}{dates}, and has moved on. To make up for that, run `{command}`")
    return list(dict.fromkeys(warnings))


def is_known_loaded(job: Job, checkpoints: JobCheckpoints, day: str) -> bool:
    """Whether a run of the Job itself has succeeded for the date: its latest, or one that it would miss."""
    if checkpoints.terms is None or (success := latest_success(job, checkpoints)) is None:
        return False
    run, root = checkpoints.terms.run, success.roots[0]
    if day == root.date:
        return True
    # Losses are noted only under a schedule, and not for ever. Release 0.1.0 noted none.
    if root.tick is None or run.roots is None or day > root.date:
        return False
    starts = [job.metadata.creation_timestamp, job.status.schedule.since if job.status.schedule else None]
    since = max(filter(None, [run.started_at - _WARNED_FOR, *starts]))
    is_forgotten = len(run.lost) >= _RANGES_KEPT and day < run.lost[0].first.date
    is_lost = any(each.first.date <= day <= each.last.date for each in run.lost)
    return day > local_date(job.spec.schedule, since) and not (is_lost or is_forgotten)


def _open(observed: ObservedJob) -> Iterator[LostDates]:
    for lost in observed.checkpoints.terms.run.lost if observed.checkpoints.terms else ():
        is_made_up = is_backfilled(observed, lost.first) and is_backfilled(observed, lost.last)
        if observed.now < lost.noticed_at + _WARNED_FOR and not is_made_up:
            yield lost


def is_backfilled(observed: ObservedJob, moment: Backfill) -> bool:
    midnight = datetime.combine(date.fromisoformat(moment.date), time(), UTC)
    suffixes = (backfill_suffix(moment.date, tick) for tick in (None, moment.scheduled_time, midnight))
    names = (copy_name(observed.job.name, suffix) for suffix in suffixes)
    return any(JobCheckpoints.read(observed.view, name).run_succeeded for name in names)


def _pipeline(observed: ObservedJob) -> PipelineSpec | None:
    if observed.target is None or observed.target.version is None:
        return None
    revisions = pipeline_revisions(observed.view, observed.job.spec.pipeline_name)
    revision = find_revision(revisions, observed.target.version)
    return revision.spec.pipeline if revision else None


def is_dated(observed: ObservedJob) -> bool:
    """Any other Job makes up for a missed run with its next one."""
    if task := observed.job.spec.task:
        return task.is_dated
    pipeline = _pipeline(observed)
    assert pipeline and observed.target
    written = {stage.name: json.dumps(stage.config) for stage in pipeline.stages}
    if not any("${run.date}" in text or "${run.scheduledTime}" in text for text in written.values()):
        return False
    feeding = {parse_lane(lane).stage for stage in pipeline.stages for lane in stage.inputs}
    ends = [stage for stage in observed.target.plan.stages if stage.name not in feeding]
    # Where each run replaces the one before, an earlier date would be gone by now anyway.
    return any(each.config.get("mode") != "Replace" or "${run." in written[each.name] for each in ends)


def _goes_by_tick(observed: ObservedJob) -> bool:
    pipeline = _pipeline(observed)
    return pipeline is not None and "${run.scheduledTime}" in pipeline.model_dump_json()


def _passed_over(observed: ObservedJob, run: Run) -> Iterator[Backfill]:
    """Some of the moments between the latest success and this run, among them the first and the last."""
    before = observed.checkpoints.terms.run if observed.checkpoints.terms else None
    by_tick, success = _goes_by_tick(observed), observed.success
    covered = {run.date, *([success.roots[0].date] if success else [])}
    candidates = list(_skipped(observed, before, run, covered if not by_tick else set()))
    if before and observed.checkpoints.unfinished and before.scheduled_time < run.scheduled_time:
        is_own_date = before.tick == before.scheduled_time or bool(before.roots)
        candidates += [Backfill(date=before.date, scheduled_time=before.scheduled_time)] * is_own_date
    return (moment for moment in candidates if by_tick or moment.date not in covered)


def _skipped(observed: ObservedJob, before: Run | None, run: Run, covered: set[str]) -> Iterator[Backfill]:
    """Those for which no run even began."""
    job, roots = observed.job, observed.triggers.following.roots
    created = job.metadata.creation_timestamp or run.started_at
    if job.spec.schedule:
        if observed.schedule and run.tick:
            since = max(filter(None, (observed.schedule.since, before.tick if before else None)))
            others = [root.schedule for root in roots if root.schedule]
            yield from _end_ticks(job.spec.schedule, since, run.tick, covered, others)
        return
    if not run.roots or not roots or roots[0].run != run.roots[0]:
        return
    lead = roots[0]
    earlier = next((each for each in (before and before.roots) or () if each.job == lead.run.job), None)
    if lead.schedule and lead.run.tick:
        set_at = lead.job.status.schedule.since if lead.job.status.schedule else created
        last = (earlier and earlier.tick) or (before.started_at if before else created)
        # A rerun of a success stands for its own time, and so leaves out the tick that it came after.
        end = lead.run.tick if lead.run.tick == lead.run.scheduled_time else lead.run.tick + _SECOND
        yield from _end_ticks(lead.schedule, max(last, set_at), end, covered, [])
    else:
        since = earlier.scheduled_time if earlier else before.started_at if before else created
        yield from _successes_between(lead.job, since, lead.run.scheduled_time)


def _end_ticks(
    schedule: Schedule, after: datetime, before: datetime, covered: set[str], others: list[Schedule]
) -> Iterator[Backfill]:
    """The first and the last tick between two moments, on a date that is not covered.

    With `others`, only a tick that has a partner there counts, since no other would have had a run.
    """
    if after >= before:
        return
    zone = ZoneInfo(schedule.time_zone)
    for is_forward in (True, False):
        low, high = after, before - _SECOND
        for _ in range(_TICKS_SEARCHED):
            if low >= high:
                break
            tick = next_tick(schedule, low) if is_forward else latest_tick(schedule, low, high)
            if tick is None or tick > high:
                break
            day = local_date(schedule, tick)
            if day not in covered and (not others or any(partner(tick, schedule, each) for each in others)):
                yield Backfill(date=day, scheduled_time=tick)
                break
            start, end = tick, tick + _SECOND
            if day in covered:
                midnight = datetime.combine(date.fromisoformat(day), time(), zone)
                start, end = midnight.astimezone(UTC), (midnight + timedelta(days=1)).astimezone(UTC)
            low, high = (end - _SECOND, high) if is_forward else (low, start - _SECOND)


def _successes_between(job: Job, after: datetime, before: datetime) -> Iterator[Backfill]:
    """Of a Job without a schedule, whose runs stand for their start."""
    for run in job.status.runs:
        if run.phase == "Succeeded" and after < run.started_at < before:
            yield Backfill(date=local_date(None, run.started_at), scheduled_time=run.started_at)
