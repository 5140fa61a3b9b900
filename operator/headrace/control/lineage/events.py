"""Which OpenLineage events a Job's runs call for, and their bodies.

A Job is traced alone, so each column leads back to its own inputs. The back end joins the Jobs.
"""

import uuid
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from headrace import __version__
from headrace.analysis.graph import build_graph
from headrace.analysis.lineage import Column, Columns, Deployment, Lineage, Mark, trace
from headrace.analysis.parameters import ANY_RUN, all_values
from headrace.analysis.rules.runs import continuous_origins
from headrace.api.job import Job, Phase, RunSummary
from headrace.api.model import Json
from headrace.api.resource import GROUP
from headrace.api.revision import RevisionSpec

EventType = Literal["START", "RUNNING", "COMPLETE", "FAIL", "ABORT"]
_ENDINGS: dict[Phase, EventType] = {"Succeeded": "COMPLETE", "Failed": "FAIL", "Stopped": "ABORT"}
_FIRST_HEARTBEAT, _HEARTBEAT = timedelta(minutes=1), timedelta(minutes=5)
_PRODUCER = f"https://{GROUP}/{__version__}"
_CORE = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/"
_VERSIONS = {
    "ColumnLineageDatasetFacet": "1-2-0",
    "DocumentationJobFacet": "1-1-0",
    "ErrorMessageRunFacet": "1-0-1",
    "JobTypeJobFacet": "2-0-4",
    "OwnershipJobFacet": "1-0-1",
    "ProcessingEngineRunFacet": "1-1-1",
    "SchemaDatasetFacet": "1-2-0",
}


class Milestone(NamedTuple):
    run: str
    # To OpenLineage a run ends for good, so one that is resumed after it failed is another.
    resumes: int
    type: EventType
    # None for a task.
    version: int | None
    # How many heartbeats were due by then.
    beats: int = 0


def next_due(
    job: Job, told: set[Milestone], since: datetime, now: datetime
) -> tuple[Milestone, RunSummary] | None:
    """The oldest that is not told yet. A run that had ended by `since` is left out."""
    for run in reversed(job.status.runs):
        if run.finished_at is None or run.finished_at >= since:
            own = [each for each in told if each.run == run.id]
            if milestone := _missed_failure(run, own) or _next_of(run, own, now, bool(job.spec.task)):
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


def _next_of(run: RunSummary, told: list[Milestone], now: datetime, is_task: bool) -> Milestone | None:
    resumes = run.resumes or 0
    by_type = {each.type: each for each in told if each.resumes == resumes}
    has_started = run.phase != "Pending" if is_task else run.version is not None
    if not has_started or by_type.keys() & _ENDINGS.values():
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
    milestone: Milestone,
    run: RunSummary,
    deployment: Deployment,
    revision: RevisionSpec | None,
    now: datetime,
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
        "producer": _PRODUCER,
        "schemaURL": f"{_CORE}RunEvent",
        "run": {"runId": str(run_id), "facets": _run_facets(type_, run, revision)},
        "job": {"namespace": job.metadata.namespace, "name": job.name, "facets": _job_facets(deployment)},
        "inputs": inputs,
        "outputs": outputs,
    }


def _run_facets(type_: EventType, run: RunSummary, revision: RevisionSpec | None) -> dict[str, Json]:
    own: dict[str, Json] = {"id": run.id, "trigger": run.trigger}
    if revision:
        own |= {"pipeline": revision.name, "version": revision.version, "digest": revision.digest}
        own |= {"commit": revision.commit.id} if revision.commit else {}
        own |= {} if type_ == "START" else {"records": run.records.dump()}
    facets = {
        "processing_engine": _facet("ProcessingEngineRunFacet", name="headrace", version=__version__),
        "headrace_run": _facet("RunFacet", **own),
    }
    if type_ == "FAIL":
        facets["errorMessage"] = _facet(
            "ErrorMessageRunFacet", message=run.message or "", programmingLanguage="python"
        )
    return facets


def _job_facets(deployment: Deployment) -> dict[str, Json]:
    spec = deployment.pipeline
    graph = build_graph(spec, all_values(spec, deployment.job.spec.parameters, ANY_RUN))
    processing = "STREAMING" if continuous_origins(graph) else "BATCH"
    facets = {
        "jobType": _facet("JobTypeJobFacet", processingType=processing, integration="HEADRACE", jobType="JOB")
    }
    if spec.description:
        facets["documentation"] = _facet("DocumentationJobFacet", description=spec.description)
    if spec.owner:
        facets["ownership"] = _facet("OwnershipJobFacet", owners=[{"name": spec.owner}])
    return facets


def datasets_of(deployment: Deployment) -> tuple[list[Json], list[Json]]:
    """What a Job reads and what it writes, with their columns."""
    job = deployment.job.name
    lineage = trace({job: deployment})
    named: dict[str, dict[str, None]] = {system: {} for system in sorted(lineage.flow.readers)}
    met = (column for column in _columns_met(lineage) if not column.is_optional)
    for mark in (mark for column in met for mark in _sources(column, lineage)):
        named[mark.place][mark.name] = None
    inputs = [_dataset(system, _schema([Column(name) for name in names])) for system, names in named.items()]
    # Nothing is known to pass through a task.
    passing = [] if deployment.job.spec.task else [name for names in named.values() for name in names]
    outputs = []
    for system in sorted(lineage.flow.writers):
        columns = _written(lineage.outputs[job, system], passing)
        outputs.append(
            _dataset(
                system, _schema([x for x in columns if not x.is_optional]) | _column_lineage(columns, lineage)
            )
        )
    return inputs, outputs


def dataset_name(system: str) -> dict[str, str]:
    scheme, separator, rest = system.partition("://")
    authority, _, name = rest.partition("/")
    if scheme == "file" or not separator:
        return {"namespace": "file", "name": rest or system}
    return {"namespace": f"{scheme}://{authority}", "name": name or "/"}


def _dataset(system: str, facets: dict[str, Json]) -> Json:
    return {**dataset_name(system), "facets": facets}


def _columns_met(lineage: Lineage) -> Iterator[Column]:
    yield from (column for use in lineage.uses for column in use.columns)
    yield from (
        column for columns in lineage.outputs.values() for column in columns.known.values() if column.present
    )


def _sources(column: Column, lineage: Lineage) -> list[Mark]:
    marks = (*column.marks("Source"), *column.marks("Written"))
    return [mark for mark in marks if mark.name and mark.place in lineage.flow.readers]


def _written(columns: Columns, passing: list[str]) -> list[Column]:
    """Those that a stage sets, and those of the input that a stage names and that pass through."""
    return [
        column for name in dict.fromkeys([*passing, *columns.known]) if (column := columns.get(name)).present
    ]


def _schema(columns: list[Column]) -> dict[str, Json]:
    fields = [{"name": each.name} | ({"type": each.type} if each.type else {}) for each in columns]
    return {"schema": _facet("SchemaDatasetFacet", fields=fields)} if fields else {}


def _column_lineage(columns: list[Column], lineage: Lineage) -> dict[str, Json]:
    fields = {
        column.name: {"inputFields": [_input_field(mark, column) for mark in marks]}
        for column in columns
        if (marks := _sources(column, lineage))
    }
    return {"columnLineage": _facet("ColumnLineageDatasetFacet", fields=fields)} if fields else {}


def _input_field(source: Mark, column: Column) -> Json:
    # What a Job reads of its own output is masked if all of the column is.
    masking = column.masking(source if source.kind == "Source" else None)
    transformation = {"type": "DIRECT", "masking": masking in ("masked", "hashed")}
    if masking not in (None, "masked"):
        transformation["description"] = masking
    return {**dataset_name(source.place), "field": source.name, "transformations": [transformation]}


def _facet(schema: str, /, **fields: Json) -> dict[str, Json]:
    version = _VERSIONS.get(schema)
    base = f"https://openlineage.io/spec/facets/{version}/{schema}.json#/$defs/" if version else _CORE
    return {"_producer": _PRODUCER, "_schemaURL": base + schema, **fields}
