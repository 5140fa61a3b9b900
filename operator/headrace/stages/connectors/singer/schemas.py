"""From a field's JSON Schema to the DuckDB type that holds its values exactly, and from Arrow's type back."""

from collections.abc import Iterator
from decimal import Decimal

import pyarrow as pa
from pyarrow import types

from headrace.api.model import Json
from headrace.stages.formats.kinds import BIGINT, BOOLEAN, DOUBLE, JSON, VARCHAR

_DIGITS = 38
_FORMATS = {"date-time": "TIMESTAMP WITH TIME ZONE", "date": "DATE"}
_ANY = ["object", "array", "string", "number", "boolean"]
_BY_TEST = (
    (types.is_boolean, {"type": ["boolean"]}),
    (types.is_integer, {"type": ["integer"]}),
    (types.is_floating, {"type": ["number"]}),
    (types.is_timestamp, {"type": ["string"], "format": "date-time"}),
    (types.is_date, {"type": ["string"], "format": "date"}),
    (types.is_time, {"type": ["string"], "format": "time"}),
    (types.is_map, {"type": ["object"], "additionalProperties": True}),
    (types.is_union, {"type": _ANY}),
)


def type_of(schema: Json) -> str:
    found = set(_alternatives(schema))
    if len(found) == 1:
        return found.pop()
    if found == {BIGINT, DOUBLE}:
        return DOUBLE
    return JSON if JSON in found or not found else VARCHAR


def _alternatives(schema: Json) -> Iterator[str]:
    if not isinstance(schema, dict):
        yield JSON
    elif choices := schema.get("anyOf") or schema.get("oneOf"):
        yield from (each for choice in choices for each in _alternatives(choice))
    else:
        named = schema.get("type") or "object"
        for name in [named] if isinstance(named, str) else named:
            if name in ("integer", "number"):
                yield _number(schema, whole=name == "integer")
            elif name == "string":
                yield _FORMATS.get(schema.get("format", ""), VARCHAR)
            elif name != "null":
                yield BOOLEAN if name == "boolean" else JSON


def _number(schema: dict[str, Json], *, whole: bool) -> str:
    bounds = (schema.get(name) for name in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"))
    # In an early draft the exclusive ones are flags.
    sizes = (Decimal(str(each)).copy_abs() for each in bounds if not isinstance(each, bool | None))
    largest = max(sizes, default=Decimal(0))
    if whole and largest <= 2**63:
        return BIGINT
    if not (step := 1 if whole else schema.get("multipleOf")):
        return DOUBLE
    scale = max(0, -int(Decimal(str(step)).normalize().as_tuple().exponent))
    fits = scale < _DIGITS and largest <= 10 ** (_DIGITS - scale)
    return f"DECIMAL({_DIGITS},{scale})" if fits else VARCHAR


def schema_of(kind: pa.DataType) -> dict[str, Json]:
    """As `plugin.text` writes a value of this type. Any value may be null."""
    schema = _without_null(kind.value_type if types.is_dictionary(kind) else kind)
    return schema | {"type": [*schema["type"], "null"]}


def _without_null(kind: pa.DataType) -> dict[str, Json]:
    if found := next((schema for test, schema in _BY_TEST if test(kind)), None):
        return dict(found)
    if types.is_decimal(kind):
        return {"type": ["number"], "multipleOf": float(f"1e{-kind.scale}")}
    if types.is_struct(kind):
        return {"type": ["object"], "properties": {field.name: schema_of(field.type) for field in kind}}
    if types.is_nested(kind):
        return {"type": ["array"], "items": schema_of(kind.value_type)}
    return {"type": _ANY if isinstance(kind, pa.JsonType) else ["string"]}
