"""A destination that runs a user's statements, for each record or after a run."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

import pyarrow as pa

from headrace.api.errors import StageError
from headrace.api.wording import did_you_mean
from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.context import Context
from headrace.plugin.destination import Destination
from headrace.sql.fields import find_field
from headrace.stages.database.native_sql import fields_bound
from headrace.stages.database.options import DatabaseExecute
from headrace.stages.database.write.refusals import as_rejected

Value = TypeVar("Value")


class Executor(Destination, Generic[Value]):
    def __init__(self, config: DatabaseExecute, context: Context) -> None:
        self._config = config
        self._parameters = context.parameters

    @abstractmethod
    def _values(self, column: pa.Array) -> Sequence[Value]:
        """Each row's value in the form that `_run_for` takes."""

    @abstractmethod
    def _run_for(self, values: dict[str, Value]) -> str | None:
        """Runs the statements with one record's fields. Returns why the record was refused, if it was."""

    def write(self, batch: Batch) -> Sequence[Rejected]:
        config = self._config
        if config.when == "AfterRun":
            return ()
        names = fields_bound(config.sql, config.connection_type)
        columns = {name: self._values(_column(batch, name)) for name in names}
        reasons = {}
        for row in range(batch.num_rows):
            if reason := self._run_for({name: values[row] for name, values in columns.items()}):
                reasons[row] = reason
        return as_rejected(batch, reasons)


def _column(batch: Batch, name: str) -> pa.Array:
    if (field := find_field(name, batch.column_names)) is None:
        message = f"the records have no field '{name}'{did_you_mean(name, batch.column_names)}"
        raise StageError(message, reason="FieldNotFound")
    return batch[field].combine_chunks()
