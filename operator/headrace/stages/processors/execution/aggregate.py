"""Aggregates a finite run: the fields that it needs go to disk, and a query reads them at the end.

That takes any aggregate, median and count(DISTINCT) included, and gives the one query's exact result.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from headrace import sql
from headrace.api.errors import StageError, is_disk_full
from headrace.api.plan import MAIN
from headrace.plugin.batch import ROW, Batch
from headrace.plugin.context import Context
from headrace.plugin.processor import BatchProcessor, Output
from headrace.plugin.tables import Fields
from headrace.sql import expressions
from headrace.sql.plan_flows import flow_of
from headrace.sql.relational import Aggregate
from headrace.sql.steps import Attempt, Failure, Project, Step
from headrace.sql.times import BEGINNING
from headrace.stages.processors.execution.passes import (
    SortedQuery,
    is_out_of_memory,
    out_of_memory,
    stream_sorted,
)


class WholeRunAggregate(BatchProcessor):
    def __init__(self, aggregate: Aggregate, context: Context) -> None:
        self._aggregate = aggregate
        self._context = context
        flow = flow_of([aggregate])
        assert flow
        self._needed = list({name.lower(): name for name in sorted(flow.used)}.values())
        self._files = ExitStack()
        self._spools: dict[pa.Schema, tuple[Path, pa.ipc.RecordBatchStreamWriter]] = {}

    def steps(self, fields: Fields) -> list[Step]:
        # Trying each argument now makes a bad record an error record, instead of the end of the run.
        attempts = [
            Attempt(argument, Failure.of_expression(f"{field.name} = {field.expr}"))
            for field in self._aggregate.fields
            for argument in _computed_arguments(field.expr)
        ]
        return [*attempts, Project(tuple((name, name) for name in self._needed))]

    def process(self, batch: Batch) -> Output:
        # ROW keeps the number of records when no field is needed, as for count(*).
        batch = batch.select([*self._needed, ROW])
        if batch.schema not in self._spools:
            path = self._context.scratch / f"spool-{len(self._spools)}.arrow"
            self._spools[batch.schema] = (
                path,
                self._files.enter_context(pa.ipc.new_stream(path, batch.schema)),
            )
        self._spools[batch.schema][1].write_table(batch)
        return Output()

    def watermark(self, of_input: int) -> int:
        return BEGINNING

    def finish(self) -> Iterator[Output]:
        if not self._spools and self._aggregate.group_by:
            return
        if not self._spools:
            self.process(pa.table({name: pa.nulls(0) for name in (*self._needed, ROW)}))
        self._files.close()
        connection = self._files.enter_context(
            sql.connect(self._context.parameters, self._context.scratch / "spill")
        )
        try:
            for batch in self._results(connection):
                yield Output({MAIN: batch})
        except duckdb.Error as error:
            if is_disk_full(error):
                raise
            if is_out_of_memory(error):
                raise out_of_memory() from None
            may_quote_values = not isinstance(error, duckdb.BinderException | duckdb.CatalogException)
            cause = (
                type(error).__name__
                if may_quote_values and self._context.redacting
                else sql.first_line(error)
            )
            raise StageError(f"the aggregate failed: {cause}", reason="InvalidExpression") from None

    def _results(self, connection: duckdb.DuckDBPyConnection) -> Iterator[Batch]:
        @contextmanager
        def bind(text: str) -> Iterator[duckdb.DuckDBPyRelation]:
            with ExitStack() as files:
                for index, (path, _) in enumerate(self._spools.values()):
                    file = files.enter_context(pa.OSFile(str(path)))
                    connection.register(f"spool{index}", pa.ipc.open_stream(file))
                yield connection.sql(text)

        order = ", ".join(str(place) for place in range(1, len(self._keys) + 1))
        query = SortedQuery(self._query, order, keys=self._keys)
        return stream_sorted(query, connection, bind, self._context.batch_size)

    @property
    def _keys(self) -> list[str]:
        return [f"records.{sql.identifier(name)}" for name in self._aggregate.group_by]

    def _query(self, condition: str) -> str:
        keys = self._keys
        outputs = [
            f"{key} AS {sql.identifier(name)}"
            for key, name in zip(keys, self._aggregate.group_by, strict=True)
        ]
        outputs += [
            f"{sql.enclosed(each.expr)} AS {sql.identifier(each.name)}" for each in self._aggregate.fields
        ]
        records = " UNION ALL ".join(f"FROM spool{index}" for index in range(len(self._spools)))
        grouping = f"GROUP BY {', '.join(keys)}" if keys else ""
        return f"SELECT {', '.join(outputs)} FROM ({records}) records WHERE {condition} {grouping}"

    def close(self) -> None:
        self._files.close()


def _computed_arguments(expression: str) -> Iterator[str]:
    """What the aggregates in an expression evaluate for each record, other than plain fields."""
    for call in expressions.calls(expression):
        if expressions.function_kinds().get(call["function_name"].lower()) != "aggregate":
            continue
        nodes = [each["expression"] for each in (*call["arguments"], *call["order_bys"]["orders"])]
        for node in filter(None, [*nodes, call["filter"]]):
            if node["class"] not in ("COLUMN_REF", "CONSTANT"):
                yield expressions.render(node)
