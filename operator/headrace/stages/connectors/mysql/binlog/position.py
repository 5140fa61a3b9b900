"""Places in the log, by file or by GTID in the notation of either server, and the settings that it needs."""

import struct
import uuid
from collections.abc import Iterable

from headrace.api.errors import StageError
from headrace.api.model import Model
from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.quoting import literal
from headrace.stages.connectors.mysql.session import Row, Session

_SETTINGS = {
    "log_bin": "ON",
    "binlog_format": "ROW",
    "binlog_row_image": "FULL",
    # Names and types then come with the rows, as they were at the time, whatever DDL has happened since.
    "binlog_row_metadata": "FULL",
}
# Without this a replica logs nothing of what it applies. The second name is the older.
_RELAYING = ("log_replica_updates", "log_slave_updates")
_SYNTAX_ERROR = 1064


class LogPosition(Model):
    file: str
    offset: int
    # The transactions up to here. None if the server does not number them.
    gtid: str | None = None
    # Which server began the file, and when. A name alone recurs on other servers, and after a reset.
    stamp: str | None = None

    def continues(self, earlier: "LogPosition") -> bool:
        """Whether it is in the same server's log, and in no earlier file."""
        servers = {each.stamp.partition("@")[0] for each in (self, earlier) if each.stamp}
        return len(servers) < 2 and order(self.file, 0) >= order(earlier.file, 0)


def order(file: str, offset: int) -> tuple[int, int]:
    return int(file.rpartition(".")[2] or 0), offset


def place_of(file: str, offset: int) -> int:
    """One number with the same order."""
    return order(file, offset)[0] * 10**10 + offset


def require_row_log(session: Session, *, gtid: bool = False) -> None:
    wanted = _SETTINGS | ({"gtid_mode": "ON"} if gtid and not session.is_mariadb else {})
    actual = session.variables(*wanted, *_RELAYING, "binlog_row_value_options")
    wrong = [f"{name}={value}" for name, value in wanted.items() if actual.get(name) != value]
    wrong += ["binlog_row_value_options=''"] if actual.get("binlog_row_value_options") else []
    if _may_be_replica(session):
        wrong += [f"{name}=ON" for name in _RELAYING if actual.get(name) == "OFF"][:1]
    if wrong:
        message = f"LogBased needs {', '.join(wrong)} on the server of Connection '{session.name}'"
        raise StageError(message, reason="LogNotAvailable", retryable=True)


def require_in_log(session: Session, schemas: Iterable[str]) -> None:
    only, ignored = (set(filter(None, names.split(","))) for names in _status(session)[2:4])
    for schema in schemas:
        if schema not in only if only else schema in ignored:
            option = "binlog-do-db" if only else "binlog-ignore-db"
            message = f"LogBased cannot read {schema}, which the server's {option} keeps out of the log"
            raise StageError(message, reason="LogNotAvailable", retryable=True)


def log_end(session: Session) -> LogPosition:
    file, offset, *_, executed = _status(session)
    is_numbered = not session.is_mariadb and session.value("SELECT @@gtid_mode") == "ON"
    return LogPosition(file=file, offset=offset, gtid=executed.replace("\n", "") if is_numbered else None)


def mariadb_position(session: Session, file: str, offset: int) -> LogPosition:
    """With its GTID, for which the server has to read the file."""
    return LogPosition(
        file=file, offset=offset, gtid=session.value(f"SELECT BINLOG_GTID_POS({literal(file)}, {offset})")
    )


def _status(session: Session) -> Row:
    """The file, its size, which schemas are logged and which are not, and in MySQL the GTIDs."""
    try:
        return session.run("SHOW MASTER STATUS" if session.is_mariadb else "SHOW BINARY LOG STATUS")[0]
    except ServerError as error:
        if error.code != _SYNTAX_ERROR:
            raise
        return session.run("SHOW MASTER STATUS")[0]


def _may_be_replica(session: Session) -> bool:
    """MySQL tells only those with more rights. But it logs what it replicates unless told not to."""
    if not session.is_mariadb:
        return True
    return bool(session.run("SHOW GLOBAL STATUS LIKE 'Slaves_running'")[0][1] != "0")


class MariaDbGtids:
    """The last transaction of each domain."""

    def __init__(self, text: str) -> None:
        self._last = {each.partition("-")[0]: each for each in text.split(",") if each}

    def add(self, server: int, body: bytes) -> None:
        sequence, domain = struct.unpack_from("<QI", body)
        self._last[str(domain)] = f"{domain}-{server}-{sequence}"

    def __str__(self) -> str:
        return ",".join(self._last.values())


class MySqlGtids:
    """For each server, the runs of its transactions, each as its first and its last."""

    def __init__(self, text: str) -> None:
        self._runs: dict[bytes, list[list[int]]] = {}
        for source, *runs in (each.split(":") for each in text.split(",") if each):
            ends = (run.split("-") for run in runs)
            self._runs[uuid.UUID(source).bytes] = [[int(each[0]), int(each[-1])] for each in ends]

    def add(self, _server: int, body: bytes) -> None:
        source, number = struct.unpack_from("<16sQ", body, 1)
        merged: list[list[int]] = []
        for first, last in sorted([*self._runs.get(source, ()), [number, number]]):
            if merged and first <= merged[-1][1] + 1:
                merged[-1][1] = max(merged[-1][1], last)
            else:
                merged.append([first, last])
        self._runs[source] = merged

    def encoded(self) -> bytes:
        data = struct.pack("<Q", len(self._runs))
        for source, runs in self._runs.items():
            data += struct.pack("<16sQ", source, len(runs))
            data += b"".join(struct.pack("<QQ", first, last + 1) for first, last in runs)
        return data

    def __str__(self) -> str:
        return ",".join(
            ":".join([str(uuid.UUID(bytes=source)), *(f"{first}-{last}" for first, last in runs)])
            for source, runs in self._runs.items()
        )
