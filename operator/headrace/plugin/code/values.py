"""Python values to and from Arrow, exactly. A value is held as it is, or converted as `convert` would."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.plugin.batch import Batch
from headrace.sql.casts import strict_cast
from headrace.sql.expressions import canonical_type

_OWN_TYPES: Sequence[tuple[Any, str]] = (
    (bool, "BOOLEAN"),
    (int, "BIGINT"),
    (float, "DOUBLE"),
    (Decimal, "DECIMAL(38,9)"),
    (str | UUID, "VARCHAR"),
    (bytes, "BLOB"),
    (datetime, "TIMESTAMP"),
    (date, "DATE"),
    (time, "TIME"),
    (timedelta, "INTERVAL"),
    (Mapping | list | tuple, "JSON"),
)
# Arrow holds these exactly, or raises.
_PLAIN = {pa.int64(): int, pa.float64(): float, pa.string(): str, pa.bool_(): bool}
_REFUSALS = (pa.ArrowException, ValueError, TypeError, OverflowError, KeyError, RecursionError)
_CONVERTING = threading.Lock()
_converter = cache(sql.connect)


class TimeText(str):
    """A time that `datetime` cannot hold, such as infinity, or one with nanoseconds."""


@dataclass(frozen=True)
class OutputColumn:
    name: str
    arrow: pa.DataType
    # Whether all that the Arrow type holds is of this type. Not every string is a UUID.
    is_whole: bool = True


@lru_cache(maxsize=1024)
def named_target(name: str) -> OutputColumn:
    name = canonical_type(name)
    with sql.parser() as connection:
        arrow = sql.fetch(connection.sql(f"SELECT CAST(NULL AS {name})")).schema.types[0]
    return OutputColumn(name, arrow, target_of(arrow).name == name)


@lru_cache(maxsize=1024)
def target_of(arrow: pa.DataType) -> OutputColumn:
    with sql.parser() as connection:
        return OutputColumn(str(connection.from_arrow(pa.table({"v": pa.nulls(0, arrow)})).types[0]), arrow)


def own_type(value: Any) -> str | None:
    if isinstance(value, datetime) and value.tzinfo:
        return "TIMESTAMPTZ"
    return next((name for kinds, name in _OWN_TYPES if isinstance(value, kinds)), None)


def is_of(value: Any, arrow: pa.DataType) -> bool:
    """Whether a column of this type could have given the value."""
    if arrow == pa.json_() or isinstance(value, TimeText):
        return True
    held = _held([value], arrow)
    return held is not None and type(_listed(held)[0]) is type(value)


def to_records(batch: Batch, names: Mapping[str, str | None]) -> list[dict[str, Any]]:
    """`names` has each field of a record, and its column. A field without one is None."""
    columns = [_shown(batch[each]) if each else [None] * batch.num_rows for each in names.values()]
    rows = zip(*columns, strict=True) if columns else [()] * batch.num_rows
    return [dict(zip(names, row, strict=True)) for row in rows]


def to_column(values: list[Any], target: OutputColumn) -> tuple[pa.Array, list[int]]:
    """The column, and the places of the values that it cannot hold, which are NULL in it."""
    if target.arrow == pa.json_():
        texts = [_text(each, as_json=True) for each in values]
        column = pa.array(texts, pa.string()).cast(pa.json_())
    elif target.is_whole and (held := _held(values, target.arrow)) is not None:
        return held, []
    else:
        column = _value_by_value(values, target)
    nulls = pc.indices_nonzero(column.is_null()).to_pylist()
    return column, [place for place in nulls if values[place] is not None]


def converted(column: pa.Array | pa.ChunkedArray, target: OutputColumn) -> pa.Array:
    """NULL where a value would not survive."""
    if (source := target_of(column.type).name) != target.name:
        query = f"SELECT {strict_cast('v', source, target.name)} AS v FROM batch"
        with _CONVERTING:
            column = sql.query(_converter(), query, pa.table({"v": column}))["v"]
    return (column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column).cast(target.arrow)


def _value_by_value(values: list[Any], target: OutputColumn) -> pa.Array:
    is_decimal = pa.types.is_decimal(target.arrow)

    def is_held(value: Any) -> bool:
        # The usual case is spared the trial: Arrow takes no float for a decimal.
        if not target.is_whole or (is_decimal and type(value) is float):
            return False
        return _held([value], target.arrow) is not None

    exact = [each if is_held(each) else None for each in values]
    texts = [None if held is not None else _text(each) for each, held in zip(values, exact, strict=True)]
    both = pa.concat_arrays([pa.array(exact, target.arrow), converted(pa.array(texts, pa.string()), target)])
    places = [place + len(values) * (held is None) for place, held in enumerate(exact)]
    return both.take(pa.array(places, pa.int64()))


def _held(values: list[Any], arrow: pa.DataType) -> pa.Array | None:
    try:
        array = pa.array(values, arrow)
        if set(map(type, values)) <= {_PLAIN.get(arrow), type(None)}:
            return array
        back = _listed(array)
        # NaN is not equal to itself.
        return array if back == values or repr(back) == repr(values) else None
    except _REFUSALS:
        return None


def _listed(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    return list(column.to_pylist(maps_as_pydicts="strict" if pa.types.is_nested(column.type) else None))


def _shown(column: pa.ChunkedArray) -> list[Any]:
    if column.type == pa.json_():
        return [each and json.loads(each, parse_float=_number) for each in column.to_pylist()]
    try:
        return _listed(column)
    except (ValueError, OverflowError):
        texts = converted(column, named_target("VARCHAR")).to_pylist()
        return [_or_text(column.slice(place, 1), text) for place, text in enumerate(texts)]


def _or_text(one: pa.ChunkedArray, text: str) -> Any:
    try:
        return _listed(one)[0]
    except (ValueError, OverflowError):
        return TimeText(text)


def _number(text: str) -> float | Decimal:
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else Decimal(text)


def _text(value: Any, *, as_json: bool = False) -> str | None:
    """None if it has no spelling."""
    if value is None:
        return None
    try:
        text = _json(value) if as_json or own_type(value) in ("JSON", "BOOLEAN") else _scalar(value)
        return text.encode().decode()
    except _REFUSALS:
        return None


def _scalar(value: Any) -> str:
    if isinstance(value, timedelta):
        return f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str):
        # An enum's own text would be its name.
        return str.__str__(value)
    if isinstance(value, int | float | Decimal | UUID):
        return format(value, "f") if isinstance(value, Decimal) else str(value)
    raise TypeError


def _json(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_json(_scalar(key))}:{_json(each)}" for key, each in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_json, value)) + "]"
    if isinstance(value, Decimal) and value.is_finite():
        return str(value)
    is_plain = value is None or isinstance(value, int | float)
    return json.dumps(value if is_plain else _scalar(value), ensure_ascii=False, allow_nan=False)
