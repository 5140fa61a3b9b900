"""Finds the graph that `headrace graph` is to draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from headrace.analysis.folder import check_manifests
from headrace.analysis.manifests import load_manifests
from headrace.api.job import Job
from headrace.api.topology import TopologyGraph, TopologyIssue
from headrace.operations.answer import CommandError, ManifestError
from headrace.operations.client import NamespaceClient
from headrace.operations.namespace import (
    as_if_applied,
    read_namespace,
    topology_named,
    version_named,
    whole_namespace,
)
from headrace.reconcile.topology.survey import survey


@dataclass(frozen=True)
class Found:
    graph: TopologyGraph
    issues: Sequence[TopologyIssue] = ()


def in_files(paths: Sequence[Path], namespace: str | None, topology: str | None) -> Found:
    manifests = load_manifests(paths, namespace=namespace or "default")
    if errors := [str(each) for each in check_manifests(manifests, "partial") if each.severity == "Error"]:
        raise ManifestError("\n".join(errors))
    namespaces = sorted({each.metadata.namespace for each in manifests.of_kind(Job)})
    if namespace is None and len(namespaces) > 1:
        raise CommandError(f"these files have Jobs in {', '.join(namespaces)}: choose one with --namespace")
    if not namespaces or (namespace and namespace not in namespaces):
        raise CommandError(
            "these files have no Job" + (f" in the namespace '{namespace}'" if namespace else "")
        )
    chosen = namespace or namespaces[0]
    resources = (*manifests.resources, *manifests.revisions)
    index, remarks = as_if_applied([each for each in resources if each.metadata.namespace == chosen])
    found = survey(topology_named(index, topology).spec if topology else whole_namespace(index), index)
    notes = [
        *(
            TopologyIssue(code="JobNotFound", job=job, message=f"there is no Job '{job}'")
            for job in found.missing
        ),
        *(TopologyIssue(code="VersionNotFound", message=remark) for remark in remarks),
    ]
    return Found(found.flow.graph(), [*notes, *found.issues()])


async def in_store(client: NamespaceClient, topology: str | None, version: str | None) -> Found:
    index, _ = await read_namespace(client)
    if topology is None:
        found = survey(whole_namespace(index), index)
        return Found(found.flow.graph(), found.issues())
    if version is not None:
        return Found(version_named(index, topology, version).spec.topology or TopologyGraph())
    status = topology_named(index, topology).status
    if not status.conditions:
        raise CommandError(f"the Topology '{topology}' has no status yet; is the operator running?")
    return Found(TopologyGraph(nodes=status.nodes, edges=status.edges), status.issues)
