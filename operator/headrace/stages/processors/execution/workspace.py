"""The connection on which one stage runs its queries."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import duckdb
import pyarrow as pa

from headrace import sql
from headrace.api.errors import StageError, is_disk_full
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.sql.expressions import InvalidSqlError
from headrace.sql.fields import fields_named
from headrace.sql.queries.query import table_name
from headrace.sql.queries.syntax import RESERVED
from headrace.sql.queries.windows import measured
from headrace.sql.times import TIME
from headrace.stages.processors.execution.passes import Passes, SortedQuery, out_of_memory, stream_or_split
from headrace.stages.processors.execution.spool import Spool

Tables = Mapping[str, pa.Table]
# An output column that becomes the record's time.
OUTPUT_TIME = "_hr_output_time"
_ABSENT = re.compile(
    r'Referenced column "(?P<bare>.+?)" (?:was )?not found'
    r'|"(?P<table>.+?)" does not have a column named "(?P<member>.+?)"'
    r'|Column "(?P<listed>.+?)" (?:does not exist on|in \w+ list not found|referenced that exists in)'
)


class Workspace:
    def __init__(self, context: Context, aliases: Mapping[str, str] | None = None) -> None:
        self._context = context
        self._aliases = aliases or {}
        self._connection = sql.connect(context.parameters, context.scratch / "spill")
        # The fields that a query named and its records lacked.
        self.missing: set[str] = set()
        self.measure = cache(self._measure)

    def _measure(self, length: str) -> int:
        return measured(length, self._connection)

    def types(self, table: pa.Table) -> dict[str, str]:
        found = self._connection.from_arrow(table.slice(0, 0)).types
        return dict(zip(table.column_names, map(str, found), strict=True))

    def stream(self, query: str, tables: Tables, rows: int | None = None) -> Iterator[Batch]:
        with self.explaining():
            yield from self._stream(query, tables, rows)

    def _stream(self, query: str, tables: Tables, rows: int | None = None) -> Iterator[Batch]:
        with self.bound(query, tables) as relation:
            yield from sql.stream(relation, rows or self._context.batch_size)

    def stream_sorted(self, query: SortedQuery, tables: Tables) -> Iterator[Batch]:
        return self.stream_or_split(query.as_one(), lambda _: query, tables)

    def stream_or_split(
        self,
        query: str,
        split: Callable[[Passes], SortedQuery],
        tables: Tables,
        *,
        may_fail_late: bool = False,
    ) -> Iterator[Batch]:
        @cache
        def completed() -> Tables:
            with self._registering(found := dict(tables)):
                self._bind(query, found)
            return found

        @contextmanager
        def bind(text: str) -> Iterator[duckdb.DuckDBPyRelation]:
            # Only the whole query tells which fields are absent. In a part of it, a name may mean more.
            with self._registering(completed()):
                yield self._connection.sql(text)

        whole = self._stream(query, tables)
        with self.explaining():
            yield from stream_or_split(
                self._once_complete(whole) if may_fail_late else whole,
                split,
                self._connection,
                bind,
                self._context.batch_size,
            )

    def _once_complete(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        (spool := Spool(self._context.scratch)).replace(batches)
        held, rows = spool.table(), self._context.batch_size
        yield from (held.slice(start, rows) for start in range(0, held.num_rows, rows))

    @contextmanager
    def bound(self, query: str, tables: Tables) -> Iterator[duckdb.DuckDBPyRelation]:
        with self._registering(tables):
            yield self._bind(query, dict(tables))

    @contextmanager
    def _registering(self, tables: Tables) -> Iterator[None]:
        try:
            for name, table in tables.items():
                self._connection.register(table_name(name), table)
            yield
        finally:
            for name in tables:
                self._connection.unregister(table_name(name))

    def _bind(self, query: str, tables: dict[str, pa.Table]) -> duckdb.DuckDBPyRelation:
        """A field that no record has had is NULL. Only DuckDB can tell which names are meant as fields."""
        while True:
            try:
                relation = self._connection.sql(query)
                break
            except duckdb.BinderException as error:
                if not (absent := self._absent(error, tables)):
                    raise
            name, field = absent
            if tables[name].num_rows:
                self.missing.add(field)
            tables[name] = tables[name].append_column(field, pa.nulls(tables[name].num_rows))
            self._connection.register(table_name(name), tables[name])
        return relation

    def _absent(self, error: Exception, tables: Tables) -> tuple[str, str] | None:
        if not (found := _ABSENT.search(sql.first_line(error))):
            return None
        field = found["bare"] or found["member"] or found["listed"]
        named = self._aliases.get((found["table"] or "").lower())
        lacking = [name for name, table in tables.items() if not fields_named(field, table.column_names)]
        likeliest = sorted(lacking, key=lambda name: (name != named, bool(tables[name].num_rows)))
        return (likeliest[0], field) if likeliest else None

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except duckdb.OutOfMemoryException as error:
            if is_disk_full(error):
                raise
            raise out_of_memory() from None
        except (duckdb.Error, InvalidSqlError) as error:
            if is_disk_full(error):
                raise
            is_about_text = isinstance(
                error, duckdb.BinderException | duckdb.CatalogException | InvalidSqlError
            )
            cause = (
                sql.first_line(error)
                if is_about_text or not self._context.redacting
                else type(error).__name__
            )
            raise StageError(f"the query failed: {cause}", reason="InvalidExpression") from None

    def close(self) -> None:
        self._connection.close()


def as_records(result: Batch) -> Batch:
    """A result without the columns that were only the engine's, and with its time."""
    records = result.select([name for name in result.column_names if not name.lower().startswith(RESERVED)])
    time = next((name for name in (OUTPUT_TIME, TIME) if name in result.column_names), None)
    return records.append_column(TIME, result[time]) if time else records
