"""The one place that writes a Job's status."""

from headrace.api.job import JobStatus, Phase, RunSummary, ServiceStatus
from headrace.api.resource import JOB_LABEL
from headrace.api.wording import shorten, timestamp
from headrace.reconcile.conditions import conclude
from headrace.reconcile.job.breaking import accepted_after
from headrace.reconcile.job.decision import Decision
from headrace.reconcile.job.events import RESUMED
from headrace.reconcile.job.failures import describe
from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.job.probation import rollout_status
from headrace.reconcile.job.service import service_for
from headrace.reconcile.job.triggers import ignored_tokens, initial_tokens
from headrace.reconcile.outcome import StartEngine

_RUNS_KEPT = 10
_RUNS_WARNED = 3
_WARNINGS_KEPT = 20


def job_status(s: ObservedJob, decision: Decision) -> JobStatus:
    version, restart_hash = _what_ran(s, decision)
    warnings = dict.fromkeys(
        shorten(text, 500) for spec in s.checkpoints.specs for text in spec.state.warnings
    )
    status = s.job.status.but(
        phase=decision.phase,
        version=version,
        restart_hash=restart_hash,
        accepted=accepted_after(s.job, s.target.digest) if s.target else s.job.status.accepted,
        accepted_parameters=s.job.spec.parameters if s.target else s.job.status.accepted_parameters,
        rollout=rollout_status(s, decision.phase),
        records=s.checkpoints.totals,
        guarantee=s.target.plan.guarantee if s.target else s.job.status.guarantee,
        instances=len(s.live),
        selector=f"{JOB_LABEL}={s.job.name}",
        service=_service(s, restart_hash),
        runs=_runs(s, decision, version),
        failures=s.failures,
        warnings=[*_resumption(s), *ignored_tokens(s.job, s.checkpoints.terms), *warnings][:_WARNINGS_KEPT],
        drained=_drained(s, decision),
        schedule=s.schedule,
        initial_tokens=None if s.checkpoints.terms else initial_tokens(s.job),
    )
    return conclude(s.job, status, decision.verdict, s.now)


def _resumption(s: ObservedJob) -> list[str]:
    """Says that the Job took over an earlier one's offsets, for its first runs or until it starts over."""
    terms = s.checkpoints.terms
    if terms is None or len(s.job.status.runs) > _RUNS_WARNED:
        return []
    floor = terms.reset.epoch
    stored = [spec.state for spec in s.checkpoints.specs if spec.state.sources and spec.state.epoch >= floor]
    if terms.job_uid == s.job.metadata.uid:
        told = [each for each in s.job.status.warnings if each.startswith(RESUMED)]
        return told if terms.run.trigger != "ResetToken" else []
    times = [state.time for state in stored if state.time]
    advice = "What that read is not read again, unless you change resetToken"
    return [f"{RESUMED} at {timestamp(max(times))}. {advice}"] if times else []


def _what_ran(s: ObservedJob, decision: Decision) -> tuple[int | None, str | None]:
    status = s.job.status
    own = [engine for engine in s.engines if engine.job_uid == s.job.metadata.uid]
    starts = any(isinstance(change, StartEngine) for change in decision.changes)
    # A version that differs only in words runs without a restart.
    if s.target and (starts or any(engine.restart_hash == s.target.restart_hash for engine in s.live)):
        return s.target.version, s.target.restart_hash
    if own and own[0].restart_hash != status.restart_hash:
        return own[0].version, own[0].restart_hash
    return status.version, status.restart_hash


def _service(s: ObservedJob, restart_hash: str | None) -> ServiceStatus | None:
    """The Service changes when an engine starts, so it follows what ran and not what is to run."""
    has_started = s.target and s.target.restart_hash == restart_hash
    return service_for(s.target.plan) if s.target and has_started else s.job.status.service


def _runs(s: ObservedJob, decision: Decision, version: int | None) -> list[RunSummary]:
    known = s.job.status.runs
    if s.checkpoints.terms is None:
        return known
    run = s.checkpoints.terms.run
    before = next((each for each in known if each.id == run.id), None)
    # A later start is that of the stand-in which a rebuilt cluster made before this run was restored.
    earlier = [each for each in known if each.id != run.id and each.started_at <= run.started_at]
    current = before if before and before.phase == "Succeeded" else _summary(s, decision, version, before)
    return [current, *(_closed(each, current, run.previous_success) for each in earlier)][:_RUNS_KEPT]


def _summary(
    s: ObservedJob, decision: Decision, version: int | None, before: RunSummary | None
) -> RunSummary:
    assert s.checkpoints.terms
    run = s.checkpoints.terms.run
    states = [spec.state for spec in s.checkpoints.specs if spec.state.run_id == run.id]
    phase: Phase = decision.phase
    finished_at, message = None, describe(s.failures[0]) if s.failures else None
    if s.checkpoints.run_succeeded:
        phase, finished_at = "Succeeded", max(state.time or s.now for state in states)
    elif fatal := next((failure for failure in s.failures if failure.retry_at is None), None):
        phase, message = "Failed", describe(fatal)
        finished_at = (before and before.finished_at) or s.now
    resumes, resumed_at = (before.resumes, before.resumed_at) if before else (None, None)
    if before and before.phase == "Failed" and before.finished_at and phase != "Failed":
        resumes, resumed_at = (resumes or 0) + 1, s.now.replace(microsecond=0)
    return RunSummary(
        id=run.id,
        trigger=run.trigger,
        phase=phase,
        version=version,
        started_at=run.started_at,
        finished_at=finished_at and finished_at.replace(microsecond=0),
        records=s.checkpoints.run_records,
        message=message,
        resumes=resumes,
        resumed_at=resumed_at,
    )


def _closed(run: RunSummary, successor: RunSummary, latest_success: str | None) -> RunSummary:
    if run.finished_at:
        return run
    if run.id == latest_success:
        return run.but(phase="Succeeded", finished_at=successor.started_at, message=None)
    replaced = f"replaced by run {successor.id}"
    message = f"{replaced} after: {run.message}" if run.message else replaced
    return run.but(phase="Stopped", finished_at=successor.started_at, message=message)


def _drained(s: ObservedJob, decision: Decision) -> bool | None:
    """Remembered from pass to pass, since a deleted pod is seen only briefly after its end."""
    if decision.verdict.reason == "Holding":
        return False
    if decision.verdict.reason not in ("Stopping", "Stopped", "Held"):
        return None
    ended = [engine for engine in s.engines if engine.state == "Ended" and s.checkpoints.holds_grant(engine)]
    outcomes = {engine.report.outcome if engine.report else None for engine in ended}
    if s.job.status.drained is False or outcomes - {"Drained", "Succeeded"}:
        return False
    return True if outcomes else s.job.status.drained
