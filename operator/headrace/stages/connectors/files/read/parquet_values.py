"""The values that Arrow reads from Parquet in a form which the engine, or another program, cannot use."""

import struct

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from headrace.plugin.batch import Batch
from headrace.stages.formats.problems import UnreadableError

MOST_DIGITS = 38


def interval(data: bytes) -> pa.MonthDayNano:
    """Parquet and Avro store it alike."""
    months, days, milliseconds = struct.unpack("<III", data)
    return pa.MonthDayNano([months, days, milliseconds * 1_000_000])


def intervals_in(schema: pq.ParquetSchema) -> set[str]:
    columns = map(schema.column, range(len(schema)))
    return {each.path for each in columns if each.converted_type == "INTERVAL"}


def usable(batch: Batch, intervals: set[str]) -> Batch:
    for index, field in enumerate(batch.schema):
        column, wanted = batch.column(index), _narrowed(field.type)
        if field.name in intervals:
            values = [each and interval(each) for each in column.to_pylist()]
            batch = batch.set_column(index, field.name, pa.array(values, pa.month_day_nano_interval()))
        elif types.is_decimal(field.type) and wanted == pa.string():
            # Arrow would write 0 as 0E-38.
            texts = [None if each is None else format(each, "f") for each in column.to_pylist()]
            batch = batch.set_column(index, field.name, pa.array(texts, wanted))
        elif wanted != field.type:
            batch = batch.set_column(index, field.name, column.cast(wanted))
        elif not types.is_primitive(wanted):
            _require_utf8(field.name, column)
    return batch


def _require_utf8(name: str, column: pa.Array) -> None:
    try:
        column.validate(full=True)
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise UnreadableError(f"Parquet whose text in '{name}' is not UTF-8") from None


def _narrowed(kind: pa.DataType) -> pa.DataType:
    """A decimal with more digits than DuckDB's is text, as in the other formats."""
    if types.is_decimal256(kind):
        return pa.string() if kind.precision > MOST_DIGITS else pa.decimal128(kind.precision, kind.scale)
    if "decimal256" not in str(kind):
        return kind
    if types.is_struct(kind):
        return pa.struct([field.with_type(_narrowed(field.type)) for field in kind])
    if types.is_map(kind):
        return pa.map_(_narrowed(kind.key_type), _narrowed(kind.item_type))
    return pa.list_(_narrowed(kind.value_type))
