"""Which stages wait for the watermark."""

from headrace.plugin.config import ProcessorConfig, StageConfig, plan_in
from headrace.sql.relational import Aggregate, Join, Query


def waits_for_watermark(config: StageConfig | None) -> bool:
    """Whether it has windows or a join in time, whose results come only when the watermark passes them."""
    if not any(isinstance(each, Aggregate | Join | Query) for each in plan_in(config)):
        return False
    assert isinstance(config, ProcessorConfig)
    return config.uses_time() and config.keys() is not None and not config.needs_whole_run()
