"""Decodes an Avro container into Arrow columns, each logical type as what it means.

fastavro gets the blocks one by one, under a header of our making. It would refuse metadata that is not text
and a default that does not fit its field, skip the checksums, and decode all that lies before an offset.
"""

import base64
import io
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, BinaryIO
from uuid import UUID

import cramjam
import fastavro
import pyarrow as pa
from fastavro.read import LOGICAL_READERS

from headrace.api.model import Json
from headrace.plugin.batch import Batch
from headrace.stages.formats.avro.types import MOMENTS, PLAIN
from headrace.stages.formats.decoder import UnreadableError
from headrace.stages.formats.parquet.decoder import MOST_DIGITS, interval

_MAGIC, _SYNC_BYTES = b"Obj\x01", 16
_METADATA: Json = {"type": "map", "values": "bytes"}
_CODECS = ("null", "deflate", "snappy", "zstandard", "bzip2", "xz")

# fastavro's own readers have no year past 9999, no nanoseconds, and months of 30 days.
_OURS = "headrace:"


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


def _big_decimal(data: bytes) -> str:
    buffer = io.BytesIO(data)
    digits, scale = (next_value(buffer, each) for each in ("bytes", "int"))
    return _decimal_text(digits, scale)


def _decimal_text(digits: bytes, scale: int) -> str:
    return format(Decimal(f"{int.from_bytes(digits, signed=True)}e{-scale}"), "f")


def next_value(buffer: BinaryIO, schema: Json) -> Json:
    return fastavro.schemaless_reader(buffer, schema, None)


_LOGICAL: dict[tuple[str, str], tuple[pa.DataType, Callable[[Any], object]]] = {
    **{key: (type_, partial(pa.scalar, type=type_)) for key, type_ in MOMENTS.items()},
    ("string", "uuid"): (pa.string(), str),
    ("fixed", "uuid"): (pa.string(), lambda data: str(UUID(bytes=data))),
    ("fixed", "duration"): (pa.month_day_nano_interval(), interval),
    ("bytes", "big-decimal"): (pa.string(), _big_decimal),
}
LOGICAL_READERS.update(
    {
        f"{kind}-{_OURS}{logical}": lambda data, *_, read=read: read(data)
        for (kind, logical), (_, read) in _LOGICAL.items()
    }
    | {
        f"{kind}-{_OURS}decimal": lambda data, schema, _: _decimal_text(data, (schema or {}).get("scale", 0))
        for kind in ("bytes", "fixed")
    }
)


class Columns:
    def __init__(self, written: Json) -> None:
        if not (isinstance(written, dict) and written["type"] == "record"):
            written = {
                "type": "record",
                "name": "headrace.Value",
                "fields": [{"name": "value", "type": written}],
            }
        # What fastavro is to decode by. It stands for the same bytes.
        self.schema = _with_our_readers(written)
        with_full_names: Json = fastavro.parse_schema(self.schema)
        named: dict[str, pa.DataType | None] = {}
        self._types = {each["name"]: _arrow_type(each["type"], named) for each in with_full_names["fields"]}
        for field in self.schema["fields"]:
            # Arrow makes a column of these far faster from plain numbers.
            if self._types[field["name"]] in MOMENTS.values():
                for branch in field["type"] if isinstance(field["type"], list) else [field["type"]]:
                    if isinstance(branch, dict):
                        branch.pop("logicalType", None)

    def of(self, rows: Sequence[Json]) -> Batch:
        types = self._types
        return pa.record_batch({name: _column([row[name] for row in rows], types[name]) for name in types})


def _with_our_readers(schema: Json) -> Json:
    if isinstance(schema, list):
        return list(map(_with_our_readers, schema))
    if not isinstance(schema, dict):
        return schema
    changed = {
        key: _with_our_readers(value) if key in ("type", "fields", "items", "values") else value
        for key, value in schema.items()
        if key != "default"
    }
    if (str(schema["type"]), schema.get("logicalType")) in _LOGICAL or _is_long_decimal(schema):
        changed["logicalType"] = _OURS + schema["logicalType"]
    return changed


def _is_long_decimal(schema: Json) -> bool:
    return (
        str(schema.get("logicalType")).removeprefix(_OURS) == "decimal" and schema["precision"] > MOST_DIGITS
    )


def _arrow_type(schema: Json, named: dict[str, pa.DataType | None]) -> pa.DataType | None:
    """None where no one type holds its values: for a union of several, or a record that contains itself."""
    if isinstance(schema, list):
        found = [_arrow_type(each, named) for each in schema if each != "null"] or [pa.null()]
        return found[0] if len(found) == 1 else None
    if isinstance(schema, str):
        return PLAIN[schema] if schema in PLAIN else named.get(schema)
    type_ = _described(schema, named)
    if "name" in schema:
        named[schema["name"]] = type_
    return type_


def _described(schema: Json, named: dict[str, pa.DataType | None]) -> pa.DataType | None:
    kind, logical = schema["type"], str(schema.get("logicalType")).removeprefix(_OURS)
    if logical == "decimal" and kind in ("bytes", "fixed"):
        is_long = _is_long_decimal(schema)
        return pa.string() if is_long else pa.decimal128(schema["precision"], schema.get("scale", 0))
    if kind in ("record", "error"):
        members = {field["name"]: _arrow_type(field["type"], named) for field in schema["fields"]}
        return pa.struct(members) if members and all(each is not None for each in members.values()) else None
    if kind in ("array", "map"):
        item = _arrow_type(schema.get("items") or schema["values"], named)
        return None if item is None else pa.list_(item) if kind == "array" else pa.map_(pa.string(), item)
    if (str(kind), logical) in _LOGICAL:
        return _LOGICAL[kind, logical][0]
    return _arrow_type({"enum": "string", "fixed": "bytes"}.get(str(kind), kind), named)


def _column(values: list[Json], type_: pa.DataType | None) -> pa.Array:
    if type_ is not None:
        return pa.array(values, type_)
    named = map(_with_type_names, values)
    texts = (None if each is None else json.dumps(each, ensure_ascii=False, default=_text) for each in named)
    return pa.array(texts, pa.string()).cast(pa.json_())


def _with_type_names(value: Json) -> Json:
    """In a union of several records, the name may be all that tells a credit from a debit."""
    if type(value) is tuple:
        name, inner = value[0], _with_type_names(value[1])
        return {"#type": name, **inner} if isinstance(inner, dict) else inner
    if isinstance(value, dict):
        return {name: _with_type_names(each) for name, each in value.items()}
    return list(map(_with_type_names, value)) if isinstance(value, list) else value


def _text(value: object) -> str:
    """As a column of that type is written in JSON."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, pa.Scalar):
        return str(value.cast(pa.string()).as_py()).replace(" ", "T")
    return format(value, "f") if isinstance(value, Decimal) else str(value)
