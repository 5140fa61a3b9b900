"""The checks of keys that staged rows must pass before the checkpoint.

An upsert keeps one row for each key and says nothing of the others, and it never removes a row. Each check
finds one way in which that would lose a row, or leave an old one to pass for current:

- Two source tables that replace one target have a key in common.
- A load has different rows with one key, where the origin does not vouch for that key.
- The target's collation takes two keys for one, such as `a` and `A`.
- The totals of a whole source are upserted, and the source has lost a group.
- A stage has computed one key for two rows of a changelog. A log inserts a row only where there is none, so
  an insert for a key that has a row is of another one.

They are queries on the staging tables, so they hold no keys in memory.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.errors import StageError
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.plugin.coverage import Coverage
from headrace.plugin.tables import INSERT, OP, table_of
from headrace.stages.database.duplicates import duplicate_queries, not_unique
from headrace.stages.database.write.dialect import Dialect, has_row
from headrace.stages.database.write.planning import Shape
from headrace.stages.database.write.segment import REMOVES, SEQUENCE, Segment
from headrace.stages.database.write_options import DELETED_AT, STAGING_TIMES, Mode
from headrace.stages.registry import config_of

# More than a staging table has rows, so that one number orders the changes of several.
_SEGMENT_ROOM = 2**40

# The origins that deliver no insert twice where a key is computed.
_EXACT_LOGS = ("postgres", "mysql")


@dataclass(frozen=True)
class KeyChecks:
    """Of one checkpoint's segments."""

    mode: Mode | None
    dialect: Dialect
    flushed: Callable[[Sequence[Segment]], Sequence[Segment]]
    # Each segment, with the shape that it was begun with.
    staged: Sequence[tuple[Shape, Segment]]
    # By place in `staged`: the SEQUENCE up to which a changelog had no update or delete.
    inserted: Mapping[int, int]

    def require_all(self) -> None:
        self._require_distinct_keys()
        self._require_unique_loads()
        self._require_exact_collation()

    def _require_distinct_keys(self) -> None:
        """Several source tables may replace one table together, unless one would overwrite another's rows."""
        parts: dict[object, list[tuple[tuple[str, str], Segment]]] = {}
        for shape, segment in self.staged:
            if self.mode == "Replace" and segment.keys and segment.rows and shape.part[1]:
                parts.setdefault((shape.place, segment.keys), []).append((shape.part, segment))
        for group in parts.values():
            sources = list(dict.fromkeys(part for part, _ in group))
            if len(sources) > 1 and self._share_a_key([(sources.index(part), each) for part, each in group]):
                names = ", ".join(f"{table} from '{origin}'" for origin, table in sources[:3])
                raise StageError(
                    f"the tables that replace {group[0][1].name} ({names}) have keys in common, and would "
                    "overwrite each other's rows. Give each a destination or an entry of tables with a "
                    "scope, such as scope: [{name: region, value: eu}]",
                    reason="TablesCollide",
                )

    def _require_unique_loads(self) -> None:
        """A load has no last row for a key. Its origin vouches only for the keys that it knows."""
        loads: dict[object, list[Segment]] = {}
        for index, (shape, segment) in enumerate(self.staged):
            if not segment.keys or shape.has_source_key or self.mode == "Upsert":
                continue
            if shape.is_load:
                place = (shape.place, shape.part, segment.keys)
                loads[place] = [*(() if segment.clears else loads.get(place, ())), segment]
            elif index in self.inserted:
                # Nor have inserts with no delete between them, as those of a snapshot.
                loads[index] = [segment]
        sql = self.dialect.statements
        for key, load in zip(loads, map(self.flushed, loads.values()), strict=True):
            first = load[0]
            alike = (
                name
                for name, type_ in first.columns.items()
                if all(each.columns.get(name) == type_ for each in load)
            )
            columns = [name for name in alike if name.lower() not in STAGING_TIMES or name in first.keys]
            items = ", ".join(map(sql.quote, dict.fromkeys([*first.keys, *columns])))
            among = f" WHERE {sql.quote(SEQUENCE)} < {self.inserted[key]}" if isinstance(key, int) else ""
            rows = " UNION ALL ".join(f"SELECT {items} FROM {each.staged} p{among}" for each in load)
            queries = duplicate_queries(sql.quote, sql.text, f"({rows}) s", "TRUE", first.keys, columns)
            if all(self.dialect.rows(f"{each} LIMIT 1") for each in queries):
                raise not_unique(f"the load for {first.name}", first.keys)

    def _require_exact_collation(self) -> None:
        runs: dict[object, list[tuple[Shape, Segment]]] = {}
        for shape, segment in self.staged:
            if shape.has_source_key and self.mode != "Upsert" and _loose_keys(segment):
                place = (shape.place, shape.part, segment.keys)
                runs[place] = [*(() if segment.clears else runs.get(place, ())), (shape, segment)]
        for run in runs.values():
            shape, first = run[0]
            # Rows that are only marked as deleted keep the old spelling of a key.
            is_kept = first.existed and not (first.clears or first.soft or {*shape.added} & {*first.keys})
            segments = self.flushed([segment for _, segment in run])
            _require_no_collation_clash(
                self.dialect, segments, with_published=is_kept and shape.has_exact_keys
            )

    def _share_a_key(self, numbered: Sequence[tuple[int, Segment]]) -> bool:
        segments = self.flushed([each for _, each in numbered])
        keys = ", ".join(map(self.dialect.statements.quote, segments[0].keys))
        rows = " UNION ALL ".join(
            f"SELECT {keys}, {number} AS hr_source FROM {each.staged} p"
            for (number, _), each in zip(numbered, segments, strict=True)
        )
        shared = f"SELECT 1 FROM ({rows}) s GROUP BY {keys} HAVING min(hr_source) < max(hr_source) LIMIT 1"
        return bool(self.dialect.rows(shared))


def _loose_keys(segment: Segment) -> list[str]:
    """MySQL's dialect names a column's collation unless it is the exact one."""
    types = {key: segment.columns.get(key, "") for key in segment.keys}
    return [key for key, type_ in types.items() if " COLLATE " in type_ or type_.endswith("citext")]


def _require_no_collation_clash(
    dialect: Dialect, segments: Sequence[Segment], *, with_published: bool
) -> None:
    """Of one table's segments, in their order. A key may change its case, so only those that remain count."""
    sql, first = dialect.statements, segments[0]
    names = [sql.quote(key) for key in first.keys]
    keys, removes = ", ".join(names), sql.quote(REMOVES)
    changes = [
        f"SELECT {keys}, {number * _SEGMENT_ROOM} + {sql.quote(SEQUENCE)} AS hr_order, "
        f"CASE WHEN {removes} IS NULL THEN 1 ELSE 0 END AS hr_stays FROM {each.staged} p"
        for number, each in enumerate(segments)
    ]
    if with_published:
        theirs = ", ".join(f"t.{name}" for name in names)
        match = " AND ".join(f"t.{name} = p.{name}" for name in names)
        changes += [
            f"SELECT {theirs}, -1, 1 FROM {each.staged} p JOIN {each.target} t ON {match}"
            for each in segments
        ]
    loose = _loose_keys(first)
    spellings = ", ".join(f"CAST({sql.quote(key)} AS {sql.text})" for key in loose)
    remaining = (
        f"SELECT {keys} FROM ({' UNION ALL '.join(changes)}) c GROUP BY {keys}, {spellings} "
        "HAVING max(CASE WHEN hr_stays = 1 THEN hr_order END) = max(hr_order)"
    )
    if dialect.rows(f"SELECT 1 FROM ({remaining}) r GROUP BY {keys} HAVING count(*) > 1 LIMIT 1"):
        raise StageError(
            f"{first.name} takes different keys for one, as it ignores case, accents or last spaces in "
            f"({', '.join(loose)}), so a row would overwrite another. Make that column compare exactly: "
            "with the collation utf8mb4_0900_bin in MySQL, utf8mb4_nopad_bin in MariaDB, or as text in "
            "PostgreSQL",
            reason="KeyNotUnique",
            retryable=True,
        )


def gets_only_totals(context: Context) -> bool:
    """Whether a stage's records are all the result of a whole run, and come to this instance."""
    stages = context.feeds.stages
    coverage = Coverage(
        {name: config_of(each) for name, each in stages.items()},
        {name: each.inputs for name, each in stages.items()},
    )
    if context.writer.instances > 1 or context.stage not in stages:
        return False
    summing = coverage.summing()
    beside = coverage.above(context.stage, lambda lane: lane.stage not in summing)
    return bool(summing) and beside.isdisjoint(coverage.origins(context.stage))


def require_no_stale_groups(
    dialect: Dialect, segments: Sequence[Segment], flushed: Callable[[Sequence[Segment]], Sequence[Segment]]
) -> None:
    """`segments` are all that a run has for one table and scope. Those without rows need not be staged."""
    first, sql = segments[0], dialect.statements
    table = dialect.find(first.schema_name, first.table)
    if table is None or any(each.clears for each in segments):
        return
    if not {*first.keys, *first.scope} <= table.types.keys():
        return

    def keys(segment: Segment) -> str:
        return ", ".join(map(sql.quote, segment.keys))

    within = sql.within(first.scope)
    if staged := [each for each in segments if each.rows]:
        held = f"SELECT {keys(first)}, 0 AS hr_staged FROM {first.target} WHERE {within}"
        rows = " UNION ALL ".join(
            [held, *(f"SELECT {keys(each)}, 1 FROM {each.staged} s" for each in flushed(staged))]
        )
        is_left = bool(
            dialect.rows(f"SELECT 1 FROM ({rows}) s GROUP BY {keys(first)} HAVING max(hr_staged) = 0 LIMIT 1")
        )
    else:
        is_left = has_row(dialect, first.target, within)
    if is_left:
        raise StageError(
            f"{first.name} has rows whose keys this run's result lacks, and they would pass for current. To "
            "remove them, set mode: Replace. To keep them, state mode: Upsert",
            reason="RowsLeft",
        )


class ComputedKeys:
    def __init__(self, dialect: Dialect, flushed: Callable[[Sequence[Segment]], Sequence[Segment]]) -> None:
        self._dialect = dialect
        self._flushed = flushed
        # By staging table: the SEQUENCE of each insert.
        self._inserts: dict[str, list[pa.Array]] = {}

    def note(self, batch: Batch, shape: Shape, segment: Segment) -> None:
        """The batch is about to be added to the segment."""
        info = table_of(batch)
        if shape.applies_changes and not shape.has_source_key and info and info.dialect in _EXACT_LOGS:
            rows = pc.indices_nonzero(pc.equal(batch[OP].combine_chunks(), INSERT)).cast(pa.int64())
            if len(rows):
                self._inserts.setdefault(segment.staging, []).append(pc.add(rows, segment.rows))

    def require_unique(self, segments: Sequence[Segment], shapes: Sequence[Shape]) -> None:
        """Of one checkpoint."""
        runs: dict[object, list[Segment]] = {}
        for segment, shape in zip(segments, shapes, strict=True) if self._inserts else ():
            place = (shape.place, shape.part, *((key, segment.columns[key]) for key in segment.keys))
            runs[place] = [*(() if segment.clears else runs.get(place, ())), segment]
        for run in runs.values():
            # The start of a copy is checked as a load is.
            is_copy = run[0].clears and not any(each.has_updates for each in run)
            inserts = [self._inserts.get(each.staging) for each in run]
            if any(inserts) and not is_copy and self._inserts_twice(self._flushed(run), inserts):
                raise not_unique(f"the changes for {run[0].name}", run[0].keys)
        self._inserts = {}

    def _inserts_twice(self, run: Sequence[Segment], inserts: Sequence[list[pa.Array] | None]) -> bool:
        quote = self._dialect.statements.quote
        keys = ", ".join(map(quote, run[0].keys))
        live = f"CASE WHEN {quote(REMOVES)} IS NULL THEN 1 ELSE 0 END"
        parts = [
            f"SELECT {keys}, {number} AS hr_part, {quote(SEQUENCE)} AS hr_row, {live} AS hr_live "
            f"FROM {each.staging}"
            for number, each in enumerate(run)
        ]
        rows = " UNION ALL ".join([*parts, *self._held(run)])
        before = f"lag(hr_live) OVER (PARTITION BY {keys} ORDER BY hr_part, hr_row)"
        following = self._dialect.rows(
            f"SELECT hr_part, hr_row FROM (SELECT hr_part, hr_row, {before} AS hr_before FROM ({rows}) s) t "
            "WHERE hr_before = 1 AND hr_part >= 0"
        )
        for number, own in enumerate(inserts):
            places = pa.array([int(row) for part, row in following if int(part) == number], pa.int64())
            if own and pc.is_in(places, pa.concat_arrays(own)).true_count:
                return True
        return False

    def _held(self, run: Sequence[Segment]) -> list[str]:
        """Queries for the table's rows that have a staged key."""
        first, quote = run[0], self._dialect.statements.quote
        table = None if first.clears else self._dialect.find(first.schema_name, first.table)
        if table is None or any(table.types.get(key) != first.columns[key] for key in first.keys):
            return []
        names = list(map(quote, first.keys))
        same = " AND ".join(f"t.{name} = s.{name}" for name in names)
        deleted = [name for name in table.types if first.soft and name.lower() == DELETED_AT]
        same += "".join(f" AND t.{quote(name)} IS NULL" for name in deleted)
        keys = ", ".join(f"s.{name}" for name in names)
        return [
            f"SELECT {keys}, -1, 0, 1 FROM {each.staging} s JOIN {first.target} t ON {same}" for each in run
        ]
