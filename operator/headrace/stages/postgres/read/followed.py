"""The LogBased tables of a stage: copies each once, and keeps track of its columns afterwards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from headrace.api.model import Json
from headrace.plugin.errors import StageError
from headrace.plugin.origin import Emission, Position
from headrace.plugin.tables import INSERT, TableInfo
from headrace.stages.database.changelog import Marker, copies_at_once, has_integer_keys
from headrace.stages.database.copying import resumed
from headrace.stages.database.read_options import SourceTable
from headrace.stages.database.source import as_one, labelled, table_finished
from headrace.stages.postgres.catalog import Relation, Table
from headrace.stages.postgres.read.changes import Changes, truncation
from headrace.stages.postgres.read.look_up import LatestValues, PastValues
from headrace.stages.postgres.read.lookahead import Transaction
from headrace.stages.postgres.read.pgoutput import LoggedColumn
from headrace.stages.postgres.read.replica import Replica, Resumption, Snapshot, numbered
from headrace.stages.postgres.read.setup import outwait_writers
from headrace.stages.postgres.read.table import DIALECT, Reader, Rows, table_info
from headrace.stages.postgres.slots import lsn_number

_TAKEN = "SELECT pg_current_snapshot()::text, pg_current_wal_insert_lsn()::text"
_NOW = "SELECT (extract(epoch FROM now()) * 1000000)::bigint"


def log_info(table: Table, entry: SourceTable) -> TableInfo:
    """Refuses a table without a key before it is published, which would make its owner's updates fail."""
    name, keys = table.relation.name, table.log_keys
    if entry.keys and table.replica_identity == "f" and table.logged:
        keys = tuple(entry.keys)
    if not keys or set(entry.keys or keys) != set(keys):
        raise StageError(
            f"the log cannot tell the rows of {name} apart. LogBased needs a logged table with a primary key "
            "that is not deferrable, or a REPLICA IDENTITY index; other keys need REPLICA IDENTITY FULL",
            reason="NoKey",
            retryable=True,
        )
    # The log leaves generated columns out.
    return table_info(name, entry, [each for each in table.columns.values() if not each.generated], keys)


def is_handed_over(state: Mapping[str, Json], slot: str) -> bool:
    return state.get("handedOver") == slot


def _snapshot(taken: Replica | Resumption) -> Snapshot:
    return Snapshot(taken.snapshot, taken.snapshot_lsn)


@dataclass
class Followed:
    reader: Reader
    relation: Relation
    entry: SourceTable
    slot: str
    membership: int | None
    marker: Marker
    # None: it must be copied, and what the log says of it meanwhile does not count.
    replica: Replica | None = None
    snapshot: Snapshot | None = None
    resync: str | None = None
    # Another tool has kept its replica up to the stored position, so it needs no copy.
    _is_handed_over: bool = False
    _was_copied: bool = False
    _emitted: tuple[Replica | None] | None = None

    def restore(self, stored: Json, lsn: int) -> None:
        """The log was read up to `lsn`."""
        state = resumed(self.relation.name, stored, self.reader.context)
        self.resync = state.get("resync")
        self._is_handed_over = is_handed_over(state, self.slot)
        # Also by another method, whose rows must stay in the target until the copy is whole.
        marks = {"slot", "handedOver", "wasCopied", "loadedAt", "replicationKey"}
        self._was_copied = bool(stored and stored.keys() & marks)
        if (state.get("slot"), state.get("membership")) == (self.slot, self.membership):
            replica = Replica.model_validate(state)
            ahead = (each for each in replica.resumptions if lsn_number(each.snapshot_lsn) > lsn)
            self.replica = replica.but(resumptions=tuple(ahead))
            self.snapshot = _snapshot(self.replica)

    def changed_state(self) -> dict[str, Json]:
        """Its split, unless that is as it was last emitted."""
        if self._emitted and self._emitted[0] is self.replica:
            return {}
        self._emitted = (self.replica,)
        stored = self.replica.model_dump(mode="json") if self.replica else {"resync": self.resync}
        stored |= {"wasCopied": True} if self._was_copied and not self.replica else {}
        return {self.relation.name: stored}

    def review(self, table: Table) -> TableInfo:
        info = log_info(table, self.entry)
        if self._is_handed_over:
            self.replica = self._begin(table, info).but(copied=True, snapshot_lsn="0/0")
            self.snapshot, self._is_handed_over = _snapshot(self.replica), False
        self.replica = self.replica and self.replica.brought_up_to(table, info)
        return info

    def copy(self, lsn: int) -> Iterator[Emission]:
        """From its start, or from the last key that was checkpointed. The log was read up to `lsn`."""
        reader, name = self.reader, self.relation.name
        if not outwait_writers(reader.session, self.relation, reader.context):
            return
        with reader.snapshot(name, self.relation) as table:
            assert table is not None
            info = self.review(table)
            # The next commit may begin at `lsn` itself.
            marked = self.marker.copy(lsn - 1, reader.session.value(_NOW))
            only = "" if self.relation.kind == "p" else "ONLY "
            rows = Rows(reader, info, self.entry, only + self.relation.quoted)
            if not table.is_unique(info.keys):
                rows.require_unique_keys()
            can_divide = has_integer_keys(rows.records(None)[0], info.keys)
            at_once = self.replica is None and copies_at_once(
                self.marker.demand, reader.context, is_repeat=self._was_copied, can_divide=can_divide
            )
            if self.replica is None:
                self.replica = self._begin(table, info)
                self.snapshot = _snapshot(self.replica)
                opening = info.but(starts_snapshot=True)
                self._was_copied = True
                yield Emission(marked(truncation(opening)), unfinished=True)
            elif self.replica.after and can_divide:
                ((taken, end),) = reader.session.rows(_TAKEN)
                resumption = Resumption(after=self.replica.after, snapshot=taken, snapshot_lsn=end)
                self.replica = self.replica.but(resumptions=(*self.replica.resumptions, resumption))
            for raw in rows.rows_after(self.replica.after):
                self.replica = self.replica.but(after=[raw[key][-1].as_py() for key in info.keys])
                batches = (marked(labelled(batch, info, INSERT)) for batch in rows.records(raw))
                for emission in as_one(batches, Position(self.changed_state())):
                    yield replace(emission, unfinished=True) if at_once else emission
            self.replica = self.replica.but(after=None, copied=True)
        yield Emission(position=Position(self.changed_state()), events=[table_finished(name)])

    def _begin(self, table: Table, info: TableInfo) -> Replica:
        (taken,) = self.reader.session.rows(_TAKEN)
        for column in table.columns.values():
            if column.generated:
                self.reader.context.warn(f"{info.name}: the log lacks the generated column '{column.name}'")
        return Replica(
            slot=self.slot,
            oid=self.relation.oid,
            membership=self.membership,
            keys=info.keys,
            columns=numbered(table, info),
            file=table.file,
            width=table.width,
            definition=table.definition,
            snapshot=taken[0],
            snapshot_lsn=taken[1],
            resync=self.resync,
        )

    def copied_after(self, transaction: Transaction) -> list[str] | None:
        """The key after which the copy shows this transaction already, since it was resumed later."""
        resumptions = self.replica.resumptions if self.replica else ()
        return next((each.after for each in resumptions if _snapshot(each).includes(*transaction)), None)

    def changes_of(self, logged: Sequence[LoggedColumn], source: LatestValues | PastValues) -> Changes | None:
        """A place for changes with these columns. None, and a copy is due, if they do not fit the replica."""
        entry, catalog = self.entry, self.reader.catalog
        found = {
            each.name: catalog.type(each.type_oid, each.modifier)
            for each in logged
            if each.name not in entry.exclude_columns and (not entry.columns or each.name in entry.columns)
        }
        types = {name: each.portable for name, each in found.items()}
        if not self._fits(types):
            self.review(catalog.describe(self.relation))
        if self.replica is None or not self._fits(types):
            self.replica = None
            return None
        info = TableInfo(
            name=self.relation.name,
            keys=self.replica.keys,
            changelog=True,
            dialect=DIALECT,
            types=tuple(types.items()),
            custom=tuple((name, each.custom) for name, each in found.items() if each.custom),
        )
        look_up = partial(source.find, self.relation, info.keys)
        names, filtered = [each.name for each in logged], self.reader.context.filtered
        return Changes(info, names, look_up, self.marker, filtered=filtered)

    def _fits(self, types: Mapping[str, str]) -> bool:
        if self.replica is None or not types.keys() >= set(self.replica.keys):
            return False
        return types.items() <= {name: type_ for name, (_, type_) in self.replica.columns.items()}.items()
