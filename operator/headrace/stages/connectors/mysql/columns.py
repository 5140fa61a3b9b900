"""A column's type, as the catalog, a result and the binary log all come to describe it."""

import re
from dataclasses import dataclass
from typing import Self

DIALECT = "mysql"
INTEGER_BYTES = {"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "bigint": 8}
# By how many bytes hold the length, less one.
TEXTS = ("tinytext", "text", "mediumtext", "longtext")
BLOBS = ("tinyblob", "blob", "mediumblob", "longblob")
BINARIES = ("binary", "varbinary", *BLOBS, "geometry")
DATES = ("date", "datetime", "timestamp")
NUMBERS = (*INTEGER_BYTES, "decimal", "float", "double", "bit", "year")

_SIZED = ("char", "varchar", "binary", "varbinary", "bit", "decimal", "datetime", "timestamp", "time")
_TYPE = re.compile(r"(\w+)(?:\((\d+)(?:,(\d+))?\))?")
_SHAPES = re.compile(r"(multi)?(point|linestring|polygon)|geom(etry)?collection")


@dataclass(frozen=True)
class Column:
    name: str
    kind: str
    # Characters, bytes, bits, a decimal's digits, or the digits of a second.
    size: int = 0
    scale: int = 0
    unsigned: bool = False

    @classmethod
    def parsed(cls, name: str, type_: str) -> Self:
        found = _TYPE.match(type_)
        assert found
        kind = "geometry" if _SHAPES.fullmatch(found[1]) else {"vector": "blob"}.get(found[1], found[1])
        size, scale = (int(found[2] or 0), int(found[3] or 0)) if kind in _SIZED else (0, 0)
        return cls(name, kind, size, scale, kind in INTEGER_BYTES and "unsigned" in type_)

    @property
    def type(self) -> str:
        if self.kind == "decimal":
            return f"decimal({self.size},{self.scale})"
        size = f"({self.size})" if self.size or self.kind in _SIZED[:4] else ""
        return self.kind + size + " unsigned" * self.unsigned
