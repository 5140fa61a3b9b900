"""Keeps a Job from spending a refresh token that is another Job's.

An engine sees only its own Job's Checkpoints, so it cannot know. A token belongs to the Job that has stored
its successor, even after that Job is deleted. Until one has, it belongs to the oldest Job that uses it.
"""

from collections.abc import Mapping

from headrace.analysis.compile import connection_names
from headrace.analysis.rules.credentials import SHARED, holder_among, rotating_secrets, shared
from headrace.api.checkpoint import Checkpoint
from headrace.api.connection import Connection, ConnectionSpec
from headrace.api.job import Job
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.conditions import Stalled
from headrace.reconcile.revisions import find_revision, pinned_or_latest, pipeline_revisions
from headrace.reconcile.view import View


def token_of_another(
    job: Job, connections: Mapping[str, ConnectionSpec], view: View, checkpoints: JobCheckpoints
) -> Stalled | None:
    for secret, connection in rotating_secrets(connections).items():
        holder = job.parent or holder_among(checkpoints.specs, secret) or _holder(secret, view)
        if holder not in (None, job.name):
            return Stalled(SHARED, shared(connection, holder or "", is_copy=bool(job.parent)))
    return None


def _holder(secret: str, view: View) -> str | None:
    if stored := holder_among((each.spec for each in view.all(Checkpoint)), secret):
        return stored
    jobs = sorted(view.all(Job), key=lambda each: (str(each.metadata.creation_timestamp), each.name))
    return next((each.name for each in jobs if not each.parent and secret in _secrets_of(each, view)), None)


def _secrets_of(job: Job, view: View) -> Mapping[str, str]:
    if job.spec.task:
        names = set(job.spec.task.connections)
    else:
        revisions = pipeline_revisions(view, job.spec.pipeline_name)
        wanted = pinned_or_latest(revisions, job.spec.pinned_version)
        versions = (wanted, find_revision(revisions, job.status.version or 0))
        pipelines = (each.spec.pipeline for each in versions if each and each.spec.pipeline)
        names = {name for each in pipelines for name in connection_names(job, each)}
    return rotating_secrets({name: each.spec for name in names if (each := view.get(Connection, name))})
