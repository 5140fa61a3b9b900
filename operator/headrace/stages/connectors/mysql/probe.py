"""Answers `headrace check` and `headrace discover`."""

from collections.abc import Iterator

from headrace.api.errors import StageError
from headrace.plugin.context import OpenConnection
from headrace.plugin.probe import Check, Found, FoundColumn
from headrace.stages.connectors.mysql.binlog.position import log_end, require_row_log
from headrace.stages.connectors.mysql.binlog.stream import Stream
from headrace.stages.connectors.mysql.catalog import OWN_PREFIX, Described, Listed, describe, list_tables
from headrace.stages.connectors.mysql.read.source import can_be_replication_key
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.database.read_options import matches


def check(connection: OpenConnection) -> Iterator[Check]:
    with Session(connection) as session:
        yield Check(name="connect", detail=f"{session.version}, as {session.config.user}")
        cipher = session.run("SHOW SESSION STATUS LIKE 'Ssl_cipher'")[0][1]
        yield Check(name="tls", detail=cipher or "not in use")
        problem = _log_problem(connection, session)
        yield Check(name="LogBased", result="Limited" if problem else "Passed", detail=problem or "")
        yield _check_writing(session.variables("read_only", "local_infile"))


def discover(connection: OpenConnection, pattern: str) -> Iterator[Found]:
    with Session(connection) as session:
        has_log = _log_problem(connection, session) is None
        for name, listed in sorted(list_tables(session, sizes=True).items()):
            if matches(pattern, name) and not listed.relation.table.startswith(OWN_PREFIX):
                yield _found(listed, describe(session, listed.relation), has_log)


def _log_problem(connection: OpenConnection, session: Session) -> str | None:
    try:
        require_row_log(session)
        Stream(connection, log_end(session)).close()
    except StageError as error:
        return str(error)
    return None


def _check_writing(settings: dict[str, str]) -> Check:
    if settings["read_only"] != "OFF":
        return Check(name="write", result="Limited", detail="the server is read-only")
    slower = "local_infile is off, so rows are loaded by INSERT, which is slower"
    return Check(name="write", detail=slower if settings["local_infile"] == "OFF" else "")


def _found(listed: Listed, table: Described, has_log: bool) -> Found:
    works = {
        "FullTable": True,
        "Incremental": any(map(can_be_replication_key, table.columns)),
        "LogBased": has_log and listed.kind == "BASE TABLE" and bool(table.primary_key),
    }
    return Found(
        name=listed.relation.name,
        kind="view" if "VIEW" in listed.kind else "table",
        columns=[
            FoundColumn(name=each.name, type=each.type, nullable=each.name not in table.required)
            for each in table.columns
        ],
        keys=list(table.primary_key),
        rows=listed.rows,
        bytes=listed.bytes,
        methods=[method for method, does in works.items() if does],
    )
