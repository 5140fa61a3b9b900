"""Batches on their way along a lane, and what becomes of them where lanes meet."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from headrace.engines.evaluation.changes import merged_changes
from headrace.plugin.batch import ROW, Batch, absent_in, with_absent
from headrace.plugin.tables import table_of


@dataclass(frozen=True)
class LaneBatch:
    batch: Batch
    from_errors: bool = False
    # For a stage that tells its inputs apart: which this is.
    input: str | None = None


def union(lane_batches: list[LaneBatch]) -> Iterator[LaneBatch]:
    """Puts lanes with the same fields back in the origin's order, so that it does not depend on batching."""
    alike: defaultdict[tuple[object, bool], list[Batch]] = defaultdict(list)
    for lane_batch in lane_batches:
        table = table_of(lane_batch.batch)
        shape: object = table.name if table and table.changelog else (lane_batch.batch.schema, table)
        alike[shape, lane_batch.from_errors].append(lane_batch.batch)
    for (shape, from_errors), batches in alike.items():
        if len(batches) == 1 or from_errors:
            yield LaneBatch(_joined(batches), from_errors)
        elif isinstance(shape, str):
            yield LaneBatch(merged_changes(batches))
        else:
            batch = _joined(batches)
            yield LaneBatch(batch.take(pc.sort_indices(batch[ROW])))


def split(lane_batches: list[LaneBatch], row: int) -> tuple[list[LaneBatch], list[LaneBatch]]:
    """The records that come before a row in the origin's order, and the others."""
    earlier, later = [], []
    for lane_batch in lane_batches:
        is_earlier = pc.less(lane_batch.batch[ROW], row)
        if lane_batch.from_errors or not pc.any(is_earlier).as_py():
            later.append(lane_batch)
            continue
        earlier.append(replace(lane_batch, batch=lane_batch.batch.filter(is_earlier)))
        if rest := lane_batch.batch.filter(pc.invert(is_earlier)):
            later.append(replace(lane_batch, batch=rest))
    return earlier, later


def _joined(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    return with_absent(pa.concat_tables(batches), frozenset.intersection(*map(absent_in, batches)))
