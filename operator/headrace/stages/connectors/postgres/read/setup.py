"""Makes and checks the slot that LogBased reads through."""

import re

from headrace.api.errors import StageError
from headrace.plugin.context import Context
from headrace.stages.connectors.postgres import slots
from headrace.stages.connectors.postgres.catalog import Relation
from headrace.stages.connectors.postgres.names import slot_mark
from headrace.stages.connectors.postgres.read.publication import START_OVER, Publication
from headrace.stages.connectors.postgres.session import Session

_FIRST_WITH_FAILOVER = 170000
_WRITERS = """
    SELECT DISTINCT virtualtransaction FROM pg_locks
    WHERE granted AND mode = 'RowExclusiveLock'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND relation IN (SELECT %s::oid UNION SELECT relid FROM pg_partition_tree(%s::oid::regclass))
"""


def drop_earlier_slots(session: Session, context: Context, keep: str | None) -> None:
    """Those of this stage that no checkpoint names: after a reset, or a crash just after making one."""
    for name in slots.own_names(session) - {keep}:
        found = re.search(rf"_{slot_mark(context)}_(\d+)$", name)
        if found and int(found[1]) < context.writer.epoch:
            slots.drop_slot(session, name)


def require_logical_log(session: Session) -> None:
    if session.value("SHOW wal_level") != "logical":
        message = "LogBased needs wal_level = logical; set that, and restart the server"
        raise StageError(message, reason="LogUnavailable", retryable=True)


def create_slot(session: Session, name: str, publication: Publication, *, own: bool) -> int:
    """The publication comes first: the log is read with the catalog as it was at the time."""
    require_logical_log(session)
    if own:
        publication.create()
    publication.require()
    created = session.value("SELECT lsn::text FROM pg_create_logical_replication_slot(%s, 'pgoutput')", name)
    return slots.lsn_number(created)


def require_slot(session: Session, name: str, lsn: int) -> None:
    slot = slots.released(session, name)
    if slot is None:
        problem = "no longer exists"
    elif slot.lost:
        problem = "has lost the WAL that it kept (see max_slot_wal_keep_size)"
    elif (slot.confirmed or 0) > lsn:
        problem = "was moved past this Job's checkpoint by something else"
    elif lsn > slots.lsn_number(session.value("SELECT pg_current_wal_insert_lsn()::text")):
        problem = "is on a server whose log ends before this Job's checkpoint"
    else:
        return
    raise StageError(
        f"the replication slot {name} {problem}, so changes are missing. {START_OVER}", reason="SlotLost"
    )


def require_history(replication: Session, timeline: int, earlier: int, lsn: int) -> None:
    """A standby that was promoted must have had all that was read, on the `earlier` timeline up to `lsn`."""
    history = replication.raw(f"TIMELINE_HISTORY {timeline}").get_value(0, 1) if timeline > 1 else None
    ends = dict(re.findall(r"^(\d+)\s+(\S+)", (history or b"").decode(errors="replace"), re.MULTILINE))
    if lsn > slots.lsn_number(ends.get(str(earlier), "0/0")):
        raise StageError(
            "the server was promoted or restored without the last changes that this Job has read. "
            f"{START_OVER}. With synchronized_standby_slots, no Job gets ahead of a standby",
            reason="SlotLost",
        )


def lacks_failover(session: Session, name: str) -> bool:
    """Standbys keep a copy only of the slots that have it."""
    lacks = "SELECT NOT failover FROM pg_replication_slots WHERE slot_name = %s"
    return session.driver.info.server_version >= _FIRST_WITH_FAILOVER and bool(session.value(lacks, name))


def outwait_writers(session: Session, table: Relation, context: Context) -> bool:
    """Waits for the transactions that are writing the table now, without holding any up. False if stopped.

    What they wrote before the table was published is not in the log, so the snapshot must have it.
    """
    writers = set(session.rows(_WRITERS, table.oid, table.oid))
    while writers:
        if context.stopping.wait(0.05):
            return False
        writers &= set(session.rows(_WRITERS, table.oid, table.oid))
    return True
