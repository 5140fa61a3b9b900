"""The inferred type of a field, and how values settle it. Nothing here reads a file."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, TypeAlias

import pyarrow as pa

from headrace.api.model import Json

# A DuckDB type's name, a list of one kind, a struct of several, or None before any value.
Kind: TypeAlias = "str | list[Kind] | dict[str, Kind] | None"
Kinds: TypeAlias = dict[str, Kind]

BIGINT, DOUBLE, BOOLEAN, VARCHAR, JSON = "BIGINT", "DOUBLE", "BOOLEAN", "VARCHAR", "JSON"
_MOST_NESTED_FIELDS = 200
_DEEPEST = 12
_DECIMAL_DIGITS = 38
_ARROW = {
    BIGINT: pa.int64(),
    DOUBLE: pa.float64(),
    BOOLEAN: pa.bool_(),
    VARCHAR: pa.string(),
    JSON: pa.json_(),
}
_DATA_AS_KEY = re.compile(r"[-+()\d:. /T]*|[-0-9a-f]{32,}|.*@.*\..*")


class Number(str):
    """A number as it was written."""

    __slots__ = ()

    def is_whole(self) -> bool:
        return self.lstrip("-").isdigit()

    def fits(self, kind: Kind) -> bool:
        if kind == BIGINT:
            return self.is_whole() and len(self) <= 20 and -(2**63) <= int(self) < 2**63
        if kind == DOUBLE:
            return self._survives_as_double()
        scale = decimal_scale(kind)
        return scale is not None and self.digits()[0] <= _DECIMAL_DIGITS - scale and self.digits()[1] <= scale

    def digits(self) -> tuple[int, int]:
        """How many it has before and after the point."""
        try:
            number = Decimal(self)
        except InvalidOperation:
            return _DECIMAL_DIGITS + 1, 0
        if not number.is_finite():
            return _DECIMAL_DIGITS + 1, 0
        return max(0, number.adjusted() + 1), max(0, -int(number.as_tuple().exponent))

    def _survives_as_double(self) -> bool:
        if len(self) <= 15 and "e" not in self and "E" not in self:
            return True
        value = float(self)
        if self.is_whole():
            return abs(value) < 2**53
        if repr(value) == self:
            return True
        # C programs write a double with 17 digits, and NumPy with 19.
        spellings = (repr(value), f"{value:.17g}", f"{value:.18e}")
        return (
            sum(self.digits()) < 1000
            and len(self.lower().partition("e")[2]) < 6
            and Decimal(self) in map(Decimal, spellings)
        )


def settle_fields(settled: Kinds, records: Iterable[dict[str, Any]], depth: int = 0) -> Kinds:
    """The settled fields, followed by the new ones of these records."""
    columns = defaultdict(list)
    for record in records:
        for name, value in record.items():
            columns[name].append(value)
    return settled | {name: settle(settled.get(name), values, depth) for name, values in columns.items()}


def settle(settled: Kind, values: Sequence[Any], depth: int = 0) -> Kind:
    """A settled kind only ever widens in ways that lose nothing. Values that do not fit it are ignored."""
    found = set(map(type, values)) - {type(None)}
    if isinstance(settled, dict) or (settled is None and found == {dict}):
        return _settle_object(settled or {}, [value for value in values if type(value) is dict], depth)
    if isinstance(settled, list) or (settled is None and found == {list}):
        items = [item for value in values if type(value) is list for item in value]
        item = settle(settled[0] if settled else None, items, depth + 1) if depth < _DEEPEST else JSON
        return JSON if item == JSON else [item]
    if settled == BIGINT:
        return DOUBLE if _number_kind([v for v in values if type(v) is Number]) == DOUBLE else BIGINT
    if settled or not found:
        return settled
    if found & {dict, list}:
        return JSON
    if found == {Number}:
        return _number_kind([value for value in values if value is not None])
    return BOOLEAN if found == {bool} else VARCHAR


def _settle_object(settled: Kinds, objects: list[dict[str, Any]], depth: int) -> Kind:
    if depth >= _DEEPEST:
        return JSON
    fields = settle_fields(settled, objects, depth + 1)
    map_like = len(fields) > _MOST_NESTED_FIELDS or (not settled and all(map(_DATA_AS_KEY.fullmatch, fields)))
    # A STRUCT's names ignore case and cannot be empty, and JSON inside one would come out as text.
    irregular = len({name.lower() for name in fields if name}) < len(fields) or JSON in fields.values()
    return JSON if map_like or irregular else fields


def _number_kind(numbers: list[Number]) -> str:
    for kind in (BIGINT, DOUBLE):
        if all(number.fits(kind) for number in numbers):
            return kind
    whole, scale = map(max, zip(*(number.digits() for number in numbers), strict=True))
    if whole + scale > _DECIMAL_DIGITS:
        return VARCHAR
    # Later fractions may well be longer, so they get some of the digits to spare.
    return f"DECIMAL({_DECIMAL_DIGITS},{scale and scale + (_DECIMAL_DIGITS - whole - scale) // 4})"


def decimal_scale(kind: Kind) -> int | None:
    return int(kind[:-1].split(",")[1]) if isinstance(kind, str) and kind.startswith("DECIMAL") else None


def arrow_type(kind: Kind) -> pa.DataType:
    if kind is None:
        return pa.null()
    if isinstance(kind, list):
        return pa.list_(arrow_type(kind[0]))
    if isinstance(kind, dict):
        return pa.struct({name: arrow_type(each) for name, each in kind.items()})
    return _ARROW.get(kind) or pa.decimal128(_DECIMAL_DIGITS, decimal_scale(kind))


def misfit_message(field: str, kind: Kind) -> str:
    name = "a STRUCT" if isinstance(kind, dict) else "a LIST" if isinstance(kind, list) else kind
    wider = JSON if isinstance(kind, dict | list) or kind == VARCHAR else VARCHAR
    return (
        f"earlier records settled the field '{field}' as {name}, which cannot hold this value without loss; "
        f"give it a type such as {wider} in columnTypes. If this record is already an error record, then "
        "deliver it again, or remove the Job's output and reset it"
    )


def dump(kind: Kind) -> Json:
    """With a struct's fields in a list, as the API server reorders a map."""
    if isinstance(kind, dict):
        return {"fields": [[name, dump(each)] for name, each in kind.items()]}
    return [dump(kind[0])] if isinstance(kind, list) else kind


def load(stored: Json) -> Any:
    if isinstance(stored, dict):
        return {name: load(each) for name, each in stored["fields"]}
    return [load(stored[0])] if isinstance(stored, list) else stored
