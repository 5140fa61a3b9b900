"""The options of `lookup`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from headrace.api.model import Json, ObjectName, TimeLimit
from headrace.plugin.config import Connections, Dataset, FieldName, Options, OriginConfig, ProcessorConfig
from headrace.plugin.context import Context
from headrace.plugin.contract import Scan
from headrace.sql import relational
from headrace.sql.fields import require_distinct
from headrace.stages.connectors.files.config import FilesRead
from headrace.stages.connectors.inline.config import Inline
from headrace.stages.database.options import Name, NativeSql
from headrace.stages.registry import CONNECTION_TYPES, connection_type, stage_type

if TYPE_CHECKING:
    from headrace.plugin.processor import Processor

_DATABASES = ("postgres", "mysql")


class LookupTable(Options):
    connection: ObjectName = Field(description="A postgres or mysql Connection.")
    name: Name = Field(description="The table or view.")
    where: NativeSql | None = Field(default=None, description="Which of its rows to read.")


class LookupKey(Options):
    field: FieldName = Field(description="A field of the record.")
    column: FieldName | None = Field(
        default=None, description="The column that must equal it, if its name is another."
    )

    @property
    def source(self) -> str:
        return self.column or self.field


class LookedUp(Options):
    name: FieldName = Field(description="The field to set.")
    column: FieldName | None = Field(
        default=None, description="The column that it gets, if its name is another."
    )
    default: str | bool | int | float | None = Field(
        default=None, description="Its value where no row matches."
    )

    @property
    def source(self) -> str:
        return self.column or self.name


class Lookup(ProcessorConfig):
    """Adds fields to each record from the matching row of a file, a database table or a list."""

    file: FilesRead | None = Field(
        default=None, description="Files to look in, with the options of files.read."
    )
    table: LookupTable | None = Field(default=None, description="A table to look in.")
    records: list[dict[str, Json]] | None = Field(default=None, description="Rows to look in, written here.")
    matched: list[LookupKey] = Field(alias="keys", min_length=1, description="What must be equal.")
    fields: list[LookedUp] = Field(
        default=[], description="The fields to set. By default each column that is not a key is added."
    )
    refresh: TimeLimit | None = Field(
        default=None, description="How old the cached rows may be. By default each engine reads them once."
    )
    on_missing: Literal["Pass", "Error", "Discard"] = Field(
        default="Pass", description="What becomes of a record that no row matches."
    )
    on_multiple: Literal["First", "All", "Error"] = Field(
        default="Error",
        description="Where several rows match: refuse if they differ, take the first, or emit each.",
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(each is not None for each in (self.file, self.table, self.records)) != 1:
            raise ValueError("give exactly one of file, table and records")
        if self.file and (self.file.follow or self.file.event_time or self.file.rate_limit):
            raise ValueError("file is read whole, so it takes no follow, eventTime or rateLimit; see refresh")
        require_distinct(each.name for each in self.fields)
        return self

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        if self.table:
            return {self.table.connection: _DATABASES}
        return self.file.connections() if self.file else {}

    def columns(self) -> list[str]:
        """Those that the options name."""
        named = [each.source for each in self.matched] + [each.source for each in self.fields]
        return list(dict.fromkeys(named))

    def origin(self, connections: Connections) -> OriginConfig:
        """What reads the rows."""
        if self.table is None:
            return self.file or Inline(records=self.records or [])
        config = connections[self.table.connection]
        kind = next(
            each
            for each in _DATABASES
            if each in CONNECTION_TYPES and isinstance(config, connection_type(each))
        )
        entry = {
            "name": self.table.name,
            "where": self.table.where,
            "columns": self.columns() if self.fields else [],
        }
        origin = stage_type(f"{kind}.read").model_validate(
            {"connection": self.table.connection, "tables": [entry]}
        )
        assert isinstance(origin, OriginConfig)
        return origin

    def datasets(self, connections: Connections) -> list[Dataset]:
        return self.origin(connections).datasets(connections)

    def dataset_scan(self) -> Scan:
        return self.file.table_scan(None) if self.file else Scan()

    def relational_plan(self) -> relational.Plan:
        keys = [(each.field, each.source) for each in self.matched]
        fields = [relational.LookedUp(each.name, each.source, each.default) for each in self.fields]
        fields = fields or [relational.LookedUp(name, name, None) for name in self._other_columns()]
        each_match = self.on_multiple == "All"
        return [relational.Lookup(keys, fields, emits_each_match=each_match, adds_all=not self.fields)]

    def _other_columns(self) -> list[str]:
        """Those that are no key, if the options list all that the rows have."""
        declared = [each.name for each in self.file.columns or ()] if self.file else []
        given = [name for row in self.records or () for name in row]
        names = {name.lower(): name for name in given or declared}
        keys = {each.source.lower() for each in self.matched}
        return [name for key, name in names.items() if key not in keys]

    def open(self, context: Context) -> Processor:
        from headrace.stages.processors.lookup.processor import Enricher

        return Enricher(self, context)
