"""Evaluates an expression on the name of a field or of a table, as `renameAll` and a route by table do.

The operator does this too, so only functions on short texts are run, and only where the result stays short.
"""

from collections.abc import Iterator
from functools import lru_cache

import duckdb

from headrace import sql
from headrace.sql.expressions import Node, parse, referenced_fields, render, walk
from headrace.sql.sandbox import parser

_CASES = ("lower", "upper", "lcase", "ucase")
_REPLACING = ("replace", "regexp_replace")
_FUNCTIONS = frozenset(
    {*_CASES, *_REPLACING, "||", "concat", "trim", "ltrim", "rtrim", "translate", "strip_accents", "length"}
    | {"left", "right", "substr", "substring", "array_slice", "split_part", "regexp_extract", "+", "-"}
    | {"~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "ends_with", "prefix", "suffix"}
    | {"regexp_matches", "regexp_full_match"}
)
_OTHER_NODES = ("COLUMN_REF", "CONSTANT", "CASE", "CAST", "COMPARISON", "CONJUNCTION", "OPERATOR")
_LONGEST_NAME, _LONGEST_RESULT = 128, 100_000


@lru_cache(maxsize=4096)
def evaluated(expression: str, variable: str, names: tuple[str, ...]) -> dict[str, str | None] | None:
    """The result for each name, as text. None if the expression needs more than the name, or is not run."""
    tree = parse(expression)
    if (
        any(each.lower() != variable for each in referenced_fields(expression))
        or not all(map(_is_cheap, walk(tree)))
        or _longest(tree) > _LONGEST_RESULT
        or any(len(name) > _LONGEST_NAME for name in names)
    ):
        return None
    # Bound parameters would make DuckDB import NumPy and pandas.
    listed = f"CAST([{', '.join(map(sql.literal, names))}] AS VARCHAR[])"
    query = (
        f"SELECT {variable}, CAST({sql.enclosed(expression)} AS VARCHAR) FROM unnest({listed}) t({variable})"
    )
    try:
        with parser() as connection:
            return dict(connection.execute(query).fetchall())
    except duckdb.Error:
        return None


def changes_only_case(expression: str) -> bool:
    return all(
        each.get("function_name") in _CASES or each.get("column_names") == ["name"]
        for each in walk(parse(expression))
    )


def earlier_names(expression: str, new: str) -> list[str]:
    """The parts of a new name that `renameAll` would turn into it. Other names may do so too."""
    ends = range(len(new) + 1) if len(new) <= _LONGEST_NAME else ()
    parts = (part for end in ends for part in (new[:end], new[end:]) if part)
    results = evaluated(expression, "name", tuple(dict.fromkeys(parts))) or {}
    return [old for old, result in results.items() if result and result.lower() == new.lower()]


def _is_cheap(node: Node) -> bool:
    if node["class"] == "TYPE":
        return node["type_name"].upper() in ("VARCHAR", "TEXT", "BOOLEAN")
    return node["class"] in _OTHER_NODES or node.get("function_name") in _FUNCTIONS


def _longest(node: Node) -> int:
    """A bound on the length of its result."""
    if node["class"] in ("COLUMN_REF", "CONSTANT"):
        return _LONGEST_NAME if node["class"] == "COLUMN_REF" else len(render(node))
    lengths = [_longest(each) for each in _operands(node)]
    if node.get("function_name") in _REPLACING and len(lengths) > 2:
        return max((lengths[0] + 1) * max(lengths[2], 1), *lengths)
    return sum(lengths)


def _operands(tree: object) -> Iterator[Node]:
    for each in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from [each] if isinstance(each, dict) and "class" in each else _operands(each)
