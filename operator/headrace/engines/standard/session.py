"""Opens the stages, moves records and checkpoints, until the input ends or the engine is stopped.

Each origin and each destination has a thread, and this one evaluates between them. The queues on both sides
are bounded, so a slow destination holds up the origins. A checkpoint falls only when all that was read has
reached the destinations, so it needs no barriers in the flow.
"""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Literal

import structlog

from headrace.api.errors import StageError, blaming
from headrace.api.model import seconds
from headrace.api.plan import EVENTS, Lane, PlannedStage, Report
from headrace.engines.checkpoint import offsets, processor_state
from headrace.engines.checkpoint.checkpointer import Checkpointer, EnginePosition
from headrace.engines.checkpoint.recovery import Recovered
from headrace.engines.standard.actions import act_after
from headrace.engines.standard.branches import data_stages
from headrace.engines.standard.declarations import require_declared_state
from headrace.engines.standard.destination_writer import DestinationWriter
from headrace.engines.standard.event_time import EventTimeAssigner
from headrace.engines.standard.flow import Flow, Running
from headrace.engines.standard.origin_reader import OriginReader, ReaderPool
from headrace.engines.standard.run_guard import RunGuard
from headrace.engines.standard.stage_factory import StageFactory
from headrace.engines.standard.throttle import WatermarkThrottle, rest_after
from headrace.plugin.config import DestinationConfig, EventTime, OriginConfig, ProcessorConfig
from headrace.plugin.events import Event
from headrace.plugin.origin import Position
from headrace.plugin.processor import BatchProcessor
from headrace.sql.metadata import names_run
from headrace.stages.processors.execution.opening import open_processor
from headrace.stages.registry import config_of

log = structlog.get_logger(__name__)

_SHORTEST_INTERVAL = 1.0
_LONGEST_WAIT_FOR_MORE = 60.0
_LOOK_FOR_STOP_SECONDS = 0.25


class Session:
    def __init__(
        self, factory: StageFactory, recovered: Recovered, checkpointer: Checkpointer, cleanup: ExitStack
    ) -> None:
        self._factory = factory
        self._recovered = recovered
        self._checkpointer = checkpointer
        self._cleanup = cleanup
        self._readers: list[OriginReader] = []
        self._writers: list[DestinationWriter] = []
        self._commits_once = False
        self._follows = False
        self._is_urgent = False
        self._told_skipped: list[str] = []
        self._throttle = WatermarkThrottle()
        # The origins that are in the middle of something which no checkpoint may cut.
        self._unfinished: set[str] = set()
        self._moves: dict[str, Position] = {}
        self._lags: dict[str, float] = {}
        stages = data_stages(factory.stages)
        running = {stage.name: self._open(stage) for stage in stages}
        self._flow = Flow(factory.plan.but(stages=stages), running, catalog=factory.catalog)
        if known := recovered.held.get(processor_state.FIELDS):
            self._flow.fields.restore(processor_state.snapshot_in(known))
        if known := recovered.held.get(processor_state.HIDDEN_FIELDS):
            self._flow.mask_guard.restore(processor_state.snapshot_in(known))
        self._flow.watchers = factory.watchers
        checkpointer.load.sources = self._flow.mask_guard.sources
        self._guard = RunGuard(factory, stages, recovered, self._readers, self._writers, self._flow.tally)
        self._stats = stats = factory.stats
        stats.tally, stats.metrics, stats.lags = self._flow.tally, factory.metrics, self._lags
        stats.origins = [reader.origin for reader in self._readers]
        self._tell(recovered.events)

    def run(self, stop: threading.Event) -> Report:
        self._recovered.deliveries.begin(self._writers)
        self._guard.judge_start()
        pool = ReaderPool(self._readers, self._factory.plan.batch, self._factory.stopping)
        self._cleanup.callback(pool.close)
        interval = max(_SHORTEST_INTERVAL, seconds(self._factory.plan.checkpoint_interval))
        # The first checkpoint comes early: it shows that a restart worked, and a crash loop still advances.
        due = soonest = time.monotonic() + _SHORTEST_INTERVAL
        while pool.is_open:
            if stop.is_set() or (self._factory.finishing.is_set() and not self._unfinished):
                self._factory.stopping.set()
            self._move(pool)
            due = soonest if self._is_urgent else due
            if pool.is_open and self._may_checkpoint and self._is_due(due):
                # What can be emitted now need not be stored.
                self._pass_time(pool)
                self._checkpoint_unless_finishing()
                last = time.monotonic()
                due, soonest = (
                    last + max(interval, rest_after(self._checkpointer.cost)),
                    last + _SHORTEST_INTERVAL,
                )
        self._flow.collect(wait=True)
        return self._end(
            exhausted=pool.exhausted or (self._factory.finishing.is_set() and not self._unfinished)
        )

    def conclude(self, outcome: Literal["Succeeded", "Drained"]) -> Report:
        """What follows the last commit of data: the commits that its events cause, and the actions."""
        ended = outcome == "Succeeded"
        self._flow.collect(wait=True)
        while writers := [writer for writer in self._writers if writer.has_uncommitted]:
            self._tell(self._checkpointer.checkpoint(writers, self._engine_position(), ended=ended))
            self._flow.collect(wait=True)
        if ended:
            self._factory.act_after_run()
        act_after(self._factory, report := Report(outcome=outcome))
        self._checkpointer.store(self._engine_position(), "Done" if ended else "Reading")
        return report

    @property
    def _may_checkpoint(self) -> bool:
        # Where the input ends, a field that no record has had so far is given until then to come.
        awaits_field = not self._follows and self._flow.fields.is_in_doubt
        return not (self._commits_once or self._unfinished or awaits_field or self._guard.rejects_all)

    def _is_due(self, due: float) -> bool:
        """Nobody waits for the output of a run that has an end, so it may first grow to a useful size."""
        if (overdue := time.monotonic() - due) < 0:
            return False
        if self._follows or self._is_urgent or overdue >= _LONGEST_WAIT_FOR_MORE:
            return True
        answers = [writer.call(writer.destination.wants_more) for writer in self._writers]
        return not any(each.result() for each in answers)

    def _move(self, pool: ReaderPool) -> None:
        for delivery in pool.take(_LOOK_FOR_STOP_SECONDS):
            stage, emission = delivery.stage, delivery.emission
            self._flow.feed(stage, emission)
            self._checkpointer.load.read(stage, emission)
            self._flow.tell(Lane(stage, EVENTS), emission.events)
            self._moves[stage] = self._moves.get(stage, Position()).then(emission.position)
            (self._unfinished.add if emission.unfinished else self._unfinished.discard)(stage)
            self._is_urgent |= emission.urgent
            if emission.lag_seconds is not None:
                self._lags[stage] = round(emission.lag_seconds)
        if self._throttle.is_due(self._flow.counted.in_, len(pool.ended)) or not pool.is_open:
            self._pass_time(pool)
        pool.held = self._flow.alignment.too_far_ahead()
        self._flow.collect(wait=False)
        self._stats.counted = self._flow.counted

    def _pass_time(self, pool: ReaderPool) -> None:
        with self._throttle.passing(self._flow.held):
            self._flow.tick(pool.ended)
            if not (self._throttle.is_resting and pool.is_open):
                self._flow.release_due()

    def _end(self, *, exhausted: bool) -> Report:
        if not exhausted and not self._may_checkpoint:
            return Report(
                outcome="Abandoned",
                message="it was stopped where it cannot checkpoint, and will read that part again",
            )
        if exhausted and (skipped := self._skipped()):
            # The input is not whole, so nothing that waits for its end may happen.
            if self._may_checkpoint:
                self._checkpoint()
            first, message = skipped[0], ". ".join(map(str, skipped))
            # Retries would hold back the next runs, which are to bring the rest up to date.
            raise StageError(message, reason=first.reason).at(first.stage or "")
        if exhausted:
            self._flow.fields.judge()
            self._flow.finish(idle=self._guard.judge_input(self._moves))
            self._flow.collect(wait=True)
            idle = self._guard.judge_output()
            self._writers = [writer for writer in self._writers if writer.stage.name not in idle]
            for warning in self._flow.warnings():
                self._factory.warn(warning)
        self._checkpoint(ended=exhausted)
        return self.conclude("Succeeded" if exhausted else "Drained")

    def _checkpoint_unless_finishing(self) -> None:
        """Only the last checkpoint may cover the record that ends the run, or a successor would miss it."""
        self._flow.collect(wait=True)
        if not self._factory.finishing.is_set():
            self._checkpoint()

    def _checkpoint(self, *, ended: bool = False) -> None:
        self._is_urgent = False
        self._flow.collect(wait=True)
        self._flow.fields.judge()
        self._guard.judge_loads()
        with self._stats.checkpointing():
            self._tell(self._checkpointer.checkpoint(self._writers, self._engine_position(), ended=ended))
        for reader in (each for each in self._readers if not each.sample):
            with blaming(reader.stage):
                reader.origin.acknowledge(self._position(reader))

    def _tell(self, events: Mapping[str, Sequence[Event]]) -> None:
        for stage, told in events.items():
            self._flow.tell(Lane(stage, EVENTS), told)

    def _position(self, reader: OriginReader) -> Position:
        return reader.start.then(self._moves.get(reader.stage, Position()))

    def _skipped(self) -> list[StageError]:
        withheld = self._factory.catalog.withheld
        errors = (
            (reader, [*reader.origin.skipped, *withheld.get(reader.stage, ())]) for reader in self._readers
        )
        return [error.at(reader.stage) for reader, some in errors for error in some][:10]

    def _engine_position(self) -> EnginePosition:
        skipped = [str(error) for error in self._skipped()]
        for message in (each for each in skipped if self._follows and each not in self._told_skipped):
            log.warning("skipped", message=message)
        self._told_skipped = skipped
        warnings = list(dict.fromkeys([*self._factory.warnings, *self._flow.warnings()]))
        left = [
            text for reader in self._readers if (text := reader.origin.left_behind(self._position(reader)))
        ]
        lag = max(self._lags.values(), default=None)
        return EnginePosition(
            dict(self._moves),
            self._flow.counted,
            lag,
            warnings[:20],
            left,
            self._flow.snapshots,
            self._flow.tally,
            self._factory.metrics,
            skipped,
        )

    def _open(self, stage: PlannedStage) -> Running:
        with blaming(stage.name):
            config = config_of(stage)
            context = self._factory.context(stage, config)
            self._commits_once |= config.needs_whole_run()
            if isinstance(config, OriginConfig):
                self._follows |= config.continuous()
                origin = config.open(context)
                self._cleanup.callback(origin.close)
                start = offsets.starting_position(stage.name, self._recovered.own, self._recovered.merged)
                self._checkpointer.load.follow(stage.name, origin, start)
                if start.splits and (config.read == "All" or not config.reads_everything()):
                    self._factory.feeds.resumed.add(stage.name)
                self._readers.append(
                    OriginReader(stage.name, origin, start, config.rate_limit, self._factory.plan.sample)
                )
                if config.event_time or stage.is_timed:
                    return self._restored(
                        stage, EventTimeAssigner(origin, config.event_time or EventTime(), stage.source)
                    )
                return origin
            if isinstance(config, DestinationConfig):
                writer = DestinationWriter(
                    stage, config.open(context), context.run_id if names_run(stage) else None
                )
                self._cleanup.callback(writer.close)
                self._writers.append(writer)
                self._checkpointer.writers.append(writer)
                writer.call(writer.destination.discard_abandoned).result()
                return writer
            assert isinstance(config, ProcessorConfig)
            processor = open_processor(config, context)
            if isinstance(processor, BatchProcessor):
                self._cleanup.callback(processor.close)
                if config.relational_plan() is None:
                    require_declared_state(stage, config, processor, context.writer.instances)
                return self._restored(stage, processor)
            return processor

    def _restored(self, stage: PlannedStage, processor: BatchProcessor) -> BatchProcessor:
        if held := self._recovered.held.get(stage.name):
            processor.restore(processor_state.snapshot_in(held))
        return processor
