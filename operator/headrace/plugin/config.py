"""A stage type's options, and all that follows from them without running anything.

One class per type declares the options as fields, answers the static questions, and opens the
running stage. The operator imports these classes, so a module that defines one imports neither
Arrow nor a driver at its top: `open` does.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from headrace.api.job import Guarantee, Port
from headrace.api.model import Duration, Json, Model
from headrace.api.plan import EVENTS, MAIN
from headrace.plugin.processor import Processor, StepsProcessor
from headrace.plugin.steps import Fields, Step
from headrace.sql.covers import Cover
from headrace.sql.metadata import METADATA_FIELDS

if TYPE_CHECKING:
    from headrace.api.errors import StageError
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
# Stored state suffices for a number that has not risen, a set that has not grown, and the same SQL.
StateTerm = float | frozenset[str] | str
# Replace: a run's records take the place of the output. Load: those of one table's load do. Unstated: it
# appends, though its options could say otherwise and do not.
WriteMode = Literal["Replace", "Load", "Upsert", "Append", "Unstated"]


class Options(Model):
    """Options that users write: an unknown one is an error."""

    model_config = ConfigDict(extra="forbid")


class Column(Options):
    name: FieldName = Field(description="The field.")
    type: SqlType = Field(description="Its DuckDB type.")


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


@dataclass(frozen=True)
class ColumnFlow:
    """How a stage's output fields follow from its input fields.

    An origin's input is the dataset that it reads, and a destination's output is the one that it writes.
    """

    # Each field that it sets, and the input fields which that is made from.
    assigned: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # Input fields that it reads for any purpose.
    used: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()
    # Whether input fields that are neither assigned nor dropped pass through.
    keeps_others: bool = True
    # Input fields whose values must not leave the engine.
    masked: frozenset[str] = frozenset()
    # Assigned fields that hold exactly the value of the one input field that they are made from.
    copied: frozenset[str] = frozenset()
    # Masked fields of which some values are left as they are.
    partly_masked: frozenset[str] = frozenset()
    # The DuckDB types that it gives to assigned fields, whatever they are made from.
    types: Mapping[str, str] = field(default_factory=dict)
    # Assigned fields and their SQL. With `keeps_others`, each sees those before it.
    formulas: Sequence[tuple[str, str]] = ()
    # Other SQL that it evaluates on its input.
    conditions: Sequence[str] = ()
    # Input fields from which it makes more fields, whose names only the data can tell.
    unpacked: frozenset[str] = frozenset()
    # Whether any input field may be read, and go into any assigned field, as in code.
    reads_any: bool = False
    # Which types survive in what a destination writes: all, those that JSON has, or none.
    keeps_types: Literal["All", "Json", "None"] = "All"
    # How much of each masked field is hidden, in order, if it says more than `partly_masked` does.
    covers: Sequence[Cover] = ()
    # Masked fields that are hashed without a key, so that a guessed value can be confirmed.
    hashed: frozenset[str] = frozenset()
    # For assigned fields without a formula, the options that decide their values.
    methods: Mapping[str, str] = field(default_factory=dict)

    def covers_in(self, table: str | None) -> list[Cover]:
        """Those that apply to the records of a table, or of none."""
        plain = (
            Cover(name, when="some" if name in self.partly_masked else None) for name in sorted(self.masked)
        )
        return [each for each in self.covers or plain if each.applies_to(table)]

    @classmethod
    def in_place(cls, fields: Iterable[str]) -> ColumnFlow:
        """Each of these fields is made from itself."""
        assigned = {name: frozenset({name}) for name in fields}
        return cls(assigned=assigned, used=frozenset(assigned))

    @classmethod
    def declaring(cls, columns: Iterable[Column], *, keeps_others: bool = True) -> ColumnFlow:
        """Each of these fields is converted to its type."""
        types = {column.name: column.type for column in columns}
        return replace(cls.in_place(types), types=types, keeps_others=keeps_others)


def fields_in(*expressions: str) -> frozenset[str]:
    from headrace.sql.expressions import referenced_fields

    return frozenset(name for expression in expressions for name in referenced_fields(expression))


def input_name(lane: str) -> str:
    """What a stage's options may call an input: case does not matter, and `_` may stand for `-`."""
    return lane.lower().replace("-", "_")


def require_distinct(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name.lower() in seen:
            raise ValueError(f"'{name}' is named twice")
        seen.add(name.lower())


class StageConfig(Options, ABC):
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
        return ColumnFlow()

    def guarantee(self) -> Guarantee:
        return "ExactlyOnce"

    def refuses_changelog(self) -> str | None:
        """Why it cannot take updates and deletes, if it cannot. See `headrace.plugin.tables`."""
        return "this type of stage takes only new records"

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
        return True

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

    def declared_columns(self) -> list[Column] | None:
        """Its output fields, if they are known to be exactly these."""
        return None

    def column_flow(self) -> ColumnFlow | None:
        columns = self.declared_columns()
        return ColumnFlow.declaring(columns or (), keeps_others=columns is None)

    def table_names(self) -> list[str]:
        """The names or patterns of the tables that it reads, if its options list them."""
        return []

    def may_read(self, table: str | None) -> bool:
        return True

    def table_flow(self, table: str | None) -> ColumnFlow | None:
        """The `column_flow` of one table."""
        return self.column_flow()

    def table_query(self, table: str | None) -> str | None:
        """For a table without a flow: the text that decides its fields. None stands for all the options."""
        return None

    def loads_in_each_run(self, table: str) -> bool:
        """Whether each run brings a load that replaces the table."""
        return False

    def source(self, connections: Connections) -> str:
        """What its offsets refer to. When this changes, they are orphaned."""
        return " ".join(sorted(dataset.id for dataset in self.datasets(connections)))

    @abstractmethod
    def open(self, context: Context) -> Origin: ...


class ProcessorConfig(StageConfig):
    def column_flow(self) -> ColumnFlow | None:
        return None

    def input_flows(self, lanes: Sequence[str]) -> Mapping[str, ColumnFlow] | None:
        """For a stage that tells its inputs apart, as a join does: what comes of each, by the lane's name.

        The output has the fields of all these flows side by side. A field that may come from any of several
        inputs is in the flow of each. With None, `column_flow` applies to the union of the inputs.
        """
        return None

    def dataset_flow(self) -> ColumnFlow | None:
        """For a stage that reads `datasets` beside its input, as a lookup does: what it adds from those."""
        return None

    def keys(self) -> tuple[str, ...] | None:
        """The fields by which records must meet in one instance. None if records are independent."""
        return None

    def named_inputs(self) -> tuple[str, ...] | None:
        """The inputs that its options name, if it tells them apart. They must be exactly its inputs."""
        return None

    def metadata_kept(self, entering: frozenset[str]) -> frozenset[str]:
        """Which of its input's record metadata its output can have."""
        return entering

    def uses_time(self) -> bool:
        """Whether it needs `_hr_time` on each record, and watermarks."""
        return False

    def state_layout(self) -> str | None:
        """A few words on what its snapshots depend on, if it has any. A change orphans those."""
        return None

    def state_terms(self, parameters: Mapping[str, Json]) -> Mapping[str, StateTerm]:
        """What else decides which records its snapshots hold, each under a few words for a message."""
        return {}

    def remembered_fields(self) -> Sequence[str] | None:
        """If its snapshots hold no records, the fields that they are made from. An empty list is all."""
        return None

    @abstractmethod
    def open(self, context: Context) -> Processor: ...


class StepsConfig(ProcessorConfig):
    """A processor that treats each record alone, and so can be fused with its neighbours."""

    def refuses_changelog(self) -> str | None:
        return None

    @abstractmethod
    def steps(self, fields: Fields, context: Context) -> Sequence[Step]: ...

    def open(self, context: Context) -> Processor:
        return StepsProcessor(lambda fields: self.steps(fields, context))


class DestinationConfig(StageConfig):
    def lanes(self) -> tuple[str, ...]:
        return ()

    def datasets_fed(self, connections: Connections, tables: Sequence[str | None]) -> list[Dataset]:
        """What it writes when the origins above it read these tables. None is a table of unknown name."""
        return self.datasets(connections)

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
        return None

    @abstractmethod
    def open(self, context: Context) -> Destination: ...
