"""Whether each row of a query's result follows from one record, so that batches cannot change it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from headrace.sql.expressions import Node, walk
from headrace.sql.queries.query import INPUT, sources
from headrace.sql.queries.syntax import is_grouped, item, own_nodes, rewritten
from headrace.sql.queries.windows import PLACE

_MODIFIERS = {"DISTINCT_MODIFIER": "DISTINCT", "ORDER_MODIFIER": "ORDER BY"}
_PAIRWISE = ("REGULAR", "NATURAL", "CROSS", "DEPENDENT")
ONE_STEP = "only the outermost SELECT can combine records as they come, so give each step a stage of its own"


class NeedsEverythingError(Exception):
    """Says why a query has no answer before its input has ended."""


def check_modifiers(node: Node) -> None:
    words = [_MODIFIERS.get(each["type"], "LIMIT") for each in node["modifiers"]]
    for word in [*words, *(["a sample"] if node.get("sample") else [])]:
        hint = "; a dedupe stage works as records come" if word == "DISTINCT" else ""
        raise NeedsEverythingError(f"{word} needs all records{hint}")


def is_plain(select: Node) -> bool:
    """Whether it only filters one input, and computes one value for each item."""
    if (
        select["type"] != "SELECT_NODE"
        or select["from_table"]["type"] != INPUT
        or select["from_table"]["window"]
    ):
        return False
    stars = [each for each in select["select_list"] if each["class"] == "STAR"]
    if any(each["columns"] or each["qualified_exclude_list"] or each["rename_list"] for each in stars):
        return False
    if any(
        each["relation_name"].lower() not in ("", select["from_table"]["alias"].lower()) for each in stars
    ):
        return False
    return not any(
        node["class"] in ("SUBQUERY", "POSITIONAL_REFERENCE")
        or (node["class"] == "STAR" and not any(node is each for each in stars))
        or node.get("function_name", "").lower() in ("unnest", "unlist")
        for node in walk(select)
    )


def with_places(tree: Node) -> Node:
    """The query, with PLACE carried from the input to the result. Raises NeedsEverythingError."""
    return _Carrier().query(tree)


@dataclass
class _Carrier:
    # The CTEs in reach that hold records.
    ctes: set[str] = field(default_factory=set)

    def query(self, node: Node) -> Node:
        inner, defined = _Carrier(set(self.ctes)), []
        for cte in node["cte_map"]["map"]:
            body, name = cte["value"]["query_node"], cte["key"].lower()
            if inner._reads(body):
                defined.append({**cte, "value": {**cte["value"], "query_node": inner.query(body)}})
                inner.ctes.add(name)
            else:
                defined.append(cte)
                inner.ctes.discard(name)
        return {**inner._body(node), "cte_map": {"map": defined}}

    def _body(self, node: Node) -> Node:
        check_modifiers(node)
        if node["type"] == "SET_OPERATION_NODE":
            if not (
                node["setop_all"]
                and "UNION" in node["setop_type"]
                and all(map(self._reads, node["children"]))
            ):
                raise NeedsEverythingError(
                    "of the set operations, only UNION ALL of records works as they come"
                )
            return {**node, "children": [self.query(each) for each in node["children"]]}
        if node["type"] != "SELECT_NODE":
            raise NeedsEverythingError("a recursive query needs all records")
        if is_grouped(node) or any(each["class"] == "WINDOW" for each in own_nodes(node)):
            raise NeedsEverythingError(ONE_STEP)
        if any(self._reads(each) for each in own_nodes(node) if each["class"] == "SUBQUERY"):
            raise NeedsEverythingError("a subquery of an input needs all its records")
        source = self._relation(node["from_table"])
        carrying = {
            "",
            *(each["alias"].lower() or each.get("table_name", "").lower() for each in self._carriers(source)),
        }

        def without_place(each: Node) -> Node | None:
            if each["type"] != "STAR" or each["expr"] or each["relation_name"].lower() not in carrying:
                return None
            return {**each, "exclude_list": [*each["exclude_list"], PLACE]}

        items = [
            each if each["class"] == "SUBQUERY" else rewritten(each, without_place)
            for each in node["select_list"]
        ]
        return {**node, "from_table": source, "select_list": [*items, item(PLACE)]}

    def _relation(self, node: Node) -> Node:
        if node["type"] == "JOIN":
            side, other = ("left", "right") if self._reads(node["left"]) else ("right", "left")
            allowed = ("INNER", "LEFT", "SEMI", "ANTI") if side == "left" else ("INNER", "RIGHT")
            if self._reads(node[other]) or self._reads(node["condition"]):
                raise NeedsEverythingError(ONE_STEP)
            # ASOF picks the nearest row of its right side, so the records cannot be that side.
            kinds = (*_PAIRWISE, "ASOF") if side == "left" else _PAIRWISE
            if node["join_type"] not in allowed or node["ref_type"] not in kinds:
                raise NeedsEverythingError("this kind of join needs all records")
            return {**node, side: self._relation(node[side])}
        if node["type"] == "SUBQUERY" and not node["sample"]:
            return {**node, "subquery": {**node["subquery"], "node": self.query(node["subquery"]["node"])}}
        if node["type"] == INPUT and node["window"] and node["window"].kind == "session":
            raise NeedsEverythingError(f"a session ends only for a query that groups by it, and {ONE_STEP}")
        if node["type"] not in (INPUT, "BASE_TABLE") or node.get("sample"):
            raise NeedsEverythingError("what it selects from needs all records")
        return node

    def _carriers(self, node: Node) -> Iterator[Node]:
        if node["type"] == "JOIN":
            yield from (*self._carriers(node["left"]), *self._carriers(node["right"]))
        elif self._reads(node):
            yield node

    def _reads(self, tree: Node | None) -> bool:
        return bool(sources(tree)) or any(name in self.ctes for name in _tables(tree))


def _tables(tree: object) -> Iterator[str]:
    if isinstance(tree, dict):
        if tree.get("type") == "BASE_TABLE":
            yield tree["table_name"].lower()
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _tables(child)
