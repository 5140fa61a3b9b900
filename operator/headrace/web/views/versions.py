"""The versions of a Pipeline or a Topology, each with its commit and what it changed."""

from headrace.analysis.diff import diff_revisions, pipeline_digest
from headrace.api.job import Job
from headrace.api.model import Json
from headrace.api.pipeline import Pipeline
from headrace.api.revision import Revision
from headrace.api.topology import Topology
from headrace.operations.catalog import versions_of
from headrace.reconcile.revisions import find_revision, pipeline_revisions
from headrace.web.snapshot import NamespaceSnapshot
from headrace.web.views.commits import commit_view

_SHOWN = 50


def pipeline_view(snapshot: NamespaceSnapshot, name: str, against: str = "") -> Json:
    """`against` is a version with which to compare the latest."""
    pipeline, history = snapshot.require(Pipeline, name), pipeline_revisions(snapshot.catalog, name)
    is_published = pipeline.status.digest == pipeline_digest(pipeline.spec)
    base = find_revision(history, against)
    return {
        "name": name,
        "description": pipeline.spec.description,
        "owner": pipeline.spec.owner,
        "standing": vars(snapshot.standing(pipeline)),
        "issues": [each.dump() for each in pipeline.status.issues],
        "unpublished": None if is_published else [each.dump() for each in pipeline.status.diff],
        "jobs": [
            {"name": job.name, "version": job.status.version}
            for job in snapshot.catalog.all(Job)
            if job.spec.pipeline.name == name
        ],
        "versions": _newest_first(snapshot, history),
        "comparison": _diff(base, history[-1]) if base else None,
    }


def topology_view(snapshot: NamespaceSnapshot, name: str) -> Json:
    topology = snapshot.require(Topology, name)
    return {
        "name": name,
        "state": topology.status.state,
        "standing": vars(snapshot.standing(topology)),
        "issues": [each.dump() for each in topology.status.issues],
        "versions": _newest_first(snapshot, versions_of(snapshot.catalog, name)),
    }


def version_view(snapshot: NamespaceSnapshot, revision: Revision, history: list[Revision]) -> Json:
    """The diff is against the nearest earlier version that is kept."""
    spec, created = revision.spec, revision.metadata.creation_timestamp
    earlier = next((each for each in reversed(history) if each.spec.version < spec.version), None)
    owner = (
        snapshot.catalog.get(Pipeline, spec.name)
        if spec.pipeline
        else snapshot.catalog.get(Topology, spec.name)
    )
    return {
        "of": spec.name,
        "version": spec.version,
        "digest": spec.digest,
        "published": created and created.isoformat(),
        "message": spec.message,
        "commit": commit_view(snapshot, spec.commit, owner),
        "after": earlier and earlier.spec.version,
        "diff": _diff(earlier, revision) if earlier else None,
    }


def _newest_first(snapshot: NamespaceSnapshot, history: list[Revision]) -> list[Json]:
    return [version_view(snapshot, each, history) for each in reversed(history[-_SHOWN:])]


def _diff(before: Revision, after: Revision) -> list[Json]:
    return [each.dump() for each in diff_revisions(before, after)]
