"""Which columns of a target are Headrace's, and what becomes of those that others add or drop.

A table does not say who made a column, so the names are noted in the table of writers:

- Each column that was ever written, before the checkpoint. Such a column keeps no old value, since a mask may
  have come since. Any other was added by someone else, and a load must not wipe it.
- The columns of a writer's last commit, in that commit's transaction. One of those that is missing was
  dropped, and must not come back with values only in the rows that change.

After a load has replaced the rows of a table that Headrace made, the columns that are left over are dropped.
"""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from headrace.api.errors import StageError
from headrace.plugin.context import Context
from headrace.stages.database.owners import Owner
from headrace.stages.database.write.dialect import Dialect, has_row
from headrace.stages.database.write.planning import Shape
from headrace.stages.database.write.segment import Segment
from headrace.stages.database.write.target import ExistingTable, is_versioned
from headrace.stages.database.write.writer_table import WriterTable

# Notes on columns are kept as rows of no writer.
_NOBODY = Owner(job="", stage="")


class AddedColumns:
    """The names that were written are noted in the table of writers, in lower case."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._writers = WriterTable(dialect)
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
            self._writers.add(_written_place(segment.target), _NOBODY, json.dumps(new))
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

    def _spare(self, segments: list[Segment], index: int, table: ExistingTable, added: Sequence[str]) -> None:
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

    def _require_no_values(self, segment: Segment, table: ExistingTable, added: Sequence[str]) -> None:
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

    def _added(self, target: str, table: ExistingTable) -> list[str]:
        written = self._written(target)
        others = (name for name in table.types if name.lower() not in written)
        return [name for name in others if not (is_versioned(name) or name in table.generated)]

    def _written(self, target: str) -> set[str]:
        notes = self._writers.of_table(_written_place(target))
        return {name for each in notes for name in json.loads(each.history or "[]")}

    def _written_unnoted(self, target: str, table: ExistingTable) -> set[str]:
        """Of a table that was written before such notes were kept. Headrace gives no column a default."""
        if not (table.is_own or any(each.history for each in self._writers.of_table(target))):
            return set()
        return {name.lower() for name in table.types if name not in table.has_default}


def _key_types(segment: Segment) -> dict[str, str]:
    return {name: segment.columns[name] for name in segment.keys}


def _written_place(target: str) -> str:
    return f"columns of {target}"


class LastColumns:
    def __init__(self, context: Context, dialect: Dialect) -> None:
        self._context = context
        self._dialect = dialect
        self._writers = WriterTable(dialect)
        # By place: what is noted once all that is staged has been published.
        self._noted: dict[str, str | None] = {}

    def notes(self, segment: Segment, shape: Shape) -> list[tuple[str, Owner, str]]:
        """What the segment's receipt must record."""
        if self._context.ephemeral or not segment.keys:
            return []
        place, columns = _last_place(segment, shape), json.dumps(sorted(segment.columns))
        if place not in self._noted:
            if not (entries := self._writers.of_table(place)):
                self._writers.add(place, _NOBODY, None)
            self._noted[place] = entries[0].history if entries else None
        earlier, self._noted[place] = self._noted[place], columns
        return [] if earlier == columns else [(place, _NOBODY, columns)]

    def require_none_dropped(self, segment: Segment, shape: Shape) -> None:
        """For a segment that builds on the rows of earlier commits."""
        if not (shape.added and segment.keys):
            return
        entries = self._writers.of_table(_last_place(segment, shape))
        written = {name for each in entries for name in json.loads(each.history or "[]")}
        dropped = [name for name in shape.added if name in written]
        if dropped and has_row(self._dialect, segment.target, "1 = 1"):
            raise StageError(
                f"the column '{dropped[0]}' has been dropped from {segment.name}, and would come back with "
                f"values only in the rows that change. To fill it again, run `{segment.reset_command}`. To "
                "be rid of it, first leave it out in the pipeline",
                reason="TargetMissing",
                retryable=True,
            )


def _last_place(segment: Segment, shape: Shape) -> str:
    return f"last columns of {segment.target} from {segment.job} {' '.join(shape.part)}"


def stale_columns(dialect: Dialect, segment: Segment) -> list[str]:
    """Those that the load lacks, and in which no row has a value."""
    table = dialect.find(segment.schema_name, segment.table) if segment.keeps else None
    if table is None or not table.is_own:
        return []
    # Headrace makes no column with a default, so someone else has added that one.
    kept = {
        name.lower() for name in (*segment.keeps, *table.primary_key, *table.has_default, *table.generated)
    }
    # Another scope's writer may be about to fill any column but one that was set aside.
    stale = (
        name for name in table.types if name.lower() not in kept and (is_versioned(name) or not segment.scope)
    )
    quote = dialect.statements.quote
    return [name for name in stale if not has_row(dialect, segment.target, f"{quote(name)} IS NOT NULL")]


def is_in_view(table: str, column: str, views: Iterable[str]) -> bool:
    """For a database that would let a column go although a view needs it. `views` are their definitions."""

    def names(view: str, name: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", view, re.IGNORECASE))

    return any(names(view, table) and (names(view, column) or "*" in view) for view in views)
