"""Judges a DataSLA: measure, compare, name the cause, and note in the status who is to be told.

Nothing is scraped or remembered. All follows from Checkpoints, statuses and the clock, so a restart of the
operator changes no answer. The alerts in the status are an outbox, which `control.alerts` empties.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from headrace.analysis.discovery import job_id
from headrace.api.connection import Connection
from headrace.api.sla import ACKNOWLEDGED_ANNOTATION, DataSLA, DataSLASpec, DataSLAStatus
from headrace.reconcile.conditions import Ready, Stalled, Verdict, Waiting, conclude, with_condition
from headrace.reconcile.outcome import Event, Outcome
from headrace.reconcile.sla.cause import with_cause
from headrace.reconcile.sla.judgement import Judgement, judge, scope_of
from headrace.reconcile.sla.outbox import next_attempt, with_alerts
from headrace.reconcile.view import View

# Crossing a bound has its own alarm. This one only keeps `value` near the truth.
_REFRESH = timedelta(seconds=30)
_UNITS = {"ThroughputRate": " records/s", "ErrorRate": " errors/s", "ErrorRatio": ""}


def reconcile_sla(sla: DataSLA, view: View, now: datetime) -> Outcome:
    scope = scope_of(sla.spec, view)
    judgement = judge(sla, scope, view, now) if sla.spec.enabled else Judgement.inactive(sla.status)
    status = with_cause(sla, judgement.status, scope, view, now)
    is_breached = status.state == "Breached"
    is_acknowledged = sla.metadata.annotations.get(ACKNOWLEDGED_ANNOTATION) == status.breach
    status = status.but(acknowledged=is_acknowledged if is_breached else None)
    told = _summary(sla.spec, status, judgement.excuse)
    status = with_alerts(sla, status, told, now)
    finding = Ready(str(status.state), told)
    problem = (scope.problem or _unusable_recipient(sla, view)) if sla.spec.enabled else None
    status = with_condition(
        sla, conclude(sla, status, problem or finding, now), "Breached", is_breached, finding, now
    )
    alarms = [*judgement.alarms, next_attempt(status), now + _REFRESH if sla.spec.enabled else None]
    wake_at = min((each for each in alarms if each and each > now), default=None)
    return Outcome(status, events=list(_events(sla.status, status, told)), wake_at=wake_at)


def _unusable_recipient(sla: DataSLA, view: View) -> Verdict | None:
    for name in (recipient.connection for recipient in sla.spec.notify):
        connection = view.get(Connection, name)
        if connection is None:
            return Waiting("ConnectionNotFound", f"there is no Connection '{name}'")
        if connection.spec.type != "http":
            kind = connection.spec.type
            return Stalled(
                "ConnectionType", f"the Connection '{name}' has the type {kind}, but http is needed"
            )
        if (ready := connection.status.condition("Ready")) and ready.status != "True":
            return Waiting("ConnectionNotReady", f"the Connection '{name}' is not ready: {ready.message}")
    return None


def _events(before: DataSLAStatus, after: DataSLAStatus, told: str) -> Iterator[Event]:
    if after.breach != before.breach:
        yield Event("Breached", told, warning=True) if after.breach else Event("Recovered", told)
    if after.acknowledged and not before.acknowledged:
        yield Event("Acknowledged", f"the breach of {after.breach} is acknowledged")


def _summary(spec: DataSLASpec, status: DataSLAStatus, excuse: str) -> str:
    if status.state == "Inactive":
        return "it is not enabled"
    if status.value is None or status.job is None:
        return f"{spec.metric} is not known: {excuse}"
    finding = (
        f"{spec.metric} of {job_id(status.job)} is {_amount(spec, status.value)}{_excess(spec, status.value)}"
    )
    if status.state != "Breached":
        return finding + (f", not yet for {spec.for_}" if status.exceeded_since else "")
    if status.cause_message:
        return f"{finding}. The cause is {status.cause}: {status.cause_message}"
    return finding


def _excess(spec: DataSLASpec, value: float) -> str:
    if spec.min is not None and value < spec.min:
        return f", below the minimum of {_amount(spec, spec.min)}"
    if spec.max is not None and value > spec.max:
        return f", above the maximum of {_amount(spec, spec.max)}"
    return ""


def _amount(spec: DataSLASpec, value: float) -> str:
    return f"{value:.10g}{_UNITS.get(spec.metric, ' s')}"
