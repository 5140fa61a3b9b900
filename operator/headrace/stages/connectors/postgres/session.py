"""One connection to PostgreSQL, and its errors in words that quote no row.

Each session is set up so that a value has one text, whatever the server's settings, and comes back exactly.
The server's own messages can quote a row, so most are replaced by their kind and their column.
"""

import re
import select
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg import pq

from headrace.api.errors import StageError
from headrace.api.model import seconds
from headrace.plugin.context import Context, OpenConnection
from headrace.plugin.tls import implied_tls_advice, system_authorities
from headrace.stages.connectors.postgres.config import Postgres
from headrace.stages.connectors.postgres.money import CENTS, Currency
from headrace.stages.database.write.segment import short_hash

_OLDEST_VERSION = 130000
_SETTINGS = """
    SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'postgres';
    SET extra_float_digits = 3; SET standard_conforming_strings = on; SET jit = off;
    SET bytea_output = 'hex'; SET client_min_messages = error; SET exit_on_error = off;
    SET array_nulls = on; SET xmloption = content; SET quote_all_identifiers = off;
    SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 60; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 6
"""
# Each limit, and the version that brought it. A copy takes as long as it takes, and back-pressure can keep a
# session idle for any time. `lock_timeout` stays, as it spares those who would queue behind us.
_TIME_LIMITS = {
    "statement_timeout": 0,
    "transaction_timeout": 170000,
    "idle_in_transaction_session_timeout": 0,
    "idle_session_timeout": 140000,
}
# A peer under the same assignment may have a lower epoch, and is no predecessor.
_EVICT = r"""
    SELECT pg_terminate_backend(pid)
    FROM pg_stat_activity, regexp_match(application_name, '^headrace (\w+) (\d+)/(\d+) (\d+)$') AS name
    WHERE usename = session_user AND name[1] = %s AND name[4]::bigint < %s
      AND (name[2]::int = %s OR name[3]::int <> %s)
"""

# SQLSTATE classes whose messages speak only of connections, objects, rights and resources.
_QUOTES_NO_ROW = ("08", "0A", "25", "28", "2B", "3D", "3F", "40", "42", "53", "55", "57", "58")
# Data errors, broken constraints, values beyond a limit, and what a trigger raises.
_BLAMES_THE_ROW = ("22", "23", "54", "P0")


class Session:
    def __init__(
        self, connection: OpenConnection, name: str = "headrace", *, replication: bool = False
    ) -> None:
        self.connection = connection
        self.driver = _connect(connection, name, replication)
        with explaining(f"set up a session of Connection '{connection.name}'"):
            version = self.driver.info.server_version
            self._limits = [name for name, since in _TIME_LIMITS.items() if version >= since]
            self.run("".join(f"SET {name} = 0; " for name in self._limits) + _SETTINGS)
            self.currency = Currency.of(self.value("SELECT 1::money::text"))
            if self.currency.scale == CENTS:
                self.run("SET lc_monetary = 'C'")

    @classmethod
    def of(cls, context: Context, connection: str, *, replication: bool = False) -> "Session":
        """An engine's session. It ends those of the engines before it, which may be frozen and hold locks."""
        writer, job = context.writer, short_hash(context.writer.checkpoint_id)
        name = f"headrace {job} {writer.instance}/{writer.instances} {writer.epoch}"
        session = cls(context.connections[connection], name, replication=replication)
        if not replication:
            with explaining("end the sessions of earlier engines"):
                session.rows(_EVICT, job, writer.epoch, writer.instance, writer.instances)
        return session

    def keep_time_limits(self) -> None:
        """For a user's statements, which the server may limit as it does anyone's."""
        self.run("; ".join(f"RESET {name}" for name in self._limits if name != "idle_session_timeout"))

    def run(self, statements: str) -> None:
        self.driver.execute(statements.encode())

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        """With values, each `%s` takes one; such a query must hold no name of the user's."""
        return self.driver.execute(query.encode(), values or None).fetchall()

    def value(self, query: str, *values: object) -> Any:
        rows = self.rows(query, *values)
        return rows[0][0] if rows else None

    def raw(self, query: str) -> pq.abc.PGresult:
        """The result with its values as the server spelt them."""
        result = self.driver.execute(query.encode()).pgresult
        assert result is not None
        return result

    def start_copy(self, statement: str) -> None:
        """For COPY TO STDOUT and START_REPLICATION, whose messages `receive` then gives."""
        self._raise_from(self.driver.pgconn.exec_(statement.encode()))

    def receive(self, patience: float) -> Iterator[memoryview | None]:
        """Each message until the copy ends, and None whenever `patience` seconds pass without one."""
        wire = self.driver.pgconn
        take, readable = wire.get_copy_data, select.poll()
        readable.register(wire.socket, select.POLLIN)
        while True:
            size, message = take(1)
            if size > 0:
                yield message
            elif size < 0:
                break
            elif readable.poll(patience * 1000):
                wire.consume_input()
            else:
                yield None
        while (result := wire.get_result()) is not None and result.status != pq.ExecStatus.COPY_IN:
            self._raise_from(result)

    def send(self, message: bytes) -> None:
        self.driver.pgconn.put_copy_data(message)
        self.driver.pgconn.flush()

    def copy_in(self, table: str, columns: str, lines: memoryview) -> None:
        statement = f"COPY {table} ({columns}) FROM STDIN"
        with self.driver.cursor().copy(statement.encode()) as copy:
            copy.write(lines)

    def close(self) -> None:
        self.driver.close()

    @staticmethod
    def _raise_from(result: pq.abc.PGresult) -> None:
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)


def _connect(connection: OpenConnection, name: str, replication: bool) -> psycopg.Connection[Any]:
    config = connection.config
    assert isinstance(config, Postgres)
    place = f"{config.address()}/{config.database} (Connection '{connection.name}')"
    try:
        with tempfile.TemporaryDirectory(prefix="headrace-") as folder:
            options = _options(config, connection, Path(folder)) | {"application_name": name}
            options |= {"replication": "database"} if replication else {}
            text = psycopg.conninfo.make_conninfo(**options)
            driver = psycopg.connect(text, autocommit=True, prepare_threshold=None)
    except psycopg.Error as error:
        reason = connection.concealed(cause(error)).rpartition("failed: ")[2].removeprefix("FATAL: ")
        is_implied = config.ssl_mode_with(connection.secrets) != "prefer" and not config.ssl_mode
        if is_implied and not config.ca_certificate and ("SSL" in reason or "certificate" in reason):
            reason = f"{reason}. {implied_tls_advice('sslMode: disable')}"
        raise StageError(
            f"cannot connect to {place}: {reason}", reason="ConnectFailed", retryable=True
        ) from None
    if driver.info.server_version < _OLDEST_VERSION:
        driver.close()
        raise StageError(f"{place} is older than PostgreSQL 13", reason="ServerTooOld")
    return driver


def _options(config: Postgres, connection: OpenConnection, folder: Path) -> dict[str, Any]:
    """The Connection says everything: libpq is to find no password or certificate in a home folder."""
    pems = {
        "sslrootcert": config.ca_certificate,
        "sslcert": connection.secret("clientCertificate"),
        "sslkey": connection.secret("clientKey"),
    }
    files = {option: str(folder / option) for option in (*pems, "passfile")}
    for option, pem in pems.items():
        if pem:
            Path(files[option]).touch(0o600)
            Path(files[option]).write_text(pem)
    mode = config.ssl_mode_with(connection.secrets)
    if mode.startswith("verify") and not config.ca_certificate:
        files["sslrootcert"] = system_authorities() or "system"
    return files | {
        "host": config.host,
        "port": config.port,
        "dbname": config.database,
        "user": config.user,
        "password": (connection.secret("password") or "").rstrip("\r\n"),
        "sslmode": mode,
        "gssencmode": "disable",
        "client_encoding": "UTF8",
        "connect_timeout": max(2, round(seconds(config.connect_timeout))),
        "keepalives_idle": 30,
        "keepalives_interval": 10,
        "keepalives_count": 6,
    }


def blames_the_row(error: psycopg.Error) -> bool:
    return (error.sqlstate or "").startswith(_BLAMES_THE_ROW)


def cause(error: psycopg.Error, columns: Iterable[str] = ()) -> str:
    if error.sqlstate is None:
        return " ".join(str(error).partition("\n")[0].split())
    if "max_locks_per_transaction" in (error.diag.message_hint or ""):
        return "the server has no room for a lock on each table. Raise its max_locks_per_transaction"
    if error.sqlstate.startswith(_QUOTES_NO_ROW):
        return f"{error.diag.message_primary} (SQLSTATE {error.sqlstate})"
    return discreet_cause(error, columns)


def discreet_cause(error: psycopg.Error, columns: Iterable[str] = ()) -> str:
    """Only the kind of error, and the column or constraint."""
    diag = error.diag
    kind = re.sub(r"(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
    copying = re.search(r"^COPY \w+, line \d+, column (.*)", diag.context or "", re.MULTILINE)
    named = (name for name in columns if copying and copying[1].startswith(f"{name}: "))
    if column := diag.column_name or next(named, None):
        kind += f" in the column '{column}'"
    elif diag.constraint_name:
        kind += f" of '{diag.constraint_name}'"
    return f"{kind} (SQLSTATE {error.sqlstate})"


@contextmanager
def explaining(action: str) -> Iterator[None]:
    """Whatever the database refuses, its owner may mend, so trying again can always help."""
    try:
        yield
    except psycopg.Error as error:
        raise StageError(f"cannot {action}: {cause(error)}", reason=_reason(error), retryable=True) from None


def _reason(error: psycopg.Error) -> str:
    if error.sqlstate is None:
        return "ConnectFailed" if isinstance(error, psycopg.OperationalError) else "DatabaseFailed"
    # A broken connection, or a server that shuts down or starts up.
    return "ConnectFailed" if error.sqlstate.startswith(("08", "57P0")) else "DatabaseFailed"
