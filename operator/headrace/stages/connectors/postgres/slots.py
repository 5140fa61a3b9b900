"""The replication slots that Jobs keep, each with the publication of the same name."""

import re
import time
from dataclasses import dataclass

from headrace.api.errors import StageError
from headrace.api.model import Model
from headrace.plugin.context import Context
from headrace.stages.connectors.postgres.quoting import quote
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.database.write.segment import short_hash

_PATIENCE = 15
_SLOTS = """
    SELECT slot_name, active, wal_status = 'lost', (confirmed_flush_lsn - '0/0')::bigint,
           (pg_current_wal_lsn() - restart_lsn)::bigint
    FROM pg_replication_slots WHERE database = current_database() AND starts_with(slot_name, %s) ORDER BY 1
"""

OWN_PREFIX = "headrace_"


class Slot(Model):
    name: str
    active: bool
    # The server has removed WAL that it needs.
    lost: bool | None
    confirmed: int | None
    retained_bytes: int | None

    @property
    def retention(self) -> str:
        return "is lost" if self.lost else f"retains {(self.retained_bytes or 0) / 2**20:,.1f} MiB of WAL"


@dataclass(frozen=True)
class LogEnd:
    """Where the log ended at one moment. Only what is flushed can be read from it."""

    lsn: int
    deadline: float

    @classmethod
    def now(cls, session: Session) -> "LogEnd":
        # A commit with synchronous_commit off is flushed within three rounds of the WAL writer.
        ((lsn, delay_ms),) = session.rows(
            "SELECT pg_current_wal_insert_lsn()::text, setting::int "
            "FROM pg_settings WHERE name = 'wal_writer_delay'"
        )
        return cls(lsn_number(lsn), time.monotonic() + 3 * delay_ms / 1000)

    def flushed(self, session: Session) -> int:
        """How far the log is flushed, once that takes in all that had committed at this moment."""
        while True:
            is_late = time.monotonic() > self.deadline
            lsn = lsn_number(session.value("SELECT pg_current_wal_flush_lsn()::text"))
            if lsn >= self.lsn or is_late:
                return lsn
            time.sleep(0.01)


def lsn_text(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def lsn_number(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def list_slots(session: Session) -> dict[str, Slot]:
    rows = session.rows(_SLOTS, OWN_PREFIX)
    return {row[0]: Slot(**dict(zip(Slot.model_fields, row, strict=True))) for row in rows}


def own_names(session: Session) -> set[str]:
    """Of slots and of publications, since a crash can leave either without the other."""
    publications = session.rows(
        "SELECT pubname FROM pg_publication WHERE starts_with(pubname, %s)", OWN_PREFIX
    )
    return {*list_slots(session), *(name for (name,) in publications)}


def released(session: Session, name: str, patience: float = _PATIENCE) -> Slot | None:
    """The slot, once no session holds it. One that has just been ended takes a moment to let go."""
    deadline = time.monotonic() + patience
    while (slot := list_slots(session).get(name)) and slot.active:
        if time.monotonic() > deadline:
            raise StageError(f"another session is using the slot {name}", reason="SlotInUse", retryable=True)
        time.sleep(0.02)
    return slot


def drop_slot(session: Session, name: str, patience: float = _PATIENCE) -> None:
    if released(session, name, patience):
        session.rows("SELECT pg_drop_replication_slot(%s)", name)
    session.run(f"DROP PUBLICATION IF EXISTS {quote(name)}")


def slot_mark(context: Context) -> str:
    """What every slot of this Job's checkpoint and this stage has in its name, and no other slot."""
    return short_hash(context.writer.checkpoint_id, context.stage)


def new_slot_name(context: Context) -> str:
    """The epoch keeps a replaced engine from ever making, or dropping, its successor's slot."""
    job = re.sub(r"[^a-z0-9]", "_", context.job.lower())[:28]
    return f"{OWN_PREFIX}{job}_{slot_mark(context)}_{context.writer.epoch}"
