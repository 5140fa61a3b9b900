"""Gives each value one text, whether it comes from the Pipeline or from the target's column.

Two values have the same text if they are the same value: 1.50 and 1.5, but not NULL and empty text.
"""

import json
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from functools import cached_property

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace import sql
from headrace.sql.text_columns import Renderer, plain
from headrace.sql.typed_text import TRAILING_ZEROS
from headrace.stages.database.comparing import ColumnType, ComparedDatabase, Kind, kind_of

# For each kind of column, the kinds of values whose meaning in it is known.
_TAKES: dict[Kind, tuple[Kind, ...]] = {
    "Number": ("Number", "Float", "Boolean", "Text"),
    "Float": ("Number", "Float", "Text"),
    "Boolean": ("Boolean", "Number", "Text"),
    "Text": ("Text", "Json", "Number", "Boolean", "Moment", "Time"),
    "Padded": ("Text", "Json", "Number", "Boolean", "Moment", "Time"),
    "Bytes": ("Bytes",),
    "Moment": ("Moment", "Text"),
    "Time": ("Time",),
    "Json": ("Json", "Text", "Number", "Float"),
    "List": ("Json",),
}
_PLAIN_NUMBER = r"^(0|-?[1-9]\d*|-?(0|[1-9]\d*)\.\d*[1-9])$"
_LARGEST_EXPONENT = 200_000


class IncomparableError(Exception):
    pass


class ValueTexts:
    def __init__(self, target: ComparedDatabase) -> None:
        self._target = target
        self._renderer = Renderer()

    @cached_property
    def _duckdb(self) -> duckdb.DuckDBPyConnection:
        return sql.connect()

    def of(self, values: pa.Array, type_: ColumnType, *, is_stored: bool, is_single: bool) -> pa.Array:
        """`is_stored`: they come from a column of this very type. `is_single`: a side has 32-bit floats."""
        values = plain(values)
        if values.null_count == len(values):
            return pa.nulls(len(values), pa.string())
        if type_.kind == "Other":
            return values if is_stored else self._target.normalized(values, type_)
        if kind_of(values.type) not in _TAKES[type_.kind]:
            raise IncomparableError
        try:
            if type_.element:
                return self._lists(values, type_.element, is_stored, is_single)
            texts = _floats(values, is_single) if type_.kind == "Float" else self._texts(values, type_.kind)
        except (pa.ArrowException, duckdb.Error):
            # Their messages quote the value.
            raise IncomparableError from None
        return texts.cast(pa.string())

    def _texts(self, values: pa.Array, kind: Kind) -> pa.Array:
        match kind:
            case "Number":
                return self._numbers(values)
            case "Boolean":
                is_whole = types.is_integer(values.type)
                return (values.cast(pa.string()) if is_whole else values).cast(pa.bool_())
            case "Bytes":
                return self._by_sql("lower(hex(x))", values)
            case "Moment":
                return self._moments(values)
            case "Time":
                unit = pa.time64("us") if types.is_time(values.type) else pa.duration("us")
                return self._by_sql("to_microseconds(x)::VARCHAR", values.cast(unit).view(pa.int64()))
            case "Json":
                return _each(self._renderer.text(values), _document)
        texts = self._renderer.text(values)
        return pc.utf8_rtrim(texts, " ") if kind == "Padded" else texts

    def _numbers(self, values: pa.Array) -> pa.Array:
        values = values.cast(pa.int8()) if types.is_boolean(values.type) else values
        texts = values.cast(pa.string())
        if types.is_integer(values.type):
            return texts
        texts = pc.replace_substring_regex(texts, *TRAILING_ZEROS)
        unusual = pc.invert(pc.match_substring_regex(texts, _PLAIN_NUMBER)).fill_null(False)
        return pc.replace_with_mask(texts, unusual, _each(texts.filter(unusual), _number))

    def _moments(self, values: pa.Array) -> pa.Array:
        """In UTC, as every session is. A date is its midnight."""
        if types.is_timestamp(values.type):
            values = values.view(pa.timestamp(values.type.unit)).cast(pa.timestamp("us"))
        moment = "x::TIMESTAMPTZ::TIMESTAMP" if values.type == pa.string() else "x"
        return self._by_sql(f"regexp_replace({moment}::VARCHAR, ' 00:00:00$', '')", values)

    def _lists(self, values: pa.Array, element: ColumnType, is_stored: bool, is_single: bool) -> pa.Array:
        lengths = pc.list_value_length(values).fill_null(0).cast(pa.int32())
        items = self.of(values.flatten(), element, is_stored=is_stored, is_single=is_single)
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
        return self._renderer.text(pa.ListArray.from_arrays(offsets, items, mask=values.is_null()))

    def _by_sql(self, expression: str, values: pa.Array) -> pa.Array:
        result = self._duckdb.from_arrow(pa.table({"x": values})).project(expression).to_arrow_table()
        return result.column(0).combine_chunks()


def _floats(values: pa.Array, is_single: bool) -> pa.Array:
    """A 32-bit float is the same as its exact double, and as the double that is spelt like it."""
    values = values.cast(pa.string()) if types.is_decimal(values.type) else values
    # Adding zero takes the sign off a zero, which not every database keeps.
    doubles = pc.add(values.cast(pa.float64()), 0.0)
    if is_single:
        singles = doubles.cast(pa.float32(), safe=False)
        spelt_alike = singles.cast(pa.string()).cast(pa.float64())
        doubles = pc.if_else(pc.equal(singles.cast(pa.float64()), doubles), spelt_alike, doubles)
    return doubles


def _each(texts: pa.Array, respell: Callable[[str], str]) -> pa.Array:
    return pa.array([None if text is None else respell(text) for text in texts.to_pylist()], pa.string())


def _number(text: str) -> str:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    if not number.is_finite() or abs(number.adjusted()) > _LARGEST_EXPONENT:
        return str(number)
    digits = f"{number:f}" if number else "0"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def _document(text: str) -> str:
    """Whatever its spaces, the order of its keys and the spelling of its numbers."""

    def number(digits: str) -> tuple[str]:
        return (_number(digits),)

    def ordered(members: dict[str, object]) -> dict[str, object]:
        return dict(sorted(members.items()))

    try:
        return ascii(json.loads(text, parse_int=number, parse_float=number, object_hook=ordered))
    except (ValueError, RecursionError):
        return f"not JSON: {text}"
