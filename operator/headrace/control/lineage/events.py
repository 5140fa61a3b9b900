"""Which OpenLineage events a Job's runs call for, and their bodies."""

import uuid
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from headrace import __version__
from headrace.analysis.graph import build_graph
from headrace.analysis.lineage import Deployment
from headrace.analysis.parameters import ANY_RUN, all_values
from headrace.analysis.rules.runs import continuous_origins
from headrace.api.job import Job, Phase, RunSummary
from headrace.api.model import Json
from headrace.api.revision import RevisionSpec
from headrace.control.lineage.datasets import datasets_of
from headrace.control.lineage.facets import CORE, PRODUCER, facet

EventType = Literal["START", "RUNNING", "COMPLETE", "FAIL", "ABORT"]
_ENDINGS: dict[Phase, EventType] = {"Succeeded": "COMPLETE", "Failed": "FAIL", "Stopped": "ABORT"}
_FIRST_HEARTBEAT, _HEARTBEAT = timedelta(minutes=1), timedelta(minutes=5)


class Milestone(NamedTuple):
    run: str
    # To OpenLineage a run ends for good, so one that is resumed after it failed is another.
    resumes: int
    type: EventType
    version: int
    # How many heartbeats were due by then.
    beats: int = 0


def next_due(
    job: Job, told: set[Milestone], since: datetime, now: datetime
) -> tuple[Milestone, RunSummary] | None:
    """The oldest that is not told yet. A run that had ended by `since` is left out."""
    for run in reversed(job.status.runs):
        if run.finished_at is None or run.finished_at >= since:
            own = [each for each in told if each.run == run.id]
            if milestone := _missed_failure(run, own) or _next_of(run, own, now):
                return milestone, run
    return None


def with_told(told: set[Milestone], milestone: Milestone) -> set[Milestone]:
    """Only a run's latest RUNNING is kept, since a stream has no last one."""
    return {each for each in told if (each.run, each.type) != (milestone.run, "RUNNING")} | {milestone}


def _missed_failure(run: RunSummary, told: list[Milestone]) -> Milestone | None:
    """The run may have been resumed before its failure was told."""
    ended = {each.resumes for each in told if each.type in _ENDINGS.values()}
    for each in told:
        if each.type == "START" and each.resumes < (run.resumes or 0) and each.resumes not in ended:
            return each._replace(type="FAIL")
    return None


def _next_of(run: RunSummary, told: list[Milestone], now: datetime) -> Milestone | None:
    resumes = run.resumes or 0
    by_type = {each.type: each for each in told if each.resumes == resumes}
    if run.version is None or by_type.keys() & _ENDINGS.values():
        return None
    beats = max((now - (run.resumed_at or run.started_at) - _FIRST_HEARTBEAT) // _HEARTBEAT + 1, 0)
    present = Milestone(run.id, resumes, "START", run.version, beats)
    if (last := by_type.get("RUNNING") or by_type.get("START")) is None:
        # To stop a failed Job is an edit too, but nothing runs.
        return None if resumes and run.phase in ("Stopped", "Pending") else present
    if run.finished_at and run.phase in _ENDINGS:
        return present._replace(type=_ENDINGS[run.phase])
    if last.version != run.version or (run.phase == "Running" and last.beats < beats):
        return present._replace(type="RUNNING")
    return None


def run_event(
    milestone: Milestone, run: RunSummary, deployment: Deployment, revision: RevisionSpec, now: datetime
) -> Json:
    job, type_ = deployment.job, milestone.type
    inputs, outputs = datasets_of(deployment)
    if milestone.resumes < (run.resumes or 0):
        run = run.but(finished_at=run.resumed_at, message="it failed, and has been resumed since")
    # The same for every event of the run, whichever operator sends it.
    name = f"{job.metadata.uid}/{run.id}" + (f"/{milestone.resumes}" if milestone.resumes else "")
    run_id = uuid.uuid5(uuid.NAMESPACE_URL, name)
    time = (run.resumed_at or run.started_at) if type_ == "START" else run.finished_at or now
    return {
        "eventType": type_,
        "eventTime": time.isoformat(),
        "producer": PRODUCER,
        "schemaURL": f"{CORE}RunEvent",
        "run": {"runId": str(run_id), "facets": _run_facets(type_, run, revision)},
        "job": {"namespace": job.metadata.namespace, "name": job.name, "facets": _job_facets(deployment)},
        "inputs": inputs,
        "outputs": outputs,
    }


def _run_facets(type_: EventType, run: RunSummary, revision: RevisionSpec) -> dict[str, Json]:
    own: dict[str, Json] = {
        "id": run.id,
        "trigger": run.trigger,
        "pipeline": revision.name,
        "version": revision.version,
        "digest": revision.digest,
    }
    own |= {"commit": revision.commit.id} if revision.commit else {}
    own |= {} if type_ == "START" else {"records": run.records.dump()}
    facets = {
        "processing_engine": facet("ProcessingEngineRunFacet", name="headrace", version=__version__),
        "headrace_run": facet("RunFacet", **own),
    }
    if type_ == "FAIL":
        facets["errorMessage"] = facet(
            "ErrorMessageRunFacet", message=run.message or "", programmingLanguage="python"
        )
    return facets


def _job_facets(deployment: Deployment) -> dict[str, Json]:
    spec = deployment.pipeline
    graph = build_graph(spec, all_values(spec, deployment.job.spec.parameters, ANY_RUN))
    processing = "STREAMING" if continuous_origins(graph) else "BATCH"
    facets = {
        "jobType": facet("JobTypeJobFacet", processingType=processing, integration="HEADRACE", jobType="JOB")
    }
    if spec.description:
        facets["documentation"] = facet("DocumentationJobFacet", description=spec.description)
    if spec.owner:
        facets["ownership"] = facet("OwnershipJobFacet", owners=[{"name": spec.owner}])
    return facets
