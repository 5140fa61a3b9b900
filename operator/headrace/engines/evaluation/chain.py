"""Groups adjacent stages into chains, and evaluates a chain on a batch as one query.

A chain is bound once for each shape of input, and `fusion.py` writes its query. `stepwise.py` runs the same
steps one by one. That is the specification, and it takes over for a batch on which the fused query throws.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import structlog

from headrace import sql
from headrace.api.errors import StageError, blaming
from headrace.api.plan import MAIN, Lane, PlannedStage
from headrace.engines.evaluation.changes import for_changelog, table_after
from headrace.engines.evaluation.conditions import for_table
from headrace.engines.evaluation.fusion import TAG, FusedQuery, Layout, fuse
from headrace.engines.evaluation.result import Result, into_lanes
from headrace.engines.evaluation.stepwise import evaluate_stepwise
from headrace.plugin.batch import METADATA, Batch, Rejected, absent_in, with_absent
from headrace.plugin.binding import Binder, Program, Projection
from headrace.plugin.tables import TABLE, Fields, TableInfo, table_of
from headrace.sql.steps import Step

log = structlog.get_logger(__name__)
# Binding a query costs more than linear time in its depth.
_LONGEST_CHAIN = 16


@dataclass(frozen=True)
class Link:
    stage: str
    steps: Callable[[Fields], Sequence[Step]]


class Chain:
    def __init__(
        self,
        links: Sequence[Link],
        connection: duckdb.DuckDBPyConnection,
        *,
        fused: bool = True,
        guards: bool = False,
    ) -> None:
        self._links = tuple(links)
        self._connection = connection
        self._fused = fused
        # Guards cost a sixth of a query, so by default they wait until a record has failed.
        self._guards = guards
        self._compiled = lru_cache(maxsize=256)(self._compile)

    def forget(self) -> None:
        """Has the stages asked for their steps again."""
        self._compiled.cache_clear()

    def evaluate(self, batch: Batch, peek: Callable[[str, Batch], None] | None = None) -> Result:
        """`peek` is shown the main output of each stage but the last."""
        table = table_of(batch)
        if not (peek or (table and (table.changelog or table.odd))):
            return self._evaluate(self._links, batch)
        # A filter turns updates into deletes, which the next stage must see. So these are not fused.
        rejected, dropped = list[tuple[str, Rejected]](), Counter[str]()
        entered: list[tuple[Program, frozenset[str]]] = []
        for link in self._links:
            if refused := self._refused_as_odd(link, batch):
                return Result({}, [*rejected, (link.stage, refused)], dropped, entered)
            result = self._unless_superseded(link, batch)
            rejected += result.rejected
            dropped += result.dropped
            entered += result.entered
            if (batch := result.lanes.get(MAIN)) is None:
                break
            if peek and link is not self._links[-1]:
                peek(link.stage, batch)
        return Result(result.lanes, rejected, dropped, entered)

    def _unless_superseded(self, link: Link, batch: Batch) -> Result:
        """A replica can do without a change that lacks a value, if a later one brings the whole row."""
        try:
            return self._evaluate((link,), batch)
        except StageError as error:
            if error.reason == "ValueNotInLog" and (table := table_of(batch)) and table.superseded:
                return Result({}, dropped=Counter({link.stage: batch.num_rows}))
            raise

    def _refused_as_odd(self, link: Link, batch: Batch) -> Rejected | None:
        """A stage that cannot take text in place of a number or a date fails that row, and not the run."""
        if (table := table_of(batch)) and table.odd:
            try:
                self._compiled((link,), batch.schema, table)
            except StageError as error:
                if error.reason == "ValueNotInLog":
                    return None
                if error.reason not in ("InvalidExpression", "MaskDoesNotFit"):
                    raise
                return Rejected(
                    batch, "OddValue", f"'{table.odd[0]}' has a value that only its source can hold"
                )
        return None

    def _evaluate(self, links: tuple[Link, ...], batch: Batch) -> Result:
        # Which fields are absent can differ in each batch, and must not cost a new query.
        absent, batch = absent_in(batch), with_absent(batch, ())
        result = self._run(links, batch)
        rows = batch.num_rows
        for program in self._compiled(links, batch.schema, table_of(batch))[0]:
            if rows:
                result.entered.append((program, absent))
            refused = sum(each.records.num_rows for stage, each in result.rejected if stage == program.stage)
            rows -= refused + result.dropped[program.stage]
            absent = _absent_after(program, absent)
        return replace(result, lanes={lane: with_absent(each, absent) for lane, each in result.lanes.items()})

    def _run(self, links: tuple[Link, ...], batch: Batch) -> Result:
        programs, query = self._compiled(links, batch.schema, table_of(batch))
        if self._fused:
            try:
                return self._evaluate_fused(programs[-1], query, batch)
            except duckdb.Error as error:
                if not self._guards:
                    self._guards = True
                    self._compiled.cache_clear()
                    return self._run(links, batch)
                log.debug("evaluating a batch stepwise", stage=links[0].stage, cause=type(error).__name__)
        return evaluate_stepwise(self._connection, programs, batch)

    def _compile(
        self, links: tuple[Link, ...], schema: pa.Schema, table: TableInfo | None
    ) -> tuple[list[Program], FusedQuery]:
        binder = Binder(self._connection)
        with blaming(links[0].stage):
            fields = binder.fields_of(schema)
        programs = []
        for link in links:
            with blaming(link.stage):
                steps = link.steps(
                    Fields({name: fields[name] for name in fields if name not in METADATA}, table)
                )
                closed = frozenset[str]()
                if table and TABLE in fields and not table.relabelled:
                    steps, closed = for_table(steps, table.name, self._connection)
                program = binder.bind(
                    link.stage, for_changelog(steps, table) if table and table.changelog else steps, fields
                )
                program.table = table = table and table_after(table, program)
                program.closed = closed
            programs.append(program)
            fields = program.output
            if MAIN in closed:
                break
        return programs, fuse(programs, schema.names, guards=self._guards)

    def _evaluate_fused(self, last: Program, query: FusedQuery, batch: Batch) -> Result:
        columns = {column: batch[name] for name, column in query.inputs.items()}
        if not query.refusals:
            return Result(into_lanes(last, _assemble(query.layout, columns, batch.num_rows)))
        answer = sql.query(
            self._connection, query.sql, pa.table({name: columns[name] for name in sorted(query.reads)})
        )
        columns |= {column: answer[column] for column in query.computes}
        tags = answer[TAG]
        rejected, dropped = [], Counter[str]()
        for tag, rows in sorted(
            (each["values"], each["counts"]) for each in pc.value_counts(tags).to_pylist()
        ):
            if tag < 0:
                dropped[query.refusals[-tag - 1].stage] += rows
            elif tag > 0:
                refusal = query.refusals[tag - 1]
                records = _assemble(refusal.entered, columns, batch.num_rows).filter(pc.equal(tags, tag))
                rejected.append(
                    (refusal.stage, Rejected(records, refusal.failure.code, refusal.failure.message))
                )
        lanes = into_lanes(last, _assemble(query.layout, columns, batch.num_rows), pc.equal(tags, 0))
        return Result(lanes, rejected, dropped)


def _absent_after(program: Program, absent: frozenset[str]) -> frozenset[str]:
    """A field stays absent under a new name. One that a stage sets, or an origin declares, is there."""
    for operation in program.operations:
        if isinstance(operation, Projection):
            absent = frozenset(
                name for name, source in operation.fields.items() if source is None or source in absent
            )
        else:
            absent -= {operation.target}
    return absent


def _assemble(layout: Layout, columns: Mapping[str, pa.ChunkedArray], rows: int) -> Batch:
    return pa.table({name: columns[column] if column else pa.nulls(rows) for name, column in layout.items()})


def chains(stages: Sequence[PlannedStage], fusable: Collection[str]) -> list[list[PlannedStage]]:
    """Groups the stages, keeping them in an order in which each group follows all that it reads.

    A stage joins the chain of its only input, if that input is `fusable` and has no other reader.
    """
    readers = Counter(lane for stage in stages for lane in stage.inputs)
    groups: list[list[PlannedStage]] = []
    ending_in: dict[Lane, list[PlannedStage]] = {}
    for stage in stages:
        sole_reader = len(stage.inputs) == 1 and readers[stage.inputs[0]] == 1
        group = ending_in.get(stage.inputs[0], []) if sole_reader else []
        if not group:
            groups.append(group)
        group.append(stage)
        if stage.name in fusable and len(group) < _LONGEST_CHAIN:
            ending_in[Lane(stage.name)] = group
    return groups
