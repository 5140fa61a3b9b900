"""What last changed a Job: its pipeline's version, its own spec, and its Connections."""

from headrace.api.connection import Connection
from headrace.api.job import Job
from headrace.api.model import Json
from headrace.api.revision import Revision
from headrace.reconcile.revisions import find_revision, pipeline_revisions
from headrace.web.snapshot import NamespaceSnapshot
from headrace.web.views.commits import last_commit
from headrace.web.views.versions import version_view


def revision_in_force(snapshot: NamespaceSnapshot, job: Job) -> Revision | None:
    members = snapshot.structure().survey.members
    return next((each.revision for each in members if each.job.name == job.name), None)


def changes_of(snapshot: NamespaceSnapshot, job: Job) -> Json:
    history = pipeline_revisions(snapshot.catalog, job.spec.pipeline.name)
    # A finished Job does not rerun for a new version, so the one that it ran may not be the one in force.
    ran = find_revision(history, job.status.version) if job.status.version else None
    revision, rollout = ran or revision_in_force(snapshot, job), job.status.rollout
    undone = find_revision(history, rollout.version) if rollout and rollout.state == "RolledBack" else None
    others: list[Job | Connection] = [job, *_connections(snapshot, job)]
    return {
        "version": revision and version_view(snapshot, revision, history),
        "rolledBack": undone and version_view(snapshot, undone, history),
        "others": [
            {"kind": each.kind, "name": each.name, "commit": commit}
            for each in others
            if (commit := last_commit(snapshot, each))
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
    return [found for name in names if (found := snapshot.catalog.get(Connection, name))]
