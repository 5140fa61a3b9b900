"""Decides whether the graph as it is now becomes a version."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from headrace.analysis.discovery import job_names
from headrace.api.commit import noted_commit
from headrace.api.job import Job
from headrace.api.model import digest
from headrace.api.resource import MESSAGE_ANNOTATION, TOPOLOGY_LABEL
from headrace.api.revision import Revision, RevisionSpec
from headrace.api.topology import FIX_ANNOTATION, Topology, TopologyGraph, TopologyIssue
from headrace.api.wording import first_of, shorten
from headrace.reconcile.conditions import Ready, Stalled, Verdict, Waiting
from headrace.reconcile.outcome import Change, Create, Delete, Event
from headrace.reconcile.revisions import as_revision, next_version, oldest_first
from headrace.reconcile.topology.survey import Survey
from headrace.reconcile.view import View

# With the rest of its resource, a graph must fit in etcd.
_MAX_BYTES = 900_000
_MAX_TEXT = 1000


@dataclass(frozen=True)
class Publication:
    verdict: Verdict
    shown: TopologyGraph
    latest: RevisionSpec | None
    issues: Sequence[TopologyIssue] = ()
    pending: str | None = None
    changes: Sequence[Change] = ()
    events: list[Event] = field(default_factory=list)


def publish(topology: Topology, found: Survey, view: View) -> Publication:
    history = oldest_first(view.labelled(Revision, TOPOLOGY_LABEL, topology.name), "Topology", topology.name)
    latest = history[-1].spec if history else None
    old, new = (latest and latest.topology) or TopologyGraph(), found.flow.graph()
    if new == old:
        expired = [Delete(each) for each in history[: -topology.spec.history_limit]]
        return Publication(_published(latest), new, latest, changes=expired)
    if obstacle := _obstacle(found, new):
        return Publication(obstacle, old, latest)
    drift = list(_drift(topology, old, new, view))
    if topology.spec.draft:
        return Publication(Ready("Draft", "not published while draft is true"), new, latest, drift)
    revision = _next_revision(topology, latest, new, drift)
    # It names both ends, so consent to one repair is consent to no other.
    repair = digest([latest and latest.version, revision.spec.digest])
    if drift and not topology.spec.auto_fix and topology.metadata.annotations.get(FIX_ANNOTATION) != repair:
        message = f"{_summary(drift)}; to publish that: headrace topology fix {topology.name}"
        return Publication(Stalled("NeedsFix", message), old, latest, drift, repair)
    verdict = _published(revision.spec)
    events = [*([Event("Repaired", _summary(drift))] if drift else []), Event("Published", verdict.message)]
    return Publication(verdict, new, revision.spec, changes=[Create(revision)], events=events)


def _published(latest: RevisionSpec | None) -> Verdict:
    if latest is None:
        return Ready("Empty", "it has no Jobs")
    return Ready("Published", f"version {latest.version} is published")


def _obstacle(found: Survey, graph: TopologyGraph) -> Verdict | None:
    # One apply of several resources should make one version, not one for each step on the way.
    if pending := next((each.job.spec.pipeline_name for each in found.members if each.is_pending), None):
        return Waiting("PipelinePending", f"the Pipeline '{pending}' is being validated")
    if len(graph.model_dump_json(exclude_none=True)) > _MAX_BYTES:
        size = f"{len(graph.nodes)} nodes and {len(graph.edges)} edges"
        return Stalled("TooLarge", f"a graph of {size} does not fit in a resource: split the Topology")
    return None


def _drift(topology: Topology, old: TopologyGraph, new: TopologyGraph, view: View) -> Iterator[TopologyIssue]:
    """How the published Jobs have changed behind the Topology's back."""
    present = {node.id: node for node in new.nodes}
    for before in (node for node in old.nodes if node.type == "Job"):
        (name,), now = job_names([before.id]), present.get(before.id)
        if now is None:
            is_wanted = topology.spec.jobs is None or name in topology.spec.jobs
            if is_wanted and view.get(Job, name) is None:
                yield TopologyIssue(code="JobDeleted", job=name, message=f"the Job '{name}' was deleted")
        elif before.version and (now.pipeline, now.version) != (before.pipeline, before.version):
            message = (
                f"the Job '{name}' moved from version {before.version} of '{before.pipeline}' "
                f"to {f'version {now.version}' if now.version else 'no version'} of '{now.pipeline}'"
            )
            yield TopologyIssue(code="PipelineVersionChanged", job=name, message=message)


def _summary(issues: Sequence[TopologyIssue]) -> str:
    return first_of([each.message for each in issues])


def _next_revision(
    topology: Topology, latest: RevisionSpec | None, graph: TopologyGraph, drift: Sequence[TopologyIssue]
) -> Revision:
    content, status = digest(graph.dump()), topology.status
    version = next_version(status, latest, content)
    # The Topology's own commit and message explain only a version that follows an edit of it.
    is_edited = latest is None or status.observed_generation != topology.metadata.generation
    commit = noted_commit(topology.metadata, topology.spec) if is_edited else None
    said = topology.metadata.annotations.get(MESSAGE_ANNOTATION) if is_edited else None
    message = said or (commit and commit.subject) or (_summary(drift) if drift else None)
    spec = RevisionSpec(
        kind=topology.kind,
        name=topology.name,
        version=version,
        digest=content,
        message=message and shorten(message, _MAX_TEXT),
        commit=commit,
        topology=graph,
    )
    return as_revision(topology, TOPOLOGY_LABEL, spec)
