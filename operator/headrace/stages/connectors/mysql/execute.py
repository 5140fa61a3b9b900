"""`mysql.execute`: a user's statements, for each record or after a run."""

import math
from collections.abc import Sequence

import pyarrow as pa
from pyarrow import types

from headrace.api.errors import StageError
from headrace.api.suggest import did_you_mean
from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.context import Context
from headrace.plugin.destination import Destination
from headrace.sql.fields import find_field
from headrace.sql.text_columns import is_number, plain
from headrace.stages.connectors.mysql.columns import DIALECT
from headrace.stages.connectors.mysql.config import MySqlExecute
from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.quoting import literal
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.connectors.mysql.write.types import is_binary, type_for
from headrace.stages.connectors.mysql.write.values import TextEncoder
from headrace.stages.database.refusals import as_rejected
from headrace.stages.database.statements import bound, fields_bound


class Executor(Destination):
    def __init__(self, config: MySqlExecute, context: Context) -> None:
        self._config = config
        self._parameters = context.parameters
        self._encoder = TextEncoder()
        self._session = Session(context.connections[config.connection], scripts=True)

    def write(self, batch: Batch) -> Sequence[Rejected]:
        if self._config.when == "AfterRun":
            return ()
        columns = {name: self._values(batch, name) for name in fields_bound(self._config.sql, DIALECT)}
        reasons = {}
        for row in range(batch.num_rows):
            if reason := self._run_for({name: values[row] for name, values in columns.items()}):
                reasons[row] = reason
        return as_rejected(batch, reasons)

    def after_run(self) -> None:
        self._run({})

    def close(self) -> None:
        self._session.close()

    def _values(self, batch: Batch, name: str) -> list[object]:
        if (field := find_field(name, batch.column_names)) is None:
            message = f"the records have no field '{name}'{did_you_mean(name, batch.column_names)}"
            raise StageError(message, reason="FieldNotFound")
        column: pa.Array = plain(batch[field].combine_chunks())
        if not (is_number(column.type) or types.is_boolean(column.type) or is_binary(column.type)):
            column = self._encoder.spell(column, type_for(column.type) or "longtext").texts
        return list(column.to_pylist())

    def _run_for(self, values: dict[str, object]) -> str | None:
        if any(isinstance(each, float) and not math.isfinite(each) for each in values.values()):
            return "a value is NaN or infinite, which the server cannot take"
        try:
            self._run({name: literal(value) for name, value in values.items()})
        except ServerError as error:
            if not error.is_of_a_row:
                raise
            return f"the statement failed: {error.cause}"
        return None

    def _run(self, fields: dict[str, str]) -> None:
        with self._session.transaction():
            self._session.run(bound(self._config.sql, self._parameters, literal, fields, DIALECT))
