"""Judges a new version during its probation. The verdict is kept in the status, where `target` reads it."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from headrace.analysis.compile import connection_names
from headrace.analysis.discovery import job_id
from headrace.api.job import Job, JobStatus, Phase
from headrace.api.model import seconds
from headrace.api.rollout import Rollout, RolloutStatus
from headrace.api.sla import DataSLA
from headrace.reconcile.job.failures import describe
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.job.rollback import attempt_of, rollback_from
from headrace.reconcile.job.target import TargetVersion
from headrace.reconcile.outcome import Event
from headrace.reconcile.revisions import find_revision, pipeline_revisions

_LONGEST_PROBATION = timedelta(days=365)


def rollout_status(s: ObservedJob, phase: Phase) -> RolloutStatus | None:
    policy, known = s.job.spec.rollout, s.job.status.rollout
    if policy is None:
        return None
    if known and known.pipeline != s.job.spec.pipeline.name:
        known = None
    if s.target is None or (known and rollback_from(s.job, known.version) and s.obstacle):
        return known
    if known is None or known.version != s.target.version or known.state == "RolledBack":
        known = _begin(s, s.target, known)
    if known.state == "Passed":
        return known
    # Time at a standstill proves nothing.
    return known.but(since=None) if phase == "Stopped" else _judge(s, policy, known)


def probation_end(job: Job, rollout: RolloutStatus | None) -> datetime | None:
    if job.spec.rollout and rollout and rollout.state == "Probation" and rollout.since:
        length = min(seconds(job.spec.rollout.probation), _LONGEST_PROBATION.total_seconds())
        return rollout.since + timedelta(seconds=length)
    return None


def rollout_events(before: JobStatus, after: JobStatus) -> Iterator[Event]:
    was, now = before.rollout, after.rollout
    if now is None or (was and (was.version, was.state) == (now.version, now.state)):
        return
    failed = f"version {now.version} {now.cause}"
    if now.state == "RolledBack":
        yield Event("RolledBack", f"going back to version {now.last_good}, because {failed}", warning=True)
    elif now.state == "Failed":
        yield Event("ProbationFailed", failed, warning=True)
    elif now.state == "Passed" and now.since:
        yield Event("ProbationPassed", f"version {now.version} has passed its probation")


def _begin(s: ObservedJob, target: TargetVersion, known: RolloutStatus | None) -> RolloutStatus:
    pipeline, accepted = s.job.spec.pipeline.name, s.job.status.accepted
    new = RolloutStatus(pipeline=pipeline, version=target.version, state="Probation")
    # Someone has gone back to a version that the Job had. No crash may return it to the one they fled.
    if target.digest in accepted and not (known and known.version == target.version):
        return new.but(state="Passed", last_good=target.version)
    if known:
        return new.but(last_good=known.last_good)
    present = find_revision(pipeline_revisions(s.view, pipeline), accepted[-1]) if accepted else None
    return new.but(last_good=present.spec.version if present else None)


def _judge(s: ObservedJob, policy: Rollout, trial: RolloutStatus) -> RolloutStatus:
    crash = _crash(s, trial)
    if not crash and _is_hindered(s):
        return trial.but(since=None)
    slas = _exceeded_since(s, trial.since) if trial.since else []
    if cause := crash or _breach(slas):
        if policy.auto_rollback and trial.last_good is not None:
            return trial.but(state="RolledBack", cause=cause, attempt=attempt_of(s.job))
        return trial.but(state="Failed", cause=cause)
    if trial.state == "Failed" or trial.since is None:
        since = s.now.replace(microsecond=0) if _has_started(s) else None
        trial = trial.but(state="Probation", cause=None, since=since)
    end = probation_end(s.job, trial)
    # An SLA that is beyond its bound, and waits out its `for`, has yet to speak.
    if end and s.now >= end and not slas:
        return trial.but(state="Passed", last_good=trial.version)
    return trial


def _has_started(s: ObservedJob) -> bool:
    assert s.target
    started = (each for each in s.engines if each.state != "Starting" and s.checkpoints.holds_grant(each))
    return any(each.restart_hash == s.target.restart_hash for each in started)


def _crash(s: ObservedJob, trial: RolloutStatus) -> str | None:
    for failure in s.standing_failures:
        if not failure.external or (failure.stage and _brings_a_connection(s, trial)):
            return f"failed: {describe(failure)}"
    return None


def _brings_a_connection(s: ObservedJob, trial: RolloutStatus) -> bool:
    """Then a server that cannot be reached may be one that the last good version does without."""
    assert s.target
    good = find_revision(pipeline_revisions(s.view, trial.pipeline), trial.last_good or 0)
    pipeline = good.spec.pipeline if good else None
    return pipeline is not None and not s.target.connections.keys() <= connection_names(s.job, pipeline)


def _is_hindered(s: ObservedJob) -> bool:
    """By a lost node, an image that cannot be pulled or a server that is down: no fault, and no proof."""
    stuck = (each for each in s.engines if each.state == "Lost" or (each.state == "Starting" and each.reason))
    return any(map(s.checkpoints.holds_grant, stuck)) or any(each.external for each in s.standing_failures)


def _exceeded_since(s: ObservedJob, since: datetime) -> list[DataSLA]:
    """What was wrong before the version came, or comes from another Job, is not the version's doing."""
    return [
        sla
        for sla in s.view.all(DataSLA)
        if sla.status.job == s.job.name
        and sla.status.cause in (None, job_id(s.job.name))
        and sla.status.exceeded_since
        and sla.status.exceeded_since >= since
    ]


def _breach(slas: list[DataSLA]) -> str | None:
    return next((f"breached the SLA '{each.name}'" for each in slas if each.status.state == "Breached"), None)
