"""Avro's types in Arrow, and the schema that holds an Arrow type."""

import re
from collections.abc import Iterator

import pyarrow as pa
from pyarrow import types

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.stages.formats.avro import NAME_PATTERN

PLAIN = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "string": pa.string(),
}
MOMENTS = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    ("long", "timestamp-millis"): pa.timestamp("ms", "UTC"),
    ("long", "timestamp-micros"): pa.timestamp("us", "UTC"),
    ("long", "timestamp-nanos"): pa.timestamp("ns", "UTC"),
    ("long", "local-timestamp-nanos"): pa.timestamp("ns"),
    ("long", "local-timestamp-millis"): pa.timestamp("ms"),
    ("long", "local-timestamp-micros"): pa.timestamp("us"),
}
_NAME = re.compile(NAME_PATTERN)


def storable(type_: pa.DataType) -> pa.DataType:
    """The nearest type that Avro has."""
    if types.is_struct(type_):
        return pa.struct({field.name: storable(field.type) for field in type_})
    if types.is_map(type_):
        return pa.map_(pa.string(), storable(type_.item_type))
    if types.is_list(type_) or types.is_large_list(type_) or types.is_fixed_size_list(type_):
        return pa.list_(storable(type_.value_type))
    if types.is_dictionary(type_):
        return storable(type_.value_type)
    if types.is_fixed_size_binary(type_) or types.is_large_binary(type_):
        return pa.binary()
    if types.is_timestamp(type_):
        return pa.timestamp("us", type_.tz and "UTC")
    if type_ == pa.uint64():
        return pa.decimal128(20, 0)
    if types.is_integer(type_) and type_ != pa.int32():
        return pa.int64()
    return pa.string() if type_ in (pa.json_(), pa.large_string()) else type_


def avro_type(type_: pa.DataType, numbers: Iterator[int]) -> Json:
    if types.is_struct(type_):
        if odd := [field.name for field in type_ if not _NAME.fullmatch(field.name)]:
            raise StageError(
                f"Avro cannot have a field named '{odd[0]}'; rename it first", reason="UnsupportedType"
            )
        fields = [
            {"name": field.name, "type": _nullable(field.type, numbers), "default": None} for field in type_
        ]
        return {"type": "record", "name": f"record{next(numbers)}", "fields": fields}
    if types.is_list(type_):
        return {"type": "array", "items": _nullable(type_.value_type, numbers)}
    if types.is_map(type_):
        return {"type": "map", "values": _nullable(type_.item_type, numbers)}
    if types.is_decimal(type_):
        return {"type": "bytes", "logicalType": "decimal", "precision": type_.precision, "scale": type_.scale}
    known: dict[pa.DataType, Json] = {each: name for name, each in PLAIN.items()}
    known |= {each: {"type": kind, "logicalType": logical} for (kind, logical), each in MOMENTS.items()}
    if type_ not in known:
        raise StageError(f"Avro cannot hold {type_}; convert it to VARCHAR first", reason="UnsupportedType")
    return known[type_]


def _nullable(type_: pa.DataType, numbers: Iterator[int]) -> Json:
    return "null" if types.is_null(type_) else ["null", avro_type(type_, numbers)]
