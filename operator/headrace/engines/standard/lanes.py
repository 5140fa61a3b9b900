"""Batches on their way along a lane, and what becomes of them where lanes meet."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.plan import PlannedStage
from headrace.engines.evaluation.changes import merged_changes
from headrace.plugin.batch import METADATA, ROW, Batch, absent_in, with_absent
from headrace.plugin.config import DestinationConfig, StageConfig
from headrace.plugin.tables import TABLE, table_of
from headrace.sql.fields import fields_named
from headrace.sql.flow import ColumnFlow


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


class LaneFields:
    """Gives a row that is upserted the fields of all the lanes that it could have taken.

    An upsert leaves alone the columns that a record lacks. A row that has moved to a lane which drops a
    field, or does not compute it, would otherwise keep the value from its earlier lane.
    """

    def __init__(self, stages: Sequence[PlannedStage], configs: Mapping[str, StageConfig]) -> None:
        self._stages = stages
        self._configs = configs
        self._has_union = any(sum(lane.carries_data for lane in each.inputs) > 1 for each in stages)
        # By origin and table: its fields, and those that leave each stage by any way.
        self._known: dict[tuple[str, str], tuple[list[str], dict[str, list[str]]]] = {}

    def read(self, origin: str, records: Batch) -> None:
        table = table_of(records) if self._has_union else None
        # In a changelog, a row that leaves a lane is a delete there, which brings that lane's fields.
        if table and not (table.changelog or table.retracts):
            place, names = (origin, table.name), records.column_names
            if place not in self._known or self._known[place][0] != names:
                self._known[place] = (names, self._follow(origin, names))

    def filled(self, stage: str, config: DestinationConfig, batch: Batch) -> Batch:
        """The added fields have no type, so they make no column."""
        table = table_of(batch) if self._known else None
        if table and config.upserts() and (known := self._known.get((table.origin, table.name))):
            for name in known[1].get(stage, ()):
                if name not in METADATA and not fields_named(name, batch.column_names):
                    batch = batch.append_column(name, pa.nulls(batch.num_rows))
        return batch

    def _follow(self, origin: str, names: list[str]) -> dict[str, list[str]]:
        found, joined = {origin: names}, set[str]()
        for stage in self._stages:
            above = [lane.stage for lane in stage.inputs if lane.carries_data and lane.stage in found]
            if len(above) > 1 or joined.intersection(above):
                joined.add(stage.name)
            entering = list(dict.fromkeys(name for each in above for name in found[each]))
            config = self._configs[stage.name]
            if isinstance(config, DestinationConfig):
                found[stage.name] = entering
            # A lane that is chosen by the table may be one that this table never takes.
            elif above and (flow := config.column_flow()) and not fields_named(TABLE, flow.used):
                found[stage.name] = _after(flow, entering)
        return {name: each for name, each in found.items() if name in joined}


def _after(flow: ColumnFlow, entering: Collection[str]) -> list[str]:
    kept = [name for name in entering if flow.keeps_others and not fields_named(name, flow.dropped)]
    made = (
        name
        for name, read in flow.assigned.items()
        if not read or any(fields_named(each, [*entering, *flow.assigned.keys() - {name}]) for each in read)
    )
    return [*kept, *made]
