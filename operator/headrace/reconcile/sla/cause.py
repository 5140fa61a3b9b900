"""Finds the furthest upstream Job that can explain a breach, and what lies downstream of it."""

from collections.abc import Callable
from datetime import datetime

from headrace.analysis.discovery import Flow, job_id, job_names
from headrace.api.job import Job
from headrace.api.sla import DataSLA, DataSLASpec, DataSLAStatus
from headrace.api.wording import shorten, timestamp
from headrace.reconcile.job.status import ROUTINE
from headrace.reconcile.messages import describe_failure
from headrace.reconcile.sla.judgement import Scope, evidence_of
from headrace.reconcile.sla.measures import measure
from headrace.reconcile.stops import why_stopped
from headrace.reconcile.view import View

_MAX_IMPACT = 100
_MAX_TEXT = 500
# A Job that is not Ready for one of these reasons is not at fault.
_ON_ITS_WAY = {*ROUTINE, "Starting", "Running", "PipelinePending", "ConnectionPending"}

Finding = tuple[str, str]


def with_cause(sla: DataSLA, status: DataSLAStatus, scope: Scope, view: View, now: datetime) -> DataSLAStatus:
    if status.state != "Breached" or status.job is None:
        return status.but(cause=None, cause_message=None, impact=[])
    flow, measured, spec = scope.flow(view), job_id(status.job), sla.spec
    found = _furthest(measured, flow, view, lambda job: _fault(job) or _stop(job, spec, view))
    # After a repair the breach lasts until the data arrives. The Jobs that wait for it are not to blame.
    if status.cause and status.cause in (measured, *flow.upstream(measured)):
        found = found or (status.cause, status.cause_message or "")
    found = found or _furthest(measured, flow, view, lambda job: _silence(job, spec, view, now))
    cause, message = found or (measured, "")
    impact = flow.downstream(cause)[:_MAX_IMPACT]
    return status.but(cause=cause, cause_message=shorten(message, _MAX_TEXT) or None, impact=impact)


def _furthest(start: str, flow: Flow, view: View, trouble: Callable[[Job], str | None]) -> Finding | None:
    jobs = (view.get(Job, name) for name in job_names([start, *flow.upstream(start)]))
    troubled = {job_id(job.name): why for job in jobs if job and (why := trouble(job))}
    found = None
    candidates = list(troubled)
    # A short cut can bring a Job near that is upstream of a distant one, so look on from each find.
    while candidates:
        found = candidates[-1], troubled.pop(candidates[-1])
        candidates = [each for each in flow.upstream(found[0]) if each in troubled]
    return found


def _fault(job: Job) -> str | None:
    status, ready = job.status, job.status.condition("Ready")
    if status.failures:
        return describe_failure(status.failures[0])
    # One that is kept from a new version works on with its last good one.
    if status.phase in ("Running", "Succeeded", "Stopped") or ready is None or ready.status == "True":
        return None
    return None if ready.reason in _ON_ITS_WAY else ready.message or ready.reason


def _starves(spec: DataSLASpec) -> bool:
    return spec.metric == "Freshness" or (spec.metric == "ThroughputRate" and spec.min is not None)


def _stop(job: Job, spec: DataSLASpec, view: View) -> str | None:
    return why_stopped(job, view) if _starves(spec) else None


def _silence(job: Job, spec: DataSLASpec, view: View, now: datetime) -> str | None:
    """A Job that hangs, or whose input has dried up, looks healthy."""
    evidence = evidence_of(job, spec, view, now)
    allowed = spec.max if spec.metric == "Freshness" else evidence.window.total_seconds()
    if not _starves(spec) or allowed is None or (measure("Freshness", evidence).value or 0) < allowed:
        return None
    since = evidence.delivered_at
    return f"it has delivered nothing since {timestamp(since)}" if since else "it has never delivered"
