"""Brings files that have their own schema, as Parquet and Avro do, under one with the files before them."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from headrace.plugin.batch import Batch, with_absent
from headrace.sql.text_columns import Renderer, is_number, plain
from headrace.stages.formats.decoder import Reading
from headrace.stages.formats.fields import carried, distinct_names, remembered


def unified(batch: Batch, reading: Reading) -> Batch:
    settled = {field.name: field.type for field in reading.parquet or ()}
    known = {name.lower(): name for name in settled}
    declared = {column.name.lower() for column in reading.config.declared()}
    given = distinct_names(batch.schema.names, reading.repeats)
    names = [known.get(name.lower(), name) for name in given]
    columns = {name: pa.nulls(batch.num_rows, kind) for name, kind in carried(settled, set(names)).items()}
    for name, column in zip(names, batch.columns, strict=True):
        is_free = name not in settled or name.lower() in declared
        columns[name] = plain(column) if is_free else _widened(name, plain(column), settled[name], reading)
    types = {name: column.type for name, column in columns.items()}
    reading.parquet = pa.schema(remembered(settled, types))
    return with_absent(pa.table(columns), set(columns).difference(names))


def _widened(name: str, column: pa.Array, settled: pa.DataType, reading: Reading) -> pa.Array:
    """The column in a type that holds both its own values and those of the settled type."""
    if column.type == settled:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), settled)
    for common in _common_types(settled, column.type):
        with suppress(pa.ArrowException):
            return column.cast(common)
    # As text, numbers and times would be compared and sorted wrongly.
    if any(fits(settled) and fits(column.type) for fits in (is_number, pa.types.is_timestamp)):
        return column
    if is_number(settled) or is_number(column.type):
        reading.mixed.add(name)
    reading.warn(f"files disagree on the type of '{name}', so it goes on as text; see columnTypes")
    return Renderer().text(column)


def _pairs_decimal_with_float(one: pa.DataType, other: pa.DataType) -> bool:
    if one.num_fields and other.num_fields:
        by_name = {field.name: field.type for field in other} if pa.types.is_struct(other) else None
        fields = map(one.field, range(one.num_fields))
        pairs = ((f.type, by_name.get(f.name, f.type) if by_name else other.field(0).type) for f in fields)
        return any(_pairs_decimal_with_float(*pair) for pair in pairs)
    return any(map(pa.types.is_decimal, (one, other))) and any(map(pa.types.is_floating, (one, other)))


def _common_types(one: pa.DataType, other: pa.DataType) -> Iterator[pa.DataType]:
    pair = (one, other)
    # Arrow would settle these on a double, which rounds the decimal.
    if _pairs_decimal_with_float(one, other):
        return
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"x": kind}) for kind in pair]
        common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        if not pa.types.is_decimal256(common):
            yield common
    if all(map(pa.types.is_integer, pair)):
        yield pa.decimal128(20, 0)
