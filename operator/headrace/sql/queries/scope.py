"""The names in a SELECT of one input."""

from collections.abc import Collection

from headrace import sql
from headrace.sql.expressions import Node, names_in
from headrace.sql.queries.syntax import column_name, combines_records, item, rewritten, text_of, whole_number
from headrace.sql.steps import Attempt, Failure, Keep


def unqualified(select: Node) -> Node:
    """Without the input's name before its fields."""
    alias = select["from_table"]["alias"].lower()

    def bare(node: Node) -> Node | None:
        if (
            node["type"] == "COLUMN_REF"
            and len(path := node["column_names"]) > 1
            and path[0].lower() == alias
        ):
            return {**node, "column_names": path[1:]}
        return None

    return dict(rewritten(select, bare))


def aliased(select: Node) -> dict[str, Node]:
    """What each alias stands for that one record decides, and that is not made from a field of its name."""
    return {
        alias: each
        for each in select["select_list"]
        if (alias := each["alias"].lower())
        and not combines_records(each)
        and alias not in map(str.lower, names_in(each))
    }


def groups(select: Node) -> list[Node]:
    """What it groups by, with ALL and numbers spelled out."""
    items = select["select_list"]
    if select["aggregate_handling"] == "FORCE_AGGREGATES":
        return [each for each in items if not combines_records(each)]
    numbered = dict(enumerate(items, start=1))
    return [numbered.get(whole_number(each) or 0, each) for each in select["group_expressions"]]


def plain_fields(select: Node, nodes: list[Node]) -> list[str]:
    """Those of the nodes that can only be a field of the input."""
    return [name for each in nodes if (name := column_name(each)) and name not in aliased(select)]


class Scope:
    """Says what a part of the SELECT means for records with these fields, without the rest of it."""

    def __init__(self, select: Node, fields: Collection[str]) -> None:
        taken = {name.lower() for name in fields}
        self._meanings: dict[str, Node] = {}
        if fields and (table := select["from_table"]["alias"].lower()) not in taken:
            members = ", ".join(f"{name} := {name}" for name in map(sql.identifier, fields))
            self._meanings[table] = item(f"struct_pack({members})")
        for alias, node in aliased(select).items():
            if alias not in taken:
                self._meanings[alias] = self.resolved(node)

    def resolved(self, node: Node) -> Node:
        free = {name.lower() for name in names_in(node)}

        def meaning(each: Node) -> Node | None:
            first, *members = each["column_names"] if each["type"] == "COLUMN_REF" else [""]
            found = self._meanings.get(first.lower()) if first.lower() in free else None
            if found and members:
                return item(".".join([f"({text_of(found)})", *map(sql.identifier, members)]))
            return found

        return dict(rewritten(node, meaning))

    def text(self, node: Node) -> str:
        return text_of(self.resolved(node))

    def attempt(self, node: Node) -> Attempt:
        return Attempt(self.text(node), failure_of(node))

    def keep(self, condition: Node) -> Keep:
        return Keep(self.text(condition), failure_of(condition))


def failure_of(node: Node) -> Failure:
    return Failure.of_expression(text_of(node))
