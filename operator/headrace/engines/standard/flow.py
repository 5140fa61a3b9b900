"""Moves batches along a plan's lanes, from an origin to the destinations, and counts them.

The stages are in topological order, so one pass over them takes a batch all the way. Between passes no record
is on a lane: it is with a destination, or in a processor's state. That is what makes a checkpoint consistent.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from headrace import sql
from headrace.api.errors import StageError, blaming
from headrace.api.history import Action
from headrace.api.job import Records
from headrace.api.plan import ERRORS, MAIN, Lane, Plan, PlannedStage
from headrace.engines.checkpoint.processor_state import FIELDS, HIDDEN_FIELDS, with_piece_names
from headrace.engines.evaluation.chain import Chain, Link, chains
from headrace.engines.evaluation.changes import for_destination, require_no_tombstones, require_no_updates
from headrace.engines.evaluation.text_numbers import TextNumbers
from headrace.engines.masking.guard import MaskGuard
from headrace.engines.masking.source_names import concealed_batch, concealed_steps
from headrace.engines.standard.declarations import require_declared_lanes
from headrace.engines.standard.destination_writer import DestinationWriter
from headrace.engines.standard.error_records import ErrorRecords
from headrace.engines.standard.event_time import EventTimeAssigner, stamped
from headrace.engines.standard.events import event_records
from headrace.engines.standard.field_use import FieldUse
from headrace.engines.standard.lanes import LaneBatch, LaneFields, split, union
from headrace.engines.standard.retractions import Retractions
from headrace.engines.standard.stats import Tally
from headrace.engines.standard.tail import Watchers
from headrace.engines.standard.watermarks import Alignment, Watermarks
from headrace.plugin.batch import ROW, SOURCE, Batch, Rejected, numbered, with_run
from headrace.plugin.config import DestinationConfig, ProcessorConfig
from headrace.plugin.events import Event
from headrace.plugin.origin import Emission, Origin
from headrace.plugin.processor import BatchProcessor, Output, Processor
from headrace.plugin.tables import TABLE, Fields, SourceTables, says_something, table_of, with_table
from headrace.sql import times
from headrace.sql.metadata import names_run
from headrace.sql.relational import input_name
from headrace.sql.steps import Branch, Failure, Require, Step, as_written
from headrace.stages.registry import config_of

Running = Origin | Processor | DestinationWriter


@dataclass(frozen=True)
class _Node:
    first: PlannedStage
    last: PlannedStage
    chain: Chain
    names: Sequence[str]


class Flow:
    def __init__(
        self,
        plan: Plan,
        running: Mapping[str, Running],
        *,
        fused: bool = True,
        catalog: SourceTables | None = None,
    ) -> None:
        self.counted = Records()
        self.tally = Tally()
        self.watchers = Watchers()
        self._catalog, self._noted = catalog or SourceTables(), 0
        self.fields = FieldUse(plan, self._catalog)
        self._stages = {stage.name: stage for stage in plan.stages}
        self._running = running
        self._configs = configs = {name: config_of(stage) for name, stage in self._stages.items()}
        # A relational plan cannot disagree with the lanes that are derived from it.
        self._declared_lanes = {
            name: each.lanes()
            for name, each in configs.items()
            if isinstance(each, ProcessorConfig) and each.relational_plan() is None
        }
        self._text_numbers = TextNumbers(self._catalog)
        self._batch_size = plan.batch.size
        connection = sql.connect(plan.parameters)
        fusable = {
            name: each
            for name, each in running.items()
            if not isinstance(each, BatchProcessor | DestinationWriter)
        }
        self.mask_guard = MaskGuard(plan, self._catalog, connection, self._link, fusable)
        self._sources = self.mask_guard.sources
        self._error_records = ErrorRecords(plan, connection, self._sources)
        inspected = {lane.stage for name in self.mask_guard.inspecting for lane in self._stages[name].inputs}
        self._nodes = [
            _Node(
                group[0],
                group[-1],
                Chain([self._link(stage) for stage in group], connection, fused=fused),
                [stage.name for stage in group],
            )
            for group in chains(plan.stages, set(fusable) - inspected if fused else ())
        ]
        self._run = str(plan.parameters.get("run.id", ""))
        self._naming_run = {
            node.first.name
            for node in self._nodes
            if any(names_run(self._stages[name]) for name in node.names)
        }
        self._tables_read: set[str] = set()
        self._holders = {name: each for name, each in running.items() if isinstance(each, BatchProcessor)}
        processors = {
            name: each for name in self._holders if isinstance(each := configs[name], ProcessorConfig)
        }
        self._writers = {name: each for name, each in configs.items() if isinstance(each, DestinationConfig)}
        groups = [(node.first, node.last, node.chain) for node in self._nodes]
        self._retractions = Retractions(groups, plan.stages, configs, running)
        self._lane_fields = LaneFields(plan.stages, configs)
        self._timed = {name for name, each in processors.items() if each.uses_time()}
        self._naming = {name for name, each in processors.items() if each.named_inputs() is not None}
        self._assigners = {
            name: each for name, each in self._holders.items() if isinstance(each, EventTimeAssigner)
        }
        self.alignment = Alignment(plan.stages, self._assigners, self._timed)
        self._watermarks = Watermarks(plan.stages, self._holders)
        # What is on each lane during one pass through the nodes.
        self._lanes: defaultdict[Lane, list[LaneBatch]] = defaultdict(list)

    def feed(self, origin: str, emission: Emission) -> None:
        records, unparsed = emission.records, emission.unparsed
        stage, rows = self._stages[origin], 0 if records is None else records.num_rows
        table = None if records is None else table_of(records)
        read = 0 if table and table.retracts else rows
        self.counted += Records.of(read=read + len(unparsed), errors=len(unparsed))
        if table or read or unparsed:
            self._tables_read.update([table.name] if table else ())
            self.tally.datasets[origin, "Read", table.name if table else None] += read + len(unparsed)
        if records is not None and not (table and table.retracts):
            records = self._looked_over(origin, records)
        if unparsed:
            self.tally.fail_unparsed(origin, unparsed, table)
            self.tally.datasets[origin, "Refused", table.name if table else None] += len(unparsed)
        if unparsed and self._routes_errors(
            stage, f"{self._sources.shown(unparsed[0].position)}: {unparsed[0].message}"
        ):
            self._lanes[Lane(origin, ERRORS)].append(
                LaneBatch(self._error_records.of_unparsed(stage, unparsed), True)
            )
            self._advance()
        node = next(node for node in self._nodes if node.first is stage)
        if records is None or not says_something(records):
            return
        if table:
            records = with_table(records, table.but(origin=origin))
        self.fields.read(origin, records)
        self._lane_fields.read(origin, records)
        for start in range(0, max(rows, 1), self._batch_size):
            batch = numbered(records.slice(start, self._batch_size))
            self._retractions.watch(Lane(origin), batch)
            if not (table and table.retracts):
                self._evaluate(node, LaneBatch(batch), partial(_explained, emission, start))
                self._advance()
            self._retractions.send()
        self.alignment.note(origin, rows)

    def _looked_over(self, origin: str, records: Batch) -> Batch:
        if self._noted != (noted := len(self._catalog.repeats) + len(self._catalog.misordered)):
            # The same names may have been ordinary fields when the stages were last bound.
            self._noted = noted
            for node in self._nodes:
                node.chain.forget()
        return self.mask_guard.check_origin(origin, records)

    def tell(self, lane: Lane, events: Sequence[Event]) -> None:
        """Sends events down a lane. Like error records, they do not count as output."""
        if events and (self.watchers or any(lane in node.first.inputs for node in self._nodes)):
            if not self._stages[lane.stage].inputs:
                events = [replace(each, path=each.path and self._sources.shown(each.path)) for each in events]
            self._lanes[lane].append(LaneBatch(numbered(event_records(lane.stage, events)), True))
            self._advance()

    def collect(self, *, wait: bool) -> None:
        """Counts finished writes and routes what they refused. With `wait`, until nothing is in flight."""
        for node in self._nodes:
            if isinstance(writer := self._running[node.last.name], DestinationWriter):
                for written in writer.written(wait=wait):
                    self.counted += Records.of(written=written.delivered)
                    action: Action = "Diverted" if written.from_errors else "Written"
                    self.tally.datasets[node.last.name, action, self._if_read(written.table)] += (
                        written.records
                    )
                    self.tally.left[node.last.name] -= sum(each.records.num_rows for each in written.rejected)
                    self._put(node.last, Output(rejected=written.rejected), from_errors=True)
                    self._advance()

    def _if_read(self, table: str | None) -> str | None:
        """A name that a stage has given may be made from a hidden value."""
        return table if table in self._tables_read else None

    def tick(self, ended: Collection[str]) -> None:
        self._watermarks.tick(ended)

    def held(self) -> int:
        return sum(each.held() for each in self._holders.values())

    def release_due(self) -> None:
        """Carries the origins' watermarks down the lanes, behind the records that they release."""
        for stage, outputs in self._watermarks.advance() if self._timed else ():
            self._release(stage, outputs)

    def snapshots(self) -> dict[str, bytes | None]:
        taken = {FIELDS: self.fields.snapshot(), HIDDEN_FIELDS: self.mask_guard.snapshot()}
        for name, processor in self._holders.items():
            with blaming(name):
                taken[name] = with_piece_names(processor.snapshot(), processor.pieces())
        return taken

    def finish(self, idle: Collection[str] = ()) -> None:
        """Tells each stage in turn that its input has ended, but for the `idle` ones."""
        for node in (each for each in self._nodes if each.last.name not in idle):
            if isinstance(processor := self._running[node.last.name], BatchProcessor):
                self.collect(wait=True)
                if node.last.at_end == "StayOpen":
                    self.release_due()
                self._release(node.last, processor.finish())
                self._watermarks.finished.add(node.last.name)

    def _release(self, stage: PlannedStage, outputs: Iterator[Output]) -> None:
        with blaming(stage.name), ExitStack() as cleanup:
            # After a failure, a query that is half read must end before its connection does.
            if isinstance(outputs, Generator):
                cleanup.callback(outputs.close)
            for output in outputs:
                self._put(stage, output, from_errors=self._follows_errors_only(stage))
                self._advance()
        self.fields.miss(stage.name, self._holders[stage.name].missing_fields())

    def warnings(self) -> Iterator[str]:
        yield from self.fields.warnings()
        yield from sorted(self._retractions.warnings)
        yield from self.mask_guard.matches.warnings()

    def _link(self, stage: PlannedStage) -> Link:
        running = self._running[stage.name]

        def steps(fields: Fields) -> list[Step]:
            self.mask_guard.check_fields(stage.name, fields)
            own = (running.destination if isinstance(running, DestinationWriter) else running).steps(fields)
            for branch in (each for each in own if isinstance(each, Branch)):
                self._require_lanes(stage, [*(lane for lane, _ in branch.lanes), branch.otherwise])
            return self._text_numbers.steps(
                stage, running, fields, [*_entry_checks(stage), *concealed_steps(stage, own)]
            )

        return Link(stage.name, steps)

    def _require_lanes(self, stage: PlannedStage, used: Iterable[str]) -> None:
        if stage.name in self._declared_lanes:
            require_declared_lanes(stage, used, self._declared_lanes[stage.name])

    def _advance(self, first: int = 0) -> None:
        if not self._lanes:
            return
        for node in self._nodes[first:]:
            for lane_batch in self._arrivals(node):
                self._evaluate(node, lane_batch)
        for lane, lane_batches in self._lanes.items() if self.watchers else ():
            self.watchers.offer(lane, lane_batches[0].batch)
        self._lanes.clear()

    def _peek(self, stage: str, batch: Batch) -> None:
        self.watchers.offer(Lane(stage), batch)

    def _arrivals(self, node: _Node) -> Iterator[LaneBatch]:
        if node.first.name not in self._naming:
            yield from union([each for lane in node.first.inputs for each in self._lanes.get(lane, ())])
            return
        for lane in node.first.inputs:
            for lane_batch in union(self._lanes.get(lane, [])):
                yield LaneBatch(lane_batch.batch, lane_batch.from_errors, input_name(str(lane)))

    def _evaluate(
        self,
        node: _Node,
        lane_batch: LaneBatch,
        explain: Callable[[Rejected], Sequence[Rejected]] | None = None,
    ) -> None:
        if node.first.name in self.mask_guard.inspecting:
            self.mask_guard.check_documents(node.first.name, lane_batch.batch)
        entering = (
            with_run(lane_batch.batch, self._run) if node.first.name in self._naming_run else lane_batch.batch
        )
        result = node.chain.evaluate(entering, self._peek if self.watchers else None)
        table = table_of(lane_batch.batch)
        for program, absent in result.entered:
            self.fields.enter(program, absent, table.name if table else "", lane_batch.input or "")
        holder = node.last.name if node.last.name in self._holders else None
        self.tally.follow(node.names, lane_batch.batch.num_rows, result, holder, table)
        for stage, rejected in result.rejected:
            for part in explain(rejected) if explain and stage == node.first.name else [rejected]:
                self._reject(self._stages[stage], part)
        running = self._running[node.last.name]
        if not isinstance(running, DestinationWriter | BatchProcessor):
            self._put(node.last, Output(result.lanes), from_errors=lane_batch.from_errors)
        elif MAIN not in result.lanes or not says_something(batch := result.lanes[MAIN]):
            return
        elif isinstance(running, DestinationWriter):
            self._peek(node.last.name, batch)
            if not lane_batch.from_errors:
                self._retractions.settle(node.last.name, batch)
            with blaming(node.last.name):
                require_no_tombstones(batch, self._writers[node.last.name], self._configs)
                batch = for_destination(batch, self._writers[node.last.name])
            batch = self._lane_fields.filled(node.last.name, self._writers[node.last.name], batch)
            batch = self._text_numbers.for_destination(node.last.name, batch)
            running.write(self._sources.in_batch(batch), from_errors=lane_batch.from_errors)
        else:
            require_no_updates(node.last.name, table_of(batch), self._configs)
            self._retractions.hold(node.last.name, batch)
            if node.last.name in self._timed and times.TIME not in batch.column_names:
                batch = stamped(batch, times.now())
            # Where the stage is fused with those before it, it has only the one input.
            name = lane_batch.input or (
                node.last.name in self._naming and input_name(str(node.last.inputs[0]))
            )
            batch = self._text_numbers.entering(node.last.name, concealed_batch(node.last, batch), name or "")
            with blaming(node.last.name):
                output = running.process_input(name, batch) if name else running.process(batch)
                self._put_pieces(node, output, from_errors=lane_batch.from_errors)
            self.fields.miss(node.last.name, running.missing_fields())

    def _put_pieces(self, node: _Node, output: Output, *, from_errors: bool) -> None:
        """Each piece but the last goes all the way down, with what is on other lanes up to its records."""
        with ExitStack() as cleanup:
            if isinstance(rest := output.rest, Generator):
                cleanup.callback(rest.close)
            for following in rest or ():
                self._put(node.last, output, from_errors=from_errors)
                self._send_ahead(node, following)
                output = following
        self._put(node.last, output, from_errors=from_errors)

    def _send_ahead(self, node: _Node, following: Output) -> None:
        below = next(index for index, each in enumerate(self._nodes, 1) if each is node)
        rows = [
            each[ROW][0].as_py() for each in following.lanes.values() if each and ROW in each.column_names
        ]
        waiting, self._lanes = self._lanes, defaultdict(list)
        for lane in {lane for each in self._nodes[below:] for lane in each.first.inputs} & waiting.keys():
            if rows and lane.stage != node.last.name:
                earlier, waiting[lane] = split(waiting[lane], min(rows))
                self._lanes.update({lane: earlier} if earlier else {})
        for lane in [each for each in waiting if each.stage == node.last.name]:
            self._lanes[lane] = waiting.pop(lane)
        self._advance(below)
        self._lanes = defaultdict(
            list, {lane: lane_batches for lane, lane_batches in waiting.items() if lane_batches}
        )

    def _put(self, stage: PlannedStage, output: Output, *, from_errors: bool) -> None:
        self._require_lanes(stage, (lane for lane, batch in output.lanes.items() if batch.num_rows))
        for rejected in output.rejected:
            self._reject(stage, rejected)
        for lane, made in output.lanes.items():
            infers = stage.name in self._holders and self._holders[stage.name].infers_fields
            batch = self._looked_over(stage.name, made) if infers else made
            if stage.name in self._holders and Lane(stage.name, lane).carries_data:
                self.tally.left[stage.name] += batch.num_rows
                self._text_numbers.leaving(stage, batch)
            if says_something(batch):
                if ROW not in batch.column_names:
                    self._retractions.settle(stage.name, batch)
                lane_batch = LaneBatch(batch if ROW in batch.column_names else numbered(batch), from_errors)
                self._lanes[Lane(stage.name, lane)].append(lane_batch)
                if stage.name in self._holders:
                    self._retractions.release(Lane(stage.name, lane), lane_batch.batch)

    def _reject(self, stage: PlannedStage, rejected: Rejected) -> None:
        records = rejected.records
        self._retractions.settle(stage.name, records)
        self.counted += Records.of(errors=records.num_rows)
        table = records[TABLE][0].as_py() if records.num_rows and TABLE in records.column_names else None
        self.tally.fail(stage.name, records.num_rows, rejected.code, rejected.message, table)
        if records.num_rows:
            self.tally.datasets[stage.name, "Refused", self._if_read(table)] += records.num_rows
        source = records[SOURCE][0].as_py() if SOURCE in records.column_names else None
        if source and rejected.lines and rejected.lines[0]:
            source += f":{rejected.lines[0]}"
        if self._routes_errors(
            stage, f"{self._sources.shown(source)}: {rejected.message}" if source else rejected.message
        ):
            is_in_doubt = bool(stage.redact) and self.mask_guard.matches.doubts(stage.name, records)
            batch = self._error_records.of_rejected(stage, rejected, is_in_doubt=is_in_doubt)
            self._lanes[Lane(stage.name, ERRORS)].append(LaneBatch(batch, True))

    def _routes_errors(self, stage: PlannedStage, problem: str) -> bool:
        if stage.on_error == "Fail":
            advice = f"To go on past such records, read the lane {Lane(stage.name, ERRORS)} or set onError"
            raise StageError(f"{problem}. {advice}", reason="BadRecord").at(stage.name)
        return stage.on_error == "Route"

    def _follows_errors_only(self, stage: PlannedStage) -> bool:
        return bool(stage.inputs) and all(
            not lane.carries_data or self._follows_errors_only(self._stages[lane.stage])
            for lane in stage.inputs
            if lane.stage in self._stages
        )


def _explained(emission: Emission, start: int, rejected: Rejected) -> Sequence[Rejected]:
    """What an origin refused of the records from `start` on, by cause and with their lines."""
    parts = emission.explain(rejected) if emission.explain else [rejected]
    if emission.lines is None:
        return parts
    lines = emission.lines()
    return [
        replace(each, lines=[lines[start + row] for row in each.records[ROW].to_pylist()]) for each in parts
    ]


def _entry_checks(stage: PlannedStage) -> Iterator[Step]:
    for name in stage.required_fields:
        failure = Failure("RequiredFieldMissing", f"the required field '{name}' is absent or null")
        yield Require(f"{sql.identifier(name)} IS NOT NULL", failure, field=name)
    for condition in stage.preconditions:
        yield Require(
            condition, Failure("PreconditionFailed", f"the precondition {as_written(condition)} is not true")
        )
