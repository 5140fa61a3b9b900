"""The rows that a target should have: a source table's, after the Pipeline's stages in the engine itself."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import pyarrow as pa

from headrace import sql
from headrace.analysis.rules.clock import reads_clock
from headrace.api.errors import StageError, blaming
from headrace.api.plan import PlannedStage
from headrace.engines.standard.destination_writer import DestinationWriter
from headrace.engines.standard.flow import Flow, Running
from headrace.engines.standard.stage_factory import StageFactory
from headrace.operations.verify.lineage import Lineage, trace
from headrace.plugin.batch import Batch, Rejected, without_metadata
from headrace.plugin.config import ProcessorConfig, does_only, operations_in, plan_in
from headrace.plugin.destination import Destination
from headrace.plugin.origin import Emission, Origin, Position
from headrace.plugin.processor import BatchProcessor, Processor
from headrace.plugin.tables import INSERT, TableInfo
from headrace.sql import expressions, relational
from headrace.sql.flow import ColumnFlow, fields_in
from headrace.sql.metadata import COMMITTED_AT, METADATA_FIELDS, POSITION, TABLE
from headrace.stages.database.comparing import CannotJudgeError
from headrace.stages.database.read.source import labelled
from headrace.stages.processors.execution.opening import open_processor
from headrace.stages.registry import config_of

# What these make of a row depends on no other row, and running them changes nothing outside.
_ROW_BY_ROW = relational.RecordOperation | relational.ParseXml | relational.Unnest | relational.Lookup
_COPYING = relational.Project | relational.Drop | relational.Rename | relational.RenameAll
# These make each field from others, and drop no row because of a value.
_BY_FIELD = _COPYING | relational.Compute | relational.Cast | relational.Mask
_OF_RUN = "getvariable('run."


class _Fed(Origin):
    def read(self, start: Position) -> Generator[Emission, None, None]:
        yield from ()


class _Collector(Destination):
    def __init__(self) -> None:
        self.batches: list[Batch] = []

    def write(self, batch: Batch) -> Sequence[Rejected]:
        self.batches.append(batch)
        return ()


class Evaluator:
    def __init__(
        self,
        through_stages: Callable[[Batch], list[Batch]],
        lineage: Callable[[pa.Schema, TableInfo], Lineage | None] = lambda *_: None,
    ) -> None:
        self._through_stages = through_stages
        self.lineage = lineage

    def output(self, records: Batch, info: TableInfo) -> list[Batch]:
        """As a load, so that even no records tell which fields arrive."""
        if info.changelog:
            for name, type_ in ((POSITION, pa.string()), (COMMITTED_AT, pa.timestamp("us", "UTC"))):
                if name not in records.column_names:
                    records = records.append_column(name, pa.nulls(records.num_rows, type_))
        return self._through_stages(
            labelled(records, info.but(load="verify"), INSERT if info.changelog else None)
        )


@contextmanager
def evaluating(factory: StageFactory, path: Sequence[PlannedStage]) -> Iterator[Evaluator]:
    """`path` has an origin, a destination and the stages between. Neither of the two is opened."""
    origin, *between, destination = path
    if not (between or any(each.required_fields or each.preconditions for each in path)):
        # To set up the engine would take longer than to compare a small table.
        yield Evaluator(lambda batch: [batch])
        return
    collector = _Collector()
    with ExitStack() as cleanup:
        writer = DestinationWriter(destination, collector)
        cleanup.callback(writer.close)
        running: dict[str, Running] = {origin.name: _Fed(), destination.name: writer}
        processors: dict[str, Processor] = {}
        for stage in between:
            if not _goes_row_by_row(stage):
                raise CannotJudgeError(
                    f"the {stage.type} stage '{stage.name}' may depend on more than one row"
                )
            with blaming(stage.name):
                config = config_of(stage)
                assert isinstance(config, ProcessorConfig)
                processor = open_processor(config, factory.context(stage, config))
            running[stage.name] = processors[stage.name] = processor
            if isinstance(processor, BatchProcessor):
                cleanup.callback(processor.close)
        # A record that a run would send down an error lane does not reach the target.
        stages = [each.but(on_error="Discard") if each.on_error == "Route" else each for each in path]
        flow = Flow(factory.plan.but(stages=stages), running, catalog=factory.catalog)

        def through_stages(batch: Batch) -> list[Batch]:
            flow.feed(origin.name, Emission(batch))
            flow.collect(wait=True)
            batches, collector.batches = collector.batches, []
            return batches

        def lineage(schema: pa.Schema, info: TableInfo) -> Lineage | None:
            connection = cleanup.enter_context(sql.connect(factory.plan.parameters))
            return trace(path, processors, schema, info, factory.catalog, connection)

        yield Evaluator(through_stages, lineage)


def _goes_row_by_row(stage: PlannedStage) -> bool:
    config = config_of(stage)
    if not operations_in(config, relational.Query):
        return does_only(config, _ROW_BY_ROW)
    # Only a plain SELECT with WHERE takes a changelog.
    return config.refuses_changelog() is None and config.column_flow() is not None


def copied_columns(
    factory: StageFactory, path: Sequence[PlannedStage], info: TableInfo, columns: Sequence[str]
) -> dict[str, str] | None:
    """If every row arrives once and with its own values: the source column of each field. Otherwise None."""
    if not all(_only_copies(stage, info.name) for stage in path):
        return None
    if len(path) == 2:
        return {name: name for name in columns}
    # A row whose values are the names of their columns shows where each ends up.
    try:
        with evaluating(factory, path) as evaluator:
            batches = evaluator.output(pa.table({name: [name] for name in columns}), info.but(types=()))
    except StageError:
        return None
    rows = [row for batch in batches for row in without_metadata(batch).to_pylist()]
    return rows[0] if len(rows) == 1 and all(rows[0].values()) else None


def _only_copies(stage: PlannedStage, table: str) -> bool:
    config = config_of(stage)
    if stage.required_fields or stage.preconditions:
        return False
    if not isinstance(config, ProcessorConfig):
        return True
    plan = config.relational_plan()
    return plan is not None and all(
        isinstance(each, _COPYING) or _chooses_by_table(each) for each in relational.for_table(plan, table)
    )


def _chooses_by_table(operation: relational.Operation) -> bool:
    read = fields_in(*relational.expressions_in(operation))
    return isinstance(operation, relational.Filter | relational.Route) and set(map(str.lower, read)) <= {
        TABLE
    }


def unrepeatable_fields(path: Sequence[PlannedStage], *, knows_run: bool) -> set[str]:
    """In lower case, the fields whose values depend on when or how a row was delivered.

    It raises where that also decides which rows arrive. With `knows_run`, the values of the run are known.
    """
    fields = set(METADATA_FIELDS - {TABLE})

    def varies(expression: str) -> bool:
        return (
            reads_clock(expression, frozenset())
            or any(_is_random(each["function_name"].lower()) for each in expressions.calls(expression))
            or (_OF_RUN in expression and not knows_run)
            or not fields.isdisjoint(map(str.lower, fields_in(expression)))
        )

    for stage in path:
        config = config_of(stage)
        flow = config.column_flow() if isinstance(config, ProcessorConfig) else ColumnFlow()
        needed = [*stage.required_fields, *(flow.used if flow and not does_only(config, _BY_FIELD) else ())]
        # Among other operations, a formula may go on to decide which rows arrive.
        mixed = () if does_only(config, relational.Compute) else plan_in(config)
        evaluated = [text for operation in mixed for text in relational.expressions_in(operation)]
        if (
            any(map(varies, [*stage.preconditions, *evaluated, *(flow.conditions if flow else ())]))
            or not fields.isdisjoint(map(str.lower, needed))
            or (flow is None and fields - METADATA_FIELDS)
            or (stage.is_dated and not knows_run and not does_only(config, relational.Compute))
        ):
            raise CannotJudgeError(
                f"what the stage '{stage.name}' does depends on the time, the run or chance"
                + (". For a FullTable load, give --state" if stage.is_dated else "")
            )
        for name, formula in flow.formulas if flow else ():
            (fields.add if varies(formula) else fields.discard)(name.lower())
        if flow and not flow.formulas:
            made = flow.assigned.items()
            fields |= {name.lower() for name, read in made if not fields.isdisjoint(map(str.lower, read))}
    return fields


def _is_random(function: str) -> bool:
    return function != "error" and expressions.function_kinds().get(function) == "volatile"
