"""Which transactions are open, and which rows a snapshot lacked. Any role may ask all of this."""

from itertools import accumulate, pairwise

from headrace.api.model import Json
from headrace.plugin.context import Context
from headrace.stages.connectors.postgres.catalog import Relation, Table
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.database.read.source import PREPARED, UNSEEN

# A transaction has its now() and this lock from its start, but an xid only from its first write.
# Autovacuum has no user.
_OPEN = """
    SELECT virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'virtualxid' AND virtualxid = virtualtransaction AND pid <> pg_backend_pid()
      AND datname = current_database() AND usesysid IS NOT NULL
"""
_PREPARED = "SELECT transaction::text FROM pg_prepared_xacts WHERE database = current_database()"
_SNAPSHOT = """
    SELECT pg_snapshot_xmin(taken)::text::bigint, pg_snapshot_xmax(taken)::text::bigint
    FROM pg_current_snapshot() taken
"""
_DESCENDANTS = """
    WITH RECURSIVE tree(oid) AS (
        SELECT %s::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = oid)
    SELECT oid FROM tree WHERE oid <> %s::oid ORDER BY 1
"""
_XIDS = 2**32

_WRITERS = """
    SELECT DISTINCT virtualtransaction FROM pg_locks
    WHERE granted AND mode = 'RowExclusiveLock'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND relation IN (SELECT %s::oid UNION SELECT relid FROM pg_partition_tree(%s::oid::regclass))
"""


def open_transactions(session: Session) -> set[str]:
    if session.value("SELECT pg_is_in_recovery()"):
        return {UNSEEN}
    # In this order, one that is prepared meanwhile is in one list or both.
    running = {name for (name,) in session.rows(_OPEN)}
    return running | {PREPARED + xid for (xid,) in session.rows(_PREPARED)}


def descendants(session: Session, table: Table) -> list[int]:
    """Its partitions, or the tables that inherit from it."""
    oid, has_any = table.relation.oid, table.relation.kind == "p" or table.has_children
    return [each for (each,) in session.rows(_DESCENDANTS, oid, oid)] if has_any else []


def versions(session: Session, table: Table, condition: str) -> Json:
    """The oldest running xid, and the later ones whose rows the snapshot has.

    The snapshot's own list of running xids would not do: it lacks subtransactions, and is empty on a standby.
    """
    ((oldest, limit),) = session.rows(_SNAPSHOT)
    distance, seen = _distance_from(oldest), []
    if oldest < limit:
        rows = f"{table.relation.quoted} WHERE ({condition}) AND {distance} < {limit - oldest}"
        seen = [each for (each,) in session.rows(f"SELECT DISTINCT {distance} FROM {rows} ORDER BY 1")]
    return {
        "table": [table.relation.oid, table.file, table.definition],
        "parts": descendants(session, table),
        "oldest": oldest,
        # Steps compress well.
        "seen": [later - earlier for earlier, later in pairwise([0, *seen])],
    }


def written_since(session: Session, table: Table, versions: Json) -> str | None:
    ((_, limit),) = session.rows(_SNAPSHOT)
    oid, file, definition = versions["table"]
    # ALTER TABLE gives each row that it rewrites a new xid, and a restored dump has others altogether.
    is_rewritten = oid != table.relation.oid or (file != table.file and definition != table.definition)
    if is_rewritten or not 0 <= (span := limit - versions["oldest"]) < _XIDS // 2:
        return None
    distance, seen = _distance_from(versions["oldest"]), ",".join(map(str, accumulate(versions["seen"])))
    written = f"{distance} < {span} AND {distance} NOT IN (SELECT unnest('{{{seen}}}'::bigint[]))"
    # A table that is attached brings rows of any age.
    now = descendants(session, table)
    attached = ", ".join(f"{each}::oid" for each in sorted({*now} - {*versions.get("parts", now)}))
    return f"({written} OR tableoid IN ({attached}))" if attached else written


def _distance_from(xid: int) -> str:
    """A row has only the low 32 bits of its xid, which wrap around."""
    return f"((xmin::text::bigint - {xid}) & {_XIDS - 1})"


def wait_for_writers(session: Session, table: Relation, context: Context) -> bool:
    """Waits for the transactions that are writing the table now, without holding any up. False if stopped.

    What they wrote before the table was published is not in the log, so the snapshot must have it.
    """
    writers = set(session.rows(_WRITERS, table.oid, table.oid))
    while writers:
        if context.stopping.wait(0.05):
            return False
        writers &= set(session.rows(_WRITERS, table.oid, table.oid))
    return True
