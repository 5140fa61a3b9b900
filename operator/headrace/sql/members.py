"""Finds the members of nested values that an expression reads, and stands in for those that are absent.

An inferred struct gains members as they appear. DuckDB refuses to bind one that has yet to, but like an
absent field it must be NULL, or the result would depend on which file came first.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from duckdb.sqltypes import DuckDBPyType

from headrace import sql
from headrace.api.model import Json
from headrace.sql import expressions
from headrace.sql.casts import NULL_TYPE
from headrace.sql.expressions import Node

_EXTRACTIONS = ("STRUCT_EXTRACT", "ARRAY_EXTRACT")


@dataclass(frozen=True)
class _Part:
    """A field or a part of one. Without a type, no record so far has had a value for it."""

    path: str
    type: DuckDBPyType | None
    is_absent: bool = False
    is_member: bool = False

    def item(self) -> "_Part | None":
        if self.type is None:
            return self
        return replace(self, type=_known(_children(self.type)["child"])) if self.type.id == "list" else None

    def member(self, name: str) -> "_Part | None":
        if self.type is not None and self.type.id != "struct":
            return None
        found = None if self.type is None else _children(self.type).get(name.lower())
        # Of a struct that has always been NULL, no member can be missed.
        is_absent = found is None and self.type is not None
        path = self.path if self.is_absent else f"{self.path}.{name}"
        return _Part(path, _known(found), is_absent=is_absent or self.is_absent, is_member=True)


# What each name means, in lower case. None is a value that is not looked into.
_Scope = dict[str, _Part | None]


@dataclass
class Members:
    # The expression, with a name from `stand_ins` in the place of each member that has no type.
    sql: str
    stand_ins: list[str] = field(default_factory=list)
    # Each path that it reads, and whether the input has it.
    paths: dict[str, bool] = field(default_factory=dict)


def find_members(expression: str, types: Mapping[str, str]) -> Members:
    """`types` has each field that the expression reads."""
    members = Members(expression)
    if "." in expression or "[" in expression:
        with sql.parser() as connection:
            scope: _Scope = {
                name.lower(): _Part(name, None if type_ == NULL_TYPE else connection.sqltype(type_))
                for name, type_ in types.items()
            }
        tree = _rewritten(expressions.parse(expression), scope, members)
        if members.stand_ins:
            members.sql = expressions.render(tree)
    return members


def _rewritten(tree: Json, scope: _Scope, members: Members) -> Json:
    if isinstance(tree, list):
        return [_rewritten(child, scope, members) for child in tree]
    if not isinstance(tree, dict):
        return tree
    if (part := _resolve(tree, scope)) and part.is_member:
        members.paths[part.path] = not part.is_absent
        if part.type is None:
            members.stand_ins.append(f"_hr_absent{len(members.stand_ins)}")
            return {**expressions.parse(members.stand_ins[-1]), "alias": tree["alias"]}
    if tree.get("class") == "FUNCTION" and tree["arguments"]:
        arguments = [
            _rewritten(each, scope | _lambda_scope(tree, each["expression"], scope), members)
            for each in tree["arguments"]
        ]
        return {**tree, "arguments": arguments}
    return {key: _rewritten(child, scope, members) for key, child in tree.items()}


def _lambda_scope(call: Node, argument: Node, scope: _Scope) -> dict[str, _Part | None]:
    """A lambda's only parameter is an item of the list that the call starts with."""
    if argument["class"] != "LAMBDA" or argument["syntax_type"] != "LAMBDA_KEYWORD":
        return {}
    columns = [node for node in expressions.walk(argument["lhs"]) if node["class"] == "COLUMN_REF"]
    whole = _resolve(call["arguments"][0]["expression"], scope) if len(columns) == 1 else None
    return {node["column_names"][0].lower(): whole and whole.item() for node in columns}


def _resolve(node: Node, scope: _Scope) -> _Part | None:
    if node.get("class") == "COLUMN_REF":
        name, *path = node["column_names"]
        part = scope.get(name.lower())
        for step in path:
            part = part and part.member(step)
        return part
    if node.get("class") == "OPERATOR" and node["type"] in _EXTRACTIONS:
        whole, key = node["children"]
        part, literal = _resolve(whole, scope), key.get("literal", {})
        return part and (part.member(literal["text"]) if literal.get("kind") == "STRING" else part.item())
    return None


def _children(type_: DuckDBPyType) -> dict[str, DuckDBPyType]:
    return {name.lower(): child for name, child in type_.children if isinstance(child, DuckDBPyType)}


def _known(type_: DuckDBPyType | None) -> DuckDBPyType | None:
    return None if type_ is None or str(type_) == NULL_TYPE else type_
