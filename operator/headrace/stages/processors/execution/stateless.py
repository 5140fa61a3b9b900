"""Runs a query in which each record stands alone."""

from collections.abc import Iterator

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.api.plan import MAIN
from headrace.plugin.batch import METADATA, ROW, SOURCE, Batch, Rejected
from headrace.plugin.context import Context
from headrace.plugin.processor import PIECE_BYTES, BatchProcessor, Output
from headrace.plugin.tables import TABLE, Fields, table_of, with_table
from headrace.sql.expressions import Node, names_in
from headrace.sql.fields import fields_named
from headrace.sql.metadata import is_of_metadata
from headrace.sql.queries.query import Query, runnable
from headrace.sql.queries.scope import Scope, failure_of
from headrace.sql.queries.syntax import column_name, conjuncts, name_of, text_of
from headrace.sql.queries.windows import PLACE
from headrace.sql.steps import Assign, Keep, Project, Step
from headrace.sql.times import TIME
from headrace.stages.processors.execution.spool import stacked
from headrace.stages.processors.execution.timed import with_metadata
from headrace.stages.processors.execution.workspace import Workspace, as_records

# What one record's values can cause, as opposed to what is wrong with the query or the machine.
_OF_A_RECORD = (duckdb.DataError, duckdb.InvalidInputException)
# DuckDB makes this many rows at a time.
_VECTOR_ROWS = 2048


def plain_steps(select: Node, fields: Fields) -> list[Step]:
    names = Scope(select, fields)
    steps: list[Step] = [names.keep(where)] if (where := select["where_clause"]) else []
    output: dict[str, str] = {}
    for name, value in _items(select, fields):
        if value is None:
            source = name
        elif column_name(node := names.resolved(value)):
            source = node["column_names"][0]
        else:
            source = f"_hr_item{len(steps)}"
            steps.append(Assign(source, _guarded(names.text(value), steps, fields), failure_of(value)))
        if name.lower() not in METADATA:
            output[name if value is None and name not in output else _free_name(name, output)] = source
    return [*steps, Project(tuple(output.items()))]


def _guarded(expression: str, earlier: list[Step], fields: Fields) -> str:
    """On a changelog, an update that WHERE refuses goes on as far as the stage's end, to become a delete."""
    is_change = fields.table and fields.table.changelog and not is_of_metadata(expression)
    if is_change and earlier and isinstance(earlier[0], Keep):
        return f"CASE WHEN {earlier[0].sql} THEN {expression} END"
    return expression


def _items(select: Node, fields: Fields) -> Iterator[tuple[str, Node | None]]:
    """Each output field and its expression, which is None for one that `*` passes on."""
    for each in select["select_list"]:
        if each["class"] == "STAR":
            replaced = {entry["key"].lower(): entry["value"] for entry in each["replace_list"]}
            kept = (name for name in fields if not fields_named(name, each["exclude_list"]))
            yield from ((name, replaced.get(name.lower())) for name in kept)
        elif column_name(each) and not each["alias"]:
            yield next(iter(fields_named(name_of(each), fields)), name_of(each)), each
        else:
            yield name_of(each), each


def _free_name(name: str, taken: dict[str, str]) -> str:
    """As DuckDB names a repeated column."""
    candidates = (f"{name}_{number}" if number else name for number in range(len(taken) + 1))
    return next(each for each in candidates if not fields_named(each, taken))


class PerBatchQuery(BatchProcessor):
    def __init__(self, query: Query, context: Context) -> None:
        self._workspace = Workspace(context, query.aliases)
        (self._input,) = query.inputs
        self._metadata = query.metadata
        # More at once have made too large a result.
        self._most_records = context.batch_size
        with self._workspace.explaining():
            self._query = f"FROM ({runnable(query.tree, self._workspace.measure)})"
        self._of_table = [
            each for each in conjuncts(query.tree.get("where_clause")) if names_in(each) == (TABLE,)
        ]

    def steps(self, fields: Fields) -> list[Step]:
        """A table that WHERE leaves out must not come through as a load of no rows."""
        return [Keep(text_of(each), failure_of(each)) for each in self._of_table if fields.table]

    def process(self, batch: Batch) -> Output:
        return Output.in_pieces(self._pieces(batch))

    def _pieces(self, batch: Batch) -> Iterator[Output]:
        records = with_metadata(batch, self._metadata).append_column(PLACE, pa.arange(0, batch.num_rows))
        results, failed = list[Batch](), list[int]()
        with self._workspace.explaining():
            for result in self._results(records, failed):
                if sum(each.nbytes for each in results) + result.nbytes > PIECE_BYTES and results:
                    yield self._output(batch, results, failed)
                    results.clear()
                    failed.clear()
                results.append(result)
        yield self._output(batch, results, failed)

    def _output(self, batch: Batch, results: list[Batch], failed: list[int]) -> Output:
        message = "the query cannot be evaluated for this record"
        rejected = [Rejected(batch.take(failed), "ExpressionFailed", message)] if failed else []
        if not results:
            return Output(rejected=rejected)
        result = stacked(results)
        result = result.take(pc.sort_indices(result[PLACE]))
        output = with_metadata(as_records(result), ())
        for name in (each for each in (SOURCE, TABLE, TIME, ROW) if each in batch.column_names):
            output = output.append_column(name, batch[name].take(result[PLACE]))
        # A load still replaces its target, but a record may have become several rows.
        table = table_of(batch)
        return Output({MAIN: with_table(output, table and table.but(keys=(), types=(), odd=()))}, rejected)

    def _results(self, records: Batch, failed: list[int]) -> Iterator[Batch]:
        """Halves the records until their result is small, and those that the query fails on stand alone."""
        result, is_too_large = None, records.num_rows > self._most_records
        try:
            if not is_too_large and (result := self._fetched(records)) is None:
                self._most_records = records.num_rows - 1
        except _OF_A_RECORD:
            if not records.num_rows:
                raise
            if records.num_rows == 1:
                failed.append(records[PLACE][0].as_py())
                return
        if result is None:
            for half in (records.slice(0, records.num_rows // 2), records.slice(records.num_rows // 2)):
                yield from self._results(half, failed)
        else:
            if result.nbytes < PIECE_BYTES // 4:
                self._most_records = max(self._most_records, 2 * records.num_rows)
            yield result

    def _fetched(self, records: Batch) -> Batch | None:
        """None if there are several records, and their result outgrows them by far."""
        room, parts = 2 * max(PIECE_BYTES, records.nbytes), []
        with self._workspace.bound(self._query, {self._input: records}) as relation:
            if records.num_rows <= 1:
                return sql.fetch(relation)
            for part in sql.stream(relation, _VECTOR_ROWS):
                parts.append(part)
                if (room := room - part.nbytes) < 0:
                    return None
            return pa.concat_tables(parts) if parts else sql.fetch(relation.limit(0))

    def missing_fields(self) -> set[str]:
        return self._workspace.missing

    def close(self) -> None:
        self._workspace.close()
