"""What a task does with columns. Its manifest says which it needs, and nothing says what it writes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from headrace.analysis.discovery import TASK_STAGE, task_datasets
from headrace.analysis.lineage.columns import Column, Columns, Mark
from headrace.analysis.lineage.flows import StageTrace, Use
from headrace.api.connection import ConnectionSpec
from headrace.api.job import Job
from headrace.plugin.config import Dataset


@dataclass(frozen=True)
class TaskUse(Use):
    # The parts of the task that need the column, such as dbt models.
    used_by: tuple[str, ...] = ()


@dataclass
class TaskTrace(StageTrace):
    """One entry of a task's `reads`."""

    used_by: tuple[str, ...] = ()


def trace_reads(
    job: Job, connections: Mapping[str, ConnectionSpec], found: Mapping[Dataset, Columns]
) -> Iterator[TaskTrace]:
    assert job.spec.task
    for read in job.spec.task.reads:
        for columns in (found[each] for each in task_datasets(read, connections) if each in found):
            trace = TaskTrace(job.name, TASK_STAGE, {}, used_by=tuple(read.used_by))
            trace.uses += [
                TaskUse(job.name, TASK_STAGE, (columns.get(name),), used_by=tuple(users))
                for name, users in read.users_by_column().items()
            ]
            if not trace.uses:
                trace.swallowed.append(columns)
            yield trace


def written_by_task(job: str, system: str) -> Columns:
    """Taken on trust, like what no Job writes, so that a task weakens no check of the Jobs after it."""
    outside = Column.beginning(Mark("Source", job, system))
    return Columns(others=outside.marked(Mark("Opaque", job, TASK_STAGE)))
