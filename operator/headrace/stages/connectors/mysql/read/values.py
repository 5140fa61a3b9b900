"""Gives a column its Arrow type. Queries and the log both come through here, so that they agree."""

from collections.abc import Sequence
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.stages.connectors.mysql.columns import BINARIES, DATES, INTEGER_BYTES, Column

_MOST_DIGITS = 38
_FIXED = {
    "float": pa.float32(),
    "double": pa.float64(),
    "year": pa.int16(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "timestamp": pa.timestamp("us", "UTC"),
    "time": pa.duration("us"),
    "json": pa.json_(),
}
_SIGNED = {1: pa.int8(), 2: pa.int16(), 3: pa.int32(), 4: pa.int32(), 8: pa.int64()}
_UNSIGNED = {1: pa.uint8(), 2: pa.uint16(), 3: pa.uint32(), 4: pa.uint32(), 8: pa.uint64()}
_ZERO_PART = r"^(0000|\d{4}-00|\d{4}-\d\d-00)"
_TIME = r"^(?P<sign>-?)(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>\d+)\.?(?P<fraction>\d*)$"


def arrow_type(column: Column) -> pa.DataType:
    if column.kind in INTEGER_BYTES:
        return (_UNSIGNED if column.unsigned else _SIGNED)[INTEGER_BYTES[column.kind]]
    if column.kind == "bit":
        return pa.bool_() if column.size == 1 else pa.uint64()
    if column.kind == "decimal" and column.size <= _MOST_DIGITS:
        return pa.decimal128(column.size, column.scale)
    return pa.binary() if column.kind in BINARIES else _FIXED.get(column.kind, pa.string())


def typed_batch(table: str, columns: Sequence[Column], values: Sequence[pa.Array]) -> Batch:
    """Values are as the server spells them in a result, or numbers."""
    typed = {}
    for column, array in zip(columns, values, strict=True):
        try:
            typed[column.name] = _typed(column, array)
        except pa.ArrowInvalid:
            message = f"'{column.name}' of {table} holds a value that is no valid {column.type}"
            raise StageError(message, reason="ValueUnreadable") from None
    return pa.table(typed)


def _typed(column: Column, array: pa.Array) -> pa.Array:
    kind = arrow_type(column)
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if array.type == pa.binary() != kind:
        array = array.cast(pa.string())
    if column.kind in DATES:
        return _dates(array).cast(kind)
    if column.kind == "time":
        return _microseconds(array).cast(kind)
    return (array.cast(pa.float64()) if column.kind == "float" else array).cast(kind)


def _dates(texts: pa.Array) -> pa.Array:
    """NULL for a day that no calendar has."""
    texts = pc.if_else(pc.match_substring_regex(texts, _ZERO_PART), None, texts)
    try:
        return texts.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        return pa.array(map(_date, texts.to_pylist()), pa.timestamp("us"))


def _date(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text or "")
    except ValueError:
        return None


def _microseconds(texts: pa.Array) -> pa.Array:
    sign, *clock, fraction = pc.extract_regex(texts, _TIME).flatten()
    total = pc.utf8_rpad(fraction, 6, "0").cast(pa.int64())
    for part, unit in zip(clock, (3600 * 10**6, 60 * 10**6, 10**6), strict=True):
        total = pc.add(total, pc.multiply(part.cast(pa.int64()), unit))
    return pc.if_else(pc.equal(sign, "-"), pc.negate(total), total)
