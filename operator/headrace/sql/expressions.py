"""What DuckDB's own parser says about an expression or a type, without evaluating anything."""

import json
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import duckdb

from headrace import sql
from headrace.api.model import Json

Node = dict[str, Json]

# The parser takes these for columns, and the binder turns them into functions.
_BARE_FUNCTIONS = frozenset(
    {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
)
_REFUSED = {
    "SUBQUERY": "a subquery is not allowed in an expression",
    "WINDOW": "a window function is not allowed in an expression",
    "STAR": "* and COLUMNS() are not allowed in an expression; name the fields",
    "PARAMETER": "write a parameter as ${name}",
    "POSITIONAL_REFERENCE": "name the field instead of giving its position",
}
# DuckDB lists these as macros, and does not say that they expand to aggregates.
_AGGREGATE_MACROS = frozenset(
    {"geomean", "geometric_mean", "wavg", "weighted_avg"}
    | {"json_group_array", "json_group_object", "json_group_structure", "variant_group_array"}
)
# Asking DuckDB would add 50 ms to each engine's start. One that is missing here only costs speed.
_VOLATILE = frozenset({"error", "random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid"})
# The usual functions that give a value although their first argument is NULL.
_TAKING_NULL = frozenset({"concat", "greatest", "least", "hash", "typeof", "list_value", "struct_pack"})


class InvalidSqlError(ValueError):
    pass


def _ask(query: str, *values: Json) -> list[tuple[Any, ...]]:
    with sql.parser() as connection:
        return connection.execute(query, values).fetchall()


def _statements(text: str) -> list[Node]:
    tree: Node = json.loads(_ask("SELECT json_serialize_sql(?)", text)[0][0])
    if tree["error"]:
        raise InvalidSqlError(tree["error_message"])
    return list(tree["statements"])


def parse_select(text: str) -> Node:
    """The tree of exactly one SELECT."""
    try:
        statements = _statements(text)
    except InvalidSqlError as error:
        if not str(error).startswith("Only SELECT"):
            raise
        statements = []
    if len(statements) != 1:
        raise InvalidSqlError("expected exactly one SELECT")
    return dict(statements[0]["node"])


def render_select(node: Node) -> str:
    tree = {"error": False, "statements": [{"node": node, "named_param_map": []}]}
    return str(_ask("SELECT json_deserialize_sql(?)", json.dumps(tree))[0][0])


@lru_cache(maxsize=1024)
def parse(expression: str) -> Node:
    """The tree of exactly one expression. Do not change it."""
    # Text that parses both bare and in brackets can neither close the brackets nor add a clause.
    _statements(f"SELECT {expression}")
    try:
        select_list = _statements(f"SELECT [{expression}\n]")[0]["node"]["select_list"]
        (only,) = select_list[0]["arguments"]
    except (ValueError, KeyError):
        raise InvalidSqlError("expected exactly one expression, with no alias or clause") from None
    root: Node = only["expression"]
    for node in walk(root):
        if node["class"] in _REFUSED:
            raise InvalidSqlError(_REFUSED[node["class"]])
    return root


def walk(tree: Json) -> Iterator[Node]:
    """Every expression node, parents first."""
    if isinstance(tree, dict):
        if "class" in tree:
            yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from walk(child)


def render(node: Node) -> str:
    """The SQL of one node."""
    return render_select({**_bare_select(), "select_list": [node]}).removeprefix("SELECT ")


@cache
def _bare_select() -> Node:
    return parse_select("SELECT 1")


@lru_cache(maxsize=4096)
def referenced_fields(expression: str) -> tuple[str, ...]:
    """The fields that an expression reads, spelled as it spells them."""
    return names_in(parse(expression))


def names_in(tree: Json) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_free_names(tree, _BARE_FUNCTIONS)))


def _free_names(tree: Json, bound: frozenset[str]) -> Iterator[str]:
    if isinstance(tree, list):
        for child in tree:
            yield from _free_names(child, bound)
    elif isinstance(tree, dict):
        if tree.get("class") == "LAMBDA" and tree["syntax_type"] == "LAMBDA_KEYWORD":
            bound |= {name.lower() for name in _free_names(tree["lhs"], frozenset())}
        if (name := _name_in(tree)) and name.lower() not in bound:
            yield name
        yield from _free_names(list(tree.values()), bound)


def _name_in(node: Node) -> str | None:
    if node.get("class") == "COLUMN_REF":
        return str(node["column_names"][0])
    # `name.upper()` is parsed as a function in the schema `name`.
    if node.get("class") == "FUNCTION" and len(path := node["qualified_name"]["path"]) > 1:
        return None if path[0] in ("main", "system") else str(path[0])
    return None


@cache
def function_kinds() -> dict[str, str]:
    """Each function's name, and `aggregate`, `volatile` or `scalar`."""
    rows = _ask(
        """SELECT lower(function_name), CASE WHEN bool_or(function_type = 'aggregate') THEN 'aggregate'
               WHEN bool_or(stability = 'VOLATILE') THEN 'volatile' ELSE 'scalar' END
           FROM duckdb_functions() WHERE function_type IN ('scalar', 'macro', 'aggregate') GROUP BY 1"""
    )
    return dict(rows)


def is_aggregate(node: Node) -> bool:
    if node.get("class") != "FUNCTION":
        return False
    name = node["function_name"].lower()
    return name in _AGGREGATE_MACROS or function_kinds().get(name) == "aggregate"


def calls(expression: str) -> list[Node]:
    return [node for node in walk(parse(expression)) if node["class"] == "FUNCTION"]


def rejects_null(condition: Node, field: str) -> bool:
    """Whether the condition is sure not to be true while the field is NULL."""
    match condition["type"]:
        case "CONJUNCTION_AND":
            return any(rejects_null(each, field) for each in condition["children"])
        case "CONJUNCTION_OR":
            return all(rejects_null(each, field) for each in condition["children"])
        case "OPERATOR_IS_NOT_NULL":
            return _is_null_with(condition["children"][0], field)
    return _is_null_with(condition, field)


def _is_null_with(node: Node, field: str) -> bool:
    match node["class"]:
        case "COLUMN_REF":
            return bool(node["column_names"][0].lower() == field.lower())
        case "CAST":
            operands = [node["child"]]
        case "BETWEEN":
            operands = [node["input"]]
        case "COMPARISON" if "DISTINCT" not in node["type"]:
            operands = [node["left"], node["right"]]
        case "OPERATOR" if node["type"] in ("OPERATOR_NOT", "COMPARE_IN", "COMPARE_NOT_IN"):
            operands = node["children"][:1]
        case "FUNCTION" if node["function_name"].lower() not in _TAKING_NULL:
            operands = [each["expression"] for each in node["arguments"][:1]]
        case _:
            return False
    return any(_is_null_with(each, field) for each in operands)


def is_volatile(expression: str) -> bool:
    """Whether it calls a function such as random() or error(), which must run exactly as written."""
    return has_volatile_call(calls(expression))


def has_volatile_call(tree: Json) -> bool:
    return any(each.get("function_name", "").lower() in _VOLATILE for each in walk(tree))


@lru_cache(maxsize=1024)
def canonical_type(name: str) -> str:
    """DuckDB's own spelling of a type, which is safe to put in a query."""
    try:
        with sql.parser() as connection:
            return str(connection.sqltype(name))
    except duckdb.Error as error:
        raise InvalidSqlError(f"'{name}' is not a DuckDB type") from error


def struct_members(type_: str) -> list[tuple[str, str]]:
    """Each member's name and type. None for another type."""
    if not (type_.startswith("STRUCT(") and type_.endswith(")")):
        return []
    with sql.parser() as connection:
        return [(name, str(member)) for name, member in connection.sqltype(type_).children]


def entry_type(map_type: str) -> str:
    """The struct of a map's key and value."""
    with sql.parser() as connection:
        parts: dict[str, Any] = dict(connection.sqltype(map_type).children)
        return str(connection.struct_type(parts))
