"""A stage type's options, and all that follows from them without running anything.

One class per type declares the options as fields, answers the static questions, and opens the
running stage. The operator imports these classes, so a module that defines one imports neither
Arrow nor a driver at its top: `open` does.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import UnionType
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self, TypeVar

from pydantic import ConfigDict, Field, model_validator

from headrace.api.errors import StageError
from headrace.api.job import Guarantee, Port
from headrace.api.model import Duration, Json, Model, digest
from headrace.api.plan import BY_OPTIONS, EVENTS, MAIN
from headrace.plugin.contract import Layout, Scan, Write
from headrace.plugin.processor import Processor, StepsProcessor
from headrace.plugin.tables import Fields
from headrace.sql import relational
from headrace.sql.flow import ColumnFlow
from headrace.sql.metadata import METADATA_FIELDS
from headrace.sql.plan_flows import flow_of, flows_of, join_flows, looked_up_flow
from headrace.sql.requirements import Requirement
from headrace.sql.state import ONLY_NEW_RECORDS, Needs, StateTerm, needs_of
from headrace.sql.steps import Step

if TYPE_CHECKING:
    from headrace.plugin.context import Context, OpenConnection
    from headrace.plugin.destination import Destination
    from headrace.plugin.origin import Origin
    from headrace.plugin.probe import Check, Found
    from headrace.plugin.tables import TableInfo

# The formats tell validation what to check, and where a parameter is bound instead of spliced in.
Expression = Annotated[str, Field(min_length=1, json_schema_extra={"format": "sql-expression"})]
AggregateExpression = Annotated[str, Field(min_length=1, json_schema_extra={"format": "sql-aggregate"})]
SqlQuery = Annotated[str, Field(min_length=1, json_schema_extra={"format": "sql-query"})]
SqlType = Annotated[str, Field(min_length=1, json_schema_extra={"format": "sql-type"})]
FieldName = Annotated[str, Field(min_length=1)]
# Replace: a run's records take the place of the output. Load: those of one table's load do. Unstated: it
# appends, though its options could say otherwise and do not.
WriteMode = Literal["Replace", "Load", "Upsert", "Append", "Unstated"]
_Operation = TypeVar("_Operation")


class Options(Model):
    """Options that users write: an unknown one is an error."""

    model_config = ConfigDict(extra="forbid")


class Column(Options):
    name: FieldName = Field(description="The field.")
    type: SqlType = Field(description="Its DuckDB type.")


class ComputedField(Options):
    name: FieldName = Field(description="The field to add or replace.")
    expr: Expression = Field(description="A SQL expression. It sees the fields computed before it.")

    def operation(self) -> relational.Compute:
        return relational.Compute(self.name, self.expr)


class EventTime(Options):
    """When each record happened. With neither field nor expr, that is when it is read."""

    field: FieldName | None = Field(default=None, description="A timestamp, or ISO 8601 text.")
    expr: Expression | None = Field(default=None, description="In place of field: SQL, such as epoch_ms(ts).")
    lateness: Duration = Field(
        default="0s", description="A record further than this behind the latest before it is an error."
    )
    idle_after: Duration | None = Field(
        default=None, description="After this long without a record, its time goes on with the clock."
    )
    max_ahead: Duration | None = Field(
        default=None, description="A record further than this ahead of the clock is an error. By default 1d."
    )

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.field and self.expr:
            raise ValueError("give field or expr, not both")
        return self


class ConnectionConfig(Options):
    """The `config` of one type of Connection."""

    # The keys that `secrets` may have. None allows any.
    secret_options: ClassVar[tuple[str, ...] | None] = ()

    @abstractmethod
    def address(self) -> str:
        """The system's normalised address, such as `volume://lake` or `postgres://db:5432`."""

    def secrets_problem(self, given: Collection[str]) -> str | None:
        """What is wrong with having exactly these secret options beside this config."""
        return None

    def implied_options(self, given: Collection[str]) -> dict[str, Json]:
        """For a task's variables: the options whose defaults depend on which secret options are given."""
        return {}

    def check(self, connection: OpenConnection) -> Iterable[Check]:
        """Tries the system, for `headrace check`. A StageError counts as a last, failed check."""
        return ()

    def discover(self, connection: OpenConnection, pattern: str | None) -> Iterable[Found] | None:
        """What there is to read, for `headrace discover`. None if this type cannot tell."""
        return None

    def site(self) -> str | None:
        """What tells apart systems with one address, such as the server of a bucket that is not Amazon's."""
        return None


Connections = Mapping[str, ConnectionConfig]


@dataclass(frozen=True)
class Dataset:
    """Something outside the pipeline that a stage reads or writes."""

    # Its OpenLineage name, such as `volume://lake/orders`.
    id: str
    connection: str | None = None
    # For a reader of files: the glob below `id` that it matches.
    pattern: str | None = None
    # A path on the engine's own disk, which no other Job can see.
    pod_local: bool = False
    # Where one stage reads or writes many: the `_hr_table` of the records that belong to this one.
    table: str | None = None
    # None where the system itself decides how records are stored, as a database does.
    layout: Layout | None = None


class StageConfig(Options, ABC):
    """Each default claims the least, so that a type which says nothing is never trusted by mistake."""

    def lanes(self) -> tuple[str, ...]:
        """Its output lanes, besides `errors`."""
        return (MAIN,)

    def optional_lanes(self) -> tuple[str, ...]:
        """Those of its lanes that need no reader."""
        return (EVENTS,)

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        """The Connections that it uses, each with the types that it may have."""
        return {}

    def datasets(self, connections: Connections) -> list[Dataset]:
        """What an origin reads, or a destination writes."""
        return []

    def column_flow(self) -> ColumnFlow | None:
        """None if it cannot be known."""
        return None

    def guarantee(self) -> Guarantee:
        """What becomes of records after a crash. A Job has the weakest of its stages'."""
        return "BestEffort"

    def _overrides(self, method: Callable[..., object]) -> bool:
        return getattr(type(self), method.__name__) is not method

    def refuses_changelog(self) -> str | None:
        """Why it cannot take updates and deletes, if it cannot. See `headrace.plugin.tables`."""
        return ONLY_NEW_RECORDS

    def needs_whole_run(self) -> bool:
        """Whether its output waits for the end of the input. Such a run commits once, at its end."""
        return False

    def why_whole_run(self) -> str | None:
        """What about its options makes it wait, where that is not plain to see."""
        return None


class OriginConfig(StageConfig):
    read: Literal["New", "All"] = Field(
        default="New",
        description="Read what is new since the last run, or everything in each run. "
        "Stating New lets what is new replace an output, or be summed up alone.",
    )
    rate_limit: float | None = Field(
        default=None, gt=0, description="The most records a second, for each instance."
    )
    partitioned_by: list[FieldName] = Field(
        default=[],
        description="Fields whose values each occur in one split only. Keyed stages can scale on them.",
    )
    event_time: EventTime | None = Field(default=None, description="Sets _hr_time, which windows go by.")

    def metadata_given(self) -> frozenset[str]:
        """The record metadata that it can give, besides what `eventTime` adds. By default any."""
        return METADATA_FIELDS

    def problems(self, context: Context) -> Iterable[StageError] | None:
        """What a run would stop at, for `headrace check`. None if it cannot tell without one."""
        return None

    def changelog(self) -> bool:
        """Whether it emits updates and deletes."""
        return False

    def lanes(self) -> tuple[str, ...]:
        return (MAIN, EVENTS)

    def continuous(self) -> bool:
        return False

    def reads_everything(self) -> bool:
        """Whether each run delivers the records of earlier runs again."""
        return self.read == "All"

    def delivers_everything(self) -> bool:
        """Whether each run covers all of the source. One that keeps no offsets does, without being told."""
        return self.reads_everything()

    def can_read_again(self) -> bool:
        """Whether its source keeps what was read, which a queue does not."""
        return self.guarantee() == "ExactlyOnce"

    def reads_data_at_rest(self) -> bool:
        """Whether its source is files or tables, which give a new Job the same records again."""
        return False

    def sends_updates(self) -> bool:
        """Whether a record comes again, as a new one, each time that it changes."""
        return False

    def source_condition(self) -> str | None:
        """Stands for the options that choose its records, where an edit of them keeps the offsets."""
        return None

    def has_unstated_tombstones(self) -> bool:
        """Whether it may give deletes without values, and nobody has said that they are to be records."""
        return False

    def states_read(self) -> bool:
        return "read" in self.model_fields_set

    def ports(self) -> list[Port]:
        """What it listens on."""
        return []

    def table_scan(self, table: str | None) -> Scan | None:
        """What it takes from one table, or from records of none. None if that cannot be known."""
        columns = self.declared_columns() if self._overrides(OriginConfig.declared_columns) else None
        return None if columns is None else scan_of(columns)

    def declared_columns(self) -> list[Column] | None:
        """Its output fields, if they are known to be exactly these."""
        scan = self.table_scan(None) if self._overrides(OriginConfig.table_scan) else None
        declared = scan.declared() if scan else None
        return [Column(name=name, type=type_) for name, type_ in declared.items()] if declared else None

    def column_flow(self) -> ColumnFlow | None:
        """What holds for all its tables."""
        tables: Sequence[str | None] = self.table_names() or [None]
        flows = [self._scanned(table) for table in tables]
        if len(flows) == 1:
            return flows[0]
        return ColumnFlow() if all(flows) else None

    def table_names(self) -> list[str]:
        """The names or patterns of the tables that it reads, if its options list them."""
        return []

    def may_read(self, table: str | None) -> bool:
        return True

    def table_flow(self, table: str | None) -> ColumnFlow | None:
        """The `column_flow` of one table."""
        return self.column_flow() if self._overrides(OriginConfig.column_flow) else self._scanned(table)

    def _scanned(self, table: str | None) -> ColumnFlow | None:
        if (scan := self.table_scan(table)) is None:
            return None
        needed = [Requirement(name) for name in self.partitioned_by]
        if time := self.event_time:
            needed += [Requirement(time.field, "Time")] if time.field else []
            needed += [Requirement(time.expr, "Expression")] if time.expr else []
        flow = scan.flow()
        return replace(flow, requirements=[*flow.requirements, *needed]) if needed else flow

    def table_query(self, table: str | None) -> str | None:
        """For a table without a flow: the text that decides its fields. None stands for all the options."""
        return None

    def loads_in_each_run(self, table: str) -> bool:
        """Whether each run brings a load that replaces the table."""
        return False

    def source(self, connections: Connections) -> str:
        """What its offsets refer to. When this changes, they are orphaned."""
        if datasets := self.datasets(connections):
            return " ".join(sorted(dataset.id for dataset in datasets))
        # Any option of its own may choose what it reads.
        own = self.model_dump(mode="json", exclude=set(OriginConfig.model_fields), exclude_defaults=True)
        return BY_OPTIONS + digest(own)[-8:]

    @abstractmethod
    def open(self, context: Context) -> Origin: ...


def scan_of(columns: Sequence[Column] | None, types: Sequence[Column] = ()) -> Scan:
    """From the usual options: exactly these columns or, without any, the types of some."""
    names = None if columns is None else [each.name for each in columns]
    return Scan(names, types={each.name: each.type for each in columns or types})


class ProcessorConfig(StageConfig):
    """A stage between an origin and a destination.

    It gives a `relational_plan`, and every other method follows from that. One whose work no plan can express
    overrides `open` instead, and is then taken to be unknown in all that it does not declare by hand.
    """

    def relational_plan(self) -> relational.Plan | None:
        """What it does, as operations of `headrace.plugin.relational`."""
        return None

    def _needs(self) -> Needs:
        return Needs() if (plan := self.relational_plan()) is None else needs_of(plan)

    def lanes(self) -> tuple[str, ...]:
        return self._needs().lanes

    def optional_lanes(self) -> tuple[str, ...]:
        return self._needs().optional_lanes

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        masks = (each for each in self.relational_plan() or () if isinstance(each, relational.Mask))
        return {each.connection: ("generic",) for each in masks if each.connection}

    def column_flow(self) -> ColumnFlow | None:
        plan = self.relational_plan()
        if plan and isinstance(plan[0], relational.Query) and len(inputs := self.named_inputs() or ()) == 1:
            return (self.input_flows(inputs) or {}).get(inputs[0])
        return None if plan is None else flow_of(plan)

    def table_flows(self, table: str | None) -> list[ColumnFlow | None]:
        """What it does to the records of one table, or of none, in parts that follow one another."""
        plan = self.relational_plan()
        if plan is None or not relational.is_per_record(plan):
            return [self.column_flow()]
        return flows_of(relational.for_table(plan, table))

    def input_flows(self, lanes: Sequence[str]) -> Mapping[str, ColumnFlow] | None:
        """For a stage that tells its inputs apart, as a join does: what comes of each, by the lane's name.

        The output has the fields of all these flows side by side. A field that may come from any of several
        inputs is in the flow of each. With None, `column_flow` applies to the union of the inputs.
        """
        match self.relational_plan():
            case [relational.Join() as join]:
                return join_flows(join, lanes)
            case [relational.Query(text)]:
                from headrace.plugin.select_flows import query_flows

                return query_flows(text, tuple(lanes))
        return None

    def dataset_flow(self) -> ColumnFlow | None:
        """For a stage that reads `datasets` beside its input, as a lookup does: what it adds from those."""
        plan = self.relational_plan()
        return looked_up_flow(plan[0]) if plan and isinstance(plan[0], relational.Lookup) else None

    def dataset_scan(self) -> Scan:
        """What it takes from those datasets, before `dataset_flow`."""
        return Scan()

    def guarantee(self) -> Guarantee:
        """The engine checkpoints all the state of what it runs itself."""
        return "ExactlyOnce" if self.is_per_record() or self.relational_plan() else "BestEffort"

    def refuses_changelog(self) -> str | None:
        return self._needs().refuses_changelog

    def needs_whole_run(self) -> bool:
        return self._needs().why_whole_run is not None

    def why_whole_run(self) -> str | None:
        return self._needs().why_whole_run

    def keys(self) -> tuple[str, ...] | None:
        """The fields by which records must meet in one instance. None if records are independent."""
        return self._needs().keys

    def named_inputs(self) -> tuple[str, ...] | None:
        """The inputs that its options name, if it tells them apart. They must be exactly its inputs."""
        return self._needs().named_inputs

    def metadata_kept(self, entering: frozenset[str]) -> frozenset[str]:
        """Which of its input's record metadata its output can have."""
        return entering if (kept := self._needs().metadata) is None else entering & kept

    def uses_time(self) -> bool:
        """Whether it needs `_hr_time` on each record, and watermarks."""
        return self._needs().uses_time

    def lists_children(self) -> bool:
        """Whether it gives all that belongs to a record each time that it gets a version of that record."""
        return False

    def state_layout(self) -> str | None:
        """A few words on what its snapshots depend on, if it has any. A change orphans those."""
        return self._needs().layout

    def state_terms(self, parameters: Mapping[str, Json]) -> Mapping[str, StateTerm]:
        """What else decides which records its snapshots hold, each under a few words for a message."""
        from headrace.sql.queries.terms import terms_of

        return terms_of(self.relational_plan() or (), parameters)

    def remembered_fields(self) -> Sequence[str] | None:
        """If its snapshots hold no records, the fields that they are made from. An empty list is all."""
        return self._needs().remembered_fields

    def is_per_record(self) -> bool:
        """Whether it treats each record alone, and so can be fused with its neighbours."""
        return (plan := self.relational_plan()) is not None and relational.is_per_record(plan)

    def open(self, context: Context) -> Processor:
        from headrace.plugin.steps import PlanProcessor

        plan = self.relational_plan()
        assert plan is not None, "a processor defines relational_plan or open"
        return PlanProcessor(plan, context)


class WindowedConfig(ProcessorConfig):
    """A stage whose results may wait for the watermark."""

    close_at_end: bool = Field(
        default=False,
        description="Each run's input is complete, so the end of a run closes all windows and joins.",
    )


class StepsConfig(ProcessorConfig):
    """A processor on single records whose SQL depends on their fields, so that it writes its own steps."""

    def refuses_changelog(self) -> str | None:
        return None

    def is_per_record(self) -> bool:
        return True

    @abstractmethod
    def steps(self, fields: Fields, context: Context) -> Sequence[Step]: ...

    def open(self, context: Context) -> Processor:
        return StepsProcessor(lambda fields: self.steps(fields, context))


def plan_in(config: StageConfig | None) -> relational.Plan:
    """Empty for a stage that has no relational plan."""
    return (config.relational_plan() or ()) if isinstance(config, ProcessorConfig) else ()


def operations_in(config: StageConfig | None, kind: type[_Operation]) -> list[_Operation]:
    """Rules go by these and not by a stage's type, so that they also hold for types yet to be written."""
    return [each for each in plan_in(config) if isinstance(each, kind)]


def does_only(config: StageConfig | None, kinds: type | UnionType) -> bool:
    return bool(plan := plan_in(config)) and all(isinstance(each, kinds) for each in plan)


class DestinationConfig(StageConfig):
    def lanes(self) -> tuple[str, ...]:
        return ()

    def datasets_fed(self, connections: Connections, tables: Sequence[str | None]) -> list[Dataset]:
        """What it writes when the origins above it read these tables. None is a table of unknown name."""
        return self.datasets(connections)

    def table_write(self, table: str | None) -> Write | None:
        """What it does with the records of one table, or of none. With None, it may use any field."""
        return None

    def column_flow(self) -> ColumnFlow | None:
        return None if (write := self.table_write(None)) is None else write.flow()

    def table_flow(self, table: str | None) -> ColumnFlow | None:
        """The `column_flow` of one table."""
        if self._overrides(DestinationConfig.column_flow):
            return self.column_flow()
        return None if (write := self.table_write(table)) is None else write.flow()

    def write_mode(self, table: TableInfo | None) -> WriteMode:
        """What it does with the records of this table, or of none. The engine judges each run by this."""
        return "Replace" if self.needs_whole_run() else "Append"

    def upserts(self, table: TableInfo | None = None) -> bool:
        """Whether it keeps one row for each of this table's keys; with None, whether it may.

        Such a destination keeps the values that a batch says are `absent`, and is given deletes for the
        rows that stop matching a filter.
        """
        return False

    def takes_tombstones(self) -> bool:
        """Whether a message without a value means no record of NULLs to it."""
        return False

    def acts_after_run(self) -> bool:
        """Whether it has a `Destination.after_run`."""
        return False

    def ends_run(self) -> bool:
        """Whether it may set `Context.finishing`."""
        return False

    def single_writer(self) -> str | None:
        """Why only one instance may write to it, if that is so."""
        replaces = self.write_mode(None) == "Replace"
        return "it replaces its output, so instances would remove each other's records" if replaces else None

    @abstractmethod
    def open(self, context: Context) -> Destination: ...
