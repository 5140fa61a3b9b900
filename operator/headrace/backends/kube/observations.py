"""Reads an engine's state from its pod."""

import json
from dataclasses import fields, replace
from datetime import datetime, timedelta

from headrace.api.job import ENGINE_CONTAINER
from headrace.api.plan import Report
from headrace.backends.kube.pod import IDENTITY_ANNOTATION, LOST_AFTER_SECONDS
from headrace.backends.launches import DRAIN_SECONDS, KILL_SIGNALS, decode_report
from headrace.backends.task_output import exit_report
from headrace.control.ports import Body, EngineObservation
from headrace.reconcile.view import Engine

_LOST_AFTER = timedelta(seconds=LOST_AFTER_SECONDS)
_ON_ITS_WAY = {None, "ContainerCreating", "PodInitializing"}
_REASONS = {
    "OOMKilled": "OutOfMemory",
    "ErrImagePull": "ImagePull",
    "ImagePullBackOff": "ImagePull",
    "ErrImageNeverPull": "ImagePull",
    "InvalidImageName": "ImagePull",
    "CreateContainerConfigError": "ConfigError",
    "CreateContainerError": "ConfigError",
    "RunContainerError": "ConfigError",
    "StartError": "ConfigError",
}
_SIGNAL_CODES_FROM = 128


def observation_of(pod: Body) -> EngineObservation | None:
    """None for a pod that only wears an engine's labels."""
    metadata, status = pod["metadata"], pod.get("status", {})
    try:
        noted = json.loads(metadata["annotations"][IDENTITY_ANNOTATION])
        engine = Engine(
            metadata["name"],
            # A newer release may have noted more, and its engines must still be known after a rollback.
            **{field.name: noted[field.name] for field in fields(Engine) if field.name in noted},
            state="Starting",
            created_at=datetime.fromisoformat(metadata["creationTimestamp"]),
            stopping_since=_stopping_since(metadata),
        )
    except (KeyError, TypeError, ValueError):
        return None
    engine = _with_state(engine, status)
    lost_at = None if engine.state == "Ended" else _lost_at(metadata, status)
    return EngineObservation(
        metadata["namespace"], metadata["uid"], int(metadata["resourceVersion"]), engine, lost_at
    )


def _stopping_since(metadata: Body) -> datetime | None:
    if "deletionTimestamp" not in metadata:
        return None
    grace = timedelta(seconds=metadata.get("deletionGracePeriodSeconds", 0))
    return datetime.fromisoformat(metadata["deletionTimestamp"]) - grace


def container_state(status: Body) -> Body:
    containers = status.get("containerStatuses", [])
    return next((each.get("state", {}) for each in containers if each["name"] == ENGINE_CONTAINER), {})


def _with_state(engine: Engine, status: Body) -> Engine:
    # The container decides, not the pod's phase: a sidecar may outlive the engine.
    state = container_state(status)
    if "terminated" in state:
        return _terminated(engine, state["terminated"], status)
    if status.get("phase") in ("Failed", "Succeeded"):
        return _never_ran(engine, status)
    if "running" in state:
        return replace(engine, state="Running")
    reason, message = _obstacle(status)
    return replace(engine, reason=reason, message=message)


def _terminated(engine: Engine, end: Body, status: Body) -> Engine:
    ended_at = datetime.fromisoformat(end["finishedAt"]) if end.get("finishedAt") else engine.created_at
    engine = replace(engine, state="Ended", ended_at=max(ended_at, engine.created_at))
    if engine.is_task:
        return _ended_task(engine, end, status)
    if report := decode_report(end.get("message", "")):
        return replace(engine, report=report)
    if status.get("reason"):
        return replace(engine, reason=status["reason"], message=status.get("message", ""))
    code = end.get("exitCode", 0)
    reason = _REASONS.get(
        end.get("reason", ""), "Killed" if code - _SIGNAL_CODES_FROM in KILL_SIGNALS else "Crashed"
    )
    if reason == "OutOfMemory":
        return replace(
            engine, reason=reason, message="the engine ran out of memory; podTemplate sets its limit"
        )
    return replace(engine, reason=reason, message=end.get("message") or f"the engine exited with code {code}")


def _ended_task(engine: Engine, end: Body, status: Body) -> Engine:
    """The container's message is never taken here: it is the task's own output, and may hold secrets."""
    if status.get("reason"):
        return replace(engine, reason=status["reason"], message=status.get("message", ""))
    if _condition(status, "DisruptionTarget").get("status") == "True":
        return replace(engine, report=Report(outcome="Abandoned"))
    report = exit_report(end["exitCode"])
    if report.outcome == "Failed" and (reason := _REASONS.get(end.get("reason", ""))):
        cause = "ran out of memory; podTemplate sets its limit" if reason == "OutOfMemory" else "cannot start"
        report = report.but(reason=reason, message=f"the task {cause}")
    return replace(engine, report=report)


def _never_ran(engine: Engine, status: Body) -> Engine:
    """The kubelet refused or evicted the pod, or an init container failed."""
    times = [
        each["lastTransitionTime"] for each in status.get("conditions", []) if each.get("lastTransitionTime")
    ]
    return replace(
        engine,
        state="Ended",
        ended_at=max(map(datetime.fromisoformat, times), default=engine.created_at),
        reason=status.get("reason") or "PodFailed",
        message=status.get("message") or "the pod ended before its engine did; see its init containers",
    )


def _obstacle(status: Body) -> tuple[str | None, str]:
    scheduled = _condition(status, "PodScheduled")
    if scheduled.get("status") == "False":
        return scheduled.get("reason", "Unschedulable"), scheduled.get("message", "")
    for container in [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]:
        waiting = container.get("state", {}).get("waiting", {})
        if (reason := waiting.get("reason")) not in _ON_ITS_WAY:
            return _REASONS.get(reason, reason), waiting.get("message", "")
    return None, ""


def _lost_at(metadata: Body, status: Body) -> datetime | None:
    """Told from the pod alone, so the operator needs no right to read nodes."""
    moments = []
    ready = _condition(status, "Ready")
    # A kubelet would have lowered ContainersReady too. Only the node controller lowers Ready by itself.
    unattended = ready.get("status") in ("False", "Unknown") and not ready.get("reason", "").startswith(
        "Readiness"
    )
    if unattended and _condition(status, "ContainersReady").get("status") == "True":
        moments.append(datetime.fromisoformat(ready["lastTransitionTime"]) + _LOST_AFTER)
    # A pod that was still starting shows nothing, until its toleration of the node's taint runs out.
    if (evicted := _condition(status, "DisruptionTarget")).get("reason") == "DeletionByTaintManager":
        moments.append(
            datetime.fromisoformat(evicted["lastTransitionTime"]) + timedelta(seconds=DRAIN_SECONDS)
        )
    if "deletionTimestamp" in metadata:
        moments.append(datetime.fromisoformat(metadata["deletionTimestamp"]) + _LOST_AFTER)
    return min(moments, default=None)


def _condition(status: Body, type_: str) -> Body:
    return next((each for each in status.get("conditions", []) if each["type"] == type_), {})
