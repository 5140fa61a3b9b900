"""The LogBased tables of a stage: copies each once, and keeps track of its columns afterwards."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from headrace.api.model import Json
from headrace.plugin.batch import Batch
from headrace.plugin.errors import StageError
from headrace.plugin.origin import Emission, Position
from headrace.plugin.tables import INSERT, TableInfo
from headrace.stages.database.changelog import Marker, before_copy, copies_at_once, has_integer_keys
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


def _nothing(*_: object) -> dict[str, object]:
    return {}


@dataclass
class Followed:
    reader: Reader
    relation: Relation
    entry: SourceTable
    slot: str
    membership: int | None
    marker: Marker
    # None: it must be copied.
    replica: Replica | None = None
    # What it was until then, where a destination records each change. The log is followed up to the copy.
    outdated: Replica | None = None
    snapshot: Snapshot | None = None
    _next_snapshot: Snapshot | None = None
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
        elif (earlier := state.get("outdated", state)).get("slot") == self.slot:
            self._outdate(Replica.model_validate(earlier))
        self.snapshot = _snapshot(self.known) if self.known else None

    @property
    def known(self) -> Replica | None:
        """None if what the log says of it does not count."""
        return self.replica or self.outdated

    def require_copy(self) -> None:
        self._outdate(self.known)

    def _outdate(self, replica: Replica | None) -> None:
        self.replica, self.outdated = None, None if self.marker.demand.latest_only else replica

    def takes(self, oid: int, transaction: Transaction) -> bool:
        """Each transaction is delivered once: by the last copy, before the next one, or after it."""
        if not (self.known and self.known.oid == oid and self.snapshot) or self.snapshot.includes(
            *transaction
        ):
            return False
        return self._next_snapshot is None or self._next_snapshot.includes(*transaction)

    def changed_state(self) -> dict[str, Json]:
        """Its split, unless that is as it was last emitted."""
        if self._emitted and self._emitted[0] is self.replica:
            return {}
        self._emitted = (self.replica,)
        stored = self.replica.model_dump(mode="json") if self.replica else {"resync": self.resync}
        stored |= {"wasCopied": True} if self._was_copied and not self.replica else {}
        stored |= {"outdated": self.outdated.model_dump(mode="json")} if self.outdated else {}
        return {self.relation.name: stored}

    def review(self, table: Table) -> TableInfo:
        info = log_info(table, self.entry)
        if self._is_handed_over:
            self.replica = self._begin(table, info).but(copied=True, snapshot_lsn="0/0")
            self.snapshot, self._is_handed_over = _snapshot(self.replica), False
        if self.replica and (current := self.replica.brought_up_to(table, info)):
            self.replica = current
        else:
            self.require_copy()
        return info

    def copy(self, lsn: int, read_ahead: Callable[["Followed"], Iterator[Batch]]) -> Iterator[Emission]:
        """From its start, or from the last key that was checkpointed. The log was read up to `lsn`.

        `read_ahead` gives the changes after that which the table `takes`.
        """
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
                begun = self._begin(table, info)
                if self.outdated:
                    self._next_snapshot = _snapshot(begun)
                    yield from (
                        Emission(before_copy(each, marked), unfinished=True) for each in read_ahead(self)
                    )
                self.replica, self.snapshot = begun, _snapshot(begun)
                self.outdated = self._next_snapshot = None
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
        resumptions = self.known.resumptions if self.known else ()
        return next((each.after for each in resumptions if _snapshot(each).includes(*transaction)), None)

    def changes_of(self, logged: Sequence[LoggedColumn], source: LatestValues | PastValues) -> Changes | None:
        """A place for changes with these columns. A copy is due if they do not fit the replica."""
        if self.replica and not self._fits(logged):
            self.review(self.reader.catalog.describe(self.relation))
        if not self._fits(logged):
            self.require_copy()
        if self.replica:
            return self._changes(
                logged, self._read(logged), self.replica.keys, partial(source.find, self.relation)
            )
        return self._changes_before_copy(self.outdated, logged, source) if self.outdated else None

    def _changes_before_copy(
        self, outdated: Replica, logged: Sequence[LoggedColumn], source: LatestValues | PastValues
    ) -> Changes:
        """Masks and exclusions go by today's names, so columns get those, and unknown ones are left out."""
        table, names = self.reader.catalog.describe(self.relation), {each.name for each in logged}
        info = log_info(table, self.entry)
        renames = {old: new for old, new in outdated.renames(table).items() if new not in names}
        logged = [each._replace(name=renames.get(each.name, each.name)) for each in logged]
        allowed = {*outdated.columns, *dict(info.types)}
        read = [each for each in self._read(logged) if each.name in allowed]
        identity = {each.name for each in read if each.identifies or info.keys == outdated.keys}
        keys = next((each for each in (outdated.keys, info.keys) if identity.issuperset(each)), None)
        if keys is None:
            raise StageError(
                f"the log has changes to {info.name} without its key, which cannot be recorded. To go "
                f"on with a new copy and without them, run `headrace reset JOB --table {info.name}`",
                reason="NoKey",
            )
        can_look_up = not renames and (outdated.oid, outdated.keys) == (self.relation.oid, info.keys)
        return self._changes(
            logged, read, keys, partial(source.find, self.relation) if can_look_up else _nothing
        )

    def _read(self, logged: Sequence[LoggedColumn]) -> list[LoggedColumn]:
        entry = self.entry
        return [
            each
            for each in logged
            if each.name not in entry.exclude_columns and (not entry.columns or each.name in entry.columns)
        ]

    def _changes(
        self,
        logged: Sequence[LoggedColumn],
        read: Sequence[LoggedColumn],
        keys: tuple[str, ...],
        find: Callable[..., Mapping[str, object]],
    ) -> Changes:
        found = {each.name: self.reader.catalog.type(each.type_oid, each.modifier) for each in read}
        types = {name: each.portable for name, each in found.items()}
        info = TableInfo(
            name=self.relation.name,
            keys=keys,
            changelog=True,
            dialect=DIALECT,
            types=tuple(types.items()),
            custom=tuple((name, each.custom) for name, each in found.items() if each.custom),
        )
        names, filtered = [each.name for each in logged], self.reader.context.filtered
        return Changes(info, names, partial(find, keys), self.marker, filtered=filtered)

    def _fits(self, logged: Sequence[LoggedColumn]) -> bool:
        catalog = self.reader.catalog
        types = {
            each.name: catalog.type(each.type_oid, each.modifier).portable for each in self._read(logged)
        }
        if self.replica is None or not types.keys() >= set(self.replica.keys):
            return False
        return types.items() <= {name: type_ for name, (_, type_) in self.replica.columns.items()}.items()
