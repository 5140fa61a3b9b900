"""The options of a stage that writes tables, and where they send each table's records."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import ClassVar, Literal, Self

from pydantic import Field, StrictInt, model_validator

from headrace.api.errors import StageError
from headrace.api.job import Guarantee
from headrace.plugin.config import Connections, Dataset, DestinationConfig, Options, WriteMode
from headrace.plugin.contract import Write
from headrace.plugin.tables import TableInfo
from headrace.sql.fields import require_distinct
from headrace.sql.metadata import TABLE, MetadataField
from headrace.stages.database.options import DatabaseStage, Name
from headrace.stages.database.owners import Action

Mode = Literal["Append", "Upsert", "Replace"]
DELETED_AT = "_sdc_deleted_at"
STAGING_TIMES = ("_sdc_extracted_at", "_sdc_batched_at")


class ScopeColumn(Options):
    name: Name = Field(description="The column.")
    value: Name | StrictInt = Field(description="Its value in each row: text, a whole number or a date.")


class _Placing(Options):
    schema_name: Name | None = Field(
        default=None,
        alias="schema",
        description="The schema to write into. By default the source's, or a mysql Connection's database.",
    )
    table: Name | None = Field(default=None, description="The table to write. By default the source's name.")
    keys: list[Name] = Field(default=[], description="What identifies a row. By default the source's key.")
    scope: list[ScopeColumn] = Field(
        default=[],
        description="Constant columns that join the key, and bound all that is replaced or deleted.",
    )
    indexes: list[list[Name]] = Field(default=[], description="The columns of each index to make.")
    grant_select: list[Name] = Field(default=[], description="Roles that may read what is written.")


class TableMapping(_Placing):
    source: Name = Field(description="A source table, or a pattern such as sales.*. The first match counts.")


@dataclass(frozen=True)
class Placement:
    # None: the Connection's default.
    schema: str | None
    table: str
    keys: tuple[str, ...]
    indexes: tuple[tuple[str, ...], ...]
    grant_select: tuple[str, ...]
    scope: tuple[tuple[str, str | int], ...] = ()

    @property
    def owned_scope(self) -> dict[str, str]:
        return {name.lower(): str(value) for name, value in self.scope}

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}" if self.schema else self.table


class DatabaseWrite(_Placing, DatabaseStage, DestinationConfig):
    keeps_source_schema: ClassVar[bool] = True

    mode: Mode | None = Field(
        default=None,
        description="By default a FullTable load replaces, rows with keys are upserted, and others appended.",
    )
    tables: list[TableMapping] = Field(default=[], description="Other options for some source tables.")
    deletes: Literal["Hard", "Soft"] = Field(
        default="Hard", description="Whether a deleted row goes, or stays with _sdc_deleted_at set."
    )
    sdc_columns: bool = Field(
        default=False, description="Add _sdc_extracted_at, _sdc_batched_at and _sdc_deleted_at."
    )
    include_metadata: list[MetadataField] = Field(default=[], description="The record metadata to write.")
    drift: Literal["Follow", "Fail"] = Field(
        default="Follow", description="Whether a new or retyped field changes the table, or fails the run."
    )
    take_over_from: list[Name] = Field(
        default=[], description="Jobs whose output this one takes over, as after a rename."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        placings: list[_Placing] = [self, *self.tables]
        if any(not columns for each in placings for columns in each.indexes):
            raise ValueError("an index needs at least one column")
        for each in placings:
            require_distinct(column.name for column in each.scope)
        if self.deletes == "Soft" and self.mode in ("Append", "Replace"):
            raise ValueError(f"mode {self.mode} applies no deletes, so it cannot go with deletes: Soft")
        return self

    def placement(self, source: str | None) -> Placement:
        """Where the records of a source table go. `source` is None for records of no table."""
        mappings = (each for each in self.tables if source and _names(each.source, source))
        mapping = next(mappings, _Placing())
        source_schema, source_table = _split(source or "")
        schema, table = _split(mapping.table or self.table or "")
        if not (table or source_table):
            raise StageError("these records are of no table, so the option table is needed", reason="NoTable")
        inherited = source_schema if self.keeps_source_schema and not table else None
        return Placement(
            schema or mapping.schema_name or self.schema_name or inherited,
            table or source_table,
            tuple(mapping.keys or self.keys),
            tuple(map(tuple, mapping.indexes or self.indexes)),
            tuple(mapping.grant_select or self.grant_select),
            tuple((each.name, each.value) for each in mapping.scope or self.scope),
        )

    def datasets(self, connections: Connections) -> list[Dataset]:
        return self.datasets_fed(connections, [None])

    def datasets_fed(self, connections: Connections, tables: Sequence[str | None]) -> list[Dataset]:
        sources = [each for table in tables or [None] for each in self._sources(table)]
        found = (self.dataset(connections, str(self.placement(name)), table) for name, table in sources)
        return list(dict.fromkeys(found))

    def _sources(self, table: str | None) -> list[tuple[str, str | None]]:
        return [(table, table)] if table else [(name, None) for name in (*self._mapped(), "*.*")]

    def _mapped(self) -> list[str]:
        return [each.source for each in self.tables]

    def table_write(self, table: str | None) -> Write:
        placement = self.placement(table) if table else None
        scope = [name for name, _ in placement.scope] if placement else [each.name for each in self.scope]
        return Write(keys=placement.keys if placement else self.keys, added=[*scope, *self._sdc_names()])

    def _sdc_names(self) -> list[str]:
        if self.sdc_columns:
            return [*STAGING_TIMES, DELETED_AT]
        return [DELETED_AT] if self.deletes == "Soft" else []

    def guarantee(self) -> Guarantee:
        return "ExactlyOnce"

    def action(self, placement: Placement, source_keys: Sequence[str], *, is_keyed: bool) -> Action:
        """How it writes rows that it does not clear first. See `owners`."""
        if not is_keyed:
            return "Append"
        stated = {name.lower() for name in placement.keys}
        is_own_key = not source_keys or (stated and stated != {name.lower() for name in source_keys})
        return "Merge" if self.mode == "Upsert" and is_own_key else "Upsert"

    def needs_whole_run(self) -> bool:
        return self.mode == "Replace"

    def write_mode(self, table: TableInfo | None) -> WriteMode:
        if self.mode:
            return self.mode
        if table and table.load:
            return "Load"
        if table is None:
            return "Upsert" if self.keys else "Unstated"
        return "Upsert" if table.keys or self.placement(table.name).keys else "Unstated"

    def upserts(self, table: TableInfo | None = None) -> bool:
        own = self.placement(table.name).keys if table else ()
        is_same_key = not (table and own) or {*map(str.lower, own)} - {TABLE} == {*map(str.lower, table.keys)}
        return self.mode in (None, "Upsert") and is_same_key

    def refuses_changelog(self) -> str | None:
        if self.mode == "Replace":
            return "mode Replace takes only whole tables"
        if self.mode == "Append" and "_hr_op" not in self.include_metadata:
            return "mode Append can only record them: put _hr_op in includeMetadata"
        return None

    def single_writer(self) -> str | None:
        return "in mode Replace, instances would remove each other's rows" if self.needs_whole_run() else None


def _names(pattern: str, source: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in (source, _split(source)[1]))


def _split(name: str) -> tuple[str | None, str]:
    schema, dot, table = name.partition(".")
    return (schema, table) if dot else (None, name)
