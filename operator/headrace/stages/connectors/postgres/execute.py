"""`postgres.execute`: a user's statements, for each record or after a run."""

from itertools import repeat

import psycopg
import pyarrow as pa

from headrace.api.errors import StageError
from headrace.plugin.context import Context
from headrace.sql.text_columns import is_number
from headrace.stages.connectors.postgres.config import PostgresExecute
from headrace.stages.connectors.postgres.quoting import literal
from headrace.stages.connectors.postgres.session import Session, blames_the_row, discreet_cause, explaining
from headrace.stages.connectors.postgres.write.encoding import PostgresEncoder
from headrace.stages.connectors.postgres.write.types import type_for
from headrace.stages.database.execute import Executor
from headrace.stages.database.native_sql import bound


class PostgresExecutor(Executor[tuple[str | None, str]]):
    def __init__(self, config: PostgresExecute, context: Context) -> None:
        super().__init__(config, context)
        self._session = Session.of(context, config.connection)
        self._encoder = PostgresEncoder(self._session.currency)
        with explaining("set up the session"):
            self._session.keep_time_limits()

    def after_run(self) -> None:
        with explaining("run the statement"):
            self._session.run(bound(self._config.sql, self._parameters, literal))

    def close(self) -> None:
        self._session.close()

    def _values(self, column: pa.Array) -> list[tuple[str | None, str]]:
        """Each text, with the cast that keeps a number a number."""
        type_ = type_for(column.type) or "text"
        cast = f"::{type_}" if is_number(column.type) else ""
        return list(zip(self._encoder.text(column, type_).to_pylist(), repeat(cast)))

    def _run_for(self, values: dict[str, tuple[str | None, str]]) -> str | None:
        if any("\0" in (text or "") for text, _ in values.values()):
            return "a value holds a NUL character, which PostgreSQL cannot take"
        fields = {name: f"({literal(text)}{cast})" for name, (text, cast) in values.items()}
        with explaining("run the statement"):
            try:
                self._session.run(bound(self._config.sql, self._parameters, literal, fields))
            except psycopg.errors.SyntaxError as error:
                # It would quote the text near the mistake, which now has the record's values in it.
                raise StageError(
                    f"cannot run the statement: {discreet_cause(error)}", reason="InvalidSql"
                ) from None
            except psycopg.Error as error:
                if not blames_the_row(error):
                    raise
                return f"the statement failed: {discreet_cause(error)}"
        return None
