"""The blocks of an Avro container.

fastavro gets them one by one, under a header of our making. It would refuse metadata that is not text and a
default that does not fit its field, skip the checksums, and decode all that lies before an offset.
"""

import io
import json
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import cramjam
import fastavro

from headrace.api.model import Json
from headrace.plugin.batch import Batch
from headrace.stages.connectors.files.read.avro_values import Columns, next_value
from headrace.stages.formats.problems import UnreadableError

_MAGIC, _SYNC_BYTES = b"Obj\x01", 16
_METADATA: Json = {"type": "map", "values": "bytes"}
_CODECS = ("null", "deflate", "snappy", "zstandard", "bzip2", "xz")


def avro_blocks(handle: BinaryIO, size: int, first_row: int) -> Iterator[Batch]:
    handle.seek(0)
    if handle.read(len(_MAGIC)) != _MAGIC:
        raise ValueError
    metadata = next_value(handle, _METADATA)
    sync, codec = handle.read(_SYNC_BYTES), metadata.get("avro.codec", b"null")
    if codec.decode() not in _CODECS:
        raise UnreadableError(f"Avro with a codec other than {', '.join(_CODECS)}")
    columns = Columns(json.loads(metadata["avro.schema"]))
    ours = {"avro.schema": json.dumps(columns.schema).encode(), "avro.codec": codec}
    header = _MAGIC + _encoded(_METADATA, ours) + sync
    while handle.tell() < size:
        count, length = next_value(handle, "long"), next_value(handle, "long")
        data = handle.read(min(length, size))
        if count < 0 or handle.read(_SYNC_BYTES) != sync:
            raise ValueError
        if first_row < count:
            if codec == b"snappy" and not _has_its_checksum(data):
                raise ValueError
            block = header + _encoded("long", count) + _encoded("bytes", data) + sync
            rows = fastavro.reader(
                io.BytesIO(block), return_record_name=True, return_record_name_override=True
            )
            yield columns.of(list(rows)[first_row:])
        first_row = max(0, first_row - count)


def _has_its_checksum(snappy: bytes) -> bool:
    return zlib.crc32(bytes(cramjam.snappy.decompress_raw(snappy[:-4]))).to_bytes(4) == snappy[-4:]


def _encoded(schema: Json, value: Json) -> bytes:
    fastavro.schemaless_writer(buffer := io.BytesIO(), schema, value)
    return buffer.getvalue()
