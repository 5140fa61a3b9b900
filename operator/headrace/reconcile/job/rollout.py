"""Judges a new version during the probation that `spec.rollout` gives it.

A version passes when it has run for that long with no crash and no breached SLA of its own making. Time in
which the Job is stopped, or is hindered by something else, counts neither for nor against it.

The verdict is only written to the status. The next pass reads it in `target`, and a rollback is then an
ordinary move to another version, with the same checks and the same drain.
"""

from datetime import datetime, timedelta

from headrace.analysis.compile import connection_names
from headrace.analysis.discovery import job_id
from headrace.api.job import Job, Phase, Rollout, RolloutStatus
from headrace.api.model import seconds
from headrace.api.sla import DataSLA
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.job.target import TargetVersion, attempt_of, rollback_from
from headrace.reconcile.messages import describe_failure
from headrace.reconcile.revisions import find_revision, pipeline_revisions

_LONGEST_PROBATION = timedelta(days=365)


def rollout_status(observed: ObservedJob, phase: Phase) -> RolloutStatus | None:
    policy, known = observed.job.spec.rollout, observed.job.status.rollout
    if policy is None or observed.job.spec.task:
        return None
    if known and known.pipeline != observed.job.spec.pipeline_name:
        known = None
    if observed.target is None or (
        known and rollback_from(observed.job, known.version) and observed.obstacle
    ):
        return known
    if known is None or known.version != observed.target.version or known.state == "RolledBack":
        known = _begin(observed, observed.target, known)
    if known.state == "Passed":
        return known
    # Time at a standstill proves nothing.
    return known.but(since=None) if phase == "Stopped" else _judge(observed, policy, known)


def probation_end(job: Job, rollout: RolloutStatus | None) -> datetime | None:
    if job.spec.rollout and rollout and rollout.state == "Probation" and rollout.since:
        length = min(seconds(job.spec.rollout.probation), _LONGEST_PROBATION.total_seconds())
        return rollout.since + timedelta(seconds=length)
    return None


def _begin(observed: ObservedJob, target: TargetVersion, known: RolloutStatus | None) -> RolloutStatus:
    assert target.version is not None
    pipeline, accepted = observed.job.spec.pipeline_name, observed.job.status.accepted
    new = RolloutStatus(pipeline=pipeline, version=target.version, state="Probation")
    # Someone has gone back to a version that the Job had. No crash may return it to the one they fled.
    if target.digest in accepted and not (known and known.version == target.version):
        return new.but(state="Passed", last_good=target.version)
    if known:
        return new.but(last_good=known.last_good)
    present = find_revision(pipeline_revisions(observed.view, pipeline), accepted[-1]) if accepted else None
    return new.but(last_good=present.spec.version if present else None)


def _judge(observed: ObservedJob, policy: Rollout, rollout: RolloutStatus) -> RolloutStatus:
    crash = _crash(observed, rollout)
    if not crash and _is_hindered(observed):
        return rollout.but(since=None)
    slas = _exceeded_since(observed, rollout.since) if rollout.since else []
    if cause := crash or _breach(slas):
        if policy.auto_rollback and rollout.last_good is not None:
            return rollout.but(state="RolledBack", cause=cause, attempt=attempt_of(observed.job))
        return rollout.but(state="Failed", cause=cause)
    if rollout.state == "Failed" or rollout.since is None:
        since = observed.now.replace(microsecond=0) if _has_started(observed) else None
        rollout = rollout.but(state="Probation", cause=None, since=since)
    end = probation_end(observed.job, rollout)
    # An SLA that is beyond its bound, and waits out its `for`, has yet to speak.
    if end and observed.now >= end and not slas:
        return rollout.but(state="Passed", last_good=rollout.version)
    return rollout


def _has_started(observed: ObservedJob) -> bool:
    assert observed.target
    started = (
        each
        for each in observed.engines
        if each.state != "Starting" and observed.checkpoints.holds_grant(each)
    )
    return any(each.restart_hash == observed.target.restart_hash for each in started)


def _crash(observed: ObservedJob, rollout: RolloutStatus) -> str | None:
    for failure in observed.current_failures:
        if not failure.external or (failure.stage and _brings_a_connection(observed, rollout)):
            return f"failed: {describe_failure(failure)}"
    return None


def _brings_a_connection(observed: ObservedJob, rollout: RolloutStatus) -> bool:
    """Then a server that cannot be reached may be one that the last good version does without."""
    assert observed.target
    good = find_revision(pipeline_revisions(observed.view, rollout.pipeline), rollout.last_good or 0)
    pipeline = good.spec.pipeline if good else None
    return pipeline is not None and not observed.target.connections.keys() <= connection_names(
        observed.job, pipeline
    )


def _is_hindered(observed: ObservedJob) -> bool:
    """By a lost node, an image that cannot be pulled or a server that is down: no fault, and no proof."""
    stuck = (
        each
        for each in observed.engines
        if each.state == "Lost" or (each.state == "Starting" and each.reason)
    )
    return any(map(observed.checkpoints.holds_grant, stuck)) or any(
        each.external for each in observed.current_failures
    )


def _exceeded_since(observed: ObservedJob, since: datetime) -> list[DataSLA]:
    """What was wrong before the version came, or comes from another Job, is not the version's doing."""
    return [
        sla
        for sla in observed.view.all(DataSLA)
        if sla.status.job == observed.job.name
        and sla.status.cause in (None, job_id(observed.job.name))
        and sla.status.exceeded_since
        and sla.status.exceeded_since >= since
    ]


def _breach(slas: list[DataSLA]) -> str | None:
    return next((f"breached the SLA '{each.name}'" for each in slas if each.status.state == "Breached"), None)
