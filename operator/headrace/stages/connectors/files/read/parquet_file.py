"""Reads a Parquet file in blocks, under one schema with the files before it."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from zlib_ng.zlib_ng import crc32

from headrace.plugin.batch import Batch, Unparsed, with_absent
from headrace.sql.fields import fields_named
from headrace.sql.text_columns import Renderer, is_number, plain
from headrace.stages.connectors.files.read.compression import Unpacked
from headrace.stages.connectors.files.read.decoding import Reading
from headrace.stages.connectors.files.read.files import UNREADABLE, Block, InputFile
from headrace.stages.connectors.files.read.offsets import Entry
from headrace.stages.connectors.files.read.parquet_joined import Seams
from headrace.stages.connectors.files.read.parquet_values import intervals_in, usable
from headrace.stages.formats.declared import distinct_names
from headrace.stages.formats.known_fields import carried, remembered
from headrace.stages.formats.problems import UnreadableError
from headrace.stages.storage.interface import StoredFile
from headrace.stages.storage.paths import printable

_BLOCK_BYTES = 16 << 20
_MOST_BLOCK_ROWS = 65536
# A text that repeats is stored once, so only reading tells how large rows are.
_ROWS_AT_ONCE = 1024
# The microseconds from 1970 that nanoseconds can count too, from 1677 to 2262.
_NEAR = 2**63 // 1000
_SAMPLE_BYTES = 512 << 10


class ParquetFile(InputFile):
    format_name = "Parquet"

    def __init__(self, handle: BinaryIO, file: StoredFile, reading: Reading, *, is_remote: bool) -> None:
        super().__init__(handle)
        self._is_remote = is_remote
        self._file = file
        self._reading = reading
        self._rows = 0
        self._seams = Seams()

    def holds(self, entry: Entry, *, quickly: bool = False) -> bool:
        # Release 0.1.0 checked only both ends, which proves nothing of a file that was written since.
        is_untouched = entry.version in ("", self._file.version) or self._file.size <= 2 * _SAMPLE_BYTES
        return entry.crc == self._fingerprint or (is_untouched and entry.crc == self._sampled_ends())

    def checksum(self, entry: Entry) -> int:
        return self._fingerprint

    def is_same_as(self, entry: Entry) -> bool:
        return entry.crc == self._fingerprint

    def is_covered_by(self, entry: Entry) -> bool:
        return True

    def share_before(self, entry: Entry) -> float:
        return entry.offset / self._rows if self._rows else 0

    @cached_property
    def _fingerprint(self) -> int:
        """Of every byte: a corrected value need not show in the footer."""
        return self._checksum_from(self._handle.seek(0, io.SEEK_END) & 0xFFFFFFFF, self._seams.note)

    def _sampled_ends(self) -> int:
        crc = size = self._handle.seek(0, io.SEEK_END)
        for start in sorted({0, max(0, size - _SAMPLE_BYTES)}):
            self._handle.seek(start)
            crc = crc32(self._handle.read(_SAMPLE_BYTES), crc & 0xFFFFFFFF)
        return crc

    def blocks(self, entry: Entry, *, final: bool) -> Iterator[Block]:
        row = entry.within[0] if entry.within else entry.offset
        begun = entry.within[2] if entry.within else 0
        entry = entry._replace(crc=self._fingerprint, within=None)
        try:
            for batch in _gathered(self._batches(row), begun) if self._file.size else ():
                entry = entry._replace(offset=row + batch.num_rows)
                yield Block((row, 0), entry, self._unified(batch), done=begun)
                row, begun = entry.offset, 0
        except (pa.ArrowException, OSError, UnreadableError) as error:
            # Arrow reports bad content as an OSError too, but only the disk's has a number.
            if isinstance(error, FileNotFoundError | MemoryError) or getattr(error, "errno", None):
                raise
            self.is_waiting = not final
            if final:
                cause = error if isinstance(error, UnreadableError) else self._likely_cause()
                message = f"the file is {cause}; it is read anew if replaced"
                position = f"{printable(self._file.path)}:{row + 1}"
                yield Block(
                    (row, 0), entry, None, [Unparsed(UNREADABLE, message, position, "")], is_last=True
                )

    def _likely_cause(self) -> str:
        if Unpacked(self._handle).is_compressed:
            return f"compressed as a whole, and {self.format_name} must be unpacked first"
        return f"cut off, damaged or not {self.format_name}"

    def _batches(self, first_row: int) -> Iterator[Batch]:
        file = self._opened("us")
        if self._seams.has_any(self._handle):
            raise UnreadableError("several Parquet files joined end to end, which must be kept apart")
        if self._has_nanoseconds(file):
            file = self._opened("ns")
        wanted = self._reading.config.columns or ()
        names = file.schema_arrow.names
        self._reading.offered = names
        columns = [name for column in wanted for name in fields_named(column.name, names)]
        row, self._rows, intervals = 0, file.metadata.num_rows, intervals_in(file.schema)
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            if row + group.num_rows <= first_row:
                row += group.num_rows
                continue
            rows = min(_ROWS_AT_ONCE, 1 + group.num_rows * _BLOCK_BYTES // (1 + group.total_byte_size))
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

    def _unified(self, batch: Batch) -> Batch:
        settled = {field.name: field.type for field in self._reading.parquet or ()}
        known = {name.lower(): name for name in settled}
        declared = {column.name.lower() for column in self._reading.config.declared()}
        given = distinct_names(batch.schema.names, self._reading.repeats)
        names = [known.get(name.lower(), name) for name in given]
        columns = {
            name: pa.nulls(batch.num_rows, kind) for name, kind in carried(settled, set(names)).items()
        }
        for name, column in zip(names, batch.columns, strict=True):
            is_free = name not in settled or name.lower() in declared
            columns[name] = plain(column) if is_free else self._widened(name, plain(column), settled[name])
        types = {name: column.type for name, column in columns.items()}
        self._reading.parquet = pa.schema(remembered(settled, types))
        return with_absent(pa.table(columns), set(columns).difference(names))

    def _widened(self, name: str, column: pa.Array, settled: pa.DataType) -> pa.Array:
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
        self._reading.warn(f"files disagree on the type of '{name}', so it goes on as text; see columnTypes")
        return Renderer().text(column)


def _gathered(parts: Iterable[Batch], begun: int) -> Iterator[Batch]:
    """Blocks of a bounded size. The first goes beyond the rows that an earlier engine took from its own."""
    held: list[Batch] = []
    rows = size = 0
    for part in parts:
        held.append(part)
        rows, size = rows + part.num_rows, size + part.get_total_buffer_size()
        if rows > begun and (rows >= _MOST_BLOCK_ROWS or size >= _BLOCK_BYTES):
            yield pa.concat_batches(held)
            held, rows, size, begun = [], 0, 0, 0
    if rows > begun:
        yield pa.concat_batches(held)


def _leaf(column: pa.Array) -> pa.Array:
    while pa.types.is_nested(column.type):
        column = column.field(0) if pa.types.is_struct(column.type) else column.values
    return column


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
