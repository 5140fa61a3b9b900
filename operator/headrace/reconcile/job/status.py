"""Reports a pass: the one place that writes a Job's status, and the Events that go with it.

The status is worked out anew from what was observed, so a lost write mends itself. Each Event tells of a
change that the pass makes, or of a difference between two statuses, so a settled Job has none.
"""

from collections.abc import Iterator

from headrace.api.checkpoint import Run
from headrace.api.job import JobStatus, Phase, RunSummary, ServiceStatus
from headrace.api.resource import JOB_LABEL
from headrace.api.wording import shorten, timestamp
from headrace.reconcile.conditions import conclude
from headrace.reconcile.job.breaking import accepted_after
from headrace.reconcile.job.failures import Attempt
from headrace.reconcile.job.launch import service_for
from headrace.reconcile.job.lost_dates import LOST, lost_date_warnings
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.job.overlaps import WAITING_FOR_BACKFILL, replaced_input
from headrace.reconcile.job.rollout import rollout_status
from headrace.reconcile.job.steps import Decision
from headrace.reconcile.job.triggers import ignored_tokens, initial_tokens
from headrace.reconcile.job.turns import WAITING_FOR_POOL
from headrace.reconcile.messages import describe_failure
from headrace.reconcile.outcome import Event, StartEngine

_RUNS_KEPT = 10
_RUNS_WARNED = 3
_WARNINGS_KEPT = 20
# Told in other words below, or too brief to be worth telling.
_QUIET = {"Starting", "Running", "Succeeded", "BackOff", "PipelinePending", "ConnectionPending", "RolledBack"}
_RESUMED = "it resumed from the offsets that an earlier Job of this name stored"
ROUTINE = {
    "NewRun",
    "Draining",
    "Upgrading",
    "Rescaling",
    "Resuming",
    "Stopping",
    "Holding",
    "WaitingForJobs",
    WAITING_FOR_POOL,
    WAITING_FOR_BACKFILL,
}


def job_status(observed: ObservedJob, decision: Decision) -> JobStatus:
    version, restart_hash = _what_ran(observed, decision)
    warnings = dict.fromkeys(
        shorten(text, 500) for spec in observed.checkpoints.specs for text in spec.state.warnings
    )
    status = observed.job.status.but(
        phase=decision.phase,
        version=version,
        restart_hash=restart_hash,
        secrets=_secrets_at_start(observed, decision),
        accepted=accepted_after(observed.job, observed.target.digest)
        if observed.target and observed.target.digest
        else observed.job.status.accepted,
        accepted_parameters=observed.job.spec.parameters
        if observed.target
        else observed.job.status.accepted_parameters,
        rollout=rollout_status(observed, decision.phase),
        records=observed.checkpoints.totals,
        guarantee=observed.target.plan.guarantee if observed.target else observed.job.status.guarantee,
        instances=len(observed.live),
        selector=f"{JOB_LABEL}={observed.job.name}",
        service=_service(observed, restart_hash),
        runs=_runs(observed, decision, version),
        failures=observed.failures,
        warnings=[
            *_resumption(observed),
            *lost_date_warnings(observed),
            *ignored_tokens(observed.job, observed.checkpoints.terms),
            *warnings,
        ][:_WARNINGS_KEPT],
        drained=_drained(observed, decision),
        schedule=observed.schedule,
        initial_tokens=None if observed.checkpoints.terms else initial_tokens(observed.job),
    )
    return conclude(observed.job, status, decision.verdict, observed.now)


def _resumption(observed: ObservedJob) -> list[str]:
    """Says that the Job took over an earlier one's offsets, for its first runs or until it starts over."""
    terms = observed.checkpoints.terms
    if terms is None or len(observed.job.status.runs) > _RUNS_WARNED:
        return []
    floor = terms.reset.epoch
    stored = [
        spec.state for spec in observed.checkpoints.specs if spec.state.sources and spec.state.epoch >= floor
    ]
    if terms.job_uid == observed.job.metadata.uid:
        told = [each for each in observed.job.status.warnings if each.startswith(_RESUMED)]
        # A copy's trigger does not tell whether it started over.
        is_reset = terms.run.trigger == "ResetToken" or (
            observed.job.parent and floor >= terms.run.first_epoch
        )
        return [] if is_reset else told
    times = [state.time for state in stored if state.time]
    advice = "What that read is not read again, unless you change resetToken"
    return [f"{_RESUMED} at {timestamp(max(times))}. {advice}"] if times else []


def _what_ran(observed: ObservedJob, decision: Decision) -> tuple[int | None, str | None]:
    status = observed.job.status
    own = [engine for engine in observed.engines if engine.job_uid == observed.job.metadata.uid]
    starts = any(isinstance(change, StartEngine) for change in decision.changes)
    # A version that differs only in words runs without a restart.
    if observed.target and (
        starts or any(engine.restart_hash == observed.target.restart_hash for engine in observed.live)
    ):
        return observed.target.version, observed.target.restart_hash
    if own and own[0].restart_hash != status.restart_hash:
        return own[0].version, own[0].restart_hash
    return status.version, status.restart_hash


def _secrets_at_start(observed: ObservedJob, decision: Decision) -> str | None:
    if observed.target and any(isinstance(change, StartEngine) for change in decision.changes):
        return Attempt(observed.job, observed.target, observed.view, observed.now).secret_versions()
    return observed.job.status.secrets


def _service(observed: ObservedJob, restart_hash: str | None) -> ServiceStatus | None:
    """The Service changes when an engine starts, so it follows what ran and not what is to run."""
    has_started = observed.target and observed.target.restart_hash == restart_hash
    return (
        service_for(observed.target.plan) if observed.target and has_started else observed.job.status.service
    )


def _runs(observed: ObservedJob, decision: Decision, version: int | None) -> list[RunSummary]:
    known = observed.job.status.runs
    if observed.checkpoints.terms is None:
        return known
    run = observed.checkpoints.terms.run
    before = next((each for each in known if each.id == run.id), None)
    # A later start is that of the stand-in which a rebuilt cluster made before this run was restored.
    earlier = [each for each in known if each.id != run.id and each.started_at <= run.started_at]
    current = (
        before if before and before.phase == "Succeeded" else _summary(observed, decision, version, before)
    )
    return [current, *(closed_run(each, current, run.previous_success) for each in earlier)][:_RUNS_KEPT]


def _summary(
    observed: ObservedJob, decision: Decision, version: int | None, before: RunSummary | None
) -> RunSummary:
    assert observed.checkpoints.terms
    run = observed.checkpoints.terms.run
    states = [spec.state for spec in observed.checkpoints.specs if spec.state.run_id == run.id]
    phase: Phase = decision.phase
    finished_at, message = None, describe_failure(observed.failures[0]) if observed.failures else None
    if observed.checkpoints.run_succeeded:
        phase, finished_at = "Succeeded", max(state.time or observed.now for state in states)
    elif fatal := next((failure for failure in observed.failures if failure.retry_at is None), None):
        phase, message = "Failed", describe_failure(fatal)
        finished_at = (before and before.finished_at) or observed.now
    elif why := replaced_input(observed):
        phase, message, finished_at = "Failed", why, (before and before.finished_at) or observed.now
    resumes, resumed_at = (before.resumes, before.resumed_at) if before else (None, None)
    if before and before.phase == "Failed" and before.finished_at and phase != "Failed":
        resumes, resumed_at = (resumes or 0) + 1, observed.now.replace(microsecond=0)
    return RunSummary(
        id=run.id,
        trigger=run.trigger,
        phase=phase,
        version=version,
        started_at=run.started_at,
        finished_at=finished_at and finished_at.replace(microsecond=0),
        records=observed.checkpoints.run_records,
        message=message,
        resumes=resumes,
        resumed_at=resumed_at,
    )


def closed_run(run: RunSummary, successor: RunSummary | Run, latest_success: str | None) -> RunSummary:
    if run.finished_at:
        return run
    if run.id == latest_success:
        return run.but(phase="Succeeded", finished_at=successor.started_at, message=None)
    replaced = f"replaced by run {successor.id}"
    message = f"{replaced} after: {run.message}" if run.message else replaced
    return run.but(phase="Stopped", finished_at=successor.started_at, message=message)


def _drained(observed: ObservedJob, decision: Decision) -> bool | None:
    """Remembered from pass to pass, since a deleted pod is seen only briefly after its end."""
    if observed.job.spec.task:
        return None
    if decision.verdict.reason == "Holding":
        return False
    if decision.verdict.reason not in ("Stopping", "Stopped", "Held"):
        return None
    ended = [
        engine
        for engine in observed.engines
        if engine.state == "Ended" and observed.checkpoints.holds_grant(engine)
    ]
    outcomes = {engine.report.outcome if engine.report else None for engine in ended}
    if observed.job.status.drained is False or outcomes - {"Drained", "Succeeded"}:
        return False
    return True if outcomes else observed.job.status.drained


def job_events(before: JobStatus, after: JobStatus, decision: Decision) -> list[Event]:
    return [
        *_run_ends(before, after),
        *_failures(before, after),
        *_rollout(before, after),
        *_verdict(before, after),
        *_starts(decision),
        *(_warning(text) for text in after.warnings if text not in before.warnings),
    ]


def _warning(text: str) -> Event:
    reasons = {_RESUMED: "ResumedFromOffsets", LOST: "DatesLost"}
    reason = next((reason for start, reason in reasons.items() if text.startswith(start)), "EngineWarning")
    return Event(reason, text, warning=True)


def _run_ends(before: JobStatus, after: JobStatus) -> Iterator[Event]:
    told = {run.id for run in before.runs if run.phase == "Succeeded"}
    for run in after.runs:
        if run.phase == "Succeeded" and run.id not in told:
            counts = f"{run.records.in_} in, {run.records.out} out, {run.records.errors} errors"
            yield Event("Succeeded", f"run {run.id} succeeded{f': {counts}' if run.version else ''}")


def _failures(before: JobStatus, after: JobStatus) -> Iterator[Event]:
    told = {failure.epoch for failure in before.failures}
    for failure in after.failures:
        # One that is not retried stalls the Job, which is told as the verdict.
        if failure.epoch not in told and failure.retry_at:
            message = (
                f"instance {failure.instance} failed ({failure.count} in a row): {describe_failure(failure)}"
            )
            yield Event("BackOff", message, warning=True)


def _rollout(before: JobStatus, after: JobStatus) -> Iterator[Event]:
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


def _verdict(before: JobStatus, after: JobStatus) -> Iterator[Event]:
    was, now = before.condition("Ready"), after.condition("Ready")
    if (
        now is None
        or now.reason in _QUIET
        or (was and (was.reason, was.message) == (now.reason, now.message))
    ):
        return
    if was and was.reason == now.reason == WAITING_FOR_POOL:
        # Moving up the queue is no news.
        return
    drained = {True: "; it drained", False: "; it did not drain", None: ""}[after.drained]
    message = now.message + (drained if after.phase == "Stopped" else "")
    yield Event(now.reason, message, warning=now.status != "True" and now.reason not in ROUTINE)


def _starts(decision: Decision) -> Iterator[Event]:
    launches = [change.launch for change in decision.changes if isinstance(change, StartEngine)]
    if launches:
        instances = ", ".join(str(launch.instance) for launch in launches)
        yield Event("Started", f"started {launches[0].plan.subject} on instance {instances}")
