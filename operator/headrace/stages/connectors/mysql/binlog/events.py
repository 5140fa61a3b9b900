"""The events that matter to a replica, and how to unpack them."""

import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from headrace.plugin.tables import DELETE, INSERT, UPDATE
from headrace.stages.connectors.mysql.binlog.table_map import TableMap
from headrace.stages.connectors.mysql.session import counted

# Time, type, server, size, where the next event begins, flags.
HEADER = struct.Struct("<IBIIIH")

QUERY, ROTATE, FORMAT, XID, LOAD_QUERY, TABLE_MAP, INCIDENT = 2, 4, 15, 16, 18, 19, 26
GTID, ANONYMOUS_GTID, XA_PREPARE, PARTIAL_UPDATE, PAYLOAD, TAGGED_GTID = 33, 34, 38, 39, 40, 42
MARIADB_GTID, COMPRESSED_QUERY = 162, 165

_THREAD_SPECIFIC = 4

_OPS = (INSERT, UPDATE, DELETE)
# The first type of each run of three: version 1, version 2, and MariaDB's compressed forms of both.
_V1, _V2, _COMPRESSED_V1, _COMPRESSED_V2 = 23, 30, 166, 169
ROW_EVENTS = {
    first + index: (op, first)
    for first in (_V1, _V2, _COMPRESSED_V1, _COMPRESSED_V2)
    for index, op in enumerate(_OPS)
}


@dataclass(frozen=True, slots=True)
class Rows:
    table: TableMap
    op: str
    data: bytes
    # Whether each row has all its columns.
    is_whole: bool


@dataclass(frozen=True)
class Statement:
    schema: str
    sql: str
    uses_temporary: bool = False


@dataclass(frozen=True, slots=True)
class Beginning:
    """Of a transaction. The log has them in the order of their commits."""

    place: int
    # Microseconds since 1970.
    committed_at: int


@dataclass(frozen=True, slots=True)
class Boundary:
    """Between transactions."""

    time: int


class Gap:
    """The server says that it changed something which it could not log."""


def commit_time(kind: int, body: bytes, seconds: int) -> int:
    """MySQL says when it first committed, also on a replica. Otherwise there is the second of the event."""
    if kind not in (GTID, ANONYMOUS_GTID) or len(body) < 49:
        return seconds * 10**6
    here = int.from_bytes(body[42:49], "little")
    return int.from_bytes(body[49:56], "little") if here >> 55 else here


def parse_rows(kind: int, body: bytes, tables: Mapping[bytes, TableMap]) -> Rows:
    table = tables[body[:6]]
    if kind == PARTIAL_UPDATE:
        return Rows(table, UPDATE, b"", is_whole=False)
    op, family = ROW_EVENTS[kind]
    extra = int.from_bytes(body[8:10], "little") if family in (_V2, _COMPRESSED_V2) else 0
    columns, at = counted(body, 8 + extra)
    width, every, is_whole = (columns + 7) // 8, (1 << columns) - 1, True
    for _ in range(2 if op == UPDATE else 1):
        is_whole &= int.from_bytes(body[at : at + width], "little") & every == every
        at += width
    return Rows(table, op, _inflated(body[at:]) if family >= _COMPRESSED_V1 else body[at:], is_whole)


def parse_query(kind: int, body: bytes, flags: int) -> Statement:
    schema_size, _, status_size = struct.unpack_from("<BHH", body, 8)
    at = (26 if kind == LOAD_QUERY else 13) + status_size
    text = body[at + schema_size + 1 :]
    text = _inflated(text) if kind == COMPRESSED_QUERY else text
    try:
        sql = text.decode()
    except UnicodeDecodeError:
        sql = text.decode("latin-1")
    return Statement(body[at : at + schema_size].decode(), sql, bool(flags & _THREAD_SPECIFIC))


def payload_events(body: bytes) -> Iterator[tuple[int, bytes]]:
    """The type and body of each event in one of MySQL's compressed transactions."""
    at, fields = 0, {}
    while body[at]:
        size, start = counted(body, at + 1)
        fields[body[at]] = counted(body, start)[0]
        at = start + size
    stream = pa.BufferReader(body[at + 1 :])
    stream = pa.CompressedInputStream(stream, "zstd") if fields.get(2) == 0 else stream
    while header := stream.read(HEADER.size):
        _, kind, _, size, _, _ = HEADER.unpack(header)
        yield kind, stream.read(size - HEADER.size)


def _inflated(data: bytes) -> bytes:
    return zlib.decompress(data[1 + (data[0] & 7) :])
