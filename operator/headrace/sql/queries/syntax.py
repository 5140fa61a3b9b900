"""Reads and rewrites DuckDB's own syntax trees. Nothing here changes a tree that it is given."""

from collections.abc import Callable, Iterator
from functools import lru_cache

from headrace.api.model import Json
from headrace.sql.expressions import Node, is_aggregate, parse_select, render, walk

# Columns that a query is given or returns for the engine's sake start with this.
RESERVED = "_hr_"


@lru_cache(maxsize=1024)
def item(text: str) -> Node:
    """One item of a select list."""
    return dict(parse_select(f"SELECT {text}")["select_list"][0])


def relation(text: str, alias: str) -> Node:
    return {**parse_select(f"FROM {text}")["from_table"], "alias": alias}


def text_of(node: Node) -> str:
    return render({**node, "alias": ""})


def name_of(node: Node) -> str:
    """The name of the column that a select item makes."""
    return str(node["alias"] or (node["column_names"][-1] if node["class"] == "COLUMN_REF" else render(node)))


def rewritten(tree: Json, change: Callable[[Node], Node | None]) -> Json:
    """Replaces the outermost nodes for which `change` returns another. An alias stays."""
    if isinstance(tree, list):
        return [rewritten(each, change) for each in tree]
    if not isinstance(tree, dict):
        return tree
    if {"alias", "type"} <= tree.keys() and (changed := change(tree)) is not None:
        return {**changed, "alias": tree["alias"]}
    return {key: rewritten(value, change) for key, value in tree.items()}


def of_class(tree: Json, name: str) -> list[Node]:
    return [node for node in walk(tree) if node["class"] == name]


def own_nodes(select: Node) -> Iterator[Node]:
    """The expression nodes of a SELECT, without those of the queries within it."""
    inner = ("from_table", "cte_map", "subquery")
    waiting: list[Json] = [select]
    while waiting:
        tree = waiting.pop()
        if isinstance(tree, dict):
            if "class" in tree:
                yield tree
            tree = [value for key, value in tree.items() if key not in inner]
        if isinstance(tree, list):
            waiting += reversed(tree)


def combines_records(node: Node) -> bool:
    return any(each["class"] == "WINDOW" or is_aggregate(each) for each in walk(node))


def is_grouped(select: Node) -> bool:
    has_clause = (
        select["group_sets"] or select["having"] or select["aggregate_handling"] == "FORCE_AGGREGATES"
    )
    return bool(has_clause) or any(map(is_aggregate, own_nodes(select)))


def arguments(call: Node) -> list[Node]:
    return [each["expression"] for each in call["arguments"]]


def conjuncts(condition: Node | None) -> list[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [each for child in condition["children"] for each in conjuncts(child)]
    return [condition] if condition else []


def both(condition: Node | None, other: str) -> Node:
    return {**item("a AND b"), "children": [condition, item(other)]} if condition else item(other)


def column_name(node: Node) -> str | None:
    """In lower case, if the node is one bare name."""
    is_bare = node.get("class") == "COLUMN_REF" and len(node["column_names"]) == 1
    return str(node["column_names"][0]).lower() if is_bare else None


def whole_number(node: Node) -> int | None:
    is_integer = node["class"] == "CONSTANT" and node["literal"]["kind"] == "INTEGER"
    return int(node["literal"]["text"]) if is_integer else None
