"""The options of a stage that reads tables."""

from fnmatch import fnmatchcase
from typing import Literal, Self

from pydantic import Field, model_validator

from headrace.api.job import Guarantee
from headrace.api.model import Duration
from headrace.plugin.config import Connections, Dataset, Options, OriginConfig
from headrace.plugin.contract import Scan
from headrace.plugin.coverage import marks_updates
from headrace.sql.metadata import COMMITTED_AT, OP, POSITION, TABLE, UNCHANGED
from headrace.stages.database.options import DatabaseStage, Name, NativeSql

Method = Literal["FullTable", "Incremental", "LogBased"]
_INHERITED = ("replication_key", "lookback")


def matches(pattern: str, name: str) -> bool:
    """Only * and ? are special, since a table's name may have brackets in it."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


class _Reading(Options):
    method: Method | None = Field(
        default=None, description="By default FullTable, or Incremental where there is a replicationKey."
    )
    replication_key: Name | None = Field(
        default=None, description="Incremental: a column that rises with each insert and update."
    )
    lookback: Duration | int | None = Field(
        default=None, description="Incremental: how far below the highest key a new transaction may write."
    )
    keys: list[Name] = Field(default=[], description="What identifies a row. By default the primary key.")
    query: NativeSql | None = Field(default=None, description="A SELECT to read in place of a table.")


class SourceTable(_Reading):
    name: Name = Field(description="schema.table, or a pattern with * and ?. For a query, what to call it.")
    columns: list[Name] = Field(default=[], description="The columns to read. By default all.")
    exclude_columns: list[Name] = Field(default=[], description="Columns that never leave the database.")
    where: NativeSql | None = Field(default=None, description="Which rows to read. Not with LogBased.")

    @property
    def is_pattern(self) -> bool:
        return self.query is None and any(mark in self.name for mark in "*?")

    def problem(self) -> str | None:
        if (self.method == "Incremental") != bool(self.replication_key):
            return "the method Incremental and a replicationKey go together"
        if self.lookback is not None and self.method != "Incremental":
            return "lookback needs the method Incremental"
        if isinstance(self.lookback, int) and self.lookback < 0:
            return "lookback cannot be negative"
        if self.method == "LogBased" and (self.query or self.where):
            return "LogBased reads whole tables; in place of query or where, put a filter stage after it"
        return "give either columns or excludeColumns" if self.columns and self.exclude_columns else None


class DatabaseRead(_Reading, DatabaseStage, OriginConfig):
    tables: list[SourceTable] = Field(
        default=[],
        description="What to read. The stage's method, replicationKey and keys are their defaults.",
    )
    exclude_tables: list[Name] = Field(default=[], description="Names or patterns that patterns leave out.")
    follow: bool = Field(default=False, description="Keep waiting for changes.")
    poll_interval: Duration = Field(
        default="10s", description="How often follow reads Incremental tables, and looks for new tables."
    )
    reload_interval: Duration | None = Field(
        default=None, description="How often follow reads FullTable tables. By default once in a run."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.tables) == bool(self.query):
            raise ValueError("give either tables or query")
        names = [each.name for each in self.tables]
        for entry in self.entries():
            if problem := "it is named twice" if names.count(entry.name) > 1 else entry.problem():
                raise ValueError(f"'{entry.name}': {problem}")
        if self.follow and self.read == "All":
            raise ValueError("follow never ends a run, so it cannot go with read: All")
        return self

    def entries(self) -> list[SourceTable]:
        """Each with its method, and with the defaults that apply to it."""
        entries = self.tables or [SourceTable(name="query", query=self.query)]
        return [self._completed(entry) for entry in entries]

    def _completed(self, entry: SourceTable) -> SourceTable:
        method = entry.method or ("Incremental" if entry.replication_key else self.method)
        if entry.method in (None, "Incremental") or not self.tables:
            unset = [name for name in _INHERITED if getattr(entry, name) is None]
            entry = entry.but(**{name: getattr(self, name) for name in unset})
        method = method or ("Incremental" if entry.replication_key else "FullTable")
        return entry.but(method=method, keys=entry.keys or self.keys)

    def changelog(self) -> bool:
        return any(entry.method == "LogBased" for entry in self.entries())

    def sends_updates(self) -> bool:
        return any(each.replication_key and marks_updates(each.replication_key) for each in self.entries())

    def metadata_given(self) -> frozenset[str]:
        return frozenset({TABLE, OP, POSITION, COMMITTED_AT, UNCHANGED} if self.changelog() else {TABLE})

    def reads_data_at_rest(self) -> bool:
        return True

    def continuous(self) -> bool:
        return self.follow

    def reads_everything(self) -> bool:
        return self.read == "All" or all(entry.method == "FullTable" for entry in self.entries())

    def datasets(self, connections: Connections) -> list[Dataset]:
        qualified = self.database(connections).qualified
        found = (
            self.dataset(connections, name, self._table_of(entry, qualified(entry.name)))
            for entry in self.entries()
            for name in (self.tables_in(entry.query) if entry.query else [entry.name])
        )
        return list(dict.fromkeys(found))

    @staticmethod
    def _table_of(entry: SourceTable, qualified: str) -> str | None:
        return entry.name if entry.query else None if entry.is_pattern else qualified

    def tables_in(self, query: str) -> list[str]:
        from headrace.stages.database.native_sql import tables_named

        return tables_named(query, self.connection_type)

    def guarantee(self) -> Guarantee:
        return "ExactlyOnce"

    def table_names(self) -> list[str]:
        return [each.name for each in self.tables] or ["query"]

    def may_read(self, table: str | None) -> bool:
        return self._entry_for(table) is not None

    def table_scan(self, table: str | None) -> Scan | None:
        from headrace.stages.database.native_sql import columns_named

        if (entry := self._entry_for(table)) is None:
            return Scan(())
        if entry.query:
            return None
        chosen_by = columns_named(entry.where, self.connection_type) if entry.where else ()
        uses = [*entry.keys, *filter(None, [entry.replication_key]), *chosen_by]
        return Scan(
            entry.columns or None, excluded=entry.exclude_columns, uses=uses, compared=sorted(chosen_by)
        )

    def table_query(self, table: str | None) -> str | None:
        from headrace.stages.database.native_sql import without_row_choice

        entry = self._entry_for(table)
        return without_row_choice(entry.query, self.connection_type) if entry and entry.query else None

    def loads_in_each_run(self, table: str) -> bool:
        entry = self._entry_for(table)
        return bool(entry and entry.method == "FullTable" and (self.reload_interval or not self.follow))

    def method_of(self, table: str) -> str | None:
        entry = self._entry_for(table)
        return entry.method if entry else None

    def _entry_for(self, table: str | None) -> SourceTable | None:
        """Without the Connection, a name that lacks a schema may be in any."""
        if table is None:
            return None

        def names(pattern: str) -> bool:
            both = (
                (pattern, table)
                if "." in pattern and "." in table
                else (pattern.split(".")[-1], table.split(".")[-1])
            )
            return matches(*map(str.lower, both))

        entries = self.tables or [SourceTable(name="query", query=self.query)]
        found = sorted(
            (each for each in entries if names(each.name)),
            key=lambda each: (each.is_pattern, each.name != table),
        )
        if not found or (found[0].is_pattern and any(map(names, self.exclude_tables))):
            return None
        return self._completed(found[0])

    def source(self, connections: Connections) -> str:
        """The database as a whole, so that tables can come and go."""
        return self.database(connections).dataset("*.*")
