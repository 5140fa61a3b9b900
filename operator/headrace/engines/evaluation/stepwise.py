"""The unfused evaluator: one query for each step, on the records that got that far.

It is the specification of the fused one, and takes over for any batch on which that one throws.
"""

from collections import Counter
from collections.abc import Sequence

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.api.errors import StageError
from headrace.engines.evaluation.result import Result, into_lanes
from headrace.plugin.batch import ROW, Batch, Rejected
from headrace.plugin.binding import Evaluation, Program, Projection, Term

# The errors that a value can cause, which are also those that TRY catches.
_CAUSED_BY_A_VALUE = (duckdb.ConversionException, duckdb.OutOfRangeException, duckdb.InvalidInputException)


def evaluate_stepwise(
    connection: duckdb.DuckDBPyConnection, programs: Sequence[Program], batch: Batch
) -> Result:
    rejected: list[tuple[str, Rejected]] = []
    dropped = Counter[str]()
    for program in programs:
        entered = batch
        for operation in program.operations:
            if isinstance(operation, Projection):
                batch = _project(batch, operation)
                continue
            try:
                values, failed = _evaluate(connection, operation, batch)
            except duckdb.Error as error:
                message = f"{operation.failure.message}: {type(error).__name__}"
                raise StageError(message, reason="InvalidExpression").at(program.stage) from None
            if pc.any(failed).as_py():
                failure = operation.failure
                rejected.append(
                    (program.stage, Rejected(entered.filter(failed), failure.code, failure.message))
                )
            goes_on = pc.and_not_kleene(values, failed) if operation.test == "Keep" else pc.invert(failed)
            dropped[program.stage] += len(failed) - len(failed.filter(pc.or_kleene(failed, goes_on)))
            batch = _assign(batch, operation.target, values) if operation.target else batch
            batch, entered = batch.filter(goes_on), entered.filter(goes_on)
    return Result(into_lanes(programs[-1], batch), rejected, +dropped)


def _project(batch: Batch, projection: Projection) -> Batch:
    nulls = pa.nulls(batch.num_rows)
    return pa.table({name: batch[source] if source else nulls for name, source in projection.fields.items()})


def _assign(batch: Batch, name: str, values: pa.ChunkedArray) -> Batch:
    return pa.table(dict(zip(batch.column_names, batch.columns, strict=True)) | {name: values})


def _evaluate(
    connection: duckdb.DuckDBPyConnection, operation: Evaluation, batch: Batch
) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """The value for each record, and whether the record fails."""
    outcome = _bisect(connection, operation.term, batch)
    values, failed = outcome["value"], outcome["threw"]
    if operation.test == "Require":
        failed = pc.or_kleene(failed, pc.invert(values))
    if operation.test == "KeepsValues":
        failed = pc.or_(failed, pc.and_(pc.is_valid(batch[operation.target]), pc.is_null(values)))
    return values, failed


def _bisect(connection: duckdb.DuckDBPyConnection, term: Term, batch: Batch) -> pa.Table:
    try:
        return _query(connection, term, batch)
    except _CAUSED_BY_A_VALUE:
        if batch.num_rows == 1:
            type_ = _query(connection, term, batch.slice(0, 0))["value"].type
            return pa.table({"value": pa.nulls(1, type_), "threw": [True]})
        if batch.num_rows == 0:
            raise
    half = batch.num_rows // 2
    return pa.concat_tables(
        _bisect(connection, term, part) for part in (batch.slice(0, half), batch.slice(half))
    )


def _query(connection: duckdb.DuckDBPyConnection, term: Term, batch: Batch) -> pa.Table:
    columns = {
        field: f"_hr_{index}" for index, field in enumerate(dict.fromkeys([ROW, *term.fields.values()]))
    }
    scope = ", ".join([columns[ROW], *term.aliases(columns)])
    inputs = pa.table({column: batch[field] for field, column in columns.items()})
    return sql.query(
        connection, f"SELECT {term.sql} AS value, false AS threw FROM (SELECT {scope} FROM batch)", inputs
    )
