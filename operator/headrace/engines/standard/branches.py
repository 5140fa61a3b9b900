"""Divides a plan's stages: those that move the data, those that act around the run, and those left out."""

from collections.abc import Callable, Sequence

import duckdb

from headrace import sql
from headrace.api.errors import StageError
from headrace.api.plan import Lane, Plan, PlannedStage
from headrace.plugin.config import ProcessorConfig, StageConfig, StepsConfig, plan_in
from headrace.sql import relational
from headrace.sql.steps import as_written
from headrace.stages.connectors.lifecycle import Lifecycle
from headrace.stages.registry import config_of, stage_type


def stages_that_run(plan: Plan) -> list[PlannedStage]:
    """Without each stage whose runIf is not true, and what only such stages feed."""
    return _reachable(plan.stages, lambda stage: _holds(stage, plan), lambda _: True)


def data_stages(stages: Sequence[PlannedStage]) -> list[PlannedStage]:
    return _reachable(stages, lambda stage: not _is_lifecycle(stage), lambda _: True)


def action_stages(stages: Sequence[PlannedStage], lanes: Sequence[str]) -> list[PlannedStage]:
    """The lifecycle stages, and all that follows these lanes of theirs."""
    hooks = {stage.name for stage in stages if _is_lifecycle(stage)}
    return _reachable(
        stages,
        lambda stage: bool(stage.inputs) or stage.name in hooks,
        lambda lane: lane.stage not in hooks or lane.name in lanes,
    )


def is_filtered(stages: Sequence[PlannedStage], origin: str) -> bool:
    below = _reachable(stages, lambda stage: bool(stage.inputs) or stage.name == origin, _carries_data)
    processors = (stage for stage in below if issubclass(stage_type(stage.type), ProcessorConfig))
    return any(_may_drop_records(config_of(stage)) for stage in processors)


def _may_drop_records(config: StageConfig) -> bool:
    choosing = relational.Filter | relational.Route | relational.Query
    return isinstance(config, StepsConfig) or any(isinstance(each, choosing) for each in plan_in(config))


def _carries_data(lane: Lane) -> bool:
    return lane.carries_data


def _reachable(
    stages: Sequence[PlannedStage],
    takes_part: Callable[[PlannedStage], bool],
    carries: Callable[[Lane], bool],
) -> list[PlannedStage]:
    kept: dict[str, PlannedStage] = {}
    for stage in stages:
        is_fed = not stage.inputs or any(lane.stage in kept and carries(lane) for lane in stage.inputs)
        if is_fed and takes_part(stage):
            kept[stage.name] = stage
    return list(kept.values())


def _is_lifecycle(stage: PlannedStage) -> bool:
    return issubclass(stage_type(stage.type), Lifecycle)


def _holds(stage: PlannedStage, plan: Plan) -> bool:
    if stage.run_if is None:
        return True
    try:
        with sql.connect(plan.parameters) as connection:
            return connection.execute(f"SELECT {sql.enclosed(stage.run_if)} IS TRUE").fetchall() == [(True,)]
    except duckdb.Error as error:
        message = f"cannot evaluate runIf {as_written(stage.run_if)}: {sql.first_line(error)}"
        raise StageError(message, reason="InvalidExpression").at(stage.name) from None
