"""Builds the records of an error lane, leaving out what a mask or a drop covers."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import duckdb
import pyarrow as pa

from headrace.api.errors import StageError
from headrace.api.plan import EVERY_FIELD, Plan, PlannedStage
from headrace.engines.masking.source_names import SourceNames
from headrace.plugin.batch import METADATA, ROW, SOURCE, Batch, Rejected, Unparsed
from headrace.plugin.binding import Binder
from headrace.plugin.config import OriginConfig
from headrace.plugin.hiding import is_plain_name
from headrace.sql.fields import FieldSet, numbered_after
from headrace.sql.text_columns import to_json
from headrace.stages.registry import config_of


class ErrorRecords:
    def __init__(self, plan: Plan, connection: duckdb.DuckDBPyConnection, sources: SourceNames) -> None:
        self._plan = plan
        self._connection = connection
        self._sources = sources
        self._redacts = any(stage.redact for stage in plan.stages)
        self._read_once = _read_once(plan) if self._redacts else {}

    def of_rejected(self, stage: PlannedStage, rejected: Rejected, *, is_in_doubt: bool) -> Batch:
        """While a mask may be misspelt, nothing is kept. Nor are names: without a header they are values."""
        records, rows = rejected.records, rejected.records.num_rows
        fields = [name for name in records.column_names if name not in METADATA]
        covered = left_out([EVERY_FIELD] if is_in_doubt else stage.redact, records.column_names)
        records = self._sources.in_batch(records) if self._redacts else records
        shown = records.select([name for name in fields if name not in covered])
        if fields and not shown.num_columns:
            self._require_another_copy(stage, rejected.message)
        metadata = {
            name.removeprefix("_hr_"): records[name]
            for name in sorted(METADATA - {ROW})
            if name in records.column_names and name not in covered
        }
        if any(rejected.lines):
            metadata["line"] = pa.array(rejected.lines, pa.int64())
        # JSON forgets decimals and times. With the types, a replay can feed in exactly what failed.
        metadata["types"] = _repeat_json(Binder(self._connection).fields_of(shown.schema), rows)
        if redacted := [name for name in fields if name in covered]:
            # A name such as an address is a value: a key in JSON, or a row that was taken for a header.
            if FieldSet.load(stage.redact).inverted:
                redacted = list(filter(is_plain_name, redacted))
            metadata["redacted"] = _repeat_json([EVERY_FIELD] if is_in_doubt else redacted, rows)
        if stage.masks:
            metadata["masks"] = _repeat_json(stage.masks, rows)
        return self._table(
            stage,
            code=pa.repeat(rejected.code, rows),
            message=pa.repeat(rejected.message, rows),
            metadata=to_json(pa.table(metadata)),
            record=to_json(shown),
        )

    def of_unparsed(self, stage: PlannedStage, unparsed: Sequence[Unparsed]) -> Batch:
        """Unparsed text could hold any field, so where any is masked, only its position is given."""
        note = {"unparsed": True} | ({"redacted": ["text"]} if stage.redact else {})
        if stage.redact:
            self._require_another_copy(stage, unparsed[0].message)
            unparsed = [replace(each, position=self._sources.shown(each.position)) for each in unparsed]
        records = [{"position": each.position} if stage.redact else {"text": each.text} for each in unparsed]
        return self._table(
            stage,
            code=pa.array(each.code for each in unparsed),
            message=pa.array(each.message for each in unparsed),
            metadata=pa.array(_dumps({"source": each.position, **note}) for each in unparsed),
            record=pa.array(map(_dumps, records)),
        )

    def _require_another_copy(self, stage: PlannedStage, problem: str) -> None:
        """For input of which an error record keeps nothing. If the run stops, its source still has it."""
        if origin := self._read_once.get(stage.name):
            raise StageError(
                f"{problem}. Because of a mask or a drop its error record would keep nothing of it, and "
                f"'{origin}' cannot read it again. To give up such input, set onError: Discard here. To keep "
                "it unmasked in error records, set the Pipeline's errorRecords: Full",
                reason="BadRecord",
            ).at(stage.name)

    def _table(
        self, stage: PlannedStage, *, code: pa.Array, message: pa.Array, metadata: pa.Array, record: pa.Array
    ) -> Batch:
        rows = len(code)
        return pa.table(
            {
                "job": pa.repeat(self._plan.job, rows),
                "version": pa.repeat(pa.scalar(self._plan.version, pa.int64()), rows),
                "stage": pa.repeat(stage.name, rows),
                "code": code,
                "message": message,
                "time": pa.repeat(pa.scalar(datetime.now(UTC), pa.timestamp("us", "UTC")), rows),
                "metadata": metadata.cast(pa.json_()),
                "record": record.cast(pa.json_()),
                ROW: pa.arange(0, rows),
            }
        )


def _read_once(plan: Plan) -> dict[str, str]:
    """For each stage that has one: an origin whose source gives up what a checkpoint covers."""
    found: dict[str, str] = {}
    for stage in plan.stages:
        above = [found[lane.stage] for lane in stage.inputs if lane.carries_data and lane.stage in found]
        if above:
            found[stage.name] = above[0]
        config = None if stage.inputs else config_of(stage)
        # A sender that waits for no answer has nothing to send again, so to stop would only lose more.
        if (
            isinstance(config, OriginConfig)
            and not config.can_read_again()
            and config.guarantee() != "BestEffort"
        ):
            found[stage.name] = stage.name
    return found


def left_out(listed: Sequence[str], columns: Collection[str]) -> set[str]:
    """The columns that a plan's `redact` or `covered` means. Any numbered one may be a repeat."""
    hidden = FieldSet.load(listed)
    found = {name for name in columns if name in hidden and (name not in METADATA or name in listed)}
    if not hidden.inverted:
        found.update(each for name in hidden.names for each in numbered_after(name, columns))
    # A stage's working columns may hold anything. The source is concealed where it is shown.
    found.update(name for name in columns if hidden and name.startswith("_hr_") and name not in METADATA)
    return found - {SOURCE}


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace").decode()


def _repeat_json(value: object, rows: int) -> pa.Array:
    return pa.repeat(_dumps(value), rows).cast(pa.json_())
