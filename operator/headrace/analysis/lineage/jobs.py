"""Carries what each Job is known to write into the Jobs that read it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from headrace.analysis.discovery import (
    Access,
    Flow,
    Footprint,
    discover,
    footprint,
    job_names,
    task_footprint,
)
from headrace.analysis.graph import Graph, build_graph
from headrace.analysis.lineage.columns import Column, Columns, Mark, combined, either
from headrace.analysis.lineage.flows import StageTrace, Use
from headrace.analysis.lineage.pipelines import PipelineTrace, Tables, of_table
from headrace.analysis.lineage.tasks import trace_reads, written_by_task
from headrace.analysis.parameters import ANY_RUN, all_values
from headrace.api.connection import ConnectionSpec
from headrace.api.job import Job
from headrace.api.model import Json
from headrace.api.pipeline import PipelineSpec
from headrace.plugin.config import Dataset
from headrace.sql.metadata import metadata_asked

_NO_STAGES = PipelineSpec.model_construct(stages=[])


@dataclass(frozen=True)
class Deployment:
    """A Job with one version of its pipeline. That of a task has no stages."""

    job: Job
    pipeline: PipelineSpec
    connections: Mapping[str, ConnectionSpec]

    @classmethod
    def of_task(cls, job: Job, connections: Mapping[str, ConnectionSpec]) -> "Deployment":
        return cls(job, _NO_STAGES, connections)

    @property
    def subject(self) -> str:
        """What the name of a breaking change starts with."""
        return self.job.spec.pipeline_name or self.job.name

    @cached_property
    def footprint(self) -> Footprint:
        if self.job.spec.task:
            return task_footprint(self.job, self.connections)
        return footprint(self.job, self.pipeline, self.connections)

    @cached_property
    def resolved(self) -> tuple[Graph, Mapping[str, Json]]:
        """Its stages with the Job's parameters, and the values of those."""
        if self.job.spec.task:
            return build_graph(self.pipeline, {}), {}
        return _graph(self.pipeline.model_dump_json(), json.dumps(self.job.spec.parameters))


class Feed(NamedTuple):
    """One stage reads a System, and these stages write what it finds there."""

    reader: Access
    system: str
    writers: tuple[Access, ...]


@dataclass
class Lineage:
    flow: Flow
    feeds: list[Feed] = field(default_factory=list)
    # By Job and System.
    outputs: dict[tuple[str, str], Columns] = field(default_factory=dict)
    # By Job and destination stage, whether or not that has a dataset.
    destinations: dict[tuple[str, str], Columns] = field(default_factory=dict)
    stages: list[StageTrace] = field(default_factory=list)

    @property
    def uses(self) -> Iterator[Use]:
        return (use for stage in self.stages for use in stage.uses)


def connect(deployments: Iterable[Deployment]) -> Flow:
    return discover(each.footprint for each in deployments)


def trace(deployments: Mapping[str, Deployment], flow: Flow | None = None) -> Lineage:
    """A `flow` that is known already may have more Jobs than these."""
    lineage = Lineage(flow or connect(deployments.values()))
    lineage.feeds = list(feeds_in(lineage.flow))
    feeds: dict[str, list[Feed]] = {}
    for feed in lineage.feeds:
        feeds.setdefault(feed.reader.job, []).append(feed)
    writes: dict[str, dict[str, list[Access]]] = {}
    for system, writers in lineage.flow.writers.items():
        for each in writers:
            writes.setdefault(each.job, {}).setdefault(system, []).append(each)
    for nodes in lineage.flow.in_order():
        group = [name for name in job_names(nodes) if name in deployments]
        # Jobs that feed each other go round once more, so that the first too hears from the last.
        for name in group if len(group) > 1 else ():
            _trace_job(deployments[name], feeds.get(name, []), writes.get(name, {}), lineage)
        for name in group:
            lineage.stages += _trace_job(
                deployments[name], feeds.get(name, []), writes.get(name, {}), lineage
            )
    return lineage


def feeds_in(flow: Flow) -> Iterator[Feed]:
    for system, readers in flow.readers.items():
        for reader in readers:
            writers = (each for each in flow.writers.get(system, ()) if can_read(reader, each))
            yield Feed(reader, system, tuple(writers))


def can_read(reader: Access, writer: Access) -> bool:
    """Within a folder that they share: `*.parquet` matches none of the files that are written as `*.csv`."""
    wanted, written = (_ending(each.dataset.pattern or "") for each in (reader, writer))
    return wanted.endswith(written) or written.endswith(wanted)


def _ending(pattern: str) -> str:
    return pattern[max(map(pattern.rfind, "*?]}")) + 1 :]


def _trace_job(
    deployment: Deployment, feeds: list[Feed], writes: Mapping[str, list[Access]], lineage: Lineage
) -> Iterable[StageTrace]:
    job, spec = deployment.job, deployment.pipeline
    if job.spec.task:
        found: dict[Dataset, list[Columns]] = {}
        for feed in feeds:
            found.setdefault(feed.reader.dataset, []).extend(_found(feed, lineage))
        lineage.outputs |= {(job.name, system): written_by_task(job.name, system) for system in writes}
        return trace_reads(job, deployment.connections, {key: combined(x) for key, x in found.items()})
    graph, values = deployment.resolved
    pipeline = PipelineTrace(job.name, graph, values, spec.error_records == "Full")
    written = pipeline.run(_read(feeds, lineage))
    lineage.destinations |= {(job.name, stage): of_table(tables, None) for stage, tables in written.items()}
    for system, accesses in writes.items():
        parts = [
            _with_metadata(_as_written(written.get(each.stage or "", {}), each), each, graph)
            for each in accesses
        ]
        lineage.outputs[job.name, system] = combined(parts)
    return pipeline.stages.values()


def _as_written(tables: Tables, access: Access) -> Columns:
    """Lines of plain text have no names, so a reader gets the records' only field as `text`."""
    columns, layout = of_table(tables, access.dataset.table), access.dataset.layout
    if layout is None or layout.format != "text":
        return columns
    line = either([each for each in columns.known.values() if each.present] or [columns.get("text")])
    return Columns({"text": replace(line, name="text", type="VARCHAR")})


def _with_metadata(columns: Columns, access: Access, graph: Graph) -> Columns:
    """A file's column `_hr_source` is the field `hr_source` to a reader. It is found, but not listed."""
    node, layout = graph.nodes.get(access.stage or ""), access.dataset.layout
    names = {each.removeprefix("_") for each in metadata_asked(node and node.config)}
    if not (names and layout and layout.ending):
        return columns
    made = Column.beginning(Mark("Made", access.job, access.stage or ""))
    return replace(
        columns, find=lambda name: made.called(name) if name.lower() in names else columns.get(name)
    )


def _read(feeds: list[Feed], lineage: Lineage) -> dict[str, Tables]:
    found: dict[str, dict[str | None, list[Columns]]] = {}
    for feed in feeds:
        tables = found.setdefault(feed.reader.stage or "", {})
        tables.setdefault(feed.reader.dataset.table, []).extend(_found(feed, lineage))
    return {stage: {table: combined(parts) for table, parts in each.items()} for stage, each in found.items()}


def _found(feed: Feed, lineage: Lineage) -> list[Columns]:
    reader, system, writers = feed
    jobs = sorted({each.job for each in writers if (each.job, system) in lineage.outputs})
    parts = [_as_read(lineage.outputs[job, system], Mark("Written", job, system)) for job in jobs]
    return parts or [Columns(others=Column.beginning(Mark("Source", reader.job, system)))]


def _as_read(output: Columns, written: Mark) -> Columns:
    def handed_over(column: Column, name: str) -> Column:
        mark = written._replace(name=name)
        return replace(column.marked(mark), unchanged_since=column.unchanged_since | {mark})

    return output.each(handed_over)


@lru_cache(maxsize=4096)
def _graph(pipeline: str, parameters: str) -> tuple[Graph, Mapping[str, Json]]:
    spec = PipelineSpec.model_validate_json(pipeline)
    values = all_values(spec, json.loads(parameters), ANY_RUN)
    return build_graph(spec, values), values
