"""A destination that stages rows in tables of their own, to publish a checkpoint's worth at once.

It is a two-phase commit. `prepare` makes the staged rows durable, the engine stores the checkpoint, and
`commit` applies them in a transaction that also records the commit, so that a repeat does nothing. A commit
must not fail over a row, since that row's offset is stored by then.

A staging table therefore has the target's types, and loading it finds the rows that do not fit those. Where
the target has other demands, each batch also gets a dry run on it, in a transaction that is rolled back.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.model import Json
from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.context import Context
from headrace.plugin.destination import Contents, Destination, refusing_odd_values
from headrace.plugin.tables import DELETE, INSERT, OP, Fields, table_of
from headrace.sql.steps import Step
from headrace.stages.database.write.cascades import without_cascades
from headrace.stages.database.write.checks import (
    ComputedKeys,
    KeyChecks,
    gets_only_totals,
    require_no_stale_groups,
)
from headrace.stages.database.write.columns import AddedColumns
from headrace.stages.database.write.dialect import Dialect
from headrace.stages.database.write.ownership import Ownership
from headrace.stages.database.write.planning import Planner, Shape
from headrace.stages.database.write.precision import PrecisionCheck
from headrace.stages.database.write.refusals import as_rejected
from headrace.stages.database.write.rows import between_truncates, fields_to_write, with_scope
from headrace.stages.database.write.segment import REMOVES, SEQUENCE, Segment, absent_flag
from headrace.stages.database.write_options import DatabaseWrite


class StagedDestination(Destination):
    # The source system whose own types it has.
    native: ClassVar[str | None] = None

    def __init__(self, config: DatabaseWrite, context: Context, dialect: Dialect) -> None:
        self._options = config
        self._database = dialect
        self._planner = Planner(config, context, dialect, self.native)
        self._precision = PrecisionCheck()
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
    def begin_dry_run(self, segment: Segment) -> None: ...

    @abstractmethod
    def dry_run(self, segment: Segment, rows: range) -> dict[int, str]:
        """Tries staged rows on the target. Returns why it refused any, by SEQUENCE, and unstages those."""

    @abstractmethod
    def end_dry_run(self) -> None: ...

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
        self.end_dry_run()
        self.ownership.confirm()
        staged = list(zip(self._shapes, self.segments, strict=True))
        KeyChecks(self._options.mode, self._database, self.flushed, staged, self._inserted).require_all()
        self._computed.require_unique(self.segments, self._shapes)
        self._require_no_stale_groups()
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
            reasons |= dict.fromkeys(self._precision.rows_beyond(fields[name].combine_chunks(), limit), why)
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
        is_interrupted = shape.needs_dry_run and self._last != shape.segment.target
        # Where the last record for a key wins, so does the order between sources.
        is_overtaken = shape.owner.action == "Merge" and self._open.get(shape.place) != place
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
        if shape.needs_dry_run:
            added = segment.sequences[before.rows :]
            reasons |= {row - added.start: reason for row, reason in self.dry_run(segment, added).items()}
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
        if shape.needs_dry_run:
            self.begin_dry_run(segment)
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

    def _require_no_stale_groups(self) -> None:
        if not (self._upserts_totals and self.gets_everything):
            return
        places: dict[object, list[Segment]] = {}
        for shape, segment in zip(self._shapes, self.segments, strict=True):
            if segment.keys:
                places.setdefault(shape.place, []).append(segment)
        if not self.segments and self._options.keys and (unwritten := self._planner.named_table()):
            places[unwritten.place] = [unwritten.segment]
        for segments in places.values():
            require_no_stale_groups(self._database, segments, self.flushed)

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
