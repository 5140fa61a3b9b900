"""What has changed: the versions of a Pipeline or a Topology, their commits, and what last changed a Job."""

import re
from urllib.parse import quote

from headrace.analysis.diff import diff_revisions, pipeline_digest
from headrace.api.commit import Commit, noted_commit
from headrace.api.connection import Connection
from headrace.api.gitsource import GitSource
from headrace.api.job import Job
from headrace.api.model import Json
from headrace.api.pipeline import Pipeline
from headrace.api.resource import GIT_SOURCE_LABEL, Resource
from headrace.api.revision import Revision
from headrace.api.topology import Topology
from headrace.operations.namespace import versions_of
from headrace.reconcile.revisions import find_revision, pipeline_revisions
from headrace.web.snapshot import NamespaceSnapshot

_SHOWN = 50
_WEB = re.compile(r"(https?://[\w.:-]+)/([\w./~%-]+)", re.ASCII)
_SSH = re.compile(r"(?:ssh://)?[\w.-]+@([\w.-]+)(?::[0-9]+/|[:/])([\w./~%-]+)", re.ASCII)


def pipeline_view(snapshot: NamespaceSnapshot, name: str, against: str = "") -> Json:
    """`against` is a version with which to compare the latest."""
    pipeline, history = snapshot.require(Pipeline, name), pipeline_revisions(snapshot.index, name)
    is_published = pipeline.status.digest == pipeline_digest(pipeline.spec)
    base = find_revision(history, against)
    return {
        "name": name,
        "description": pipeline.spec.description,
        "owner": pipeline.spec.owner,
        "health": vars(snapshot.health(pipeline)),
        "issues": [each.dump() for each in pipeline.status.issues],
        "unpublished": None if is_published else [each.dump() for each in pipeline.status.diff],
        "jobs": [
            {"name": job.name, "version": job.status.version}
            for job in snapshot.index.all(Job)
            if job.spec.pipeline_name == name
        ],
        "versions": _newest_first(snapshot, history),
        "comparison": _diff(base, history[-1]) if base else None,
    }


def topology_view(snapshot: NamespaceSnapshot, name: str) -> Json:
    topology = snapshot.require(Topology, name)
    return {
        "name": name,
        "state": topology.status.state,
        "health": vars(snapshot.health(topology)),
        "issues": [each.dump() for each in topology.status.issues],
        "versions": _newest_first(snapshot, versions_of(snapshot.index, name)),
    }


def _version_view(snapshot: NamespaceSnapshot, revision: Revision, history: list[Revision]) -> Json:
    """The diff is against the nearest earlier version that is kept."""
    spec, created = revision.spec, revision.metadata.creation_timestamp
    earlier = next((each for each in reversed(history) if each.spec.version < spec.version), None)
    owner = (
        snapshot.index.get(Pipeline, spec.name) if spec.pipeline else snapshot.index.get(Topology, spec.name)
    )
    return {
        "of": spec.name,
        "version": spec.version,
        "digest": spec.digest,
        "published": created and created.isoformat(),
        "message": spec.message,
        "commit": _commit_view(snapshot, spec.commit, owner),
        "after": earlier and earlier.spec.version,
        "diff": _diff(earlier, revision) if earlier else None,
    }


def _newest_first(snapshot: NamespaceSnapshot, history: list[Revision]) -> list[Json]:
    return [_version_view(snapshot, each, history) for each in reversed(history[-_SHOWN:])]


def _diff(before: Revision, after: Revision) -> list[Json]:
    return [each.dump() for each in diff_revisions(before, after)]


def revision_in_force(snapshot: NamespaceSnapshot, job: Job) -> Revision | None:
    members = snapshot.structure().survey.members
    return next((each.revision for each in members if each.job.name == job.name), None)


def changes_of(snapshot: NamespaceSnapshot, job: Job) -> Json:
    history = pipeline_revisions(snapshot.index, job.spec.pipeline_name)
    # A finished Job does not rerun for a new version, so the one that it ran may not be the one in force.
    ran = find_revision(history, job.status.version) if job.status.version else None
    revision, rollout = ran or revision_in_force(snapshot, job), job.status.rollout
    undone = find_revision(history, rollout.version) if rollout and rollout.state == "RolledBack" else None
    others: list[Job | Connection] = [job, *_connections(snapshot, job)]
    return {
        "version": revision and _version_view(snapshot, revision, history),
        "rolledBack": undone and _version_view(snapshot, undone, history),
        "others": [
            {"kind": each.kind, "name": each.name, "commit": commit}
            for each in others
            if (commit := _last_commit(snapshot, each))
            and not _is_no_newer(each, commit["id"], revision, history)
        ],
    }


def _is_no_newer(
    resource: Job | Connection, commit: str, revision: Revision | None, history: list[Revision]
) -> bool:
    """Whether the resource is known to be unchanged since that version. Commits carry no time."""
    if revision is None:
        return False
    up_to = (each.spec.commit for each in history if each.spec.version <= revision.spec.version)
    created, published = resource.metadata.creation_timestamp, revision.metadata.creation_timestamp
    is_older = resource.metadata.generation == 1 and created and published and created < published
    return bool(is_older) or any(each and each.id == commit for each in up_to)


def _connections(snapshot: NamespaceSnapshot, job: Job) -> list[Connection]:
    footprints = snapshot.structure().survey.footprints
    accesses = (access for each in footprints if each.job == job.name for access in each.accesses)
    names = sorted({each.dataset.connection for each in accesses if each.dataset.connection})
    return [found for name in names if (found := snapshot.index.get(Connection, name))]


def commit_url(repository: str, commit: str) -> str | None:
    """In the form that GitHub, GitLab and Gitea share."""
    found = _WEB.fullmatch(repository) or _SSH.fullmatch(repository)
    if found is None:
        return None
    site = found[1] if found.re is _WEB else f"https://{found[1]}"
    return f"{site}/{found[2].strip('/').removesuffix('.git')}/commit/{quote(commit, safe='')}"


def _commit_view(snapshot: NamespaceSnapshot, commit: Commit | None, owner: Resource | None) -> Json:
    if commit is None:
        return None
    source = snapshot.index.get(GitSource, owner.metadata.labels.get(GIT_SOURCE_LABEL, "")) if owner else None
    return commit.dump() | {"url": source and commit_url(source.spec.url, commit.id)}


def _last_commit(snapshot: NamespaceSnapshot, resource: Job | Connection) -> Json:
    return _commit_view(snapshot, noted_commit(resource.metadata, resource.spec), resource)
