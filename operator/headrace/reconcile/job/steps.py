"""The steps of a Job, most urgent first. The first that applies decides the pass.

So each step may take for granted that none before it applied.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from headrace.api.job import Job, Phase
from headrace.api.resource import HOLD_ANNOTATION
from headrace.api.wording import timestamp
from headrace.reconcile.conditions import Ready, Stalled, Verdict, Waiting
from headrace.reconcile.job.decision import Decision, drain
from headrace.reconcile.job.failures import describe
from headrace.reconcile.job.launch import keep_engines_running
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.job.runs import due_trigger, terms_of_new_run
from headrace.reconcile.outcome import Change, StopEngine
from headrace.reconcile.stops import is_held, why_stopped
from headrace.reconcile.view import Engine

_ENDED_ENGINES_KEPT = 2


def decide(s: ObservedJob) -> Decision:
    if decision := _first_of(_BRAKES, s):
        return decision
    decision = _first_of(_STEPS, s) or keep_engines_running(s)
    # The Job may be well on its last good version, but it is not as its spec asks.
    return replace(decision, verdict=s.obstacle) if s.obstacle else decision


def surplus_engines(s: ObservedJob) -> list[Engine]:
    """Lost engines once fenced, and ended ones. The latest of each instance stay, for their logs."""
    surplus = [
        engine for engine in s.engines if engine.state == "Lost" and not s.checkpoints.holds_grant(engine)
    ]
    instances = s.checkpoints.terms.instances if s.checkpoints.terms else 0
    seen = Counter[int]()
    for engine in (each for each in s.engines if each.state == "Ended"):
        seen[engine.instance] += 1
        if engine.instance >= instances or seen[engine.instance] > _ENDED_ENGINES_KEPT:
            surplus.append(engine)
    return surplus


def _fence_lost_engines(s: ObservedJob) -> Decision | None:
    lost = [engine for engine in s.engines if engine.state == "Lost" and s.checkpoints.holds_grant(engine)]
    if not lost:
        return None
    return Decision(
        _phase(s), Waiting("EngineLost", f"the node of {lost[0].name} does not answer"), _revoke(s, lost)
    )


def _obey_hold(s: ObservedJob) -> Decision | None:
    if not is_held(s.job):
        return None
    if not s.live:
        why = s.job.metadata.annotations[HOLD_ANNOTATION]
        return Decision("Stopped", Ready("Held", "held" if why in ("", "true") else f"held: {why}"))
    # Fenced first: on SIGTERM an engine would commit all that it has read, which is what a hold prevents.
    writers = [engine for engine in s.live if s.checkpoints.holds_grant(engine)]
    stops = [
        StopEngine(each, grace_seconds=1) for each in s.live if each in writers or not each.stopping_since
    ]
    return Decision(_phase(s), Waiting("Holding", "stopping at once"), [*_revoke(s, writers), *stops])


def _obey_stop(s: ObservedJob) -> Decision | None:
    why = why_stopped(s.job, s.view)
    if why is None:
        return None
    if s.live:
        return Decision(_phase(s), Waiting("Stopping", f"draining, because {why}"), drain(s.live))
    return Decision("Stopped", Ready("Stopped", why))


def _leave_alone_without_target(s: ObservedJob) -> Decision | None:
    return Decision(_phase(s), s.obstacle) if s.obstacle and s.target is None else None


def _begin_due_run(s: ObservedJob) -> Decision | None:
    trigger = due_trigger(s)
    if trigger is None:
        return None
    if s.live:
        return Decision("Running", Waiting("Draining", f"draining for a new run ({trigger})"), drain(s.live))
    terms = terms_of_new_run(s, trigger)
    verdict = Waiting("NewRun", f"run {terms.run.id} begins ({trigger})")
    return Decision("Pending", verdict, s.checkpoints.fence(s.job, terms))


def _rest_between_runs(s: ObservedJob) -> Decision | None:
    if s.checkpoints.unfinished:
        return None
    if s.checkpoints.terms is None:
        # Engines can be left only if someone deleted the Checkpoints.
        return Decision("Pending", _before_first_run(s), drain(s.live))
    succeeded = Ready("Succeeded", f"run {s.checkpoints.terms.run.id} succeeded")
    return Decision("Succeeded", _missing_upstream(s) or succeeded)


def _give_up(s: ObservedJob) -> Decision | None:
    failure = s.fatal_failure
    if failure is None:
        return None
    tries = f" (failed {failure.count} times in a row)" if failure.count > 1 else ""
    return Decision("Failed", Stalled(failure.reason, describe(failure) + tries), drain(s.live))


def _stop_all_before_changing_terms(s: ObservedJob) -> Decision | None:
    """Two engines under different terms could both take the same split of the input for theirs."""
    assert s.checkpoints.terms
    terms = replace(s.checkpoints.terms, job_uid=s.job.metadata.uid)
    if not s.obstacle:
        terms = replace(terms, instances=s.job.spec.instances)
    fences = s.checkpoints.fence(s.job, terms)
    if not fences:
        return None
    if terms.instances != s.checkpoints.terms.instances:
        verdict = Waiting("Rescaling", f"from {s.checkpoints.terms.instances} to {terms.instances} instances")
    else:
        verdict = Waiting("Resuming", f"taking over run {terms.run.id}")
    return Decision(_phase(s), verdict, drain(s.live) if s.live else fences)


def _drain_outdated_engines(s: ObservedJob) -> Decision | None:
    """All of them before any successor starts, so that two versions never write side by side."""
    assert s.target
    outdated = [engine for engine in s.live if engine.restart_hash != s.target.restart_hash]
    if not outdated:
        return None
    verdict = Waiting("Upgrading", f"draining, to resume with the change on version {s.target.version}")
    return Decision("Running", verdict, drain(outdated))


Step = Callable[[ObservedJob], Decision | None]

# These work whatever is wrong with the spec.
_BRAKES: tuple[Step, ...] = (_fence_lost_engines, _obey_hold, _obey_stop)
_STEPS: tuple[Step, ...] = (
    _leave_alone_without_target,
    _begin_due_run,
    _rest_between_runs,
    _give_up,
    _stop_all_before_changing_terms,
    _drain_outdated_engines,
)


def _first_of(steps: tuple[Step, ...], s: ObservedJob) -> Decision | None:
    return next(filter(None, (step(s) for step in steps)), None)


def _phase(s: ObservedJob) -> Phase:
    if s.checkpoints.run_succeeded:
        return "Succeeded"
    if any(engine.state == "Running" for engine in s.engines):
        return "Running"
    return "Failed" if s.job.status.phase == "Failed" else "Pending"


def _revoke(s: ObservedJob, engines: list[Engine]) -> list[Change]:
    return [
        s.checkpoints.grant(each.instance, epoch)
        for epoch, each in enumerate(engines, s.checkpoints.next_epoch)
    ]


def _missing_upstream(s: ObservedJob) -> Verdict | None:
    missing = next((name for name in s.job.spec.after if s.view.get(Job, name) is None), None)
    return Waiting("JobNotFound", f"after names the Job '{missing}', and there is none") if missing else None


def _before_first_run(s: ObservedJob) -> Verdict:
    if missing := _missing_upstream(s):
        return missing
    if s.schedule and s.schedule.next_tick and not s.triggers.tick:
        return Ready("Scheduled", f"the first tick is at {timestamp(s.schedule.next_tick)}")
    # Behind a Job that rests until tonight this is as asked. Behind one at work, there is more to wait for.
    upstream = (s.view.get(Job, name) for name in s.triggers.awaited)
    at_rest = all(job and job.status.is_true("Ready") and job.status.phase != "Succeeded" for job in upstream)
    kind = Ready if at_rest else Waiting
    return kind("WaitingForJobs", f"waiting for a success of {', '.join(s.triggers.awaited)}")
