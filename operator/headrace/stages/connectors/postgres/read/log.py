"""The method LogBased: one slot for all of a stage's tables, each copied first.

The publication is made before the slot, since the log is read with the catalog as it was at the time. A table
is published before its snapshot is taken, so each transaction is in the copy or in the log. The slot moves
only to positions that a checkpoint holds, so a crash reads changes again and loses none. A slot that is gone,
lost or ahead of the checkpoint stops the run.
"""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.origin import Emission, Position
from headrace.stages.connectors.postgres import slots
from headrace.stages.connectors.postgres.catalog import Relation
from headrace.stages.connectors.postgres.config import PostgresRead
from headrace.stages.connectors.postgres.quoting import quote
from headrace.stages.connectors.postgres.read.followed import Followed, is_handed_over
from headrace.stages.connectors.postgres.read.logged_table import LoggedTable
from headrace.stages.connectors.postgres.read.publication import START_OVER, Publication
from headrace.stages.connectors.postgres.read.stream import Stream
from headrace.stages.connectors.postgres.read.table import Reader
from headrace.stages.connectors.postgres.session import Session, explaining
from headrace.stages.connectors.postgres.slots import new_slot_name, slot_mark
from headrace.stages.database.read.changelog import Demand, Marker
from headrace.stages.database.read.copying import resumed
from headrace.stages.database.read_options import SourceTable

# The split of the log itself. No table has this name, since each has a schema.
SPLIT = "(log)"
# When the cluster was made, in seconds, and then its timeline. A restore raises one of them.
_ERA = "SELECT (system_identifier >> 32 & 4294967295) * 1000 + %s FROM pg_control_system()"
_TIMELINE = "SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint"
_TAKES_ANY_STANDBY = "SELECT strpos(current_setting('synchronous_standby_names'), '*') > 0"

_FIRST_WITH_FAILOVER = 170000


def _own_slot(stored: Mapping[str, Json]) -> str | None:
    """The stored one, if the stage's own publication has its name."""
    return None if stored.get("publication") else stored.get("slot")


def _is_followed(state: Mapping[str, Json]) -> bool:
    return not state.keys().isdisjoint({"slot", "outdated", "handedOver"})


class Log:
    def __init__(self, config: PostgresRead, reader: Reader, splits: Mapping[str, Json]) -> None:
        """`splits` follows what is emitted."""
        self.skipped: dict[str, StageError] = {}
        self._config = config
        self._reader = reader
        self._context = reader.context
        self._splits = splits
        self._tables: dict[int, Followed] = {}
        self._stream: Stream | None = None
        self._slot: str | None = None
        self._lsn = self._acknowledged = self._timeline = 0
        # Whether the stream may tell the server what is checkpointed.
        self._confirms = True
        self._at_start = slots.LogEnd(0, 0)
        self._marker = Marker(Demand.of(reader.context))

    def protect(self) -> None:
        """Comes first in each round, so that no other failure leaves the application's writes failing."""
        stored = self._splits.get(SPLIT) or {}
        if name := self._slot if self._slot and not self._config.publication else _own_slot(stored):
            with explaining("review the publication"):
                Publication(self._reader.session, name, own=True).protect()

    def prepare(self, tables: Mapping[Relation, SourceTable]) -> Iterator[Emission]:
        """Brings the slot, the publication and the tables' states up to date."""
        stored = self._splits.get(SPLIT) or {}
        with explaining("set up the replication slot and the publication"):
            if not tables:
                self.skipped = {}
                yield from self._retire(stored)
                return
            fit = self._examine(tables, stored)
            if self._slot is None:
                self._at_start = slots.LogEnd.now(self._reader.session)
                self._open(stored)
            self._avoid_being_a_standby()
            publication = self._publication(self._name)
            publication.require_published(filter(self._is_handed_over, fit))
            members = publication.publish(fit.values())
            versions = publication.versions(fit, members)
            self._tables = {}
            for relation, logged in fit.items():
                entry, version = tables[relation], versions[relation.oid]
                followed = Followed(self._reader, logged, entry, self._name, members, version, self._marker)
                followed.restore(self._splits.get(relation.name), self._read_up_to)
                followed.review(logged)
                self._tables[relation.oid] = followed
        names = {SPLIT, *(relation.name for relation in fit)}
        # One that is skipped misses changes, so it is copied again when it comes back.
        ended = {
            name: {"resync": state.get("resync"), "wasCopied": True} if name in self.skipped else {}
            for name, state in self._splits.items()
            if name not in names and _is_followed(state)
        }
        yield Emission(position=Position(ended).then(self._position()))

    def _examine(
        self, tables: Mapping[Relation, SourceTable], stored: Mapping[str, Json]
    ) -> dict[Relation, LoggedTable]:
        """A table that only a pattern names is skipped if it cannot be followed, and the others go on."""
        publication = self._publication(self._slot or _own_slot(stored) or "")
        if self._config.publication:
            publication.require()
        fit, problems = publication.examine(self._reader.catalog, tables)
        for relation, problem in problems.items():
            # The slot would move past changes that a destination is to record.
            is_owed = (
                _is_followed(self._splits.get(relation.name) or {}) and not self._marker.demand.latest_only
            )
            if is_owed or not (fit and tables[relation].is_pattern):
                raise problem
        self.skipped = {relation.name: problem for relation, problem in problems.items()}
        return fit

    def read(self, until: float | None) -> Iterator[Emission]:
        """Copies what must be copied, and reads the log: up to its present end, or until a monotonic time."""
        end = None
        while self._tables and not self._context.stopping.is_set():
            with explaining("read the log"):
                yield from self._copy()
                if self._context.stopping.is_set():
                    return
                if until is None and end is None:
                    end = self._at_start.flushed(self._reader.session)
                yield from self._stream_until(end, until)
            if not self._needs_copy():
                return

    def _copy(self) -> Iterator[Emission]:
        for table in self._tables.values():
            if not (table.outdated or (table.replica and table.replica.copied)):
                yield from table.copy(self._read_up_to, self._read_ahead)
        for table in self._tables.values():
            if table.outdated and not self._context.stopping.is_set():
                # Most changes come this way, with checkpoints and while no snapshot is held.
                yield from self._stream_until(self._present_end(), None)
                if not self._context.stopping.is_set():
                    yield from table.copy(self._read_up_to, self._read_ahead)

    def _read_ahead(self, table: Followed) -> Iterator[Batch]:
        """One table's changes up to now. The position stays, so the log is read again for all else."""
        assert table.outdated
        self._end_stream()
        end = self._present_end()
        with closing(self._new_stream()) as stream:
            emissions = stream.read({table.outdated.oid: table}, Position, lambda: stream.lsn >= end)
            yield from (each.records for each in emissions if each.records is not None)

    def _end_stream(self) -> None:
        if self._stream:
            self._stream.close()
        self._lsn, self._stream = self._read_up_to, None

    def _avoid_being_a_standby(self) -> None:
        """Commits would wait for our checkpoints. A stream that confirms nothing is never chosen as one."""
        session = self._reader.session
        self._confirms = not session.value(_TAKES_ANY_STANDBY)
        if not self._confirms:
            self._end_stream()
            self._advance(session, self._name)

    def _present_end(self) -> int:
        return slots.LogEnd.now(self._reader.session).flushed(self._reader.session)

    def acknowledge(self, position: Position) -> None:
        stored = position.splits.get(SPLIT) or {}
        if self._slot and stored.get("slot") == self._slot:
            self._acknowledged = slots.lsn_number(stored["lsn"])
            if (stream := self._stream) and self._confirms:
                stream.acknowledged = self._acknowledged

    def close(self) -> None:
        """Moves the slot up to the last checkpoint. If that fails, the next engine does it."""
        if self._stream:
            self._stream.close()
        if self._slot is None or not (self._acknowledged or self._context.ephemeral):
            return
        with (
            suppress(StageError),
            explaining("move the replication slot"),
            closing(Session.of(self._context, self._config.connection)) as session,
        ):
            self._leave(session, self._slot)

    def _leave(self, session: Session, name: str) -> None:
        if self._context.ephemeral:
            slots.drop_slot(session, name)
        else:
            self._advance(session, name)

    def _advance(self, session: Session, name: str) -> None:
        if (slot := slots.list_slots(session).get(name)) and (slot.confirmed or 0) < self._acknowledged:
            slots.released(session, name, patience=10)
            session.rows(
                "SELECT pg_replication_slot_advance(%s, %s)", name, slots.lsn_text(self._acknowledged)
            )

    @property
    def _name(self) -> str:
        assert self._slot is not None
        return self._slot

    @property
    def _read_up_to(self) -> int:
        return self._stream.lsn if self._stream else self._lsn

    def _publication(self, slot: str) -> Publication:
        given = self._config.publication
        return Publication(self._reader.session, given or slot, own=not given)

    def _roots(self) -> dict[int, int]:
        return {leaf: root for each in self._tables.values() for leaf, root in each.roots().items()}

    def _is_handed_over(self, table: Relation) -> bool:
        return is_handed_over(resumed(table.name, self._splits.get(table.name), self._context), self._name)

    def _open(self, stored: Mapping[str, Json]) -> None:
        session = self._reader.session
        self._timeline = session.value(_TIMELINE)
        self._marker.era = session.value(_ERA, self._timeline) if self._marker.demand.position else 0
        # The log before a publication was made cannot be read through it, so another one means another slot.
        name = stored.get("slot") if stored.get("publication") == self._config.publication else None
        if name:
            self._slot, self._lsn = name, slots.lsn_number(stored["lsn"])
            require_slot(session, name, self._lsn)
            if (timeline := stored.get("timeline", self._timeline)) != self._timeline:
                with closing(self._replication_session()) as asked:
                    require_history(asked, self._timeline, timeline, self._seen_up_to())
        drop_earlier_slots(session, self._context, keep=name)
        if not name:
            self._slot = new_slot_name(self._context)
            self._lsn = create_slot(
                session, self._slot, self._publication(self._slot), own=not self._config.publication
            )
        if not self._context.ephemeral and lacks_failover(session, self._name):
            with closing(self._replication_session()) as asked:
                asked.run(f"ALTER_REPLICATION_SLOT {quote(self._name)} (FAILOVER true)")

    def _replication_session(self) -> Session:
        return Session.of(self._context, self._config.connection, replication=True)

    def _seen_up_to(self) -> int:
        """A copy shows what the log has not yet been read for."""
        copies = [each for state in self._splits.values() for each in (state, *state.get("resumptions", ()))]
        return max(self._lsn, *(slots.lsn_number(each.get("snapshotLsn", "0/0")) for each in copies))

    def _retire(self, stored: Mapping[str, Json]) -> Iterator[Emission]:
        """No table is LogBased, perhaps no longer, and nothing would ever move a slot."""
        drop_earlier_slots(self._reader.session, self._context, keep=None)
        if stored:
            if self._stream:
                self._stream.close()
            slots.drop_slot(self._reader.session, stored["slot"])
            self._slot, self._stream, self._tables = None, None, {}
            yield Emission(position=Position({SPLIT: {}}))

    def _stream_until(self, end: int | None, until: float | None) -> Iterator[Emission]:
        if self._stream and self._stream.roots != self._roots():
            self._end_stream()
        if self._stream is None:
            self._stream = self._new_stream()
            self._stream.acknowledged = self._acknowledged if self._confirms else 0
        stream, stopping = self._stream, self._context.stopping

        def is_over() -> bool:
            is_done = time.monotonic() >= until if until is not None else stream.lsn >= (end or 0)
            return is_done or stream.needs_copy or stopping.is_set()

        # A table that has been replaced has its changes under its earlier oid.
        earlier = {each.outdated.oid: each for each in self._tables.values() if each.outdated}
        yield from stream.read(earlier | self._tables, self._position, is_over)

    def _new_stream(self) -> Stream:
        slots.released(self._reader.session, self._name)
        stream = Stream(self._reader, self._config.connection, self._marker, self._lsn, self._roots())
        try:
            stream.start(self._name, self._config.publication or self._name)
        except BaseException:
            stream.close()
            raise
        return stream

    def _needs_copy(self) -> bool:
        return any(table.replica is None for table in self._tables.values())

    def _position(self) -> Position:
        """What has changed since the last emission."""
        lsn = slots.lsn_text(self._read_up_to)
        names = {"slot": self._slot, "publication": self._config.publication}
        splits: dict[str, Json] = {SPLIT: names | {"lsn": lsn, "timeline": self._timeline}}
        for table in self._tables.values():
            splits |= table.changed_state()
        return Position(splits)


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
