"""Keeps a load from wiping the columns that someone else has added to its table.

A column that Headrace has ever written is its own, and keeps no old value: a mask may have come since.
"""

import json
from collections.abc import Sequence
from itertools import takewhile

from headrace.api.errors import StageError
from headrace.stages.database.claims import Claim
from headrace.stages.database.dialect import Dialect, has_row
from headrace.stages.database.drift import is_versioned
from headrace.stages.database.segment import Segment
from headrace.stages.database.target import Existing
from headrace.stages.database.writers import Writers


class AddedColumns:
    """The names that were written are noted among the claims, in lower case."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._writers = Writers(dialect)
        self._noted: dict[str, set[str]] = {}

    def note(self, segment: Segment) -> None:
        """Before the checkpoint, so that no column is written without being noted."""
        names = set(map(str.lower, segment.columns))
        if names <= self._noted.get(segment.target, set()):
            return
        written = self._written(segment.target)
        if not written and (table := self._dialect.find(segment.schema_name, segment.table)):
            names |= self._written_unnoted(segment.target, table)
        if new := sorted(names - written):
            self._writers.add(_place(segment.target), Claim(job="", stage=""), json.dumps(new))
        self._noted[segment.target] = written | names

    def spared(self, segments: Sequence[Segment], *, may_wipe: bool) -> list[Segment]:
        """One commit's segments. A load into a table with such columns updates the rows that it has."""
        result = list(segments)
        for index, segment in enumerate(segments):
            if not (segment.existed and (segment.empties or segment.keeps)):
                continue
            table = self._dialect.find(segment.schema_name, segment.table)
            if table is None or not (added := self._added(segment.target, table)):
                continue
            if segment.keeps:
                result[index] = result[index].but(keeps=(*segment.keeps, *added))
            if segment.empties and not may_wipe:
                self._spare(result, index, table, added)
        return result

    def _spare(self, segments: list[Segment], index: int, table: Existing, added: Sequence[str]) -> None:
        first = segments[index]
        later = (
            place
            for place, each in enumerate(segments)
            if place > index and (each.target, each.scope) == (first.target, first.scope)
        )
        load = [index, *takewhile(lambda place: not segments[place].clears, later)]
        changes = table.drift(first.columns, first.keys, self._dialect.widest)
        retyped = {each.column for each in changes if each.action in ("Version", "Convert")}
        own = [name for name in table.types if name not in added and name not in table.generated]
        blanks = tuple(name for name in own if name in retyped or name not in first.columns)
        # With another unique index, rows that swap their values could not be updated one by one.
        unique = {each for each in table.unique if not each <= set(added)}
        if (
            first.keys
            and all(_key_types(segments[place]) == _key_types(first) for place in load)
            and table.is_unique(first.keys)
            and unique <= {frozenset(first.keys)}
            and first.scope.keys() <= table.types.keys()
            and set(blanks).isdisjoint({*table.not_null, *first.keys})
        ):
            for place in load:
                segments[place] = segments[place].but(has_updates=True)
            rest = tuple(segments[place].staged for place in load[1:])
            segments[index] = segments[index].but(spares=True, blanks=blanks, rest=rest)
        elif any(segments[place].rows for place in load):
            self._require_no_values(first, table, added)

    def _require_no_values(self, segment: Segment, table: Existing, added: Sequence[str]) -> None:
        """A column with a default is filled again, as a serial number is."""
        sql = self._dialect.statements
        within = sql.within(segment.scope) if segment.scope.keys() <= table.types.keys() else "FALSE"
        for name in (each for each in added if each not in table.has_default):
            if has_row(self._dialect, segment.target, f"{within} AND {sql.quote(name)} IS NOT NULL"):
                raise StageError(
                    f"{segment.name} has values in '{name}' that Headrace did not write. The load would "
                    "remove them, as it cannot update the rows by an unchanged key that is their only unique "
                    "index. Move that column to another table. Or give its values up: set it to NULL, or "
                    "give a FullTable load mode: Replace",
                    reason="TablesCollide",
                    retryable=True,
                )

    def _added(self, target: str, table: Existing) -> list[str]:
        written = self._written(target)
        others = (name for name in table.types if name.lower() not in written)
        return [name for name in others if not (is_versioned(name) or name in table.generated)]

    def _written(self, target: str) -> set[str]:
        notes = self._writers.of_table(_place(target))
        return {name for each in notes for name in json.loads(each.history or "[]")}

    def _written_unnoted(self, target: str, table: Existing) -> set[str]:
        """Of a table that was written before such notes were kept. Headrace gives no column a default."""
        if not (table.is_own or any(each.history for each in self._writers.of_table(target))):
            return set()
        return {name.lower() for name in table.types if name not in table.has_default}


def _key_types(segment: Segment) -> dict[str, str]:
    return {name: segment.columns[name] for name in segment.keys}


def _place(target: str) -> str:
    return f"columns of {target}"
