"""Snowflake's column types, and which of them a field gets."""

import re
from typing import NamedTuple, Self

import pyarrow as pa
from pyarrow import types

SEMI_STRUCTURED = ("VARIANT", "OBJECT", "ARRAY")
_MOST_DIGITS = 38
_FAMILIES = {
    "BOOLEAN": types.is_boolean,
    "NUMBER(38,0)": types.is_integer,
    "FLOAT": types.is_floating,
    "DATE": types.is_date,
    "TIME": types.is_time,
    "VARIANT": lambda kind: types.is_nested(kind) or isinstance(kind, pa.JsonType),
    "BINARY": lambda kind: types.is_binary(kind) or types.is_large_binary(kind),
}


class Type(NamedTuple):
    family: str
    # The length, or the precision.
    size: int | None = None
    scale: int = 0

    @classmethod
    def of(cls, text: str) -> Self:
        found = re.match(r"(\w+)(?:\((\d+)(?:, ?(\d+))?\))?", text)
        assert found
        return cls(found[1], int(found[2]) if found[2] else None, int(found[3] or 0))

    @property
    def staged(self) -> str:
        """The type of its column in a staging table."""
        if self.family == "NUMBER":
            return f"NUMBER({self.size},{self.scale})"
        return "VARIANT" if self.family in SEMI_STRUCTURED else self.family

    def from_text(self, text: str) -> str:
        """SQL that makes a value of the text that `loading` writes."""
        if self.family in SEMI_STRUCTURED:
            # Of a repeated key the last value counts. Otherwise the whole COPY would fail.
            return f"PARSE_JSON({text}, 'd')"
        return f"TO_BINARY({text}, 'BASE64')" if self.family == "BINARY" else f"{text}::{self.staged}"


def type_for(kind: pa.DataType) -> str:
    """What Snowflake has no type for, such as a number of over 38 digits, is kept as text."""
    if types.is_dictionary(kind):
        return type_for(kind.value_type)
    if types.is_timestamp(kind):
        return "TIMESTAMP_TZ" if kind.tz else "TIMESTAMP_NTZ"
    if types.is_decimal(kind) and kind.precision <= _MOST_DIGITS and 0 <= kind.scale < _MOST_DIGITS:
        return f"NUMBER({_MOST_DIGITS},{kind.scale})"
    return next((name for name, fits in _FAMILIES.items() if fits(kind)), "VARCHAR")


def widest(present: str, wanted: str) -> str | None:
    """Snowflake can hardly change a column's type, so either the present one does, or none."""
    has, needs = Type.of(present), Type.of(wanted)
    return present if has.family == needs.family and has.scale >= needs.scale else None
