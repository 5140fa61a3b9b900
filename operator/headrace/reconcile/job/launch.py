"""The last step: an engine for each unfinished instance, and a verdict on how they are doing.

The grant of a new epoch comes before the start in the list of changes. So whatever held the Checkpoint is
fenced before its successor exists, and a pass that dies between the two leaves only an unused epoch.

A Job that listens also gets a Service in front of its engines.
"""

import hashlib
from datetime import datetime, timedelta

from headrace.api.job import Failure, Phase, ServiceStatus
from headrace.api.plan import Launch, Plan
from headrace.api.wording import timestamp
from headrace.reconcile.conditions import Ready, Stalled, Verdict, Waiting
from headrace.reconcile.job.failures import HEALTHY_AFTER
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.job.steps import Decision, drain
from headrace.reconcile.messages import describe_failure
from headrace.reconcile.outcome import Change, StartEngine
from headrace.reconcile.view import Engine

# A wrong password ends an engine within moments. Until then, that it runs does not make the Job ready.
_PROVEN_AFTER = timedelta(seconds=5)
_MAX_NAME = 63


def keep_engines_running(observed: ObservedJob) -> Decision:
    occupied = {engine.instance for engine in observed.live}
    retry_at = {
        f.instance: f.retry_at for f in observed.current_failures if f.retry_at and f.retry_at > observed.now
    }
    startable = [
        each for each in observed.checkpoints.unfinished if each not in occupied and each not in retry_at
    ]
    fenced = [engine for engine in observed.live if not observed.checkpoints.holds_grant(engine)]
    changes = drain(fenced)
    for epoch, instance in enumerate(startable, observed.checkpoints.next_epoch):
        changes += _grant_and_start(observed, instance, epoch)
    phase: Phase = "Running" if any(engine.state == "Running" for engine in observed.live) else "Pending"
    verdict = _trouble(observed, occupied) or _progress(observed, is_starting=bool(startable or fenced))
    return Decision(phase, verdict, changes, min([*retry_at.values(), *_milestones(observed)], default=None))


def _grant_and_start(observed: ObservedJob, instance: int, epoch: int) -> list[Change]:
    """Always a fresh epoch: an engine that is no longer seen may yet be running with the last one."""
    assert observed.target and observed.checkpoints.terms
    terms = observed.checkpoints.terms
    launch = Launch(
        plan=observed.target.plan, run=terms.run, instance=instance, instances=terms.instances, epoch=epoch
    )
    names = tuple(checkpoint.name for checkpoint in observed.checkpoints.by_instance.values())
    return [
        observed.checkpoints.grant(instance, epoch),
        StartEngine(observed.job, launch, observed.target.restart_hash, names),
    ]


def _trouble(observed: ObservedJob, occupied: set[int]) -> Verdict | None:
    for failure in observed.current_failures:
        if failure.instance not in occupied:
            return Waiting("BackOff", _retry_message(failure))
    stuck = next((engine for engine in observed.live if engine.state == "Starting" and engine.reason), None)
    return Waiting(stuck.reason, stuck.message) if stuck and stuck.reason else None


def _retry_message(failure: Failure) -> str:
    assert failure.retry_at
    return f"{describe_failure(failure)} (retry {failure.count} is at {timestamp(failure.retry_at)})"


def _progress(observed: ObservedJob, *, is_starting: bool) -> Verdict:
    assert observed.target and observed.checkpoints.terms
    run = observed.checkpoints.terms.run
    if is_starting or not all(_is_proven(observed, engine) for engine in observed.live):
        return Waiting("Starting", f"starting {observed.target.plan.subject}")
    if skipped := [
        text
        for each in observed.live
        for text in observed.checkpoints.by_instance[each.instance].spec.state.skipped
    ]:
        return Stalled("InputSkipped", f"the rest is running, but {'. '.join(skipped)}")
    # A finite run is ready when it has succeeded, unless it is just the schedule doing as asked.
    kind = Ready if observed.target.plan.continuous or run.trigger == "Schedule" else Waiting
    return kind("Running", f"run {run.id} is running {observed.target.plan.subject}")


def _is_proven(observed: ObservedJob, engine: Engine) -> bool:
    if engine.state != "Running" or engine.stopping_since:
        return False
    has_failed = any(failure.instance == engine.instance for failure in observed.current_failures)
    has_stored = observed.checkpoints.by_instance[engine.instance].spec.state.epoch == engine.epoch
    return (has_stored and not has_failed) or observed.now >= engine.created_at + _PROVEN_AFTER


def _milestones(observed: ObservedJob) -> list[datetime]:
    """When time alone will change what is said of an engine."""
    ages = (_PROVEN_AFTER, HEALTHY_AFTER) if observed.failures else (_PROVEN_AFTER,)
    return [
        moment
        for engine in observed.live
        for age in ages
        if (moment := engine.created_at + age) > observed.now
    ]


def service_name(job: str) -> str:
    """A Service's name is one DNS label. Where the Job's must change to fit, a hash keeps it apart."""
    name = f"headrace-job-{job}"
    if len(name) <= _MAX_NAME and "." not in name:
        return name
    suffix = f"-{hashlib.sha256(job.encode()).hexdigest()[:10]}"
    return name.replace(".", "-")[: _MAX_NAME - len(suffix)] + suffix


def service_for(plan: Plan) -> ServiceStatus | None:
    return ServiceStatus(name=service_name(plan.job), ports=plan.ports) if plan.ports else None
