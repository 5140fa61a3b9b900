"""One word for how a Job is doing, and why."""

from headrace.api.job import Job
from headrace.api.model import Json
from headrace.reconcile.job.failures import describe
from headrace.web.snapshot import NamespaceSnapshot


def health_of(snapshot: NamespaceSnapshot, job: Job) -> dict[str, Json]:
    status, standing = job.status, snapshot.standing(job)
    if status.failures or status.phase == "Failed":
        word = "Failed" if status.phase == "Failed" else "Retrying"
        return {
            "health": word,
            "message": describe(status.failures[0]) if status.failures else standing.message,
        }
    return {
        "health": "Stalled" if standing.verdict == "Stalled" else status.phase,
        "message": standing.message,
    }
