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

from headrace.api.model import Json
from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.destination import Destination
from headrace.plugin.steps import Fields, Step, refusing_odd_values
from headrace.plugin.tables import DELETE, INSERT, OP, table_of
from headrace.stages.database.latest import REMOVES, SEQUENCE, absent_flag
from headrace.stages.database.planning import Dialect, Planner, Shape
from headrace.stages.database.refusals import as_rejected
from headrace.stages.database.rows import between_truncates, fields_to_write
from headrace.stages.database.segment import Segment
from headrace.stages.database.write_options import DatabaseWrite


class StagedDestination(Destination):
    # The source system whose own types it has.
    native: ClassVar[str | None] = None

    def __init__(self, config: DatabaseWrite, dialect: Dialect) -> None:
        self._options = config
        self._planner = Planner(config, dialect, self.native)
        # Those written since the last `prepare`.
        self.segments: list[Segment] = []
        # The target that was written last, and the place of each target's last segment.
        self._last: str | None = None
        self._open: dict[str, int] = {}

    @abstractmethod
    def create(self, segment: Segment, *, is_tried: bool) -> Segment:
        """Makes a staging table, and returns the segment with its name."""

    @abstractmethod
    def load(self, segment: Segment, columns: Mapping[str, pa.Array]) -> dict[int, str]:
        """Adds rows to the staging table. Returns why it refused any, by their place in `columns`."""

    @abstractmethod
    def try_out(self, segment: Segment, rows: range) -> dict[int, str]:
        """Tries staged rows on the target. Returns why it refused any, by SEQUENCE, and unstages those."""

    @abstractmethod
    def end_trial(self) -> None: ...

    @abstractmethod
    def seal(self, segments: Sequence[Segment]) -> Json:
        """Makes them durable, and returns what `commit` is to be given."""

    def steps(self, fields: Fields) -> Sequence[Step]:
        is_native = fields.table and fields.table.dialect == self.native
        return () if is_native else refusing_odd_values(fields)

    def write(self, batch: Batch) -> Sequence[Rejected]:
        info = table_of(batch)
        shape = self._planner.shape(self._fields(batch), info)
        if not shape.applies_changes:
            return self._stage(batch, shape, clears=self._planner.starts_load(shape, info))
        rejected = []
        for part in between_truncates(batch):
            is_truncate = isinstance(part, str)
            rejected += self._stage(batch.slice(0, 0) if is_truncate else part, shape, clears=is_truncate)
        return rejected

    def holds_output(self, first_epoch: int) -> bool | None:
        return self._planner.holds_output()

    def prepare(self) -> Json:
        if not self.segments and (emptied := self._planner.table_to_empty()):
            self._begin(emptied, clears=True)
        self.end_trial()
        self._planner.forget()
        segments, self.segments, self._open = self.segments, [], {}
        return self.seal(segments) if segments else None

    def _fields(self, batch: Batch) -> Batch:
        return fields_to_write(batch, self._options, datetime.now(UTC))

    def _stage(self, batch: Batch, shape: Shape, *, clears: bool) -> list[Rejected]:
        if not shape.segment.columns:
            return as_rejected(
                batch, dict.fromkeys(range(batch.num_rows), "the record has no value to write")
            )
        place = self._open.get(shape.segment.target)
        # Foreign keys need the order between tables kept too.
        is_interrupted = shape.is_tried and self._last != shape.segment.target
        if place is None or clears or is_interrupted or not shape.continues(self.segments[place]):
            place = self._begin(shape, clears=clears)
        self._last = shape.segment.target
        if not batch.num_rows:
            return []
        before = self.segments[place]
        columns = self._columns(batch, shape, before)
        is_new = pc.all(pc.equal(batch[OP], INSERT)).as_py() if shape.applies_changes else before.clears
        segment = self.segments[place] = before.but(
            rows=before.rows + batch.num_rows,
            has_deletes=before.has_deletes or REMOVES in columns,
            has_updates=before.has_updates or not is_new,
        )
        reasons = self.load(segment, columns)
        if shape.is_tried:
            tried = self.try_out(segment, range(before.rows, segment.rows))
            reasons |= {row - before.rows: reason for row, reason in tried.items()}
        return as_rejected(batch, reasons)

    def _begin(self, shape: Shape, *, clears: bool) -> int:
        segment = self.create(shape.segment.but(clears=clears), is_tried=shape.is_tried)
        self._open[segment.target] = len(self.segments)
        self.segments.append(segment)
        return self._open[segment.target]

    def _columns(self, batch: Batch, shape: Shape, segment: Segment) -> dict[str, pa.Array]:
        fields, rows = self._fields(batch), batch.num_rows
        columns = {column: fields[name].combine_chunks() for name, column in shape.fields.items()}
        columns[SEQUENCE] = pa.arange(segment.rows, segment.rows + rows)
        if shape.applies_changes and (deletes := pc.equal(batch[OP].combine_chunks(), DELETE)).true_count:
            columns[REMOVES] = pc.if_else(deletes, True, None)
        for column in shape.absent:
            flags = columns[REMOVES].is_null() if REMOVES in columns else pa.repeat(True, rows)
            columns[absent_flag(list(segment.columns).index(column))] = pc.if_else(flags, True, None)
        return columns
