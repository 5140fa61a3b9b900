"""Finds which source tables a plan copies to which targets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module

from headrace.api.errors import StageError
from headrace.api.installed import require_driver
from headrace.api.plan import PlannedStage
from headrace.engines.standard.branches import data_stages
from headrace.engines.standard.stage_factory import StageFactory
from headrace.operations.verify.results import TableResult
from headrace.plugin.config import DestinationConfig, OriginConfig
from headrace.sql.metadata import TABLE
from headrace.stages.database.comparing import AnyHashing, CannotJudgeError, ComparedDatabase, HashingDatabase
from headrace.stages.database.options import DatabaseStage
from headrace.stages.database.read_options import DatabaseRead, SourceTable
from headrace.stages.database.write_options import DatabaseWrite, Placement
from headrace.stages.registry import config_of

# By the type of Connection: its driver, and its class in the module `comparing`.
_DATABASES = {
    "postgres": ("psycopg", "ComparedPostgres"),
    "mysql": ("pymysql", "ComparedMySql"),
    "snowflake": ("snowflake.connector", "ComparedSnowflake"),
}
_KEEP_NOTHING = ("log", "discard", "finish", "alert")


@dataclass(frozen=True)
class Replica:
    # The origin, the destination, and the stages that lie between them.
    path: Sequence[PlannedStage]
    read: DatabaseRead
    write: DatabaseWrite
    name: str
    entry: SourceTable
    placement: Placement
    source: AnyHashing
    target: ComparedDatabase
    # The same for all that write one table.
    dataset: str

    @property
    def scope(self) -> dict[str, str]:
        """The values that tell its rows from those of other writers."""
        is_merged = TABLE in self.placement.keys and TABLE in self.write.include_metadata
        return self.placement.owned_scope | ({TABLE: self.name} if is_merged else {})

    def overlaps(self, other: "Replica") -> bool:
        is_apart = any(other.scope.get(name, value) != value for name, value in self.scope.items())
        return other is not self and other.dataset == self.dataset and not is_apart

    def unjudged(self, reason: str) -> TableResult:
        return _unjudged(self.name, str(self.placement), self.path[-1], reason)


def find_replicas(factory: StageFactory, cleanup: ExitStack) -> tuple[list[Replica], list[TableResult]]:
    """Each table with each destination that it may reach; and the origins and destinations that have none."""
    stages = data_stages(factory.stages)
    factory.catalog.wants_columns = True
    databases: dict[str, ComparedDatabase] = {}
    tables: dict[str, dict[str, SourceTable]] = {}

    def database(stage: PlannedStage, config: DatabaseStage) -> ComparedDatabase:
        if stage.name not in databases:
            kind = config.connection_type
            require_driver(_DATABASES[kind][0], kind)
            opener = getattr(
                import_module(f"headrace.stages.connectors.{kind}.comparing"), _DATABASES[kind][1]
            )
            databases[stage.name] = opener(factory.context(stage, config), config.connection)
            cleanup.callback(databases[stage.name].close)
        return databases[stage.name]

    replicas, unjudged = [], []
    for path in paths(stages):
        origin, destination = path[0], path[-1]
        read, write = config_of(origin), config_of(destination)
        try:
            if not (isinstance(read, DatabaseRead) and read.connection_type in _DATABASES):
                raise CannotJudgeError(f"a {origin.type} stage reads no table")
            if not (isinstance(write, DatabaseWrite) and write.connection_type in _DATABASES):
                raise CannotJudgeError(f"a {destination.type} stage writes no table")
            source, target = database(origin, read), database(destination, write)
            if not isinstance(source, HashingDatabase):
                raise CannotJudgeError("only PostgreSQL and MySQL sources can be compared")
            if origin.name not in tables:
                tables[origin.name] = source.tables(read)
            connection = write.database({write.connection: factory.connection(write.connection).config})
            for name, entry in tables[origin.name].items():
                placement = write.placement(name)
                dataset = connection.dataset(str(placement))
                replicas.append(Replica(path, read, write, name, entry, placement, source, target, dataset))
        except (CannotJudgeError, StageError) as error:
            unjudged.append(_unjudged(origin.name, destination.name, destination, str(error)))
    return replicas, unjudged


def paths(stages: Sequence[PlannedStage]) -> Iterator[list[PlannedStage]]:
    """From each origin to each destination that keeps its records, with only the lanes between the two."""
    above: defaultdict[str, set[str]] = defaultdict(set)
    for stage in stages:
        above[stage.name] = {stage.name}.union(
            *(above[lane.stage] for lane in stage.inputs if lane.carries_data)
        )
    origins = [each for each in stages if isinstance(config_of(each), OriginConfig)]
    for last in stages:
        if last.type in _KEEP_NOTHING or not isinstance(config_of(last), DestinationConfig):
            continue
        for origin in (each for each in origins if each.name in above[last.name]):
            names = {name for name in above[last.name] if origin.name in above[name]}
            yield [
                each.but(inputs=[lane for lane in each.inputs if lane.carries_data and lane.stage in names])
                for each in stages
                if each.name in names
            ]


def _unjudged(source: str, target: str, destination: PlannedStage, reason: str) -> TableResult:
    return TableResult(
        source=source, target=target, destination=destination.name, verdict="CannotJudge", reason=reason
    )
