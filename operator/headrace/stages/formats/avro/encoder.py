"""Writes an Avro container, a record at a time."""

import tempfile
from itertools import count

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.api.installed import require_driver
from headrace.plugin.batch import Batch
from headrace.stages.formats.avro.types import avro_type, storable
from headrace.stages.formats.encoder import Encoder, drain


class AvroEncoder(Encoder):
    def start(self) -> None:
        require_driver("fastavro", "avro")
        from fastavro.write import Writer

        self._stored = storable(pa.struct(self.schema))
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._writer = Writer(self._spool, avro_type(self._stored, count()), codec="deflate")

    def accepts(self, schema: pa.Schema) -> bool:
        return bool(schema.equals(self.schema))

    def write(self, batch: Batch) -> None:
        try:
            records = batch.cast(pa.schema(self._stored)).to_pylist(maps_as_pydicts="strict")
        except (KeyError, pa.ArrowNotImplementedError):
            message = (
                "Avro cannot hold a map with a key twice, or with nested keys; convert it to VARCHAR first"
            )
            raise StageError(message, reason="UnsupportedValue") from None
        except (pa.ArrowInvalid, OverflowError, ValueError):
            raise StageError(
                "a time is finer or further off than Avro can hold", reason="UnsupportedType"
            ) from None
        for record in records:
            self._writer.write(record)
        self._writer.flush()
        drain(self._spool, self)

    def end(self) -> None:
        with self._spool:
            drain(self._spool, self)
