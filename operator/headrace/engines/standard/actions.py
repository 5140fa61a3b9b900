"""Runs the stages that follow a `lifecycle` lane. They commit at once, outside any checkpoint."""

from collections.abc import Sequence
from contextlib import ExitStack

from headrace.api.errors import blaming
from headrace.api.plan import Lane, PlannedStage, Report
from headrace.engines.standard.branches import action_stages
from headrace.engines.standard.destination_writer import DestinationWriter
from headrace.engines.standard.flow import Flow, Running
from headrace.engines.standard.stage_factory import StageFactory
from headrace.plugin.config import DestinationConfig, ProcessorConfig
from headrace.plugin.events import Event
from headrace.plugin.processor import BatchProcessor, Processor
from headrace.stages.connectors.lifecycle import FAILURE, START, STOP, SUCCESS
from headrace.stages.processors.execution.opening import open_processor
from headrace.stages.registry import config_of


def act_before(factory: StageFactory) -> None:
    _act(factory, [START], Event("pipeline-start"))


def act_after(factory: StageFactory, report: Report) -> None:
    own = {"Succeeded": [SUCCESS], "Failed": [FAILURE]}.get(report.outcome, [])
    _act(
        factory, [*own, STOP], Event("pipeline-stop", outcome=report.outcome, message=report.message or None)
    )


def _act(factory: StageFactory, lanes: Sequence[str], event: Event) -> None:
    stages = action_stages(factory.stages, lanes)
    if not any(stage.inputs for stage in stages):
        return
    with ExitStack() as cleanup:
        running = {stage.name: _open(factory, stage, event.type, cleanup) for stage in stages}
        flow = Flow(factory.plan.but(stages=stages), running)
        for hook in (stage for stage in stages if not stage.inputs):
            for lane in lanes:
                flow.tell(Lane(hook.name, lane), [event])
        flow.finish()
        flow.collect(wait=True)
        for writer in (each for each in running.values() if isinstance(each, DestinationWriter)):
            if (staged := writer.call(writer.destination.prepare).result()) is not None:
                writer.commit(staged).result()
                writer.call(writer.destination.forget_commits)


def _open(factory: StageFactory, stage: PlannedStage, occasion: str, cleanup: ExitStack) -> Running:
    with blaming(stage.name):
        config = config_of(stage)
        # Output is named by stage and epoch, and one engine may open a stage both before and after.
        context = factory.context(stage.but(name=f"{stage.name}-{occasion}"), config)
        if isinstance(config, DestinationConfig):
            writer = DestinationWriter(stage, config.open(context))
            cleanup.callback(writer.close)
            writer.call(writer.destination.discard_abandoned).result()
            return writer
        processor = open_processor(config, context) if isinstance(config, ProcessorConfig) else Processor()
        if isinstance(processor, BatchProcessor):
            cleanup.callback(processor.close)
        return processor
