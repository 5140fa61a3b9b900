"""Looks for replication slots that no run is going to move."""

from datetime import UTC, datetime, timedelta

from headrace.api.checkpoint import Checkpoint, CheckpointSpec
from headrace.api.job import Job
from headrace.api.resource import API_VERSION
from headrace.backends.kube.api import Api, path_of
from headrace.control.slots import idle_slots
from headrace.operations.doctor.finding import Finding

# As in the chart's alert. A daily Job stays within it.
_LONGEST_WAIT = timedelta(hours=25)


async def check_slots(api: Api, namespace: str) -> Finding:
    by_job: dict[str, list[CheckpointSpec]] = {}
    async for body in api.items(path_of(API_VERSION, Checkpoint.plural, namespace)):
        if body["spec"].get("state", {}).get("leftBehind"):
            spec = CheckpointSpec.model_validate(body["spec"])
            by_job.setdefault(spec.job, []).append(spec)
    warnings: list[str] = []
    for name, specs in by_job.items():
        job = await api.get(path_of(API_VERSION, Job.plural, namespace, name))
        idle = idle_slots(Job.model_validate(job) if job else None, specs)
        if idle and (idle.why != "Waiting" or datetime.now(UTC) - idle.since > _LONGEST_WAIT):
            state = f"is {idle.why.lower()}, and last read at {idle.since:%Y-%m-%d %H:%M} UTC"
            warnings += (f"the Job '{name}' {state}: {note}" for note in idle.notes)
    if warnings:
        return Finding("slots", "Warning", "; ".join(warnings))
    return Finding("slots", "OK", "no Job leaves a replication slot unread")
