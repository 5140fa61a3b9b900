"""Which fields of a query's result come from which fields of its inputs."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from headrace import sql
from headrace.plugin.config import ColumnFlow, input_name
from headrace.sql.expressions import Node, render_select
from headrace.sql.queries.query import INPUT, Query
from headrace.sql.queries.syntax import RESERVED, relation, rewritten
from headrace.sql.queries.windows import END, START
from headrace.sql.times import TIME


@lru_cache(maxsize=1024)
def _flows(text: str, lanes: tuple[str, ...]) -> Mapping[str, ColumnFlow] | None:
    from headrace.plugin.select_flows import select_flows

    def table(node: Node) -> Node | None:
        if node["type"] != INPUT:
            return None
        name, window = sql.identifier(RESERVED + node["input"]), node["window"]
        if not window:
            return relation(name, "")
        bound = f"greatest({', '.join([TIME, *map(sql.identifier, window.keys)])})"
        return relation(f"(SELECT *, {bound} AS {START}, {bound} AS {END} FROM {name})", "")

    query = render_select(rewritten(Query.of(text).tree, table))
    return select_flows(query, {RESERVED + input_name(lane): lane for lane in lanes})


def query_flows(text: str, lanes: Sequence[str]) -> Mapping[str, ColumnFlow] | None:
    return _flows(text, tuple(lanes))
