"""One LogBased table: its copy, and its columns afterwards.

The copy's snapshot is stored, and a logged transaction is delivered only if that snapshot lacks it. So each
transaction arrives once, however the copy and the log overlap. The table is copied again whenever its rows
may have changed without a trace in the log, as when a column is rewritten or a partition is attached.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.batch import Batch
from headrace.plugin.origin import Emission, Position
from headrace.plugin.tables import INSERT, TableInfo
from headrace.stages.connectors.postgres.catalog import Relation, Table
from headrace.stages.connectors.postgres.read.changes import Changes, truncation
from headrace.stages.connectors.postgres.read.generated import Formula, Generated
from headrace.stages.connectors.postgres.read.logged_table import LoggedTable, Partition, is_empty
from headrace.stages.connectors.postgres.read.pgoutput import LoggedColumn, Transaction
from headrace.stages.connectors.postgres.read.progress import (
    BY_PARTS,
    Resumption,
    Snapshot,
    TableProgress,
    numbered,
)
from headrace.stages.connectors.postgres.read.table import DIALECT, PostgresSource, Reader
from headrace.stages.connectors.postgres.read.toast import LatestValues, PastValues
from headrace.stages.connectors.postgres.read.transactions import wait_for_writers
from headrace.stages.connectors.postgres.slots import lsn_number
from headrace.stages.database.read.changelog import Marker, before_copy, copies_at_once, has_integer_keys
from headrace.stages.database.read.copying import resumed
from headrace.stages.database.read.source import as_one, labelled, table_finished
from headrace.stages.database.read_options import SourceTable

_TAKEN = "SELECT pg_current_snapshot()::text, pg_current_wal_insert_lsn()::text"
_NOW = "SELECT (extract(epoch FROM now()) * 1000000)::bigint"


def is_handed_over(state: Mapping[str, Json], slot: str) -> bool:
    return state.get("handedOver") == slot


def _snapshot(taken: TableProgress | Resumption) -> Snapshot:
    return Snapshot(taken.snapshot, taken.snapshot_lsn)


def _nothing(*_: object) -> dict[str, object]:
    return {}


@dataclass
class Followed:
    reader: Reader
    logged: LoggedTable
    entry: SourceTable
    slot: str
    # The publication's entries.
    members: Mapping[int, int | None]
    published: str
    marker: Marker
    # None: it must be copied.
    replica: TableProgress | None = None
    # What it was until then, where a destination records each change. The log is followed up to the copy.
    outdated: TableProgress | None = None
    snapshot: Snapshot | None = None
    _next_snapshot: Snapshot | None = None
    resync: str | None = None
    # Another tool has kept its replica up to the stored position, so it needs no copy.
    _is_handed_over: bool = False
    _was_copied: bool = False
    _emitted: tuple[TableProgress | None] | None = None

    @property
    def relation(self) -> Relation:
        return self.logged.table.relation

    @property
    def membership(self) -> int | None:
        return self.members.get(self.relation.oid, BY_PARTS)

    def restore(self, stored: Json, lsn: int) -> None:
        """The log was read up to `lsn`."""
        state = resumed(self.relation.name, stored, self.reader.context)
        self.resync = state.get("resync")
        self._is_handed_over = is_handed_over(state, self.slot)
        # Also by another method, whose rows must stay in the target until the copy is whole.
        marks = {"slot", "handedOver", "wasCopied", "loadedAt", "replicationKey"}
        self._was_copied = bool(stored and stored.keys() & marks)
        was_published = state.get("published") in (None, self.published)
        if was_published and (state.get("slot"), state.get("membership")) == (self.slot, self.membership):
            replica = TableProgress.model_validate(state).but(published=self.published)
            ahead = (each for each in replica.resumptions if lsn_number(each.snapshot_lsn) > lsn)
            self.replica = replica.but(resumptions=tuple(ahead))
        elif (earlier := state.get("outdated", state)).get("slot") == self.slot:
            self._outdate(TableProgress.model_validate(earlier))
        self.snapshot = _snapshot(self.known) if self.known else None

    @property
    def known(self) -> TableProgress | None:
        """None if what the log says of it does not count."""
        return self.replica or self.outdated

    def require_copy(self) -> None:
        self._outdate(self.known)

    def _outdate(self, replica: TableProgress | None) -> None:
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

    def review(self, logged: LoggedTable) -> TableInfo:
        self.logged = logged
        if self._is_handed_over:
            self.replica = self._begin().but(copied=True, snapshot_lsn="0/0")
            self.snapshot, self._is_handed_over = _snapshot(self.replica), False
        current = self.replica and self.replica.brought_up_to(logged.table, logged.info)
        if current and self._has_same_values(current) and self._has_same_rows(current):
            self.replica = current.but(parts=self._parts(), meanings=logged.definitions.dump())
        else:
            self.require_copy()
        return logged.info

    def _examine(self, table: Table | None = None) -> LoggedTable:
        table = table or self.reader.catalog.describe(self.relation)
        return LoggedTable.of(self.reader.session, table, self.entry)

    def _parts(self) -> dict[str, str]:
        return {
            str(each.oid): f"{each.file} {each.attached} {self._entry_of(each)}"
            for each in self.logged.parts
            if each.oid != each.root
        }

    def _entry_of(self, part: Partition) -> object:
        return self.members.get(part.oid, "absent") if self.membership == BY_PARTS else ""

    def _has_same_values(self, replica: TableProgress) -> bool:
        """After DROP EXPRESSION, nothing can compute what the log left out of the changes before it."""
        definitions, read = self.logged.definitions, dict(self.logged.info.types)
        is_plain_now = any(name in read and name not in definitions.terms for name in replica.meanings)
        return not (is_plain_now or definitions.changed_since(replica.meanings))

    def _has_same_rows(self, replica: TableProgress) -> bool:
        """The log says nothing when a partition is truncated, attached, detached or dropped."""
        if replica.parts is None:
            return True
        new = [
            each for each in self.logged.parts if each.oid != each.root and str(each.oid) not in replica.parts
        ]
        return replica.parts.items() <= self._parts().items() and all(map(self._is_logged_whole, new))

    def _is_logged_whole(self, part: Partition) -> bool:
        """Whether a new partition has had no rows but those that the log delivers."""
        if not part.has_rows:
            return True
        # A table's first file has its oid.
        was_published = part.is_born and self.membership != BY_PARTS
        return part.file == part.oid and (was_published or is_empty(self.reader.session, part))

    def saw_part(self, oid: int) -> None:
        """The log has a row in this partition, which may have come and gone since the last review."""
        if self.replica and self.membership != BY_PARTS and str(oid) not in (self.replica.parts or ()):
            self.review(self._examine())
            if str(oid) not in self._parts():
                self.require_copy()

    def _see_labels(self, texts: Batch) -> None:
        """A label may have been added, used and renamed since the last review."""
        if self.replica and self.logged.definitions.lacks_label_in(texts):
            self.review(self._examine())
            if self.logged.definitions.lacks_label_in(texts):
                self.require_copy()

    def roots(self) -> dict[int, int]:
        """For each partition that the log names in place of its table, that table."""
        found = {each.oid: each.root for each in self.logged.leaves} if self.membership == BY_PARTS else {}
        if (earlier := self.outdated) and earlier.membership == BY_PARTS:
            found |= dict.fromkeys(map(int, earlier.parts or ()), earlier.oid)
        return found

    def copy(self, lsn: int, read_ahead: Callable[["Followed"], Iterator[Batch]]) -> Iterator[Emission]:
        """From its start, or from the last key that was checkpointed. The log was read up to `lsn`.

        `read_ahead` gives the changes after that which the table `takes`.
        """
        reader, name = self.reader, self.relation.name
        if not wait_for_writers(reader.session, self.relation, reader.context):
            return
        with reader.snapshot(name, self.relation) as table:
            assert table is not None
            info = self.review(self._examine(table))
            # The next commit may begin at `lsn` itself.
            marked = self.marker.copy(lsn - 1, reader.session.value(_NOW))
            only = "" if self.relation.kind == "p" else "ONLY "
            rows = PostgresSource(reader, info, self.entry, only + self.relation.quoted)
            if not table.is_unique(info.keys):
                rows.require_unique_keys()
            can_divide = has_integer_keys(rows.records(None)[0], info.keys)
            at_once = self.replica is None and copies_at_once(
                self.marker.demand,
                reader.context,
                info.keys,
                is_repeat=self._was_copied,
                can_divide=can_divide,
            )
            if self.replica is None:
                begun = self._begin()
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

    def _begin(self) -> TableProgress:
        table, info = self.logged.table, self.logged.info
        (taken,) = self.reader.session.rows(_TAKEN)
        return TableProgress(
            slot=self.slot,
            oid=self.relation.oid,
            membership=self.membership,
            published=self.published,
            keys=info.keys,
            columns=numbered(table, info),
            file=table.file,
            width=table.width,
            definition=table.definition,
            snapshot=taken[0],
            snapshot_lsn=taken[1],
            resync=self.resync,
            parts=self._parts(),
            meanings=self.logged.definitions.dump(),
        )

    def copied_after(self, transaction: Transaction) -> list[str] | None:
        """The key after which the copy shows this transaction already, since it was resumed later."""
        resumptions = self.known.resumptions if self.known else ()
        return next((each.after for each in resumptions if _snapshot(each).includes(*transaction)), None)

    def changes_of(self, logged: Sequence[LoggedColumn], source: LatestValues | PastValues) -> Changes | None:
        """A place for changes with these columns. A copy is due if they do not fit the replica."""
        if self.replica and not self._fits(logged):
            self.review(self._examine())
        if not self._fits(logged):
            self.require_copy()
        if self.replica:
            return self._changes(
                logged, self._read(logged), self.replica.keys, partial(source.find, self.relation)
            )
        return self._changes_before_copy(self.outdated, logged, source) if self.outdated else None

    def _changes_before_copy(
        self, outdated: TableProgress, logged: Sequence[LoggedColumn], source: LatestValues | PastValues
    ) -> Changes:
        """Masks and exclusions go by today's names, so columns get those, and unknown ones are left out."""
        self.logged, names = self._examine(), {each.name for each in logged}
        table, info = self.logged.table, self.logged.info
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
        names, columns = [each.name for each in logged], self.logged.table.columns
        formulas = self._formulas(names)
        found |= {name: columns[name].type for name in formulas}
        if formulas and found.keys() <= columns.keys():
            found = {name: found[name] for name in columns if name in found}
        types = {name: each.portable for name, each in found.items()}
        info = TableInfo(
            name=self.relation.name,
            keys=keys,
            changelog=True,
            dialect=DIALECT,
            types=tuple(types.items()),
            custom=tuple((name, each.custom) for name, each in found.items() if each.custom),
            excluded=self.logged.info.excluded,
            generated=tuple(each for each in self.logged.info.generated if each[0] in types),
        )
        return Changes(
            info,
            names,
            partial(find, keys),
            self.marker,
            filtered=self.reader.context.filtered,
            generated=Generated(self.reader.session, formulas) if formulas else None,
            inspect=self._see_labels,
        )

    def _formulas(self, logged: Sequence[str]) -> dict[str, Formula]:
        """Of the generated columns that such changes lack, as far as they are what they were then."""
        known = self.known
        if known is None or self.logged.definitions.changed_since(known.meanings):
            return {}
        return {
            name: each
            for name, each in self.logged.formulas.items()
            if name in known.meanings and name not in logged and each.casts.keys() <= set(logged)
        }

    def _fits(self, logged: Sequence[LoggedColumn]) -> bool:
        catalog = self.reader.catalog
        types = {
            each.name: catalog.type(each.type_oid, each.modifier).portable for each in self._read(logged)
        }
        if self.replica is None or not types.keys() >= set(self.replica.keys):
            return False
        # Under another replica identity, the log does not say when a row's key changes.
        identity = {each.name for each in logged if each.identifies}
        if identity and not identity.issuperset(self.replica.keys):
            return False
        return types.items() <= {name: type_ for name, (_, type_) in self.replica.columns.items()}.items()
