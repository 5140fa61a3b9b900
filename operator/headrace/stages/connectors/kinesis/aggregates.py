"""Unpacks the records that the Kinesis Producer Library packs many messages into.

Such a record is four magic bytes, a protocol buffer, and the buffer's MD5. In the buffer, field 1 repeats
with the partition keys and field 3 with the messages; a message has its key's index in 1 and its body in 3.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

_MAGIC = b"\xf3\x89\x9a\xc2"
_DIGEST_BYTES = 16
_NUMBER, _BYTES = 0, 2


def unpacked(key: str | None, data: bytes) -> list[tuple[str | None, bytes]]:
    """The key and body of each message. Any other record is one message."""
    buffer = data[len(_MAGIC) : -_DIGEST_BYTES]
    if not data.startswith(_MAGIC) or not data.endswith(hashlib.md5(buffer, usedforsecurity=False).digest()):
        return [(key, data)]
    try:
        keys = [value.decode() for number, value in _fields(buffer) if number == 1]
        messages = [dict(_fields(value)) for number, value in _fields(buffer) if number == 3]
        return [(keys[each[1]], each[3] + b"") for each in messages] or [(key, data)]
    except (LookupError, ValueError, TypeError, AttributeError):
        return [(key, data)]


def _fields(buffer: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(buffer):
        tag, at = _varint(buffer, at)
        value, at = _varint(buffer, at)
        if tag & 7 == _NUMBER:
            yield tag >> 3, value
        elif tag & 7 == _BYTES and at + value <= len(buffer):
            yield tag >> 3, buffer[at : at + value]
            at += value
        else:
            raise ValueError


def _varint(buffer: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (buffer[at + count] & 0x7F) << 7 * count
        if buffer[at + count] < 0x80:
            return value, at + count + 1
    raise ValueError
