"""The last step: an engine for each unfinished instance, and a verdict on how they are doing."""

from datetime import datetime, timedelta

from headrace.api.job import Failure, Phase
from headrace.api.plan import Launch
from headrace.api.wording import timestamp
from headrace.reconcile.conditions import Ready, Stalled, Verdict, Waiting
from headrace.reconcile.job.decision import Decision, drain
from headrace.reconcile.job.failures import HEALTHY_AFTER, describe
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.outcome import Change, StartEngine
from headrace.reconcile.view import Engine

# A wrong password ends an engine within moments. Until then, that it runs does not make the Job ready.
_PROVEN_AFTER = timedelta(seconds=5)


def keep_engines_running(s: ObservedJob) -> Decision:
    occupied = {engine.instance for engine in s.live}
    retry_at = {f.instance: f.retry_at for f in s.standing_failures if f.retry_at and f.retry_at > s.now}
    startable = [each for each in s.checkpoints.unfinished if each not in occupied and each not in retry_at]
    fenced = [engine for engine in s.live if not s.checkpoints.holds_grant(engine)]
    changes = drain(fenced)
    for epoch, instance in enumerate(startable, s.checkpoints.next_epoch):
        changes += _grant_and_start(s, instance, epoch)
    phase: Phase = "Running" if any(engine.state == "Running" for engine in s.live) else "Pending"
    verdict = _trouble(s, occupied) or _progress(s, is_starting=bool(startable or fenced))
    return Decision(phase, verdict, changes, min([*retry_at.values(), *_milestones(s)], default=None))


def _grant_and_start(s: ObservedJob, instance: int, epoch: int) -> list[Change]:
    """Always a fresh epoch: an engine that is no longer seen may yet be running with the last one."""
    assert s.target and s.checkpoints.terms
    terms = s.checkpoints.terms
    launch = Launch(
        plan=s.target.plan, run=terms.run, instance=instance, instances=terms.instances, epoch=epoch
    )
    names = tuple(checkpoint.name for checkpoint in s.checkpoints.by_instance.values())
    return [s.checkpoints.grant(instance, epoch), StartEngine(s.job, launch, s.target.restart_hash, names)]


def _trouble(s: ObservedJob, occupied: set[int]) -> Verdict | None:
    for failure in s.standing_failures:
        if failure.instance not in occupied:
            return Waiting("BackOff", _retry_message(failure))
    stuck = next((engine for engine in s.live if engine.state == "Starting" and engine.reason), None)
    return Waiting(stuck.reason, stuck.message) if stuck and stuck.reason else None


def _retry_message(failure: Failure) -> str:
    assert failure.retry_at
    return f"{describe(failure)} (retry {failure.count} is at {timestamp(failure.retry_at)})"


def _progress(s: ObservedJob, *, is_starting: bool) -> Verdict:
    assert s.target and s.checkpoints.terms
    run = s.checkpoints.terms.run
    if is_starting or not all(_is_proven(s, engine) for engine in s.live):
        return Waiting("Starting", f"starting version {s.target.version}")
    if skipped := [
        text for each in s.live for text in s.checkpoints.by_instance[each.instance].spec.state.skipped
    ]:
        return Stalled("InputSkipped", f"the rest is running, but {'. '.join(skipped)}")
    # A finite run is ready when it has succeeded, unless it is just the schedule doing as asked.
    kind = Ready if s.target.plan.continuous or run.trigger == "Schedule" else Waiting
    return kind("Running", f"run {run.id} is running version {s.target.version}")


def _is_proven(s: ObservedJob, engine: Engine) -> bool:
    if engine.state != "Running" or engine.stopping_since:
        return False
    has_failed = any(failure.instance == engine.instance for failure in s.standing_failures)
    has_stored = s.checkpoints.by_instance[engine.instance].spec.state.epoch == engine.epoch
    return (has_stored and not has_failed) or s.now >= engine.created_at + _PROVEN_AFTER


def _milestones(s: ObservedJob) -> list[datetime]:
    """When time alone will change what is said of an engine."""
    ages = (_PROVEN_AFTER, HEALTHY_AFTER) if s.failures else (_PROVEN_AFTER,)
    return [moment for engine in s.live for age in ages if (moment := engine.created_at + age) > s.now]
