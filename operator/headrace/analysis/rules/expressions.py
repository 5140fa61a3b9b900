"""What can be known to be wrong with an expression or a type before any record has been seen."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache

import duckdb

from headrace import sql
from headrace.api.model import Json
from headrace.api.wording import did_you_mean
from headrace.sql import expressions, first_line
from headrace.sql.expressions import InvalidSqlError, Node
from headrace.sql.functions import problem_of

EXPRESSION_FORMATS = ("sql-expression", "sql-aggregate")
_TOO_DEEP = "the expression is nested too deeply; compute it in several steps"
_PLAINER = {
    "SELECT clause without": "there is no expression here",
    "Max expression depth": _TOO_DEEP,
}
_COMMON_TYPES = (
    *("BOOLEAN", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "FLOAT", "DOUBLE", "DECIMAL"),
    *("VARCHAR", "TEXT", "BLOB", "UUID", "JSON", "DATE", "TIME", "TIMESTAMP", "TIMESTAMPTZ", "INTERVAL"),
)


@lru_cache(maxsize=4096)
def sql_problems(text: str, format_: str) -> tuple[tuple[str, str], ...]:
    """The code and message of each problem of a text in this JSON Schema format."""
    try:
        if format_ == "sql-type":
            return tuple(_type_problems(text))
        if format_ in EXPRESSION_FORMATS:
            return tuple(dict.fromkeys(_expression_problems(text, aggregating=format_ == "sql-aggregate")))
    except (InvalidSqlError, duckdb.Error) as error:
        reason = first_line(error)
        plainer = (words for start, words in _PLAINER.items() if reason.startswith(start))
        return (("InvalidSql", next(plainer, reason)),)
    except RecursionError:
        return (("InvalidSql", _TOO_DEEP),)
    return ()


@lru_cache(maxsize=4096)
def fields_outside_aggregates(text: str) -> tuple[str, ...]:
    """Nothing for a text that `sql_problems` refuses."""
    if sql_problems(text, "sql-aggregate"):
        return ()
    return expressions.referenced_fields(expressions.render(_without_aggregates(expressions.parse(text))))


def _without_aggregates(tree: Json) -> Json:
    if isinstance(tree, list):
        return list(map(_without_aggregates, tree))
    if not isinstance(tree, dict):
        return tree
    if expressions.is_aggregate(tree):
        return expressions.parse("NULL")
    return {name: _without_aggregates(child) for name, child in tree.items()}


def _type_problems(text: str) -> Iterator[tuple[str, str]]:
    try:
        expressions.canonical_type(text)
    except InvalidSqlError as error:
        name = text.partition("(")[0].strip()
        hint = "" if name.upper() in _COMMON_TYPES else did_you_mean(name, _COMMON_TYPES)
        yield "InvalidType", f"{error}{hint}"


def _expression_problems(text: str, *, aggregating: bool) -> Iterator[tuple[str, str]]:
    tree = expressions.parse(text)
    kinds = expressions.function_kinds()
    unknown = [name for call in expressions.calls(text) if (name := _name(call)) not in kinds]
    for name in unknown[:10]:
        yield (
            "UnknownFunction",
            problem_of(name) or f"there is no function '{name}'{did_you_mean(name, kinds)}",
        )
    yield from _argument_problems(text)
    for node in expressions.walk(tree):
        if node["class"] == "CAST":
            yield from _type_problems(expressions.render(node["type_expr"]))
    aggregates = _aggregates(tree)
    if aggregates and not aggregating:
        name = _name(aggregates[0]).removesuffix("_star")
        yield "MisplacedAggregate", f"{name}() combines many records, so it belongs in an aggregate stage"
    elif any(len(_aggregates(each)) > 1 for each in aggregates):
        yield "MisplacedAggregate", "one aggregate function cannot stand inside another"
    elif aggregating and not aggregates and not unknown:
        yield "MissingAggregate", "this needs an aggregate function, such as sum(), count(*) or any_value()"


def _name(call: Node) -> str:
    return str(call["function_name"]).lower()


def _aggregates(tree: Json) -> list[Node]:
    return list(filter(expressions.is_aggregate, expressions.walk(tree)))


def _argument_problems(text: str) -> Iterator[tuple[str, str]]:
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
