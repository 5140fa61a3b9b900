"""Writes Parquet, a row group at a time."""

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.stages.formats.encoder import Encoder

_ROW_GROUP_BYTES = 16 << 20


class ParquetEncoder(Encoder):
    def start(self) -> None:
        import pyarrow.parquet as pq

        self._held: list[Batch] = []
        try:
            self._writer = pq.ParquetWriter(
                self.sink,
                self.schema,
                compression=self.options.compression or "snappy",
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
        if self.buffered >= min(_ROW_GROUP_BYTES, self.options.max_file_bytes // 2):
            self.flush()

    def flush(self) -> None:
        held, self._held, self.buffered = self._held, [], 0
        if held:
            self._writer.write_table(pa.concat_tables(held))

    def end(self) -> None:
        self.flush()
        self._writer.close()
