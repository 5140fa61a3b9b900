"""What DuckDB's binder says about types. No expression is run."""

import re
import threading
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache

import duckdb

from headrace import sql
from headrace.api.model import Json
from headrace.sql.casts import NULL_TYPE, is_moment, is_nested, is_number
from headrace.sql.expressions import InvalidSqlError, Node, canonical_type, parse, render, walk

# Each field that an expression reads, and its type if that is known.
Types = Mapping[str, str | None]

_STAND_INS = ("VARCHAR", "BIGINT", "DOUBLE", "DECIMAL(18,3)", "DATE", "TIMESTAMP WITH TIME ZONE", "BOOLEAN")
_WHOLE = re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|DECIMAL\(\d+,0\)|DATE")
_PARAMETER = re.compile(r"getvariable\('([\w.]+)'\)")
_lock = threading.Lock()


def spelled(name: str) -> str | None:
    try:
        return canonical_type(name)
    except InvalidSqlError:
        return None


def family(type_: str) -> str:
    """Within one family, a value means the same in any type that holds it."""
    if is_nested(type_):
        return "list" if type_.endswith("]") else type_.partition("(")[0]
    if is_number(type_):
        return "number"
    return "moment" if is_moment(type_) else type_


def converts(source: str, target: str) -> bool:
    """Whether ordinary values of one type can be converted to the other without loss."""
    if {source, target} & {"VARCHAR", "JSON"}:
        return True
    if family(source) != family(target):
        return source == "BOOLEAN" and is_number(target)
    return bool(_WHOLE.fullmatch(source)) or not _WHOLE.fullmatch(target)


def with_values(expression: str, values: Mapping[str, Json]) -> str:
    """With its parameters written out, as far as that tells their types."""

    def written(found: re.Match[str]) -> str:
        value = values.get(found[1])
        if isinstance(value, str):
            return f"CAST({sql.literal(value)} AS VARCHAR)"
        return f"({value})" if isinstance(value, int | float) else f"{sql.identifier('${' + found[1] + '}')}"

    return _PARAMETER.sub(written, expression)


def result_type(expression: str, types: Types) -> str | None:
    """Where a field's type is not known, only a result that is the same for any type counts."""
    stand_ins = _STAND_INS if None in types.values() else _STAND_INS[:1]
    results = {_bound(expression, _filled(types, each)) for each in stand_ins} - {None, NULL_TYPE}
    return results.pop() if len(results) == 1 else None


def kinds_of_result(expression: str, types: Types) -> tuple[str, ...]:
    """How it changes the kind of the fields whose type is not known: not at all for `qty + 1`."""
    results = {each: _bound(expression, _filled(types, each)) for each in (*_STAND_INS, "VARCHAR[]")}
    kinds = {(family(given), family(result)) for given, result in results.items() if result}
    if not kinds:
        return (expression,)
    return tuple(sorted(f"{given} to {result}" for given, result in kinds if given != result))


def survives(expression: str, before: Types, after: Types) -> bool:
    """False if it made sense with the earlier types, and now fails or gives another kind of result."""
    old, new = _meaning(expression, before), _meaning(expression, after)
    if old is None or new is None:
        return old is None
    return old == new or any(type_ and not before[name] for name, type_ in after.items())


def makes_sense(expression: str, types: Types) -> bool:
    return _meaning(expression, types) is not None


def _meaning(expression: str, types: Types) -> str | None:
    result = _bound(expression, _filled(types, NULL_TYPE))
    by_name = {name.lower(): type_ for name, type_ in types.items()}
    for name, constant in _comparisons(parse(expression)):
        if (type_ := by_name.get(name.lower())) and not _comparable(render(constant), type_):
            return None
    return result and family(result)


def _comparisons(tree: Node) -> Iterator[tuple[str, Node]]:
    """Each field that is compared with a constant. The binder allows these, and leaves them to fail later."""
    for node in walk(tree):
        if node["class"] == "COMPARISON":
            operands = [node["left"], node["right"]]
        else:
            operands = node["children"] if node["type"] in ("COMPARE_IN", "COMPARE_NOT_IN") else []
        names = [each["column_names"] for each in operands if each["class"] == "COLUMN_REF"]
        if len(names) == 1 and len(names[0]) == 1:
            yield from ((names[0][0], each) for each in operands if each["class"] == "CONSTANT")


def _comparable(constant: str, type_: str) -> bool:
    if not constant.startswith("'"):
        return type_ != "VARCHAR" or constant == "NULL"
    with _lock:
        return _binder().sql(f"SELECT TRY_CAST({constant} AS {type_}) IS NOT NULL").fetchall() == [(True,)]


def _filled(types: Types, stand_in: str) -> tuple[tuple[str, str], ...]:
    return tuple((name, type_ or stand_in) for name, type_ in types.items())


@lru_cache(maxsize=16384)
def _bound(expression: str, types: tuple[tuple[str, str], ...]) -> str | None:
    values = {
        name.lower(): "NULL" if type_ == NULL_TYPE else f"CAST(NULL AS {type_})" for name, type_ in types
    }
    row = ", ".join(f"{value} AS {sql.identifier(name)}" for name, value in values.items()) or "1"
    try:
        with _lock:
            return str(_binder().sql(f"SELECT {sql.enclosed(expression)} FROM (SELECT {row})").types[0])
    except duckdb.Error:
        return None


@cache
def _binder() -> duckdb.DuckDBPyConnection:
    return sql.connect()
