"""The statements that clear a table and apply staged rows to it, written once for all databases.

Changes are staged unreduced, so that a refused one does not hide a good one before it. `StagedRows` reduces
them to the last for each key. `Statements` then deletes and upserts, and a database overrides only the forms
that it writes otherwise. None is DDL, so all fit in one transaction.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from headrace.sql.fields import find_field
from headrace.sql.metadata import UNCHANGED
from headrace.stages.database.write.segment import REMOVES, SEQUENCE, Segment, absent_flag
from headrace.stages.database.write_options import DELETED_AT


@dataclass(frozen=True)
class StagedRows:
    quote: Callable[[str], str]
    # A quoted table, or a query in brackets.
    rows: str
    columns: Sequence[str]
    keys: Sequence[str]
    absent: Sequence[str] = ()

    def same_key(self, left: str, right: str) -> str:
        return " AND ".join(f"{left}.{key} = {right}.{key}" for key in map(self.quote, self.keys))

    def last(self, among: str = "TRUE") -> str:
        """A subquery: for each key, the last of its changes that meet a condition."""
        keys, order = ", ".join(map(self.quote, self.keys)), self.quote(SEQUENCE)
        rank = f"row_number() OVER (PARTITION BY {keys} ORDER BY {order} DESC) AS hr_rank"
        ranked = f"SELECT s.*, {rank} FROM {self.rows} s WHERE {among}"
        return f"(SELECT * FROM ({ranked}) r WHERE hr_rank = 1)"

    def surviving(self, target: str, *, soft: bool) -> str:
        """A query for the rows to upsert, once hard deletes are done. With `soft`, deleted rows too.

        A field that was left out has the last value staged for it, or else the one in the target. With
        neither, the row waits: an origin leaves a value out only if a later change replaces the row.
        """
        removes = self.quote(REMOVES)
        among = f"{removes} IS NULL" if soft else "TRUE"
        values, joins, tests = [], [], [f"c.{removes} IS NULL"]
        for position, name in enumerate(self.columns):
            column, known = self.quote(name), f"k{position}"
            if name in self.absent:
                has_it = f"{among} AND {self.quote(absent_flag(position))} IS NULL"
                joins.append(f"LEFT JOIN {self.last(has_it)} {known} ON {self.same_key(known, 'c')}")
                value = f"CASE WHEN {known}.hr_rank = 1 THEN {known}.{column} ELSE t.{column} END"
                if UNCHANGED not in map(str.lower, self.columns):
                    is_staged = f"{known}.hr_rank = 1 AND {known}.{removes} IS NULL"
                    tests.append(f"({is_staged} OR t.{self.quote(self.keys[0])} IS NOT NULL)")
            else:
                value = f"c.{column}"
            values.append(f"{value} AS {column}")
        if joins:
            joins.append(f"LEFT JOIN {target} t ON {self.same_key('t', 'c')}")
        rows = f"{self.last(among)} c {' '.join(joins)}"
        return f"SELECT {', '.join(values)} FROM {rows} WHERE {' AND '.join(tests)}"


class Statements(ABC):
    """Wherever `rows` is given, it is a segment's staging table, or a query for some of it in brackets."""

    now: ClassVar[str] = "CURRENT_TIMESTAMP"
    text: ClassVar[str] = "text"
    staged: ClassVar[type[StagedRows]] = StagedRows

    @abstractmethod
    def quote(self, name: str) -> str: ...

    @abstractmethod
    def literal(self, text: str) -> str:
        """Text that takes the type of the column which it meets."""

    def within(self, scope: Mapping[str, str]) -> str:
        """The condition that a row is in a scope."""
        tests = (f"{self.quote(column)} = {self.literal(value)}" for column, value in scope.items())
        return " AND ".join(tests) or "TRUE"

    def clear(self, segment: Segment) -> Iterator[str]:
        """TRUNCATE knows no scope, and would hold readers up or end the transaction."""
        target, rows = segment.target, self.within(segment.scope)
        if not segment.empties:
            deleted_at = self._deleted_at(segment)
            yield f"UPDATE {target} SET {deleted_at} = {self.now} WHERE {rows} AND {deleted_at} IS NULL"
        elif segment.spares:
            yield self._delete_lacking(segment, rows)
            if blanks := ", ".join(f"{self.quote(name)} = NULL" for name in segment.blanks):
                yield f"UPDATE {target} SET {blanks} WHERE {rows}"
        else:
            yield f"DELETE FROM {target} WHERE {rows}"

    def apply(self, segment: Segment, rows: str) -> Iterator[str]:
        """A scope's columns are among the keys, so none of these reaches beyond it."""
        if not segment.keys:
            yield self.append(segment, rows)
            return
        staged = self.staged(self.quote, rows, list(segment.columns), segment.keys, segment.absent)
        if segment.has_deletes and not segment.soft:
            yield self._delete(segment.target, staged)
        yield from self._upsert(segment, staged, staged.surviving(segment.target, soft=segment.soft))
        if segment.has_deletes and segment.soft:
            yield self._mark_deleted(segment.target, staged, self._deleted_at(segment))

    def append(self, segment: Segment, rows: str) -> str:
        return f"{self._insert(segment)} SELECT {self._listed(segment.columns)} FROM {rows} s"

    def _insert(self, segment: Segment) -> str:
        return f"INSERT INTO {segment.target} ({self._listed(segment.columns)})"

    def _delete(self, target: str, staged: StagedRows) -> str:
        return f"DELETE FROM {target} t USING {staged.rows} s WHERE {self._removes(staged)}"

    def _delete_lacking(self, segment: Segment, among: str) -> str:
        """The rows whose keys a load does not have."""
        target, keys = segment.target, self._listed(segment.keys)
        parts = (
            f"SELECT DISTINCT {keys} FROM {each} p WHERE {self.quote(REMOVES)} IS NULL"
            for each in (segment.staged, *segment.rest)
        )
        staged = f"({' UNION '.join(parts)}) s"
        match = " AND ".join(f"s.{key} = {target}.{key}" for key in map(self.quote, segment.keys))
        return f"DELETE FROM {target} WHERE {among} AND NOT EXISTS (SELECT 1 FROM {staged} WHERE {match})"

    def _mark_deleted(self, target: str, staged: StagedRows, column: str) -> str:
        marking = f"UPDATE {target} t SET {column} = {self.now}"
        return f"{marking} FROM {staged.last()} s WHERE {self._removes(staged)}"

    def _upsert(self, segment: Segment, staged: StagedRows, surviving: str) -> Iterator[str]:
        """`surviving` is a query with one row for each key."""
        changes = self._changes(segment, "", "s.")
        yield (
            f"MERGE INTO {segment.target} t USING ({surviving}) s ON {staged.same_key('t', 's')} "
            + (f"WHEN MATCHED THEN UPDATE SET {changes} " if changes else "")
            + f"WHEN NOT MATCHED THEN INSERT ({self._listed(segment.columns)}) "
            f"VALUES ({self._listed(segment.columns, 's.')})"
        )

    def _changes(self, segment: Segment, old: str, new: str) -> str:
        """Assignments of all but the keys. `old` and `new` go before a column's name."""
        others = (self.quote(name) for name in segment.columns if name not in segment.keys)
        return ", ".join(f"{old}{name} = {new}{name}" for name in others)

    def _removes(self, staged: StagedRows, target: str = "t") -> str:
        return f"s.{self.quote(REMOVES)} AND {staged.same_key(target, 's')}"

    def _listed(self, names: Iterable[str], prefix: str = "") -> str:
        return ", ".join(prefix + self.quote(name) for name in names)

    def _deleted_at(self, segment: Segment) -> str:
        return self.quote(find_field(DELETED_AT, list(segment.columns)) or DELETED_AT)
