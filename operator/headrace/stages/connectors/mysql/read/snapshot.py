"""A view of the tables as they were at one known place in the log."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager

from pymysql.constants import ER

from headrace.plugin.context import OpenConnection
from headrace.stages.connectors.mysql.binlog.position import LogPosition, log_end, mariadb_position
from headrace.stages.connectors.mysql.catalog import Relation
from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.database.giving_way import giving_way

# Writers queue behind a lock that is waiting, so it must not wait long.
_LOCK_WAIT_SECONDS = 5


def begin_snapshot(session: Session) -> None:
    session.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    session.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")


def giving_way_to_ddl(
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

    return giving_way(name, is_in_the_way, end)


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
