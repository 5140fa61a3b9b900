"""The graph with its rates, health and breaches, and a line for each other resource."""

from collections import Counter
from collections.abc import Mapping
from datetime import timedelta

from headrace.analysis.discovery import Access, Flow, job_id, job_names
from headrace.api.checkpoint import StageCounts
from headrace.api.gitsource import GitSource
from headrace.api.job import Job
from headrace.api.model import Json
from headrace.api.pipeline import Pipeline
from headrace.api.sla import DataSLA
from headrace.api.topology import Edge, Node, Topology
from headrace.reconcile.sla.measures import Evidence, measure
from headrace.web.snapshot import NamespaceSnapshot
from headrace.web.views.rates import latest_state, stage_counts
from headrace.web.views.versions import changes_of, commit_url


def overview(snapshot: NamespaceSnapshot, topology: str = "") -> Json:
    flow, index = snapshot.structure(topology).survey.flow, snapshot.index
    jobs = [snapshot.require(Job, name) for name in job_names(each.id for each in flow.nodes)]
    counts = {job.name: stage_counts(job, snapshot.checkpoints(job), snapshot.now) for job in jobs}
    shown = {each.id for each in flow.nodes}
    slas = [each for each in index.all(DataSLA) if not topology or _concerns(each, topology, shown)]
    causes = {each.status.cause for each in slas if each.status.cause}
    traffic = _Traffic(flow, counts)
    return {
        "now": snapshot.now.isoformat(),
        "hidden": list(snapshot.hidden),
        "unreadable": [
            {"kind": key.kind, "name": key.name, "message": each.parsed}
            for key, each in snapshot.stored.items()
            if isinstance(each.parsed, str)
        ],
        "nodes": [_node(snapshot, each) for each in flow.nodes],
        "edges": [each.dump() | traffic.on(each) for each in flow.edges],
        "slas": [_sla(snapshot, each, flow) for each in slas],
        # By the id of each Job that causes a breach.
        "changes": {
            job_id(name): changes_of(snapshot, job)
            for name in job_names(causes)
            if (job := index.get(Job, name))
        },
        "pipelines": [_versioned(snapshot, each) for each in index.all(Pipeline)],
        "topologies": [_versioned(snapshot, each) for each in index.all(Topology)],
        "sources": [_source(snapshot, each) for each in index.all(GitSource)],
    }


def _node(snapshot: NamespaceSnapshot, node: Node) -> Json:
    if node.type == "System":
        return node.dump()
    job = snapshot.require(Job, job_names([node.id])[0])
    delivered = max(
        filter(None, (each.state.delivered_at for each in snapshot.checkpoints(job))), default=None
    )
    return {
        **node.dump(),
        **snapshot.job_health(job),
        "version": job.status.version or node.version,
        "errors": _errors_of_the_run(snapshot, job),
        "delivered": delivered and delivered.isoformat(),
    }


def _errors_of_the_run(snapshot: NamespaceSnapshot, job: Job) -> int:
    run = latest_state(snapshot.checkpoints(job)).run_id
    return sum(each.state.records.errors for each in snapshot.checkpoints(job) if each.state.run_id == run)


class _Traffic:
    """Engines count by stage. A stage that touches several Systems has one figure for them all."""

    def __init__(self, flow: Flow, counts: Mapping[str, Mapping[str, StageCounts]]) -> None:
        self._counts = counts
        self._stages: dict[tuple[str, str], set[tuple[str, str]]] = {}
        for system, accesses in (*flow.readers.items(), *flow.writers.items()):
            for each in accesses:
                self._note(system, each)
        self._edges = Counter(stage for stages in self._stages.values() for stage in stages)

    def _note(self, system: str, access: Access) -> None:
        if access.stage in self._counts.get(access.job, {}):
            ends = (job_id(access.job), system) if access.writes else (system, job_id(access.job))
            self._stages.setdefault(ends, set()).add((access.job, access.stage or ""))

    def on(self, edge: Edge) -> dict[str, Json]:
        stages = self._stages.get((edge.from_, edge.to))
        if not stages:
            return {}
        counts = [self._counts[job][stage] for job, stage in stages]
        return {
            "rate": sum(each.rate for each in counts),
            "records": sum(each.records.out for each in counts),
            "shared": any(self._edges[each] > 1 for each in stages),
        }


def _concerns(sla: DataSLA, topology: str, shown: set[str]) -> bool:
    return sla.spec.topology == topology or job_id(sla.spec.job or "") in shown


def _sla(snapshot: NamespaceSnapshot, sla: DataSLA, flow: Flow) -> Json:
    measured = sla.status.job or sla.spec.job
    return {
        "name": sla.name,
        "spec": sla.spec.dump(),
        **sla.status.model_dump(mode="json", exclude={"conditions", "impact"}),
        "value": _value(snapshot, sla),
        "message": snapshot.health(sla).message,
        "node": measured and job_id(measured),
        # Of the graph that is shown. The status has only the first hundred.
        "impact": flow.downstream(sla.status.cause) if sla.status.cause else [],
    }


def _value(snapshot: NamespaceSnapshot, sla: DataSLA) -> float | None:
    """The status is rewritten only now and then, and meanwhile the data grows older."""
    job = snapshot.index.get(Job, sla.status.job or "")
    if (
        sla.spec.metric != "Freshness"
        or sla.status.value is None
        or not job
        or "Checkpoint" in snapshot.hidden
    ):
        return sla.status.value
    return measure("Freshness", Evidence(job, snapshot.checkpoints(job), timedelta(), snapshot.now)).value


def _versioned(snapshot: NamespaceSnapshot, resource: Pipeline | Topology) -> Json:
    return {"name": resource.name, "version": resource.status.version, **vars(snapshot.health(resource))}


def _source(snapshot: NamespaceSnapshot, source: GitSource) -> Json:
    spec, status = source.spec, source.status
    commits = {"applied": status.applied_commit, "attempted": status.attempted_commit}
    return {
        "name": source.name,
        **vars(snapshot.health(source)),
        **spec.model_dump(
            mode="json", include={"url", "ref", "paths", "interval", "suspend"}, exclude_none=True
        ),
        **{which: id_ and {"id": id_, "url": commit_url(spec.url, id_)} for which, id_ in commits.items()},
        "problems": status.problems,
        "reverted": [each.dump() for each in status.reverted],
        "inventory": Counter(each.kind for each in status.inventory),
    }
