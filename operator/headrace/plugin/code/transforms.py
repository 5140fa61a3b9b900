"""Runs code that takes a record or a batch at a time. Output inherits the metadata of its input."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.errors import StageError
from headrace.plugin.batch import METADATA, ROW, Batch, Rejected, with_fields, without_metadata
from headrace.plugin.code.emitters import BatchEmitter, Emitter
from headrace.plugin.code.faults import CODE_FAILED, without_a_record
from headrace.plugin.code.roles import BatchTransform, Transform
from headrace.plugin.code.running import RunningCode, rejected, renumbered
from headrace.plugin.code.shapes import input_types
from headrace.plugin.code.values import converted
from headrace.plugin.processor import Output
from headrace.plugin.tables import TABLE, table_of, with_table
from headrace.sql.fields import find_field
from headrace.sql.steps import Failure
from headrace.sql.typed_text import TypedText, marked, numbers_in


class EachRecord(RunningCode[Transform[Any]]):
    def _process(self, input_: str | None, batch: Batch) -> Output:
        emit = Emitter(self._lanes, self._context, input_, batch)
        numbers = numbers_in(batch.schema)
        given = [name for name, column in self._given(batch).items() if column in numbers]
        for row, record in enumerate(self._records(batch)):
            for name in given:
                record[name] = record[name] and Decimal(record[name])
            if emit.attempt(row, self._code.transform, record, emit) is not None:
                raise StageError("transform() returns a value; pass records to emit()", reason=CODE_FAILED)
        table = table_of(batch)
        spelt = {lane: self._spell_out(emit, lane, numbers) for lane in self._lanes}
        shaped = self._shaper.shape(emit, input_types(batch), table.name if table else "")
        # Even without records, a load tells the destinations that its table is replaced.
        empty = {lane: self._nothing(lane, batch) for lane in self._lanes if table and table.load}
        lanes = {
            lane: marked(_inheriting(made, batch), spelt[lane])
            for lane, made in (empty | shaped.lanes).items()
        }
        return Output(lanes, rejected(batch, shaped.failed))

    def _spell_out(self, emit: Emitter, lane: str, numbers: dict[str, TypedText]) -> dict[str, TypedText]:
        """Turns the Decimals in these fields back into text, which holds them all. Returns those fields."""
        emitted, declared = emit.emitted.get(lane, []), self._shaper.declared(lane)
        spelt = {
            name: typed
            for name, typed in numbers.items()
            if not find_field(name, declared)
            and all(isinstance(record.get(name), Decimal | None) for _, record in emitted)
        }
        for place, (call, record) in enumerate(emitted if spelt else ()):
            texts = {name: format(record[name], "f") for name in spelt if record.get(name) is not None}
            emitted[place] = (call, {**record, **texts})
        return spelt

    def _nothing(self, lane: str, batch: Batch) -> Batch:
        declared = {name: target.arrow for name, target in self._shaper.declared(lane).items()}
        # Which other fields the code would emit, only a record can tell.
        keys = table.keys if (table := table_of(batch)) and self._shaper.is_open(lane) else ()
        kept = {name: type_ for name, type_ in input_types(batch).items() if name in keys}
        return pa.schema({**kept, **declared, ROW: pa.int64()}).empty_table()

    def finish(self) -> Iterator[Output]:
        emit = Emitter(self._lanes, self._context)
        with without_a_record(self._context):
            self._code.finish(emit)
        yield self._of_no_record(emit)


class EachBatch(RunningCode[BatchTransform[Any]]):
    def _process(self, input_: str | None, batch: Batch) -> Output:
        nulls = pa.nulls(batch.num_rows)
        columns = {name: batch[column] if column else nulls for name, column in self._given(batch).items()}
        columns |= {name: batch[name] for name in batch.column_names if name in METADATA}
        emit = BatchEmitter(self._lanes, self._context, input_)
        with without_a_record(self._context):
            if self._code.transform_batch(renumbered(pa.table(columns)), emit) is not None:
                raise StageError("transform_batch() returns a value; pass it to emit()", reason=CODE_FAILED)
        return self._output(emit, batch)

    def finish(self) -> Iterator[Output]:
        emit = BatchEmitter(self._lanes, self._context)
        with without_a_record(self._context):
            self._code.finish(emit)
        yield self._output(emit, None)

    def _output(self, emit: BatchEmitter, entered: Batch | None) -> Output:
        lanes: dict[str, list[Batch]] = {}
        failed = list(emit.failed)
        for lane, made in emit.emitted:
            made = self._as_declared(made, lane, failed)
            lanes.setdefault(lane, []).append(made if entered is None else _inheriting(made, entered))
        errors = [
            Rejected(_as_entered(records, entered), failure.code, failure.message)
            for records, failure in failed
            if records.num_rows
        ]
        return Output({lane: _as_one(parts) for lane, parts in lanes.items()}, errors)

    def _as_declared(self, made: Batch, lane: str, failed: list[tuple[Batch, Failure]]) -> Batch:
        declared = self._shaper.declared(lane)
        self._shaper.check_spelling(lane, made.column_names)
        for name, target in declared.items():
            spelt = find_field(name, made.column_names)
            before = made[spelt] if spelt else pa.nulls(made.num_rows)
            after = converted(before, target)
            lost = pc.and_(pc.is_valid(before), pc.is_null(after))
            failed.append((made.filter(lost), self._shaper.misfit(name, target, lane)))
            made = with_fields(made, {name: after}).filter(pc.invert(lost))
            made = made.rename_columns({spelt or name: name})
        if self._shaper.is_open(lane):
            return made
        return made.select([*declared, *(name for name in made.column_names if name in METADATA)])


def _as_one(parts: list[Batch]) -> Batch:
    try:
        return pa.concat_tables(parts, promote_options="default")
    except pa.ArrowException:
        message = "the code emits batches to one lane in which a field has different types"
        raise StageError(message, reason=CODE_FAILED) from None


def _points_into(made: Batch, entered: Batch) -> bool:
    """Whether ROW says, for each record, which record of the input it comes from."""
    if ROW not in made.column_names or made[ROW].type != pa.int64() or made[ROW].null_count:
        return False
    return bool(pc.all(pc.is_in(made[ROW], pa.arange(0, entered.num_rows)), min_count=0).as_py())


def _as_entered(records: Batch, entered: Batch | None) -> Batch:
    return entered.take(records[ROW]) if entered is not None and _points_into(records, entered) else records


def _inheriting(made: Batch, entered: Batch) -> Batch:
    table = table_of(entered)
    if _points_into(made, entered):
        own = without_metadata(made)
        metadata = entered.select([name for name in entered.column_names if name in METADATA]).take(made[ROW])
        made = pa.table([*own.columns, *metadata.columns], [*own.column_names, *metadata.column_names])
    else:
        made = renumbered(made.replace_schema_metadata())
        made = with_fields(made, {TABLE: pa.repeat(table.name, made.num_rows)}) if table else made
    if table is None:
        return made
    # The code may have changed any field, so the source's own types no longer hold.
    keys = table.keys if all(key in made.column_names for key in table.keys) else ()
    return with_table(made, table.but(types=(), keys=keys))
