"""Finds a Topology's Jobs, the pipeline version of each, and the graph that they make now."""

from collections.abc import Iterator
from dataclasses import dataclass

from headrace.analysis.discovery import (
    Flow,
    Footprint,
    discover,
    footprint,
    job_id,
    job_names,
    task_footprint,
)
from headrace.api.connection import Connection
from headrace.api.job import Job
from headrace.api.pipeline import Pipeline
from headrace.api.revision import Revision
from headrace.api.topology import LabelSelector, TopologyIssue, TopologySpec
from headrace.reconcile.revisions import find_revision, pinned_or_latest, pipeline_revisions
from headrace.reconcile.view import ResourceReader

WHOLE_NAMESPACE = TopologySpec(selector=LabelSelector())


@dataclass(frozen=True)
class Member:
    job: Job
    # The version that it runs or would run, and the newest of that Pipeline.
    revision: Revision | None
    latest: Revision | None
    # Whether its Pipeline has an edit that may be published any moment.
    is_pending: bool

    @property
    def is_behind(self) -> bool:
        if self.job.spec.pinned_version is None or self.revision is None or self.latest is None:
            return False
        return self.revision.spec.digest != self.latest.spec.digest


@dataclass(frozen=True)
class Survey:
    spec: TopologySpec
    members: list[Member]
    # Listed Jobs that do not exist.
    missing: list[str]
    footprints: list[Footprint]
    flow: Flow

    def issues(self) -> list[TopologyIssue]:
        return [*self._gaps(), *self._loose_edges(), *self._cycles()]

    def _gaps(self) -> Iterator[TopologyIssue]:
        for each in self.footprints:
            if each.gaps:
                message = f"not all that the Job '{each.job}' reads and writes is known: {each.gaps[0]}"
                yield TopologyIssue(code="JobIncomplete", job=each.job, message=message)

    def _loose_edges(self) -> Iterator[TopologyIssue]:
        named = job_names(end for edge in self.spec.edges for end in (edge.from_, edge.to))
        for name in sorted(set(named) - {each.job for each in self.footprints}):
            message = f"an edge names {job_id(name)}, which is not in the Topology"
            yield TopologyIssue(code="EdgeToNowhere", job=name, message=message)

    def _cycles(self) -> Iterator[TopologyIssue]:
        for cycle in self.flow.cycles():
            yield TopologyIssue(code="Cycle", message=f"these feed each other: {', '.join(cycle)}")


def survey(spec: TopologySpec, catalog: ResourceReader) -> Survey:
    jobs = jobs_of(spec, catalog)
    histories = {name: pipeline_revisions(catalog, name) for name in {job.spec.pipeline_name for job in jobs}}
    members = [_member(job, histories[job.spec.pipeline_name], catalog) for job in jobs]
    connections = {each.name: each.spec for each in catalog.all(Connection)}
    footprints = []
    for member in members:
        job, content = member.job, member.revision and member.revision.spec
        if content and content.pipeline:
            footprints.append(footprint(job, content.pipeline, connections, content.version or None))
        elif (wanted := job.spec.pipeline) is None:
            footprints.append(task_footprint(job, connections))
        else:
            gap = f"the Pipeline '{wanted.name}' has no published version {wanted.version or ''}".rstrip()
            footprints.append(Footprint(job.name, wanted.name, gaps=(gap,)))
    missing = sorted(set(spec.jobs or ()) - {job.name for job in jobs})
    return Survey(spec, members, missing, footprints, discover(footprints, spec))


def jobs_of(spec: TopologySpec, catalog: ResourceReader) -> list[Job]:
    if spec.selector is None:
        return [job for name in sorted(set(spec.jobs or ())) if (job := catalog.get(Job, name))]
    label = min(spec.selector.match_labels.items(), default=None)
    return list(filter(spec.includes, catalog.labelled(Job, *label) if label else catalog.all(Job)))


def stays_on_its_version(job: Job) -> bool:
    """A Job that is at work, or is kept from the version that it asks for, is on the one in its status."""
    is_current = job.status.observed_generation == job.metadata.generation
    return is_current and (job.status.instances > 0 or job.status.is_true("Stalled"))


def _member(job: Job, history: list[Revision], catalog: ResourceReader) -> Member:
    pipeline = catalog.get(Pipeline, job.spec.pipeline_name)
    is_pending = pipeline is not None and pipeline.status.observed_generation != pipeline.metadata.generation
    latest = history[-1] if history else None
    pin, status = job.spec.pinned_version, job.status
    actual = find_revision(history, status.version) if stays_on_its_version(job) and status.version else None
    return Member(job, actual or pinned_or_latest(history, pin), latest, is_pending)
