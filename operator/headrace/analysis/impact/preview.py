"""All that `headrace plan` says about one namespace."""

from collections.abc import Iterator
from typing import Literal

from headrace.analysis.diff import diff_fields, diff_pipelines
from headrace.analysis.discovery import Flow, job_id, job_names
from headrace.analysis.impact.effects import Effects, JobEffect, OrphanedOffsets
from headrace.analysis.impact.findings import Finding, annotation_for
from headrace.analysis.impact.namespace import Namespace, judge
from headrace.analysis.lineage import connect
from headrace.analysis.validate import validate_connection
from headrace.api.connection import Connection
from headrace.api.job import Job
from headrace.api.kinds import USER_KINDS
from headrace.api.model import Json, Model
from headrace.api.pipeline import Difference, Pipeline
from headrace.api.resource import Resource
from headrace.api.sla import DataSLA
from headrace.api.topology import Edge, Topology


class ResourceChange(Model):
    action: Literal["Create", "Change", "Prune"]
    kind: str
    name: str
    diff: list[Difference] = []


class Preview(Model):
    namespace: str
    changes: list[ResourceChange]
    jobs: list[JobEffect]
    orphans: list[OrphanedOffsets]
    edges_added: list[Edge]
    edges_removed: list[Edge]
    downstream_jobs: list[str]
    # Those that measure a Job which changes, or one downstream of it.
    slas: list[str]
    findings: list[Finding]
    # The annotation that would allow what is breaking.
    allow_with: str | None


def preview(namespace: str, before: Namespace, after: Namespace, *, is_live: bool) -> Preview:
    findings = judge(before, after)
    held_back = {job for each in findings for job in each.held_back}
    effects = Effects(before, after, is_live)
    jobs = list(effects.on_jobs(held_back))
    old, new = connect(before.deployments.values()), connect(after.deployments.values())
    changing = [each.job for each in jobs]
    downstream = _downstream(changing, old, new)
    return Preview(
        namespace=namespace,
        changes=list(_changes(before, after)),
        jobs=jobs,
        orphans=list(effects.orphans()),
        edges_added=_edges_only_in(new, old),
        edges_removed=_edges_only_in(old, new),
        downstream_jobs=[name for name in downstream if ("Job", name) in after.resources],
        slas=_slas({*changing, *downstream}, before, after),
        findings=[*findings, *effects.warnings()],
        allow_with=annotation_for(findings) if held_back else None,
    )


def _changes(before: Namespace, after: Namespace) -> Iterator[ResourceChange]:
    keys = [key for key in before.resources | after.resources if key[0] in USER_KINDS]
    for kind, name in sorted(keys, key=lambda key: (list(USER_KINDS).index(key[0]), key[1])):
        old, new = before.resources.get((kind, name)), after.resources.get((kind, name))
        if old is None or new is None:
            yield ResourceChange(action="Prune" if old else "Create", kind=kind, name=name)
        elif diff := _diff(old, new):
            yield ResourceChange(action="Change", kind=kind, name=name, diff=diff)


def _diff(old: Resource, new: Resource) -> list[Difference]:
    stages = (
        diff_pipelines(old.spec, new.spec) if isinstance(old, Pipeline) and isinstance(new, Pipeline) else []
    )
    fields = diff_fields(_fields(old), _fields(new))
    # What was wrong with it may be a secret in its config.
    if isinstance(old, Connection) and validate_connection(old.spec):
        return [each.but(before=each.before and "(not shown)") for each in fields]
    return [*stages, *fields]


def _fields(resource: Resource) -> dict[str, Json]:
    """All that a manifest can set, besides what a pipeline's versions hold."""
    spec = resource.dump()["spec"]
    if isinstance(resource, Pipeline):
        spec = {name: spec[name] for name in ("draft", "historyLimit")}
    return {**spec, "labels": resource.metadata.labels, "annotations": resource.metadata.annotations}


def _edges_only_in(flow: Flow, other: Flow) -> list[Edge]:
    common = {(each.from_, each.to, each.type) for each in other.edges}
    return [each for each in flow.edges if (each.from_, each.to, each.type) not in common]


def _downstream(changing: list[str], *flows: Flow) -> list[str]:
    reached = (name for flow in flows for name in job_names(flow.downstream(*map(job_id, changing))))
    return list(dict.fromkeys(reached))


def _slas(jobs: set[str], before: Namespace, after: Namespace) -> list[str]:
    touched = [job for name, job in (before.of(Job) | after.of(Job)).items() if name in jobs]
    topologies = {name for name, each in after.of(Topology).items() if any(map(each.spec.includes, touched))}
    return [
        name
        for name, sla in after.of(DataSLA).items()
        if (sla.spec.job in jobs if sla.spec.job else sla.spec.topology in topologies)
    ]
