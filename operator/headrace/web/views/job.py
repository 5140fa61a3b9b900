"""One Job: its stages with their counts, its rates, its runs and its last error."""

from headrace.analysis.graph import build_graph
from headrace.analysis.parameters import ANY_RUN, all_values
from headrace.api.checkpoint import StageCounts
from headrace.api.job import Job
from headrace.api.model import Json
from headrace.api.pipeline import PipelineSpec
from headrace.reconcile.revisions import find_revision, pipeline_revisions
from headrace.web.snapshot import NamespaceSnapshot
from headrace.web.views.rates import chart, latest_state, stage_counts
from headrace.web.views.versions import changes_of, revision_in_force


def job_view(snapshot: NamespaceSnapshot, name: str, window: str = "") -> Json:
    job = snapshot.require(Job, name)
    status, checkpoints = job.status, snapshot.checkpoints(job)
    history = pipeline_revisions(snapshot.index, job.spec.pipeline_name)
    revision = find_revision(history, status.version or "") or revision_in_force(snapshot, job)
    pipeline = revision and revision.spec.pipeline
    errors = [each.state.last_error for each in checkpoints if each.state.last_error]
    last_error = max(errors, key=lambda each: each.time, default=None)
    counts = stage_counts(job, checkpoints, snapshot.now)
    counted = latest_state(checkpoints).run_id
    return {
        "name": name,
        **snapshot.job_health(job),
        "spec": job.spec.model_dump(
            mode="json",
            include={"pipeline", "task", "timeout", "parameters", "instances", "schedule", "after"},
            exclude_none=True,
        ),
        "status": status.dump(),
        "description": pipeline and pipeline.description,
        "owner": pipeline and pipeline.owner,
        "stages": _stages(job, pipeline, counts) if pipeline else [],
        "countedRun": counted,
        "chart": chart(job, checkpoints, snapshot.now, window),
        "lastError": last_error and last_error.dump(),
        "changes": changes_of(snapshot, job),
    }


def _stages(job: Job, pipeline: PipelineSpec, counts: dict[str, StageCounts]) -> list[Json]:
    graph = build_graph(pipeline, all_values(pipeline, job.spec.parameters, ANY_RUN))
    return [
        {
            "name": name,
            "type": node.stage.type,
            "description": node.stage.description,
            "config": node.stage.config,
            "inputs": [{"stage": lane.stage, "lane": lane.name} for lane in graph.inputs[name]],
            **(counts[name].dump() if name in counts else {}),
        }
        for name, node in graph.nodes.items()
    ]
