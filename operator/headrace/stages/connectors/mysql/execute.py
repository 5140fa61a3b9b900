"""`mysql.execute`: a user's statements, for each record or after a run."""

import math

import pyarrow as pa
from pyarrow import types

from headrace.plugin.context import Context
from headrace.sql.text_columns import is_number, plain
from headrace.stages.connectors.mysql.columns import DIALECT
from headrace.stages.connectors.mysql.config import MySqlExecute
from headrace.stages.connectors.mysql.errors import ServerError
from headrace.stages.connectors.mysql.quoting import literal
from headrace.stages.connectors.mysql.session import Session
from headrace.stages.connectors.mysql.write.encoding import MySqlEncoder
from headrace.stages.connectors.mysql.write.types import is_binary, type_for
from headrace.stages.database.execute import Executor
from headrace.stages.database.native_sql import bound


class MySqlExecutor(Executor[object]):
    def __init__(self, config: MySqlExecute, context: Context) -> None:
        super().__init__(config, context)
        self._encoder = MySqlEncoder()
        self._session = Session(context.connections[config.connection], scripts=True)

    def after_run(self) -> None:
        self._run({})

    def close(self) -> None:
        self._session.close()

    def _values(self, column: pa.Array) -> list[object]:
        column = plain(column)
        if not (is_number(column.type) or types.is_boolean(column.type) or is_binary(column.type)):
            column = self._encoder.encode(column, type_for(column.type) or "longtext").texts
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
