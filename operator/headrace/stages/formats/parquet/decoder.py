"""Decodes Parquet, and mends or refuses what Arrow would read wrongly without a word.

Arrow gives intervals as bytes, cuts INT96 timestamps to one range or the other, and does not check that text
is UTF-8. Of files that were joined, as by `cat`, it sees only the last footer, and so loses rows.
"""

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from headrace.plugin.batch import Batch
from headrace.sql.fields import fields_named
from headrace.stages.formats.decoder import Reading, UnreadableError

BLOCK_BYTES = 16 << 20
# A text that repeats is stored once, so only reading tells how large rows are.
_ROWS_AT_ONCE = 1024
# The microseconds from 1970 that nanoseconds can count too, from 1677 to 2262.
_NEAR = 2**63 // 1000

MOST_DIGITS = 38

# The last byte of a footer's length, the end of its file, and the start of the next.
_SEAM = re.compile(b"\0PAR1PAR1")


class ParquetDecoder:
    def __init__(self, handle: BinaryIO, reading: Reading, *, is_remote: bool) -> None:
        self._handle = handle
        self._reading = reading
        self._is_remote = is_remote
        # Whoever reads the file for its checksum shows this the bytes, which spares a second pass.
        self.joined = JoinedFiles()
        # Known once `batches` has begun.
        self.rows = 0

    def batches(self, first_row: int) -> Iterator[Batch]:
        file = self._opened("us")
        if self.joined.has_any(self._handle):
            raise UnreadableError("several Parquet files joined end to end, which must be kept apart")
        if self._has_nanoseconds(file):
            file = self._opened("ns")
        wanted = self._reading.config.columns or ()
        names = file.schema_arrow.names
        self._reading.offered = names
        columns = [name for column in wanted for name in fields_named(column.name, names)]
        row, self.rows, intervals = 0, file.metadata.num_rows, intervals_in(file.schema)
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            if row + group.num_rows <= first_row:
                row += group.num_rows
                continue
            rows = min(_ROWS_AT_ONCE, 1 + group.num_rows * BLOCK_BYTES // (1 + group.total_byte_size))
            for batch in file.iter_batches(rows, [index], columns or None, use_threads=False):
                if row + batch.num_rows > first_row:
                    yield usable(batch.slice(first_row - row) if first_row > row else batch, intervals)
                row += batch.num_rows

    def _opened(self, int96_unit: str) -> pq.ParquetFile:
        return pq.ParquetFile(
            self._handle,
            buffer_size=1 << 20,
            pre_buffer=self._is_remote,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
        )

    def _has_nanoseconds(self, file: pq.ParquetFile) -> bool:
        """Spark's and Impala's INT96 holds any year and nanoseconds. Arrow holds one or the other."""
        paths = [
            each.path
            for each in map(file.schema.column, range(len(file.schema)))
            if each.physical_type == "INT96"
        ]
        is_fine = is_far = False
        for path in paths:
            readers = (each.iter_batches(columns=[path]) for each in (file, self._opened("ns")))
            for pair in zip(*readers, strict=True):
                micros, nanos = (_leaf(each.column(0)).cast(pa.int64()) for each in pair)
                is_near = pc.less(pc.abs(micros), _NEAR)
                is_far |= bool(is_near.false_count)
                is_fine |= bool(pc.and_(is_near, pc.not_equal(pc.multiply(micros, 1000), nanos)).true_count)
        if is_fine and is_far:
            raise UnreadableError("Parquet with both nanoseconds and years outside 1677 to 2262")
        return is_fine


def _leaf(column: pa.Array) -> pa.Array:
    while pa.types.is_nested(column.type):
        column = column.field(0) if pa.types.is_struct(column.type) else column.values
    return column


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


class JoinedFiles:
    """Is shown a file's bytes in order, while they are read for its checksum."""

    def __init__(self) -> None:
        self._places: list[int] = []
        self._offset, self._tail = 0, b""

    def note(self, data: bytes) -> None:
        for text, start in ((self._tail + data[:8], self._offset - len(self._tail)), (data, self._offset)):
            if _SEAM.pattern in text:
                self._places += [start + found.start() + 1 for found in _SEAM.finditer(text)]
        self._offset, self._tail = self._offset + len(data), data[-8:]

    def has_any(self, handle: BinaryIO) -> bool:
        """A value may have the same bytes, so a real footer must end there."""
        return any(_ends_a_footer(handle, place) for place in self._places)


def _ends_a_footer(handle: BinaryIO, place: int) -> bool:
    handle.seek(max(0, place - 4))
    length = int.from_bytes(handle.read(4), "little") + 4
    if length > place:
        return False
    handle.seek(place - length)
    try:
        pq.read_metadata(pa.BufferReader(b"PAR1" + handle.read(length + 4)))
    except (pa.ArrowException, OSError):
        return False
    return True
