"""Gathers the changes to one table for as long as its columns stay the same."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from headrace.plugin.batch import Batch
from headrace.plugin.tables import DELETE, INSERT, TRUNCATE, UPDATE
from headrace.stages.connectors.mysql.binlog.events import Rows
from headrace.stages.connectors.mysql.binlog.table_map import Logged, TableMap
from headrace.stages.connectors.mysql.binlog.values import decode_rows
from headrace.stages.connectors.mysql.catalog import Described, Relation
from headrace.stages.connectors.mysql.read.source import table_info
from headrace.stages.connectors.mysql.read.values import typed_batch
from headrace.stages.database.changelog import Mark, Marker
from headrace.stages.database.read_options import SourceTable
from headrace.stages.database.source import labelled

# Columns that the server makes for its own indexes.
_HIDDEN = ("DB_ROW_HASH_", "!hidden!")


@dataclass(frozen=True)
class Followed:
    relation: Relation
    entry: SourceTable
    keys: tuple[str, ...]
    # The record that empties it, with the columns that it has now.
    truncation: Batch = field(compare=False)

    def reads(self, column: str, known: Collection[str]) -> bool:
        """A column that has come and gone unseen may have been an excluded one under another name."""
        if self.entry.exclude_columns and column not in (*known, *self.keys, *self.entry.columns):
            return False
        is_wanted = column in self.entry.columns or not (self.entry.columns or column.startswith(_HIDDEN))
        return is_wanted and column not in self.entry.exclude_columns


class Changes:
    def __init__(
        self,
        followed: Followed,
        table: TableMap,
        logged: Sequence[Logged],
        marker: Marker,
        *,
        now: Described,
        copied: Sequence[str],
    ) -> None:
        known = {*copied, *(each.name for each in now.columns)}
        self._marker = marker
        self._marks: list[Mark] = []
        self._followed = followed
        self._definition = table.definition
        self._decoders = [each.decode for each in logged]
        self._read = {
            index: each.column for index, each in enumerate(logged) if followed.reads(each.column.name, known)
        }
        self._keys = [index for index, column in self._read.items() if column.name in followed.keys]
        self._info = table_info(table.name, followed.entry, now, list(self._read.values()), followed.keys)
        self._rows: list[list[Any]] = []
        self._ops: list[str] = []

    def is_for(self, followed: Followed, table: TableMap) -> bool:
        return table.definition == self._definition and (
            followed is self._followed or followed == self._followed
        )

    def add(self, event: Rows, first: Mark) -> int:
        """Returns how many changes that made. They are numbered from `first` on."""
        before = len(self._ops)
        for op, row in self._changes(event):
            self._ops.append(op)
            self._rows.append(row)
        count, (place, number, moment) = len(self._ops) - before, first
        if self._marker.demand.marks:
            self._marks += ((place, number + each, moment) for each in range(count))
        return count

    def truncate(self, mark: Mark) -> None:
        self._marks.append(mark)
        self._ops.append(TRUNCATE)
        self._rows.append([None] * len(self._decoders))

    def take(self) -> list[Batch]:
        if not self._ops:
            return []
        values = list(zip(*self._rows, strict=True))
        arrays = [
            pa.array(values[index], pa.uint64() if column.unsigned or column.kind == "bit" else None)
            for index, column in self._read.items()
        ]
        batch = typed_batch(self._info.name, list(self._read.values()), arrays)
        ops, marks, self._rows, self._ops, self._marks = self._ops, self._marks, [], [], []
        return [self._marker.changes(labelled(batch, self._info, pa.array(ops)), marks)]

    def _changes(self, event: Rows) -> Iterator[tuple[str, list[Any]]]:
        images = decode_rows(event.data, self._decoders)
        for row in images:
            if event.op == INSERT:
                yield INSERT, row
                continue
            after = next(images) if event.op == UPDATE else None
            if after and all(row[key] == after[key] for key in self._keys):
                yield UPDATE, after
                continue
            yield DELETE, [value if index in self._keys else None for index, value in enumerate(row)]
            if after:
                yield INSERT, after
