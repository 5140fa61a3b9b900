"""What stands for a record's key: one integer or a short text as it is, and anything longer as a digest."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.plugin.batch import METADATA, ROW, Batch
from headrace.sql.casts import as_lasting_text
from headrace.sql.fields import find_field
from headrace.sql.typed_text import TRAILING_ZEROS, numbers_in

_LONGEST_PLAIN = 40
# No UTF-8 text starts with this byte, so no digest equals a plain key.
_DIGEST = "unhex('ff' || left(sha256(text), 32))"
_IDENTITY = f"CASE WHEN strlen(text) <= {_LONGEST_PLAIN} THEN encode(text) ELSE {_DIGEST} END"


def identities(batch: Batch, keys: Sequence[str], connection: duckdb.DuckDBPyConnection) -> pa.ChunkedArray:
    """Of int64 or binary. Without keys, all fields count."""
    present = [name for name in batch.column_names if name not in METADATA]
    if keys:
        present = list({found for name in keys if (found := find_field(name, present))})
    if len(keys) == 1:
        column = batch[present[0]] if present else pa.chunked_array([pa.nulls(batch.num_rows)])
        if pa.types.is_signed_integer(column.type) or pa.types.is_null(column.type):
            return column.cast(pa.int64())
        if (
            pa.types.is_string(column.type)
            and (pc.max(pc.binary_length(column)).as_py() or 0) <= _LONGEST_PLAIN
        ):
            return column.cast(pa.binary())
    names = sorted(present, key=lambda name: (name.lower(), name))
    columns = {f"c{index}": batch[name] for index, name in enumerate(names)} | {ROW: batch[ROW]}
    texts = [as_lasting_text(f"c{index}", _family(batch[name].type)) for index, name in enumerate(names)]
    text = texts[0] if len(keys) == 1 else _labelled(names, texts)
    query = f"SELECT {_IDENTITY} FROM (SELECT {text} AS text FROM batch)"
    return sql.query(connection, query, pa.table(columns)).column(0).cast(pa.binary())


def without_trailing_zeros(batch: Batch, keys: Sequence[str], connection: duckdb.DuckDBPyConnection) -> Batch:
    """Of decimals, and of a source's numbers that travel as text, since 9.50 is 9.5 and 1.00 is 1."""
    for name in numbers_in(batch.schema):
        shortest = pc.replace_substring_regex(batch[name], *TRAILING_ZEROS)
        batch = batch.set_column(batch.column_names.index(name), name, shortest)
    for index, field in enumerate(batch.schema):
        if (
            pa.types.is_decimal(field.type)
            and field.type.scale > 0
            and (not keys or find_field(field.name, keys))
        ):
            values = pa.table({"value": batch.column(index), ROW: batch[ROW]})
            pattern = ", ".join(map(sql.literal, TRAILING_ZEROS))
            query = f"SELECT regexp_replace(CAST(value AS VARCHAR), {pattern}) FROM batch"
            batch = batch.set_column(index, field.name, sql.query(connection, query, values).column(0))
    return batch


def _family(kind: pa.DataType) -> str:
    return "STRUCT()" if pa.types.is_struct(kind) else "DOUBLE" if pa.types.is_floating(kind) else "VARCHAR"


def _labelled(names: list[str], texts: list[str]) -> str:
    """A NULL adds nothing to the text, so a field that appears later leaves earlier identities valid."""
    parts = [
        f"{sql.literal(sql.identifier(name.lower()))} || strlen({text}) || ':' || {text}"
        for name, text in zip(names, texts, strict=True)
    ]
    return f"concat({', '.join([sql.literal(''), *parts])})"


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string()).cast(pa.binary()) if pa.types.is_integer(column.type) else column
