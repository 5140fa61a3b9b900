"""Finds the columns that SQL compares, for text that its source does not compare by its spelling."""

from collections.abc import Iterator

from headrace.api.model import Json
from headrace.sql.expressions import Node
from headrace.sql.typed_text import results_of

_EQUALITY = ("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM")
_MATCHING = frozenset({"~~", "!~~", "like_escape", "not_like_escape"})
# Each with the place of the first argument that it orders by.
_ORDERING = dict.fromkeys(["min", "max", "least", "greatest", "median", "quantile", "quantile_disc"], 0)
_ORDERING |= dict.fromkeys(["arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by"], 1)


def parts(tree: Json) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from parts(child)


def peers(node: Node) -> list[Node]:
    """The expressions that an operator compares with each other."""
    if node.get("class") == "COMPARISON":
        return [node["left"], node["right"]]
    if node.get("class") == "BETWEEN":
        return [node["input"], node["lower"], node["upper"]]
    if node.get("class") == "OPERATOR" and node["type"] in ("COMPARE_IN", "COMPARE_NOT_IN"):
        return list(node["children"])
    return _arguments(node) if _function(node) == "nullif" else []


def is_equality(comparison: Node) -> bool:
    """For an operator that has `peers`."""
    return comparison["class"] not in ("COMPARISON", "BETWEEN") or comparison["type"] in _EQUALITY


def references(node: Node) -> list[Node]:
    """The columns and stars whose value an expression may have."""
    found: list[Node] = []
    for each in results_of(node):
        if each["type"] == "OPERATOR_COALESCE":
            found += (inner for child in each["children"] for inner in references(child))
        elif each["class"] in ("COLUMN_REF", "STAR"):
            found.append(each)
    return found


def ordered(tree: Json) -> Iterator[Node]:
    """The expressions whose order matters."""
    for node in parts(tree):
        if node.get("class") in ("COMPARISON", "BETWEEN") and node["type"] not in _EQUALITY:
            yield from peers(node)
        if (first := _ORDERING.get(_function(node))) is not None:
            yield from _arguments(node)[first:]
        yield from (each["expression"] for each in node.get("orders", ()))
        for order in (each for modifier in node.get("modifiers", ()) for each in modifier.get("orders", ())):
            yield from _items(node, order["expression"])


def matched(tree: Json) -> Iterator[Node]:
    """The expressions that are tested for equality, grouped or matched with a pattern."""
    for node in parts(tree):
        yield from peers(node)
        yield from (*node.get("partitions", ()), *node.get("distinct_on_targets", ()))
        if node.get("distinct") or _function(node) in _MATCHING:
            yield from _arguments(node)
        for key in node.get("group_expressions", ()):
            yield from (key, *_items(node, key))
        distinct = (each for each in node.get("modifiers", ()) if each["type"] == "DISTINCT_MODIFIER")
        if node.get("aggregate_handling") == "FORCE_AGGREGATES" or any(
            not each.get("distinct_on_targets") for each in distinct
        ):
            yield from node.get("select_list", ())


def _items(query: Node, key: Node) -> list[Node]:
    """The items of a query that a key such as 1 or ALL stands for."""
    items: list[Node] = query.get("select_list", [])
    if key["class"] == "CONSTANT" and key["literal"]["kind"] == "INTEGER":
        place = int(key["literal"]["text"])
        return items if any(each["class"] == "STAR" for each in items[:place]) else items[place - 1 : place]
    return items if key["class"] == "STAR" else []


def _function(node: Node) -> str:
    return str(node.get("function_name", "")).lower()


def _arguments(node: Node) -> list[Node]:
    return [each["expression"] for each in node.get("arguments", ())]
