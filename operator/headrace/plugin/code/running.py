"""What all kinds of code share while they run: their hooks, their state, and the way in for records."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.api.model import digest
from headrace.api.plan import EVENTS
from headrace.plugin.batch import METADATA, ROW, Batch, Rejected
from headrace.plugin.code.config import BaseCodeConfig
from headrace.plugin.code.emitters import Emitter, Record
from headrace.plugin.code.faults import CODE_FAILED, without_a_record
from headrace.plugin.code.roles import Code, Stateful
from headrace.plugin.code.shapes import Settled, Shaper
from headrace.plugin.code.values import to_records
from headrace.plugin.context import Context
from headrace.plugin.processor import BatchProcessor, Output
from headrace.sql import times
from headrace.sql.fields import find_field
from headrace.sql.relational import input_name
from headrace.sql.steps import Failure

C = TypeVar("C", bound=Code[Any])


class RunningCode(BatchProcessor, Generic[C]):
    def __init__(self, code: C, config: BaseCodeConfig, context: Context) -> None:
        self._code = code
        self._config = config
        self._context = context
        self._lanes = [lane for lane in config.lanes() if lane != EVENTS]
        self._shaper = Shaper(config)
        # Other code, or another run, settles its types anew.
        self._edition = digest([config.dump(), context.run_id])

    def process(self, batch: Batch) -> Output:
        return self._process(None, batch)

    def process_input(self, name: str, batch: Batch) -> Output:
        named = self._config.named_inputs() or ()
        return self._process(next(each for each in named if input_name(each) == name), batch)

    @abstractmethod
    def _process(self, input_: str | None, batch: Batch) -> Output: ...

    def watermark(self, of_input: int) -> int:
        return times.BEGINNING if self._config.needs_whole_run() else of_input

    def snapshot(self) -> bytes | None:
        facts: dict[str, Any] = {"edition": self._edition, "types": self._shaper.settled}
        if isinstance(self._code, Stateful) and self._config.outline().is_checkpointed:
            with without_a_record(self._context):
                facts["code"] = _as_json(self._code.snapshot())
        return json.dumps(facts).encode() if "code" in facts or any(self._shaper.settled.values()) else None

    def restore(self, snapshot: bytes) -> None:
        facts = json.loads(snapshot)
        for key, fields in facts["types"].items() if facts["edition"] == self._edition else ():
            self._shaper.settled[key] = {name: each and Settled(*each) for name, each in fields.items()}
        if isinstance(self._code, Stateful) and "code" in facts:
            with without_a_record(self._context):
                self._code.restore(facts["code"])

    def close(self) -> None:
        with without_a_record(self._context):
            self._code.close()

    def _given(self, batch: Batch) -> dict[str, str | None]:
        """Each field that the code is to see, and its column."""
        if (wanted := self._config.input_fields()) is None:
            return {name: name for name in batch.column_names if name not in METADATA}
        return {name: find_field(name, batch.column_names) for name in wanted}

    def _records(self, batch: Batch) -> list[Record]:
        return to_records(batch, self._given(batch))

    def _of_no_record(self, emitter: Emitter) -> Output:
        """With no record to make an error record of, a failure ends the run."""
        shaped = self._shaper.shape(emitter, {})
        for failure in shaped.failed:
            raise StageError(f"at the end of the input: {failure.message}", reason=CODE_FAILED)
        return Output({lane: renumbered(batch) for lane, batch in shaped.lanes.items()})


def rejected(batch: Batch, failed: Mapping[Failure, Sequence[int]]) -> list[Rejected]:
    return [Rejected(batch.take(rows), failure.code, failure.message) for failure, rows in failed.items()]


def refused(batch: Batch, emitter: Emitter) -> Output:
    """The records of a batch whose calls failed."""
    failed: dict[Failure, list[int]] = {}
    for row, failure in emitter.failed.items():
        failed.setdefault(failure, []).append(row)
    return Output(rejected=rejected(batch, failed))


def renumbered(batch: Batch) -> Batch:
    rows = pa.arange(0, batch.num_rows)
    if ROW in batch.column_names:
        return batch.set_column(batch.column_names.index(ROW), ROW, rows)
    return batch.append_column(ROW, rows)


def _as_json(snapshot: Any) -> Any:
    """JSON would turn a key that is a number into text, and a successor would not find it."""
    try:
        if json.loads(json.dumps(snapshot)) == snapshot:
            return snapshot
    except (TypeError, ValueError):
        pass
    message = "snapshot() must return what JSON holds as it is: no tuple, set, or key that is not a str"
    raise StageError(message, reason=CODE_FAILED)
