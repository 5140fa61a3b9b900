"""What has been written and not yet committed. It takes no right but SELECT.

NOW() is the start of a statement, and not of its transaction. So a row that commits late either belongs to a
statement that is still running, or is there already for a session that reads uncommitted rows.
"""

from collections.abc import Iterator, Sequence

from headrace.plugin.context import OpenConnection
from headrace.stages.connectors.mysql.columns import Column
from headrace.stages.connectors.mysql.quoting import quote
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.database.source import UNSEEN

_BUSY = """
    SELECT CONCAT(ID, '/', CRC32(INFO)), LOWER(LEFT(TRIM(INFO), 6)) FROM information_schema.PROCESSLIST
    WHERE COMMAND <> 'Sleep'
"""
_LOOKS = 3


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
