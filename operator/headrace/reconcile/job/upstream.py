"""What the Jobs in `after` have done, whether their follower may run on that, and for which date.

A Job with a schedule, or with no `after`, is a *root*: it has dates of its own. Each run of any other Job
notes the runs of the roots that it goes back to. So two Jobs can be compared, however long their chains.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache

from headrace.api.checkpoint import RootRun, Run, Success
from headrace.api.cron import latest_tick, local_date, schedule_problem
from headrace.api.job import Job, Schedule
from headrace.api.wording import timestamp
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.job.pairing import nearest_tick, needed_tick, partner, usual_gap
from headrace.reconcile.view import View

# Jobs that run more often than this may never be at rest together. Nights are never mixed for that reason.
WITHIN_A_NIGHT = timedelta(hours=12)
_WAITS_NAMED = 8


@dataclass(frozen=True)
class Root:
    job: Job
    run: RootRun

    @property
    def schedule(self) -> Schedule | None:
        return _if_valid(self.job.spec.schedule)

    def skips(self, tick: datetime) -> bool:
        """Whether the tick is from before the schedule was set, and so will never have a run."""
        known = self.job.status.schedule
        return known is not None and tick <= known.since


@dataclass(frozen=True)
class Upstream:
    """A Job in `after`, and its latest success."""

    name: str
    job: Job | None = None
    success: Success | None = None
    roots: tuple[Root, ...] = ()
    # A run that has begun since.
    unfinished: Run | None = None
    # The success that the follower last ran on.
    followed: str | None = None

    @property
    def is_new(self) -> bool:
        return self.success is not None and self.success.id != self.followed

    @property
    def was_passed_over(self) -> bool:
        """Whether it has succeeded at least twice since the follower last ran."""
        return self.success is not None and self.followed not in (self.success.id, self.success.previous)

    @property
    def has_failed(self) -> bool:
        return self.unfinished is not None and self.job is not None and self.job.status.phase == "Failed"


@dataclass(frozen=True)
class Wait:
    # A Job in `after`, or None for the follower's own next tick.
    job: str | None
    text: str


@dataclass(frozen=True)
class Following:
    upstreams: list[Upstream]
    # What stands between the follower and its next run, besides that something must be new.
    waits: list[Wait]
    # Those of them that would make a run read two nights side by side.
    mismatches: list[Wait]

    @property
    def is_ready(self) -> bool:
        return not self.waits and (not self.upstreams or any(each.is_new for each in self.upstreams))

    @property
    def successes(self) -> dict[str, str]:
        return {each.name: each.success.id for each in self.upstreams if each.success}

    @cached_property
    def roots(self) -> list[Root]:
        """Each once. The first is the one whose date the follower takes."""
        oldest: dict[str, Root] = {}
        for root in (root for each in self.upstreams for root in each.roots):
            if root.run.job not in oldest or root.run.epoch < oldest[root.run.job].run.epoch:
                oldest[root.run.job] = root
        lead = _lead(list(oldest.values())) if oldest else None
        return sorted(oldest.values(), key=lambda root: root is not lead)

    def has_moved_since(self, run: Run) -> bool:
        """Whether a Job in `after` has begun or ended another run while the follower's was under way."""
        return any(
            each.is_new or (each.unfinished and each.unfinished.started_at > run.started_at)
            for each in self.upstreams
        )


def follow(job: Job, view: View, run: Run | None, tick: datetime | None) -> Following:
    """`run` is the follower's latest, and `tick` is its own, if one is due."""
    upstreams = [_read(name, view, run) for name in dict.fromkeys(job.spec.after)]
    behind = list(_behind_each_other(upstreams))
    off_tick = _off_own_tick(job.spec.schedule, tick, upstreams) if job.spec.schedule and tick else ()
    busy = list(_not_at_rest(upstreams, is_alone=len(upstreams) == 1 and not job.spec.schedule))
    old = (_success_of(each) for each in upstreams if _must_be_new(each, job, run) and not each.is_new)
    mismatches = _one_each([*behind, *busy]) if len(upstreams) > 1 else []
    return Following(upstreams, _one_each([*behind, *off_tick, *busy, *old]), mismatches)


def describe_waits(waits: list[Wait]) -> str:
    rest = len(waits) - _WAITS_NAMED
    named = [wait.text for wait in waits[:_WAITS_NAMED]] + [f"{rest} more"] * (rest > 0)
    return f"waiting for {', and '.join(named)}"


def _one_each(waits: list[Wait]) -> list[Wait]:
    first: dict[str | None, Wait] = {}
    for wait in waits:
        first.setdefault(wait.job, wait)
    return list(first.values())


def latest_success(job: Job, checkpoints: JobCheckpoints) -> Success | None:
    if checkpoints.terms is None:
        return None
    run = checkpoints.terms.run
    if not checkpoints.run_succeeded:
        return run.last_success or _from_its_id(job, run)
    own = RootRun(
        job=job.name, epoch=run.first_epoch, tick=run.tick, scheduled_time=run.scheduled_time, date=run.date
    )
    times = (spec.state.time for spec in checkpoints.specs if spec.state.run_id == run.id)
    return Success(
        id=run.id,
        started_at=run.started_at,
        finished_at=max(filter(None, times), default=run.started_at),
        roots=run.roots or [own],
        previous=run.previous_success,
    )


@lru_cache(maxsize=2048)
def _if_valid(schedule: Schedule | None) -> Schedule | None:
    return None if schedule is None or schedule_problem(schedule) else schedule


def _from_its_id(job: Job, run: Run) -> Success | None:
    """Release 0.1.0 kept only the id of an earlier success, which tells when that began."""
    if run.previous_success is None:
        return None
    began, _, epoch = run.previous_success.rpartition("-")
    start = datetime.strptime(began, "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
    schedule = _if_valid(job.spec.schedule)
    tick = latest_tick(schedule, start - timedelta(days=366), start) if schedule else None
    time = tick or start
    own = RootRun(
        job=job.name, epoch=int(epoch), tick=tick, scheduled_time=time, date=local_date(schedule, time)
    )
    return Success(id=run.previous_success, started_at=start, finished_at=run.started_at, roots=[own])


def _read(name: str, view: View, run: Run | None) -> Upstream:
    if (job := view.get(Job, name)) is None:
        return Upstream(name)
    checkpoints = JobCheckpoints.read(view, name)
    success = latest_success(job, checkpoints)
    # An edit of `after` may have cut a root off. It will never move again in this Job's runs.
    behind = _ancestry(job, view) if success else {}
    runs = success.roots if success else []
    roots = [Root(behind[each.job], each) for each in runs if each.job in behind]
    if runs and not roots:
        roots = [Root(job, runs[0].but(job=name, tick=None))]
    unfinished = checkpoints.terms.run if checkpoints.terms and checkpoints.unfinished else None
    return Upstream(name, job, success, tuple(roots), unfinished, run.after.get(name) if run else None)


def _ancestry(job: Job, view: View) -> dict[str, Job]:
    """The Job, and those before it as far back as its roots."""
    found, waiting = {job.name: job}, [job]
    while waiting:
        spec = waiting.pop().spec
        for name in () if spec.schedule else spec.after:
            if name not in found and (earlier := view.get(Job, name)):
                found[name] = earlier
                waiting.append(earlier)
    return found


def _lead(roots: list[Root]) -> Root:
    """Of the newest tick and its partners: the most frequent schedule's, or else the first in `after`.

    The newest tick alone would not do. Which of two is later can change with daylight saving, and their dates
    may differ.
    """
    ticks = [(root.run.tick, root.schedule, root) for root in roots if root.schedule and root.run.tick]
    if not ticks:
        return max(roots, key=lambda root: root.run.scheduled_time)
    newest, its_schedule, _ = max(ticks, key=lambda each: each[0])
    together = [
        each for each in ticks if each[0] == partner(newest, its_schedule, each[1]) or each[0] == newest
    ]
    return min(together, key=lambda each: usual_gap(each[1]))[2]


def _must_be_new(upstream: Upstream, job: Job, run: Run | None) -> bool:
    # Under release 0.1.0 all had to be. If less were enough at once, the upgrade itself would start runs.
    if upstream.success is None or (run and run.roots is None):
        return True
    # A tick runs only once, so it must not run before what no schedule announces has come.
    return bool(job.spec.schedule) and not any(root.schedule for root in upstream.roots)


def _behind_each_other(upstreams: list[Upstream]) -> Iterator[Wait]:
    # Grouped, so that a hundred tenants on one schedule are not compared each with each.
    by_tick: dict[tuple[datetime, Schedule], list[Upstream]] = {}
    newest: dict[str, tuple[RootRun, Upstream]] = {}
    for upstream in upstreams:
        for root in upstream.roots:
            if root.schedule and root.run.tick:
                by_tick.setdefault((root.run.tick, root.schedule), []).append(upstream)
            if root.run.job not in newest or newest[root.run.job][0].epoch < root.run.epoch:
                newest[root.run.job] = (root.run, upstream)
    newest_first = sorted(by_tick.items(), key=lambda each: each[0][0], reverse=True)
    for upstream, root in ((each, root) for each in upstreams for root in each.roots):
        for (tick, schedule), holders in newest_first:
            ahead = next((each for each in holders if each is not upstream), None)
            missing = ahead and _missing_tick(root, tick, schedule)
            if ahead and missing and not _cannot_keep_up(upstream, root, missing, ahead):
                yield _success_of(upstream, local_date(root.schedule, missing), missing)
        # The two sides of a diamond must go back to the same run.
        run, ahead = newest[root.run.job]
        if run.epoch > root.run.epoch and not _cannot_keep_up(upstream, root, run.scheduled_time, ahead):
            yield _success_of(upstream, run.date)


def _off_own_tick(schedule: Schedule, tick: datetime, upstreams: list[Upstream]) -> Iterator[Wait]:
    for upstream, root in ((each, root) for each in upstreams for root in each.roots):
        missing = _missing_tick(root, tick, schedule)
        if missing and not _cannot_keep_up(upstream, root, missing, None):
            yield _success_of(upstream, local_date(root.schedule, missing), missing)
        if root.schedule:
            belongs_to = root.run.tick and partner(root.run.tick, root.schedule, schedule)
        else:
            belongs_to = nearest_tick(root.run.scheduled_time, None, schedule)
        if belongs_to and belongs_to > tick:
            yield Wait(None, f"its tick at {timestamp(belongs_to)}, for {local_date(schedule, belongs_to)}")


def _missing_tick(root: Root, tick: datetime, schedule: Schedule) -> datetime | None:
    """The tick that the root has yet to succeed for, to go with this tick of another schedule."""
    needed = needed_tick(tick, schedule, root.schedule) if root.schedule else None
    if needed is None or root.skips(needed) or (root.run.tick and root.run.tick >= needed):
        return None
    return needed


def _cannot_keep_up(slow: Upstream, root: Root, wanted: datetime, ahead: Upstream | None) -> bool:
    """Whether the other has moved on each time that this one succeeds, so that waiting would never end."""
    assert slow.success
    if ahead and not ahead.was_passed_over:
        return False
    moved_on_at = ahead.success.started_at if ahead and ahead.success else wanted
    is_close = wanted - root.run.scheduled_time < WITHIN_A_NIGHT
    return slow.was_passed_over and is_close and moved_on_at <= slow.success.finished_at


def _not_at_rest(upstreams: list[Upstream], *, is_alone: bool) -> Iterator[Wait]:
    """An unfinished run may publish at any moment, or may have published a part."""
    for each in upstreams:
        if each.unfinished is None:
            continue
        if each.success and each.is_new:
            gap = each.unfinished.scheduled_time - each.success.roots[0].scheduled_time
            never_rests = each.was_passed_over and gap < WITHIN_A_NIGHT and not each.has_failed
            # With one Job before it there is nothing to mix, and waiting would lose the date.
            if is_alone or never_rests:
                continue
        is_dated = each.unfinished.tick or any(root.tick for root in each.unfinished.roots or ())
        yield _success_of(each, each.unfinished.date if is_dated else None)


def _success_of(upstream: Upstream, date: str | None = None, tick: datetime | None = None) -> Wait:
    notes = [f"the tick at {timestamp(tick)}"] if tick else []
    if upstream.has_failed:
        notes.append("its latest run failed")
    elif upstream.job and upstream.job.status.phase == "Stopped":
        notes.append("it is stopped")
    when = f" for {date}" if date else ""
    return Wait(
        upstream.name, f"a success of {upstream.name}{when}" + (f" ({'; '.join(notes)})" if notes else "")
    )
