"""Avro-style schemas as columns."""

import json
from dataclasses import dataclass, field

from headrace.api.model import Json
from headrace.sql import identifier
from headrace.translate import GapError
from headrace.translate.quoting import escaped

# That of a column which CDAP fills and no stage here does, such as a line's byte offset.
ABSENT = "ABSENT"
SIMPLE = {
    "string": "VARCHAR",
    "enum": "VARCHAR",
    "int": "INTEGER",
    "long": "BIGINT",
    "float": "FLOAT",
    "double": "DOUBLE",
    "boolean": "BOOLEAN",
    "bytes": "BLOB",
    "fixed": "BLOB",
    "null": "VARCHAR",
}
_LOGICAL = {
    "date": "DATE",
    "time-millis": "TIME",
    "time-micros": "TIME",
    "timestamp-millis": "TIMESTAMPTZ",
    "timestamp-micros": "TIMESTAMPTZ",
    "datetime": "TIMESTAMP",
}
_LONGEST_TYPE = 100_000


@dataclass
class Shape:
    """What is known of the records on a lane. Names match in any case, as in Wrangler."""

    types: dict[str, str] = field(default_factory=dict)
    # Whether there may be further columns.
    is_open: bool = False
    # The columns that the schema does not let be null.
    required: frozenset[str] = frozenset()

    def find(self, name: str) -> str | None:
        return next((each for each in self.types if each.lower() == name.lower()), None)

    def copy(self) -> "Shape":
        return Shape(dict(self.types), self.is_open, self.required)

    def columns(self) -> list[Json]:
        """For a stage's option of that name."""
        return [{"name": escaped(name), "type": escaped(type_)} for name, type_ in self.types.items()]


def read_schema(text: str) -> Shape:
    """Raises GapError."""
    try:
        fields, named = json.loads(text)["fields"], dict[str, str]()
        types = {each["name"]: _type(each["type"], named) for each in fields}
        required = frozenset(each["name"] for each in fields if "null" not in _choices(each["type"]))
        is_distinct = len({name.lower() for name in types}) == len(fields)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise GapError("its schema is no record of known types, or refers to itself") from None
    if not is_distinct:
        raise GapError("its schema has names that differ only in case, which are one field here")
    return Shape(types, required=required)


def _choices(type_: Json) -> list[Json]:
    return type_ if isinstance(type_, list) else [type_]


def _type(type_: Json, named: dict[str, str]) -> str:
    if isinstance(type_, str):
        return SIMPLE.get(type_) or named[type_]
    if isinstance(type_, list):
        choices = [_type(each, named) for each in type_ if each != "null"]
        return choices[0] if len(choices) == 1 else "JSON"
    match type_.get("logicalType") or type_["type"]:
        case "decimal":
            found = f"DECIMAL({min(int(type_['precision']), 38)},{int(type_.get('scale', 0))})"
        case "array":
            found = f"{_type(type_['items'], named)}[]"
        case "map":
            found = f"MAP({_type(type_.get('keys', 'string'), named)}, {_type(type_['values'], named)})"
        case "record":
            members = (f"{identifier(it['name'])} {_type(it['type'], named)}" for it in type_["fields"])
            found = f"STRUCT({', '.join(members)})"
        case other:
            found = _LOGICAL.get(str(other)) or _type(type_["type"], named)
    if len(found) > _LONGEST_TYPE:
        raise ValueError("named records can double a type's length at each level")
    named[type_.get("name", "")] = found
    return found
