"""Deletes a row from an upserted table once a filter or a route keeps it out.

An origin without a log, as with the method Incremental, sends a row that has changed as a plain record. If
that record does not reach a destination, the row's earlier version would stay there. So the engine notes
which records went missing, and sends their keys down the same lanes as deletes. Masks and renames apply to
these keys, and only destinations that upsert by them are given any.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.errors import StageError, blaming
from headrace.api.plan import MAIN, Lane, PlannedStage
from headrace.engines.evaluation.chain import Chain
from headrace.engines.evaluation.changes import for_destination, keys_only, last_of_each
from headrace.engines.standard.destination_writer import DestinationWriter
from headrace.plugin.batch import METADATA, ROW, Batch, with_fields
from headrace.plugin.config import DestinationConfig, ProcessorConfig, StageConfig
from headrace.plugin.processor import BatchProcessor, Output
from headrace.plugin.tables import DELETE, TableInfo, table_of, with_table
from headrace.sql.fields import fields_named
from headrace.sql.metadata import OP

# Stages that are evaluated together: the first, the last, and their steps.
Group = tuple[PlannedStage, PlannedStage, Chain]


@dataclass
class _Watch:
    """A table's records, from an origin or from a stage that deletes cannot be sent through."""

    start: Lane
    batch: Batch
    # By destination: the records that reached it, or that are missing for another reason than a condition.
    settled: defaultdict[str, list[pa.ChunkedArray]] = field(default_factory=lambda: defaultdict(list))


class Retractions:
    def __init__(
        self,
        groups: Sequence[Group],
        stages: Sequence[PlannedStage],
        configs: Mapping[str, StageConfig],
        running: Mapping[str, object],
    ) -> None:
        self.warnings: set[str] = set()
        self._groups = groups
        self._running = running
        self._configs = configs
        self._upserting = {
            name: config
            for name, config in self._configs.items()
            if isinstance(config, DestinationConfig) and config.upserts()
        }
        # For each stage, those of them that it feeds.
        self._feeds = defaultdict(set, {name: {name} for name in self._upserting})
        for stage in reversed(stages):
            for lane in (each for each in stage.inputs if each.carries_data):
                self._feeds[lane.stage] |= self._feeds[stage.name]
        self._watches: list[_Watch] = []

    def watch(self, start: Lane, batch: Batch) -> None:
        """Called before the records go on from there."""
        table = table_of(batch) if self._feeds[start.stage] and batch.num_rows else None
        if table and table.keys and not (table.changelog or table.load):
            self._watches.append(_Watch(start, batch))

    def settle(self, stage: str, records: Batch) -> None:
        """These records were written there, or failed there. An error deletes nothing.

        Records that have lost their numbers may be any, so then nothing is deleted either.
        """
        for watch in self._watches:
            for name in self._feeds[stage]:
                watch.settled[name].append((records if ROW in records.column_names else watch.batch)[ROW])

    def hold(self, stage: str, records: Batch) -> None:
        """A stage that remembers records, or runs code, has reasons of its own to leave one out."""
        if self._watches and not self._is_transparent(stage):
            self.settle(stage, records)

    def release(self, lane: Lane, batch: Batch) -> None:
        """What such a stage emits is watched from there on."""
        if self._watches and lane.carries_data and not self._is_transparent(lane.stage):
            self.watch(lane, batch)

    def send(self) -> None:
        """Called once the watched records have gone as far as they go."""
        watches, self._watches = self._watches, []
        for watch in watches:
            missing = {name: _missing(watch, name) for name in self._feeds[watch.start.stage]}
            if places := [rows for rows in missing.values() if len(rows)]:
                deletes = _as_deletes(_among(watch.batch, pa.concat_arrays(places)))
                self._carry(watch.start, deletes, missing)

    def _carry(self, start: Lane, deletes: Batch, missing: Mapping[str, pa.Array]) -> None:
        is_origin = not isinstance(self._configs[start.stage], ProcessorConfig)
        lanes = defaultdict(list, {} if is_origin else {start: [deletes]})
        for first, last, chain in self._groups:
            if not any(len(missing.get(name, ())) for name in self._feeds[last.name]):
                continue
            arriving = [batch for lane in first.inputs for batch in lanes[lane]]
            for entering in [deletes] if is_origin and first.name == start.stage else arriving:
                for lane, batch in self._through(last.name, chain, entering).items():
                    if last.name in missing:
                        self._deliver(last.name, _among(batch, missing[last.name]))
                    elif batch.num_rows:
                        lanes[Lane(last.name, lane)].append(batch)

    def _through(self, stage: str, chain: Chain, deletes: Batch) -> Mapping[str, Batch]:
        try:
            lanes = chain.evaluate(deletes).lanes
        except StageError as error:
            # Without the source's key, a row in the target is no longer that row of the source.
            if error.reason in ("KeyDropped", "KeyChanged"):
                return {}
            raise
        running = self._running[stage]
        if not isinstance(running, BatchProcessor) or MAIN not in lanes:
            return lanes
        table = table_of(lanes[MAIN])
        if table and self._keeps(stage, table.keys):
            with blaming(stage):
                return _around(running.process, lanes[MAIN], table)
        if table and table.keys and self._configs[stage].column_flow() is None:
            self.warnings.add(
                f"stage '{stage}': a row that a filter before it keeps out cannot be deleted from an "
                "upserted table, since the stage may change keys. Put the filter after it"
            )
        return {}

    def _deliver(self, stage: str, deletes: Batch) -> None:
        writer, table = self._running[stage], table_of(deletes)
        if (
            deletes.num_rows
            and isinstance(writer, DestinationWriter)
            and self._upserting[stage].upserts(table)
        ):
            deletes = for_destination(deletes, self._upserting[stage])
            writer.write(deletes, from_errors=True)

    def _keeps(self, stage: str, keys: Iterable[str]) -> bool:
        """Whether a stage that works on whole batches passes these fields on as they are."""
        config = self._configs[stage]
        if not isinstance(config, ProcessorConfig):
            return True
        flow = config.column_flow()
        if not flow or not flow.keeps_others or config.needs_whole_run() or config.named_inputs():
            return False
        return not any(fields_named(key, [*flow.assigned, *flow.dropped]) for key in keys)

    def _is_transparent(self, stage: str) -> bool:
        """Whether it drops a record only for the record's own sake, as a lookup does."""
        config = self._configs[stage]
        return self._keeps(stage, ()) and not (
            isinstance(config, ProcessorConfig) and config.keys() is not None
        )


def _missing(watch: _Watch, destination: str) -> pa.Array:
    """Of several versions of one row, only the last counts."""
    batch, table = watch.batch, table_of(watch.batch)
    assert table
    settled = pa.chunked_array(
        [chunk for each in watch.settled[destination] for chunk in each.chunks], pa.int64()
    )
    places = batch[ROW].combine_chunks()
    if not pc.is_in(places, settled).false_count:
        return places[:0]
    # A NULL identifies no row.
    keyed = batch.select([*table.keys, ROW]).drop_null()
    latest = keyed[ROW].take(last_of_each(keyed.select(table.keys)))
    return latest.filter(pc.invert(pc.is_in(latest, settled))).combine_chunks()


def _among(batch: Batch, places: pa.Array) -> Batch:
    return batch.filter(pc.is_in(batch[ROW], places))


def _as_deletes(batch: Batch) -> Batch:
    table = table_of(batch)
    assert table
    deletes = with_fields(
        keys_only(batch, table.keys, pa.repeat(True, len(batch))), {OP: pa.repeat(DELETE, len(batch))}
    )
    return with_table(deletes, table.but(changelog=True, retracts=True))


def _around(process: Callable[[Batch], Output], deletes: Batch, table: TableInfo) -> dict[str, Batch]:
    """The deletes with the fields that the stage gives its records. It is shown no record for that."""
    nothing = with_table(deletes.drop_columns([OP]).slice(0, 0), table.but(changelog=False, retracts=False))
    shape = process(nothing).lanes.get(MAIN, nothing)
    if not (after := table_of(shape)) or after.keys != table.keys:
        return {}
    nulls = {each.name: pa.nulls(len(deletes), each.type) for each in shape.schema}
    kept = {name: deletes[name] for name in deletes.column_names if name in METADATA or name in table.keys}
    return {MAIN: with_table(pa.table(nulls | kept), after.but(changelog=True, retracts=True))}
