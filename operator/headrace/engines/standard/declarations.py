"""Stops a processor without a relational plan from doing what its type has not declared.

Validation and checkpoints go by the config class alone, so such work would lose records in silence.
"""

from collections.abc import Collection, Iterable

from headrace.api.errors import StageError
from headrace.api.plan import EVENTS, PlannedStage
from headrace.plugin.config import ProcessorConfig
from headrace.plugin.processor import BatchProcessor


def require_declared_lanes(stage: PlannedStage, used: Iterable[str], declared: Collection[str]) -> None:
    for lane in used:
        if lane != EVENTS and lane not in declared:
            message = (
                f"the type '{stage.type}' sends records to the lane '{lane}', which its lanes() does not "
                "list. List it there, or use a lane that is listed. The main lane's name is the empty text"
            )
            raise StageError(message, reason="InvalidStageType").at(stage.name)


def require_declared_state(
    stage: PlannedStage, config: ProcessorConfig, processor: BatchProcessor, instances: int
) -> None:
    def defines(method: str) -> bool:
        return getattr(type(processor), method) is not getattr(BatchProcessor, method)

    holds_back = defines("finish") or defines("advance")
    if holds_back and not (defines("snapshot") or config.needs_whole_run()):
        raise StageError(
            f"the type '{stage.type}' may hold records back for finish() or advance(), and a checkpoint "
            "would lose them. Give its processor snapshot() and restore(), or return True from "
            "needs_whole_run()",
            reason="InvalidStageType",
        )
    if instances > 1 and (holds_back or defines("snapshot")) and type(config).keys is ProcessorConfig.keys:
        raise StageError(
            f"the type '{stage.type}' has state, and does not say which records must meet in one instance. "
            "Set the Job's instances to 1, or give the type keys()",
            reason="InvalidStageType",
        )
