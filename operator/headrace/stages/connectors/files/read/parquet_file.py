"""Reads a Parquet or Avro file in blocks. Its offsets count rows."""

import io
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import BinaryIO

import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from headrace.api.errors import StageError
from headrace.api.installed import require_driver
from headrace.plugin.batch import Batch, Unparsed
from headrace.stages.connectors.files.read.input_file import UNREADABLE, Block, InputFile
from headrace.stages.connectors.files.read.offsets import Entry
from headrace.stages.formats.compression import Unpacked
from headrace.stages.formats.decoder import Reading, UnreadableError
from headrace.stages.formats.parquet.decoder import (
    BLOCK_BYTES,
    ParquetDecoder,
)
from headrace.stages.formats.unify import unified
from headrace.stages.storage.interface import StoredFile
from headrace.stages.storage.paths import printable

_MOST_BLOCK_ROWS = 65536
_SAMPLE_BYTES = 512 << 10


class ParquetFile(InputFile):
    format_name = "Parquet"

    def __init__(self, handle: BinaryIO, file: StoredFile, reading: Reading, *, is_remote: bool) -> None:
        super().__init__(handle)
        self._file = file
        self._reading = reading
        self._decoder = ParquetDecoder(handle, reading, is_remote=is_remote)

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
        return entry.offset / self._decoder.rows if self._decoder.rows else 0

    @cached_property
    def _fingerprint(self) -> int:
        """Of every byte: a corrected value need not show in the footer."""
        return self._checksum_from(self._handle.seek(0, io.SEEK_END) & 0xFFFFFFFF, self._decoder.joined.note)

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
                yield Block((row, 0), entry, unified(batch, self._reading), done=begun)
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
        return self._decoder.batches(first_row)


def _gathered(parts: Iterable[Batch], begun: int) -> Iterator[Batch]:
    """Blocks of a bounded size. The first goes beyond the rows that an earlier engine took from its own."""
    held: list[Batch] = []
    rows = size = 0
    for part in parts:
        held.append(part)
        rows, size = rows + part.num_rows, size + part.get_total_buffer_size()
        if rows > begun and (rows >= _MOST_BLOCK_ROWS or size >= BLOCK_BYTES):
            yield pa.concat_batches(held)
            held, rows, size, begun = [], 0, 0, 0
    if rows > begun:
        yield pa.concat_batches(held)


class AvroFile(ParquetFile):
    format_name = "Avro"

    def _batches(self, first_row: int) -> Iterator[Batch]:
        require_driver("fastavro", "avro")
        require_driver("cramjam", "avro")
        from headrace.stages.formats.avro.decoder import avro_blocks

        try:
            yield from avro_blocks(self._handle, self._file.size, first_row)
        except (OSError, MemoryError, UnreadableError, StageError):
            raise
        except Exception as error:
            # fastavro lets each codec's own error through, and whatever wrong bytes make it meet.
            raise pa.ArrowInvalid from error
