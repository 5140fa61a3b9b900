"""Avro's values as Arrow columns, each logical type as what it means."""

import base64
import io
import json
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, BinaryIO
from uuid import UUID

import fastavro
import pyarrow as pa
from fastavro.read import LOGICAL_READERS

from headrace.api.model import Json
from headrace.plugin.batch import Batch
from headrace.stages.connectors.files.avro import MOMENTS, PLAIN
from headrace.stages.connectors.files.read.parquet_values import MOST_DIGITS, interval

# fastavro's own readers have no year past 9999, no nanoseconds, and months of 30 days.
_OURS = "headrace:"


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
