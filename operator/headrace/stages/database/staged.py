"""A destination that stages rows in tables of their own, to publish a checkpoint's worth at once.

A staging table has the target's types, so loading it finds the rows that do not fit those. Where the target
has other demands, each batch is also tried on it, in a transaction that is rolled back before the commit.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.context import Context
from headrace.plugin.destination import Contents, Destination, refusing_odd_values
from headrace.plugin.tables import DELETE, INSERT, OP, Fields, table_of
from headrace.sql.steps import Step
from headrace.stages.database.added_columns import AddedColumns
from headrace.stages.database.cascades import without_cascades
from headrace.stages.database.computed_keys import ComputedKeys
from headrace.stages.database.dialect import Dialect
from headrace.stages.database.exactness import Exactness
from headrace.stages.database.latest import REMOVES, SEQUENCE, absent_flag
from headrace.stages.database.left_groups import gets_only_totals, require_no_group_left
from headrace.stages.database.merged_keys import loose_keys, require_no_merged_keys
from headrace.stages.database.ownership import Ownership
from headrace.stages.database.planning import Planner, Shape
from headrace.stages.database.refusals import as_rejected
from headrace.stages.database.rows import STAGING_TIMES, between_truncates, fields_to_write, with_scope
from headrace.stages.database.segment import Segment
from headrace.stages.database.twins import not_unique, twin_queries
from headrace.stages.database.write_options import DatabaseWrite


class StagedDestination(Destination):
    # The source system whose own types it has.
    native: ClassVar[str | None] = None

    def __init__(self, config: DatabaseWrite, context: Context, dialect: Dialect) -> None:
        self._options = config
        self._database = dialect
        self._planner = Planner(config, context, dialect, self.native)
        self._exactness = Exactness()
        self._upserts_totals = config.mode is None and gets_only_totals(context)
        self.ownership = Ownership(config, context, dialect)
        self._added = AddedColumns(dialect)
        self._computed = ComputedKeys(dialect, self.flushed)
        # Those written since the last `prepare`, and the shape that each was begun with.
        self.segments: list[Segment] = []
        self._shapes: list[Shape] = []
        # The target that was written last, and where in `segments` each place's and part's last one is.
        self._last: str | None = None
        self._open: dict[object, int] = {}
        # By place, part and shape: where in `segments` the last such one is.
        self._alike: dict[object, int] = {}
        # By place: the columns that have arrived since it was emptied.
        self._loaded: dict[tuple[str, ...], set[str]] = {}
        # By place in `segments`: the SEQUENCE up to which a changelog had no update or delete.
        self._inserted: dict[int, int] = {}

    @abstractmethod
    def create(self, segment: Segment) -> Segment:
        """Makes a staging table, and returns the segment with its name."""

    def share(self, segment: Segment) -> bool:
        """Readies its staging table for the rows of later segments too, if the database does that."""
        return False

    @abstractmethod
    def load(self, segment: Segment, columns: Mapping[str, pa.Array]) -> dict[int, str]:
        """Adds rows to the staging table. Returns why it refused any, by their place in `columns`."""

    @abstractmethod
    def begin_trial(self, segment: Segment) -> None: ...

    @abstractmethod
    def try_out(self, segment: Segment, rows: range) -> dict[int, str]:
        """Tries staged rows on the target. Returns why it refused any, by SEQUENCE, and unstages those."""

    @abstractmethod
    def end_trial(self) -> None: ...

    @abstractmethod
    def seal(self, segments: Sequence[Segment]) -> Json:
        """Makes them durable, and returns what `commit` is to be given."""

    def flushed(self, segments: Sequence[Segment]) -> Sequence[Segment]:
        """The segments once all their rows are in their staging tables, with the columns' names there."""
        return segments

    def steps(self, fields: Fields) -> Sequence[Step]:
        is_native = fields.table and fields.table.dialect == self.native
        return () if is_native else refusing_odd_values(fields)

    def write(self, batch: Batch) -> Sequence[Rejected]:
        info = table_of(batch)
        fields, unfit = self._fields(batch)
        shape = self._planner.shape(fields, info)
        unfit |= self._inexact(fields, shape)
        rejected = as_rejected(
            batch, {row: f"{shape.segment.name} refuses the row: {why}" for row, why in unfit.items()}
        )
        if unfit:
            batch = batch.take(
                pa.array([row for row in range(batch.num_rows) if row not in unfit], pa.int64())
            )
        if not shape.applies_changes:
            clears = self._planner.starts_load(shape, info, self.ownership.is_reset)
            return rejected + self._stage(batch, shape, clears=clears)
        for part in between_truncates(batch):
            is_truncate = isinstance(part, str)
            rejected += self._stage(batch.slice(0, 0) if is_truncate else part, shape, clears=is_truncate)
        return rejected

    def holds_output(self, first_epoch: int) -> bool | None:
        return self._planner.holds_output()

    def contents(self, table: str | None) -> Contents | None:
        return self._planner.contents(table)

    def prepare(self) -> Json:
        if not self.segments and (emptied := self._planner.table_to_empty()):
            self._begin(emptied, clears=True)
        self.end_trial()
        self.ownership.confirm()
        self._require_distinct_keys()
        self._require_unique_loads()
        self._require_no_merged_keys()
        self._computed.require_unique(self.segments, self._shapes)
        self._require_no_group_left()
        self.segments = without_cascades(self._database, self.segments, self._shapes)
        self._planner.forget()
        segments = self._added.spared(self._with_new_shapes(), may_wipe=self._options.mode == "Replace")
        sealed = self.seal(segments) if segments else None
        self.segments, self._shapes, self._open, self._loaded, self._inserted = [], [], {}, {}, {}
        self._alike = {}
        return sealed

    def _fields(self, batch: Batch) -> tuple[Batch, dict[int, str]]:
        info = table_of(batch)
        fields = fields_to_write(batch, self._options, datetime.now(UTC))
        return with_scope(fields, self._options.placement(info.name if info else None))

    def _inexact(self, fields: Batch, shape: Shape) -> dict[int, str]:
        reasons: dict[int, str] = {}
        for name, limit in shape.limits.items():
            column = shape.fields[name]
            why = f"the column '{column}' ({shape.segment.columns[column]}) cannot hold its value exactly"
            reasons |= dict.fromkeys(self._exactness.rows_beyond(fields[name].combine_chunks(), limit), why)
        return reasons

    def _stage(self, batch: Batch, shape: Shape, *, clears: bool) -> list[Rejected]:
        if not shape.segment.columns:
            if clears and shape.segment.existed:
                self._begin(shape, clears=True)
            return as_rejected(
                batch, dict.fromkeys(range(batch.num_rows), "the record has no value to write")
            )
        place = self._open.get((shape.place, shape.part))
        # Foreign keys need the order between tables kept too.
        is_interrupted = shape.is_tried and self._last != shape.segment.target
        # Where the last record for a key wins, so does the order between sources.
        is_overtaken = shape.claim.action == "Merge" and self._open.get(shape.place) != place
        if (
            place is None
            or clears
            or is_interrupted
            or is_overtaken
            or not shape.continues(self.segments[place])
        ):
            place = self._begin(shape, clears=clears)
        self._last = shape.segment.target
        if shape.place in self._loaded and (batch.num_rows or shape.applies_changes):
            self._loaded[shape.place].update(shape.named)
        if not batch.num_rows:
            return []
        before = self.segments[place]
        columns = self._columns(batch, shape, before)
        if self._options.mode is None:
            self._computed.note(batch, shape, before)
        is_new = pc.all(pc.equal(batch[OP], INSERT)).as_py() if shape.applies_changes else before.clears
        segment = self.segments[place] = before.but(
            rows=before.rows + batch.num_rows,
            has_deletes=before.has_deletes or REMOVES in columns,
            has_updates=before.has_updates or not is_new,
        )
        if shape.applies_changes and not segment.has_updates:
            self._inserted[place] = segment.sequences.stop
        reasons = self.load(segment, columns)
        if shape.is_tried:
            added = segment.sequences[before.rows :]
            reasons |= {row - added.start: reason for row, reason in self.try_out(segment, added).items()}
        return as_rejected(batch, reasons)

    def _begin(self, shape: Shape, *, clears: bool) -> int:
        place = self._open[shape.place, shape.part] = self._open[shape.place] = len(self.segments)
        # Listed at once, so that its staging table is dropped if it is refused.
        self.segments.append(self._with_staging(shape, shape.segment.but(clears=clears)))
        self._shapes.append(shape)
        segment = self.segments[place] = self.ownership.admit(self.segments[place], shape)
        self._added.note(segment)
        if segment.empties:
            self._loaded[shape.place] = set()
        if shape.is_tried:
            self.begin_trial(segment)
        return place

    def _with_staging(self, shape: Shape, segment: Segment) -> Segment:
        """Truncates and tables that take turns make many segments, and a commit locks each staging table."""
        kind = (shape.place, shape.part, tuple(segment.columns.items()), segment.keys, segment.absent)
        earlier, self._alike[kind] = self._alike.get(kind), len(self.segments)
        if earlier is None or not self.share(self.segments[earlier]):
            return self.create(segment)
        before = self.segments[earlier] = self.segments[earlier].but(is_shared=True)
        return segment.but(staging=before.staging, is_shared=True, first=before.sequences.stop)

    def _with_new_shapes(self) -> list[Segment]:
        """The last segment of each load says which columns are to remain."""
        segments = list(self.segments)
        for place, columns in self._loaded.items() if self._options.drift == "Follow" else ():
            last = self._open[place]
            segments[last] = segments[last].but(keeps=tuple(sorted(columns)))
        return segments

    def _require_distinct_keys(self) -> None:
        """Several source tables may replace one table together, unless one would overwrite another's rows."""
        parts: dict[object, list[tuple[tuple[str, str], Segment]]] = {}
        for shape, segment in zip(self._shapes, self.segments, strict=True):
            if self._options.mode == "Replace" and segment.keys and segment.rows and shape.part[1]:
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
        for index, (shape, segment) in enumerate(zip(self._shapes, self.segments, strict=True)):
            if not segment.keys or shape.has_source_key or self._options.mode == "Upsert":
                continue
            if shape.is_load:
                place = (shape.place, shape.part, segment.keys)
                loads[place] = [*(() if segment.clears else loads.get(place, ())), segment]
            elif index in self._inserted:
                # Nor have inserts with no delete between them, as those of a snapshot.
                loads[index] = [segment]
        sql = self._database.statements
        for key, load in zip(loads, map(self.flushed, loads.values()), strict=True):
            first = load[0]
            alike = (
                name
                for name, type_ in first.columns.items()
                if all(each.columns.get(name) == type_ for each in load)
            )
            columns = [name for name in alike if name.lower() not in STAGING_TIMES or name in first.keys]
            items = ", ".join(map(sql.quote, dict.fromkeys([*first.keys, *columns])))
            among = f" WHERE {sql.quote(SEQUENCE)} < {self._inserted[key]}" if isinstance(key, int) else ""
            rows = " UNION ALL ".join(f"SELECT {items} FROM {each.staged} p{among}" for each in load)
            queries = twin_queries(sql.quote, sql.text, f"({rows}) s", "TRUE", first.keys, columns)
            if all(self._database.rows(f"{each} LIMIT 1") for each in queries):
                raise not_unique(f"the load for {first.name}", first.keys)

    def _require_no_merged_keys(self) -> None:
        runs: dict[object, list[tuple[Shape, Segment]]] = {}
        for shape, segment in zip(self._shapes, self.segments, strict=True):
            if shape.has_source_key and self._options.mode != "Upsert" and loose_keys(segment):
                place = (shape.place, shape.part, segment.keys)
                runs[place] = [*(() if segment.clears else runs.get(place, ())), (shape, segment)]
        for run in runs.values():
            shape, first = run[0]
            # Rows that are only marked as deleted keep the old spelling of a key.
            is_kept = first.existed and not (first.clears or first.soft or {*shape.added} & {*first.keys})
            segments = self.flushed([segment for _, segment in run])
            require_no_merged_keys(
                self._database, segments, with_published=is_kept and shape.spells_keys_exactly
            )

    def _require_no_group_left(self) -> None:
        if not (self._upserts_totals and self.gets_everything):
            return
        places: dict[object, list[Segment]] = {}
        for shape, segment in zip(self._shapes, self.segments, strict=True):
            if segment.keys:
                places.setdefault(shape.place, []).append(segment)
        if not self.segments and self._options.keys and (unwritten := self._planner.named_table()):
            places[unwritten.place] = [unwritten.segment]
        for segments in places.values():
            require_no_group_left(self._database, segments, self.flushed)

    def _share_a_key(self, numbered: Sequence[tuple[int, Segment]]) -> bool:
        segments = self.flushed([each for _, each in numbered])
        keys = ", ".join(map(self._database.statements.quote, segments[0].keys))
        rows = " UNION ALL ".join(
            f"SELECT {keys}, {number} AS hr_source FROM {each.staged} p"
            for (number, _), each in zip(numbered, segments, strict=True)
        )
        shared = f"SELECT 1 FROM ({rows}) s GROUP BY {keys} HAVING min(hr_source) < max(hr_source) LIMIT 1"
        return bool(self._database.rows(shared))

    def _columns(self, batch: Batch, shape: Shape, segment: Segment) -> dict[str, pa.Array]:
        fields, rows = self._fields(batch)[0], batch.num_rows
        columns = {column: fields[name].combine_chunks() for name, column in shape.fields.items()}
        columns[SEQUENCE] = pa.arange(segment.sequences.stop, segment.sequences.stop + rows)
        if shape.applies_changes and (deletes := pc.equal(batch[OP].combine_chunks(), DELETE)).true_count:
            columns[REMOVES] = pc.if_else(deletes, True, None)
        for column in shape.absent:
            flags = columns[REMOVES].is_null() if REMOVES in columns else pa.repeat(True, rows)
            columns[absent_flag(list(segment.columns).index(column))] = pc.if_else(flags, True, None)
        return columns
