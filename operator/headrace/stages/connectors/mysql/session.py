"""One connection to the server. Nothing else touches the driver, and no error of the driver gets past it."""

import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self

import pymysql
from pymysql.constants import CLIENT, COMMAND
from pymysql.protocol import OKPacketWrapper

from headrace.api.model import seconds
from headrace.plugin.context import OpenConnection
from headrace.plugin.tls import client_context
from headrace.stages.connectors.mysql.config import MySql
from headrace.stages.connectors.mysql.errors import ServerError

_YEAR = 365 * 86400
_SETTINGS = {
    "time_zone": "'+00:00'",
    "autocommit": 1,
    "completion_type": "'NO_CHAIN'",
    "sql_quote_show_create": 1,
    "sql_auto_is_null": 0,
    # It would cut a table short without a word.
    "sql_select_limit": 2**64 - 1,
    # Back-pressure can keep a result unread, or a session idle, for any time.
    "net_read_timeout": _YEAR,
    "net_write_timeout": _YEAR,
    "wait_timeout": _YEAR,
}
# These lift what a server sets against careless statements. A copy is large and long on purpose.
_WITHOUT_LIMITS = {"sql_big_selects": 1, "sql_safe_updates": 0}
_TIME_LIMITS = {
    "mysql": ["max_execution_time"],
    "mariadb": [
        "max_statement_time",
        "idle_transaction_timeout",
        "idle_readonly_transaction_timeout",
        "idle_write_transaction_timeout",
    ],
}
# The modes that change values, or the meaning of our own conditions. The rest are the dialect of users' SQL.
_UNWANTED_MODES = {"PAD_CHAR_TO_FULL_LENGTH", "EMPTY_STRING_IS_NULL", "HIGH_NOT_PRECEDENCE"}
_PACKET_BYTES = 2**16
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}

Row = tuple[Any, ...]


class _Driver(pymysql.Connection):
    def _create_ssl_ctx(self, given: object) -> ssl.SSLContext:
        """For TLS that it does not verify, the driver would read all the system's authorities each time."""
        if isinstance(given, ssl.SSLContext):
            return given
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


class Session:
    def __init__(self, connection: OpenConnection, *, scripts: bool = False) -> None:
        """With `scripts`, for a user's statements: a call may hold several, and the server's limits hold."""
        config = connection.config
        assert isinstance(config, MySql)
        self.config = config
        self.name = connection.name
        timeout = max(1, round(seconds(config.connect_timeout)))
        self._driver: Any

        def explained(text: str) -> str:
            return connection.concealed(text) + (
                config.tls_advice(connection.secrets) if "SSL" in text else ""
            )

        with self._translating(explained):
            self._driver = _Driver(
                host=config.host,
                port=config.port,
                user=config.user,
                password=(connection.secret("password") or "").rstrip("\r\n").encode(),
                database=config.database,
                ssl=client_context(config, connection.secret)
                if config.uses_tls(connection.secrets)
                else None,
                connect_timeout=timeout,
                read_timeout=timeout,
                autocommit=True,
                program_name="headrace",
                # The flag without the driver's `local_infile`, so that no server can make it open a file.
                client_flag=CLIENT.LOCAL_FILES | (CLIENT.MULTI_STATEMENTS if scripts else 0),
            )
        # Only the greeting has a time limit. A server that vanishes later is noticed by TCP.
        self._driver._read_timeout = None
        for option, value in _KEEP_ALIVE.items():
            if hasattr(socket, option):
                self._driver._sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        self._set(_SETTINGS)
        self.version: str = self.value("SELECT VERSION()")
        self.is_mariadb = "mariadb" in self.version.lower()
        if not scripts:
            limits = _TIME_LIMITS["mariadb" if self.is_mariadb else "mysql"]
            modes = ",".join(set(self.value("SELECT @@sql_mode").split(",")) - _UNWANTED_MODES)
            self._set(_WITHOUT_LIMITS | dict.fromkeys(limits, 0) | {"sql_mode": f"'{modes}'"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, sql: str | bytes) -> list[Row]:
        with self._translating(), self._driver.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())

    def value(self, sql: str) -> Any:
        rows = self.run(sql)
        return rows[0][0] if rows else None

    def refusal(self, sql: str | bytes) -> str | None:
        """Runs it, and says why if it failed for a reason that one row can cause."""
        try:
            self.run(sql)
        except ServerError as error:
            if not error.is_of_a_row:
                raise
            return error.cause
        return None

    def variables(self, *names: str) -> dict[str, str]:
        """Those of the global variables that this server has."""
        among = ", ".join(f"'{name}'" for name in names)
        return dict(self.run(f"SHOW GLOBAL VARIABLES WHERE Variable_name IN ({among})"))

    def fields(self, query: str) -> list[Any]:
        """The protocol's description of each column of a result."""
        with self._translating():
            self._driver.query(query)
        return list(self._driver._result.fields)

    def stream(self, query: str) -> Iterator[list[bytes | None]]:
        """Rows as the server spells them, unbuffered. Leaving early closes the session."""
        with self._translating():
            self._driver.query(query, unbuffered=True)
            # We read the rows ourselves, or the driver would fetch all that are left when it is dropped.
            self._driver._result.unbuffered_active = False
            try:
                while not (packet := self._driver._read_packet()).is_eof_packet():
                    yield _values(packet.get_all_data())
            except GeneratorExit:
                self.close()
                raise

    def load(self, statement: str, data: memoryview) -> int:
        """Runs LOAD DATA LOCAL with this data, whatever file the server asks for. Counts the warnings."""
        with self._translating():
            self._driver._execute_command(COMMAND.COM_QUERY, statement)
            if (answer := self._driver._read_packet()).is_load_local_packet():
                for start in range(0, len(data), _PACKET_BYTES):
                    self._driver.write_packet(bytes(data[start : start + _PACKET_BYTES]))
                self._driver.write_packet(b"")
                answer = self._driver._read_packet()
            return int(OKPacketWrapper(answer).warning_count)

    def packets(self, command: int, request: bytes) -> Iterator[bytes]:
        """What the server sends in answer to a command, until it says that there is no more."""
        with self._translating():
            self._driver._execute_command(command, request)
            while not (packet := self._driver._read_packet()).is_eof_packet():
                yield packet.get_all_data()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run("START TRANSACTION")
        try:
            yield
        except Exception:
            with suppress(ServerError):
                self.run("ROLLBACK")
            raise
        self.run("COMMIT")

    @contextmanager
    def ended_if_idle(self, seconds: int) -> Iterator[None]:
        """Meanwhile the server ends the session, and frees its locks, if it hears nothing for that long."""
        self.run(f"SET wait_timeout = {seconds}")
        try:
            yield
        finally:
            with suppress(ServerError):
                self.run(f"SET wait_timeout = {_YEAR}")

    def close(self) -> None:
        with suppress(pymysql.Error):
            self._driver.close()

    def _set(self, values: Mapping[str, object]) -> None:
        self.run("SET " + ", ".join(f"{name} = {value}" for name, value in values.items()))

    @contextmanager
    def _translating(self, conceal: Callable[[str], str] = str) -> Iterator[None]:
        try:
            yield
        except pymysql.Error as error:
            raise ServerError.of(self.name, error, conceal) from None


def counted(data: bytes, at: int) -> tuple[int, int]:
    """The protocol's integer of variable length, and where it ends."""
    first = data[at]
    if first < 251:
        return first, at + 1
    end = at + {252: 3, 253: 4, 254: 9}[first]
    return int.from_bytes(data[at + 1 : end], "little"), end


def _values(row: bytes) -> list[bytes | None]:
    values: list[bytes | None] = []
    at, end = 0, len(row)
    while at < end:
        size = row[at]
        at += 1
        if size == 251:
            values.append(None)
            continue
        if size > 251:
            size, at = counted(row, at - 1)
        values.append(row[at : at + size])
        at += size
    return values
