"""Takes a user's query apart, once it has run out of memory as one.

Each query within it that holds rows is stored in a table first. Then a SELECT becomes its rows, its DISTINCT,
and its ORDER BY with its LIMIT, each a pass of its own. What would not surely mean the same stays together.
"""

from collections.abc import Iterator, Sequence

from headrace import sql
from headrace.plugin.batch import Batch
from headrace.sql.expressions import Node, names_in, parse_select, render_select
from headrace.sql.fields import find_field
from headrace.sql.queries import scope
from headrace.sql.queries.query import INPUT, runnable
from headrace.sql.queries.syntax import (
    both,
    column_name,
    combines_records,
    is_grouped,
    of_class,
    whole_number,
)
from headrace.sql.queries.windows import Measure
from headrace.stages.processors.execution.passes import Passes, SortedQuery
from headrace.stages.processors.execution.workspace import Tables, Workspace

_DIRECTIONS = {"ASCENDING": "ASC", "DESCENDING": "DESC"}
_SELECT, _SET_OPERATION = "SELECT_NODE", "SET_OPERATION_NODE"
_DISTINCT, _ORDER, _LIMIT = "DISTINCT_MODIFIER", "ORDER_MODIFIER", "LIMIT_MODIFIER"


def stream_query(query: Node, tables: Tables, workspace: Workspace) -> Iterator[Batch]:
    return workspace.stream_or_split(
        f"FROM ({runnable(query, workspace.measure)})",
        lambda passes: _Splitter(passes, workspace.measure, can_hash=not of_class(query, "COLLATE")).split(
            query
        ),
        tables,
        may_fail_late=_may_fail_late(query),
    )


def _may_fail_late(tree: object) -> bool:
    """Whether one side of a UNION ALL can yield rows before another has filled the memory."""
    if isinstance(tree, dict):
        if tree.get("type") == _SET_OPERATION and any(map(_holds_rows, tree["children"][1:])):
            return True
        tree = list(tree.values())
    return isinstance(tree, list) and any(map(_may_fail_late, tree))


def _holds_rows(query: Node) -> bool:
    if query["type"] != _SELECT:
        return bool(query["type"] == _SET_OPERATION)
    is_of_one_table = query["from_table"]["type"] not in ("JOIN", "SUBQUERY")
    return bool(query["modifiers"] or is_grouped(query) or of_class(query, "WINDOW") or not is_of_one_table)


class _Splitter:
    def __init__(self, passes: Passes, measure: Measure, *, can_hash: bool) -> None:
        """Under a collation, values that are equal may differ in their hashes."""
        self._passes, self._measure, self._can_hash = passes, measure, can_hash
        # The queries that stand for stored parts.
        self._readers: list[Node] = []

    def split(self, query: Node) -> SortedQuery:
        if query["type"] in (_SELECT, _SET_OPERATION):
            query = self._with_parts_stored(query)
            if found := self._in_steps(query):
                return found
        return SortedQuery(lambda _: self._text(query), "")

    def _text(self, query: Node) -> str:
        return runnable(query, self._measure)

    def _with_parts_stored(self, query: Node) -> Node:
        ctes: list[Node] = []
        for cte in query["cte_map"]["map"]:
            stored = self._stored(cte["value"]["query_node"], ctes)
            ctes.append({**cte, "value": {**cte["value"], "query_node": stored}})

        def part(each: Node) -> Node:
            return self._stored(each, ctes) if _holds_rows(each) else each

        def source(each: Node) -> Node:
            if each["type"] == "JOIN":
                return {**each, "left": source(each["left"]), "right": source(each["right"])}
            if each["type"] == "SUBQUERY":
                return {**each, "subquery": {**each["subquery"], "node": part(each["subquery"]["node"])}}
            return each

        if query["type"] == _SET_OPERATION:
            return {**query, "cte_map": {"map": ctes}, "children": [*map(part, query["children"])]}
        return {**query, "cte_map": {"map": ctes}, "from_table": source(query["from_table"])}

    def _stored(self, part: Node, ctes: Sequence[Node]) -> Node:
        """A query that reads the part's rows from a table, unless it needs the query around it."""
        if part["type"] not in (_SELECT, _SET_OPERATION) or part in self._readers:
            return part
        alone = {**part, "cte_map": {"map": [*ctes, *part["cte_map"]["map"]]}}
        if not self._passes.can_run(self._text(alone)):
            return part
        table = self._passes.store_sorted(self.split(alone))
        self._readers.append(reader := parse_select(f"FROM {table}"))
        return reader

    def _in_steps(self, query: Node) -> SortedQuery | None:
        modifiers = {each["type"]: each for each in query["modifiers"]}
        is_plain = len(modifiers) == len(query["modifiers"]) and modifiers.keys() <= {
            _DISTINCT,
            _ORDER,
            _LIMIT,
        }
        if not is_plain or query.get("sample") or of_class(modifiers.get(_LIMIT), "SUBQUERY"):
            return None
        terms = _Terms(query, self._passes.columns(self._text(query)))
        order = terms.order(modifiers[_ORDER]["orders"] if _ORDER in modifiers else [])
        distinct = (
            terms.distinct(modifiers[_DISTINCT]["distinct_on_targets"]) if _DISTINCT in modifiers else []
        )
        keys = self._group_keys(query)
        if order is None or distinct is None or not (order or distinct or keys):
            return None
        rows: Node = query | {"modifiers": []}
        if terms.added:
            rows["select_list"] = [*query["select_list"], *terms.added]

        def unsorted(condition: str) -> str:
            return self._text(
                rows | {"where_clause": both(rows["where_clause"], condition)} if keys else rows
            )

        added = ", ".join(each["alias"] for each in terms.added)
        items, limit = f"* EXCLUDE ({added})" if added else "*", _text_of_limit(modifiers.get(_LIMIT))
        if not distinct:
            return SortedQuery(unsorted, order, items, keys, limit)
        table = self._passes.store_sorted(SortedQuery(unsorted, "", keys=keys))
        # The order says which row of those alike is kept, and matters only if they can differ.
        can_differ = order and (added or modifiers[_DISTINCT]["distinct_on_targets"])
        return SortedQuery(
            lambda condition: (
                f"SELECT DISTINCT ON ({', '.join(distinct)}) * FROM {table} WHERE {condition}"
                + (f" ORDER BY {order}" if can_differ else "")
            ),
            order,
            items,
            [f"#{each}" if each.isdigit() else each for each in distinct if self._can_hash],
            limit,
        )

    def _group_keys(self, query: Node) -> list[str]:
        """The fields that it groups one input by, if nothing in it looks across the groups."""
        if query["type"] != _SELECT or query["from_table"]["type"] != INPUT or len(query["group_sets"]) > 1:
            return []
        if of_class(query, "WINDOW") or of_class(query["select_list"], "STAR"):
            return []
        present = self._passes.columns(
            self._text(parse_select("FROM a") | {"from_table": query["from_table"]})
        )
        query = scope.unqualified(query)
        fields = scope.plain_fields(query, scope.groups(query))
        return [sql.identifier(each) for each in fields if find_field(each, present)]


class _Terms:
    """Writes the terms of ORDER BY and DISTINCT ON for an outer query. None stands for one that it cannot."""

    def __init__(self, query: Node, columns: Sequence[str]) -> None:
        self._query, self._columns = query, [name.lower() for name in columns]
        # Select items for the terms that are no columns of the result.
        self.added: list[Node] = []

    def order(self, orders: Sequence[Node]) -> str | None:
        written = []
        for each in orders:
            if (term := "ALL" if _is_all(each["expression"]) else self._term(each["expression"])) is None:
                return None
            nulls = each["null_order"].removeprefix("ORDER_DEFAULT")
            written.append(f"{term} {_DIRECTIONS.get(each['type'], '')} {nulls}")
        return ", ".join(written)

    def distinct(self, targets: Sequence[Node]) -> list[str] | None:
        terms = [*map(self._term, targets)] or [str(place + 1) for place in range(len(self._columns))]
        return None if None in terms else [*filter(None, terms)]

    def _term(self, term: Node) -> str | None:
        if (name := column_name(term)) and self._columns.count(name) == 1:
            return str(self._columns.index(name) + 1)
        if number := whole_number(term):
            return str(number)
        if not self._is_of_input(term):
            return None
        self.added.append({**term, "alias": (alias := f"_hr_order{len(self.added)}")})
        return alias

    def _is_of_input(self, term: Node) -> bool:
        """Whether it means in the select list what it does in ORDER BY, where an alias may come first."""
        if self._query["type"] != _SELECT:
            return False
        if any(of_class(term, each) for each in ("STAR", "SUBQUERY", "POSITIONAL_REFERENCE")):
            return False
        names = {name.lower() for name in names_in(term)}
        aliases = {each["alias"].lower() for each in self._query["select_list"]}
        is_constant = not (names or combines_records(term))
        return not (is_constant or names & aliases or column_name(term) in self._columns)


def _is_all(term: Node) -> bool:
    is_star = term["class"] == "STAR" and term["columns"]
    return is_star and not (term["expr"] or term["exclude_list"] or term["relation_name"])


def _text_of_limit(modifier: Node | None) -> str:
    bare = parse_select("SELECT 1")
    return (
        render_select(bare | {"modifiers": [modifier]}).removeprefix(render_select(bare)) if modifier else ""
    )
