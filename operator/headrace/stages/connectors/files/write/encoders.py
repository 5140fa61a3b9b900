"""The bytes of one output file, in each format."""

from abc import ABC, abstractmethod

import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng import zlib_ng

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.sql.text_columns import Pieces, Renderer, arrays, content, end_to_end, joined, plain
from headrace.stages.connectors.files.config import FilesWrite
from headrace.stages.storage.interface import Upload

_ROW_GROUP_BYTES = 16 << 20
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


class Encoder(ABC):
    def __init__(self, sink: Sink, schema: pa.Schema, config: FilesWrite, renderer: Renderer) -> None:
        self.sink = sink
        self.schema = schema
        self.config = config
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


class JsonLines(Encoder):
    def write(self, batch: Batch) -> None:
        self.write_rows([*self.objects(batch), "\n"], batch.num_rows)

    def objects(self, batch: Batch) -> Pieces:
        return self.renderer.objects(batch.column_names, arrays(batch))


class JsonArray(JsonLines):
    def start(self) -> None:
        self.sink.write(b"[")
        self._is_first = True

    def write(self, batch: Batch) -> None:
        for part in end_to_end([",\n", *self.objects(batch)], batch.num_rows):
            self.sink.write(part[self._is_first :])
            self._is_first = False

    def end(self) -> None:
        self.sink.write(b"\n]\n")


class Csv(Encoder):
    def start(self) -> None:
        if self.config.byte_order_mark:
            self.sink.write("\ufeff".encode())
        if self.config.header:
            self.write(pa.table({name: [name] for name in self.schema.names}))

    def accepts(self, schema: pa.Schema) -> bool:
        return bool(schema.names == self.schema.names)

    def write(self, batch: Batch) -> None:
        # A line with nothing on it would not count as a row.
        null = '""' if batch.num_columns == 1 else ""
        pieces: Pieces = []
        for column in arrays(batch):
            pieces += [self._cells(plain(column)).fill_null(null), self.config.delimiter]
        self.write_rows([*pieces[:-1], "\n"], batch.num_rows)

    def _cells(self, column: pa.Array) -> pa.Array:
        text = self.renderer.text(column)
        if self.config.escape_formulas and column.type in (pa.string(), pa.json_()):
            text = pc.replace_substring_regex(text, r"^(\s*[-=+@]|[\t\r])", r"'\1")
        # Quotes tell empty text from NULL.
        quoted = pc.equal(pc.binary_length(text), 0)
        data = bytes(content(text))
        for special in f'"\r\n{self.config.delimiter}':
            if ord(special) in data:
                quoted = pc.or_(quoted, pc.match_substring(text, special))
        if not quoted.true_count:
            return text
        return pc.if_else(quoted, joined(['"', pc.replace_substring(text, '"', '""'), '"'], len(text)), text)


class Parquet(Encoder):
    def start(self) -> None:
        import pyarrow.parquet as pq

        self._held: list[Batch] = []
        try:
            self._writer = pq.ParquetWriter(
                self.sink,
                self.schema,
                compression=self.config.compression or "snappy",
                write_page_checksum=True,
            )
        except pa.ArrowNotImplementedError as error:
            message = f"Parquet cannot hold the type of a field; convert it to VARCHAR first ({error})"
            raise StageError(message, reason="UnsupportedType") from None

    def accepts(self, schema: pa.Schema) -> bool:
        return bool(schema.equals(self.schema))

    def write(self, batch: Batch) -> None:
        self._held.append(batch)
        self.buffered += batch.nbytes
        if self.buffered >= min(_ROW_GROUP_BYTES, self.config.max_file_bytes() // 2):
            self.flush()

    def flush(self) -> None:
        held, self._held, self.buffered = self._held, [], 0
        if held:
            self._writer.write_table(pa.concat_tables(held))

    def end(self) -> None:
        self.flush()
        self._writer.close()
