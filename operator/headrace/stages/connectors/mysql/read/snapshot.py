"""Snapshots: one at a known place in the log, and the rows that one lacks since they are not yet committed.

NOW() is the start of a statement, and not of its transaction. So a row that commits late either belongs to a
statement that is still running, or is there already for a session that reads uncommitted rows. Looking for
both takes no right but SELECT.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

from pymysql.constants import ER

from headrace.plugin.context import OpenConnection
from headrace.stages.connectors.mysql.binlog.position import LogPosition, log_end, mariadb_position
from headrace.stages.connectors.mysql.catalog import Relation
from headrace.stages.connectors.mysql.columns import Column
from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.quoting import quote
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.database.read.ddl_watch import yielding_to_ddl
from headrace.stages.database.read.source import UNSEEN

# Writers queue behind a lock that is waiting, so it must not wait long.
_LOCK_WAIT_SECONDS = 5

_BUSY = """
    SELECT CONCAT(ID, '/', CRC32(INFO)), LOWER(LEFT(TRIM(INFO), 6)) FROM information_schema.PROCESSLIST
    WHERE COMMAND <> 'Sleep'
"""
_LOOKS = 3


def begin_snapshot(session: Session) -> None:
    session.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    session.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")


def watching_for_ddl(
    session: Session, connection: OpenConnection, name: str, relations: Sequence[str]
) -> AbstractContextManager[None]:
    """`relations` are the SQL of all that the snapshot has read, and so has locked."""
    own = int(session.value("SELECT CONNECTION_ID()"))

    def is_in_the_way() -> bool:
        with Session(connection) as other:
            state = other.value(f"SELECT state FROM information_schema.processlist WHERE id = {own}")
            if "lock" in (state or "").lower():
                return False
            # Only a privileged user sees who waits. Anyone can tell whether a new reader has to.
            other.run("SET lock_wait_timeout = 1")
            try:
                for each in relations:
                    other.run(f"SELECT 1 FROM {each} LIMIT 0")
            except ServerError as error:
                return error.code == ER.LOCK_WAIT_TIMEOUT
            return False

    def end() -> None:
        with Session(connection) as other:
            other.run(f"KILL {own}")

    return yielding_to_ddl(name, is_in_the_way, end)


def snapshot_groups(session: Session, tables: list[str]) -> list[list[str]]:
    """Which can share a snapshot. A lock on two tables could deadlock with a writer, and make it fail."""
    return [tables] if session.is_mariadb else [[each] for each in tables]


def begin_snapshot_in_log(
    session: Session, connection: OpenConnection, tables: Iterable[Relation]
) -> LogPosition:
    if session.is_mariadb:
        begin_snapshot(session)
        status: dict[str, str] = dict(session.run("SHOW STATUS LIKE 'Binlog_snapshot_%'"))
        return mariadb_position(
            session, status["Binlog_snapshot_file"], int(status["Binlog_snapshot_position"])
        )
    # MySQL logs a transaction before it shows it. Only a lock proves that none on these tables is in between.
    with Session(connection) as guard:
        guard.run(f"SET lock_wait_timeout = {_LOCK_WAIT_SECONDS}")
        guard.run("LOCK TABLES " + ", ".join(f"{each.sql} READ" for each in tables))
        begin_snapshot(session)
        return log_end(guard)


def running_statements(session: Session) -> set[str]:
    """Without the right PROCESS, other users' statements are only counted."""
    if session.value("SELECT @@global.read_only") not in (0, "OFF"):
        # A replica knows nothing of what is open on its source.
        return {UNSEEN}
    for _ in range(_LOOKS):
        ((_, count),) = session.run("SHOW GLOBAL STATUS LIKE 'Threads_running'")
        busy = session.run(_BUSY)
        writing = {name for name, verb in busy if name and verb != "select"}
        if int(count) <= len(busy):
            return writing
    return writing | {UNSEEN}


def lowest_uncommitted(
    session: Session, connection: OpenConnection, rows: str, key: Column, identity: Sequence[Column]
) -> bytes | None:
    """Compares the session's snapshot of `rows`, which is a FROM and a WHERE, with all that is written."""
    name = quote(key.name)
    parts = ", ".join(f"CAST({quote(each.name)} AS BINARY)" for each in (key, *identity))
    measures = f"COUNT(*), SUM(CRC32(CONCAT_WS(',', {parts})))"
    with Session(connection) as dirty:
        dirty.run("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
        if session.run(whole := f"SELECT {measures} FROM {rows}") == dirty.run(whole):
            return None
        by_key = f"SELECT {name}, {measures} FROM {rows} GROUP BY {name} ORDER BY {name}"
        committed = session.stream(by_key)
        lowest = _first_gain(committed, dirty.stream(by_key))
        # A result that is left unread would close the session.
        for _ in committed:
            pass
        return lowest


def _first_gain(
    committed: Iterator[list[bytes | None]], written: Iterator[list[bytes | None]]
) -> bytes | None:
    """Both have a key, a count and a checksum, in the order of the keys. Rows that are gone do not count."""
    for key, count, checksum in written:
        before = next((row for row in committed if row[0] == key), None)
        if before is None or (int(count or 0) >= int(before[1] or 0) and checksum != before[2]):
            return key
    return None
