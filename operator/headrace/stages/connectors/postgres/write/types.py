"""The PostgreSQL type for a field, and the one that holds two others. Names are as the server spells them."""

import re

import pyarrow as pa
from pyarrow import types

from headrace.stages.database.write.precision import Limit

_PLAIN = {
    pa.bool_(): "boolean",
    pa.int8(): "smallint",
    pa.uint8(): "smallint",
    pa.int16(): "smallint",
    pa.uint16(): "integer",
    pa.int32(): "integer",
    pa.uint32(): "bigint",
    pa.int64(): "bigint",
    pa.uint64(): "numeric(20,0)",
    pa.float16(): "real",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.date32(): "date",
    pa.date64(): "date",
    pa.binary(): "bytea",
    pa.large_binary(): "bytea",
    pa.binary_view(): "bytea",
    pa.month_day_nano_interval(): "interval",
}
_WHOLE_DIGITS = {"smallint": 5, "integer": 10, "bigint": 19}
_FLOATS = {"real", "double precision"}
_MOST_DIGITS = 1000
_SECOND_DIGITS = 6
# The types of whole numbers refuse a fraction by themselves.
_LIMITS = {
    "real": Limit("Float", 32),
    "double precision": Limit("Float", 64),
    "date": Limit("Date"),
    "name": Limit("Text", 63),
    '"char"': Limit("Text", 1),
}


def type_for(kind: pa.DataType) -> str | None:
    """None for a field that has had no value yet."""
    if types.is_null(kind):
        return None
    if types.is_dictionary(kind):
        return type_for(kind.value_type)
    if is_list(kind) and not (types.is_nested(kind.value_type) or kind.value_type == pa.json_()):
        return f"{type_for(kind.value_type) or 'text'}[]"
    if types.is_nested(kind) or kind == pa.json_():
        return "jsonb"
    if types.is_decimal(kind):
        return f"numeric({kind.precision},{kind.scale})"
    if types.is_timestamp(kind):
        return f"timestamp {'with' if kind.tz else 'without'} time zone"
    if types.is_time(kind):
        return "time without time zone"
    if types.is_fixed_size_binary(kind):
        return "bytea"
    return "interval" if types.is_duration(kind) else _PLAIN.get(kind, "text")


def is_list(kind: pa.DataType) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def limit_of(type_: str) -> Limit | None:
    """Of an array, that of its elements."""
    type_ = type_.removesuffix("[]")
    sizes = [int(each) for each in re.findall(r"-?\d+", type_)]
    if type_.startswith(("numeric(", "character varying(", "character(")):
        return Limit("Decimal" if type_.startswith("numeric") else "Text", sizes[-1])
    digits = sizes[0] if sizes else _SECOND_DIGITS
    if type_.startswith("timestamp"):
        return Limit("Timestamp" if "without" in type_ else "Instant", digits)
    if type_.startswith(("time", "interval")):
        return Limit("Time" if "without" in type_ else "Interval", digits)
    return _LIMITS.get(type_)


def widest(one: str, other: str) -> str | None:
    if one.endswith("[]") and other.endswith("[]"):
        return (inner := widest(one[:-2], other[:-2])) and f"{inner}[]"
    both = {one, other}
    if both <= _WHOLE_DIGITS.keys():
        return max(both, key=_WHOLE_DIGITS.__getitem__)
    if both <= _FLOATS | {"smallint", "integer"}:
        return "double precision"
    if all(each in _WHOLE_DIGITS or (each.startswith("numeric") and not each.endswith("]")) for each in both):
        return _widest_numeric(one, other)
    bare = {re.sub(r"\(\d+\)", "", each) for each in both}
    if bare == {"character varying", "text"}:
        return "text"
    if len(bare) > 1 or bare & {"character", "bit"}:
        return None
    return max(both, key=lambda each: int(found[0]) if (found := re.search(r"\d+", each)) else 2**31)


def _widest_numeric(*both: str) -> str:
    digits = []
    for each in both:
        if each in _WHOLE_DIGITS:
            digits.append((_WHOLE_DIGITS[each], 0))
        elif found := re.fullmatch(r"numeric\((\d+),(\d+)\)", each):
            digits.append((int(found[1]) - int(found[2]), int(found[2])))
        else:
            return "numeric"
    whole, scale = map(max, zip(*digits, strict=True))
    return f"numeric({whole + scale},{scale})" if whole + scale <= _MOST_DIGITS else "numeric"
