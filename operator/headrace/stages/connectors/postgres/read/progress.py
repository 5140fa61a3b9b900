"""What the checkpoint knows of one LogBased table, and when the log alone can no longer keep it true."""

from __future__ import annotations

from headrace.api.model import Model
from headrace.plugin.tables import TableInfo
from headrace.stages.connectors.postgres.catalog import Table
from headrace.stages.connectors.postgres.slots import lsn_number

_GONE = 0
# The membership of a table whose partitions are published one by one.
BY_PARTS = 0
_XIDS = 2**32


class Resumption(Model):
    """A copy went on after these keys, in a later snapshot."""

    after: list[str]
    snapshot: str
    snapshot_lsn: str


class TableProgress(Model):
    slot: str
    oid: int
    # Its entry in the publication. With another one, the log has left the table out for a while.
    membership: int | None
    # See `Publication.versions`. 0.1.0 stored none.
    published: str | None = None
    keys: tuple[str, ...]
    # Each column that was ever read: its number in the table, or _GONE, and its type.
    columns: dict[str, tuple[int, str]]
    file: int
    width: int
    definition: int
    # The snapshot that the copy began in, as `xmin:xmax:running`, and the end of the log just after it.
    snapshot: str
    snapshot_lsn: str
    copied: bool = False
    # While it is being copied: the keys of the last row so far.
    after: list[str] | None = None
    # Kept until the log has passed their snapshots.
    resumptions: tuple[Resumption, ...] = ()
    resync: str | None = None
    # Of each partition, by its oid: its file, what attached it, and its own entry. 0.1.0 stored none.
    parts: dict[str, str] | None = None
    # See `ValueDefinitions`.
    meanings: dict[str, list[int | str]] = {}

    def brought_up_to(self, table: Table, info: TableInfo) -> TableProgress | None:
        """None if rows have changed without a trace in the log, so that the table must be copied again."""
        columns = numbered(table, info)
        if (table.relation.oid, info.keys) != (self.oid, self.keys):
            return None
        # ALTER ... TYPE ... USING can rewrite every value, and leave the type as it was.
        if table.file != self.file and table.definition != self.definition:
            return None
        for name, column in columns.items():
            is_empty = (
                column[0] > self.width and table.file == self.file and not table.columns[name].has_default
            )
            if not (self.columns[name] == column if name in self.columns else is_empty):
                return None
        gone = {name: (_GONE, type_) for name, (_, type_) in self.columns.items()}
        return self.but(
            columns=gone | columns, file=table.file, width=table.width, definition=table.definition
        )

    def renames(self, table: Table) -> dict[str, str]:
        """The columns that have another name by now."""
        names = {each.number: name for name, each in table.columns.items() if table.relation.oid == self.oid}
        return {
            old: new for old, (number, _) in self.columns.items() if (new := names.get(number, old)) != old
        }


class Snapshot:
    def __init__(self, taken: str, lsn: str) -> None:
        _, limit, running = taken.split(":")
        self._limit = int(limit)
        self._running = {int(xid) % _XIDS for xid in running.split(",") if xid}
        self._lsn = lsn_number(lsn)

    def includes(self, commit_lsn: int, xid: int) -> bool:
        """The log has only the low 32 bits of a transaction's id, which wrap around."""
        if commit_lsn >= self._lsn:
            return False
        return 0 < (self._limit - xid) % _XIDS < _XIDS // 2 and xid not in self._running


def numbered(table: Table, info: TableInfo) -> dict[str, tuple[int, str]]:
    return {name: (table.columns[name].number, type_) for name, type_ in info.types}
