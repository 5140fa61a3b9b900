"""A user's SELECT, with the inputs that it reads found and checked."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

from headrace import sql
from headrace.api.model import Json
from headrace.api.wording import did_you_mean
from headrace.sql import expressions
from headrace.sql.expressions import InvalidSqlError, Node, parse_select, render_select, walk
from headrace.sql.functions import problem_of
from headrace.sql.queries.syntax import RESERVED, arguments, column_name, of_class, relation, rewritten
from headrace.sql.queries.windows import USAGE, Measure, Window, window_of_call, with_bounds
from headrace.sql.relational import input_name
from headrace.sql.times import TIME

# The type of the nodes that stand for an input. They also have `input` and `window`.
INPUT = "INPUT"
_TABLE_FUNCTIONS = ("unnest", "range", "generate_series", "json_each", "json_tree")
# The binder knows these, and the catalogue does not list them as scalar functions.
_UNLISTED = ("unnest", "unlist", "grouping")


def table_name(name: str) -> str:
    """What an input is called in the SQL that runs. No CTE can hide it."""
    return f"{RESERVED}input_{name.replace('.', '$')}"


def table_for(name: str) -> str:
    return sql.identifier(table_name(name))


@dataclass(frozen=True)
class Query:
    tree: Node

    @classmethod
    @lru_cache(maxsize=1024)
    def of(cls, text: str) -> Self:
        """Raises InvalidSqlError."""
        query = cls.unchecked(text)
        if not query.inputs:
            raise InvalidSqlError("it reads no input; name one after FROM")
        _check_expressions(query.tree)
        return query

    @classmethod
    def unchecked(cls, text: str) -> Self:
        return cls(_with_inputs(parse_select(text), frozenset()))

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each["input"] for each in sources(self.tree)))

    @cached_property
    def aliases(self) -> Mapping[str, str]:
        return {each["alias"].lower(): each["input"] for each in sources(self.tree)}

    @cached_property
    def metadata(self) -> frozenset[str]:
        """The record metadata that it reads."""
        names = {name.lower() for each in of_class(self.tree, "COLUMN_REF") for name in each["column_names"]}
        if any(each["window"] for each in sources(self.tree)):
            names.add(TIME)
        return frozenset(name for name in names if name.startswith(RESERVED))


def sources(tree: Json) -> list[Node]:
    return [each for each in _nodes(tree) if each.get("type") == INPUT]


def _nodes(tree: Json) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def runnable(tree: Node, measure: Measure) -> str:
    def table(node: Node) -> Node | None:
        if node["type"] != INPUT:
            return None
        name, window = table_for(node["input"]), node["window"]
        return relation(f"({with_bounds(window, window.assignment(name, measure))})" if window else name, "")

    return render_select(rewritten(tree, table))


def _with_inputs(tree: Json, ctes: frozenset[str]) -> Json:
    if isinstance(tree, list):
        return [_with_inputs(each, ctes) for each in tree]
    if not isinstance(tree, dict):
        return tree
    if tree.get("type") == "BASE_TABLE":
        path = tree["qualified_name"]["path"]
        return tree if ".".join(path).lower() in ctes else _input(tree, path, None)
    if tree.get("type") == "TABLE_FUNCTION" and (source := _windowed_input(tree, ctes)):
        return source
    if tree.get("type") == "SHOW_REF":
        raise InvalidSqlError("expected exactly one SELECT")
    if "cte_map" not in tree:
        return {key: _with_inputs(value, ctes) for key, value in tree.items()}
    ctes |= {tree["cte_name"].lower()} if "cte_name" in tree else set()
    defined = []
    for cte in tree["cte_map"]["map"]:
        defined.append(_with_inputs(cte, ctes))
        ctes |= {cte["key"].lower()}
    rest = {key: _with_inputs(value, ctes) for key, value in tree.items() if key != "cte_map"}
    return {**rest, "cte_map": {"map": defined}}


def _input(node: Node, path: list[str], window: Window | None) -> Node:
    if node["column_name_alias"] or node["sample"]:
        raise InvalidSqlError("an input takes no list of column names, and no sample")
    alias = node["alias"] or path[-1]
    return {"type": INPUT, "alias": alias, "input": input_name(".".join(path)), "window": window}


def _windowed_input(node: Node, ctes: frozenset[str]) -> Node | None:
    name, given = node["function"]["function_name"].lower(), arguments(node["function"])
    if name in _TABLE_FUNCTIONS:
        return None
    if name not in USAGE:
        hint = did_you_mean(name, [*USAGE, *_TABLE_FUNCTIONS]) or "; a lookup stage reads a file or a table"
        raise InvalidSqlError(f"a query reads only its inputs, so it cannot use {name}(){hint}")
    if not given or given[0]["class"] != "COLUMN_REF" or column_name(given[0]) in ctes:
        raise InvalidSqlError(f"write {USAGE[name]}, with the name of one of the stage's inputs")
    return _input(node, given[0]["column_names"], window_of_call(name, given[1:]))


def _check_expressions(tree: Node) -> None:
    known = expressions.function_kinds()
    for node in walk(tree):
        if node["class"] == "PARAMETER":
            raise InvalidSqlError("write a parameter as ${name}")
        if (alias := node["alias"].lower()).startswith(RESERVED) and column_name(node) != alias:
            hint = "; eventTime on the origin does" if alias == TIME else ""
            raise InvalidSqlError(f"a query cannot set {node['alias']}{hint}")
        name = node["function_name"].lower() if node["class"] == "FUNCTION" else None
        if name and name not in known and name not in (*_UNLISTED, *_TABLE_FUNCTIONS):
            raise InvalidSqlError(
                problem_of(name) or f"there is no function '{name}'{did_you_mean(name, known)}"
            )
