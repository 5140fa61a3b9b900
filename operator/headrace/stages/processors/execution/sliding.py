"""Runs OVER clauses that look back: each record is emitted once the watermark has passed it."""

from collections.abc import Generator, Iterator

from headrace import sql
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.tables import Fields
from headrace.sql.expressions import Node, render_select, walk
from headrace.sql.fields import find_field
from headrace.sql.queries.plans import Sliding
from headrace.sql.queries.query import Query, table_for
from headrace.sql.queries.scope import Scope
from headrace.sql.queries.syntax import arguments, both, item, of_class, relation, rewritten
from headrace.sql.queries.windows import MOMENT, PLACE
from headrace.sql.steps import Step
from headrace.sql.times import END, TIME
from headrace.stages.processors.execution.passes import SortedQuery
from headrace.stages.processors.execution.spool import any_between
from headrace.stages.processors.execution.timed import TimedProcessor, with_metadata
from headrace.stages.processors.execution.workspace import OUTPUT_TIME


class SlidingWindows(TimedProcessor):
    def __init__(self, plan: Sliding, context: Context) -> None:
        self._plan = plan
        self._input = plan.tree["from_table"]["input"]
        super().__init__([self._input], context)
        with self.workspace.explaining():
            self._range = max([0, *map(self.workspace.measure, plan.ranges)])
        self._metadata = Query(plan.tree).metadata
        self._select = rewritten({**plan.tree, "where_clause": None}, _ties_by_arrival)

    def steps(self, fields: Fields) -> list[Step]:
        select, names = self._plan.tree, Scope(self._plan.tree, fields)
        overs = of_class(select, "WINDOW")
        operands = [
            each for over in overs for each in (*arguments(over), *over["partitions"], over["filter_expr"])
        ]
        # An item is evaluated only for the rows that QUALIFY lets through.
        items = [] if select["qualify"] else select["select_list"]
        attempts = [names.attempt(each) for each in (*operands, *items) if each and _can_fail_alone(each)]
        return [*map(names.keep, filter(None, [select["where_clause"]])), *attempts]

    def hold(self, name: str, records: Batch) -> None:
        super().hold(name, with_metadata(records, self._metadata))

    def release(self, after: int, until: int) -> Iterator[Batch]:
        if any_between(self.spools[self._input].table(), after, until):
            yield from self._answer(after, until)
            self._forget(until)

    def close_results(self, after: int, latest: int) -> Generator[Batch, None, int]:
        """It keeps what the records of a later run look back on."""
        yield from self._answer(after, END)
        self._forget(latest)
        return latest

    def withdraw_watermark(self, beyond: int) -> None:
        if self.reached > beyond:
            # What it kept to look back on has been emitted.
            self.spools[self._input].forget_before(self.reached)
        super().withdraw_watermark(beyond)

    def _answer(self, after: int, until: int) -> Iterator[Batch]:
        table, held = table_for(self._input), self.spools[self._input].table()
        select = {
            **self._select,
            "select_list": [
                *self._select["select_list"],
                item(f"{TIME} AS {OUTPUT_TIME}"),
                item(f"{PLACE} AS _hr_order"),
            ],
            "qualify": both(self._select["qualify"], f"{MOMENT} >= {after} AND {PLACE} >= {self.flushed}"),
        }

        def unsorted(condition: str) -> str:
            records = f"(FROM {table} WHERE {MOMENT} < {until} AND {condition})"
            return render_select({**select, "from_table": relation(records, select["from_table"]["alias"])})

        keys = [sql.identifier(each) for each in self._plan.keys or () if find_field(each, held.column_names)]
        query = SortedQuery(unsorted, f"{OUTPUT_TIME}, _hr_order", keys=keys)
        return self.workspace.stream_sorted(query, {self._input: held})

    def _forget(self, until: int) -> None:
        spool, table = self.spools[self._input], table_for(self._input)
        held = spool.table()
        if not self._plan.counts or until == END:
            spool.forget_before(until - self._range)
            return
        names, needed = Scope(self._plan.tree, held.column_names), [f"{MOMENT} >= {until - self._range}"]
        for partitions, count in self._plan.counts:
            keys = ", ".join([*map(names.text, partitions), f"{MOMENT} < {until}"])
            needed.append(
                f"row_number() OVER (PARTITION BY {keys} ORDER BY {TIME} DESC, {PLACE} DESC) <= {count}"
            )
        spool.replace(
            self.workspace.stream(f"FROM {table} QUALIFY {' OR '.join(needed)}", {self._input: held})
        )


def _ties_by_arrival(node: Node) -> Node | None:
    if node.get("class") != "WINDOW" or node["start"] == "EXPR_PRECEDING_RANGE":
        return None
    return {**node, "orders": [*node["orders"], {**node["orders"][0], "expression": item(PLACE)}]}


def _can_fail_alone(node: Node) -> bool:
    is_for_one_record = not any(
        each["class"] in ("WINDOW", "STAR") or each.get("function_name", "").lower() == "unnest"
        for each in walk(node)
    )
    return is_for_one_record and node["class"] not in ("COLUMN_REF", "CONSTANT")
