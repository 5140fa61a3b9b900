"""Decodes the values in a row image: numbers as numbers, and all else as the text that a query gives.

A copy and the log must agree on each value, so this follows the server's own text to the digit. Decimals and
times are packed alike in a row and in MySQL's binary JSON. MariaDB keeps JSON as text.
"""

import base64
import json
import socket
import struct
import uuid
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import Any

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

_WORD_DIGITS = 9

_SMALL_OBJECT, _LARGE_OBJECT, _SMALL_ARRAY, _LARGE_ARRAY, _LITERAL = range(5)
_DOUBLE, _STRING = 11, 12
_INTEGERS = {kind: struct.Struct(f"<{code}") for kind, code in enumerate("hHiIqQ", 5)}
# The column types of values that JSON has no type for.
_TIMESTAMP, _DATE, _TIME_TYPE, _DATETIME, _DECIMAL = 7, 10, 11, 12, 246
_PLAIN_DIGITS = 15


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


def decimal_bytes(digits: int, scale: int) -> int:
    return sum(map(_word_bytes, [*_words(digits - scale), *_words(scale)]))


def decimal_text(data: bytes, digits: int, scale: int) -> str:
    """The first bit is set unless it is negative, in which case all the bits are inverted."""
    is_negative, sign = data[0] < 128, 1 << 8 * len(data) - 1
    packed, number = int.from_bytes(data) ^ (sign - 1 if is_negative else sign), 0
    for shift, mask, factor in _layout(digits, scale):
        number = number * factor + (packed >> shift & mask)
    text = f"{'-' * is_negative}{number:0{scale + 1}}"
    return f"{text[:-scale]}.{text[-scale:]}" if scale else text


def clock_text(packed: int, micros: int) -> str:
    return f"{packed >> 12:02}:{packed >> 6 & 63:02}:{packed & 63:02}.{micros:06}"


def datetime_text(packed: int, micros: int) -> str:
    year, month = divmod(packed >> 22 & 0x1FFFF, 13)
    return f"{year:04}-{month:02}-{packed >> 17 & 31:02} {clock_text(packed & 0x1FFFF, micros)}"


def _words(digits: int) -> list[int]:
    full, rest = divmod(digits, _WORD_DIGITS)
    return [_WORD_DIGITS] * full + [rest] * bool(rest)


def _word_bytes(digits: int) -> int:
    return 4 if digits == _WORD_DIGITS else (digits + 1) // 2


@cache
def _layout(digits: int, scale: int) -> list[tuple[int, int, int]]:
    """Of each word of digits, from the first: where its bits are, and by how much it shifts the earlier."""
    layout, shift = [], 8 * decimal_bytes(digits, scale)
    for width in (*reversed(_words(digits - scale)), *_words(scale)):
        bits = 8 * _word_bytes(width)
        shift -= bits
        layout.append((shift, (1 << bits) - 1, 10**width))
    return layout


def json_text(data: bytes) -> bytes:
    return _value(data, data[0], 1).encode() if data else b"null"


def _value(data: bytes, kind: int, at: int) -> str:
    if kind < _LITERAL:
        return _container(data, kind, at)
    if kind == _LITERAL:
        return ("null", "true", "false")[data[at]]
    if kind in _INTEGERS:
        return str(_INTEGERS[kind].unpack_from(data, at)[0])
    if kind == _DOUBLE:
        return _double(struct.unpack_from("<d", data, at)[0])
    return _string(_counted(data, at)) if kind == _STRING else _opaque(data[at], _counted(data, at + 1))


def _container(data: bytes, kind: int, start: int) -> str:
    """A count, a size, where each key and each value is, and then those. Places count from `start`."""
    width = 4 if kind in (_LARGE_OBJECT, _LARGE_ARRAY) else 2

    def number(at: int, size: int = width) -> int:
        return int.from_bytes(data[at : at + size], "little")

    count, at, keys, values = number(start), start + 2 * width, [], []
    for _ in range(count if kind < _SMALL_ARRAY else 0):
        key = start + number(at)
        keys.append(_string(data[key : key + number(at + width, 2)]))
        at += width + 2
    for _ in range(count):
        inner = data[at]
        is_inline = inner == _LITERAL or (inner in _INTEGERS and _INTEGERS[inner].size <= width)
        values.append(_value(data, inner, at + 1 if is_inline else start + number(at + 1)))
        at += 1 + width
    if kind >= _SMALL_ARRAY:
        return f"[{', '.join(values)}]"
    return "{" + ", ".join(map(": ".join, zip(keys, values, strict=True))) + "}"


def _counted(data: bytes, at: int) -> bytes:
    size = shift = 0
    while True:
        size |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return data[at : at + size]


def _string(data: bytes) -> str:
    return json.dumps(data.decode(), ensure_ascii=False)


def _double(value: float) -> str:
    number = Decimal(repr(value)).normalize()
    point, digits = number.adjusted() + 1, len(number.as_tuple().digits)
    if point <= -_PLAIN_DIGITS or (point > _PLAIN_DIGITS and point >= digits):
        return f"{number:e}".replace("+", "")
    return f"{number:f}" + ".0" * value.is_integer()


def _opaque(kind: int, data: bytes) -> str:
    if kind == _DECIMAL:
        return decimal_text(data[2:], data[0], data[1])
    if kind not in (_TIMESTAMP, _DATE, _TIME_TYPE, _DATETIME):
        return json.dumps(f"base64:type{kind}:{base64.encodebytes(data).decode().rstrip()}")
    packed = int.from_bytes(data, "little", signed=True)
    parts = divmod(abs(packed), 2**24)
    text = "-" * (packed < 0) + clock_text(*parts) if kind == _TIME_TYPE else datetime_text(*parts)
    return f'"{text.partition(" ")[0] if kind == _DATE else text}"'
