"""What one Job reads and writes, once its parameters are applied."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from headrace.analysis.connections import resolve_connection
from headrace.analysis.discovery.addresses import locate, site_of
from headrace.analysis.graph import parse_lane
from headrace.analysis.parameters import ANY_RUN, all_values
from headrace.analysis.stages import find_stage_type, resolve_stage
from headrace.api.connection import ConnectionSpec
from headrace.api.job import Job
from headrace.api.model import Json
from headrace.api.pipeline import PipelineSpec, Stage
from headrace.api.plan import ERRORS
from headrace.api.task import TaskDataset, TaskRead
from headrace.plugin.config import ConnectionConfig, Dataset, DestinationConfig, StageConfig
from headrace.stages.database.options import DatabaseConnection
from headrace.stages.storage import paths

# A run's values stay placeholders, so that the graph is the same every day.
_EVERY_RUN = {name: f"${{{name}}}" for name in ANY_RUN}
# A task has no stages, and no stage has this name.
TASK_STAGE = ""


@dataclass(frozen=True)
class Access:
    """One stage's use of one dataset. A declared edge has no stage."""

    job: str
    stage: str | None
    dataset: Dataset
    writes: bool
    # Whether all that it writes comes from error lanes.
    errors_only: bool = False
    aliases: tuple[str, ...] = ()
    site: str = ""


@dataclass(frozen=True)
class Footprint:
    job: str
    pipeline: str
    version: int | None = None
    accesses: tuple[Access, ...] = ()
    # Why there may be more accesses than these.
    gaps: tuple[str, ...] = ()


def footprint(
    job: Job, pipeline: PipelineSpec, connections: Mapping[str, ConnectionSpec], version: int | None = None
) -> Footprint:
    """Never raises. It asks `connections` only for those that the Job uses."""
    values = all_values(pipeline, job.spec.parameters, {})
    error_fed = _fed_by_errors_only(pipeline)
    accesses: list[Access] = []
    gaps: list[str] = []
    # Origins come first, since what a destination writes may follow from the tables that they read.
    for stage in sorted(filter(_may_have_datasets, pipeline.stages), key=lambda each: bool(each.inputs)):
        config = _config(stage, values)
        if config is None:
            gaps.append(f"the stage '{stage.name}' is not valid with these parameters")
        elif isinstance(opened := _opened(config, connections), str):
            gaps.append(opened)
        else:
            writes = isinstance(config, DestinationConfig)
            for dataset in _datasets(config, opened, _tables_above(stage, pipeline, accesses)):
                via = dataset.connection
                aliases, site = (connections[via].aliases, site_of(opened[via].site())) if via else ([], "")
                errors_only = writes and stage.name in error_fed
                accesses.append(Access(job.name, stage.name, dataset, writes, errors_only, (*aliases,), site))
    return Footprint(job.name, job.spec.pipeline_name, version, tuple(accesses), tuple(dict.fromkeys(gaps)))


def task_footprint(job: Job, connections: Mapping[str, ConnectionSpec]) -> Footprint:
    """What a Job's task says that it reads and writes. Never raises."""
    task = job.spec.task
    assert task
    opened = {name: _valid(connections.get(name)) for name in task.connections}
    gaps = [f"the Connection '{name}' is missing or not valid" for name, each in opened.items() if not each]
    accesses = []
    for entry in (*task.reads, *task.writes):
        if config := opened[entry.connection]:
            writes, aliases = not isinstance(entry, TaskRead), tuple(connections[entry.connection].aliases)
            accesses += [
                Access(job.name, TASK_STAGE, each, writes, aliases=aliases, site=site_of(config.site()))
                for each in task_datasets(entry, connections)
            ]
    return Footprint(job.name, "", None, tuple(dict.fromkeys(accesses)), tuple(gaps))


def task_datasets(entry: TaskDataset, connections: Mapping[str, ConnectionSpec]) -> list[Dataset]:
    """A read that names only its Connection may read all of it. Such a write is nobody's writer."""
    via, is_read = entry.connection, isinstance(entry, TaskRead)
    config = _valid(connections.get(via))
    name = entry.path or ".".join(filter(None, (entry.schema_name, entry.table)))
    if config is None or not (name or is_read):
        return []
    if isinstance(config, DatabaseConnection):
        return [Dataset(config.dataset(name or "*.*"), via)]
    address = config.address()
    if locate(address).has_folders:
        found = paths.select(name or ".")
        return [Dataset(f"{address}/{found.folder}".removesuffix("/"), via, found.pattern)]
    # A URL that is a secret is known only by its Connection.
    address += via * address.endswith("://")
    return [Dataset(f"{address}/{name.strip('/') or '*'}", via)]


def _valid(spec: ConnectionSpec | None) -> ConnectionConfig | None:
    return _resolved(json.dumps(spec.dump())) if spec else None


def _datasets(
    config: StageConfig, connections: Mapping[str, ConnectionConfig], tables: list[str | None]
) -> list[Dataset]:
    if isinstance(config, DestinationConfig):
        return config.datasets_fed(connections, tables)
    return config.datasets(connections)


def _tables_above(stage: Stage, pipeline: PipelineSpec, accesses: list[Access]) -> list[str | None]:
    if not any(each.dataset.table for each in accesses):
        return [None]
    inputs = {each.name: list(map(parse_lane, each.inputs)) for each in pipeline.stages}
    above, waiting = set(), [stage.name]
    while waiting:
        above.add(name := waiting.pop())
        waiting += [lane.stage for lane in inputs.pop(name, []) if lane.name != ERRORS]
    tables = (each.dataset.table for each in accesses if each.stage in above and not each.writes)
    return list(dict.fromkeys(tables)) or [None]


def _may_have_datasets(stage: Stage) -> bool:
    kind = find_stage_type(stage.type)
    return not isinstance(kind, type) or kind.datasets is not StageConfig.datasets


def _config(stage: Stage, values: Mapping[str, Json]) -> StageConfig | None:
    # An option that cannot hold a placeholder's text, such as a date, gets the values of some run.
    attempts = (resolve_stage(0, stage, {**values, **of_run}).config for of_run in (_EVERY_RUN, ANY_RUN))
    return next(filter(None, attempts), None)


def _opened(
    config: StageConfig, connections: Mapping[str, ConnectionSpec]
) -> dict[str, ConnectionConfig] | str:
    """The stage's Connections, or what is wrong with one."""
    opened = {}
    for name, types in config.connections().items():
        spec = connections.get(name)
        if spec is None:
            return f"there is no Connection '{name}'"
        resolved = _valid(spec)
        if resolved is None or (types and spec.type not in types):
            return f"the Connection '{name}' is not valid, or is of the wrong type"
        opened[name] = resolved
    return opened


@lru_cache(maxsize=4096)
def _resolved(spec: str) -> ConnectionConfig | None:
    return resolve_connection(ConnectionSpec.model_validate_json(spec)).model


def _fed_by_errors_only(pipeline: PipelineSpec) -> set[str]:
    followers: dict[str, list[str]] = {}
    for stage in pipeline.stages:
        for lane in map(parse_lane, stage.inputs):
            if lane.carries_data:
                followers.setdefault(lane.stage, []).append(stage.name)
    unreached = {stage.name for stage in pipeline.stages}
    waiting = [stage.name for stage in pipeline.stages if not stage.inputs]
    while waiting:
        unreached.discard(name := waiting.pop())
        waiting += followers.pop(name, [])
    return unreached
