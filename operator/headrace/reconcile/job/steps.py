"""The steps of a Job, most urgent first. The first that applies decides the pass.

So each step may take for granted that none before it applied. If none does, `launch` keeps the engines
running. A step that needs several passes, such as a drain and then a start, keeps no note of where it is:
the next pass finds that out by observing again.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from headrace.api.cron import local_date
from headrace.api.job import Job, Phase
from headrace.api.resource import HOLD_ANNOTATION
from headrace.api.wording import timestamp
from headrace.reconcile.conditions import Ready, Stalled, Verdict, Waiting
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.job.overlaps import INPUT_REPLACED, WAITING_FOR_BACKFILL, replaced_input, rival_ahead
from headrace.reconcile.job.requests import asks_to_rerun, consumed_by_new_run
from headrace.reconcile.job.runs import due_trigger, terms_of_new_run
from headrace.reconcile.job.tasks import unrecorded_success
from headrace.reconcile.job.upstream import describe_waits
from headrace.reconcile.messages import describe_failure
from headrace.reconcile.outcome import Change, StopEngine
from headrace.reconcile.stops import is_held, why_stopped
from headrace.reconcile.view import Engine

_ENDED_ENGINES_KEPT = 2


@dataclass(frozen=True)
class Decision:
    phase: Phase
    verdict: Verdict
    changes: Sequence[Change] = ()
    wake_at: datetime | None = None


def drain(engines: Iterable[Engine]) -> list[Change]:
    return [StopEngine(engine) for engine in engines if engine.stopping_since is None]


def first_brake(observed: ObservedJob) -> Decision | None:
    """These work whatever is wrong with the spec."""
    return _first_of(observed, _record_task_success, _fence_lost_engines, _obey_hold, _obey_stop)


def first_step(observed: ObservedJob) -> Decision | None:
    return _first_of(
        observed,
        _leave_alone_without_target,
        _fence_run_on_replaced_input,
        _begin_due_run,
        _rest_between_runs,
        _give_up,
        _give_up_on_replaced_input,
        _stop_all_before_changing_terms,
        _drain_outdated_engines,
        _wait_for_matching_inputs,
        _wait_for_backfill,
    )


def _first_of(observed: ObservedJob, *steps: Callable[[ObservedJob], Decision | None]) -> Decision | None:
    return next(filter(None, (step(observed) for step in steps)), None)


def _record_task_success(observed: ObservedJob) -> Decision | None:
    record = unrecorded_success(observed)
    return Decision("Running", Waiting("Running", "the task has ended"), [record]) if record else None


def _fence_lost_engines(observed: ObservedJob) -> Decision | None:
    lost = [
        engine
        for engine in observed.engines
        if engine.state == "Lost" and observed.checkpoints.holds_grant(engine)
    ]
    if not lost:
        return None
    return Decision(
        _phase(observed),
        Waiting("EngineLost", f"the node of {lost[0].name} does not answer"),
        _revoke(observed, lost),
    )


def _obey_hold(observed: ObservedJob) -> Decision | None:
    if not is_held(observed.job):
        return None
    if not observed.live:
        why = observed.job.metadata.annotations[HOLD_ANNOTATION]
        return Decision("Stopped", Ready("Held", "held" if why in ("", "true") else f"held: {why}"))
    # Fenced first: on SIGTERM an engine would commit all that it has read, which is what a hold prevents.
    writers = [engine for engine in observed.live if observed.checkpoints.holds_grant(engine)]
    stops = [
        StopEngine(each, grace_seconds=1)
        for each in observed.live
        if each in writers or not each.stopping_since
    ]
    return Decision(
        _phase(observed), Waiting("Holding", "stopping at once"), [*_revoke(observed, writers), *stops]
    )


def _obey_stop(observed: ObservedJob) -> Decision | None:
    why = why_stopped(observed.job, observed.view)
    if why is None:
        return None
    if observed.live:
        return Decision(
            _phase(observed), Waiting("Stopping", f"draining, because {why}"), drain(observed.live)
        )
    return Decision("Stopped", Ready("Stopped", why))


def _leave_alone_without_target(observed: ObservedJob) -> Decision | None:
    return (
        Decision(_phase(observed), observed.obstacle)
        if observed.obstacle and observed.target is None
        else None
    )


def _begin_due_run(observed: ObservedJob) -> Decision | None:
    trigger = due_trigger(observed) or _rerun_despite_obstacle(observed)
    if trigger is None:
        return None
    if observed.live:
        return Decision(
            "Running", Waiting("Draining", f"draining for a new run ({trigger})"), drain(observed.live)
        )
    terms = terms_of_new_run(observed, trigger)
    requests = consumed_by_new_run(
        observed.job, observed.view, observed.checkpoints.terms, only_reruns=observed.obstacle is not None
    )
    terms = replace(terms, run=terms.run.but(requests=requests))
    verdict = Waiting("NewRun", f"run {terms.run.id} begins ({trigger})")
    return Decision("Pending", verdict, observed.checkpoints.fence(observed.job, terms))


def _rerun_despite_obstacle(observed: ObservedJob) -> str | None:
    """A token may be meant for the version that it came with. A request is meant for the one that runs."""
    if observed.obstacle is None or not asks_to_rerun(observed.job, observed.checkpoints.terms):
        return None
    return due_trigger(replace(observed, obstacle=None, triggers=replace(observed.triggers, reset=False)))


def _rest_between_runs(observed: ObservedJob) -> Decision | None:
    if observed.checkpoints.unfinished:
        return None
    if observed.checkpoints.terms is None:
        # Engines can be left only if someone deleted the Checkpoints.
        return Decision("Pending", _before_first_run(observed), drain(observed.live))
    succeeded = Ready("Succeeded", f"run {observed.checkpoints.terms.run.id} succeeded")
    return Decision("Succeeded", _missing_upstream(observed) or _before_next_run(observed) or succeeded)


def _give_up(observed: ObservedJob) -> Decision | None:
    failure = observed.fatal_failure
    if failure is None:
        return None
    tries = f" (failed {failure.count} times in a row)" if failure.count > 1 else ""
    return Decision(
        "Failed", Stalled(failure.reason, describe_failure(failure) + tries), drain(observed.live)
    )


def _fence_run_on_replaced_input(observed: ObservedJob) -> Decision | None:
    """Before any drain, in which an engine would commit what it has read of the later night."""
    writers = [engine for engine in observed.live if observed.checkpoints.holds_grant(engine)]
    decision = _give_up_on_replaced_input(observed) if writers else None
    return decision and replace(decision, changes=[*_revoke(observed, writers), *decision.changes])


def _give_up_on_replaced_input(observed: ObservedJob) -> Decision | None:
    why = replaced_input(observed)
    return Decision("Failed", Stalled(INPUT_REPLACED, why), drain(observed.live)) if why else None


def _stop_all_before_changing_terms(observed: ObservedJob) -> Decision | None:
    """Two engines under different terms could both take the same split of the input for theirs."""
    assert observed.checkpoints.terms
    terms = replace(observed.checkpoints.terms, job_uid=observed.job.metadata.uid)
    if not observed.obstacle:
        terms = replace(terms, instances=observed.job.spec.instances)
    fences = observed.checkpoints.fence(observed.job, terms)
    if not fences:
        return None
    if terms.instances != observed.checkpoints.terms.instances:
        verdict = Waiting(
            "Rescaling", f"from {observed.checkpoints.terms.instances} to {terms.instances} instances"
        )
    else:
        verdict = Waiting("Resuming", f"taking over run {terms.run.id}")
    return Decision(_phase(observed), verdict, drain(observed.live) if observed.live else fences)


def _drain_outdated_engines(observed: ObservedJob) -> Decision | None:
    """All of them before any successor starts, so that two versions never write side by side."""
    assert observed.target
    outdated = [engine for engine in observed.live if engine.restart_hash != observed.target.restart_hash]
    if not outdated:
        return None
    message = (
        "stopping, to start the task again with the change"
        if observed.target.plan.task
        else f"draining, to resume with the change on version {observed.target.version}"
    )
    return Decision("Running", Waiting("Upgrading", message), drain(outdated))


def _wait_for_matching_inputs(observed: ObservedJob) -> Decision | None:
    """A run that resumes after a failure or a stop would read whatever the Jobs before it have now."""
    assert observed.checkpoints.terms
    following, run = observed.triggers.following, observed.checkpoints.terms.run
    was_asked_for = run.trigger not in ("After", "Schedule")
    if observed.live or was_asked_for or not following.mismatches or not following.has_moved_since(run):
        return None
    message = f"run {run.id} for {run.date} is {describe_waits(following.mismatches)}"
    return Decision("Pending", Waiting("WaitingForJobs", message))


def _wait_for_backfill(observed: ObservedJob) -> Decision | None:
    if observed.live or (rival := rival_ahead(observed)) is None:
        return None
    message = f"waiting for the Job '{rival.name}', which may write the same output"
    return Decision("Pending", Waiting(WAITING_FOR_BACKFILL, message))


def _phase(observed: ObservedJob) -> Phase:
    if observed.checkpoints.run_succeeded:
        return "Succeeded"
    if any(engine.state == "Running" for engine in observed.engines):
        return "Running"
    return "Failed" if observed.job.status.phase == "Failed" else "Pending"


def _revoke(observed: ObservedJob, engines: list[Engine]) -> list[Change]:
    return [
        observed.checkpoints.grant(each.instance, epoch)
        for epoch, each in enumerate(engines, observed.checkpoints.next_epoch)
    ]


def _missing_upstream(observed: ObservedJob) -> Verdict | None:
    missing = next((name for name in observed.job.spec.after if observed.view.get(Job, name) is None), None)
    return Waiting("JobNotFound", f"after names the Job '{missing}', and there is none") if missing else None


def _before_first_run(observed: ObservedJob) -> Verdict:
    if missing := _missing_upstream(observed):
        return missing
    if observed.schedule and observed.schedule.next_tick and not observed.triggers.tick:
        return Ready("Scheduled", f"the first tick is at {timestamp(observed.schedule.next_tick)}")
    # Behind a Job that rests until tonight this is as asked. Behind one at work, there is more to wait for.
    following = observed.triggers.following
    awaited = {wait.job for wait in following.waits}
    upstream = (each.job for each in following.upstreams if each.name in awaited)
    at_rest = all(job and job.status.is_true("Ready") and job.status.phase != "Succeeded" for job in upstream)
    kind = Ready if at_rest else Waiting
    return kind("WaitingForJobs", describe_waits(following.waits))


def _before_next_run(observed: ObservedJob) -> Verdict | None:
    """Once something calls for the next run, or a failure before it keeps that from happening."""
    following, tick, schedule = (
        observed.triggers.following,
        observed.triggers.tick,
        observed.job.spec.schedule,
    )
    is_called_for = tick if schedule else any(each.is_new or each.has_failed for each in following.upstreams)
    if not is_called_for or following.is_ready:
        return None
    whose = f"the run for {local_date(schedule, tick)} is " if tick else ""
    names = " or ".join(observed.job.spec.after)
    waits = describe_waits(following.waits) if following.waits else f"waiting for a new success of {names}"
    return Ready("WaitingForJobs", whose + waits)


def surplus_engines(observed: ObservedJob) -> list[Engine]:
    """Lost engines once fenced, and ended ones. The latest of each instance stay, for their logs."""
    surplus = [
        engine
        for engine in observed.engines
        if engine.state == "Lost" and not observed.checkpoints.holds_grant(engine)
    ]
    instances = observed.checkpoints.terms.instances if observed.checkpoints.terms else 0
    seen = Counter[int]()
    for engine in (each for each in observed.engines if each.state == "Ended"):
        seen[engine.instance] += 1
        if engine.instance >= instances or seen[engine.instance] > _ENDED_ENGINES_KEPT:
            surplus.append(engine)
    return surplus
