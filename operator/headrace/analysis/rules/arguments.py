"""Whether each function in an expression is given a number of arguments that it takes."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import duckdb

from headrace import sql
from headrace.sql import expressions
from headrace.sql.expressions import Node


def argument_problems(text: str) -> Iterator[tuple[str, str]]:
    for call in expressions.calls(text):
        name, given = str(call["function_name"]).lower(), len(call["arguments"])
        counts = _counts().get(name)
        if counts and _is_plain(call) and given not in counts and not _binds(name, given):
            takes = " or ".join(map(str, sorted(counts)))
            yield "WrongArguments", f"{name}() takes {takes} argument{'s' * (counts != {1})}, not {given}"


def _is_plain(call: Node) -> bool:
    """`x.upper()`, WITHIN GROUP and named arguments all count differently."""
    path = call["qualified_name"]["path"]
    named = any(argument["name"] for argument in call["arguments"])
    return len(path) == 1 and not (call["is_operator"] or call["order_bys"]["orders"] or named)


def _binds(name: str, count: int) -> bool:
    """The catalog does not show which parameters have defaults, so the binder has the last word."""
    try:
        with sql.parser() as connection:
            connection.sql(f"SELECT {sql.identifier(name)}({', '.join(['NULL'] * count)})")
    except duckdb.Error as error:
        return not any(
            words in str(error) for words in ("No function matches", "does not support the supplied")
        )
    return True


@cache
def _counts() -> dict[str, set[int]]:
    """For each function that does not take any number of arguments."""
    with sql.parser() as connection:
        rows = connection.execute(
            """SELECT lower(function_name), len(parameters) FROM duckdb_functions()
               WHERE function_type IN ('scalar', 'macro', 'aggregate')
               QUALIFY count(varargs) OVER (PARTITION BY lower(function_name)) = 0"""
        ).fetchall()
    counts = defaultdict(set)
    for name, count in rows:
        counts[name].add(count)
    return dict(counts)
