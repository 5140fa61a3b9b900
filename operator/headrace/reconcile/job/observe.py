"""All that one pass knows about a Job, gathered before anything is decided.

The steps and the status read this one value, so they cannot disagree about what was there.
"""

from dataclasses import dataclass
from datetime import datetime

from headrace.api.checkpoint import Success
from headrace.api.job import Failure, Job, ScheduleStatus
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.job.failures import Attempt
from headrace.reconcile.job.requests import is_of_refused_request
from headrace.reconcile.job.target import Obstacle, TargetVersion, choose_target
from headrace.reconcile.job.triggers import Triggers, pending_triggers, schedule_status
from headrace.reconcile.job.upstream import latest_success
from headrace.reconcile.view import Engine, View


@dataclass(frozen=True)
class ObservedJob:
    job: Job
    view: View
    now: datetime
    checkpoints: JobCheckpoints
    # Newest first. Those of an earlier Job with this name are among them.
    engines: list[Engine]
    target: TargetVersion | None
    obstacle: Obstacle | None
    schedule: ScheduleStatus | None
    triggers: Triggers
    failures: list[Failure]

    @property
    def live(self) -> list[Engine]:
        return [engine for engine in self.engines if engine.state in ("Starting", "Running")]

    @property
    def success(self) -> Success | None:
        return latest_success(self.job, self.checkpoints)

    @property
    def current_failures(self) -> list[Failure]:
        """Those that no change of spec or version has answered."""
        attempt = self.target and Attempt(self.job, self.target, self.view, self.now).id
        return [failure for failure in self.failures if failure.attempt == attempt]

    @property
    def fatal_failure(self) -> Failure | None:
        return next((failure for failure in self.current_failures if failure.retry_at is None), None)


def observe(job: Job, view: View, now: datetime) -> ObservedJob:
    engines = sorted(view.engines(job.name), key=lambda engine: -engine.epoch)
    checkpoints = JobCheckpoints.read(view, job.name, engines)
    target, obstacle = choose_target(job, view, checkpoints)
    schedule = schedule_status(job, now)
    return ObservedJob(
        job=job,
        view=view,
        now=now,
        checkpoints=checkpoints,
        engines=engines,
        target=target,
        obstacle=obstacle,
        schedule=schedule,
        triggers=pending_triggers(job, view, checkpoints.terms, schedule, now),
        failures=_failures(Attempt(job, target, view, now), checkpoints, engines)
        if target
        else job.status.failures,
    )


def _failures(attempt: Attempt, checkpoints: JobCheckpoints, engines: list[Engine]) -> list[Failure]:
    uid = attempt.job.metadata.uid
    holders = {
        each.instance: each for each in engines if each.job_uid == uid and checkpoints.holds_grant(each)
    }
    tracked = (
        attempt.track(spec, holders.get(spec.instance))
        for spec in checkpoints.specs
        if spec.instance in checkpoints.unfinished
    )
    # Imported offsets are a correction too: they are how one gets past a record that fails the Job.
    floor = checkpoints.terms.reset.epoch if checkpoints.terms else 0
    return [
        failure
        for failure in tracked
        if failure and failure.epoch >= floor and not is_of_refused_request(failure, attempt.target.plan)
    ]
