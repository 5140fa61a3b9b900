"""Holds all of a finite run's records, and runs one query when they have come."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from headrace.api.plan import MAIN
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.processor import BatchProcessor, Output
from headrace.sql.expressions import Node
from headrace.sql.queries.query import Query
from headrace.sql.queries.windows import PLACE
from headrace.sql.times import BEGINNING, TIME
from headrace.stages.processors.execution.expected import with_expected_fields
from headrace.stages.processors.execution.joined import Statement, sorted_join
from headrace.stages.processors.execution.splitting import stream_query
from headrace.stages.processors.execution.spool import Spool
from headrace.stages.processors.execution.timed import NO_RECORDS, with_metadata
from headrace.stages.processors.execution.workspace import Tables, Workspace, as_records


class WholeRunQuery(BatchProcessor):
    def __init__(
        self, outline: Query, context: Context, statement: Statement | None = None, order: Sequence[str] = ()
    ) -> None:
        """A join gives its `order` apart from its statement, so that the sort can be a pass of its own."""
        self._order = order
        self._workspace = Workspace(context, outline.aliases)
        self._statement = statement or (lambda *_: outline.tree)
        self._metadata = outline.metadata
        self._spools = {name: Spool(context.scratch) for name in outline.inputs}
        self._arrived = 0
        self._context = context

    def process(self, batch: Batch) -> Output:
        return self.process_input(next(iter(self._spools)), batch)

    def process_input(self, name: str, batch: Batch) -> Output:
        records = with_metadata(batch, self._metadata)
        # A table needs a column. Otherwise one that the query does not name would count in DISTINCT *.
        if PLACE in self._metadata or not records.num_columns:
            records = records.append_column(PLACE, pa.arange(self._arrived, self._arrived + batch.num_rows))
        self._arrived += batch.num_rows
        self._spools[name].append(records)
        return Output()

    def watermark(self, of_input: int) -> int:
        return BEGINNING

    def finish(self) -> Iterator[Output]:
        tables = {name: self._table(name, spool) for name, spool in self._spools.items()}
        with self._workspace.explaining():
            for result in self._results(self._statement(tables, self._workspace), tables):
                yield Output({MAIN: as_records(result)})

    def _results(self, select: Node, tables: Tables) -> Iterator[Batch]:
        workspace = self._workspace
        if self._order:
            return workspace.stream_sorted(sorted_join(select, self._order, workspace), tables)
        return stream_query(select, tables, workspace)

    def _table(self, name: str, spool: Spool) -> pa.Table:
        if not (table := spool.table()).num_columns:
            table = NO_RECORDS.select([PLACE, *self._metadata & {TIME}])
        return with_expected_fields(table, name, self._context) if len(self._spools) > 1 else table

    def missing_fields(self) -> set[str]:
        return self._workspace.missing

    def close(self) -> None:
        self._workspace.close()
