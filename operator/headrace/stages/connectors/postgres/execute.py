"""`postgres.execute`: a user's statements, for each record or after a run."""

from collections.abc import Sequence

import psycopg

from headrace.api.errors import StageError
from headrace.api.suggest import did_you_mean
from headrace.plugin.batch import Batch, Rejected
from headrace.plugin.context import Context
from headrace.plugin.destination import Destination
from headrace.sql.fields import find_field
from headrace.sql.text_columns import is_number
from headrace.stages.connectors.postgres.config import PostgresExecute
from headrace.stages.connectors.postgres.failures import blames_the_row, discreet_cause, explaining
from headrace.stages.connectors.postgres.names import literal
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.connectors.postgres.write.types import type_for
from headrace.stages.connectors.postgres.write.values import TextEncoder
from headrace.stages.database.refusals import as_rejected
from headrace.stages.database.statements import bound, fields_bound


class PostgresExecutor(Destination):
    def __init__(self, config: PostgresExecute, context: Context) -> None:
        self._config = config
        self._parameters = context.parameters
        self._session = Session.of(context, config.connection)
        self._encoder = TextEncoder(self._session.currency)
        with explaining("set up the session"):
            self._session.keep_time_limits()

    def write(self, batch: Batch) -> Sequence[Rejected]:
        if self._config.when == "AfterRun":
            return ()
        columns = {name: self._texts(batch, name) for name in fields_bound(self._config.sql)}
        reasons = {}
        for row in range(batch.num_rows):
            if reason := self._run_for({name: (texts[row], cast) for name, (texts, cast) in columns.items()}):
                reasons[row] = reason
        return as_rejected(batch, reasons)

    def after_run(self) -> None:
        with explaining("run the statement"):
            self._session.run(bound(self._config.sql, self._parameters, literal))

    def close(self) -> None:
        self._session.close()

    def _texts(self, batch: Batch, name: str) -> tuple[list[str | None], str]:
        """A field's values, and the cast that keeps a number a number."""
        if (field := find_field(name, batch.column_names)) is None:
            message = f"the records have no field '{name}'{did_you_mean(name, batch.column_names)}"
            raise StageError(message, reason="FieldNotFound")
        column = batch[field].combine_chunks()
        type_ = type_for(column.type) or "text"
        return self._encoder.text(column, type_).to_pylist(), f"::{type_}" if is_number(column.type) else ""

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
