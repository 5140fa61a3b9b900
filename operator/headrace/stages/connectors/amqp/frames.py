"""Decoders for what publishers really send.

pamqp raises on a timestamp in microseconds and on a name that is not UTF-8. The broker passes both on,
and the error ends the connection, so one such message would block its queue for good.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from pamqp import decode

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# As seconds it is the year 5138, and as milliseconds 1973.
_TOO_LATE = 10**11


def decode_leniently() -> None:
    """pamqp has no setting for this, only its tables of decoders."""
    decode.METHODS.update(timestamp=_timestamp, shortstr=_short_text, table=_table)
    decode.TABLE_MAPPING.update({b"T": _timestamp, b"F": _table})


def _timestamp(data: bytes) -> tuple[int, datetime]:
    """The protocol says seconds. The number's size tells milli-, micro- and nanoseconds apart."""
    count = int.from_bytes(data[:8])
    per_second = next(unit for unit in (1, 10**3, 10**6, 10**9) if count < _TOO_LATE * unit)
    return 8, _EPOCH + timedelta(microseconds=count * 10**6 // per_second)


def _short_text(data: bytes) -> tuple[int, Any]:
    text = data[1 : 1 + data[0]]
    try:
        return 1 + len(text), text.decode()
    except UnicodeDecodeError:
        return 1 + len(text), text


def _table(data: bytes) -> tuple[int, Any]:
    at, end, table = 4, 4 + int.from_bytes(data[:4]), {}
    while at < end:
        name = data[at + 1 : at + 1 + data[at]]
        size, value = decode.embedded_value(data[at + 1 + len(name) :])
        table[name.decode(errors="backslashreplace")] = value
        at += 1 + len(name) + size
    return end, table
