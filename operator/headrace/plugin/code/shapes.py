"""Makes batches of what code emitted.

A field's type is declared, or settled by its first value, so it does not depend on where batches end.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.api.wording import SLIP, did_you_mean
from headrace.plugin.batch import METADATA, ROW, Batch
from headrace.plugin.code import values
from headrace.plugin.code.config import BaseCodeConfig
from headrace.plugin.code.emitters import Emitter, Record
from headrace.plugin.code.faults import CODE_FAILED
from headrace.sql.fields import find_field
from headrace.sql.steps import Failure

InputTypes = Mapping[str, pa.DataType]
_MOST_FIELDS = 4000


class Settled(NamedTuple):
    type: str
    # The first value was of the type of the input's field of that name, so it goes on having that type.
    follows_input: bool


@dataclass(frozen=True)
class Shaped:
    # ROW holds the number of the call that emitted each record.
    lanes: dict[str, Batch]
    failed: dict[Failure, list[int]]


class Shaper:
    def __init__(self, config: BaseCodeConfig) -> None:
        self._config = config
        # The fields in order, by lane and table. None for one that is declared, or has had no value.
        self.settled: dict[str, dict[str, Settled | None]] = {}
        self._emitted: set[str] = set()

    def shape(self, emitter: Emitter, inputs: InputTypes, table: str = "") -> Shaped:
        failed, lanes = dict(emitter.failed), {}
        for lane, emitted in emitter.emitted.items():
            if not (emitted := [each for each in emitted if each[0] not in emitter.failed]):
                continue
            calls, columns = [call for call, _ in emitted], {}
            for name, held, target in self._fields([record for _, record in emitted], lane, table, inputs):
                columns[name], misfits = values.to_column(held, target)
                for place in misfits:
                    failed.setdefault(calls[place], self.misfit(name, target, lane))
            lanes[lane] = pa.table({**columns, ROW: pa.array(calls, pa.int64())})
        by_failure: dict[Failure, list[int]] = {}
        for call, failure in sorted(failed.items()):
            by_failure.setdefault(failure, []).append(call)
        if len(failed) > len(emitter.failed):
            for lane, batch in lanes.items():
                lanes[lane] = batch.filter([call not in failed for call in batch[ROW].to_pylist()])
        return Shaped(lanes, by_failure)

    def declared(self, lane: str) -> dict[str, values.OutputColumn]:
        return {each.name: values.named_target(each.type) for each in self._config.output_columns(lane) or ()}

    def is_open(self, lane: str) -> bool:
        return self._config.keeps_undeclared() or not self._config.output_columns(lane)

    def check_spelling(self, lane: str, emitted: Collection[str]) -> None:
        """A misspelt column would be NULL, and the field that was meant would be dropped."""
        if self.is_open(lane):
            return
        declared = self.declared(lane)
        self._emitted.update(name for name in declared if find_field(name, emitted))
        for name in sorted(declared.keys() - self._emitted):
            dropped = (each for each in emitted if not find_field(each, declared))
            if hint := did_you_mean(name, dropped, likeness=SLIP):
                raise StageError(
                    f"the code emits no field '{name}', which columns names{hint} Correct the name; or, "
                    "if records may lack it, emit None for it",
                    reason="UnknownField",
                )

    def misfit(self, name: str, target: values.OutputColumn, lane: str) -> Failure:
        advice = "" if name in self.declared(lane) else "; declare its type in columns"
        message = f"the code gave '{name}' a value that {target.name} cannot hold{advice}"
        return Failure("ConversionFailed", message)

    def _fields(
        self, records: Sequence[Record], lane: str, table: str, inputs: InputTypes
    ) -> Iterator[tuple[str, list[Any], values.OutputColumn]]:
        declared = self.declared(lane)
        found = dict.fromkeys(name for record in records for name in record if name not in METADATA)
        if not all(isinstance(name, str) for name in found):
            raise StageError("the code emits a field whose name is not a str", reason=CODE_FAILED)
        self.check_spelling(lane, found)
        spelt = {name: find_field(name, found) or name for name in declared}
        proper = {spelling: name for name, spelling in spelt.items()}
        settled = self.settled.setdefault(f"{lane} {table}", {})
        for name in [*(proper.get(each, each) for each in found), *spelt] if self.is_open(lane) else spelt:
            settled.setdefault(name)
        if len(settled) > _MOST_FIELDS:
            raise StageError(f"the code emits over {_MOST_FIELDS} different fields", reason=CODE_FAILED)
        for name in settled:
            key = spelt.get(name, name)
            held = [record.get(key) for record in records]
            if name in declared:
                yield name, held, declared[name]
                continue
            settled[name] = own = settled[name] or _settle(held, inputs.get(name))
            if name in inputs and (own is None or own.follows_input):
                yield name, held, values.target_of(inputs[name])
            else:
                yield name, held, values.named_target(own.type) if own else values.target_of(pa.null())


def input_types(batch: Batch) -> dict[str, pa.DataType]:
    return {field.name: field.type for field in batch.schema if field.type != pa.null()}


def _settle(held: list[Any], input_type: pa.DataType | None) -> Settled | None:
    if (first := next((each for each in held if each is not None), None)) is None:
        return None
    follows = input_type is not None and values.is_of(first, input_type)
    if (own := values.own_type(first)) is None and not follows:
        raise StageError(f"the code emits a {type(first).__name__}, which no type holds", reason=CODE_FAILED)
    return Settled(own or "VARCHAR", follows)
