"""What the stages that wait for the watermark share."""

from pydantic import Field

from headrace.plugin.config import ProcessorConfig, StageConfig, plan_in
from headrace.sql.relational import Aggregate, Join, Query


class WindowedConfig(ProcessorConfig):
    """A stage whose results may wait for the watermark."""

    close_at_end: bool = Field(
        default=False,
        description="Each run's input is complete, so the end of a run closes all windows and joins.",
    )


def waits_for_watermark(config: StageConfig | None) -> bool:
    """Whether it has windows or a join in time, whose results come only when the watermark passes them."""
    if not any(isinstance(each, Aggregate | Join | Query) for each in plan_in(config)):
        return False
    assert isinstance(config, ProcessorConfig)
    return config.uses_time() and config.keys() is not None and not config.needs_whole_run()
