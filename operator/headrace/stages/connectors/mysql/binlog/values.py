"""Decodes the values in a row image: numbers as numbers, and all else as a query would spell it."""

import socket
import struct
import uuid
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from headrace.stages.connectors.mysql.binlog.packed import (
    clock_text,
    datetime_text,
    decimal_bytes,
    decimal_text,
)
from headrace.stages.connectors.mysql.columns import INTEGER_BYTES, Column

# Given the image and where a value begins: the value, and where it ends.
Decoder = Callable[[bytes, int], tuple[Any, int]]

_SPELLINGS: dict[str, Callable[[bytes], str]] = {
    "uuid": lambda data: str(uuid.UUID(bytes=data)),
    "inet4": socket.inet_ntoa,
    "inet6": lambda data: socket.inet_ntop(socket.AF_INET6, data),
}
_FLOATS = {"float": struct.Struct("<f"), "double": struct.Struct("<d")}
_CLOCK_BYTES = {"time": 3, "timestamp": 4, "datetime": 5}


def decode_rows(data: bytes, decoders: Sequence[Decoder]) -> Iterator[list[Any]]:
    width, at = (len(decoders) + 7) // 8, 0
    while at < len(data):
        nulls = int.from_bytes(data[at : at + width], "little")
        at += width
        row = []
        for decode in decoders:
            value, at = (None, at) if nulls & 1 else decode(data, at)
            row.append(value)
            nulls >>= 1
        yield row


def fixed(column: Column) -> Decoder:
    kind, size, scale = column.kind, column.size, column.scale
    if kind in INTEGER_BYTES:
        width, signed = INTEGER_BYTES[kind], not column.unsigned
        return lambda data, at: (int.from_bytes(data[at : at + width], "little", signed=signed), at + width)
    if kind in _FLOATS:
        return _sized(_FLOATS[kind].size, lambda data: _FLOATS[kind].unpack(data)[0])
    if kind == "decimal":
        return _sized(decimal_bytes(size, scale), lambda data: decimal_text(data, size, scale))
    if kind in _CLOCK_BYTES:
        spell = {"time": _time, "timestamp": _timestamp, "datetime": _datetime}[kind]
        fraction = (size + 1) // 2
        return _sized(_CLOCK_BYTES[kind] + fraction, lambda data: spell(int.from_bytes(data), fraction))
    if kind == "year":
        return _sized(1, lambda data: data[0] and data[0] + 1900)
    return _sized(3, _date) if kind == "date" else _sized((size + 7) // 8, int.from_bytes)


def string(prefix: int, finish: Callable[[bytes], bytes] | None) -> Decoder:
    def decode(data: bytes, at: int) -> tuple[bytes, int]:
        end = at + prefix + int.from_bytes(data[at : at + prefix], "little")
        value = data[at + prefix : end]
        return finish(value) if finish else value, end

    return decode


def padded(size: int, kind: str) -> Callable[[bytes], bytes]:
    """The log leaves off the zeros that end a BINARY."""
    spell = _SPELLINGS.get(kind)
    return lambda data: spell(data.ljust(size, b"\0")).encode() if spell else data.ljust(size, b"\0")


def labelled(kind: str, size: int, labels: Sequence[bytes]) -> Decoder:
    def spell(data: bytes) -> bytes:
        number = int.from_bytes(data, "little")
        if kind == "enum":
            return labels[number - 1] if number else b""
        return b",".join(label for bit, label in enumerate(labels) if number >> bit & 1)

    return _sized(size, spell)


def _sized(size: int, convert: Callable[[bytes], object]) -> Decoder:
    return lambda data, at: (convert(data[at : at + size]), at + size)


def _date(data: bytes) -> str:
    packed = int.from_bytes(data, "little")
    return f"{packed >> 9:04}-{packed >> 5 & 15:02}-{packed & 31:02}"


def _parted(packed: int, fraction: int) -> tuple[int, int]:
    """What precedes the `fraction` bytes, and those as microseconds."""
    whole, part = divmod(packed, 1 << 8 * fraction)
    return whole, part * (0, 10000, 100, 1)[fraction]


def _datetime(packed: int, fraction: int) -> str:
    return datetime_text(*_parted(packed, fraction))


def _timestamp(packed: int, fraction: int) -> str | None:
    whole, micros = _parted(packed, fraction)
    return f"{datetime.fromtimestamp(whole, UTC):%Y-%m-%d %H:%M:%S}.{micros:06}" if packed else None


def _time(packed: int, fraction: int) -> str:
    signed = packed - (1 << 23 + 8 * fraction)
    return "-" * (signed < 0) + clock_text(*_parted(abs(signed), fraction))
