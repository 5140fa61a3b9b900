"""The column type for a field, and the one that holds two others."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import pyarrow as pa
from pyarrow import types

from headrace.plugin.tables import TableInfo
from headrace.sql.typed_text import numbers_in
from headrace.stages.connectors.mysql.columns import BLOBS, DIALECT, INTEGER_BYTES, TEXTS, Column
from headrace.stages.database.write.precision import Limit

_PLAIN = {
    pa.bool_(): "tinyint",
    pa.float16(): "float",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.date32(): "date",
    pa.date64(): "date",
    pa.json_(): "json",
}
_INTEGERS = {8 * size: kind for kind, size in INTEGER_BYTES.items()}
_MOST_DIGITS, _MOST_DECIMALS = 65, 30
_KEY_BYTES, _FIXED_KEY_BYTES = 3072, 32
# A row has 65,535 bytes for all but its TEXTs and BLOBs. This leaves room for other columns, and later ones.
_ROW_BYTES = 40_000
# Each family: its fixed kind, its varying kind, its largest kind, and the most bytes of a character.
_FAMILIES = (("char", "varchar", "longtext", 4), ("binary", "varbinary", "longblob", 1))
# Those that only MariaDB has.
_AS_TEXT = {"uuid": "char(36)", "inet4": "varchar(15)", "inet6": "varchar(45)"}


def types_for(
    fields: pa.Schema, info: TableInfo | None, keys: Collection[str], *, is_mariadb: bool
) -> dict[str, str]:
    copies = TableInfo(name="", types=tuple((name, each.type) for name, each in numbers_in(fields).items()))
    source = _decimals(copies) | (_decimals(info) | info.types_in(DIALECT) if info else {})
    found = {
        field.name: _kept(source[field.name], is_mariadb) if field.name in source else type_for(field.type)
        for field in fields
    }
    columns = {name: Column.parsed(name, type_) for name, type_ in found.items() if type_}
    if sum(map(inline_bytes, columns.values())) > _ROW_BYTES:
        columns = {name: each if name in keys else _out_of_line(each) for name, each in columns.items()}
    return with_keys_fitted({name: each.type for name, each in columns.items()}, keys)


def with_keys_fitted(columns: Mapping[str, str], keys: Collection[str]) -> dict[str, str]:
    """With the keys made short enough for a primary key."""
    cut = _fitting_an_index({name: Column.parsed(name, columns[name]) for name in keys if name in columns})
    return {name: cut[name].type if name in cut else type_ for name, type_ in columns.items()}


def widest(one: str, other: str) -> str | None:
    first, second = Column.parsed("", one), Column.parsed("", other)
    both = first if first == second else _widest_number(first, second) or _widest_sized(first, second)
    # `one` may have more to it, such as a collation, which it then keeps.
    return one if both == first else both.type if both else None


def limit_of(type_: str) -> Limit | None:
    column = Column.parsed("", type_)
    if rounding := re.match(r"(?:float|double)\(\d+,(\d+)\)", type_):
        return Limit("Decimal", int(rounding[1]))
    if column.kind in (*INTEGER_BYTES, "decimal", "bit"):
        return Limit("Decimal", column.scale)
    if type_.startswith(("enum(", "set(")):
        return Limit("Label", labels=tuple(re.findall(r"(?<=[(,])'(\s*[+-]?\d+)'(?=[,)])", type_)))
    limits = {
        "year": Limit("Year"),
        "float": Limit("Float", 32),
        "double": Limit("Float", 64),
        "date": Limit("Date"),
        "time": Limit("Time", column.size),
        # MySQL applies an offset, and MariaDB refuses one.
        **dict.fromkeys(["datetime", "timestamp"], Limit("Instant", column.size)),
        **dict.fromkeys(["char", "varchar"], Limit("Text", column.size)),
    }
    return limits.get(column.kind)


def is_binary(kind: pa.DataType) -> bool:
    tests = (types.is_binary, types.is_large_binary, types.is_fixed_size_binary, types.is_binary_view)
    return any(test(kind) for test in tests)


def inline_bytes(column: Column) -> int:
    return next((column.size * width for *kinds, _, width in _FAMILIES if column.kind in kinds), 0)


def _decimals(info: TableInfo) -> dict[str, str]:
    return {
        name: f"decimal({digits},{scale})"
        for name, (digits, scale) in info.decimals().items()
        if scale <= min(digits, _MOST_DECIMALS) and digits <= _MOST_DIGITS
    }


def _kept(type_: str, is_mariadb: bool) -> str:
    column = Column.parsed("", type_)
    # A TEXT is measured in bytes, and may need more of them in UTF-8.
    if column.kind in (*TEXTS, "enum", "set") or column.scale > _MOST_DECIMALS + 8 * is_mariadb:
        return "longtext"
    return type_ if is_mariadb else _AS_TEXT.get(type_, type_)


def type_for(kind: pa.DataType) -> str | None:
    if types.is_null(kind):
        return None
    if types.is_dictionary(kind):
        return type_for(kind.value_type)
    if types.is_integer(kind):
        return Column("", _INTEGERS[kind.bit_width], unsigned=types.is_unsigned_integer(kind)).type
    if types.is_decimal(kind) and kind.precision <= _MOST_DIGITS and 0 <= kind.scale <= _MOST_DECIMALS:
        return f"decimal({kind.precision},{kind.scale})"
    # In UTC if it has a zone. A TIMESTAMP would end in 2038.
    if types.is_timestamp(kind):
        return "datetime(6)"
    if types.is_time(kind) or types.is_duration(kind):
        return "time(6)"
    return (
        "json" if types.is_nested(kind) else "longblob" if is_binary(kind) else _PLAIN.get(kind, "longtext")
    )


def _out_of_line(column: Column) -> Column:
    return next((Column(column.name, long) for *kinds, long, _ in _FAMILIES if column.kind in kinds), column)


def _fitting_an_index(keys: Mapping[str, Column]) -> dict[str, Column]:
    """Those that are too long share the room that the others leave."""
    sizes = {
        name: _KEY_BYTES + 1 if each.kind in (*TEXTS, *BLOBS, "json") else inline_bytes(each)
        for name, each in keys.items()
    }
    strings = sorted(filter(sizes.get, sizes), key=sizes.__getitem__)
    room, cut = _KEY_BYTES - _FIXED_KEY_BYTES * (len(keys) - len(strings)), {}
    for index, name in enumerate(strings):
        share = min(sizes[name], room // (len(strings) - index))
        room -= share
        if share < sizes[name]:
            _, kind, _, width = _FAMILIES[keys[name].kind in (*BLOBS, *_FAMILIES[1])]
            cut[name] = Column(name, kind, share // width)
    return cut


def _widest_number(*both: Column) -> Column | None:
    kinds = {each.kind for each in both}
    if kinds <= INTEGER_BYTES.keys():
        unsigned = all(each.unsigned for each in both)
        size = max(INTEGER_BYTES[each.kind] + (each.unsigned and not unsigned) for each in both)
        if kind := next((kind for kind, room in INTEGER_BYTES.items() if room >= size), None):
            return Column("", kind, unsigned=unsigned)
    if kinds <= {*INTEGER_BYTES, "decimal"}:
        scale = max(each.scale for each in both)
        digits = scale + max(map(_whole_digits, both))
        return Column("", "decimal", digits, scale) if digits <= _MOST_DIGITS else None
    return Column("", "double") if kinds <= {"float", "double", *INTEGER_BYTES} - {"bigint"} else None


def _whole_digits(column: Column) -> int:
    if column.kind == "decimal":
        return column.size - column.scale
    return len(str(2 ** (8 * INTEGER_BYTES[column.kind] - (not column.unsigned))))


def _widest_sized(*both: Column) -> Column | None:
    kinds, size = {each.kind for each in both}, max(each.size for each in both)
    for (fixed, varying, long, _), large in zip(_FAMILIES, (TEXTS, BLOBS), strict=True):
        # A longer BINARY would pad the values that it has.
        if kinds <= {fixed, varying} and kinds != {"char"}:
            return Column("", varying, size)
        if kinds <= {fixed, varying, *large} and kinds != {"char"}:
            return Column("", long)
    return replace(both[0], size=size) if len(kinds) == 1 and kinds != {"decimal"} else None
