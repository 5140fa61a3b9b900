"""Finds the flows of a stage, whichever way its type gives them. All that follows fields starts here."""

from collections.abc import Mapping, Sequence

from headrace.plugin.config import DestinationConfig, OriginConfig, ProcessorConfig, StageConfig, plan_in
from headrace.sql.flow import ColumnFlow, Parts, fields_in
from headrace.sql.plan_flows import flows_of


def stage_flows(config: StageConfig | None, table: str | None) -> Parts:
    """What it does to the records of one table, or of none, if it takes the union of its inputs."""
    if isinstance(config, OriginConfig | DestinationConfig):
        return [config.table_flow(table)]
    if isinstance(config, ProcessorConfig):
        return config.table_flows(table)
    return [config.column_flow() if config else None]


def flows_in_any_table(config: StageConfig | None) -> Parts:
    """A mask for some tables counts as one for some records."""
    if isinstance(config, ProcessorConfig) and config.is_per_record() and (plan := plan_in(config)):
        return flows_of(plan)
    return [config.column_flow() if config else None]


def flows_by_input(
    config: StageConfig | None, lanes: Sequence[str]
) -> Mapping[str, ColumnFlow | None] | None:
    """None unless it tells its inputs apart. An input of which it says nothing is unknown."""
    flows = config.input_flows(lanes) if isinstance(config, ProcessorConfig) else None
    return None if flows is None else {lane: flows.get(lane) for lane in lanes}


def time_fields(config: OriginConfig) -> frozenset[str]:
    """Those that an origin makes `_hr_time` from."""
    if (time := config.event_time) is None:
        return frozenset()
    return frozenset({time.field}) if time.field else fields_in(*filter(None, [time.expr]))
