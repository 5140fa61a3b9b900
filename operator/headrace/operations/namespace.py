"""One namespace as a command sees it, from files or from a store.

A `ResourceIndex` answers the same questions as a reconciler's view, so commands and the page draw their
graphs with the operator's own discovery.
"""

from collections.abc import Iterable

from headrace.analysis.diff import pipeline_digest, published
from headrace.api.job import Job
from headrace.api.kinds import KINDS
from headrace.api.pipeline import Pipeline
from headrace.api.resource import PIPELINE_LABEL, TOPOLOGY_LABEL, Metadata, Resource
from headrace.api.revision import Revision, RevisionSpec
from headrace.api.topology import Topology, TopologySpec
from headrace.api.wording import did_you_mean
from headrace.control.loop.entries import Stored
from headrace.control.ports import Body
from headrace.operations.answer import CommandError
from headrace.operations.client import NamespaceClient
from headrace.reconcile.revisions import find_revision, oldest_first, pipeline_revisions
from headrace.reconcile.topology.survey import WHOLE_NAMESPACE
from headrace.reconcile.view import R

_KINDS = [kind for kind in KINDS if kind not in ("Checkpoint", "GitSource", "Pool")]


class ResourceIndex:
    def __init__(self, resources: Iterable[Resource]) -> None:
        self._by_kind: dict[str, dict[str, Resource]] = {}
        self._by_label: dict[tuple[str, str], list[Resource]] = {}
        for resource in sorted(resources, key=lambda each: each.name):
            self._by_kind.setdefault(resource.kind, {})[resource.name] = resource
            for label in resource.metadata.labels.items():
                self._by_label.setdefault(label, []).append(resource)

    def get(self, kind: type[R], name: str) -> R | None:
        found = self._by_kind.get(kind.__name__, {}).get(name)
        return found if isinstance(found, kind) else None

    def all(self, kind: type[R]) -> list[R]:
        return [each for each in self._by_kind.get(kind.__name__, {}).values() if isinstance(each, kind)]

    def labelled(self, kind: type[R], label: str, value: str) -> list[R]:
        return [each for each in self._by_label.get((label, value), ()) if isinstance(each, kind)]


async def read_namespace(client: NamespaceClient) -> tuple[ResourceIndex, dict[tuple[str, str], Body]]:
    """The resources, and each as it is stored, by kind and name."""
    stored = [Stored(body) for kind in _KINDS for body in await client.store.list(kind, client.namespace)]
    resources = (each.parsed for each in stored if not isinstance(each.parsed, str))
    return ResourceIndex(resources), {(each.key.kind, each.key.name): each.body for each in stored}


def topology_named(index: ResourceIndex, name: str) -> Topology:
    if topology := index.get(Topology, name):
        return topology
    hint = did_you_mean(name, [each.name for each in index.all(Topology)])
    raise CommandError(f"there is no Topology '{name}'{hint}")


def whole_namespace(index: ResourceIndex) -> TopologySpec:
    """All Jobs, with all that any Topology declares. They are kept apart only if every Topology says so."""
    specs = [each.spec for each in index.all(Topology)]
    return WHOLE_NAMESPACE.but(
        systems=[system for spec in specs for system in spec.systems],
        edges=[edge for spec in specs for edge in spec.edges],
        discovery="Separate" if {spec.discovery for spec in specs} == {"Separate"} else "Shared",
    )


def versions_of(index: ResourceIndex, name: str) -> list[Revision]:
    return oldest_first(index.labelled(Revision, TOPOLOGY_LABEL, name), "Topology", name)


def version_named(index: ResourceIndex, name: str, version: str) -> Revision:
    history = versions_of(index, name)
    if found := find_revision(history, version):
        return found
    kept = ", ".join(str(each.spec.version) for each in history) or "none"
    raise CommandError(f"the Topology '{name}' has no version {version}; it has: {kept}")


def as_if_applied(resources: list[Resource]) -> tuple[ResourceIndex, list[str]]:
    """Files have no history, so each Pipeline stands in for the versions of it that they do not hold."""
    files = ResourceIndex(resources)
    stand_ins = ResourceIndex(_revision_of(each) for each in files.all(Pipeline))
    jobs, revisions, remarks = [], stand_ins.all(Revision), []
    for job in files.all(Job):
        if job.spec.pipeline is None:
            jobs.append(job)
            continue
        name, pin = job.spec.pipeline.name, job.spec.pipeline.version
        own = pipeline_revisions(stand_ins, name)
        found = find_revision([*pipeline_revisions(files, name), *own], pin) if pin is not None else None
        if found and found not in own:
            revisions.append(found)
        elif own:
            if pin is not None and not found:
                remarks.append(
                    f"the Job '{job.name}' is pinned to {pin}; it is drawn with the Pipeline as written"
                )
            pin = own[0].spec.digest
        jobs.append(job.but(spec=job.spec.but(pipeline=job.spec.pipeline.but(version=pin))))
    others = (each for each in resources if not isinstance(each, Job | Revision))
    return ResourceIndex([*others, *jobs, *{each.name: each for each in revisions}.values()]), remarks


def _revision_of(pipeline: Pipeline) -> Revision:
    content = published(pipeline.spec)
    return Revision(
        metadata=Metadata(name=pipeline.name, labels={PIPELINE_LABEL: pipeline.name}),
        spec=RevisionSpec(
            kind="Pipeline", name=pipeline.name, version=0, digest=pipeline_digest(content), pipeline=content
        ),
    )
