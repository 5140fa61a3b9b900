"""Reads the log as a replica does, and knows where transactions begin and end."""

import secrets
import struct
import time
import zlib
from collections.abc import Iterator

from pymysql.constants import COMMAND

from headrace.api.errors import StageError
from headrace.plugin.context import OpenConnection
from headrace.stages.connectors.mysql.binlog import events
from headrace.stages.connectors.mysql.binlog.events import HEADER, Beginning, Boundary, Gap, Rows, Statement
from headrace.stages.connectors.mysql.binlog.position import (
    LogPosition,
    MariaDbGtids,
    MySqlGtids,
    order,
    place_of,
)
from headrace.stages.connectors.mysql.binlog.table_map import TableMap
from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.session import Session

Event = Rows | Statement | Beginning | Boundary | Gap

# A heartbeat says where the server is when it has passed over transactions that we have.
_HEARTBEAT_NANOSECONDS = 500_000_000
_STANDALONE, _PREPARED_XA = 1, 64
_BEGINNINGS = (events.GTID, events.ANONYMOUS_GTID, events.TAGGED_GTID, events.MARIADB_GTID)
_QUERIES = (events.QUERY, events.COMPRESSED_QUERY, events.LOAD_QUERY)


class Stream:
    def __init__(self, connection: OpenConnection, start: LogPosition, *, by_gtid: bool = False) -> None:
        self._session = Session(connection)
        self._start = start
        self._file, self._offset, self._stamp = start.file, start.offset, start.stamp
        counter = MariaDbGtids if self._session.is_mariadb else MySqlGtids
        # Tagged GTIDs are not followed: where they occur, only the file and the offset count.
        self._gtids = None if start.gtid is None or _has_tags(start.gtid) else counter(start.gtid)
        self._tables: dict[bytes, TableMap] = {}
        self._is_in_group = self._is_in_transaction = False
        try:
            self._packets = self._request(by_gtid and self._gtids is not None)
            self._greet(by_gtid and self._gtids is not None)
        except StageError:
            self.close()
            raise

    @property
    def position(self) -> LogPosition:
        """Right only between transactions."""
        gtid = None if self._gtids is None else str(self._gtids)
        return LogPosition(file=self._file, offset=self._offset, gtid=gtid, stamp=self._stamp)

    def events(self, until: LogPosition) -> Iterator[Event]:
        end = order(until.file, until.offset)
        while self._is_in_group or self._stamp is None or order(self._file, self._offset) < end:
            yield from self._next()

    def close(self) -> None:
        self._session.close()

    def _request(self, by_gtid: bool) -> Iterator[bytes]:
        session = self._session
        self._has_checksum = session.value("SELECT @@global.binlog_checksum") != "NONE"
        for role in ("master", "source"):
            session.run(
                f"SET @{role}_binlog_checksum = @@global.binlog_checksum, "
                f"@{role}_heartbeat_period = {_HEARTBEAT_NANOSECONDS}, @mariadb_slave_capability = 4"
            )
        # The server drops a replica when another comes with the same number.
        server = 2**31 + secrets.randbits(31)
        if by_gtid and isinstance(self._gtids, MySqlGtids):
            known = self._gtids.encoded()
            request = struct.pack("<HIIQI", 4, server, 0, 4, len(known)) + known
            return session.packets(COMMAND.COM_BINLOG_DUMP_GTID, request)
        if by_gtid:
            session.run(
                f"SET @slave_connect_state = CONVERT(X'{str(self._gtids).encode().hex()}' USING ascii)"
            )
        file, offset = ("", 4) if by_gtid else (self._file, self._offset)
        return session.packets(
            COMMAND.COM_BINLOG_DUMP, struct.pack("<IHI", offset, 0, server) + file.encode()
        )

    def _greet(self, by_gtid: bool) -> None:
        """The server begins by naming the file and describing it."""
        self._stamp = None
        while self._stamp is None:
            list(self._next())
        if not by_gtid and self._start.stamp not in (None, self._stamp):
            raise self._lost("this is another server, or its log was reset")

    def _next(self) -> Iterator[Event]:
        packet = self._packet()
        when, kind, server, _, end, flags = HEADER.unpack_from(packet, 1)
        if kind == events.FORMAT:
            self._has_checksum, self._stamp = bool(packet[-5]), f"{server}@{when}"
            return
        if self._has_checksum and zlib.crc32(packet[1:-4]) != int.from_bytes(packet[-4:], "little"):
            raise StageError(f"an event in {self._file} is damaged", reason="LogDamaged", retryable=True)
        body = packet[1 + HEADER.size : -4 if self._has_checksum else None]
        if kind == events.ROTATE:
            self._file, self._offset, self._stamp = (
                body[8:].decode(),
                int.from_bytes(body[:8], "little"),
                None,
            )
            return
        if kind in _BEGINNINGS:
            yield Beginning(place_of(self._file, end), events.commit_time(kind, body, when))
            yield from self._begin(kind, server, body)
        for inner, part in events.payload_events(body) if kind == events.PAYLOAD else [(kind, body)]:
            yield from self._decode(inner, part, flags)
        if not self._is_in_group and end > self._offset:
            self._offset = end
            self._tables.clear()
            yield Boundary(when or int(time.time()))

    def _packet(self) -> bytes:
        try:
            return next(self._packets)
        except StopIteration:
            raise ServerError(self._session.name, 0, "") from None
        except ServerError as error:
            raise self._lost(error.cause) if error.is_log_unreadable else error from None

    def _begin(self, kind: int, server: int, body: bytes) -> Iterator[Event]:
        self._is_in_group = True
        self._is_in_transaction = kind == events.MARIADB_GTID and not body[12] & _STANDALONE
        if kind in (events.ANONYMOUS_GTID, events.TAGGED_GTID):
            self._gtids = None
        if self._gtids is not None:
            self._gtids.add(server, body)
        if kind == events.MARIADB_GTID and body[12] & _PREPARED_XA:
            yield Statement("", "XA START")

    def _decode(self, kind: int, body: bytes, flags: int) -> Iterator[Event]:
        if kind == events.TABLE_MAP:
            self._tables[body[:6]] = TableMap.parsed(body)
        elif kind in events.ROW_EVENTS or kind == events.PARTIAL_UPDATE:
            yield events.parse_rows(kind, body, self._tables)
        elif kind in (events.XID, events.XA_PREPARE):
            self._is_in_group = False
        elif kind in _QUERIES:
            yield from self._statement(events.parse_query(kind, body, flags))
        elif kind == events.INCIDENT:
            self._is_in_group = False
            yield Gap()

    def _statement(self, statement: Statement) -> Iterator[Event]:
        sql = statement.sql
        # MySQL logs CREATE TABLE ... SELECT as a CREATE that ends in these words, and then the rows.
        self._is_in_transaction |= (
            sql == "BEGIN" or sql.startswith("XA START") or sql.endswith(" START TRANSACTION")
        )
        self._is_in_group = self._is_in_transaction and sql not in ("COMMIT", "ROLLBACK")
        if sql not in ("BEGIN", "COMMIT"):
            yield statement

    def _lost(self, why: str) -> StageError:
        return StageError(
            f"the binary log of Connection '{self._session.name}' cannot be read from {self._start.file}:"
            f"{self._start.offset}, so changes would be missed: {why}. If it was purged, run headrace reset "
            "to copy the tables again, and keep the log for longer",
            reason="LogPositionLost",
        )


def _has_tags(gtid: str) -> bool:
    return any(not part[:1].isdigit() for source in gtid.split(",") for part in source.split(":")[1:])
