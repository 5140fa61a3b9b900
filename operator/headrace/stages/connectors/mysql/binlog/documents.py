"""MySQL's binary JSON, as the text that a query gives. MariaDB keeps JSON as text."""

import base64
import json
import struct
from decimal import Decimal

from headrace.stages.connectors.mysql.binlog.packed import clock_text, datetime_text, decimal_text

_SMALL_OBJECT, _LARGE_OBJECT, _SMALL_ARRAY, _LARGE_ARRAY, _LITERAL = range(5)
_DOUBLE, _STRING = 11, 12
_INTEGERS = {kind: struct.Struct(f"<{code}") for kind, code in enumerate("hHiIqQ", 5)}
# The column types of values that JSON has no type for.
_TIMESTAMP, _DATE, _TIME, _DATETIME, _DECIMAL = 7, 10, 11, 12, 246
_PLAIN_DIGITS = 15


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
    if kind not in (_TIMESTAMP, _DATE, _TIME, _DATETIME):
        return json.dumps(f"base64:type{kind}:{base64.encodebytes(data).decode().rstrip()}")
    packed = int.from_bytes(data, "little", signed=True)
    parts = divmod(abs(packed), 2**24)
    text = "-" * (packed < 0) + clock_text(*parts) if kind == _TIME else datetime_text(*parts)
    return f'"{text.partition(" ")[0] if kind == _DATE else text}"'
