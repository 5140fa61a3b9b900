"""What a row of stages does to each record of a table, as the engine binds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import duckdb
import pyarrow as pa

from headrace.api.errors import StageError
from headrace.api.plan import PlannedStage
from headrace.engines.evaluation.changes import table_after
from headrace.engines.evaluation.text_numbers import TextNumbers
from headrace.plugin.batch import METADATA
from headrace.plugin.binding import Binder, Evaluation, Projection
from headrace.plugin.processor import BatchProcessor, Processor
from headrace.plugin.tables import TABLE, Fields, SourceTables, TableInfo
from headrace.sql.steps import Failure, Keep, Project


@dataclass(frozen=True)
class Lineage:
    # The DuckDB type of each column of the source.
    types: Mapping[str, str]
    operations: Sequence[Evaluation | Projection]
    # The source column of each field that passes untouched, and the source columns that any stage reads.
    copies: dict[str, str]
    reads: set[str]
    connection: duckdb.DuckDBPyConnection


def trace(
    path: Sequence[PlannedStage],
    processors: Mapping[str, Processor],
    schema: pa.Schema,
    table: TableInfo,
    catalog: SourceTables,
    connection: duckdb.DuckDBPyConnection,
) -> Lineage | None:
    """None if the path forks, or if a stage does more than steps of SQL."""
    if any(isinstance(each, BatchProcessor) for each in processors.values()) or any(
        each.required_fields or each.preconditions for each in path
    ):
        return None
    binder, numbers = Binder(connection), TextNumbers(catalog)
    types = binder.fields_of(schema)
    fields = types | {TABLE: "VARCHAR"}
    operations: list[Evaluation | Projection] = []
    for stage, following in pairwise(path):
        if [lane.stage for lane in following.inputs] != [stage.name]:
            return None
        own = Fields({name: fields[name] for name in fields if name not in METADATA}, table)
        processor = processors.get(stage.name)
        try:
            steps = numbers.steps(stage, processor, own, processor.steps(own) if processor else [])
            program = binder.bind(stage.name, steps, fields)
            table = table_after(table, program)
        except StageError:
            return None
        operations += program.operations
        fields = program.output
        if lanes := program.lanes:
            test = lanes.get(following.inputs[0].name) or f"NOT ({' OR '.join(lanes.values())})"
            kept = tuple((name, name) for name in fields if name not in lanes.values())
            program = binder.bind(stage.name, [Keep(test, Failure("", "")), Project(kept)], fields)
            operations += program.operations
            fields = program.output
    return Lineage(types, operations, *_followed(list(types), operations), connection)


def _followed(
    columns: Sequence[str], operations: Sequence[Evaluation | Projection]
) -> tuple[dict[str, str], set[str]]:
    copies, reads = {name: name for name in columns}, set[str]()
    for each in operations:
        if isinstance(each, Projection):
            copies = {name: copies[old] for name, old in each.fields.items() if old and old in copies}
        else:
            reads |= {copies[name] for name in each.term.fields.values() if name in copies}
            copies.pop(each.target or "", None)
    return copies, reads
