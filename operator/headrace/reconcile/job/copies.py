"""Jobs that run once for another Job, on Checkpoints of their own: a date of a backfill, or a replay."""

from datetime import datetime

from headrace.api.job import Job
from headrace.api.model import digest
from headrace.api.resource import Metadata


def copy_name(job: str, suffix: str) -> str:
    is_too_long = len(job + suffix) > 63
    return (job[: 63 - len(suffix) - 8] + digest(job)[-8:] if is_too_long else job) + suffix


def backfill_suffix(date: str, tick: datetime | None) -> str:
    """With a tick, for a Job that has a run for each."""
    return "-backfill-" + (f"{tick:%Y%m%d-%H%M}" if tick else date.replace("-", ""))


def one_off(job: Job, suffix: str, label: str) -> Job:
    """A copy that runs once, at once."""
    spec = job.spec.but(
        state="Running",
        instances=max(job.spec.instances, 1),
        schedule=None,
        after=[],
        run_token=None,
        reset_token=None,
    )
    # The Job's own labels would draw it into Topologies, and into git's pruning.
    name = copy_name(job.name, suffix)
    return Job(
        metadata=Metadata(name=name, namespace=job.metadata.namespace, labels={label: job.name}), spec=spec
    )
