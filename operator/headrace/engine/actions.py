"""Runs the stages that follow a `lifecycle` lane. They commit at once, outside any checkpoint."""

from collections.abc import Sequence
from contextlib import ExitStack

from headrace.api.plan import Lane, PlannedStage, Report
from headrace.engine.branches import action_stages
from headrace.engine.flow import Flow, Running
from headrace.engine.outlet import Outlet
from headrace.engine.site import Site
from headrace.plugin.config import DestinationConfig, ProcessorConfig
from headrace.plugin.errors import blaming
from headrace.plugin.events import Event
from headrace.plugin.processor import BatchProcessor, Processor
from headrace.stages.lifecycle import FAILURE, START, STOP, SUCCESS
from headrace.stages.registry import config_of


def act_before(site: Site) -> None:
    _act(site, [START], Event("pipeline-start"))


def act_after(site: Site, report: Report) -> None:
    own = {"Succeeded": [SUCCESS], "Failed": [FAILURE]}.get(report.outcome, [])
    _act(site, [*own, STOP], Event("pipeline-stop", outcome=report.outcome, message=report.message or None))


def _act(site: Site, lanes: Sequence[str], event: Event) -> None:
    stages = action_stages(site.stages, lanes)
    if not any(stage.inputs for stage in stages):
        return
    with ExitStack() as cleanup:
        running = {stage.name: _open(site, stage, event.type, cleanup) for stage in stages}
        flow = Flow(site.plan.but(stages=stages), running)
        for hook in (stage for stage in stages if not stage.inputs):
            for lane in lanes:
                flow.tell(Lane(hook.name, lane), [event])
        flow.finish()
        flow.collect(wait=True)
        for outlet in (each for each in running.values() if isinstance(each, Outlet)):
            if (staged := outlet.call(outlet.destination.prepare).result()) is not None:
                outlet.commit(staged).result()
                outlet.call(outlet.destination.forget_commits)


def _open(site: Site, stage: PlannedStage, occasion: str, cleanup: ExitStack) -> Running:
    with blaming(stage.name):
        config = config_of(stage)
        # Output is named by stage and epoch, and one engine may open a stage both before and after.
        context = site.context(stage.but(name=f"{stage.name}-{occasion}"), config)
        if isinstance(config, DestinationConfig):
            outlet = Outlet(stage, config.open(context))
            cleanup.callback(outlet.close)
            outlet.call(outlet.destination.discard_abandoned).result()
            return outlet
        processor = config.open(context) if isinstance(config, ProcessorConfig) else Processor()
        if isinstance(processor, BatchProcessor):
            cleanup.callback(processor.close)
        return processor
