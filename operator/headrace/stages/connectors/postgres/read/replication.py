"""The replication connection. It never holds up the server, however long the engine is held up itself.

A server that shuts down waits until each reader of its log has confirmed all of it, or has left. We confirm
only what is checkpointed, so we leave. A thread does that, since the engine may be waiting for a destination.
The server ends its ordinary sessions first, and the end of an idle one is the sign.
"""

import os
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import psycopg
from psycopg import pq

from headrace.api.errors import StageError
from headrace.plugin.context import Context
from headrace.stages.connectors.postgres.quoting import quote
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.connectors.postgres.slots import lsn_text

YEAR_2000 = 946_684_800
_BEAT_SECONDS = 1
# For an engine that is frozen or cut off. It is less than the minute that pg_ctl waits.
_TIMEOUT = "30s"


class Replication:
    def __init__(self, context: Context, connection: str, progress: Callable[[], tuple[int, int]]) -> None:
        """`progress` gives how far the log is read, and how far that is confirmed."""
        self._connect = partial(Session.of, context, connection)
        self._progress = progress
        self._session = Session.of(context, connection, replication=True)
        self._wire = self._session.driver.pgconn
        # libpq takes one thread at a time.
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def start(self, slot: str, publication: str, lsn: int) -> None:
        self._session.run(f"SET wal_sender_timeout = '{_TIMEOUT}'")
        names = quote(publication).replace("'", "''")
        options = f"proto_version '1', publication_names '{names}'"
        self._session.start_copy(f"START_REPLICATION SLOT {quote(slot)} LOGICAL {lsn_text(lsn)} ({options})")
        threading.Thread(target=self._watch, args=[self._connect()], name="replication", daemon=True).start()

    def messages(self, patience: float) -> Iterator[memoryview | None]:
        """Each until the stream ends, and None whenever `patience` seconds pass without one."""
        wire, readable = self._wire, select.poll()
        readable.register(wire.socket, select.POLLIN)
        take = wire.get_copy_data
        while True:
            with self._lock:
                buffered, (size, message) = [], take(1)
                while size > 0:
                    buffered.append(message)
                    size, message = take(1)
                result = wire.get_result() if size < 0 else None
            yield from buffered
            if result is not None and result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
            if size < 0:
                return
            if readable.poll(patience * 1000):
                with self._lock:
                    wire.consume_input()
            else:
                yield None

    def report(self) -> None:
        """The server answers with how far it has read, once it idles."""
        with self._lock:
            read, confirmed = self._progress()
            now = int((time.time() - YEAR_2000) * 1e6)
            self._session.send(struct.pack(">cQQQq?", b"r", read, confirmed, confirmed, now, False))

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._session.close()

    def _watch(self, idle: Session) -> None:
        try:
            while not self._closed.wait(_BEAT_SECONDS):
                self.report()
                if _has_ended(idle):
                    # Unless the server is shutting down, it takes a new one.
                    idle.close()
                    idle = self._connect()
        except (psycopg.Error, StageError):
            self._hang_up()
        finally:
            idle.close()

    def _hang_up(self) -> None:
        """Its reader then finds the connection lost."""
        with (
            self._lock,
            suppress(psycopg.Error, OSError),
            socket.socket(fileno=os.dup(self._wire.socket)) as line,
        ):
            line.shutdown(socket.SHUT_RDWR)


def _has_ended(idle: Session) -> bool:
    try:
        # The first read takes the server's last words, and the second finds the end.
        idle.driver.pgconn.consume_input()
        idle.driver.pgconn.consume_input()
    except psycopg.OperationalError:
        return True
    return False
