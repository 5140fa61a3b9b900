"""Finds medians by sorting, for a group whose values do not fit in memory.

DuckDB's median keeps all values of a group, while its sort spills. The median of a group is also that of
its one or two middle values. So a sort finds those, and DuckDB's own median of them gives the same type
and the same rounding as it would have of all.
"""

from collections.abc import Callable, Collection

from headrace.sql.expressions import Node, has_volatile_call, parse_select, render_select
from headrace.sql.queries import scope
from headrace.sql.queries.syntax import (
    arguments,
    column_name,
    item,
    of_class,
    own_nodes,
    rewritten,
    text_of,
)
from headrace.stages.processors.execution.partials import with_names

_VALUE = "_hr_value"


def by_sorting(
    text: str, columns_of: Callable[[str], Collection[str]], store: Callable[[str], str]
) -> str | None:
    """The same SELECT, with medians that keep nothing. `store` runs a query, and names its result's table."""
    select = parse_select(text)
    if select["type"] != "SELECT_NODE" or select["sample"] or len(select["group_sets"]) > 1:
        return None
    select = with_names(select)
    if not (calls := [each for each in own_nodes(select) if _is_median(each)]):
        return None
    # The records are read twice, and must be the same both times.
    if has_volatile_call(select):
        return None
    groups = _groups(select, columns_of(_of_records(select, [item("*")])))
    if of_class([groups, calls], "STAR") or of_class(groups, "SUBQUERY"):
        return None
    of_group = " AND ".join(
        [
            "true",
            *(f"_hr_key{n} IS NOT DISTINCT FROM first({text_of(each)})" for n, each in enumerate(groups)),
        ]
    )
    distinct = {text_of(each): each for each in calls}
    tables = {name: store(_middle_values(select, groups, each)) for name, each in distinct.items()}

    def looked_up(node: Node) -> Node | None:
        if not any(node is each for each in calls):
            return None
        # This one gets no value, and keeps the item an aggregate.
        empty = text_of({**node, "filter": item("false")})
        return item(
            f"coalesce({empty}, (SELECT median({_VALUE}) FROM {tables[text_of(node)]} WHERE {of_group}))"
        )

    return render_select(rewritten(select, looked_up))


def _is_median(node: Node) -> bool:
    return node["class"] == "FUNCTION" and node["function_name"].lower() == "median" and not node["distinct"]


def _groups(select: Node, fields: Collection[str]) -> list[Node]:
    """Without constants. A name is a field before it is an alias."""
    taken = {name.lower() for name in fields}
    aliases = {name: each for name, each in scope.aliased(select).items() if name not in taken}
    groups = [aliases.get(column_name(each) or "", each) for each in scope.groups(select)]
    return [each for each in groups if each["class"] != "CONSTANT"]


def _middle_values(select: Node, groups: list[Node], call: Node) -> str:
    keys = {f"_hr_key{n}": each for n, each in enumerate(groups)}
    columns = keys | {_VALUE: arguments(call)[0], "_hr_counts": call["filter"] or item("true")}
    records = _of_records(select, [{**each, "alias": name} for name, each in columns.items()])
    group = f"PARTITION BY {', '.join(keys)}" if keys else ""
    return (
        f"FROM ({records}) WHERE _hr_counts AND {_VALUE} IS NOT NULL "
        f"QUALIFY 2 * row_number() OVER ({group} ORDER BY {_VALUE}) - count(*) OVER ({group}) BETWEEN 0 AND 2"
    )


def _of_records(select: Node, items: list[Node]) -> str:
    """A query of the records that the SELECT groups."""
    kept = {key: select[key] for key in ("cte_map", "from_table", "where_clause")}
    return render_select({**parse_select("SELECT 1"), **kept, "select_list": items})
