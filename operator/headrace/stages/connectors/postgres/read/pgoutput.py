"""The messages of logical replication, as the server's pgoutput plug-in sends them (protocol 1)."""

import struct
from typing import NamedTuple

from headrace.api.errors import StageError

BEGIN, COMMIT, RELATION, INSERT, UPDATE, DELETE, TRUNCATE = b"BCRIUDT"
ROWS = (INSERT, UPDATE, DELETE)
_NULL, _TEXT, _UNCHANGED, _NEW = b"ntuN"
# The stream has keepalives, and messages that follow a header.
KEEPALIVE, HEADER_BYTES = ord("k"), 25
_DAMAGE = (struct.error, IndexError, ValueError)
_OID = struct.Struct(">I").unpack_from
_COUNT = struct.Struct(">H").unpack_from

# A value's text, None for NULL, or UNCHANGED.
Row = list[object]
UNCHANGED = object()


class LoggedColumn(NamedTuple):
    name: str
    type_oid: int
    modifier: int
    # Whether a delete has it.
    identifies: bool = False


def oid_of(message: bytes) -> int:
    """The table that a RELATION, INSERT, UPDATE or DELETE is about."""
    try:
        oid: int = _OID(message, 1)[0]
    except struct.error:
        raise _malformed() from None
    return oid


def keepalive(framed: memoryview) -> int:
    """How far the server has read the log."""
    return _numbers(">Q", bytes(framed), 1)[0]


def begin(message: bytes) -> tuple[int, int, int]:
    """Where the transaction's commit is, its id, and its time in microseconds since 2000."""
    lsn, time, xid = _numbers(">QqI", message, 1)
    return lsn, xid, time


def commit(message: bytes) -> tuple[int, int]:
    """The position after the commit, and its time in microseconds since 2000."""
    lsn, time = _numbers(">Qq", message, 10)
    return lsn, time


def truncated(message: bytes) -> tuple[int, ...]:
    return _numbers(f">{oid_of(message)}I", message, 6)


def columns(message: bytes) -> list[LoggedColumn]:
    try:
        return _columns(message)
    except _DAMAGE:
        raise _malformed() from None


def _columns(message: bytes) -> list[LoggedColumn]:
    at = message.index(0, message.index(0, 5) + 1) + 2
    count, found = _COUNT(message, at)[0], []
    at += 2
    for _ in range(count):
        end = message.index(0, at + 1)
        type_oid, modifier = struct.unpack_from(">Ii", message, end + 1)
        found.append(LoggedColumn(message[at + 1 : end].decode(), type_oid, modifier, bool(message[at] & 1)))
        at = end + 9
    return found


def rows(message: bytes) -> tuple[Row | None, Row | None]:
    """The row before and the row after. The one before has only its keys, unless the identity is FULL."""
    first, at = _row(message, 6)
    if at == len(message):
        return (None, first) if message[5] == _NEW else (first, None)
    after, at = _row(message, at + 1)
    if at != len(message) or len(after) != len(first) or message[5] == _NEW:
        raise _malformed()
    # Only a value counts. A partition that logs just its keys can pass for whole, under a table that is FULL.
    for index, value in enumerate(after):
        if value is UNCHANGED and first[index] is not None:
            after[index] = first[index]
    return first, after


def with_oid(message: bytes, oid: int) -> bytes:
    return message[:1] + oid.to_bytes(4) + message[5:]


def change(kind: int, oid: int, before: Row | None, after: Row | None) -> bytes:
    """The message whose `rows` are these."""
    parts = [bytes([kind]), oid.to_bytes(4)]
    for tag, row in ((b"O", before), (b"N", after)):
        if row is not None:
            parts += [tag, len(row).to_bytes(2), *map(_cell, row)]
    return b"".join(parts)


def _cell(value: object) -> bytes:
    if isinstance(value, bytes):
        return b"t" + len(value).to_bytes(4) + value
    return b"n" if value is None else b"u"


def _row(message: bytes, at: int) -> tuple[Row, int]:
    row: Row = []
    try:
        count = _COUNT(message, at)[0]
        at += 2
        for _ in range(count):
            kind = message[at]
            if kind == _TEXT:
                start = at + 5
                at = start + _OID(message, at + 1)[0]
                row.append(message[start:at])
            elif kind in (_NULL, _UNCHANGED):
                row.append(None if kind == _NULL else UNCHANGED)
                at += 1
            else:
                raise _malformed()
    except _DAMAGE:
        raise _malformed() from None
    return row, at


def _numbers(layout: str, message: bytes, at: int) -> tuple[int, ...]:
    try:
        return struct.unpack_from(layout, message, at)
    except struct.error:
        raise _malformed() from None


def _malformed() -> StageError:
    return StageError(
        "the server sent a malformed replication message", reason="DatabaseFailed", retryable=True
    )


class Transaction(NamedTuple):
    commit_lsn: int
    xid: int
