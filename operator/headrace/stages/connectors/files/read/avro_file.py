"""Reads an Avro container file. Like Parquet, it brings its own schema."""

from collections.abc import Iterator

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.plugin.drivers import require_driver
from headrace.stages.connectors.files.read.parquet_file import ParquetFile
from headrace.stages.formats.problems import UnreadableError


class AvroFile(ParquetFile):
    format_name = "Avro"

    def _batches(self, first_row: int) -> Iterator[Batch]:
        require_driver("fastavro", "avro")
        require_driver("cramjam", "avro")
        from headrace.stages.connectors.files.read.avro_blocks import avro_blocks

        try:
            yield from avro_blocks(self._handle, self._file.size, first_row)
        except (OSError, MemoryError, UnreadableError, StageError):
            raise
        except Exception as error:
            # fastavro lets each codec's own error through, and whatever wrong bytes make it meet.
            raise pa.ArrowInvalid from error
