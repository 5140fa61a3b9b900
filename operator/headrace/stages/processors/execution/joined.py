"""Joins inputs whose matching records are at most a span apart in time.

A row with a record of every input is final once the watermark has passed the latest of them. A row
that lacks one is final a span later, when no match can still come.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence

from headrace import sql
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.sql.expressions import Node
from headrace.sql.queries import bounds
from headrace.sql.queries.query import Query, runnable
from headrace.sql.queries.syntax import RESERVED, both, item
from headrace.sql.queries.windows import PLACE
from headrace.sql.times import END, TIME
from headrace.stages.processors.execution.expected import with_expected_fields
from headrace.stages.processors.execution.passes import SortedQuery
from headrace.stages.processors.execution.spool import any_between
from headrace.stages.processors.execution.timed import NO_RECORDS, TimedProcessor, with_metadata
from headrace.stages.processors.execution.workspace import OUTPUT_TIME, Tables, Workspace

# The SELECT for inputs with these fields.
Statement = Callable[[Tables, Workspace], Node]


class IntervalJoin(TimedProcessor):
    def __init__(self, outline: Query, context: Context, statement: Statement | None = None) -> None:
        super().__init__(outline.inputs, context, outline.aliases)
        self._statement = statement or (lambda *_: outline.tree)
        self._metadata = outline.metadata
        self._context = context
        self._aliases: Mapping[str, str] = outline.aliases
        with self.workspace.explaining():
            links = bounds.links(outline.tree)
            self._span = sum(
                max(each.length(self.workspace.measure) for each in link.bounds) for link in links
            )
        is_inner = all(each["join_type"] == "INNER" for each in bounds.joins(outline.tree["from_table"]))
        self._wait = 0 if is_inner else self._span
        for spool in self.spools.values():
            spool.append(NO_RECORDS)

    def hold(self, name: str, records: Batch) -> None:
        super().hold(name, with_metadata(records, self._metadata))

    def release(self, after: int, until: int) -> Iterator[Batch]:
        tables = self._tables()
        if any(any_between(table, after - self._wait, until) for table in tables.values()):
            yield from self.workspace.stream_sorted(self._query(tables, after, until), tables)
        for spool in self.spools.values():
            spool.forget_before(until - self._wait - self._span)

    def close_results(self, after: int, latest: int) -> Generator[Batch, None, int]:
        if self._wait:
            # A record that has left without a match cannot be given one.
            yield from self.release_all(after)
            return latest + self._span + 1
        tables = self._tables()
        yield from self.workspace.stream_sorted(self._query(tables, after, END), tables)
        for spool in self.spools.values():
            spool.forget_before(latest - self._span)
        return latest

    def _tables(self) -> Tables:
        spools = self.spools.items()
        return {name: with_expected_fields(spool.table(), name, self._context) for name, spool in spools}

    def _query(self, tables: Tables, after: int, until: int) -> SortedQuery:
        aliases = list(map(sql.identifier, self._aliases))
        latest = f"greatest({', '.join(f'{alias}.{TIME}' for alias in aliases)})"
        due = f"epoch_us({latest})"
        if self._wait:
            lacks_one = " OR ".join(f"{alias}.{TIME} IS NULL" for alias in aliases)
            due += f" + CASE WHEN {lacks_one} THEN {self._wait} ELSE 0 END"
        wanted = f"{due} BETWEEN {after} AND {until - 1}"
        if self.flushed:
            places = ", ".join(f"{alias}.{PLACE}" for alias in aliases)
            wanted += f" AND greatest({places}) >= {self.flushed}"
        select = self._statement(tables, self.workspace)
        select = {
            **select,
            "select_list": [*select["select_list"], item(f"{latest} AS {OUTPUT_TIME}")],
            "where_clause": both(select["where_clause"], wanted),
        }
        return sorted_join(select, [due, *(f"{alias}.{PLACE}" for alias in aliases)], self.workspace)

    def watermark(self, of_input: int) -> int:
        return END if of_input == END else of_input - self._wait


def sorted_join(select: Node, order: Sequence[str], workspace: Workspace) -> SortedQuery:
    named = {f"_hr_order{n}": each for n, each in enumerate(order)}
    added = [item(f"{each} AS {name}") for name, each in named.items()]
    text = runnable({**select, "select_list": [*select["select_list"], *added]}, workspace.measure)
    columns = f"COLUMNS(lambda name: NOT starts_with(name, '{RESERVED}') OR name = '{OUTPUT_TIME}')"
    return SortedQuery(lambda _: text, ", ".join(named), columns)
