"""The options of `singer.read` and `singer.write`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from headrace.api.job import Guarantee
from headrace.api.model import Json, ObjectName, TimeLimit
from headrace.plugin.config import (
    Column,
    Connections,
    Dataset,
    DestinationConfig,
    FieldName,
    Options,
    OriginConfig,
    StageConfig,
    WriteMode,
)
from headrace.plugin.contract import Scan, Write
from headrace.sql.fields import require_distinct
from headrace.sql.metadata import OP, TABLE, UNCHANGED, MetadataField
from headrace.stages.database.read_options import Method, matches

if TYPE_CHECKING:
    from headrace.plugin.context import Context
    from headrace.plugin.destination import Destination
    from headrace.plugin.origin import Origin
    from headrace.plugin.tables import TableInfo

Word = Annotated[str, Field(pattern=r"^[^\x00]+$")]


class SingerStage(StageConfig):
    command: Word = Field(description="The program: a name on PATH, or a path.")
    args: list[Word] = Field(default=[], description="Arguments to put before --config. Never secrets.")
    settings: dict[str, Json] = Field(default={}, description="What its config file holds, besides secrets.")
    connection: ObjectName | None = Field(
        default=None, description="A generic Connection, whose config and secrets join the settings."
    )
    idle_timeout: TimeLimit = Field(
        default="1h", description="How long it may make no progress before it counts as hung."
    )
    log: Literal["Redacted", "Discard"] = Field(
        default="Redacted", description="Whether its stderr joins the engine's log, without the secrets."
    )

    @property
    def program(self) -> str:
        return PurePosixPath(self.command).name

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        return {self.connection: ("generic",)} if self.connection else {}

    def guarantee(self) -> Guarantee:
        return "AtLeastOnce"

    def _system(self) -> str:
        """One program serves many accounts, and only the Connection tells them apart."""
        return "/".join(filter(None, [f"singer://{self.program}", self.connection]))

    def _dataset(self, stream: str, table: str | None) -> Dataset:
        return Dataset(f"{self._system()}/{stream}", self.connection, table=table)


class Stream(Options):
    name: Word = Field(description="Its tap_stream_id, or a pattern with * and ?.")
    method: Method | None = Field(
        default=None, description="By default the tap's choice, or Incremental with a replicationKey."
    )
    replication_key: FieldName | None = Field(default=None, description="Incremental: the field that rises.")
    keys: list[FieldName] = Field(default=[], description="What identifies a record. By default the tap's.")
    columns: list[FieldName] = Field(default=[], description="The fields to read. By default the tap's.")
    exclude_columns: list[FieldName] = Field(default=[], description="Fields to leave out.")
    column_types: list[Column] = Field(default=[], description="Types that override or add to its schema.")
    metadata: dict[str, Json] = Field(default={}, description="More for the stream's entry in the catalog.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.columns and self.exclude_columns:
            raise ValueError("give either columns or excludeColumns")
        if self.replication_key and self.method not in (None, "Incremental"):
            raise ValueError("a replicationKey goes only with the method Incremental")
        require_distinct(column.name for column in self.column_types)
        return self

    @property
    def is_pattern(self) -> bool:
        return any(mark in self.name for mark in "*?")

    def reads(self, field: str) -> bool:
        return field in self.columns if self.columns else field not in self.exclude_columns


class SingerRead(SingerStage, OriginConfig):
    """Runs a Singer tap. Each stream is a table, and the tap's STATE is kept in the Checkpoint."""

    streams: list[Stream] = Field(default=[], description="The streams to read. By default all.")
    catalog: Literal["Catalog", "Properties", "None"] = Field(
        default="Catalog", description="The tap's flag for a catalog. None: it has no --discover."
    )
    initial_state: dict[str, Json] | None = Field(
        default=None, description="The STATE to start from while the Job has none, such as another runner's."
    )
    apply_deletes: bool | None = Field(
        default=None, description="Whether _sdc_deleted_at makes a record a delete. By default with LogBased."
    )
    flatten_depth: int = Field(
        default=0, ge=0, le=32, description="How many levels of objects become fields, such as via__channel."
    )
    follow: bool = Field(default=False, description="Run the tap again and again.")
    poll_interval: TimeLimit = Field(default="5m", description="How long follow rests between two runs.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct(stream.name for stream in self.streams)
        if self.follow and self.read == "All":
            raise ValueError("follow never ends a run, so it cannot go with read: All")
        return self

    def entry_for(self, stream: str) -> Stream | None:
        """None if it is not to be read. An exact name outranks patterns, and an earlier a later."""
        entries = sorted(self.streams or [Stream(name="*")], key=lambda each: each.is_pattern)
        return next((each for each in entries if matches(each.name, stream)), None)

    def changelog(self) -> bool:
        if self.apply_deletes is None:
            return any(stream.method == "LogBased" for stream in self.streams)
        return self.apply_deletes

    def metadata_given(self) -> frozenset[str]:
        return frozenset({TABLE, OP, UNCHANGED} if self.changelog() else {TABLE})

    def continuous(self) -> bool:
        return self.follow

    def datasets(self, connections: Connections) -> list[Dataset]:
        entries = self.streams or [Stream(name="*")]
        return [self._dataset(each.name, None if each.is_pattern else each.name) for each in entries]

    def source(self, connections: Connections) -> str:
        """The tap as a whole, so that streams can come and go."""
        return f"singer://{self.program}"

    def can_read_again(self) -> bool:
        return True

    def table_names(self) -> list[str]:
        return [each.name for each in self.streams] or ["*"]

    def may_read(self, table: str | None) -> bool:
        return table is not None and self.entry_for(table) is not None

    def table_scan(self, table: str | None) -> Scan:
        if (stream := self.entry_for(table) if table else None) is None:
            return Scan(())
        # Flattening makes columns that no option names.
        if self.flatten_depth:
            return Scan(excluded=stream.exclude_columns)
        return Scan(
            stream.columns or None,
            excluded=stream.exclude_columns,
            types={column.name: column.type for column in stream.column_types},
            uses=[*stream.keys, *filter(None, [stream.replication_key])],
        )

    def loads_in_each_run(self, table: str) -> bool:
        stream = self.entry_for(table)
        return bool(stream and stream.method == "FullTable" and not self.follow)

    def open(self, context: Context) -> Origin:
        from headrace.stages.connectors.singer.origin import TapOrigin

        return TapOrigin(self, context)


class SingerWrite(SingerStage, DestinationConfig):
    """Sends records to a Singer target, at least once. Each table is a stream."""

    stream: Word | None = Field(
        default=None, description="The stream to write. By default the table's name, with - for its dot."
    )
    keys: list[FieldName] = Field(default=[], description="The key_properties. By default the table's key.")
    flush: Literal["Checkpoint", "Run"] = Field(
        default="Checkpoint", description="Whether the target is run once for each checkpoint, or each run."
    )
    echoes_state: bool = Field(
        default=True, description="Whether it must print the last STATE, besides ending with exit code 0."
    )
    activate_version: bool = Field(
        default=True, description="Whether to send ACTIVATE_VERSION after a whole table, and for a truncate."
    )
    include_metadata: list[MetadataField] = Field(default=[], description="The record metadata to write.")

    def stream_of(self, table: str | None) -> str | None:
        return self.stream or (table and table.replace(".", "-"))

    def datasets(self, connections: Connections) -> list[Dataset]:
        return self.datasets_fed(connections, [None])

    def datasets_fed(self, connections: Connections, tables: Sequence[str | None]) -> list[Dataset]:
        return [self._dataset(self.stream_of(table) or "*", table) for table in tables or [None]]

    def table_write(self, table: str | None) -> Write:
        return Write(keys=self.keys, keeps_types="Json")

    def refuses_changelog(self) -> str | None:
        return None

    def needs_whole_run(self) -> bool:
        return self.flush == "Run"

    def write_mode(self, table: TableInfo | None) -> WriteMode:
        if table and table.load and self.activate_version:
            return "Load"
        return "Upsert" if self.keys or (table and table.keys) else "Append"

    def open(self, context: Context) -> Destination:
        from headrace.stages.connectors.singer.destination import TargetDestination

        return TargetDestination(self, context)
