"""Holds all of a finite run's records, and runs one query when they have come."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from headrace import sql
from headrace.api.plan import MAIN
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.processor import BatchProcessor, Output
from headrace.sql.expressions import Node, names_in
from headrace.sql.fields import find_field
from headrace.sql.queries import scope
from headrace.sql.queries.query import INPUT, Query, runnable
from headrace.sql.queries.syntax import both, column_name, combines_records, of_class, whole_number
from headrace.sql.queries.windows import PLACE
from headrace.sql.times import BEGINNING, TIME
from headrace.stages.processors.execution.expected import with_expected_fields
from headrace.stages.processors.execution.joined import Statement, sorted_join
from headrace.stages.processors.execution.passes import SortedQuery
from headrace.stages.processors.execution.spool import Spool
from headrace.stages.processors.execution.timed import NO_RECORDS, with_metadata
from headrace.stages.processors.execution.workspace import Tables, Workspace, as_records

_DIRECTIONS = {"ASCENDING": "ASC", "DESCENDING": "DESC"}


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
        query = f"FROM ({runnable(select, workspace.measure)})"
        return workspace.stream_or_split(query, lambda: _split(select, tables, workspace), tables)

    def _table(self, name: str, spool: Spool) -> pa.Table:
        if not (table := spool.table()).num_columns:
            table = NO_RECORDS.select([PLACE, *self._metadata & {TIME}])
        return with_expected_fields(table, name, self._context) if len(self._spools) > 1 else table

    def missing_fields(self) -> set[str]:
        return self._workspace.missing

    def close(self) -> None:
        self._workspace.close()


def _split(select: Node, tables: Tables, workspace: Workspace) -> SortedQuery | None:
    """A user's SELECT with its sort apart. None unless that surely means the same."""
    modifiers = select["modifiers"]
    if (
        select["type"] != "SELECT_NODE"
        or select["sample"]
        or any(each["type"] != "ORDER_MODIFIER" for each in modifiers)
    ):
        return None
    with workspace.bound(runnable(select, workspace.measure), tables) as relation:
        columns = [name.lower() for name in relation.columns]
    items, order = list(select["select_list"]), list[str]()
    for each in modifiers[0]["orders"] if modifiers else ():
        if (term := _in_output(each["expression"], columns)) is None:
            if not _is_of_input(each["expression"], select, columns):
                return None
            items.append({**each["expression"], "alias": (term := f"_hr_order{len(order)}")})
        nulls = each["null_order"].removeprefix("ORDER_DEFAULT")
        order.append(f"{term} {_DIRECTIONS.get(each['type'], '')} {nulls}")

    def unsorted(condition: str) -> str:
        where = both(select["where_clause"], condition)
        return runnable(
            select | {"select_list": items, "where_clause": where, "modifiers": []}, workspace.measure
        )

    keys = _group_keys(select, tables)
    return SortedQuery(unsorted, ", ".join(order), keys=keys) if order or keys else None


def _in_output(term: Node, columns: list[str]) -> str | None:
    """A term of ORDER BY that stands for columns of the result, as an outer query would write it."""
    if (
        term["class"] == "STAR"
        and term["columns"]
        and not (term["expr"] or term["exclude_list"] or term["relation_name"])
    ):
        return "ALL"
    if (name := column_name(term)) and columns.count(name) == 1:
        return str(columns.index(name) + 1)
    return str(number) if (number := whole_number(term)) else None


def _is_of_input(term: Node, select: Node, columns: list[str]) -> bool:
    """Whether it means in the select list what it does in ORDER BY, where an alias may come first."""
    if any(of_class(term, each) for each in ("STAR", "SUBQUERY", "POSITIONAL_REFERENCE")):
        return False
    names = {name.lower() for name in names_in(term)}
    aliases = {each["alias"].lower() for each in select["select_list"]}
    is_constant = not (names or combines_records(term))
    return not (is_constant or names & aliases or column_name(term) in columns)


def _group_keys(select: Node, tables: Tables) -> list[str]:
    """The fields that it groups one input by, if nothing in it looks across the groups."""
    source = select["from_table"]
    if source["type"] != INPUT or len(select["group_sets"]) > 1:
        return []
    if of_class(select, "WINDOW") or of_class(select["select_list"], "STAR"):
        return []
    select = scope.unqualified(select)
    fields = scope.plain_fields(select, scope.groups(select))
    return [sql.identifier(each) for each in fields if find_field(each, tables[source["input"]].column_names)]
