"""What the encoders of all formats share. An encoder writes the bytes of one file."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import IO, Literal

import pyarrow as pa
from zlib_ng import zlib_ng

from headrace.plugin.batch import Batch
from headrace.sql.text_columns import Pieces, Renderer, end_to_end
from headrace.stages.storage.interface import Upload

_GZIP_LEVEL = 4


class Sink:
    """A file as pyarrow and the encoders see it. It counts its bytes, and gzips them if asked."""

    closed = False

    def __init__(self, upload: Upload, *, gzip: bool) -> None:
        self._upload = upload
        self._gzip = zlib_ng.compressobj(_GZIP_LEVEL, wbits=31) if gzip else None
        self.size = 0

    def write(self, data: bytes | memoryview) -> None:
        # A ParquetWriter writes its footer when it is collected, even into a file that was given up.
        if not self.closed:
            self._put(self._gzip.compress(data) if self._gzip else data)

    def finish(self) -> None:
        if self._gzip:
            self._put(self._gzip.flush())
        self._upload.finish()

    def abort(self) -> None:
        self.closed = True
        self._upload.abort()

    def _put(self, data: bytes | memoryview) -> None:
        self._upload.write(data)
        self.size += len(data)


@dataclass(frozen=True)
class WriteOptions:
    compression: Literal["none", "gzip", "snappy", "zstd"] | None
    max_file_bytes: int
    # These are of CSV.
    delimiter: str
    header: bool
    escape_formulas: bool
    byte_order_mark: bool


class Encoder(ABC):
    def __init__(self, sink: Sink, schema: pa.Schema, options: WriteOptions, renderer: Renderer) -> None:
        self.sink = sink
        self.schema = schema
        self.options = options
        self.renderer = renderer
        # The bytes of records that are held in memory.
        self.buffered = 0
        self.start()

    def start(self) -> None:  # noqa: B027
        """Writes what comes before the records."""

    def accepts(self, schema: pa.Schema) -> bool:
        """Whether records with these fields can go on in this file."""
        return True

    @abstractmethod
    def write(self, batch: Batch) -> None: ...

    def write_rows(self, pieces: Pieces, length: int) -> None:
        for part in end_to_end(pieces, length):
            self.sink.write(part)

    def flush(self) -> None:  # noqa: B027
        """Writes what is buffered."""

    def end(self) -> None:  # noqa: B027
        """Writes what comes after the records."""


def drain(spool: IO[bytes], encoder: Encoder) -> None:
    spool.seek(0)
    while data := spool.read(1 << 20):
        encoder.sink.write(data)
    spool.seek(0)
    spool.truncate()
