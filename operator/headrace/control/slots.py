"""The Jobs whose replication slots stand still, and so make a source keep its log.

The operator has no driver to ask the source with. But a slot moves only up to a stored checkpoint.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from headrace.api.checkpoint import CheckpointSpec
from headrace.api.job import Job

Why = Literal["Deleted", "Stopped", "Failing", "Finished", "Waiting"]


class IdleSlots(NamedTuple):
    why: Why
    since: datetime
    # What each origin says that it has left, and how to remove it.
    notes: list[str]


def idle_slots(job: Job | None, specs: Sequence[CheckpointSpec]) -> IdleSlots | None:
    """`specs` are those of the Job's Checkpoints, which outlive it."""
    states = [each.state for each in specs if each.state.left_behind and each.instance < each.instances]
    times = [each.time for each in states if each.time]
    if not times or (why := _why(job)) is None:
        return None
    return IdleSlots(why, min(times), [note for each in states for note in each.left_behind])


def _why(job: Job | None) -> Why | None:
    if job is None:
        return "Deleted"
    if job.spec.state == "Stopped":
        return "Stopped"
    if job.status.phase == "Failed" or any(each.count for each in job.status.failures):
        return "Failing"
    if job.status.phase == "Running":
        return None
    is_over = job.status.phase == "Succeeded" and not (job.spec.schedule or job.spec.after)
    return "Finished" if is_over else "Waiting"
