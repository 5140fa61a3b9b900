"""The statements that clear a table and apply staged rows to it, written once for all databases.

A database overrides only the forms that it spells otherwise. None is DDL, so all fit in one transaction.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

from headrace.sql.fields import find_field
from headrace.stages.database.latest import REMOVES, Staged
from headrace.stages.database.rows import DELETED_AT
from headrace.stages.database.segment import Segment


class Statements(ABC):
    """Wherever `rows` is given, it is a segment's staging table, or a query for some of it in brackets."""

    now: ClassVar[str] = "CURRENT_TIMESTAMP"
    text: ClassVar[str] = "text"
    staged: ClassVar[type[Staged]] = Staged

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

    def _delete(self, target: str, staged: Staged) -> str:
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

    def _mark_deleted(self, target: str, staged: Staged, column: str) -> str:
        marking = f"UPDATE {target} t SET {column} = {self.now}"
        return f"{marking} FROM {staged.last()} s WHERE {self._removes(staged)}"

    def _upsert(self, segment: Segment, staged: Staged, surviving: str) -> Iterator[str]:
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

    def _removes(self, staged: Staged, target: str = "t") -> str:
        return f"s.{self.quote(REMOVES)} AND {staged.same_key(target, 's')}"

    def _listed(self, names: Iterable[str], prefix: str = "") -> str:
        return ", ".join(prefix + self.quote(name) for name in names)

    def _deleted_at(self, segment: Segment) -> str:
        return self.quote(find_field(DELETED_AT, list(segment.columns)) or DELETED_AT)
