"""A Job's Events. Each tells of a change or of a difference in status, so a settled Job has none."""

from collections.abc import Iterator

from headrace.api.job import JobStatus
from headrace.reconcile.job.decision import Decision
from headrace.reconcile.job.failures import describe
from headrace.reconcile.job.probation import rollout_events
from headrace.reconcile.outcome import Event, StartEngine

# Told in other words below, or too brief to be worth telling.
_QUIET = {"Starting", "Running", "Succeeded", "BackOff", "PipelinePending", "ConnectionPending", "RolledBack"}
RESUMED = "it resumed from the offsets that an earlier Job of this name stored"
ROUTINE = {
    "NewRun",
    "Draining",
    "Upgrading",
    "Rescaling",
    "Resuming",
    "Stopping",
    "Holding",
    "WaitingForJobs",
}


def job_events(before: JobStatus, after: JobStatus, decision: Decision) -> list[Event]:
    return [
        *_run_ends(before, after),
        *_failures(before, after),
        *rollout_events(before, after),
        *_verdict(before, after),
        *_starts(decision),
        *(
            Event("ResumedFromOffsets" if text.startswith(RESUMED) else "EngineWarning", text, warning=True)
            for text in after.warnings
            if text not in before.warnings
        ),
    ]


def _run_ends(before: JobStatus, after: JobStatus) -> Iterator[Event]:
    told = {run.id for run in before.runs if run.phase == "Succeeded"}
    for run in after.runs:
        if run.phase == "Succeeded" and run.id not in told:
            counts = f"{run.records.in_} in, {run.records.out} out, {run.records.errors} errors"
            yield Event("Succeeded", f"run {run.id} succeeded: {counts}")


def _failures(before: JobStatus, after: JobStatus) -> Iterator[Event]:
    told = {failure.epoch for failure in before.failures}
    for failure in after.failures:
        # One that is not retried stalls the Job, which is told as the verdict.
        if failure.epoch not in told and failure.retry_at:
            message = f"instance {failure.instance} failed ({failure.count} in a row): {describe(failure)}"
            yield Event("BackOff", message, warning=True)


def _verdict(before: JobStatus, after: JobStatus) -> Iterator[Event]:
    was, now = before.condition("Ready"), after.condition("Ready")
    if (
        now is None
        or now.reason in _QUIET
        or (was and (was.reason, was.message) == (now.reason, now.message))
    ):
        return
    drained = {True: "; it drained", False: "; it did not drain", None: ""}[after.drained]
    message = now.message + (drained if after.phase == "Stopped" else "")
    yield Event(now.reason, message, warning=now.status != "True" and now.reason not in ROUTINE)


def _starts(decision: Decision) -> Iterator[Event]:
    launches = [change.launch for change in decision.changes if isinstance(change, StartEngine)]
    if launches:
        instances = ", ".join(str(launch.instance) for launch in launches)
        yield Event("Started", f"started version {launches[0].plan.version} on instance {instances}")
