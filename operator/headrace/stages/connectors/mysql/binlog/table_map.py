"""A table's columns as the log describes them, which is as they were when the rows were changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Self

from headrace.api.errors import StageError
from headrace.stages.connectors.mysql.binlog import values
from headrace.stages.connectors.mysql.binlog.charsets import Charset, Charsets
from headrace.stages.connectors.mysql.binlog.values import json_text
from headrace.stages.connectors.mysql.columns import BLOBS, INTEGER_BYTES, TEXTS, Column
from headrace.stages.connectors.mysql.session import counted

# By the log's number for a type: its kind, and how many bytes describe it.
_TYPES = {
    1: ("tinyint", 0),
    2: ("smallint", 0),
    9: ("mediumint", 0),
    3: ("int", 0),
    8: ("bigint", 0),
    4: ("float", 1),
    5: ("double", 1),
    246: ("decimal", 2),
    16: ("bit", 2),
    13: ("year", 0),
    10: ("date", 0),
    17: ("timestamp", 1),
    18: ("datetime", 1),
    19: ("time", 1),
    15: ("varchar", 2),
    254: ("char", 2),
    252: ("text", 1),
    242: ("text", 1),
    245: ("json", 1),
    255: ("geometry", 1),
}
_LABELLED = {247: "enum", 248: "set"}
_HAVE_SIGN = (*INTEGER_BYTES, "float", "double", "decimal", "year")
_SIGNS, _NAMES, _SET_LABELS, _ENUM_LABELS, _TEXT_CHARSETS, _LABEL_CHARSETS = 1, 4, 5, 6, 2, 10
# MariaDB logs these as what they are stored in.
_STORED_AS = {"json": "longtext", "uuid": "binary(16)", "inet6": "binary(16)", "inet4": "binary(4)"}


@dataclass(frozen=True, slots=True)
class TableMap:
    name: str
    definition: bytes

    @classmethod
    def parsed(cls, body: bytes) -> Self:
        schema_end = 9 + body[8]
        table_end = schema_end + 2 + body[schema_end + 1]
        return cls(
            f"{body[9:schema_end].decode()}.{body[schema_end + 2 : table_end].decode()}",
            body[table_end + 1 :],
        )


@dataclass(frozen=True)
class Logged:
    column: Column
    decode: values.Decoder


def parse_columns(table: TableMap, charsets: Charsets, present: Sequence[Column]) -> list[Logged]:
    """None of them if the log lacks their names. `present` are the columns that the table has now."""
    data = table.definition
    count, at = counted(data, 0)
    size, start = counted(data, at + count)
    extras = _Extras(data[start + size + (count + 7) // 8 :], charsets, present)
    kinds = _kinds(table.name, data[at : at + count], data[start : start + size])
    return [
        extras.column(name, kind, detail) for name, (kind, detail) in zip(extras.names, kinds, strict=False)
    ]


def _kinds(table: str, types: bytes, details: bytes) -> Iterator[tuple[str, bytes]]:
    for position, number in enumerate(types, 1):
        if number not in _TYPES:
            raise StageError(
                f"LogBased cannot read column {position} of {table}: it is COMPRESSED, or a time in the "
                "format before MySQL 5.6. Alter it and sync it again, or give it another method",
                reason="TypeNotSupported",
            )
        kind, size = _TYPES[number]
        detail, details = details[:size], details[size:]
        yield _LABELLED.get(detail[0], kind) if kind == "char" else kind, detail


class _Extras:
    """The optional part of a definition: lists that each have an entry for every column of some kinds."""

    def __init__(self, data: bytes, charsets: Charsets, present: Sequence[Column]) -> None:
        fields, at = {}, 0
        while at < len(data):
            size, start = counted(data, at + 1)
            fields[data[at]], at = data[start : start + size], start + size
        self.names = [name.decode() for name in _strings(fields.get(_NAMES, b""))]
        self._is_mariadb = charsets.is_mariadb
        self._declared = {each.name: each.kind for each in present if charsets.is_mariadb}
        self._signs = (bool(byte & 128 >> bit) for byte in fields.get(_SIGNS, b"") for bit in range(8))
        self._text_charsets = map(charsets.of, _collations(fields, _TEXT_CHARSETS))
        self._label_charsets = map(charsets.of, _collations(fields, _LABEL_CHARSETS))
        self._labels = {
            "enum": _lists(fields.get(_ENUM_LABELS, b"")),
            "set": _lists(fields.get(_SET_LABELS, b"")),
        }

    def column(self, name: str, kind: str, detail: bytes) -> Logged:
        """To be called for each column in turn."""
        if kind in ("char", "varchar", "text"):
            return self._string(name, kind, detail, next(self._text_charsets))
        if kind in self._labels:
            recode = next(self._label_charsets).recode or bytes
            labels = list(map(recode, next(self._labels[kind])))
            return Logged(Column(name, kind), values.labelled(kind, detail[1], labels))
        if kind in ("json", "geometry"):
            if kind == "geometry" and self._is_mariadb:
                next(self._text_charsets)
            return Logged(Column(name, kind), values.string(detail[0], json_text if kind == "json" else None))
        unsigned = kind in _HAVE_SIGN and next(self._signs) and kind in INTEGER_BYTES
        size = detail[1] * 8 + detail[0] if kind == "bit" else detail[0] if detail else 0
        scale = detail[1] if kind == "decimal" else 0
        column = Column(name, kind, 0 if kind in ("float", "double") else size, scale, unsigned)
        return Logged(column, values.fixed(column))

    def _string(self, name: str, kind: str, detail: bytes, charset: Charset) -> Logged:
        is_binary = charset.name == "binary"
        if kind == "text":
            column, prefix = Column(name, (BLOBS if is_binary else TEXTS)[detail[0] - 1]), detail[0]
        else:
            # The two high bits of a CHAR's length are folded into its first byte.
            size = (~detail[0] & 48) << 4 | detail[1] if kind == "char" else int.from_bytes(detail, "little")
            kind = kind.replace("char", "binary") if is_binary else kind
            column, prefix = Column(name, kind, size // charset.width), 1 + (size > 255)
        declared = self._declared.get(name, "")
        meant = replace(column, kind=declared, size=0) if _STORED_AS.get(declared) == column.type else column
        finish = values.padded(column.size, meant.kind) if column.kind == "binary" else charset.recode
        return Logged(meant, values.string(prefix, finish))


def _numbers(data: bytes) -> Iterator[int]:
    at = 0
    while at < len(data):
        number, at = counted(data, at)
        yield number


def _collations(fields: dict[int, bytes], field: int) -> Iterator[int]:
    """One field has the commonest and the exceptions to it. Otherwise the next has them all."""
    if field not in fields:
        return _numbers(fields.get(field + 1, b""))
    commonest, *pairs = _numbers(fields[field])
    exceptions = dict(zip(pairs[::2], pairs[1::2], strict=True))
    return (exceptions.get(index, each) for index, each in enumerate(repeat(commonest)))


def _strings(data: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        text, at = _string_at(data, at)
        yield text


def _lists(data: bytes) -> Iterator[list[bytes]]:
    at = 0
    while at < len(data):
        count, at = counted(data, at)
        texts = []
        for _ in range(count):
            text, at = _string_at(data, at)
            texts.append(text)
        yield texts


def _string_at(data: bytes, at: int) -> tuple[bytes, int]:
    size, start = counted(data, at)
    return data[start : start + size], start + size
